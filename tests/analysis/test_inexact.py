"""Which values are inexact, and where they can go. Each expected value is read off the kernel by hand."""

from functools import cache

import pytest

from clmap.analysis.inexact.launch import inexactness, left_free
from clmap.analysis.summary import Freedom, Inexact
from tests.analysis.helpers import kernel_of, kernels_of

PARAMETERS = (
    "global float *a, global float *b, global int *idx, global uchar *bytes, global Body *bodies, "
    "global float4 *v, local float *tile, float s, int n"
)
A, B, IDX, BYTES, BODIES, V = range(6)
BEFORE = """
typedef struct { float x, y; int cell; float past[2]; } Body;
float twice(float x) { return x + x; }
void add(volatile global float *to, float x) {
    union { uint bits; float value; } was, now;
    do { was.value = *to; now.value = was.value + x; }
    while (atomic_cmpxchg((volatile global uint *)to, was.bits, now.bits) != was.bits);
}
void put(global float *to, float x) { *to = x; }
"""
TO_INTEGER, COMPARISON, CAST = "a conversion to an integer", "a comparison", "a cast of bits"
SIGN = "the sign of a zero or a NaN"
FUSED = "a product and sum that may be fused"

DISCONTINUOUS = {
    "idx[i] = convert_int_sat(exp(a[i]));": ("exp", TO_INTEGER),
    "idx[i] = convert_int_sat(native_divide(a[i], s));": ("native_divide", TO_INTEGER),
    "idx[i] = a[i] / s > 1;": ("a division", COMPARISON),
    "idx[i] = mad(a[i], s, 1.0f) > 0;": ("mad", COMPARISON),
    "idx[i] = sqrt(a[i]) < s;": ("sqrt", COMPARISON),
    "idx[i] = a[i] * s + 1 > 0;": (FUSED, COMPARISON),
    "float p = a[i] * s; if (n) p = -p; idx[i] = p + 1 > 0;": (FUSED, COMPARISON),
    "b[i] = floor(sin(a[i]));": ("sin", "floor"),
    "b[i] = fmod(sin(a[i]), s);": ("sin", "fmod"),
    "idx[i] = fmod(a[i], s) > 0;": ("fmod", COMPARISON),
    "remquo(a[i], 3.0f, idx + i);": ("remquo", CAST),
    "int q; remquo(a[i], 3.0f, &q); idx[i] = q + 1;": ("remquo", CAST),
    "b[i] = step(s, sin(a[i]));": ("sin", "step"),
    "b[i] = copysign(s, sin(a[i]));": ("sin", "copysign"),
    "b[i] = atan2(sin(a[i]), s);": ("sin", "atan2"),
    "idx[i] = isnan(log(a[i]));": ("log", COMPARISON),
    "b[i] = a[convert_int_sat(length(v[i]))];": ("length", TO_INTEGER),
    "idx[i] = as_int(sin(a[i]));": ("sin", CAST),
    "b[i] = as_float(as_int(sin(a[i])) << 8);": ("sin", CAST),
    "((global float *)idx)[i] = sin(a[i]);": ("sin", CAST),
    "((global uchar4 *)bytes)[i] = as_uchar4(sin(a[i]));": ("sin", CAST),
    "union { float f; int i; } u; u.f = sin(a[i]); idx[i] = u.i & 1;": ("sin", CAST),
    "bodies[i].cell = as_int(sin(a[i]));": ("sin", CAST),
    "b[i] = sin(a[i]); barrier(2); a[i] = ((global double *)b)[n];": ("sin", CAST),
    "bodies[i].past[n] = sin(a[i]); idx[i] = bodies[n].y > 0;": ("sin", COMPARISON),
    "float t[8] = {0}; t[n] = sin(a[i]); idx[i] = t[i & 7] > 0;": ("sin", COMPARISON),
    "tile[lane] = sin(a[i]); barrier(1); idx[i] = tile[n] > 0;": ("sin", COMPARISON),
    "local float t[64]; t[lane] = sin(a[i]); barrier(1); idx[i] = t[n] > 0;": ("sin", COMPARISON),
    "put(n ? b : a, twice(sin(s))); idx[i] = b[n] > 0;": ("sin", COMPARISON),
    "float c; sincos(a[i], &c); idx[i] = c > 0;": ("sincos", COMPARISON),
    "vstore4(sin(v[i]), i, b); idx[i] = any(vload4(n, b).wzyx > 0);": ("sin", COMPARISON),
    "b[i] = sin(s); async_work_group_copy(tile, b, 8, 0); idx[i] = tile[n] > 0;": ("sin", COMPARISON),
    "atomic_add(idx, as_int(sin(a[i])));": ("sin", CAST),
    "atomic_cmpxchg((global int *)b, n, as_int(sin(a[i])));": ("sin", "an atomic operation"),
    "atomic_xchg(b, sin(a[i])); idx[i] = b[n] > 0;": ("sin", COMPARISON),
    "float x = a[i]; while (x < s) x = exp(x); b[i] = x;": ("exp", COMPARISON),
    "if (sin(a[i]) > 0) b[i] = 1;": ("sin", COMPARISON),
    "float x = sin(a[i]); b[i] = x > s ? x : 0;": ("sin", COMPARISON),
    "float x = sin(a[i]); b[i] = x > 0 ? x * (1 / x) : 0;": ("sin", COMPARISON),
    "float x = sin(a[i]); b[i] = x * (x > s);": ("sin", COMPARISON),
    "float x = sin(a[i]); b[i] = a[n] * (x > 0);": ("sin", COMPARISON),
    "float x = sin(a[i]); if (x < 0) b[i] = 0; else if (x > 6) b[i] = 7; else b[i] = x;": ("sin", COMPARISON),
    "float x = sin(a[i]); if (x < 0) b[i] = exp(x); else b[n] = exp(x);": ("sin", COMPARISON),
    "float x = sin(a[i]); if (x < 0) return; b[i] = x;": ("sin", COMPARISON),
    "float x = sin(a[i]); b[i] = x != x ? 0 : x;": ("sin", COMPARISON),
    "float x = sin(a[i]); if (x > b[i]) { b[i] = x; idx[i] = n; }": ("sin", COMPARISON),
    "float x = sin(a[i]); if (x > b[i]) b[n] = x;": ("sin", COMPARISON),
    "float4 x = sin(v[i]); v[i] = select((float4)0, x, x > 0.5f);": ("sin", COMPARISON),
    "float4 x = sin(v[i]); v[i] = select((float4)0, x, (x > 0) << 1);": ("sin", COMPARISON),
    "add(b, a[i]); idx[i] = b[n] > 0;": ("the order of atomic operations", COMPARISON),
    "idx[i] = as_int(fmax(a[i], 0));": (SIGN, CAST),
    "idx[i] = (a[i] * s > 1) + signbit(-(a[i] * s));": (SIGN, "signbit"),
    "idx[i] = n / idx[i];": ("an integer's division by zero", "an integer"),
    "int t = 0; for (int k = 0; k < n; k++) t += 99 % bytes[k]; *idx = t;": (
        "an integer's division by zero",
        "an integer",
    ),
    "idx[i] = n / min(idx[i], 9);": ("an integer's division by zero", "an integer"),
    "idx[i] = mad24(idx[i], n, 7);": ("mad24 beyond 24 bits", "its result"),
    "idx[i] = clamp(n, idx[i], 9);": ("clamp with limits in no order", "its result"),
    "b[i] = step(s, a[i]);": ("the step of a NaN", "its result"),
    "idx[i] = mad_sat(idx[i], n, 7);": ("mad_sat", "its result"),
    "idx[i] = ilogb(a[i]);": ("ilogb of 0 or NaN", "an integer"),
    "idx[i] = convert_uint_sat(a[i]);": ("the conversion of a NaN", "an integer"),
    "bytes[i] = a[i] * s;": ("a conversion out of range", "an integer"),
    "idx[i] = convert_int(a[i]);": ("a conversion out of range", "an integer"),
    "bytes[i] = clamp(a[i], 0.0f, 256.0f);": ("a conversion out of range", "an integer"),
    "bytes[i] = convert_uchar_rte(clamp(a[i], 0.0f, 255.7f));": ("a conversion out of range", "an integer"),
    "bytes[i] = bytes[n] * 1.01f;": ("a conversion out of range", "an integer"),
    "float x = a[i]; bytes[i] = x < 0 ? 0 : x > 9 ? 9 : x;": ("a conversion out of range", "an integer"),
}

