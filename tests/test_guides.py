"""The guides' commands, run in a shell as they are given, but on less work. A tree stands for the board."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clmap.core import settings_file
from clmap.core.settings import Settings, machine_caps
from clmap.keeper import service
from tests import drivers, guides, paced
from tests.hardware import trees

ROOT = Path(__file__).parent.parent
FEW = "--workload gemm --workload blur --workload stream --size small"


@pytest.fixture
def follow(tmp_path):
    """Runs a guide's commands in order, each with these patterns replaced."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def run(guide, changes):
        script, steps = "set -eo pipefail\n", guides.steps(guide)
        assert [old for old in changes if not any(re.search(old, step[0]) for step in steps)] == []
        for command, *shown in steps:
            for old, new in changes.items():
                command = re.sub(old, new, command)
            done = subprocess.run(
                ["bash", "-c", script + command],
                cwd=tmp_path,
                env=drivers.environment(drivers.pocl(), PATH=path, USER="ann"),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=600,
            )
            assert (done.returncode, guides.missing(shown, done.stdout)) == (0, []), (command, done.stdout)
            script += f"{command}\n" * command.startswith("export ")

    return run


@pytest.fixture
def board():
    """With a meter, and a chip that is too warm."""
    root = paced.add_meter(trees.two_clusters(trees.root()))
    trees.put(root / "class/thermal/thermal_zone0", type="soc-thermal", temp=74000)


@pytest.fixture
def save_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("_TEST_CLMAP_ETC", str(tmp_path))
    return lambda guide: Path(settings_file.machine_file()).write_text(*guides.blocks(guide, "toml"))


def test_each_guide_is_tested_and_together_they_are_short():
    pages = list(guides.FOLDER.glob("*.md"))
    assert {f"test_{page.stem.replace('-', '_')}" for page in pages} <= globals().keys()
    assert sum(len(page.read_text().split()) for page in pages) < 9000


def test_a_line_is_missed_unless_only_its_figures_differ():
    shown = ["Took  2.5 ms (-3%).", "Plan: ... for blur", "Took 2.5 ms in all.", "Plan: ... Took"]
    assert guides.missing(shown, "Plan: big for blur\nTook 11 s (+40.2%).") == shown[2:]


def test_faster(follow):
    drivers.intel()
    follow("faster", {"medium": "small", "--repeat 200": "--repeat 5", "2m": "10s", "--runs 10": "--runs 2"})


def test_frame_rate(follow, board):
    # A busy machine can delay the finding of frames, which in a shorter run would hide the saving.
    follow("frame-rate", {r"camera\.py$": "camera.py 60", "900": "20", "--runs 5": "--runs 2"})


def test_cool(follow, board, save_settings):
    # The report tells of caps once a second.
    follow("cool", {r"(--log.*) 900": r"\1 75", "900": "10"})
    save_settings("cool")
    assert machine_caps() == (70, 6)


def test_model(follow):
    changes = {"learn$": "learn --budget 10s", "--out board.csv": f"--out board.csv {FEW}"}
    # On a busy machine, 30 s leave no time for scoring.
    follow("model", changes | {"--budget 30s": "--budget 60s"})


def test_papers(follow, tmp_path):
    # tests/training/agon/test_commands.py runs Agon's evaluation, where JAX has compiled the networks.
    follow("papers", {"--out xu3.csv": f"--out xu3.csv {FEW}", "clmap agon evaluate .*": "true"})
    assert len(list(tmp_path.glob("figures/*.png"))) == 5


def test_service(follow, save_settings, tmp_path):
    """On a folder in place of the system. No systemd runs there, so units are enabled and verified only."""
    if os.geteuid() or not shutil.which("systemd-analyze") or next(service._exposed(), None):
        pytest.skip("needs root, systemd's tools, and an install that only root can write to")
    root, units = tmp_path / "root", tmp_path / "root/etc/systemd/system"
    trees.put(root / "etc", passwd="ann:x:1000:1000::/:/bin/sh", group="video:x:44:\nrender:x:105:")
    for folder in (units, root / "opt", root / "usr/local/bin"):
        folder.mkdir(parents=True)
    (unit,) = guides.blocks("service", "ini")
    (units / "camera.service").write_text(unit.replace("=/usr/", f"={root}/usr/"))
    changes = {
        "sudo ": "",
        r" /(opt|usr|etc)/": rf" {root}/\1/",
        # `.ci/run` runs the script itself, which downloads 500 MB.
        "scripts/install-board": f"ln -s {sys.prefix}",
        "(groupadd|usermod|useradd)": rf"\1 --prefix {root}",
        r"systemctl restart (\w+)": rf"systemd-analyze verify {units}/\1.service",
        r"systemctl enable --now (\w+)": rf"systemctl --root {root} enable \1; "
        rf"systemd-analyze verify {units}/\1.service",
    }
    follow("service", changes)
    assert sorted(os.listdir(units / "multi-user.target.wants")) == ["camera.service", "clmap.service"]
    assert re.search(r"^clmap:.*:ann,camera$", (root / "etc/group").read_text(), re.MULTILINE)
    save_settings("service")
    camera = Settings(goal="energy", max_temp=75, deadline=1 / 30, hold=(("memory", "max"),))
    assert Settings.load({}, argv=["/opt/camera/camera"]) == camera
