"""Everything that goes through llvmlite: checking IR, simplifying it, and printing it in one form."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from clmap.analysis.ir.module import Module
from clmap.analysis.ir.parser import parse
from clmap.analysis.summary import AnalysisError

# Importing llvmlite 0.39 warns, which raises under `-W error`. `catch_warnings` is not safe among threads.
warnings.filterwarnings("ignore", "path is deprecated", DeprecationWarning, r"llvmlite\.")
from llvmlite import binding  # noqa: E402

_MAX_INLINED_INSTRUCTIONS = 200_000


def read(text: str, passes: Sequence[str] = ()) -> Module:
    # A context of its own keeps the program's other uses of llvmlite from renaming our structs.
    with binding.create_context() as context:
        try:
            module = binding.parse_assembly(_acceptable(text), context)
        except RuntimeError as error:
            raise AnalysisError(_first_error(error)) from None
        with module:
            try:
                module.verify()
            except RuntimeError as error:
                raise AnalysisError(_first_error(error)) from None
            if passes:
                _run(module, passes)
            return parse(str(module))


def read_simplified(text: str) -> Module:
    """IR that another compiler made, with helpers inlined and locals in registers."""
    module = read(text)
    steps = [step for function in module.functions.values() for step in function.instructions()]
    if not any(step.opcode == "alloca" or step.detail in module.functions for step in steps):
        return module
    if sum(map(module.inlined_total(lambda step: 1), module.functions)) > _MAX_INLINED_INSTRUCTIONS:
        raise AnalysisError(
            f"with its helpers inlined it has over {_MAX_INLINED_INSTRUCTIONS:,} instructions"
        )
    text = re.sub(
        r"(?m)^(?:attributes|define) .*",
        lambda line: re.sub(r" (?:optnone|noinline)\b(?![.(])", " nounwind", line[0]),
        text,
    )
    text = re.sub(
        r"(?m)^(define .*?\)(?: \w*unnamed_addr)?)((?: #\d+)?(?: align \d+)?(?: !\w+ !\d+)* *\{)",
        r"\1 alwaysinline\2",
        text,
    )
    return read(text, ("always_inliner", "sroa", "simplify_cfg", "dead_code_elimination"))


def _run(module: Any, passes: Sequence[str]) -> None:
    if hasattr(binding, "create_module_pass_manager"):
        # llvmlite before 0.45.
        older = {"simplify_cfg": "cfg_simplification", "always_inliner": "function_inlining"}
        with binding.create_module_pass_manager() as manager:
            for name in passes:
                threshold = [_MAX_INLINED_INSTRUCTIONS] if name == "always_inliner" else []
                getattr(manager, f"add_{older.get(name, name)}_pass")(*threshold)
            manager.run(module)
        return
    binding.initialize_native_target()
    with (
        binding.Target.from_default_triple().create_target_machine() as machine,
        binding.create_pipeline_tuning_options(speed_level=0) as tuning,
        binding.create_pass_builder(machine, tuning) as builder,
        binding.create_new_module_pass_manager() as manager,
    ):
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, builder)


def _acceptable(text: str) -> str:
    # With this flag, LLVM's parser ends the process on IR that does not verify.
    text = text.replace('!"Debug Info Version"', '!"Debug Info"')
    # This one was renamed in LLVM 21.
    text = text.replace("cc: DW_CC_LLVM_OpenCLKernel", "cc: DW_CC_normal")
    # OpenCL lets one kernel call another. LLVM 21 and later want that written another way.
    return text.replace("call spir_kernel ", "call spir_func ")


def _first_error(error: RuntimeError) -> str:
    found = re.search(r"<string>:(\d+):\d+: error: (.*)", str(error))
    reason = f"line {found[1]}: {found[2]}" if found else str(error).strip().partition("\n")[0]
    return f"{reason} (read as the IR of LLVM {binding.llvm_version_info[0]})"
