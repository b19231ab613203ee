"""Runs pyopencl's own test suite without clmap and under `--policy rotate`, and compares every outcome.

The suite comes from the source distribution of the installed pyopencl, through pip. It is kept, with
pytest's output and the decision log, in build/pyopencl-suite. Exits 1 if an outcome differs, or if too few
launches moved for the comparison to mean anything.
"""

import argparse
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from tests.compat.launches import count_launches
from tests.compat.outcomes import HOMES, UNFINISHED, find_problems, own_environment, print_figures, say

WORK = Path(__file__).parents[2] / "build" / "pyopencl-suite"

QUICK = [
    "test_wrapper.py",
    "test_enqueue_copy.py",
    "test_arrays_in_structs.py",
    "test_array.py::test_slice",
    "test_array.py::test_mem_pool_with_arrays",
    "test_array.py::test_map_to_host",
    "test_array.py::test_event_management",
    "test_array.py::test_outoforderqueue_reductions",
    "test_algorithm.py::test_copy_if",
]
LEAST_MOVED = {"full": 2001, "quick": 500}
HUNG_AFTER_S = 1800
"""For one test. The slowest compiles for minutes when the drivers' caches are cold."""

_TEST_LINE = re.compile(
    r"(?P<test>\S+\.py::\w+(?:\[.*?\])?) (?P<outcome>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b"
)
_STARTED_LINE = re.compile(r"(?P<test>\S+\.py::\w+(?:\[.*\])?) ")


def fetch_suite():
    release = version("pyopencl")
    suite = WORK / release
    if suite.is_dir():
        return suite
    WORK.mkdir(parents=True, exist_ok=True)
    say(f"Fetching the source of pyopencl {release}")
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        # Only pyopencl as source: pip installs its build tools to read its metadata, and would compile them.
        download = ["download", "--quiet", "--no-deps", "--no-binary", "pyopencl", "--dest", scratch]
        if subprocess.run([sys.executable, "-m", "pip", *download, f"pyopencl=={release}"]).returncode:
            sys.exit(f"error: pip could not fetch the source of pyopencl {release}.")
        (archive,) = Path(scratch).glob("*.tar.gz")
        unpack_tests(archive, Path(scratch, "suite"))
        Path(scratch, "suite").rename(suite)
    return suite


def unpack_tests(archive, suite):
    """Only the tests: the package's source beside them would hide the installed one."""
    (suite / "test").mkdir(parents=True)
    with tarfile.open(archive) as members:
        for member in members:
            parts = Path(member.name).parts
            if member.isfile() and len(parts) == 3 and parts[1] == "test":
                (suite / "test" / parts[2]).write_bytes(members.extractfile(member).read())
    # Without a file of its own, pytest would climb to clmap's settings.
    (suite / "pytest.ini").write_text("[pytest]\nmarkers = bitonic\n")


def run_suite(suite, launcher, tests, environment, output):
    """Writes pytest's verbose report to `output`. Unlike an XML report, it survives a crash or a hang."""
    command = [
        sys.executable,
        *launcher,
        "-m",
        "pytest",
        "-v",
        "--color=no",
        "-p",
        "no:cacheprovider",
        *tests,
    ]
    say(f"Writing to {output}")
    with output.open("wb") as stream:
        process = subprocess.Popen(command, cwd=suite, env=environment, stdout=stream, stderr=stream)
    try:
        while _is_running(process, for_s=10):
            if time.time() - output.stat().st_mtime > HUNG_AFTER_S:
                say(f"No test has ended for {HUNG_AFTER_S} s")
                break
            if sys.stderr.isatty():
                print(f"{len(read_outcomes(output))} tests", end="\r", file=sys.stderr)
    finally:
        process.kill()
        process.wait()
    return process.returncode


def _is_running(process, for_s):
    try:
        process.wait(for_s)
    except subprocess.TimeoutExpired:
        return True
    return False


