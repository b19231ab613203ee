// An unsharp mask on frames of float pixels, then a vignette that is drawn from nothing and laid over them.

__constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

__kernel void sharpen_vignette(__write_only image2d_t shade)
{
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    int width = get_image_width(shade), height = get_image_height(shade);
    if (at.x < width && at.y < height) {
        float x = (float)at.x / width - 0.5f, y = (float)at.y / height - 0.5f;
        write_imagef(shade, at, (float4)(1.0f - x * x - y * y));
    }
}

__kernel void sharpen_mask(__read_only image2d_t frame, __read_only image2d_t shade,
                           __write_only image2d_t sharp, float amount)
{
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.x < get_image_width(sharp) && at.y < get_image_height(sharp)) {
        float4 here = read_imagef(frame, edge, at);
        float4 around = read_imagef(frame, edge, at + (int2)(-1, 0)) + read_imagef(frame, edge, at + (int2)(1, 0))
                      + read_imagef(frame, edge, at + (int2)(0, -1)) + read_imagef(frame, edge, at + (int2)(0, 1));
        write_imagef(sharp, at, (here + amount * (here - 0.25f * around)) * read_imagef(shade, edge, at));
    }
}
