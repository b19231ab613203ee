import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import drivers
from tests.engine.rig import read_log

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_s_example_maps_a_program(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    rest = "import clmap.array\nprint(cl.array.arange(cl.CommandQueue(context), 3, dtype='i4'))"
    environment = drivers.environment(drivers.pocl())
    done = subprocess.run(
        [sys.executable, "-c", example + rest], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.stdout == b"[0 1 2]\n", done.stderr
    assert [(r["goal"], r["source"]) for r in read_log(tmp_path / "run.jsonl")] == [("energy", "simulated")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
