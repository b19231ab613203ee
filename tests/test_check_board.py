"""scripts/check-board, on a tree and this machine's drivers. tests/guest runs it on a real kernel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import drivers
from tests.hardware import trees

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def board_check(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS / "board_check")
    import checks
    import privacy

    return checks, privacy


def test_it_tries_everything_and_leaves_the_machine_as_it_was(tmp_path):
    drivers.pocl(), drivers.intel()
    trees.two_clusters(root := trees.root())
    before = trees.snapshot(root)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [SCRIPTS / "check-board"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    text = (tmp_path / "clmap-board.json").read_text()
    checks = {check["name"]: check for check in json.loads(text)["checks"]}
    # Beside other tests, a time may be out by more than a tenth.
    assert all("profiled_ahead" in checks.pop(f"timing: cpu-{name}")["found"] for name in ("pocl", "intel"))
    assert checks.pop("meters")["result"] == "skipped"
    assert {check["result"] for check in checks.values()} == {"passed"}, done.stdout + done.stderr
    assert {"way in: system", "moves: cpu-pocl", "clocks: min", "restoring: after a kill"} <= checks.keys()
    assert (str(tmp_path.parent) in text, trees.snapshot(root)) == (False, before)


def test_a_clock_that_does_not_follow_and_a_setting_that_is_left_both_fail(board_check, monkeypatch):
    checks, _ = board_check
    trees.two_clusters(root := trees.root(), follows=False)
    monkeypatch.setattr(checks, "SYS", root)
    monkeypatch.setattr(checks, "_RESTORE_S", 0)
    named = dict(checks.Board(str(Path(sys.executable).with_name("clmap"))).checks())
    assert "failed" in [checks.outcome(named[f"clocks: {end}"])[0] for end in ("min", "max")]
    trees.put(trees.policy_folder(root, 0), scaling_governor="powersave")
    result, found = checks.outcome(named["restoring: after an exit"])
    assert (result, "and is powersave" in found) == ("failed", True)


def test_nothing_that_names_the_owner_is_kept(board_check, monkeypatch):
    _, privacy = board_check
    monkeypatch.setenv("LOGNAME", "ann")
    monkeypatch.setattr(privacy.socket, "gethostname", lambda: "attic")
    private = [
        "ann",
        "attic",
        "/home/x/app.py",
        "/media/My Disk/Bo's notes, 2: draft/app.py",
        "192.0.2.7",
        "0a:1b:2c:3d:4e:5f",
        "x@example.org",
        "cmd:plug -p s",
    ]
    kept = [
        "/usr/lib/libOpenCL.so",
        "2.1 v1.g6p0-01eac0",
        "planner 400/800 MHz",
        "2026.22.11.0.18",
        "big@200:gpu",
    ]
    assert privacy.scrubbed({"found": [*private, *kept, 7]}) == {"found": ["(private)"] * 8 + [*kept, 7]}
