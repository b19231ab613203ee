"""Machines whose libOpenCL is a vendor's library, with no loader, and what `doctor` says of the ways in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clmap.layer import loading, vendors
from clmap.layer.build import SOURCES, compiler
from tests import drivers
from tests.compat import installed, runs

SUM = f"{20 * 1024}\n"


@pytest.fixture
def no_loader(new_runner, tmp_path):
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        (tmp_path / name).symlink_to(installed.INTEL_LIBRARY)
    # The second folder has the libraries that the driver needs.
    folders = f"{tmp_path}:{installed.INTEL_LIBRARY.parent}"
    # PoCL 3.1 miscompiles this kernel of OpenCV's, and `rotate` compares nothing.
    return new_runner(LD_LIBRARY_PATH=folders, OPENCV_OPENCL_DEVICE="Intel:CPU:", CLMAP_EXCLUDE="sep_filter")


@pytest.mark.parametrize(
    ("layout", "library"),
    [
        ("icd", "libmali.so"),
        ("link", "libOpenCL.so"),
        ("wrapper", "libOpenCL.so"),
        ("wrapper", "linked"),
        ("", "linked"),
        ("", "path"),
    ],
)
def test_every_way_to_libmali_is_mapped_with_pocl_as_a_target(layout, library, mali, habits, with_libmali):
    commands = {"linked": [mali / "linked", ""], "path": [habits, mali / "icd/libmali.so.1"]}
    command = [*commands.get(library, [habits, library]), "ARM", "alone", "exports", "valhall", "peek"]
    command += ["probe"] * (library == "path")
    output, launches = with_libmali(layout).mapped(command, "--policy", "fixed:all:cpu")
    # Halfway, the program calls a function of the library's own that reads the buffer.
    assert (output.text, launches.moved.total(), launches.total) == (SUM, 10, 20)


def test_a_launch_through_the_loader_to_libmali_is_seen_once(habits, with_libmali):
    runner = with_libmali("icd")
    output, launches = runner.mapped([habits, "libOpenCL.so.1", "Intel"], "--policy", "rotate")
    assert (output.text, launches.moved.total(), launches.total) == (SUM, 10, 20)


@pytest.mark.parametrize(("library", "platform"), [("libOpenCL.so.1", "Portable"), ("libmali.so", "ARM")])
def test_a_loader_that_is_too_old_for_layers_beside_libmali(
    library, platform, habits, with_libmali, tmp_path
):
    loader = Path(vendors.installed({})["libOpenCL.so.1"]).read_bytes()
    (tmp_path / "libOpenCL.so.1").write_bytes(loader.replace(b"OPENCL_LAYERS", b"OPENCL_NOSUCH"))
    output, launches = with_libmali(tmp_path).mapped([habits, library, platform], "--policy", "rotate")
    assert (output.text, launches.moved.total(), launches.total) == (SUM, 10, 20)


def test_a_machine_with_a_loader_alone_gets_no_stand_in(new_runner):
    command = [sys.executable, "-m", "clmap", "run", "sh", "-c", "echo $LD_PRELOAD."]
    assert "stand_in" not in new_runner().run(command)[0].text


def gcc(folder, name, source, *flags):
    (folder / f"{name}.c").write_text(source)
    words = [installed.command("gcc"), "-w", "-fPIC", "-D_GNU_SOURCE", "-iquote", SOURCES, f"{name}.c"]
    subprocess.run([*words, "-Wl,--no-as-needed", *flags, "-o", name], cwd=folder, check=True)
    return folder / name


HABITS = f'#include "{Path(__file__).with_name("habits.c")}"\n'
OPEN_EACH = """#include <dlfcn.h>
    int main(int count, char **names) {
        while (*++names) if (!dlopen(*names, RTLD_NOW)) return 1;
        puts("ok");
    }"""


def test_a_program_with_many_thread_local_libraries_is_unharmed(with_libmali, tmp_path):
    """Under LD_AUDIT, glibc before 2.41 gives `realloc` a table that `malloc` never made."""
    one = gcc(tmp_path, "one", "__thread int x; __attribute__((constructor)) void f() { x = 1; }", "-shared")
    copies = [shutil.copy(one, tmp_path / f"lib{number}.so") for number in range(80)]
    program = gcc(tmp_path, "program", OPEN_EACH, *copies[:40])
    command = [sys.executable, "-m", "clmap", "run", program, *copies[40:]]
    assert with_libmali("icd").run(command)[0].text == "ok\n"


@pytest.mark.parametrize("flags", [["-Wl,-z,lazy"], ["-Wl,-z,now,-z,relro"], ["-fno-pic", "-no-pie"]])
def test_however_a_linked_program_is_bound(flags, mali, with_libmali, tmp_path):
    program = gcc(tmp_path, "program", HABITS, "-DLINKED", mali / "icd/libmali.so.1", *flags)
    output, launches = with_libmali("icd").mapped([program, "", "ARM", "peek"], "--policy", "fixed:all:cpu")
    assert (output.text, launches.moved.total(), launches.total) == (SUM, 10, 20)


def test_a_plugin_that_is_linked_with_libmali_and_uses_it_as_it_loads(mali, with_libmali, tmp_path):
    start = '__attribute__((constructor)) static void start() { work((char *[]){"", "", "ARM", NULL}); }'
    flags = ["-DLINKED", "-shared", mali / "icd/libmali.so.1", "-Wl,-z,now,-z,relro"]
    gcc(tmp_path, "libplugin.so", HABITS + start, *flags)
    # Only the program's own search path leads to it.
    program = gcc(tmp_path, "program", OPEN_EACH, "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    output, launches = with_libmali("icd").mapped([program, "libplugin.so"], "--policy", "fixed:all:cpu")
    assert output.text == SUM + "ok\n"
    # On PoCL they would never end, since it needs the dynamic linker that the program is inside.
    assert [("being loaded" in reason, count) for reason, count in launches.stayed.items()] == [(True, 20)]


FORWARDER = """#include <dlfcn.h>
    #define W long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
    #define PASS(function) return ((long (*)(W))function)(a, b, c, d, e, f, g, h, i, j, k, l)
    #define USED(name, ...) OTHER(name)
    #define OTHER(name) long name(W) { PASS(dlsym(dlopen(INNER, RTLD_LAZY), #name)); }
    #include "base/functions.h"
