import os
import subprocess
import sys
from pathlib import Path

import pytest

from clmap.core import errors
from clmap.intercept import session

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def _analysis_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch, _analysis_cache):
    """Each test gets its own state and an empty sysfs, so that none can touch this machine's clocks."""
    for name in [name for name in os.environ if name.startswith("CLMAP_") and name != "CLMAP_CLANG"]:
        monkeypatch.delenv(name)
    state = tmp_path_factory.mktemp("state")
    (state / "cache").symlink_to(_analysis_cache)
    monkeypatch.setenv("CLMAP_STATE_DIR", str(state))
    monkeypatch.setenv("CLMAP_SYSFS_ROOT", str(tmp_path_factory.mktemp("sys")))
    return state


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public measurements are not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture
def clmap_cli():
    """Runs the real command in a child process."""

    def run(*args, **options):
        command = [sys.executable, "-m", "clmap", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, **{"timeout": 600, **options})

    return run


@pytest.fixture(autouse=True)
def _own_run(state_dir):
    """A run, its warnings and what `configure` was told end with the test."""
    errors._warned.clear()
    yield
    session.reset()
