import pytest

from clmap.analysis.program import analyse
from clmap.analysis.work.estimate import DEFAULT_TURNS
from tests.analysis.helpers import kernel_of, kernels_of, work_of
from tests.analysis.random_kernels import RandomKernel

ITEMS, LOCAL, N = 2**20, 256, 1000
BEFORE = """
#define HIT ((volatile global float *)a)[i] = 1
void repeat(global float *a, int i, int times) { for (int k = 0; k < times; k++) HIT; }
"""
STORES = {
    "if (i < n) HIT;": N,
    "if (i >= n) return; HIT;": N,
    "if (i == 12345) HIT;": 1,
    "if (i > 0 && i < n - 1) HIT;": N - 2,
    "if (i >= 10 && i < 20) HIT;": 10,
    "if (i < 10 || i >= 20) HIT;": ITEMS - 10,
    "if (i < n || i == get_global_size(0) - 1) HIT;": N + 1,
    "if ((uint)(i - 5) < (uint)n) HIT;": N,
    "if (4 * i + 3 < n) HIT;": N // 4,
    "if (lane == 0) HIT;": ITEMS // LOCAL,
    "if (get_group_id(0) == 3 && lane < 7) HIT;": 7,
    "if (get_group_id(0) * get_local_size(0) + lane < n) HIT;": N,
    "switch (i) { case 1: HIT; case 5: case 9: HIT; break; case 77: b[0] = 1; }": 5,
    "for (int k = 0; k < n; k++) HIT;": ITEMS * N,
    "for (int k = 0; k <= n; k += 7) HIT;": ITEMS * 143,
    "for (uint k = n; k != 0; k--) HIT;": ITEMS * N,
    "for (int k = n; k-- > 0;) HIT;": ITEMS * N,
    "for (size_t k = 0; k < n / 3; k++) HIT;": ITEMS * 333,
    "for (uchar k = 0; k < 200; k++) HIT;": ITEMS * 200,
    "for (float x = 0; x < n; x += 0.25f) HIT;": ITEMS * N * 4,
    "for (int k = 0; k < (int)sqrt((float)n); k++) HIT;": ITEMS * 31,
    "int k = 0; while (k < n) { HIT; k += 2; }": ITEMS * N // 2,
    "int k = n; do HIT; while (++k < 5);": ITEMS,
    "for (int k = 0;; k++) { if (k == n) break; HIT; }": ITEMS * N,
    "for (int k = 0; k < n; k++) { if (k == 3) continue; HIT; }": ITEMS * (N - 1),
    "for (int k = 1; k < n; k *= 2) HIT;": ITEMS * 10,
    "for (int k = 1; k <= n; k <<= 2) HIT;": ITEMS * 5,
    "for (int k = n; k > 0; k /= 2) HIT;": ITEMS * 10,
    "for (int k = n; k; k /= 10) HIT;": ITEMS * 4,
    "for (int k = n; k; k &= k - 1) HIT;": ITEMS * 6,
    "for (float x = n; x > 1; x *= 0.5f) HIT;": ITEMS * 10,
    "for (int k = 0; k * k < 1000 * n; k++) HIT;": ITEMS * N,
    "for (int k = 2; k <= 64; k *= 2) for (int m = k / 2; m > 0; m /= 2) HIT;": ITEMS * 21,
    "for (int k = 0; k < n; k++) for (int m = 0; m < 5; m++) HIT;": ITEMS * N * 5,
    "for (int k = i; k < n; k += get_global_size(0)) HIT;": N,
    "for (int k = lane; k < n; k += get_local_size(0)) HIT;": ITEMS // LOCAL * N,
    "for (int s = get_local_size(0) / 2; s > 0; s >>= 1) if (lane < s) HIT;": ITEMS // LOCAL * (LOCAL - 1),
    "for (int s = 1; s < get_local_size(0); s *= 2) if (lane % (2 * s) == 0) HIT;": ITEMS
    // LOCAL
    * (LOCAL - 1),
    "int k = 0; for (; k + 7 <= n; k += 7) HIT; for (; k < n; k++) HIT;": ITEMS * (142 + 6),
    "for (global float *p = b; p != b + n; p++) *p = i;": ITEMS * N,
    "repeat(a, i, n); repeat(a, i, 3);": ITEMS * (N + 3),
    "for (int k = i * 16; k < min(i * 16 + 16, n); k++) HIT;": N,
    "for (int k = i; k < n; k++) HIT;": N * (N + 1) // 2,
}
SAMPLED_STORES = {
    "for (int k = 0; k < i; k++) HIT;": ITEMS * (ITEMS - 1) // 2,
    "if (i < n) for (int k = 0; k <= i; k++) HIT;": N * (N + 1) // 2,
    "if (i < n) for (int k = 0; k < i; k++) for (int m = 0; m < k; m++) HIT;": N * (N - 1) * (N - 2) // 6,
    "for (int k = 0; k < n; k++) for (int m = k; m < n; m++) HIT;": ITEMS * N * (N + 1) // 2,
    "for (int k = i; k < 3000 * n; k += get_global_size(0)) HIT;": 3000 * N,
    "for (int k = max(i - 2, 0); k <= min(i + 2, n - 1); k++) HIT;": 5 * N - 3,
    "if (i % 2) HIT;": ITEMS / 2,
    "if (i % 3 == 0) HIT;": ITEMS / 3,
    "if (i < n && i % 4 == 0) HIT;": N / 4,
    "if (i % 64 == 0) HIT;": ITEMS / 64,
    "if (i / 10 < n) HIT;": 10 * N,
    "if ((i ^ 4) > i) HIT;": ITEMS / 2,
    "for (int k = 0; k < n; k++) if (k % 4 == 0) HIT;": ITEMS * N / 4,
    "for (int k = 0; k < i % 8; k++) HIT;": ITEMS * 3.5,
    "for (int k = i; k > 0; k >>= 1) HIT;": 19 * ITEMS + 1,
}


