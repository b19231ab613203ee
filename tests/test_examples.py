import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import drivers

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("device", [drivers.pocl, drivers.oclgrind])
def test_the_setup_example_shows_each_kernels_choice_and_saving(device, clmap_cli):
    flags = ["--platform", "odroid-xu3", "--goal", "energy", "--summary"]
    # pyopencl's cache may hold Oclgrind's binaries from an earlier run, whose source clmap cannot check.
    environment = drivers.environment(device(), PYOPENCL_NO_CACHE=1)
    done = clmap_cli("run", *flags, ROOT / "examples/edges.py", env=environment)
    assert done.returncode == 0, done.stderr
    assert "matches NumPy" in done.stdout
    assert "big@2000:gpu-big" in done.stderr
    for kernel in ("grey", "denoise", "gradient", "row_peaks"):
        assert re.search(rf"^\s*{kernel}\b.*(little|big)@\d+:(cpu|gpu-).*%", done.stderr, re.MULTILINE), (
            done.stderr
        )


def test_the_drop_in_example_gets_other_configurations_for_other_goals_and_sizes():
    command = [sys.executable, ROOT / "examples/goals.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=drivers.environment(drivers.pocl()))
    assert done.returncode == 0, done.stderr
    assert "matches NumPy" in done.stdout
    chosen = {
        (size, goal): config for size, goal, config in re.findall(r"(\d+) +(\w+) +(\S+:\S+)", done.stdout)
    }
    assert len(chosen) == 6
    assert chosen["4096", "runtime"] != chosen["4096", "energy"]
    assert chosen["4096", "runtime"] != chosen["16", "runtime"]


def test_the_manual_names_the_debian_packages_that_the_scripts_install():
    listing = ["bash", "-c", 'source scripts/common.sh; echo "${DEBIAN_PACKAGES[@]}"']
    installed = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    documented = re.search(r"apt-get install ((?:.*\\\n)*.*)", (ROOT / "docs/install.md").read_text())[1]
    assert documented.replace("\\", "").split() == installed
