"""Reads a launch from the flags of `clmap features`: `--kernel`, `--global`, `--local` and `--arg`."""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from clmap.analysis.summary import Argument, ImageShape, KernelSummary, LaunchShape, ProgramSummary
from clmap.core.errors import InputError, unknown

_MAX_ITEMS = 2**48


def find_kernel(path: Path, program: ProgramSummary, name: str | None) -> KernelSummary:
    if not program.kernels:
        raise InputError(f"{path}: it has no kernels to launch.")
    if name is None and len(program.kernels) > 1:
        raise InputError(
            f"{path}: say which kernel is launched, with --kernel: {', '.join(program.kernels)}."
        )
    return program.kernels[_named("kernel", name or next(iter(program.kernels)), program.kernels)]


def read_launch(
    kernel: KernelSummary, global_text: str, local_text: str | None, settings: Sequence[str]
) -> LaunchShape:
    global_size = _sizes("--global", global_text)
    local_size = None if local_text is None else _sizes("--local", local_text)
    if local_size and (len(local_size) != len(global_size) or any(map(int.__mod__, global_size, local_size))):
        raise InputError(f"--local {local_text}: it must divide --global {global_text} in each dimension.")
    positions = {argument.name: position for position, argument in enumerate(kernel.arguments)}
    scalars, buffer_bytes, images = {}, {}, {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--arg {setting}: write NAME=VALUE, such as n=1024.")
        position = positions[_named(f"argument of {kernel.name}", name, positions)]
        argument = kernel.arguments[position]
        if argument.kind == "image":
            images[position] = image = _image(argument, text)
            buffer_bytes[position] = image.size_bytes
            continue
        value = _value(argument, text.strip())
        if argument.kind == "value":
            scalars[position] = value
        elif argument.kind != "local":
            buffer_bytes[position] = int(value)
    return LaunchShape(global_size, local_size, scalars, buffer_bytes, sum(buffer_bytes.values()), images)


def _named(kind: str, name: str, choices: Iterable[str]) -> str:
    """C tells `n` from `N`, so another letter case is accepted only where it leaves no doubt."""
    matches = [choice for choice in choices if choice.lower() == name.strip().lower()]
    if name.strip() in matches:
        return name.strip()
    if len(matches) != 1:
        raise unknown(kind, name, choices)
    return matches[0]


def _sizes(flag: str, text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[,x]\s*", text.strip(" ()").rstrip(","))
    sizes = tuple(int(part) if re.fullmatch(r"[0-9]{1,20}", part) else 0 for part in parts)
    if len(sizes) > 3 or not 0 < math.prod(sizes) <= _MAX_ITEMS:
        raise InputError(
            f"{flag} {text}: expected 1 to 3 positive whole numbers, such as 512,512, and 2^48 items at most."
        )
    return sizes


def _image(argument: Argument, text: str) -> ImageShape:
    return ImageShape(*_sizes(f"--arg {argument.name}, an image of", text))


def _value(argument: Argument, text: str) -> float:
    is_buffer = argument.kind in ("global", "constant", "local")
    letter = "Q" if is_buffer else argument.scalar_format
    if letter is None:
        raise InputError(
            f"--arg {argument.name}: only scalars, buffers and images take a value. Leave this one out."
        )
    try:
        value = _number(text)
        struct.pack(f"<{letter}", value)
    except (ValueError, OverflowError, struct.error):
        expected = "the buffer's size in bytes" if is_buffer else f"a value of type {argument.element}"
        raise InputError(f"--arg {argument.name}={text}: expected {expected}.") from None
    return value


def _number(text: str) -> float:
    """As C or Python would write it."""
    if re.fullmatch(r"[+-]?0x[0-9a-f]+[ul]*", text, re.I):
        return int(text.rstrip("uUlL"), 16)
    text = text.rstrip("uUlLfF")
    value = int(text) if text.lstrip("+-").isdigit() else float(text)
    return int(value) if value == int(value) else value