"""


def test_a_library_that_forwards_to_libmali_is_seen_once(habits, with_libmali, tmp_path):
    shim = gcc(tmp_path, "libOpenCL.so", FORWARDER, "-shared", '-DINNER="libmali.so"')
    output, launches = with_libmali("icd").mapped([habits, shim, "ARM"], "--policy", "fixed:all:cpu")
    assert (output.text, launches.moved.total(), launches.total) == (SUM, 20, 20)


def test_a_librarys_calls_to_itself_go_straight_to_it(with_libmali, tmp_path):
    """They would reach the layer a second time."""
    source = """#include <dlfcn.h>
        int clFlush(void) { Dl_info by; dladdr(__builtin_return_address(0), &by); puts(by.dli_fname); }
        int clEnqueueNDRangeKernel(void) { return 0; }
        int inner(void) { return clFlush() + 1; }"""
    library = gcc(tmp_path, "libmali.so", source, "-shared", "-Wl,-z,lazy")
    program = gcc(tmp_path, "program", "int main() { inner(); }", library)
    assert with_libmali("").run([sys.executable, "-m", "clmap", "run", program])[0].text == f"{library}\n"


def test_a_library_that_was_noticed_late_is_left_alone(with_libmali, tmp_path):
    """Without the usual start files it does not announce itself. The layer would see only some calls."""
    flags = ["-shared", "-nostartfiles", '-DINNER=""']
    quiet = gcc(tmp_path, "libmali.so", FORWARDER, *flags)
    source = """#include <dlfcn.h>
        int main(int count, char **names) {
            void *library = dlopen(names[1], RTLD_NOW), *before = dlsym(library, "clFinish");
            dlopen("libm.so.6", RTLD_NOW);
            printf("%d %d", before == dlsym(library, "clFinish"), !!dlsym(RTLD_DEFAULT, "clFinish"));
        }"""
    command = [sys.executable, "-m", "clmap", "run", gcc(tmp_path, "program", source), quiet]
    assert with_libmali("").run(command)[0].text == "1 0"


@pytest.mark.parametrize("in_python", [False, True])
def test_a_run_that_saw_no_launch_names_the_library_that_it_missed(in_python, mali, new_runner):
    script = f"import ctypes, time; ctypes.CDLL('{mali}/icd/libmali.so.1'); time.sleep({1 + 2 * in_python})"
    command = ["env", "-i", sys.executable, "-c", script]
    runner = new_runner()
    (runner.folder / "app.py").write_text(f"import subprocess; subprocess.run({command})")
    _, errors = runner.run([sys.executable, "-m", "clmap", "run", *(["app.py"] if in_python else command)])
    assert f"no launch was seen: the program loaded {mali}/icd/libmali.so.1," in errors


@pytest.fixture
def on_intel(new_runner):
    """Through the loader, where launches can be counted."""
    return new_runner(OPENCV_OPENCL_DEVICE="Intel:CPU:").plain


def assert_all_seen(run, expected):
    output, launches = run
    output.assert_same_as(expected.output)
    assert launches.total == expected.launches
    assert launches.moved.total() >= launches.total // 3


def test_a_program_that_is_linked_against_the_library(no_loader, on_intel):
    command = runs.ffmpeg("Intel")
    assert_all_seen(no_loader.mapped(command, "--policy", "rotate"), on_intel(command))


def test_a_program_that_opens_it_under_clmap_run_or_after_importing_clmap(no_loader, on_intel):
    python, *program = runs.opencv()
    expected = on_intel([python, *program])
    assert_all_seen(no_loader.mapped([python, *program], "--policy", "rotate"), expected)
    script = "import clmap, runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0])"
    imported = no_loader.logged(
        [python, "-c", script, *program], CLMAP_POLICY="rotate", CLMAP_LOG="log.jsonl"
    )
    assert_all_seen(imported, expected)


@pytest.mark.parametrize("layout", ["new", "compat"])
@pytest.mark.parametrize("folders", [("mali", "loader"), ("loader", "mali")])
def test_of_two_libraries_the_linkers_first_counts(folders, layout, tmp_path, monkeypatch):
    ldconfig = installed.require(shutil.which("ldconfig", path="/sbin:/usr/sbin"), "ldconfig")
    (tmp_path / "empty.c").write_text("")
    flags = [*installed.LIBRARY, "-Wl,-soname,libOpenCL.so.1"]
    empty = installed.compiled(tmp_path / "empty.c", tmp_path / "empty", *flags)
    for name, mark in ("mali", b""), ("loader", b"OPENCL_LAYERS"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "libOpenCL.so.1").write_bytes(empty.read_bytes() + mark)
    # Under a root of its own, ldconfig changes nothing of the machine's.
    root = tmp_path / "root"
    for name in folders:
        shutil.copytree(tmp_path / name, f"{root}{tmp_path / name}")
    (root / "conf").write_text("".join(f"{tmp_path / name}\n" for name in folders))
    subprocess.run([ldconfig, "-r", root, "-c", layout, "-f", "/conf", "-C", "/cache"], check=True)
    monkeypatch.setattr(vendors, "_LINKERS_CACHE", root / "cache")
    first = vendors.installed({})["libOpenCL.so.1"]
    assert (first, vendors.needs_stand_in(first)) == (
        f"{tmp_path}/{folders[0]}/libOpenCL.so.1",
        folders[0] == "mali",
    )


def test_a_library_in_the_current_folder_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(loading.LAYER, "libOpenCL.so.1")
    assert vendors.installed({"LD_LIBRARY_PATH": "."})["libOpenCL.so.1"] == str(tmp_path / "libOpenCL.so.1")
    assert vendors.installed({"LD_LIBRARY_PATH": ""}) == vendors.installed({})


def doctor(runner, *flags, **variables):
    return runner.run([sys.executable, "-m", "clmap", "doctor", *flags], **variables)[0].text


def ways_in(runner, **variables):
    found = json.loads(doctor(runner, "--json", **variables))
    problems = [gap["problem"] + gap["fix"] for gap in found["gaps"] if gap["topic"] == "layer"]
    return {attempt["library"]: attempt for attempt in found["ways_in"]}, problems


def test_doctor_finds_that_the_layer_loads(new_runner):
    found, problems = ways_in(new_runner())
    assert (found["system"]["way"], found["pyopencl"]["way"], problems) == ("layer", "layer", [])
    assert sorted(found["system"]["drivers"]) == [drivers.INTEL, drivers.POCL]


def test_doctor_finds_that_the_stand_in_serves(no_loader):
    rows = [line.split() for line in doctor(no_loader).splitlines()]
    assert f"other programs as a stand-in for libOpenCL {drivers.INTEL}".split() in rows


def test_doctor_tries_each_name_that_programs_open(with_libmali):
    found, problems = ways_in(with_libmali("link"))
    ways = {name: attempt["way"] for name, attempt in found.items()}
    blobs = dict.fromkeys(["libOpenCL.so", "libmali.so", "libmali.so.1"], "stand-in")
    assert (ways, problems) == ({"system": "layer", "pyopencl": "layer", **blobs}, [])
    assert found["libmali.so"]["drivers"] == ["ARM Platform"]


def test_doctor_is_not_misled_by_a_library_that_only_looks_like_a_loader(new_runner, tmp_path):
    (tmp_path / "deaf.c").write_text("""
        const char *variable = "OPENCL_LAYERS";
        int clGetPlatformIDs(unsigned room, void **found, unsigned *count) { *count = 1; return 0; }
        int clGetPlatformInfo(void) { return 0; }
    """)
    flags = ["-shared", "-fPIC", "deaf.c", "-o", "libOpenCL.so.1"]
    subprocess.run([*compiler(), *flags], cwd=tmp_path, check=True)
    found, (problem,) = ways_in(new_runner(), LD_LIBRARY_PATH=str(tmp_path))
    assert found["system"]["way"] is None
    assert "system library is mapped: its loader did not load the layer" in problem


def test_doctor_names_a_layer_that_is_missing_or_damaged(new_runner, tmp_path):
    _, (problem,) = ways_in(new_runner(), _CLMAP_LIBRARIES=str(tmp_path))
    assert "libclmap_layer.so is missing" in problem
    os.truncate(shutil.copy(loading.LAYER, tmp_path), 20)
    found, (problem,) = ways_in(new_runner(), _CLMAP_LIBRARIES=str(tmp_path))
    assert (found["system"]["way"], found["pyopencl"]["way"]) == (None, None)
    assert "libclmap_layer.so: file too short" in problem
