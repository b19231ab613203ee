"""Binaries that pyopencl cached before clmap was there. It caches those of Intel's driver."""

import subprocess
import sys

import pytest

from tests import drivers
from tests.engine.rig import read_log

PROGRAM = """
import os, sys, numpy as np, pyopencl as cl
include, first_options, later_options = sys.argv[1:]
queue = cl.CommandQueue(context := cl.create_some_context(False))
source = include + '''
#ifndef STEP
#define STEP 1
#endif
kernel void k(global int *a) { a[0] += STEP; }'''
if not os.path.exists("kept"):
    open("kept", "wb").write(cl.Program(context, source).build(first_options).binaries[0])
if later_options == "from source":
    program = cl.Program(context, source).build(first_options)
else:
    program = cl.Program(context, context.devices, [open("kept", "rb").read()]).build(later_options)
values, kernel = np.zeros(1, np.int32), program.k
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
for _ in range(4):
    kernel(queue, (1,), None, buffer)
cl.enqueue_copy(queue, values, buffer)
print(values[0])
"""


@pytest.mark.parametrize(
    ("include", "first_options", "later_options", "moves"),
    [
        ("", "-DSTEP=100", "from source", True),
        ("#include <pyopencl-complex.h>", "-DSTEP=100", "-DSTEP=100", True),
        ("#ifdef CUDA\n#include <cuda.h>\n#endif", "-DSTEP=100", "from source", True),
        ("", "-DSTEP=100", "", False),
        ('#include "step.h"', "-I .", "-I .", False),
    ],
    ids=[
        "pyopencl loads it",
        "its own header",
        "an unread header",
        "other options",
        "a header that has changed",
    ],
)
def test_one_moves_only_if_its_code_is_known(
    clmap_cli, tmp_path, monkeypatch, include, first_options, later_options, moves
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    (tmp_path / "app.py").write_text(PROGRAM)
    words = ["app.py", include, first_options, later_options]
    environment = drivers.environment(drivers.pocl_first()[1], XDG_CACHE_HOME=tmp_path)
    (tmp_path / "step.h").write_text("#define STEP 100")
    subprocess.run([sys.executable, *words], env=environment | {"CLMAP_DISABLE": "1"}, check=True)
    (tmp_path / "step.h").write_text("#define STEP 1")
    result = clmap_cli("run", "--policy", "rotate", "--log", "log", *words, env=environment)
    assert result.stdout.strip() == "400", result.stderr
    assert any(launch["moved"] for launch in read_log(tmp_path / "log")) == moves


# As pyopencl did for PoCL too, before it left that to the driver's own cache.
CACHING_FOR_POCL = "import pyopencl.characterize as c; c.has_src_build_cache = lambda device: False\n"


@pytest.mark.parametrize(("flags", "total", "moves"), [("", "4", True), ("-DSTEP=100", "400", False)])
def test_one_that_was_built_under_a_driver_s_variable_stays_home(
    clmap_cli, tmp_path, monkeypatch, flags, total, moves
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    (tmp_path / "app.py").write_text(CACHING_FOR_POCL + PROGRAM)
    words = ["app.py", "", "", "from source"]
    environment = drivers.environment(drivers.pocl(), XDG_CACHE_HOME=tmp_path)
    then = environment | {"CLMAP_DISABLE": "1"} | ({"POCL_EXTRA_BUILD_FLAGS": flags} if flags else {})
    subprocess.run([sys.executable, *words], env=then, check=True)
    assert list(tmp_path.glob("pyopencl/*/*/binary"))
    result = clmap_cli("run", "--policy", "rotate", "--log", "log", *words, env=environment)
    assert result.stdout.strip() == total, result.stderr
    launches = read_log(tmp_path / "log")
    assert any(launch["moved"] for launch in launches) == moves
    assert moves or "POCL_EXTRA_BUILD_FLAGS" in (tmp_path / "log").read_text()
