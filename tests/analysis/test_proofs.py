import pytest

from clmap.analysis.program import analyse
from clmap.analysis.summary import AnalysisError, TieKind
from tests.analysis.helpers import kernel_of, kernels_of

PARAMETERS = "global float *out, global const float *in, global float *other, int n"
BEFORE = """
#define W ((global float *)in)
typedef struct { global float *p; int n; } View;
typedef struct { float v[20]; } Big;
void put(global float *p) { *p = 1; }
void relay(global float *p) { put(p); }
float get(global const float *p) { return *p; }
global float *next(global float *p) { return p + 1; }
void put_view(View *v) { v->p[v->n] = 1; }
__attribute__((const)) int lie(global float *p) { *p = 1; return 0; }
float ignore(sampler_t s, global const float *p) { return *p; }
void mystery(global const float *p);
kernel void inner(global float *p) { *p = 1; }
"""
WRITES = [
    "W[i] = 1;",
    "((global char *)in)[i] = 1;",
    "(n ? W : out)[i] = 1;",
    "global float *p = out; for (int k = 0; k < n; k++) { *p = 1; p = W + k; }",
    "*(global float *)((size_t)in + 4) = 1;",
    "union { global const float *p; ulong u; } x = {in}; *(global float *)x.u = 1;",
    "global float *both[2] = {out, W}; both[n][i] = 1;",
    "View v = {W, n}; put_view(&v);",
    "relay(W);",
    "inner(W);",
    "*next(W) = 1;",
    "lie(W);",
    "mystery(in);",
    "atomic_inc((global int *)in);",
    "atomic_xchg(W, 1.0f);",
    "vstore4((float4)(1), i, W);",
    "vstore_half(1.0f, i, (global half *)in);",
    "local float t[4]; event_t e = async_work_group_copy(W, t, 4, 0); wait_group_events(1, &e);",
    "*(global Big *)in = *(global Big *)other;",
    "out[i] = sincos(1.0f, W);",
    "out[i] = fract(1.5f, W);",
    "out[i] = modf(1.5f, W);",
    "out[i] = frexp(1.5f, (global int *)in);",
    "out[i] = remquo(1.5f, 2.0f, (global int *)in);",
    "out[i] = lgamma_r(1.5f, (global int *)in);",
    '__asm__ volatile("" : : "r"(in));',
    # An optimiser may delete each of these writes.
    "if (n + 1 < n) W[i] = 1;",
    "if (n > 0) { W[i] = 1; __builtin_unreachable(); }",
    "int never_set; if (never_set) W[i] = 1;",
    "int zero = 0; if (n / zero) W[i] = 1;",
    "W[i] = in[i];",
    "global float *unset; *unset = in[0];",
]
READS = [
    "out[i] = in[i];",
    "out[i] = W[i];",
    "out[i] = (n ? in : other)[i];",
    "for (global const float *p = in; p < in + n; p++) out[i] += *p;",
    "out[i] = get(in + i);",
    "out[i] = *next(W);",
    "vstore4(vload4(i, in), i, out);",
    "out[i] = vload_half(i, (global const half *)in);",
    "prefetch(in, 4); if (in) out[i] = 1;",
    "local float t[4]; event_t e = async_work_group_copy(t, in, 4, 0); wait_group_events(1, &e); *out = *t;",
    "*(global Big *)out = *(global const Big *)in;",
]
IMMOVABLE = {
    'printf("%d", i);': "printf",
    "mystery(in);": "mystery",
    "out[i] = get_sub_group_local_id();": "sub-groups",
    '__asm__ volatile("nop");': "assembly",
    "out[i] = (size_t)in;": "pointer into an integer",
    "if ((size_t)in & 64) out[i] = 1;": "pointer into an integer",
    "out[i] = in - other;": "pointer into an integer",
    "out[i] = in < other;": "orders pointers",
    "*(global float *)(size_t)n = 1;": "integer into a pointer",
    "((global View *)out)[i].p = other;": "pointers",
    "out[i] = *((global View *)in)->p;": "pointers",
    "out[i] = ((global View *)in)[i].n;": "pointers",
    "global float *all[4] = {0}; all[n] = other; out[i] = ((ulong *)all)[j];": "pointer",
    "volatile local float t[64]; t[lane] = 1; out[i] = t[0];": "volatile local",
    "while (atomic_cmpxchg((global int *)other, 0, 1)) {} out[0]++;": "waits",
    "while (*(volatile global int *)other < n) {} out[0]++;": "waits",
    "while ((*(volatile global int *)other & 4) == 0) {} out[0]++;": "waits",
    "while (atomic_add((global int *)other, 0) + 1 < n) {} out[0]++;": "waits",
    "volatile global int *p = (void global *)other; int all; "
    "do { all = 1; for (int k = 0; k < n; k++) all &= p[k]; } while (!all); out[0]++;": "waits",
    "volatile global int *p = (void global *)other; int was; "
    "do was = *p & ~1; while (atomic_cmpxchg(p, was, was | 1) != was);": "waits",
    "global int *p = (global int *)other; while (atomic_dec(p) <= 0) atomic_inc(p); out[0]++;": "waits",
    "if (i >= n) return; barrier(CLK_LOCAL_MEM_FENCE); out[i] = 1;": "barrier",
    "for (int k = lane; k < n; k += 64) { barrier(CLK_LOCAL_MEM_FENCE); out[k] = 1; }": "barrier",
    "if (in[i] > 0) for (int k = 0; k < n; k++) barrier(CLK_LOCAL_MEM_FENCE);": "barrier",
    "float own[512]; for (int k = 0; k < 512; k++) own[k] = in[k]; out[i] = own[n];": "private arrays",
    "((global float4 *)(out + 1))[i] = 1;": "multiple of its size",
    "*(global float4 *)(out + i) *= 2;": "multiple of its size",
}
MOVABLE = [
    "out[i] = native_sin(in[i]) + convert_int_sat_rte(in[j]) + dot((float2)(1), vload2(0, in));",
    "local float t[4]; event_t e = async_work_group_copy(t, in, 4, 0); wait_group_events(1, &e); *out = *t;",
    "if (i < n) out[i] = 1; barrier(CLK_GLOBAL_MEM_FENCE);",
    "if (get_group_id(0) >= n) return; for (int k = 0; k < in[0]; k++) barrier(CLK_LOCAL_MEM_FENCE);",
    "for (int k = i; k < n; k += 64) out[k] = 1; barrier(CLK_GLOBAL_MEM_FENCE);",
    "*(global float4 *)(out + 4 * i + 8) = vload4(0, in + 1); ((global float3 *)other)[i] = 1;",
    "const sampler_t unused = CLK_FILTER_NEAREST | CLK_ADDRESS_NONE; out[i] = ignore(unused, in);",
    "View v = {out, n}; put_view(&v);",
    "global float *both[2] = {out, other}; both[n][i] = 1;",
    "global const float *p = in; while (*p) p++; out[i] = p - in;",
    "out[i] = in == other;",
    "while (atomic_inc((global int *)other) < n) out[i]++;",
    "int was; do was = *(global int *)out; while (atomic_cmpxchg((global int *)out, was, was * 2) != was);",
    "global int *p = (global int *)out; for (int k = 0; k < n; k++) { int was; "
    "do was = atomic_add(p, 0); while (atomic_cmpxchg(p, was, as_int(as_float(was) + in[k])) != was); }",
    "for (int k = 0; k < n; k++) atomic_max((global int *)out, 3);",
    "for (int k = 0; k < n; k++) if (!atomic_cmpxchg((global int *)other + k, 0, 1)) out[k] = 1;",
]