def read_outcomes(report):
    outcomes = {}
    for line in report.read_text(errors="replace").splitlines():
        if line.startswith("=") and outcomes:
            break  # The tracebacks and warnings that follow name tests again.
        if found := _TEST_LINE.match(line):
            outcomes[found["test"]] = found["outcome"]
        elif found := _STARTED_LINE.match(line):
            outcomes[found["test"]] = UNFINISHED
    return outcomes


def failing_elsewhere(suite, plain, rotated, other):
    """Notes on the new failures that the other driver has by itself: those point to a fault of its own."""
    # Without their parameters, which name the device.
    broken = {
        test.partition("[")[0] for test in plain if (plain[test], rotated.get(test)) == ("PASSED", "FAILED")
    }
    if not broken:
        return []
    say(f"Running the new failures on {other} without clmap")
    report = suite / f"plain-{other}-failures.txt"
    run_suite(suite, [], sorted(broken), suite_environment(other, WORK / "state"), report)
    failed = {
        test.partition("[")[0] for test, outcome in read_outcomes(report).items() if outcome == "FAILED"
    }
    return [f"{test} also fails on {other} without clmap" for test in sorted(failed)]


def driver_position(name):
    """In pyopencl's list. Its tests would also take a name, but match it loosely."""
    import pyopencl

    try:
        names = [driver.name for driver in pyopencl.get_platforms()]
    except pyopencl.LogicError:
        names = []
    for needed in HOMES.values():
        if needed not in names:
            sys.exit(f"error: the {needed} driver is not installed. scripts/test installs it on x86-64.")
    return names.index(name)


def suite_environment(home, state):
    position = str(driver_position(HOMES[home]))
    # Intel's vectoriser miscompiles bessel_y0, with or without clmap, and `rotate` verifies nothing.
    chosen = {"PYOPENCL_TEST": position, "PYOPENCL_CTX": position, "CL_CONFIG_USE_VECTORIZER": "false"}
    return own_environment(state) | chosen


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/check-pyopencl", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    parser.add_argument("--home", choices=HOMES, default="pocl", help="the driver that the tests name")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="the plain-*.txt of an earlier run, to save repeating it",
    )
    arguments = parser.parse_args()
    if arguments.baseline and not (arguments.baseline.is_file() and read_outcomes(arguments.baseline)):
        parser.error(f"{arguments.baseline}: not a verbose report of pytest's.")
    return arguments


def main():
    arguments = parse_arguments()
    part = "quick" if arguments.quick else "full"
    name = f"{arguments.home}-{part}"
    environment = suite_environment(arguments.home, WORK / "state")
    suite = fetch_suite()
    tests = [f"test/{test}" for test in QUICK] if arguments.quick else ["test"]

    baseline = arguments.baseline or suite / f"plain-{name}.txt"
    if arguments.baseline is None:
        say("Running the suite without clmap")
        run_suite(suite, [], tests, environment, baseline)

    report, log = suite / f"rotate-{name}.txt", suite / f"rotate-{name}.jsonl"
    log.write_bytes(b"")
    say("Running the suite under clmap run --policy rotate")
    launcher = ["-m", "clmap", "run", "--policy", "rotate", "--log", str(log)]
    status = run_suite(suite, launcher, tests, environment, report)

    plain, rotated, launches = read_outcomes(baseline), read_outcomes(report), count_launches(log)
    print_figures(plain, rotated, launches)
    problems = find_problems(plain, rotated, launches, LEAST_MOVED[part])
    if status not in (0, 1):
        problems.append(f"under rotate, pytest ended with status {status}")
    if problems:
        (other,) = HOMES.keys() - {arguments.home}
        notes = failing_elsewhere(suite, plain, rotated, other)
        sys.exit("\n".join(["error:", *problems[:30], *notes, f"See {baseline} and {report}."]))
    print(f"All {len(plain)} outcomes are the same.")


if __name__ == "__main__":
    main()
