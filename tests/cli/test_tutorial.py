"""The tutorial's commands, run as it gives them but for fewer frames."""

import re
import shlex
from pathlib import Path

from tests import drivers, paced
from tests.hardware import trees

ROOT = Path(__file__).parents[2]


def wording(text):
    """Without the figures and the padding, which depend on the machine."""
    return " ".join(re.sub(r"[-+]?[0-9][0-9.]*( ?(m?[sJ]\b|%))?", "N", text).split())


def test_each_command_works_and_prints_what_is_shown(clmap_cli, tmp_path):
    drivers.intel()
    paced.add_meter(trees.two_clusters(trees.root()))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    steps = [step.splitlines() for block in blocks for step in block.split("$ ")[1:]]
    assert len(steps) >= 7
    for command, *shown in steps:
        # A busy machine can delay the finding of frames, which in a short run would hide the saving.
        frames = 60 if "compare" in command and "odroid-xu3" in command else 20
        words = shlex.split(command.replace("camera.py", f"camera.py {frames}"))[1:]
        result = clmap_cli(*words, cwd=tmp_path, env=drivers.environment(drivers.pocl()))
        assert result.returncode == 0, result.stderr
        assert [line for line in shown if wording(line) not in wording(result.stdout)] == [], result.stdout
