"""Whether any integer or pixel changes by default, over thousands of generated kernels.

python -m benchmarks.same_integers [--kernels 2000] [--seed 0] [--home pocl]

Each program runs plainly, twice with every move that the default rule allows, and then with the rule off.
It needs PoCL and Intel's driver, and exits 1 if a result differs under the rule, or none does without it.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import drivers
from tests.engine import random_chains
from tests.engine.rig import device_id

KERNELS_IN_A_PROGRAM = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kernels", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--home", choices=("pocl", "intel"), default="pocl")
    arguments = parser.parse_args()
    home, target = (drivers.pocl(), drivers.intel())[:: 1 if arguments.home == "pocl" else -1]
    totals: Counter[str] = Counter()
    for seed, done in enumerate(range(0, arguments.kernels, KERNELS_IN_A_PROGRAM), arguments.seed):
        count = min(KERNELS_IN_A_PROGRAM, arguments.kernels - done)
        with tempfile.TemporaryDirectory() as folder:
            environment = drivers.environment(home, CLMAP_STATE_DIR=folder, POCL_CACHE_DIR=folder)
            ruled, free = random_chains.compare(seed, count, Path(folder), environment, device_id(target))
        chains = random_chains.chains(seed, count)
        with_integers = {stage.name for chain in chains for stage in chain if stage.has_integers}
        totals.update(
            {
                "kernels": count,
                "kernels that store integers or pixels": len(with_integers),
                "kernels that moved under the rule": len(ruled.moved),
                "of them, that store integers or pixels": len(ruled.moved & with_integers),
                "warnings under the rule": len(ruled.warnings),
                "differ under the rule": len(ruled.differing),
                "differ with the rule off": len(free.differing),
            }
        )
        for chain in (chain for chain in chains if chain[-1].name in ruled.differing):
            print(f"Seed {seed} differs, and moved {[s.name for s in chain if s.name in ruled.moved]}:")
            print(*(stage.source for stage in chain), sep="", flush=True)
    for name, count in totals.items():
        print(f"{count:6}  {name}")
    sys.exit(bool(totals["differ under the rule"] or not totals["differ with the rule off"]))


if __name__ == "__main__":
    main()
