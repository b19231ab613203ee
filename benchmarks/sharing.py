"""Scores how the keeper shares a board among 2 to 8 programs, on the test bed. All is simulated.

    python -m benchmarks.sharing [SETS]

There are SETS sets of programs of each size on each board, by default 5. The keeper is given each program's
true costs with the board to itself, and then what `auto` has learned of them.
"""

import sys
from statistics import geometric_mean

from clmap.testbed.sharing import HOMES, Company, Shared


def trial(company: Company) -> dict[str, Shared]:
    places = {}
    for costs, is_learned in (("true", False), ("learned", True)):
        places[costs] = company.kept(is_learned=is_learned)
        places[f"{costs}, alone"] = company.selfish(is_learned=is_learned)
    return {name: company.score(x) for name, x in places.items()} | {
        "best": company.best(places["true"], places["learned"])
    }


def main(sets: int = 5) -> None:
    print("programs  costs    share of best  least  gain over alone  slowest  missed: keeper  best  alone")
    for count in range(2, 9):
        trials = [trial(Company(board, count, seed)) for board in HOMES for seed in range(sets)]
        for costs in ("true", "learned"):
            selfish = f"{costs}, alone"
            shares = [min(x[costs].speed / x["best"].speed, 1.0) for x in trials]
            gain = geometric_mean(x[costs].speed / x[selfish].speed for x in trials)
            ours, best, alone = (sum(x[name].missed for x in trials) for name in (costs, "best", selfish))
            print(
                f"{count:8}  {costs:8}{geometric_mean(shares):14.3f}{min(shares):7.2f}{gain:16.2f}x"
                f"{min(x[costs].slowest for x in trials):9.2f}{ours:16}{best:6}{alone:7}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
