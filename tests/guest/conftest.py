"""These tests change the real /sys, so they exist only in the guest that scripts/check-arm boots."""

import json
import os
import subprocess
from pathlib import Path

import pytest

_MODEL = Path("/sys/firmware/devicetree/base/model")
collect_ignore_glob = [] if _MODEL.exists() and _MODEL.read_bytes() == b"clmap test board\0" else ["*.py"]


@pytest.fixture(scope="session")
def rule():
    """Installs what `clmap doctor` prints for an ordinary user, with the real tmpfiles and udev."""
    from tests.guest import board

    Path("/tmp/sudo").write_text('#!/bin/sh\nexec "$@"\n')
    Path("/tmp/sudo").chmod(0o755)
    found = json.loads(board.clmap("doctor", "--json", user="owner").stdout)
    assert [cluster["clock_control"] for cluster in found["clusters"]] == [None, None]
    rules = [gap["commands"] for gap in found["gaps"] if gap["topic"] == "permission"]
    assert len(rules) == 2, found["gaps"]
    environment = os.environ | {"PATH": f"/tmp:{os.environ['PATH']}", "USER": "owner"}
    subprocess.run(["sh", "-e", "-c", "\n".join(rules)], env=environment, check=True)
    subprocess.run(["/lib/systemd/systemd-udevd", "--daemon"], check=True)


@pytest.fixture(scope="module")
def no_rights():
    """Takes back what `rule` has given the group, if another test has installed it."""
    from tests.guest.board import BIG, GPU, LITTLE

    # udev would apply the rule again whenever a governor is loaded.
    rules = list(Path("/etc/tmpfiles.d").glob("clmap-*.conf"))
    hidden = [rule.rename(rule.with_suffix(".off")) for rule in rules]
    files = [x for folder in (LITTLE, BIG, GPU) for x in folder.iterdir() if x.is_file()]
    writable = [path for path in files if path.stat().st_mode & 0o020]
    for path in writable:
        path.chmod(0o644)
    yield
    for path in writable:
        path.chmod(0o664)
    for path, rule in zip(hidden, rules, strict=True):
        path.rename(rule)


@pytest.fixture(autouse=True)
def _as_booted():
    from tests.guest import board

    yield
    board.reset()
    board.load_userspace_governor(False)


def pytest_runtest_logreport(report):
    """Shows a failure at once, since the summary may be half an hour away."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