CONTINUOUS = [
    "float sum = 0; for (int k = 0; k < n; k++) sum += a[i * n + k] * a[k * n + j]; b[i] = sum;",
    "if (i > 0 && i < n) b[i] = (a[i - 1] + 2 * a[i] + a[i + 1]) / 4.1f;",
    "b[i] = fmax(sin(a[i]), 0) + clamp(cos(a[i]), s, 1.0f) + min(exp(a[i]), s) + fabs(tan(a[i]));",
    "float x = sin(a[i]); b[i] = x > 0 ? x : 0;",
    "float x = sin(a[i]); b[i] = x > 0 ? x : s * x;",
    "float x = sin(a[i]); b[i] = x > s * x ? x : s * x;",
    "float x = sin(a[i]); b[i] = x > 0 ? x : s * (exp(x) - 1);",
    "float x = sin(a[i]); b[i] = x < 0 ? -x : x;",
    "float x = sin(a[i]); b[i] = x * (x > 0);",
    "float x = sin(a[i]); b[i] = x < 0 ? 0 : x > 6 ? 6 : x;",
    "float x = sin(a[i]); if (x < s) x = s; if (x > a[0]) x = a[0]; b[i] = x;",
    "float x = sin(a[i]); if (x > 0) b[i] = x; else b[i] = 0;",
    "b[i] = sin(a[i]); if (b[i] < 0) b[i] = 0;",
    "float4 x = sin(v[i]); v[i] = x > 0 ? x : 0;",
    "float4 x = sin(v[i]); v[i] = select((float4)0, x, x > 0) + select(x, (float4)s, isless(x, s));",
    "float m = -INFINITY; for (int k = 0; k < n; k++) { float x = sin(a[k]); if (x > m) m = x; } b[i] = m;",
    "float m = s, x = sin(a[i]); if (i < n && x > m) m = x; b[i] = m;",
    "tile[lane] = sin(a[i]); barrier(1); if (tile[lane + n] > tile[lane]) tile[lane] = tile[lane + n];",
    "float m = a[0], t = 0; for (int k = 0; k < n; k++) m = a[k] > m ? a[k] : m;"
    "for (int k = 0; k < n; k++) t += a[k] = exp(a[k] - m); b[i] = a[i] / t;",
    "bodies[i].x = sin(bodies[i].y); bodies[i].past[n & 1] = cos(s); b[i] = a[bodies[i].cell];",
    "bodies[i].x = sin(s); bodies[n] = bodies[j];",
    "((global float *)bytes)[i] = sin(a[i]);",
    "b[i] = sin(a[i]); idx[i] = a[i] > s;",
    "add(b + n, sin(a[i]));",
    "float x = sin(a[i]); b[i] = x >= 0 ? 1 / (1 + exp(-x)) : exp(x) / (1 + exp(x));",
    "float x = sin(a[i]) * s; b[i] = x > 20 ? x : log(1 + exp(x));",
    "float x = sin(a[i]) * s; b[i] = x <= -3 ? 0 : x >= 3 ? x : x * (x + 3) / 6;",
    "float x = sin(a[i]) * s; if (x < 0) b[i] = 0; else if (x > 6) b[i] = 6; else b[i] = x;",
    "b[i] = sin(a[i]); barrier(2); if (b[i] < 0) b[i] *= 0.1f;",
    "tile[lane] = sin(a[i]); for (int k = 32; k; k /= 2) { barrier(1);"
    "if (lane < k && tile[lane + k] < tile[lane]) tile[lane] = tile[lane + k]; } b[i] = tile[0];",
    "tile[lane] = sin(a[i]); for (int k = 32; k; k /= 2) { barrier(1);"
    "if (lane < k) tile[lane] = tile[lane] > tile[lane + k] ? tile[lane] : tile[lane + k]; } b[i] = *tile;",
    "b[i] = sin(s); barrier(2); float m = *b; for (int k = 1; k < n; k++) if (b[k] > m) m = b[k]; *a = m;",
    "uint was, now = as_uint(*b); do { was = now; now = atomic_cmpxchg((global uint *)b, was,"
    "as_uint(as_float(was) + a[i] * s)); } while (now != was);",
    "idx[i] = as_int(a[i]) + signbit(b[i]) + convert_uint_sat(fmax(s, 0));",
    "idx[i] = idx[i] / n + i % idx[0] + mad24(i, n, 3) + clamp(idx[j], 0, n);",
    "int d = idx[i]; idx[i] = d ? n / d : 0;",
    "idx[i] = n / max(idx[i], 1) + n % (idx[j] | 1) + n / (bytes[i] + 1);",
    "idx[i] = mul24((int)bytes[i], n) + mul24(idx[i] & 0xffff, 3);",
    "vstore4(mul24(convert_int4(vload4(i, bytes)), (int4)n), i, idx);",
    "idx[i] = convert_int_sat((a[i] + s) * s);",
    "idx[i] = convert_int_sat(fma(a[i], s, s));",
    "idx[i] = fmod(a[i], 360.0f) > s; b[i] = fmod(a[n], s);",
    "idx[i] = convert_int_sat(sqrt((double)a[i]) / s);",
    "bytes[i] = clamp(a[i] * s, 0.0f, 255.0f);",
    "bytes[i] = fmin(fmax(a[i], 0), 255) + 0.5f;",
    "bytes[i] = bytes[n] * 0.9f; idx[i] = (n >> 8 & 255) * -3.5f;",
]