@pytest.mark.parametrize(
    ("cases", "tolerance"), [(STORES, 1e-9), (SAMPLED_STORES, 0.02)], ids=["exact", "sampled"]
)
def test_loops_and_guards_over_a_million_work_items(cases, tolerance):
    works = {b: work_of(kernel, (ITEMS,), (LOCAL,), n=N) for b, kernel in kernels_of(cases, BEFORE).items()}
    found = {body: work.count("store", "global") for body, work in works.items()}
    assert {b: (found[b], n) for b, n in cases.items() if found[b] != pytest.approx(n, rel=tolerance)} == {}
    assert [body for body, work in works.items() if work.uncertain or work.guessed_branches] == []


def test_guards_in_two_dimensions():
    cases = {
        "if (i < n && j < n) HIT;": N * N,
        "if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return; HIT;": (N - 2) ** 2,
        "if (i == j) HIT;": 1024,
        "int2 p = (int2)(i, j); if (all(p.yx * 2 + (int2)(0, 2) < n)) HIT;": 500 * 499,
        "if (any((int2)(i, j) >= (int2)(n, 10))) return; HIT;": N * 10,
        "if (i <= j && j < n) HIT;": N * (N + 1) // 2,
        "if (j * 1024 + i < 5000) HIT;": 5000,
        "if (i < n && j < n) for (int k = 0; k <= min(i, j); k++) HIT;": N * (N + 1) * (2 * N + 1) // 6,
    }
    kernels = kernels_of(cases, BEFORE)
    found = {
        body: work_of(kernel, (1024, 1024), n=N).count("store", "global") for body, kernel in kernels.items()
    }
    assert found == pytest.approx(cases, rel=0.005)


