import subprocess
from functools import cache
from pathlib import Path

import pytest

from clmap.layer.build import compiler
from tests.compat import installed
from tests.compat.runs import Runner


@pytest.fixture(scope="session")
def new_runner(tmp_path_factory):
    """Its programs see PoCL and Intel's driver, through the system's loader."""
    installed.require(installed.POCL_ICD.exists(), "PoCL")
    installed.require(installed.INTEL_LIBRARY.exists(), "Intel's driver")
    folder = tmp_path_factory.mktemp("loader")
    counter, variables = folder / "counter.so", installed.register_drivers(folder)
    source = Path(__file__).with_name("counter.c")
    subprocess.run([*compiler(), "-O2", "-shared", "-fPIC", source, "-o", counter], check=True)
    return lambda **more: Runner(tmp_path_factory.mktemp("run"), counter, variables | more)


@pytest.fixture(scope="session")
def plain(new_runner):
    """What a command gives without clmap, and how many launches it makes."""
    run = cache(lambda *command: new_runner().plain(command))
    return lambda command: run(*command)