@pytest.mark.parametrize("standard", ["CL1.2", "CL2.0"])
def test_an_argument_is_read_only_exactly_where_nothing_can_write_it(standard):
    kernels = kernels_of(WRITES + READS, BEFORE, PARAMETERS, [f"-cl-std={standard}"])
    assert [body for body, kernel in kernels.items() if kernel.arguments[1].read_only] == READS
    assert not any(kernels[body].arguments[0].read_only for body in READS)


def test_kernels_tied_to_their_device_say_why():
    kernels = kernels_of([*IMMOVABLE, *MOVABLE], BEFORE, PARAMETERS)
    assert {
        b: kernels[b].immovable for b, why in IMMOVABLE.items() if why not in str(kernels[b].immovable)
    } == {}
    assert {body: kernels[body].immovable for body in MOVABLE} == dict.fromkeys(MOVABLE)


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("global int total; void f() { total++; } kernel void k() { f(); }", "variable total"),
        ("kernel void k(global int *a) { static global int n; *a = n++; }", "program-scope"),
        ("kernel void k(global int *a, read_only pipe int p) { read_pipe(p, a); }", "pipes"),
        (
            "kernel void k() { enqueue_kernel(get_default_queue(), 0, ndrange_1D(1), ^{}); }",
            "enqueues",
        ),
        ("kernel void k(read_write image2d_t im) { write_imagef(im, (int2)(0), (float4)(0)); }", "one image"),
    ],
)
def test_opencl_2_features_stay_home(source, why):
    assert why in analyse(source, ["-cl-std=CL2.0"]).kernels["k"].immovable


def test_a_struct_that_brings_in_a_pointer_stays_home():
    try:
        kernel = kernel_of(
            "typedef struct { global int *p; } S; kernel void k(S s) { *s.p = 1; }", "-cl-std=CL2.0"
        )
    except AnalysisError as error:
        # clang 14 refuses it, which keeps it at home too.
        assert "may not contain pointers" in str(error)
    else:
        assert "pointer" in kernel.immovable


