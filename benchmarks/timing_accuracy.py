"""Logged kernel time on rusticl, as a share of what a loop of those kernels took on the host's clock.

    scripts/with-rusticl python benchmarks/timing_accuracy.py [LAUNCHES]

The loop does little else, so the truth is a little under 1. Exits 1 if a share is off by more than 10%.
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.compat.timing import logged_share

PLACES = {"at home": ("rusticl", "home"), "moved there": ("portable", "fixed:all:gpu")}


def main() -> None:
    launches, worst = int(sys.argv[1]) if sys.argv[1:] else 100, 0.0
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CLMAP_STATE_DIR=folder, CLMAP_SYSFS_ROOT=folder)
        for place, queue, loop in itertools.product(PLACES, ("plain", "profile"), ("waits", "ahead")):
            share = logged_share(Path(folder), *PLACES[place], launches, queue, loop)[0].logged
            print(f"{place:12} {queue:8} {loop:6} {share:.3f} (measured)", flush=True)
            worst = max(worst, abs(share - 1))
    sys.exit(worst > 0.1)


if __name__ == "__main__":
    main()
