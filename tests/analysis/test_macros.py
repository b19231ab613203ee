import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.analysis.program import analyse
from clmap.analysis.safety.macros import device_macros
from tests.analysis.helpers import kernel_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#ifdef cl_khr_fp64\ntypedef double real;\n#endif", {"cl_khr_fp64"}),
        ("#if defined(__AMD__) || NV_THING\nx\n#endif", {"__AMD__", "NV_THING"}),
        ("#if MINE\n#elif __OPENCL_VERSION__ >= 200\n#else\nx\n#endif", {"__OPENCL_VERSION__"}),
        ("#if 0\n#ifdef __x86_64__\nx\n#endif\n#endif", {"__x86_64__"}),
        ("#ifdef __A__\n#ifdef __B__\nx\n#endif\n#endif", {"__A__", "__B__"}),
        ("#define FAST (FP_FAST_FMAF)\n#define GO FAST\n#if GO\nx\n#endif", {"FP_FAST_FMAF"}),
        ("int v = __OPENCL_C_VERSION__;", {"__OPENCL_C_VERSION__"}),
        ("#define V __IMAGE_SUPPORT__\nint v = V;", {"__IMAGE_SUPPORT__"}),
        ("  # /* a\n b */ if\\\r\ndef __ODD__\r\nx\r\n#endif", {"__ODD__"}),
        ("??=ifdef __ODD__\nx\n%:endif", {"__ODD__"}),
        ("#ifndef cl_khr_fp64\n#define cl_khr_fp64\nx\n#endif", {"cl_khr_fp64"}),
        ("#ifndef __WAVE\n#define __WAVE 32\n#endif", {"__WAVE"}),
        ('#include "tests_it.h"\n#define _TUNED 1\n#if _TUNED\nx\n#endif', {"_TUNED"}),
        ("#ifndef mad\nx\n#endif", {"mad"}),
        ("int n = sizeof(size_t);", {"__SIZEOF_POINTER__"}),
        ("int n = sizeof (global float *);", {"__SIZEOF_POINTER__"}),
        ("typedef struct { int a; size_t n; } S;", {"__SIZEOF_POINTER__"}),
        ("kernel void k(global size_t *sizes) {}", {"__SIZEOF_POINTER__"}),
        ("size_t i = get_global_id(0) * 2; a[(size_t)i * n] = sizeof(float) * 2;", set()),
        ("#if __OPENCL_C_VERSION__ < 120\n#pragma OPENCL EXTENSION cl_khr_fp64: enable\n#endif", set()),
        ("#ifndef cl_khr_fp64\n// no\n#error can't\n#else\n#warning yes\n#endif", set()),
        ('// #ifdef __AMD__\n/* __clang__ */ char *s = "__clang__";', set()),
        ("#ifndef __MY_H__\n#define __MY_H__\nx\n#endif", set()),
        ("#define _MINE 1\n#if _MINE && TILE > 4\nx\n#endif", set()),
        ("#define UNUSED __OPENCL_VERSION__\n__kernel void k(__global int *a) {}", set()),
    ],
)
def test_macros_that_a_driver_may_set(text, expected):
    assert device_macros([text.encode()], []) == expected


def test_options_settle_a_macro_or_bring_one_in():
    assert device_macros([b"#if __MINE__ && W\nx\n#endif"], ["-D__MINE__", "-DW=__AVX__"]) == {"__AVX__"}


def test_headers_count_and_assumed_values_are_the_front_ends(tmp_path):
    (tmp_path / "v.h").write_text("#if defined(__AMD__) || __OPENCL_C_VERSION__ > 110\n#define V 1\n#endif")
    program = analyse('#include "v.h"\nkernel void k(global int *a) { *a = V; }', cwd=tmp_path)
    assert program.device_macros == {"__AMD__", "__OPENCL_C_VERSION__"}
    assert program.assumed_macros == {"__OPENCL_C_VERSION__": "120"}


def test_a_macro_from_clangs_own_header_can_be_taken_away():
    source = "kernel void k(global int *a) {\n#ifndef M_PI\n*a = 1;\n#endif\n}"
    assert kernel_of(source).arguments[0].read_only
    assert not kernel_of(source, "-U", "M_PI").arguments[0].read_only


PIECES = [
    "#if ",
    "#else",
    "#endif",
    "#define ",
    "#ifndef ",
    "\n",
    "\\",
    "/*",
    "*/",
    '"',
    "'",
    "__X__",
    "(",
    "\xff",
]


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES)))
def test_any_text_is_scanned_and_only_its_own_names_are_found(pieces):
    text = "".join(pieces)
    assert all(name in text.replace("\\\n", "") for name in device_macros([text.encode("latin-1")], []))
