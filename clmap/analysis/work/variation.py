"""How expressions change along one variable: an address's stride, and where conditions flip."""

from clmap.analysis.work.expressions import COMPARISONS, LOGIC, ONE, ZERO, Expressions

_PIECEWISE = ("min", "max", "select")
_MAX_CUTS = 12
_MAX_PIECES = 4


def slope(table: Expressions, expression: int, variable: int) -> int | None:
    """How much an expression grows when a variable grows by one. Clamping at an edge is overlooked."""
    if not table.depends(expression, variable):
        return ZERO
    operation, operands, _ = table.nodes[expression]
    if operation == "variable":
        return ONE
    if operation == "polynomial":
        total = ZERO
        for product, factor in table.terms(expression).items():
            varying = [atom for atom in product if table.depends(atom, variable)]
            inner = slope(table, varying[0], variable) if len(varying) == 1 else None if varying else ZERO
            if inner is None:
                return None
            others = table.polynomial({tuple(atom for atom in product if atom not in varying): factor})
            total = table.add(total, table.multiply(inner, others))
        return total
    if operation not in _PIECEWISE:
        return None
    if operation == "select" and table.opaque[operands[0]] and table.depends(operands[0], variable):
        return None
    sides = {slope(table, side, variable) for side in operands[-2:]}
    if len(sides) == 2 and (operation != "select" or table.depends(operands[0], variable)):
        sides.discard(ZERO)
    return sides.pop() if len(sides) == 1 else None


def describe_axis(
    table: Expressions, variable: int, later: list[int], control: list[int]
) -> tuple[str, list[tuple[int, int]]]:
    """A shape, and lines (slope, offset) at whose roots some condition in `control` flips.

    The shape is `flat` if nothing changes between those cuts, `smooth` if counts change steadily, and
    otherwise `rough`. The cuts are for the first value of each of the `later` variables.
    """
    shapes = {"flat"}
    cuts: dict[tuple[int, int], None] = {}
    at_start, done = dict.fromkeys(later, ZERO), dict[int, int]()
    for node in control:
        operation, operands, _ = table.nodes[node]
        if not table.depends(node, variable) or operation in (*LOGIC, "variable", "polynomial"):
            continue
        if operation in COMPARISONS:
            tested = operands[0]
        elif operation in ("min", "max"):
            tested = table.subtract(*operands)
        elif operation.startswith("while_"):
            tested = operands[1]
        else:
            shapes.add("smooth" if operation == "select" else "rough")
            continue
        if operation not in COMPARISONS or table.masks[node] & table.mask(later):
            shapes.add("smooth")
        for piece in _pieces(table, tested, variable):
            line = _line(table, piece, variable)
            if line is None:
                shapes.add("smooth" if _bends_only(table, piece, variable) else "rough")
            elif line[0] != ZERO:
                cuts[table.substitute(line[0], at_start, done), table.substitute(line[1], at_start, done)] = (
                    None
                )
    if len(cuts) > _MAX_CUTS:
        shapes.add("smooth")
    return next(shape for shape in ("rough", "smooth", "flat") if shape in shapes), list(cuts)[:_MAX_CUTS]


def _pieces(table: Expressions, expression: int, variable: int) -> list[int]:
    """The forms that an expression takes on each side of the minima, maxima and selects in it."""
    finished: list[int] = []
    pending = [expression]
    while pending and len(finished) + len(pending) <= _MAX_PIECES:
        piece = pending.pop()
        bends = [atom for atom in _varying(table, piece, variable) if table.nodes[atom][0] in _PIECEWISE]
        if bends:
            pending += [table.substitute(piece, {bends[0]: side}) for side in table.nodes[bends[0]][1][-2:]]
        else:
            finished.append(piece)
    return finished + pending


def _line(table: Expressions, expression: int, variable: int) -> tuple[int, int] | None:
    """`i / w < h` flips where `i - w * h` is 0, though it is no line itself."""
    varying = _varying(table, expression, variable)
    operation, operands, _ = table.nodes[varying[0] if len(varying) == 1 else ZERO]
    if operation in ("divide", "shift") and not table.depends(operands[1], variable):
        factor = table.terms(expression).get((varying[0],), 0)
        rest = table.add(expression, varying[0], -factor)
        if not table.depends(rest, variable):
            divisor = (
                operands[1] if operation == "divide" else table.node("power", table.constant(2), operands[1])
            )
            expression = table.add(table.multiply(rest, divisor), operands[0], factor)
    return table.linear(expression, variable)


def _bends_only(table: Expressions, expression: int, variable: int) -> bool:
    operations = [table.nodes[atom][0] for atom in _varying(table, expression, variable)]
    return all(name in (*_PIECEWISE, "variable") or name.startswith("while_") for name in operations)


def _varying(table: Expressions, expression: int, variable: int) -> list[int]:
    return sorted({a for product in table.terms(expression) for a in product if table.depends(a, variable)})
