"""The 20 raw features that the code alone decides."""

from collections import Counter

from clmap.analysis.ir.effects import arithmetic, touches
from clmap.analysis.ir.module import CASTS, FLOAT_BINARY, INT_BINARY, Function, Instruction, Module
from clmap.analysis.work.totals import MAIN_MEMORY


def static_counts(module: Module, kernel: Function, coalesced: int) -> dict[str, float]:
    steps = list(kernel.instructions())
    blocks = list(kernel.blocks.values())
    opcodes = Counter(step.opcode for step in steps)
    edges = sum(len(set(block[-1].labels)) for block in blocks)
    branches = opcodes["br"] + opcodes["switch"]
    conditional = sum(step.opcode in ("br", "switch") and bool(step.operands) for step in steps)
    memory = [touch for step in steps for touch in touches(step)]
    spaces = Counter(touch.space(module, kernel) for touch in memory)
    phi_arguments = sum(len(step.operands) for step in steps if step.opcode == "phi")
    return {
        "avg_BB_preds": edges / len(blocks),
        "avg_BB_succ": edges / len(blocks),
        "num_edges": edges,
        "num_BB": len(blocks),
        "avg_phi_args": phi_arguments / (opcodes["phi"] or 1),
        "BB_with_0_phi": sum(block[0].opcode != "phi" for block in blocks),
        "num_instr": len(steps),
        "num_cond_br": conditional,
        "num_uncond_br": branches - conditional,
        "num_br": branches,
        "num_int_bin_ops": sum(opcodes[name] for name in INT_BINARY),
        "num_bin_ops": sum(opcodes[name] for name in INT_BINARY | FLOAT_BINARY),
        "num_unary_instr": sum(opcodes[name] for name in CASTS | {"fneg", "freeze"}),
        "num_comp": sum(map(_computations, steps)),
        "num_mem": sum(spaces[space] for space in MAIN_MEMORY),
        "num_localmem": spaces["local"],
        "num_load": sum(touch.kind == "load" for touch in memory),
        "num_store": sum(touch.kind == "store" for touch in memory),
        "num_coalesced": coalesced,
        "num_float_inst": sum(map(uses_floats, steps)),
    }


def _computations(step: Instruction) -> int:
    if step.builtin[0] == "multiply_add":
        return 2
    return step.opcode == "fneg" or bool(arithmetic(step)[0])


def uses_floats(step: Instruction) -> bool:
    return step.type.kind == "float" or any(operand.type.kind == "float" for operand in step.operands)
