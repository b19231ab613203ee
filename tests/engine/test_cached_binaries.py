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
    environment = drivers.environment(drivers.intel(), XDG_CACHE_HOME=tmp_path)
    (tmp_path / "step.h").write_text("#define STEP 100")
    subprocess.run([sys.executable, *words], env=environment | {"CLMAP_DISABLE": "1"}, check=True)
    (tmp_path / "step.h").write_text("#define STEP 1")
    result = clmap_cli("run", "--policy", "rotate", "--log", "log", *words, env=environment)
    assert result.stdout.strip() == "400", result.stderr
    assert any(launch["moved"] for launch in read_log(tmp_path / "log")) == moves
