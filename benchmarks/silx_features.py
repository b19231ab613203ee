"""Checks that every .cl file of silx that PoCL builds also yields features. Needs `pip install silx`."""

import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import pyopencl as cl

from clmap import paused
from clmap.analysis.program import analyse
from clmap.analysis.summary import AnalysisError, LaunchShape
from clmap.analysis.work.estimate import estimate_work


def kernels_on_pocl(context, source, options):
    """None if it does not build."""
    try:
        with paused(), warnings.catch_warnings(action="ignore"):
            return {
                kernel.function_name for kernel in cl.Program(context, source).build(options).all_kernels()
            }
    except cl.Error:
        return None


def main():
    root = Path(find_spec("silx").origin).parent
    driver = next(driver for driver in cl.get_platforms() if driver.name == "Portable Computing Language")
    context = cl.Context(driver.get_devices()[:1])
    paths = sorted(root.rglob("*.cl"))
    built = analysed = kernels = planned = 0
    for path in paths:
        source, options = path.read_bytes(), ["-I", str(path.parent)]
        expected = kernels_on_pocl(context, source, options)
        if expected is None:
            continue
        built += 1
        try:
            found = analyse(source, options).kernels
        except AnalysisError as error:
            print(f"{path.relative_to(root)}: {error}")
            continue
        if set(found) != expected:
            print(f"{path.relative_to(root)}: the kernels differ in {set(found) ^ expected}")
            continue
        analysed += 1
        kernels += len(found)
        planned += sum(
            not estimate_work(k, LaunchShape((256, 16))).from_static_counts for k in found.values()
        )
    print(
        f"{len(paths)} files; PoCL builds {built}; {analysed} of those yield features for all their kernels."
    )
    print(f"{kernels} kernels; the work of {planned} is estimated without falling back on static counts.")
    sys.exit(built != analysed)


if __name__ == "__main__":
    main()
