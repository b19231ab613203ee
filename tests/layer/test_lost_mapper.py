"""Whatever becomes of the mapper, the program ends with right results and one warning."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from clmap.layer import loading
from tests.layer.rig import HERE, INTEL, POCL, finish

WARNING = "clmap: the mapper does not answer, so the program carries on unmapped.\n"
FAULTS = [
    "noise",
    "noise in a packet",
    "another version",
    "too long a packet",
    "half a packet",
    "a grant for another launch",
    "a grant on no device",
    "a range of no argument",
    "a build on no device",
    "scribbles on the ring",
    "is killed",
    "hangs",
]


def environment(workshop, sanitizer, **variables):
    found = workshop.environment(**variables)
    loading.prepare(found, own_mapper=True)
    return found | {"OPENCL_LAYERS": str(workshop.layer(sanitizer))}


def stress_with_mapper(workshop, start):
    """`start` is the mapper's command, in which the shell puts the program's pid for `$$`."""
    script = f'export _CLMAP_START="{start}"; exec "$@"'
    words = ["sh", "-c", script, "sh", workshop.program("stress", "address"), POCL.name, 1, 8, 20]
    return finish(words, environment(workshop, "address", PYTHON=sys.executable, HERE=HERE))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_mapper_that_goes_wrong(workshop, fault):
    assert stress_with_mapper(workshop, f"$PYTHON\n-S\n$HERE/fake_mapper.py\n{fault}\n$$").stderr == WARNING


@pytest.mark.parametrize("start", ["/nowhere/python", "/bin/false"])
def test_a_mapper_that_cannot_start(workshop, start):
    assert stress_with_mapper(workshop, start).stderr == WARNING


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_real_mapper_is_lost_while_buffers_are_away(workshop, tmp_path, number):
    log, note = tmp_path / "log.jsonl", tmp_path / "pid"
    variables = environment(
        workshop, "address", CLMAP_POLICY="rotate", CLMAP_LOG=log, NOTE=note, _CLMAP_LEND_BYTES=8192
    )
    start = variables["_CLMAP_START"]
    variables["_CLMAP_START"] = f'/bin/sh\n-c\necho $$ >"$NOTE"; exec "$@"\nsh\n{start}'
    words = [workshop.program("stress", "address"), INTEL.name, "1", "8", "400"]
    with subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        try:
            while not log.exists() or log.read_text().count('"moved":true') < 50:
                assert program.poll() is None, program.stderr.read()
                time.sleep(0.01)
            mapper = int(note.read_text())
            os.kill(mapper, number)
            _, errors = program.communicate(timeout=120)
        finally:
            program.kill()
    assert (program.returncode, errors.decode()) == (0, WARNING)
    # The layer ends a mapper that has stopped, so that the settings come back.
    status = Path(f"/proc/{mapper}/status")
    assert not status.exists() or "zombie" in status.read_text()
