import math

import pytest

from clmap.analysis.features.launch import (
    COMBINED_FEATURES,
    FEATURES,
    PAPER_NINE,
    RAW_FEATURES,
    launch_features,
)
from clmap.analysis.summary import LaunchShape
from tests.analysis.helpers import kernel_of, kernels_of

BEFORE = """
typedef struct { float x, y; } Point;
typedef struct { int count; float values[4096]; } Table;
constant float weights[4] = {1, 2, 3, 4};
__attribute__((noinline)) float fetch(global float *from, int at) { return from[at]; }
inline int here(void) { return get_global_id(0); }
"""
# The body, then num_mem, num_coalesced and num_localmem.
MEMORY = [
    ("a[i] = b[i];", 2, 2, 0),
    ("a[j * n + i] = b[i + 7];", 2, 2, 0),
    ("a[2 * i] = b[i * n + j];", 2, 0, 0),
    ("a[i] = b[n];", 2, 1, 0),
    ("a[i] = b[n - i];", 2, 1, 0),
    ("a[i / 2] = b[i % 16];", 2, 0, 0),
    ("a[i] = b[idx[i]];", 3, 2, 0),
    ("a[i] = b[idx[j] + i];", 3, 2, 0),
    ("a[i] = b[idx[i] + i];", 3, 2, 0),
    ("a[get_group_id(0) * get_local_size(0) + get_local_id(0)] = 1;", 1, 1, 0),
    ("a[get_group_id(0) * 64 + lane] = b[get_group_id(0)];", 2, 1, 0),
    ("a[(size_t)(uint)i] = b[(long)i + 1];", 2, 2, 0),
    ("a[mad24(j, n, i)] = b[mad24(i, n, j)];", 2, 1, 0),
    ("a[i / n * n + i % n] = 1;", 1, 1, 0),
    ("a[i] = b[clamp(i - 1, 0, n)];", 2, 2, 0),
    ("a[i] = b[n > 4 ? i : i + n];", 2, 2, 0),
    ("a[i] = b[n > 4 ? i : 3 * i];", 2, 1, 0),
    ("a[i] = ((global Point *)b)[i].y;", 2, 1, 0),
    ("a[i] = ((global Table *)b)->values[i];", 2, 2, 0),
    ("((global float4 *)a)[i] = ((global float4 *)b)[i];", 2, 2, 0),
    ("((global char *)a)[i] = ((global char *)b)[4 * i];", 2, 1, 0),
    ("vstore4(vload4(i, b), 0, a + i);", 2, 1, 0),
    ("vstore3(vload3(0, b + 3 * i), i, a);", 2, 2, 0),
    ("atomic_inc(idx + i); atomic_add(idx, 2);", 2, 1, 0),
    ("a[here()] = fetch(b, i) + fetch(b, 2 * i);", 3, 2, 0),
    ("int2 p = clamp((int2)(i, j) + 1, 0, n); a[p.y * n + p.x] = b[p.x * n + p.y];", 2, 1, 0),
    ("a[i] = weights[i];", 2, 2, 0),
    ("for (int k = i; k < n; k += get_global_size(0)) a[k] = 1;", 1, 1, 0),
    ("for (global float *p = a + i; p < a + n; p += 64) *p = 1;", 1, 1, 0),
    ("for (int k = 0; k < n; k++) a[k * n + i] = b[i * n + k];", 2, 1, 0),
    ("for (int k = 0, at = i; k < n; at += idx[k++]) a[at] = 1;", 2, 1, 0),
    ("for (int k = 0, at = 0; k < n; k++, at += i) a[at] = 1;", 1, 0, 0),
    ("float s = 0;\n#pragma unroll\nfor (int k = 0; k < 4; k++) s += b[k]; a[i] = s;", 2, 1, 0),
    ("local float t[64]; t[lane] = b[i]; barrier(CLK_LOCAL_MEM_FENCE); a[i] = t[63 - lane];", 2, 2, 2),
    ("float own[8]; for (int k = 0; k < 8; k++) own[k] = k * n; a[i] = own[n];", 1, 1, 0),
]


