"""Comparing a kernel's results on two drivers. No two drivers' sines agree in every bit."""

import warnings

import numpy as np
import pytest

import clmap as cl
from tests import drivers
from tests.engine.rig import READ_WRITE, N, create_image, last
from tests.mapping import end_run

SOURCE = """
typedef struct { char tag; float value; int bits; } Record;
float wave(int i) { return sin(i * 0.37f); }
kernel void floats(global Record *a) { int i = get_global_id(0); a[i].value = wave(i); a[i].bits = i; }
kernel void bits(global Record *a) { int i = get_global_id(0); a[i].bits = as_int(wave(i)) & 255; }
kernel void cast(global uchar *a) { int i = get_global_id(0); *(global float *)(a + 4 * i) = wave(i); }
kernel void mixed(global uchar *a) {
    int i = get_global_id(0);
    *(global float *)(a + 8 * i) = 1;
    *(global int *)(a + 8 * i + 4) = as_int(wave(i)) & 255;
}
kernel void paint(write_only image2d_t image) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagei(image, at, (int4)(at.y == get_global_size(1) - 1 ? as_int(wave(at.x)) : 0));
}
"""


def differs(rig, name, argument, sizes=(N,), source=SOURCE):
    cl.configure(verify=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        cl.Kernel(rig.build(source), name)(rig.queue, sizes, None, argument).wait()
        cl.decisions()
    return any(f"differs on {rig.other}" in str(warning.message) for warning in caught)


def test_a_difference_is_reported_and_home_s_result_is_kept(rig):
    expected = rig.last_bits()
    cl.configure(verify=True)
    buffers = rig.buffer(), rig.buffer()
    with pytest.warns(cl.ClmapWarning, match=f"argument a differs on {rig.other}"):
        rig.kernel("last_bits")(rig.queue, (N,), None, buffers[0])
    rig.kernel("last_bits")(rig.queue, (N,), None, buffers[1])
    assert [decision["moved"] for decision in cl.decisions()[-2:]] == [False, False]
    assert all(np.array_equal(rig.read(buffer), expected) for buffer in buffers)


@pytest.mark.parametrize(("name", "expected"), {"floats": 0, "bits": 1, "cast": 0, "mixed": 1}.items())
def test_floats_may_differ_in_their_last_bits_and_integers_beside_them_may_not(rig, name, expected):
    # Of over 1 MB, which is compared in pieces.
    assert differs(rig, name, rig.buffer(np.zeros(3 * 100_000, np.int32)), (100_000,)) == expected


def test_the_last_row_of_a_large_image_is_compared(rig):
    pixels = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
    image = create_image(rig.context, READ_WRITE, pixels, shape=(2000, 1600))
    assert differs(rig, "paint", image, (2000, 1600))


@pytest.mark.filterwarnings("ignore::clmap.ClmapWarning")
def test_a_build_with_other_options_is_compared_again(rig):
    source = """kernel void k(global int *a) {
        float x = 1 + get_global_id(0) / 8.f;
        a[get_global_id(0)] = (int)(cos(x) * 3000) + 7 * isnan(sqrt(-x));
    }"""
    cl.configure(verify=True)
    for options in ("", "-cl-fast-relaxed-math"):
        kernel, buffers = rig.build(source, options).k, [rig.buffer() for _ in range(3)]
        with cl.paused():
            kernel(rig.queue, (64,), None, buffers[0])
        for buffer in buffers[1:]:
            kernel(rig.queue, (64,), None, buffer)
            assert np.array_equal(rig.read(buffer), rig.read(buffers[0]))


FLOATS = """
#define I int i = get_global_id(0)
kernel void cancels(global float *a) { I; a[i] = exp(a[i]) - exp(a[i] - 1e-5f); }
kernel void cancels_with_no_inputs(global float *a) {
    I; float x = i * .37f;
    a[i] = sin(x) * sin(x) + cos(x) * cos(x) - 1;
}
kernel void hides(global float *a) { I; a[i] = (i ? 1 + (as_int(sin(a[i])) & 3) * .01f : 1e20f * sin(a[i])); }
"""


@pytest.mark.parametrize(
    ("name", "expected"), {"cancels": 0, "cancels_with_no_inputs": 0, "hides": 1}.items()
)
def test_rounding_is_told_from_error(rig, name, expected):
    if name == "hides" and "intel" not in drivers.PAIR:
        pytest.skip("it needs two drivers whose sines differ")
    inputs = np.random.default_rng(0).random(N, np.float32) + 1
    assert differs(rig, name, rig.buffer(inputs), source=FLOATS) == expected
    assert last()["moved"] != expected
    # The two drivers really are far apart on these.
    cl.configure(verify=False)
    results = []
    for policy in (rig.keep_home, rig.send_away):
        policy()
        cl.Kernel(rig.build(FLOATS), name)(rig.queue, (N,), None, buffer := rig.buffer(inputs))
        results.append(rig.read(buffer, np.float32))
    assert expected or not np.allclose(*results, rtol=1e-3, atol=0)


def test_a_native_function_may_be_as_coarse_as_opencl_allows(rig):
    source = "kernel void k(global float *a) { a[get_global_id(0)] = native_exp(get_global_id(0) / -99.f); }"
    assert not differs(rig, "k", rig.buffer(), source=source) and last()["moved"]


def test_sub_buffers_images_samplers_and_local_memory_are_replayed(rig):
    source = """kernel void k(global int *part, global int *whole, global int *none, image2d_t image,
                              sampler_t sampler, local int *shared, int4 more) {
        int i = get_global_id(0);
        shared[get_local_id(0)] = read_imagei(image, sampler, (int2)(i, 1)).y;
        barrier(CLK_LOCAL_MEM_FENCE);
        part[i] += shared[0] + more.z + !none;
        whole[512 + i] *= part[i];
    }"""
    pixels, whole = np.arange(2 * 40 * 4, dtype=np.int32).reshape(2, 40, 4), rig.buffer()
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
    image = create_image(rig.context, cl.mem_flags.COPY_HOST_PTR, form, shape=(40, 2), hostbuf=pixels)
    sampler = cl.Sampler(rig.context, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    cl.configure(verify=True)
    arguments = whole[1024:1280], whole, None, image, sampler, cl.LocalMemory(32), np.int32([1, 2, 3, 4])
    rig.build(source).k(rig.queue, (64,), (8,), *arguments)
    assert last()["moved"], last()["reason"]


def test_a_difference_stands_in_later_runs_even_for_inputs_that_hide_it(rig):
    cl.configure(verify=True)
    for values in (None, np.zeros(N, np.int32)):
        with pytest.warns(cl.ClmapWarning, match="stays home"):
            rig.kernel("last_bits")(rig.queue, (N,), None, rig.buffer(values))
        assert not last()["moved"]
        end_run()
        rig.send_away()
        cl.configure(verify=True)


def test_a_kernel_that_crashes_on_the_other_device_does_the_program_no_harm(rig):
    source = """kernel void k(global int *a, global const int *at_home, long far) {
        int i = get_global_id(0);
        a[as_int(sin(a[i] * 0.37f)) == at_home[i] ? i : far] = 7;
    }"""
    at_home = rig.buffer(rig.last_bits())
    cl.configure(verify=True)
    rig.build(source).k(rig.queue, (N,), None, buffer := rig.buffer(), at_home, np.int64(1 << 50))
    assert (rig.read(buffer) == 7).all()
    assert not last()["moved"] and "in a rehearsal: its process ended" in last()["reason"]
