"""Puts together all that is known about each kernel of a module."""

import re
from dataclasses import replace

from clmap.analysis.cache import digest
from clmap.analysis.features.counts import static_counts
from clmap.analysis.inexact.bounds import Bounds
from clmap.analysis.inexact.flows import follow_inexact
from clmap.analysis.inexact.operands import Operands
from clmap.analysis.ir.module import Function, Module
from clmap.analysis.ir.parser import source_name
from clmap.analysis.safety import contents, pixels, proofs
from clmap.analysis.safety.counters import only_becomes_float
from clmap.analysis.safety.images import image_parameters
from clmap.analysis.safety.overwrites import overwritten_bytes_per_item
from clmap.analysis.safety.ties import find_ties
from clmap.analysis.summary import Argument, KernelSummary
from clmap.analysis.work.planner import plan_kernel

_FORMATS = {
    "char": "b",
    "uchar": "B",
    "short": "h",
    "ushort": "H",
    "int": "i",
    "uint": "I",
    "long": "q",
    "ulong": "Q",
    "half": "e",
    "float": "f",
    "double": "d",
}
_BY_WIDTH = {
    **{("int", bits): name for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))},
    **{("float", bits): name for bits, name in ((16, "half"), (32, "float"), (64, "double"))},
}


def summarise_kernels(unoptimised: Module, optimised: Module) -> dict[str, KernelSummary]:
    kernels = [
        _summarise(unoptimised, optimised, name)
        for name, function in optimised.functions.items()
        if function.is_kernel
    ]
    return {kernel.name: kernel for kernel in kernels}


def kernel_keys(unoptimised: Module) -> dict[str, str]:
    kernels = [function for function in unoptimised.functions.values() if function.is_kernel]
    return {source_name(kernel.name): _key(unoptimised, unoptimised.reachable(kernel)) for kernel in kernels}


def _summarise(unoptimised: Module, optimised: Module, name: str) -> KernelSummary:
    kernel = optimised.functions[name]
    functions = unoptimised.reachable(unoptimised.functions[name])
    read_only = proofs.read_only_arguments(unoptimised, functions)
    uses_floats = bool(proofs.float_widths(functions))
    at_own_id = pixels.images_at_own_id(kernel)
    reaches = pixels.reaches(kernel)
    plain_samplers = pixels.needs_plain_samplers(optimised.reachable(kernel))
    declared = [_argument(kernel, at, at in read_only) for at in range(len(kernel.parameters))]
    layouts = [
        contents.layout(functions[0], parameter, argument.element)
        for parameter, argument in zip(functions[0].parameters, declared, strict=True)
    ]
    flows, discontinuities = follow_inexact(optimised, kernel, declared, layouts)
    divisors = Operands(kernel, Bounds(kernel)).divisors()
    arguments = tuple(
        replace(
            argument,
            overwritten_bytes_per_item=overwritten_bytes_per_item(functions[0], functions[0].parameters[at]),
            layout=layouts[at] if uses_floats else "B",
            must_cover_launch=parameter.text in at_own_id,
            reach=reaches.get(parameter.text, ""),
            must_be_plain=plain_samplers and argument.kind == "sampler",
            flow=flows[at],
            only_becomes_float=only_becomes_float(kernel, parameter),
            is_divisor=parameter.text in divisors,
        )
        for at, (parameter, argument) in enumerate(zip(kernel.parameters, declared, strict=True))
    )
    planned = plan_kernel(optimised, kernel)
    return KernelSummary(
        name=source_name(name),
        key=_key(unoptimised, functions),
        arguments=arguments,
        counts=static_counts(optimised, kernel, planned.coalesced),
        steering=planned.steering,
        uses_floats=uses_floats,
        extensions=proofs.extensions(unoptimised, functions),
        depends_on_groups=proofs.depends_on_groups(unoptimised, functions),
        ties=find_ties(unoptimised, optimised, name, planned.walk),
        reads_grid=proofs.reads_grid(unoptimised, functions),
        work_plan=planned.data,
        required_local_size=proofs.required_local_size(kernel),
        discontinuities=discontinuities,
    )


def _key(module: Module, functions: list[Function]) -> str:
    """Leaves out the numbers of attributes and metadata, which change with the program's other kernels."""
    code = [
        f"{function.name} {function.parameters!r} {function.by_value!r} {function.metadata!r}"
        for function in functions
    ]
    code += [function.text for function in functions]
    code += [module.variables[name].text for name in proofs.variables_used(module, functions)]
    structs = set()
    for text in code:
        for name in re.findall(r"%[\w.$-]+", text):
            if name in module.structs and name not in structs:
                structs.add(name)
                code.append(module.structs[name])
    return digest(*(re.sub(r'("[^"]*")| [#!]\d+', r"\1", text) for text in code))[:32]


def _argument(kernel: Function, position: int, read_only: bool) -> Argument:
    def noted(key: str) -> str:
        values = kernel.metadata.get(f"kernel_arg_{key}", ())
        return values[position] if position < len(values) else ""

    parameter = kernel.parameters[position]
    name = noted("name") or source_name(parameter.text)
    declared = noted("base_type")
    scalar = re.match(
        r"(u?(?:char|short|int|long)|half|float|double)\d*(?!\w)", declared.removeprefix("signed ")
    )
    element = scalar[1] if scalar else ""
    if image := image_parameters(kernel).get(position):
        return Argument(name, "image", None, "", image[1] == "read_only")
    if declared == "sampler_t":
        return Argument(name, "sampler", None, "", False)
    if "pipe" in noted("type_qual") or declared in ("queue_t", "clk_event_t"):
        return Argument(name, "other", None, "", False)
    if position in kernel.by_value:
        return Argument(name, "value", None, "", False)
    if parameter.type.space in ("global", "constant", "local"):
        return Argument(name, parameter.type.space, None, element, read_only)
    if parameter.type.kind not in ("int", "float"):
        return Argument(name, "other", None, "", False)
    element = element or _BY_WIDTH.get((parameter.type.kind, parameter.type.bits), "")
    return Argument(
        name, "value", _FORMATS.get(element) if parameter.type.lanes == 1 else None, element, False
    )