def test_random_nests_agree_with_running_them_in_python():
    cases = [RandomKernel(seed) for seed in range(40)]
    kernels = analyse("".join(case.source for case in cases)).kernels
    found = [work_of(kernels[case.name], (8, 3), (4, 1), n=7, m=3).count("store", "global") for case in cases]
    assert found == pytest.approx([case.stores((8, 3), (4, 1), 7, 3) for case in cases], rel=0.02)


def test_a_sum_in_memory_is_loaded_each_turn_unless_its_value_is_at_hand():
    loop = "for (int k = 0; k < n; k++) a[i] += b[k];"
    fresh, zeroed = (
        work_of(kernel, (8,), n=10) for kernel in kernels_of([loop, f"a[i] = 0; {loop}"]).values()
    )
    assert (fresh.count("load", "global"), fresh.count("store", "global")) == (160, 80)
    assert (zeroed.count("load", "global"), zeroed.count("store", "global")) == (80, 88)


def test_operations_by_kind():
    cases = {
        "a[i] = a[i] * b[i] + b[j];": {"float": 2},
        "a[i] = fma(a[i], b[i], b[j]) / b[n];": {"float": 2, "float_division": 1},
        "a[i] = native_exp(sqrt(b[i]));": {"transcendental": 2},
        "((global double *)a)[i] *= 3;": {"double": 1},
        "((global float4 *)a)[i] *= 3;": {"float": 4},
        "a[i] = dot(vload4(i, a), vload4(i, b));": {"float": 7},
        "idx[i] = idx[i] / n;": {"integer_division": 1},
        "atomic_inc(idx); barrier(CLK_GLOBAL_MEM_FENCE);": {"atomic": 1, "barrier": 1},
    }
    works = {body: work_of(kernel, (10,), n=1) for body, kernel in kernels_of(cases).items()}
    for body, work in works.items():
        assert {k: n / 10 for k, n in work.operations.items() if n and k != "integer"} == cases[body], body
    vector = kernel_of("kernel void k(global float4 *a) { a[get_global_id(0)] *= 3; }")
    assert (work_of(vector, (10,)).vector_width, work_of(vector, (10,)).flops) == (4, 40)


def test_strides_and_footprints_of_a_matrix_product():
    body = "float s = 0; for (int k = 0; k < n; k++) s += a[j * n + k] * b[k * n + i]; idx[j * n + i] = s;"
    work = work_of(kernels_of([body])[body], (100, 100), n=100)
    assert {x.argument: (x.count, x.item_strides, x.loop_stride, x.loop_trips) for x in work.accesses} == {
        0: (1e6, (0, 400, 0), 4, 100),
        1: (1e6, (4, 0, 0), 400, 100),
        2: (1e4, (4, 400, 0), 0, 1),
    }
    assert [access.footprint_bytes for access in work.accesses] == [40_000] * 3
    assert (work.touched_bytes, work.flops) == (120_000, 2e6)


def test_footprints_of_overlapping_interleaved_and_gathered_accesses():
    cases = {
        "idx[i] = b[i] + b[i + 1] + b[i + 2];": 4000 + 4008,
        "idx[i] = b[2 * i] + b[2 * i + 1];": 4000 + 8000,
        "idx[i] = b[i] + b[i + 5000];": 4000 + 8000,
        "idx[i] = b[i / 10];": 4000 + 400,
        "idx[i] = a[idx[i]];": 4000 + 64,
    }
    works = {body: work_of(kernel, (1000,), a=64) for body, kernel in kernels_of(cases).items()}
    assert {body: work.touched_bytes for body, work in works.items()} == cases
    gather = next(x for x in works["idx[i] = a[idx[i]];"].accesses if x.argument == 0)
    assert gather.item_strides == (None, 0, 0)


def test_active_items_and_imbalance():
    even, triangle = kernels_of(["if (i < n) HIT;", "if (i < n) repeat(a, i, i + 1);"], BEFORE).values()
    assert (work_of(even, (4096,), n=N).active_items, work_of(even, (4096,), n=N).imbalance) == (N, 1)
    assert work_of(triangle, (4096,), n=N).imbalance == pytest.approx(2, rel=0.03)
    assert work_of(even, (0,), n=N).accesses == work_of(even, (64,), n=0).accesses == ()


