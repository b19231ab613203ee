import subprocess
import sys
from pathlib import Path

import pyopencl as cl
import pytest

from benchmarks import work_accuracy
from clmap.analysis.program import analyse
from tests import drivers

GENERATED = """
import numpy as np, pyopencl as cl, pyopencl.array as array, pyopencl.clmath
class Recording(cl.Program):
    def __init__(self, context, source):
        print(source, end="\\0")
        super().__init__(context, source)
cl.Program = Recording
x = array.to_device(cl.CommandQueue(cl.create_some_context(interactive=False)), np.ones(9))
# PoCL crashes if the process exits while it is still compiling a launch.
array.sum(x + x).get(), array.cumsum(x).get()
"""


def test_counts_equal_those_that_oclgrind_executes():
    drivers.oclgrind()
    compared = work_accuracy.compare(["gemm", "atax", "corr", "cg", "2dconv"], "tiny")
    assert len(compared) >= 10
    for kernel, (estimated, executed, data_dependent) in compared.items():
        assert executed and not data_dependent, kernel
        assert work_accuracy.worst_error(estimated, executed) <= 0.01, kernel


@pytest.mark.skipif(cl.VERSION < (2023,), reason="plain pyopencl 2022.3 crashes in its scan on PoCL 3.1")
def test_the_kernels_that_pyopencl_generates_can_move():
    environment = drivers.environment(drivers.pocl(), CLMAP_DISABLE=1, PYOPENCL_CTX="portable")
    run = subprocess.run([sys.executable, "-c", GENERATED], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    headers = str(Path(cl.__file__).parent / "cl")
    programs = [analyse(source, ["-I", headers]) for source in run.stdout.split("\0")[:-1]]
    assert len(programs) >= 5
    for program in programs:
        assert program.device_macros == set()
        for kernel in program.kernels.values():
            assert kernel.immovable is None
            assert kernel.extensions == {"cl_khr_fp64"}
