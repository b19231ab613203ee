import random

import numpy as np

from clmap.analysis.program import analyse
from clmap.analysis.summary import TieKind

BEFORE = """
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
typedef struct { int n, m; } Sizes;
void sync(void) { SYNC; }
void sync_times(int n) { for (int k = 0; k < n; k++) sync(); }
int sign_of(int x) { if (x < 0) return -1; return 1; }
void set(int *p, int x) { *p = x; }
"""
SAFE = [
    "if (group * 32 + lane * 4 < n / 32 * 32) SYNC; else a[i] = 1;",
    "if (group * 8 + lane >= 64) return; SYNC;",
    "if (lane < 8 && get_local_id(2) == n) SYNC;",
    "if ((group * 8 + lane) >> 3 == n) SYNC;",
    "if (i - lane < n) SYNC;",
    "for (int k = 0; k < s.n; k++) { if (lane < k) a[i]++; SYNC; }",
    "for (int k = 0; k < n; k++) { SYNC; if (a[i]) continue; a[i] = k; }",
    "for (int k = 0; k < lane; k++) if (a[k]) break; sync_times(a[group]);",
    "int m; set(&m, n); a[i] = sign_of(lane); if (sign_of(m) > 0) sync();",
    "local int go; if (!lane) go = atomic_inc(a); SYNC; if (go) SYNC;",
]
UNSAFE = [
    "if (group * 32 + lane * 5 < n / 32 * 32) SYNC;",
    "if (group * 32 + lane * 4 < n / 16 * 16) SYNC;",
    "if (group * 32 + lane * 4 <= n / 32 * 32) SYNC;",
    "if (group * 32 - lane < n / 32 * 32) SYNC;",
    "if (group * 4 + lane < n * 8) SYNC;",
    "if ((group * 8 + lane) / 8 == n) SYNC;",
    "if (get_local_id(1) < n) SYNC;",
    "if (get_local_id(n) < 1) SYNC;",
    # A launch's offset need not be a multiple of the local size.
    "if (i < n * 8) SYNC;",
    "int k = 0; while (a[i + k]) k++; sync_times(k);",
    "int m = 1; if (a[i]) { m = 2; a[0] = 0; } sync_times(m);",
    "for (int k = 0; k < n; k++) { SYNC; if (a[i] == k) break; }",
    "for (int k = 0; k < n; k++) { if (a[i] == k) continue; SYNC; }",
    "if (sign_of(a[i]) > 0) SYNC;",
    "if (lane) sync_times(2);",
    "if (lane < 3) { SYNC; } else { SYNC; a[i] = 1; }",
    "if (lane < 3) { a[i] = 1; SYNC; return; } SYNC;",
    "switch (a[i]) { case 1: a[0] = 1; case 2: SYNC; }",
    "int own[4] = {0}; own[lane & 3] = 1; if (own[n]) SYNC;",
    "set(&s.n, lane); sync_times(s.n);",
    "if (atomic_inc(a) < n) SYNC;",
    "if (*(volatile global int *)a) SYNC;",
    "local int t[8]; if (lane) async_work_group_copy(t, a, 8, 0);",
]


def held(bodies, before=BEFORE, attribute="__attribute__((reqd_work_group_size(8, 2, 1)))"):
    source = before + "".join(
        f"""kernel {attribute} void k{number}(global int *a, int n, Sizes s) {{
        int i = get_global_id(0), lane = get_local_id(0), group = get_group_id(0); {body} }}\n"""
        for number, body in enumerate(bodies)
    )
    kernels = analyse(source).kernels
    ties = [kernels[f"k{number}"].ties for number in range(len(bodies))]
    return [body for body, its in zip(bodies, ties, strict=True) if TieKind.BARRIER in {t.kind for t in its}]


def test_a_barrier_holds_a_kernel_unless_the_whole_group_agrees_on_it():
    assert held(SAFE + UNSAFE) == UNSAFE


def test_tiles_prove_nothing_unless_the_local_size_is_fixed():
    assert held(SAFE[:3], attribute="") == SAFE[:3]


def test_helpers_that_are_too_large_to_inline_are_followed():
    levels = "void f0(global int *a, int n) { if (n) SYNC; a[get_global_id(0)] += a[n]; }\n" + "".join(
        f"void f{n + 1}(global int *a, int n) {{ f{n}(a, n); f{n}(a + 1, n); f{n}(a + 2, n); }}\n"
        for n in range(14)
    )
    assert held(["f14(a, n);", "f14(a, lane);"], BEFORE + levels) == ["f14(a, lane);"]


def test_no_condition_that_splits_a_group_is_proved_uniform():
    """Each random condition means the same in C and in NumPy, which tries it on whole groups."""
    chance = random.Random(1)

    def pick(*choices):
        return chance.choice(choices)

    def condition():
        tile = (
            f"group * {pick(8, 16, 24, 32, 64)} + lane * {pick(1, 1, 2, 3, 4, -1)} + {pick(0, 0, 0, 1, 32)}"
        )
        shaped = pick("{}", "{}", "({}) >> 3", "({}) >> 5", "({}) & -16").format(tile)
        bound = pick("n", "n * 8", "n * 32", "n * 32 - 1", "(n & -64)", "31", "32", "64")
        return f"({shaped}) {pick('<', '<=', '>', '>=', '==')} {bound}"

    group, n, lane = np.meshgrid(np.arange(12), np.arange(-70, 200), np.arange(8), indexing="ij")
    conditions = {f"if ({text}) SYNC;": text for text in (condition() for _ in range(150))}
    proved = conditions.keys() - set(held(list(conditions)))
    assert len(proved) > 30
    for body in proved:
        taken = eval(conditions[body], {"group": group, "n": n, "lane": lane})
        assert (taken == taken[..., :1]).all(), body
