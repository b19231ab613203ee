"""Compiles the C programs of this folder and the layer, under sanitizers, and runs them on two drivers."""

import json
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from clmap.layer import build
from clmap.layer.header import header_text

HERE = Path(__file__).parent
CLANG = "clang-14"
LONG = bool(os.environ.get("LAYER_TESTS_LONG"))
"""Set by `scripts/check-layer --long`: more seeds, and minutes of fuzzing."""

SANITIZERS = {
    "none": [],
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-omit-frame-pointer"],
    "thread": ["-fsanitize=thread"],
    "fuzzer": ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"],
}
SANITIZER_VARIABLES = {
    # The drivers replace the handler's stack, and their own memory is not ours to judge.
    "ASAN_OPTIONS": "use_sigaltstack=0:detect_stack_use_after_return=1:intercept_tls_get_addr=0",
    "LSAN_OPTIONS": f"suppressions={HERE / 'leaks.supp'}:print_suppressions=0",
    "TSAN_OPTIONS": "ignore_noninstrumented_modules=1:halt_on_error=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


class Driver(NamedTuple):
    name: str
    """A part of its platform's name."""
    device: str
    """In a configuration."""


POCL, INTEL = Driver("Portable", "cpu-pocl"), Driver("Intel", "cpu-intel")
HOMES = pytest.mark.parametrize("home", [POCL, INTEL], ids=["pocl", "intel"])


def other(driver):
    return INTEL if driver == POCL else POCL


def need(is_there, what):
    if not is_there:
        # A skip would let CI pass without these checks.
        is_ci = os.environ.get("CI") == "true" and platform.machine() == "x86_64"
        (pytest.fail if is_ci else pytest.skip)(f"{what} is missing; scripts/test installs it where it can")


class Ran(NamedTuple):
    output: str
    errors: str
    launches: list[dict]

    @property
    def moved(self):
        return sum(launch["moved"] for launch in self.launches)


class Workshop:
    """Each thing is compiled once."""

    def __init__(self, folder):
        is_64_bit = sys.maxsize > 2**32
        need(is_64_bit and shutil.which(CLANG), f"a 64-bit {CLANG}")
        need(Path("/usr/include/CL/cl_layer.h").exists(), "opencl-c-headers")
        runtimes = subprocess.check_output([CLANG, "--print-runtime-dir"], text=True).strip()
        need(any(Path(runtimes).glob("*tsan*")), "libclang-rt-14-dev")
        self.folder = folder
        (folder / "messages.h").write_text(header_text())

    def compile(self, name, sources, *flags):
        words = [CLANG, *build.FLAGS, "-Werror", "-g", "-O1", "-iquote", build.SOURCES, "-I", self.folder]
        done = subprocess.run(
            [*words, *sources, *flags, "-o", self.folder / name], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return self.folder / name

    @cache  # noqa: B019
    def layer(self, sanitizer):
        flags = ["-shared", "-Wl,-z,nodelete", *SANITIZERS[sanitizer]]
        (self.folder / sanitizer).mkdir(exist_ok=True)
        return self.compile(f"{sanitizer}/{build.LAYER_NAME}", build.layer_sources(), *flags)

    @cache  # noqa: B019
    def program(self, name, sanitizer):
        (self.folder / sanitizer).mkdir(exist_ok=True)
        return self.compile(f"{sanitizer}/{name}", [HERE / f"{name}.c"], "-lOpenCL", *SANITIZERS[sanitizer])

    @cache  # noqa: B019
    def below(self):
        flags = ["-shared", "-fvisibility=default", "-fno-strict-aliasing"]
        return self.compile("below.so", [HERE / "below.c"], *flags)

    @cache  # noqa: B019
    def vendors(self):
        """A folder in which the system's loader finds PoCL and Intel's driver, and no other."""
        places = [os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")]
        places.append(Path(find_spec("pyopencl").origin).with_name(".libs"))
        folder = self.folder / "vendors"
        folder.mkdir(exist_ok=True)
        for name in ("pocl.icd", "intel.icd"):
            found = [Path(place, name) for place in places if Path(place, name).exists()]
            need(found, name)
            shutil.copy(found[0], folder)
        return folder

    def environment(self, **variables):
        """Without the variables by which `import clmap` has this process's children mapped."""
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("_CLMAP_", "OPENCL_LAYERS"))}
        ours = {"OCL_ICD_VENDORS": self.vendors(), "_CLMAP_TRACEBACKS": 1, **SANITIZER_VARIABLES, **variables}
        return plain | {name: str(value) for name, value in ours.items()}

    def run(self, name, *arguments, flags, sanitizer="address", below=False, **variables):
        """Under `clmap run`, whose Python could not load a sanitized layer. So only the program gets that."""
        layers = [self.below()] * below + [self.layer(sanitizer)]
        log = self.folder / "log.jsonl"
        log.unlink(missing_ok=True)
        words = [sys.executable, "-m", "clmap", "run", "--log", log, *flags]
        words += ["env", f"OPENCL_LAYERS={':'.join(map(str, layers))}", self.program(name, sanitizer)]
        done = finish([*words, *arguments], self.environment(BELOW_PROGRAM=name, **variables))
        records = map(json.loads, log.read_text().splitlines())
        return Ran(done.stdout, done.stderr, [record for record in records if record["type"] == "launch"])


def finish(words, environment, patience_s=120):
    """`timeout` ends the whole group of processes, so one that hangs is not left behind."""
    words = ["timeout", "--kill-after=5", patience_s, *words]
    done = subprocess.run(
        list(map(str, words)), env=environment, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode != 124, f"it hung for {patience_s} s\n{done.stderr[-12000:]}"
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-12000:]}"
    return done
