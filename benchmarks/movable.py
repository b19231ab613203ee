"""The share of the kernels in some folders that may move, and what holds the rest.

python benchmarks/movable.py [--options STR] [--names] FOLDER...

Each `.cl` file is one program. Its build options are in a file beside it that ends in `.options`, if there
is one. A kernel that may move has no tie; a launch of it must still pass the checks made at run time.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from clmap.analysis.files import analyse_file
from clmap.core.errors import InputError


def report(folder: Path, options: str, names: bool) -> None:
    kernels = movable = 0
    held: defaultdict[str, list[str]] = defaultdict(list)
    failures = []
    for path in sorted(folder.rglob("*.cl")):
        own = path.with_suffix(".options")
        try:
            program = analyse_file(path, f"{options} {own.read_text() if own.is_file() else ''}")
        except InputError as error:
            failures.append(str(error))
            continue
        for kernel in program.kernels.values():
            kernels += 1
            movable += not kernel.ties
            for tie in kernel.ties:
                held[tie.reason].append(f"{path.name}: {kernel.name}")
    print(f"{folder}: {movable} of {kernels} kernels may move ({movable / max(kernels, 1):.1%})")
    for reason, which in sorted(held.items(), key=lambda item: -len(item[1])):
        print(f"  {len(which):4}  {reason}")
        if names:
            print(*(f"          {name}" for name in which), sep="\n")
    for failure in failures:
        print(f"  not analysed, so not counted: {failure}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--options", default="", help="build options for every program")
    parser.add_argument("--names", action="store_true", help="name the kernels that each reason holds")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        report(folder, arguments.options, arguments.names)


if __name__ == "__main__":
    main()
