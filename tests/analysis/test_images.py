import pytest

from clmap.analysis.summary import ImageShape, LaunchShape
from clmap.analysis.work.estimate import estimate_work
from tests.analysis.helpers import kernels_of

BEFORE = """
constant sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
constant sampler_t scaled = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
#define PUT(colour) write_imagef(out, (int2)(i, j), colour);
"""
FILL = "PUT((float4)(1))"
COPY = "PUT(read_imagef(in, exact, (int2)(i, j)))"
WITHOUT_SAMPLER = "PUT(read_imagef(in, (int2)(i, j)))"
GIVEN_SAMPLER = "PUT(read_imagef(in, given, (float2)(i + 0.5f, j + 0.5f)))"
NORMALISED = "PUT(read_imagef(in, scaled, (float2)(i / 64.0f, j / 32.0f)))"
TURNED = "PUT(read_imagef(in, exact, (int2)(j, i)))"
WARPED = "PUT(read_imagef(in, exact, read_imagei(in, exact, (int2)(i, j)).xy))"
ROW_SUMS = """float4 sum = 0;
for (int x = 0; x < get_image_width(in); x++) sum += read_imagef(in, exact, (int2)(x, i));
PUT(sum)"""
GUARDED = f"if (all((int2)(i, j) < get_image_dim(out))) {FILL}"


@pytest.fixture(scope="module")
def kernels():
    bodies = (FILL, COPY, WITHOUT_SAMPLER, GIVEN_SAMPLER, NORMALISED, TURNED, WARPED, ROW_SUMS, GUARDED)
    return kernels_of(bodies, BEFORE, "read_only image2d_t in, write_only image2d_t out, sampler_t given")


def test_a_kernel_that_only_writes_an_image_does_work(kernels):
    work = estimate_work(kernels[FILL], LaunchShape((64, 32)))
    assert (work.active_items, work.count("store", "image"), work.operations["image"]) == (2048, 2048, 2048)
    assert work.touched_bytes == 4 * 2048
    assert [kernels[FILL].counts[name] for name in ("num_mem", "num_store", "num_coalesced")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("body", "strides"),
    [
        (COPY, (16, 1024, 0)),
        (WITHOUT_SAMPLER, (16, 1024, 0)),
        (GIVEN_SAMPLER, (16, 1024, 0)),
        (NORMALISED, (16, 1024, 0)),
        (TURNED, (1024, 16, 0)),
        (WARPED, (None, None, 0)),
    ],
)
def test_strides_follow_the_coordinates_and_the_images_shape(kernels, body, strides):
    shape = LaunchShape((64, 32), images={0: ImageShape(64, 32, pixel_bytes=16)})
    *_, read, written = estimate_work(kernels[body], shape).accesses
    assert (read.argument, read.count, read.width_bytes, read.item_strides) == (0, 2048, 16, strides)
    assert (written.argument, written.item_strides) == (1, (4, 256, 0))


def test_an_images_size_bounds_loops_and_guards(kernels):
    rows = estimate_work(kernels[ROW_SUMS], LaunchShape((32,), images={0: ImageShape(500, 32)}))
    assert (rows.count("load", "image"), rows.uncertain) == (500 * 32, False)
    guarded = estimate_work(kernels[GUARDED], LaunchShape((64, 32), images={1: ImageShape(50, 30)}))
    assert guarded.active_items == 1500
