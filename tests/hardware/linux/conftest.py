import subprocess
import sys
import textwrap

import pytest

from clmap.core import errors
from clmap.hardware.platforms import open_platform
from tests.hardware import trees


@pytest.fixture
def root():
    return trees.root()


@pytest.fixture(autouse=True)
def _warn_afresh(monkeypatch):
    monkeypatch.setattr(errors, "_warned", set())


@pytest.fixture
def host():
    """Opens platforms, and closes them after the test."""
    opened = []

    def open_host(name="host", **options):
        opened.append(open_platform(name, **options))
        return opened[-1]

    yield open_host
    for platform in opened:
        platform.close()


@pytest.fixture
def start():
    """Starts a Python program with pipes, in a process group of its own."""
    started = []

    def start_program(*parts, **options):
        code = "\n".join(map(textwrap.dedent, parts))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-u", "-c", code]
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options))
        return started[-1]

    yield start_program
    for process in started:
        with process:
            process.kill()
