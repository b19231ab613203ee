"""The features of the paper's Tables 2, 3 and 5."""

import math
from collections.abc import Mapping

from clmap.analysis.summary import KernelSummary, LaunchShape

RAW_FEATURES = (
    "avg_BB_preds",
    "avg_BB_succ",
    "num_edges",
    "num_BB",
    "avg_phi_args",
    "BB_with_0_phi",
    "num_instr",
    "num_cond_br",
    "num_uncond_br",
    "num_br",
    "num_int_bin_ops",
    "num_bin_ops",
    "num_unary_instr",
    "num_comp",
    "num_mem",
    "num_localmem",
    "num_load",
    "num_store",
    "num_coalesced",
    "avg_work_size",
    "transfer_size",
    "num_float_inst",
)
COMBINED_FEATURES = (
    "mem_by_work",
    "comm_comp_ratio",
    "comp_mem_ratio",
    "perc_coal_mem_acc",
    "mem_acc_per_instr",
    "transfer_work_ratio",
)
FEATURES = RAW_FEATURES + COMBINED_FEATURES
PAPER_NINE = (*COMBINED_FEATURES, "avg_BB_preds", "num_edges", "transfer_size")


def launch_features(kernel: KernelSummary, shape: LaunchShape) -> dict[str, float]:
    """All 28, in the order of `FEATURES`."""
    values = {
        **kernel.counts,
        "avg_work_size": math.prod(shape.global_size),
        "transfer_size": shape.transfer_bytes,
    }
    raw = {name: float(values[name]) for name in RAW_FEATURES}
    return raw | combine(raw)


def combine(raw: Mapping[str, float]) -> dict[str, float]:
    """The six combined features. A denominator of zero counts as one."""
    memory, compute, items = raw["num_mem"], raw["num_comp"], raw["avg_work_size"]
    return {
        "mem_by_work": (raw["num_localmem"] + memory) * items,
        "comm_comp_ratio": raw["transfer_size"] / (memory + compute or 1),
        "comp_mem_ratio": compute / (memory or 1),
        "perc_coal_mem_acc": raw["num_coalesced"] / (memory or 1),
        "mem_acc_per_instr": (raw["num_load"] + raw["num_store"]) / (raw["num_instr"] or 1),
        "transfer_work_ratio": raw["transfer_size"] / (items or 1),
    }