def test_a_fixed_small_group_may_have_larger_private_arrays():
    def tied(items, floats):
        head = f"kernel __attribute__((reqd_work_group_size({items}, 2, 1))) void k(global float *a)"
        body = f"float own[{floats}]; for (int k = 0; k < {floats}; k++) own[k] = a[k]; *a = own[(int)*a];"
        return kernel_of(f"{head} {{ {body} }}").ties

    assert not tied(32, 2048)
    assert tied(512, 2048) and tied(1, 8192)


def test_every_reason_is_kept():
    body = 'printf("x"); ((global View *)out)->p = other; while (*(volatile global int *)other) {}'
    kinds = {tie.kind for tie in kernels_of([body], BEFORE, PARAMETERS)[body].ties}
    assert kinds == {TieKind.PRINTF, TieKind.ADDRESS, TieKind.WAITS}


def test_one_kernel_does_not_tie_down_its_neighbour():
    kernels = analyse('kernel void a() { printf("x"); } kernel void b(global int *p) { *p = 1; }').kernels
    assert (kernels["a"].immovable, kernels["b"].immovable) == ("calls printf", None)


@pytest.mark.parametrize(
    ("body", "groups", "grid"),
    [
        ("a[get_global_id(0)] = 1;", False, False),
        ("a[get_global_id(0)] = get_global_size(0);", False, True),
        ("*a = get_local_id(0);", True, False),
        ("*a = get_local_size(1);", True, False),
        ("*a = get_num_groups(0);", True, True),
        ("*a = group();", True, False),
        ("barrier(CLK_GLOBAL_MEM_FENCE);", True, False),
        ("local int t[4]; t[1] = 1; *a = t[2];", True, False),
        ("local int t; *a = atomic_inc(&t);", True, False),
    ],
)
def test_dependence_on_groups_and_on_the_grid(body, groups, grid):
    kernel = kernel_of(f"int group() {{ return get_group_id(0); }} kernel void k(global int *a) {{ {body} }}")
    assert (kernel.depends_on_groups, kernel.reads_grid) == (groups, grid)


def test_floats_and_extensions():
    cases = {
        "idx[i] = n;": (False, set()),
        "idx[i] = sqrt((float)n);": (True, set()),
        "a[i] = b[i] * 0.1;": (True, {"cl_khr_fp64"}),
        "a[i] = vload_half(i, (global half *)b);": (True, set()),
        "((global half *)a)[i] *= 2;": (True, {"cl_khr_fp16"}),
        "atom_add((global long *)idx, 1);": (False, {"cl_khr_int64_base_atomics"}),
        "atom_max((global long *)idx, 1);": (False, {"cl_khr_int64_extended_atomics"}),
        "atomic_add(idx, 1);": (False, set()),
    }
    kernels = kernels_of(cases, "#pragma OPENCL EXTENSION cl_khr_fp16 : enable")
    assert {body: (kernel.uses_floats, kernel.extensions) for body, kernel in kernels.items()} == cases


def test_the_key_tells_strings_apart_that_look_like_metadata():
    source = 'constant char text[] = "item #%d"; kernel void k(global char *a) { a[0] = text[a[1]]; }'
    assert kernel_of(source % 1).key != kernel_of(source % 2).key


@pytest.mark.parametrize("name", ["get_image_index", "read_image_px", "vload", "vstore", "atomic_add_3"])
def test_a_helper_is_no_built_in_whatever_its_name(name):
    source = """int NAME(global int *p, int x, int y) { return p[x * y]; }
    int vload7(global int *p) { return *p; }
    kernel void k(global int *a, global int *b) { a[0] = NAME(b, a[1], 2) + vload7(b); }"""
    kernel = kernel_of(source.replace("NAME", name))
    assert (kernel.ties, kernel.arguments[1].read_only) == ((), True)


def test_a_kernel_with_no_float_work_is_compared_exactly():
    kernels = kernels_of(["((global int *)a)[i] = idx[i];", "a[i] = idx[i];"])
    assert [kernel.arguments[0].layout for kernel in kernels.values()] == ["B", "f"]


def test_the_key_follows_the_code_and_not_its_text():
    source = """typedef struct { int pad[PAD]; int x; } S; constant int table[2] = {1, LAST};
    int f(int x) { return x + STEP; } kernel void k(global S *a) { a->x = f(table[a->x]); }"""

    def key(text=source, **macros):
        values = {"PAD": 1, "LAST": 2, "STEP": 3, **macros}
        return analyse(text, [f"-D{name}={value}" for name, value in values.items()]).kernels["k"].key

    assert (
        key()
        == key(UNUSED=1)
        == key("// note\nkernel void first(global float *p) { *p = sin(*p); }" + source)
    )
    assert len({key(), key(PAD=2), key(LAST=5), key(STEP=4), key(__SIZEOF_POINTER__=4)}) == 5