def test_what_depends_on_data_gets_the_stated_defaults():
    cases = {
        "int k = idx[i]; do HIT; while (++k < idx[i + 1]);": (DEFAULT_TURNS, True, False),
        "for (int k = 0; k < n; k++) { HIT; if (b[k] > 0) break; }": (N / 2, True, False),
        "for (int k = idx[i]; k < idx[i + 1]; k++) HIT;": (DEFAULT_TURNS, True, False),
        "for (int k = idx[i]; k; k = idx[k]) HIT;": (DEFAULT_TURNS, True, False),
        "for (;;) HIT;": (DEFAULT_TURNS, True, False),
        "if (b[i] > 0) repeat(a, i, n);": (N / 2, False, True),
        "if (b[i] > 0) HIT; else idx[i] = 1; HIT;": (2, False, True),
        "if (i < idx[0]) HIT;": (1, False, True),
    }
    works = {body: work_of(kernel, (64,), n=N) for body, kernel in kernels_of(cases, BEFORE).items()}
    found = {b: (w.count("store", "global") / 64, w.uncertain, w.guessed_branches) for b, w in works.items()}
    assert found == cases


def test_a_missing_argument_passes_guards_and_gives_loops_the_default():
    body = "if (i < n) repeat(a, i, n);"
    work = work_of(kernels_of([body], BEFORE)[body], (64,))
    assert (work.count("store", "global"), work.uncertain) == (64 * DEFAULT_TURNS, True)


def test_a_recursive_helper_is_uncertain():
    source = """int f(int n) { return n < 2 ? 1 : f(n - 1) * f(n - 2) + n; }
    kernel void k(global int *a) { *a = f(*a); }"""
    assert work_of(kernel_of(source), (4,)).uncertain


def test_a_launch_that_is_too_costly_to_evaluate_falls_back_on_static_counts():
    loops = "".join(
        f"for (int k{d + 1} = k{d}; k{d + 1} > 1; k{d + 1} = (2 * k{d + 1} + 1) / 3 - 1) " for d in range(6)
    )
    (kernel,) = kernels_of([f"int k0 = i; {loops} HIT;"], BEFORE).values()
    assert work_of(kernel, (ITEMS,)).from_static_counts


def test_only_scalars_that_steer_are_listed():
    kernel = kernel_of("""kernel void k(global float *a, int n, float scale, int pitch, int turns, int step) {
        if (get_global_id(0) < n) for (int k = 0; k < turns; k += step) a[k * pitch] *= scale; }""")
    assert kernel.steering == (1, 4, 5)


@pytest.mark.parametrize("value", [-5, 0, 2**31 - 1, 2**64 - 1, 1e300, float("nan"), float("inf")])
def test_odd_scalars_give_finite_work(value):
    for kernel in kernels_of(SAMPLED_STORES, BEFORE).values():
        work = work_of(kernel, (2**30,), n=value)
        assert all(0 <= x < 1e60 for x in (work.count("store", "global"), work.touched_bytes, work.imbalance))


@pytest.mark.parametrize(
    "body",
    [
        "".join(f"for (int k{d} = 0; k{d} < n; k{d}++) " for d in range(12)) + "HIT;",
        "int k = 0; if (j) goto middle; for (; k < n; k++) { idx[k] = 1; middle: HIT; }",
    ],
    ids=["deep", "goto"],
)
def test_a_kernel_beyond_the_limits_falls_back_on_static_counts(body):
    kernel = kernels_of([body], BEFORE)[body]
    work = work_of(kernel, (10,), n=3)
    assert work.from_static_counts and work.uncertain
    assert work.count("store", "global") == 10 * kernel.counts["num_store"]
    assert kernel.arguments[1].read_only
