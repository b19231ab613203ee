import pytest

from clmap.analysis.summary import TieKind
from tests.analysis.helpers import kernel_of, kernels_of

IMAGES = "read_only image2d_t in, write_only image2d_t out, sampler_t given, global int4 *a"
ENABLE = "".join(
    f"#pragma OPENCL EXTENSION cl_khr_{name} : enable\n"
    for name in ("3d_image_writes", "depth_images", "gl_msaa_sharing", "mipmap_image", "mipmap_image_writes")
)


def test_plain_images_move_and_a_read_that_converts_or_filters_is_float_work():
    cases = {
        "write_imageui(out, (int2)(i, j), read_imageui(in, (int2)(i, j)));": False,
        "a[i] = read_imagei(in, given, (int2)(i, j)) + get_image_width(out);": False,
        "a[i] = read_imagei(in, given, (float2)(0.5f));": True,
        "a[i] = as_int4(read_imagef(in, (int2)(i, j)));": True,
        "write_imagef(out, (int2)(i, j), (float4)(0.5f));": True,
    }
    kernels = kernels_of(cases, parameters=IMAGES)
    assert {body: kernel.uses_floats for body, kernel in kernels.items()} == cases
    for kernel in kernels.values():
        assert kernel.ties == ()
        assert [argument.read_only for argument in kernel.arguments[:2]] == [True, False]


@pytest.mark.parametrize(
    ("parameter", "body", "extensions", "tied"),
    [
        ("image3d_t im", "", set(), False),
        ("write_only image3d_t im", "", {"cl_khr_3d_image_writes"}, False),
        ("image2d_depth_t im", "", {"cl_khr_depth_images"}, False),
        ("image1d_buffer_t im", "", set(), True),
        ("image2d_msaa_t im", "", set(), True),
        ("image2d_t im, sampler_t s", "read_imagef(im, s, (float2)(0), 1.0f);", set(), True),
        ("write_only image2d_t im", "write_imagef(im, (int2)(0), 1, (float4)(0));", set(), True),
    ],
)
def test_what_rarer_images_need(parameter, body, extensions, tied):
    kernel = kernel_of(f"{ENABLE}kernel void k({parameter}) {{ {body} }}", "-cl-std=CL2.0")
    assert (kernel.extensions, [tie.kind for tie in kernel.ties]) == (extensions, [TieKind.IMAGE] * tied)