FLOWS = {
    "b[i] = exp(a[i]);": {B: ("exp", {A})},
    "b[i] = a[i];": {B: (None, {A})},
    "b[i] = a[i] + s;": {B: (None, {A})},
    "b[i] += a[i] * v[i].x;": {B: (FUSED, {A, B, V})},
    "b[i] = exp(s); a[i] = v[i].y;": {B: ("exp", set()), A: (None, {V})},
    "tile[lane] = a[i]; barrier(1); bodies[i].y = fmax(tile[n], 0);": {BODIES: (None, {A})},
    "b[i] = ((global float *)bytes)[i];": {B: (None, {BYTES})},
    "global float *from[2] = {a, b}; v[i].x = from[n][i];": {V: (None, {A, B})},
}

READS = {
    "idx[i] = a[i] > s;": {A: COMPARISON},
    "b[i] = rint(a[i] + b[i]);": {A: "rint", B: "rint"},
    "idx[i] = as_int(a[i]);": {A: CAST},
    "b[i] = a[i] * 2; idx[i] = convert_int_sat(b[n]);": {A: TO_INTEGER, B: TO_INTEGER},
    "b[i] = a[idx[i]] + bodies[i].cell;": {},
    "b[i] = a[i] > 0 ? a[i] : 0;": {},
}


