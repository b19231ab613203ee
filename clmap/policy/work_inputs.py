"""A launch's `Work`, flattened to a fixed set of columns."""

from clmap.analysis.work import Access, Work

_LINE_BYTES = 64

_OPERATIONS = (
    "float",
    "double",
    "integer",
    "float_division",
    "integer_division",
    "transcendental",
    "atomic",
    "barrier",
    "branch",
)
_PATTERNS = tuple(
    f"access_{across}_{along}"
    for across in ("same", "near", "far", "irregular")
    for along in ("once", "same", "near", "far")
)

WORK_TOTALS = (
    "active_items",
    "touched_bytes",
    *(f"ops_{kind}" for kind in _OPERATIONS),
    "local_accesses",
    "private_accesses",
    "global_stores",
    "global_bytes",
    *_PATTERNS,
)
"""Totals over the launch, which its time grows with."""

WORK_INPUTS = (*WORK_TOTALS, "group_items", "imbalance", "vector_width", "uncertain")


def work_inputs(work: Work) -> dict[str, float]:
    columns = dict.fromkeys(WORK_INPUTS, 0.0)
    columns.update({f"ops_{kind}": float(work.operations.get(kind, 0.0)) for kind in _OPERATIONS})
    columns.update(
        active_items=float(work.active_items),
        touched_bytes=float(work.touched_bytes),
        group_items=float(work.group_items or 0),
        imbalance=float(work.imbalance),
        vector_width=float(work.vector_width),
        uncertain=float(work.uncertain),
    )
    for access in work.accesses:
        if access.space in ("local", "private"):
            columns[f"{access.space}_accesses"] += access.count
            continue
        columns[_pattern(access)] += access.count
        columns["global_bytes"] += access.count * access.width_bytes
        if access.kind != "load":
            columns["global_stores"] += access.count
    return columns


def _pattern(access: Access) -> str:
    """How the address moves across neighbouring work-items, and along the innermost loop."""
    across = _distance(access.item_strides[0]) or "irregular"
    along = "once" if access.loop_trips <= 1 else _distance(access.loop_stride) or "far"
    return f"access_{across}_{along}"


def _distance(stride_bytes: float | None) -> str | None:
    if stride_bytes is None:
        return None
    return "same" if stride_bytes == 0 else "near" if abs(stride_bytes) < _LINE_BYTES else "far"
