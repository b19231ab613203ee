"""Whether a program's helpers can all be inlined, judged from the text of its IR before optimisation.

Helpers that each call the one before a few times grow exponentially when inlined, and clang's time grows
faster still: ten lines of source can keep it busy for minutes.
"""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

MAX_FUNCTION_GROWTH = 50_000
MAX_PROGRAM_GROWTH = 1_000_000
"""The lines that inlining may add to one function, and to all of them together."""

_NAME = r'@("[^"\n]*"|[\w.$-]+)\('
_FUNCTION = re.compile(rf"^define [^@\n]*{_NAME}.*\n((?:[^}}\n].*\n|\n)*)\}}", re.M)
_CALL = re.compile(rf"\bcall [^@\n]*{_NAME}")


def too_large_to_inline(ir: str) -> bool:
    """What holds for the start of a text holds for all of it, so `ir` may be cut short."""
    bodies = dict(_FUNCTION.findall(ir))
    calls = {
        name: Counter(callee for callee in _CALL.findall(body) if callee in bodies)
        for name, body in bodies.items()
    }
    lines = {name: body.count("\n") for name, body in bodies.items()}
    growth: dict[str, int] = {}
    for name in _callees_first(calls):
        growth[name] = sum(count * (lines[callee] + growth[callee]) for callee, count in calls[name].items())
        if growth[name] > MAX_FUNCTION_GROWTH:
            return True
    return sum(growth.values()) > MAX_PROGRAM_GROWTH


def _callees_first(calls: dict[str, Counter[str]]) -> list[str]:
    """Drops from `calls` one call of each cycle, since a recursive call is not inlined."""
    while True:
        try:
            return list(TopologicalSorter(calls).static_order())
        except CycleError as error:
            callee, caller = error.args[1][:2]
            del calls[caller][callee]
