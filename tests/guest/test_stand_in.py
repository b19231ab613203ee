"""A vendor's library on Arm, whose calling conventions and relocations differ from x86's."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.guest import board

FOLDER = Path("/tmp/vendor")


def compiled(source, name, *flags):
    words = ["cc", "-D_GNU_SOURCE", "-iquote", "/clmap/clmap/layer", f"/clmap/tests/compat/{source}"]
    subprocess.run([*words, *flags, "-o", FOLDER / name], check=True)
    return FOLDER / name


@pytest.fixture(scope="module")
def libmali():
    FOLDER.mkdir()
    driver = Path("/etc/OpenCL/vendors/pocl.icd").read_text().strip()
    return compiled("mali.c", "libmali.so", "-shared", "-fPIC", "-Wl,-Bsymbolic", f'-DBLOB="{driver}"')


@pytest.mark.parametrize("is_linked", [False, True])
def test_every_launch_is_seen(is_linked, libmali):
    program = compiled("habits.c", "habits", *["-DLINKED", libmali] * is_linked)
    log, words = FOLDER / f"{is_linked}.jsonl", ["" if is_linked else libmali, "ARM", "exports", "peek"]
    done = board.clmap("run", "--policy", "home", "--log", log, program, *words)
    launches = [x for x in map(json.loads, log.read_text().splitlines()) if x["type"] == "launch"]
    assert (done.stdout, len(launches)) == (f"{20 * 1024}\n", 20), done.stderr
