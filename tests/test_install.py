"""The package as users install it: in an environment of its own, used from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from clmap.layer import build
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


def without_clmap(environment):
    """This process has imported the checkout's clmap, which would map its children too."""
    return {k: v for k, v in environment.items() if not k.startswith(("_CLMAP_", "OPENCL_LAYERS"))}


@pytest.fixture(scope="module")
def saxpy(tmp_path_factory):
    return build.build_program(ROOT / "examples/saxpy.c", tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("source") / "clmap"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "lib", "*.egg-info", "__pycache__")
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
def test_an_install_is_whole_and_runs_the_examples(kind, request, checkout, saxpy, tmp_path):
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # Borrows the dependencies. A folder named in a .pth file does not bring its own .pth files with it.
    borrowed = [entry for entry in sys.path if entry.endswith("-packages")]
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    # Where there is zig, no system compiler may be needed.
    compiler = {"CC": "/bin/false"} if find_spec("ziglang") else {}
    words = [prefix / "bin/python", "-m", "pip", "install", *flags, request.getfixturevalue(kind)]
    run(*words, cwd=tmp_path, env=os.environ | compiler)

    assert {path.name for path in packages.iterdir() if not path.suffix} == {"clmap"}
    data = {Path("_data", name, path) for name in DATA_FOLDERS for path in files_under(checkout / name)}
    libraries = {
        Path("layer/lib", name) for name in (build.LAYER_NAME, build.PRELOAD_NAME, build.STAND_IN_NAME)
    }
    assert files_under(packages / "clmap") == files_under(checkout / "clmap") | data | libraries

    shutil.copy(ROOT / "examples/edges.py", tmp_path / "edges_app.py")
    (tmp_path / "models.py").write_text("raise SystemExit('the program has a module of this name')")
    program = "import edges_app; edges_app.main(); import clmap; print(clmap.__file__)"
    (tmp_path / "app.py").write_text(program)
    flags = ["--platform", "odroid-xu3", "--goal", "energy", "--policy", "svm", "--summary"]
    environment = without_clmap(drivers.environment(drivers.pocl()))
    done = run(prefix / "bin/clmap", "run", *flags, "app.py", cwd=tmp_path, env=environment)
    assert "matches NumPy" in done.stdout
    assert str(packages / "clmap") in done.stdout
    assert "denoise" in done.stderr

    log = tmp_path / "saxpy.jsonl"
    done = run(prefix / "bin/clmap", "run", *flags, "--log", log, saxpy, cwd=tmp_path, env=environment)
    assert "is right" in done.stdout
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {record["chooser"] for record in records if record["type"] == "decision"} == {"svm"}
    assert sum(record["type"] == "launch" for record in records) == 21


def exports(library):
    listed = subprocess.check_output(["readelf", "--wide", "--dyn-syms", library], text=True)
    return {row[7] for row in map(str.split, listed.splitlines()) if row[3:4] == ["FUNC"] and row[6] != "UND"}


@pytest.fixture(scope="module")
def marked_as_exported(tmp_path_factory):
    """What each preloaded library's source exports, by a plain and quick build."""
    if not (shutil.which("gcc") and shutil.which("readelf")):
        pytest.skip("gcc is not installed")
    folder = tmp_path_factory.mktemp("plain")
    sources = {
        build.PRELOAD_NAME: build.SOURCES.glob("preload/*.c"),
        build.STAND_IN_NAME: build.SOURCES.glob("stand_in/*.c"),
    }
    for name, files in sources.items():
        run("gcc", *build.FLAGS, "-shared", "-iquote", build.SOURCES, *files, "-o", name, cwd=folder)
    return {name: exports(folder / name) for name in sources}


@pytest.mark.parametrize(("target", "machine"), [("aarch64", 183), ("armv7", 40)])
def test_the_layer_cross_compiles_without_a_warning(target, machine, marked_as_exported, tmp_path):
    pytest.importorskip("ziglang")
    build.build(tmp_path, [*build.compiler(target), "-Werror"])
    for name in (build.LAYER_NAME, build.PRELOAD_NAME, build.STAND_IN_NAME):
        assert (tmp_path / name).read_bytes()[18] == machine
    # Any other name would replace the program's own, as zig's `exp` would libm's.
    assert {name: exports(tmp_path / name) for name in marked_as_exported} == marked_as_exported


def test_gcc_builds_a_layer_that_works_without_a_warning(saxpy, clmap_cli, tmp_path):
    if shutil.which("gcc") is None:
        pytest.skip("gcc is not installed")
    drivers.pocl()
    build.build(tmp_path, ["gcc", "-Werror"])
    environment = without_clmap(os.environ) | {"_CLMAP_LIBRARIES": str(tmp_path)}
    done = clmap_cli("run", "--platform", "odroid-xu3", "--summary", saxpy, env=environment)
    assert "is right" in done.stdout
    assert "21 launches" in done.stderr