@pytest.mark.parametrize("standard", ["CL1.2", "CL2.0"])
def test_memory_accesses_match_a_count_by_eye(standard):
    kernels = kernels_of((case[0] for case in MEMORY), BEFORE, options=[f"-cl-std={standard}"])
    names = ("num_mem", "num_coalesced", "num_localmem")
    assert [(body, *(kernel.counts[name] for name in names)) for body, kernel in kernels.items()] == MEMORY


def test_generic_pointers_count_in_the_space_that_they_came_from():
    source = """void put(float *to, float x) { *to = x; }
    kernel void k(global float *a, local float *t) { put(a + get_global_id(0), 1); put(t, 2); }"""
    counts = kernel_of(source, "-cl-std=CL2.0").counts
    assert (counts["num_mem"], counts["num_coalesced"], counts["num_localmem"]) == (1, 1, 1)


def test_every_feature_of_a_guarded_sum():
    # entry: call, icmp, br.  then: 3 getelementptr, 2 load, fadd, store, br.  end: ret.
    kernel = kernel_of("""kernel void add(global float *a, global float *b, global float *c, ulong n) {
        size_t i = get_global_id(0);
        if (i < n) c[i] = a[i] + b[i];
    }""")
    assert launch_features(kernel, LaunchShape((10, 10), transfer_bytes=1200)) == {
        "avg_BB_preds": 1,
        "avg_BB_succ": 1,
        "num_edges": 3,
        "num_BB": 3,
        "avg_phi_args": 0,
        "BB_with_0_phi": 3,
        "num_instr": 12,
        "num_cond_br": 1,
        "num_uncond_br": 1,
        "num_br": 2,
        "num_int_bin_ops": 0,
        "num_bin_ops": 1,
        "num_unary_instr": 0,
        "num_comp": 1,
        "num_mem": 3,
        "num_localmem": 0,
        "num_load": 2,
        "num_store": 1,
        "num_coalesced": 3,
        "avg_work_size": 100,
        "transfer_size": 1200,
        "num_float_inst": 4,
        "mem_by_work": 300,
        "comm_comp_ratio": 300,
        "comp_mem_ratio": 1 / 3,
        "perc_coal_mem_acc": 1,
        "mem_acc_per_instr": 0.25,
        "transfer_work_ratio": 12,
    }


def test_ratios_are_finite_for_a_kernel_that_does_nothing():
    features = launch_features(kernel_of("kernel void k() {}"), LaunchShape((0,), transfer_bytes=8))
    assert tuple(features) == FEATURES
    assert all(map(math.isfinite, features.values()))
    assert features["comm_comp_ratio"] == features["transfer_work_ratio"] == 8


def test_the_sets_have_the_sizes_of_the_papers_tables():
    assert [len(set(names)) for names in (RAW_FEATURES, COMBINED_FEATURES, PAPER_NINE)] == [22, 6, 9]
    assert set(PAPER_NINE) < set(FEATURES)


def test_arguments_are_described():
    kernel = kernel_of("""typedef uint count; typedef struct { int x; } S;
    __attribute__((reqd_work_group_size(8, 4, 1)))
    kernel void k(global const uchar4 *g, constant double *c, local short *l, count n, signed char tiny,
                  unsigned long big, float x, int2 pair, S s, global S *all,
                  read_only image2d_t im, sampler_t sm) {}
    """)
    assert [(a.name, a.kind, a.scalar_format, a.element) for a in kernel.arguments] == [
        ("g", "global", None, "uchar"),
        ("c", "constant", None, "double"),
        ("l", "local", None, "short"),
        ("n", "value", "I", "uint"),
        ("tiny", "value", "b", "char"),
        ("big", "value", "Q", "ulong"),
        ("x", "value", "f", "float"),
        ("pair", "value", None, "int"),
        ("s", "value", None, ""),
        ("all", "global", None, ""),
        ("im", "image", None, ""),
        ("sm", "sampler", None, ""),
    ]
    assert kernel.required_local_size == (8, 4, 1)
