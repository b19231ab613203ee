import pytest

from clmap.analysis.program import analyse
from clmap.analysis.summary import TieKind

KERNELS = """
kernel void plain(global int *a) { a[get_global_id(0)] += 1; }
kernel void user(global int *a, int n) { a[get_global_id(0)] = PICK(n); }
"""
FALLBACK = "#ifndef __has_builtin\n#define __has_builtin(x) 0\n#endif\n"


def choice(condition, yes, no="x"):
    return f"#if {condition}\n#define PICK(x) {yes}\n#else\n#define PICK(x) {no}\n#endif\n"


def in_doubt(program):
    return {name for name, k in program.kernels.items() if any(t.kind is TieKind.BUILD for t in k.ties)}


@pytest.mark.parametrize(
    ("head", "tied"),
    [
        (FALLBACK + "#define PICK(x) x", set()),
        (FALLBACK + choice("__has_builtin(__builtin_assume)", "(__builtin_assume(x > 0), x)"), set()),
        (choice("__has_builtin(__builtin_assume)", "(__builtin_assume(x > 0), 2)"), {"user"}),
        (choice("__has_builtin(__builtin_vendor_swizzle)", "__builtin_vendor_swizzle(x, 3)"), {"user"}),
        (choice("defined(__has_feature)", "1"), {"user"}),
        (choice("__has_builtin(__one) && !__has_builtin(__two)", "1"), {"user"}),
        ("#define HAS(x) __has_attribute(x)\n" + choice("HAS(pure)", "1"), {"user"}),
        # These cannot be tried in every way.
        ("#define PICK(x) __has_builtin(__builtin_abs)", {"plain", "user"}),
        ("#define HAS(x) __has_builtin(__builtin_##x)\n" + choice("HAS(abs)", "1"), {"plain", "user"}),
        (choice('__has_include("vendor.h")', "1"), {"plain", "user"}),
        (choice(" + ".join(f"__has_builtin(b{n})" for n in range(9)), "1"), {"plain", "user"}),
        ("#define PICK(x) x\n#if __has_builtin(b)\nvendor_type t;\n#endif", {"plain", "user"}),
    ],
)
def test_a_question_to_the_compiler_ties_only_the_kernels_that_its_answer_changes(head, tied):
    program = analyse(head + KERNELS)
    assert in_doubt(program) == tied
    assert not any(name.startswith("__has_") for name in program.device_macros)


def test_a_doubt_that_one_drivers_macros_bring_up_changes_the_key():
    source = choice("defined(__AMD__) && __has_builtin(__theirs)", "1") + KERNELS
    ours, theirs = analyse(source), analyse(source, ["-D__AMD__"])
    assert (ours.device_macros, in_doubt(ours)) == ({"__AMD__"}, set())
    assert [name for name, k in ours.kernels.items() if k.key != theirs.kernels[name].key] == ["user"]


def test_a_header_in_two_folders_ties_only_the_kernels_that_it_changes(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "pick.h").write_text("#define PICK(x) x")
    (tmp_path / "inc" / "pick.h").write_text('#include "deeper.h"')
    for meaning, tied in (("(x)", set()), ("-x", {"user"})):
        (tmp_path / "inc" / "deeper.h").write_text(f"#define PICK(x) {meaning}")
        assert in_doubt(analyse('#include "pick.h"' + KERNELS, ["-Iinc"], tmp_path)) == tied
