"""Runs piglit's OpenCL tests without clmap and under `--policy rotate`, and compares every outcome.

Each test is a C program, and one `clmap run` serves them all. Their output and the decision log are kept in
build/piglit-suite. Exits 1 if the outcome of a test or subtest differs, or if too few launches moved for the
comparison to mean anything.
"""

import argparse
import ast
import gzip
import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

from tests.compat import installed
from tests.compat.launches import count_launches
from tests.compat.outcomes import HOMES, UNFINISHED, find_problems, own_environment, print_figures, say

ROOT = Path(__file__).parents[2]
WORK = ROOT / "build" / "piglit-suite"

QUICK = ["api@*", "custom@*", "program@execute@get-global-id", "program@execute@image-*"]
# Those left out try a compiler's arithmetic, one operation at a time.
FULL = [
    *QUICK,
    "program@build@*",
    *(f"program@execute@{name}" for name in ("get-*", "global-*", "local-*", "sampler", "kernel_exec")),
    *(
        f"program@execute@{name}"
        for name in ("attributes", "constant-load", "program-scope-*", "calls-struct")
    ),
]
LEAST_MOVED = 20
HUNG_AFTER_S = 600

_WORDS = {"pass": "PASSED", "fail": "FAILED", "skip": "SKIPPED", "warn": "WARNED"}


def find_piglit():
    return next((path.parents[1] for path in Path("/usr/lib").glob("*/piglit/tests/cl.xml.gz")), None)


def list_tests(piglit, patterns):
    """The command of each test whose name matches, from piglit's own list."""
    commands = {}
    with gzip.open(piglit / "tests" / "cl.xml.gz") as stream:
        for test in ElementTree.parse(stream).iter("Test"):
            options = {option.get("name"): ast.literal_eval(option.get("value")) for option in test}
            if any(fnmatchcase(test.get("name"), pattern) for pattern in patterns):
                program, *arguments = options.get("command") or ["cl-program-tester", options["filename"]]
                commands[test.get("name")] = [str(piglit / "bin" / program), *arguments]
    return commands


def run_test(name, command, folder=None):
    """Returns the outcomes of the test and its subtests, and all that it printed."""
    try:
        ended = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=HUNG_AFTER_S
        )
    except subprocess.TimeoutExpired as late:
        return {name: UNFINISHED}, late.stdout or b""
    output = ended.stdout.decode(errors="replace")
    subtests = re.findall(r'^PIGLIT: {"subtest": {"(.*)" : "(\w+)"}}', output, re.MULTILINE)
    outcomes = {f"{name}: {at} {title}": _WORDS[word] for at, (title, word) in enumerate(subtests)}
    result = re.search(r'^PIGLIT: {"result": "(\w+)"', output, re.MULTILINE)
    is_whole = result and ended.returncode >= 0
    return {**outcomes, name: _WORDS[result[1]] if is_whole else f"ENDED {ended.returncode}"}, ended.stdout


def run_tests(home, patterns, report):
    piglit, outcomes = find_piglit(), {}
    with report.with_suffix(".txt").open("wb", buffering=0) as stream:
        for name, command in list_tests(piglit, patterns).items():
            found, output = run_test(name, [*command, "-platform", HOMES[home]], piglit)
            stream.write(b"==== %b\n%b" % (name.encode(), output))
            outcomes |= found
    report.write_text(json.dumps(outcomes, indent=0))


def run_suite(launcher, home, patterns, report):
    say(f"Writing to {report.with_suffix('.txt')}")
    environment = own_environment(WORK / "state") | installed.register_drivers(WORK / "vendors")
    words = ["-m", __spec__.name, "--home", home, "--once", report, *patterns]
    subprocess.run([sys.executable, *launcher, *words], cwd=ROOT, env=environment, check=True)
    return json.loads(report.read_text())


def main():
    parser = argparse.ArgumentParser(prog="scripts/check-piglit", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    parser.add_argument("--home", choices=HOMES, default="pocl", help="the driver that the tests name")
    parser.add_argument(
        "--once", type=Path, metavar="FILE", help="only run them, and write the outcomes here"
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="names of tests, as in 'api@*'")
    arguments = parser.parse_args()
    if not (find_piglit() and installed.INTEL_LIBRARY.exists() and installed.POCL_ICD.exists()):
        sys.exit("error: this needs piglit, PoCL and Intel's driver. scripts/check-piglit installs them.")
    home, patterns = arguments.home, arguments.patterns or (QUICK if arguments.quick else FULL)
    if arguments.once:
        return run_tests(home, patterns, arguments.once)

    say("Running the tests without clmap")
    plain = run_suite([], home, patterns, WORK / f"plain-{home}.json")
    say("Running the tests under clmap run --policy rotate")
    log = WORK / f"rotate-{home}.jsonl"
    launcher = ["-m", "clmap", "run", "--policy", "rotate", "--log", log]
    rotated = run_suite(launcher, home, patterns, WORK / f"rotate-{home}.json")

    launches = count_launches(log)
    print_figures(plain, rotated, launches)
    if problems := find_problems(plain, rotated, launches, 0 if arguments.patterns else LEAST_MOVED):
        sys.exit("\n".join(["error:", *problems[:30], f"See {WORK}."]))
    print(f"All {len(plain)} outcomes are the same.")


if __name__ == "__main__":
    main()
