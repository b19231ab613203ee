"""Closed forms for what a loop carries from turn to turn, and for how many turns it makes."""

from clmap.analysis.work.expressions import ENDLESS, ONE, ZERO, Expressions


def solve_carried(table: Expressions, turn: int, phis: dict[int, tuple[int, int]]) -> dict[int, int]:
    """Each carried variable as a function of `turn`, given its first value and its next one."""
    solved: dict[int, int] = {}
    pending = dict(phis)
    while pending:
        waiting = table.mask(pending)
        ready = [
            phi for phi, (_, later) in pending.items() if not table.masks[later] & waiting & ~table.masks[phi]
        ]
        if not ready:
            break
        for phi in ready:
            first, later = pending.pop(phi)
            solved[phi] = _solve(table, turn, phi, first, table.substitute(later, solved))
    # The rest feed each other, as the bounds of a binary search do.
    inputs = table.mask(table.substitute(value, solved) for pair in pending.values() for value in pair)
    variables = table.variables(inputs & ~table.mask(pending))
    return solved | {phi: table.unknown(turn, *variables) for phi in pending}


def _solve(table: Expressions, turn: int, phi: int, first: int, later: int) -> int:
    if not table.depends(later, phi):
        earlier = table.substitute(later, {turn: table.subtract(turn, ONE)})
        if table.substitute(earlier, {turn: ZERO}) == first:
            return earlier
        return table.select(table.apply("zero", turn), first, earlier)
    step = table.subtract(later, phi)
    if not table.depends(step, phi):
        if not table.depends(step, turn):
            return table.add(first, table.multiply(step, turn))
        return table.add(first, _running_sum(table, turn, step))
    if table.depends(later, turn) or table.opaque[later]:
        return table.unknown(turn, first, *table.variables(table.masks[later] & ~table.masks[phi]))
    line = table.linear(later, phi)
    if line is not None and line[1] == ZERO:
        return table.multiply(first, table.node("power", line[0], turn))
    operation, operands, _ = table.nodes[later]
    if operation in ("shift", "divide") and operands[0] == phi and not table.depends(operands[1], phi):
        by = operands[1]
        return table.node(
            operation,
            first,
            table.multiply(by, turn) if operation == "shift" else table.node("power", by, turn),
        )
    return table.node("repeat", phi, later, first, turn)


def _running_sum(table: Expressions, turn: int, step: int) -> int:
    line = table.linear(step, turn)
    if line is None:
        return table.unknown(turn, step)
    triangle = table.node("shift", table.multiply(turn, table.subtract(turn, ONE)), ONE)
    return table.add(table.multiply(line[0], triangle), table.multiply(line[1], turn))


def last_turn(table: Expressions, turn: int, stays: int) -> int:
    """The first turn, counted from 0, on which `stays` is false."""
    limits, rest = [], []
    for factor in table.factors(stays):
        limit = _linear_limit(table, turn, factor)
        if limit is None:
            rest.append(factor)
        else:
            limits.append(limit)
    last = limits.pop() if limits else table.constant(ENDLESS)
    for limit in limits:
        last = table.node("min", last, limit)
    return table.node("search", turn, table.all(*rest), last) if rest else last


def _linear_limit(table: Expressions, turn: int, condition: int) -> int | None:
    operation, operands, _ = table.nodes[condition]
    if operation == "not":
        inner, operands, _ = table.nodes[operands[0]]
        operation = {"negative": "non_negative", "non_negative": "negative", "zero": "nonzero"}.get(inner, "")
    line = table.linear(operands[0], turn) if operation in ("negative", "non_negative", "nonzero") else None
    return None if line is None else table.node(f"while_{operation}", *line)