@cache
def kernels():
    return kernels_of([*DISCONTINUOUS, *CONTINUOUS, *FLOWS, *READS], BEFORE, PARAMETERS)


def beyond_denormals(found):
    return list(filter(None, (left_free(inexact, "", keeps_denormals=True) for inexact in found)))


@pytest.mark.parametrize(("body", "expected"), DISCONTINUOUS.items())
def test_an_inexact_value_that_reaches_a_discontinuity_is_found(body, expected):
    first = beyond_denormals(kernels()[body].discontinuities)[0]
    assert (first.operation, first.discontinuity) == expected


@pytest.mark.parametrize("body", CONTINUOUS)
def test_rounding_alone_is_no_discontinuity(body):
    assert beyond_denormals(kernels()[body].discontinuities) == []


@pytest.mark.parametrize(("body", "expected"), FLOWS.items())
def test_what_flows_out_of_each_buffer(body, expected):
    for position, (operation, sources) in expected.items():
        flow = kernels()[body].arguments[position].flow
        assert [found.operation for found in beyond_denormals(flow.inexact)] == [operation] * bool(operation)
        is_traced = "from[" not in body
        assert set(flow.sources) == sources if is_traced else set(flow.sources) >= sources


@pytest.mark.parametrize(("body", "expected"), READS.items())
def test_what_the_floats_of_each_buffer_can_reach(body, expected):
    flows = enumerate(argument.flow for argument in kernels()[body].arguments)
    assert {at: flow.discontinuity for at, flow in flows if flow.discontinuity} == expected


