"""The package as users install it: in an environment of its own, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests import drivers

ROOT = Path(__file__).parent.parent
DATA_FOLDERS = ("features", "models", "platforms")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("source") / "clmap"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    )
    return copy


@pytest.fixture(scope="module")
def distributions(checkout, tmp_path_factory):
    pytest.importorskip("build.env")
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout, cwd=folder)
    return folder


@pytest.fixture
def wheel(distributions):
    return next(distributions.glob("*.whl"))


@pytest.fixture
def sdist(distributions):
    return next(distributions.glob("*.tar.gz"))


@pytest.fixture
def git_url(checkout):
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    shutil.copy(ROOT / ".gitignore", checkout)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Everything"]):
        run(*git, *words, cwd=checkout, env={k: v for k, v in os.environ.items() if not k.startswith("GIT_")})
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git_url"])
def test_an_install_is_whole_and_runs_the_example(kind, request, checkout, tmp_path):
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # Borrows the dependencies. A folder named in a .pth file does not bring its own .pth files with it.
    borrowed = [entry for entry in sys.path if entry.endswith("-packages")]
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(prefix / "bin/python", "-m", "pip", "install", *flags, request.getfixturevalue(kind), cwd=tmp_path)

    assert {path.name for path in packages.iterdir() if not path.suffix} == {"clmap"}
    data = {Path("_data", name, path) for name in DATA_FOLDERS for path in files_under(checkout / name)}
    assert files_under(packages / "clmap") == files_under(checkout / "clmap") | data

    shutil.copy(ROOT / "examples/edges.py", tmp_path / "edges_app.py")
    (tmp_path / "models.py").write_text("raise SystemExit('the program has a module of this name')")
    program = "import edges_app; edges_app.main(); import clmap; print(clmap.__file__)"
    (tmp_path / "app.py").write_text(program)
    flags = ["--platform", "odroid-xu3", "--goal", "energy", "--policy", "svm", "--summary"]
    done = run(
        prefix / "bin/clmap", "run", *flags, "app.py", cwd=tmp_path, env=drivers.environment(drivers.pocl())
    )
    assert "matches NumPy" in done.stdout
    assert str(packages / "clmap") in done.stdout
    assert "denoise" in done.stderr
