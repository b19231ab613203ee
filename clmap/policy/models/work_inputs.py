"""A launch's `Work`, flattened to a fixed set of columns."""

from clmap.analysis.work.locality import GROUP_ITEMS
from clmap.analysis.work.totals import OPERATION_KINDS, MemoryAccess, Work
from clmap.policy.models.reuse_inputs import LINE_BYTES, REUSE_INPUTS, reuse_inputs

WORK_TOTALS = (
    "items",
    *(f"ops_{kind}" for kind in OPERATION_KINDS),
    "vector_instructions",
    "accesses",
    "local_accesses",
    "global_bytes",
    *REUSE_INPUTS,
)
"""Totals over the launch, which its time grows with."""

ACCESS_SHARES = (
    *(f"across_{kind}" for kind in ("same", "near", "far", "irregular")),
    *(f"along_{kind}" for kind in ("once", "same", "near", "far", "irregular")),
)
"""Shares of the accesses by how a global address moves across work-items, and along the innermost loop."""

_MIX = {
    "accesses_per_mille": ("accesses",),
    "slow_ops_per_mille": ("ops_transcendental", "ops_float_division", "ops_integer_division"),
    "serial_misses_per_mille": ("serial_jumps_beyond_64k",),
    "lockstep_misses_per_mille": ("lockstep_steps_beyond_64k", "lockstep_jumps_beyond_64k"),
}
WORK_SUMMARY = ("operations", *_MIX)
"""All operations and accesses, and how many in a thousand are of a few costly kinds."""

WORK_INPUTS = (
    *WORK_TOTALS,
    *WORK_SUMMARY,
    *ACCESS_SHARES,
    "active_items",
    "group_items",
    "group_share",
    "item_share",
    "imbalance",
    "touched_bytes",
    "vector_width",
    "uncertain",
)


def work_inputs(work: Work) -> dict[str, float]:
    active = max(1.0, work.active_items)
    group = max(1.0, min(work.group_items or GROUP_ITEMS, active))
    operations = {f"ops_{kind}": float(work.operations.get(kind, 0.0)) for kind in OPERATION_KINDS}
    columns = dict.fromkeys(WORK_INPUTS, 0.0) | operations | reuse_inputs(work, group)
    columns.update(
        items=float(work.items),
        vector_instructions=(operations["ops_float"] + operations["ops_integer"])
        / max(1.0, work.vector_width),
        accesses=float(sum(access.count for access in work.accesses)),
        active_items=float(work.active_items),
        group_items=float(work.group_items or 0),
        group_share=group / active,
        item_share=min(1.0, work.imbalance / active),
        imbalance=float(work.imbalance),
        touched_bytes=float(work.touched_bytes),
        vector_width=float(work.vector_width),
        uncertain=float(work.uncertain),
    )
    for access in work.accesses:
        if access.space == "local":
            columns["local_accesses"] += access.count
        elif access.space != "private" and access.count > 0:
            columns["global_bytes"] += access.count * access.width_bytes
            for name in _patterns(access):
                columns[name] += access.count / columns["accesses"]
    columns["operations"] = total = sum(operations.values()) + columns["accesses"]
    for name, parts in _MIX.items():
        columns[name] = 1000 * sum(columns[part] for part in parts) / max(1.0, total)
    return columns


def _patterns(access: MemoryAccess) -> tuple[str, str]:
    along = "once" if access.loop_trips <= 1 else _distance(access.loop_stride)
    return f"across_{_distance(access.item_strides[0])}", f"along_{along}"


def _distance(stride_bytes: float | None) -> str:
    if stride_bytes is None:
        return "irregular"
    return "same" if stride_bytes == 0 else "near" if abs(stride_bytes) < LINE_BYTES else "far"