def test_what_each_buffer_is_taken_to_hold():
    flows = [argument.flow for argument in kernels()["b[i] = a[idx[i]] + bodies[i].cell;"].arguments]
    assert [(flow.floats, flow.matters) for flow in flows[:BYTES]] == [("f", True), ("f", True), ("", True)]
    assert flows[BODIES].floats == "ffBBBBff"
    assert not flows[V].matters


def test_values_are_followed_through_helpers_that_are_not_inlined():
    source = """
    float deep(global float *p, int n) { return n < 2 ? p[n] : deep(p, n - 1) - deep(p + 1, n - 2); }
    kernel void k(global float *a, global float *b, global int *o, int n) { b[0] = 1; *o = deep(a, n) > 0; }
    """
    assert [argument.flow.discontinuity for argument in kernel_of(source).arguments[:2]] == [COMPARISON, ""]


UNORM_INT8, HALF_FLOAT, FLOAT = 0x10D2, 0x10DD, 0x10DE
NORMALISED, LINEAR = 1, 2


@pytest.mark.parametrize(
    ("traits", "stored", "reached"),
    [
        ({0: FLOAT, 1: FLOAT, 2: 0}, None, None),
        ({0: UNORM_INT8, 1: FLOAT, 2: 0}, "the conversion of a pixel", None),
        ({0: FLOAT, 1: HALF_FLOAT, 2: 0}, "the conversion of a pixel", None),
        ({0: FLOAT, 1: FLOAT, 2: LINEAR}, "a filtered read", None),
        ({0: FLOAT, 1: FLOAT, 2: NORMALISED}, None, "the choice of a pixel"),
        ({0: FLOAT, 1: UNORM_INT8, 2: 0}, None, "a pixel"),
    ],
)
def test_images_are_as_exact_as_their_formats_and_samplers(traits, stored, reached):
    kernel = kernel_of("""
    kernel void k(read_only image2d_t from, write_only image2d_t to, sampler_t sampler, float2 at) {
        write_imagef(to, (int2)(get_global_id(0), get_global_id(1)), read_imagef(from, sampler, at));
    }""")
    found = inexactness(kernel, traits)
    assert next((inexact.operation for inexact in found.flows[1].inexact), None) == stored
    assert next((inexact.discontinuity for inexact in found.discontinuities), None) == reached
    assert found.flows[0].discontinuity == ("a pixel" if reached == "a pixel" else "")


def test_relaxed_maths_reaches_a_comparison_of_data_and_not_one_of_scalars():
    found = kernels_of(
        ["if (s == 0) b[i] = a[i] * a[n];", "if (s == 0 && a[i] == 0) b[i] = 1;"], BEFORE, PARAMETERS
    )
    causes = [
        left_free(k.discontinuities[0], "-cl-fast-relaxed-math", keeps_denormals=True) for k in found.values()
    ]
    assert causes == [None, Inexact(Freedom.ACCURACY, "relaxed maths", COMPARISON)]


@pytest.mark.parametrize(
    ("freedom", "options", "keeps_denormals", "expected"),
    [
        (Freedom.DENORMALS, "", True, None),
        (Freedom.DENORMALS, "", False, Freedom.DENORMALS),
        (Freedom.DENORMALS, "-cl-denorms-are-zero", True, Freedom.DENORMALS),
        (Freedom.DENORMALS, "-DN=1 -cl-fast-relaxed-math", True, Freedom.ACCURACY),
        (Freedom.FUSING, "-cl-mad-enable", True, Freedom.FUSING),
        (Freedom.FUSING, "-cl-unsafe-math-optimizations", True, Freedom.ACCURACY),
    ],
)
def test_options_and_devices_widen_or_settle_a_freedom(freedom, options, keeps_denormals, expected):
    found = left_free(Inexact(freedom, "a sum"), options, keeps_denormals=keeps_denormals)
    assert (found and found.freedom) == expected
