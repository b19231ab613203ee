"""Constants, as LLVM prints them."""

import re
import struct

from clmap.analysis.ir.module import Value

_NUMBER = re.compile(r"0xH([0-9A-F]{4})|0x([0-9A-F]{1,16})\b|(-?\d+\.\d+e[+-]\d+)")


def lanes_of(value: Value) -> list[float]:
    """The distinct values of a float constant's lanes; none if it is anything else."""
    text = value.text
    if value.type.kind != "float" or any(mark in text for mark in ("%", "@", "undef", "poison")):
        return []
    if text == "zeroinitializer":
        return [0.0]
    return list(dict.fromkeys(_read(*found) for found in _NUMBER.findall(text)))


def integer_lanes_of(value: Value) -> list[int]:
    """As `lanes_of`."""
    if value.type.kind != "int" or any(mark in value.text for mark in ("%", "@", "undef", "poison")):
        return []
    return [int(lane) for lane in re.findall(r"(?<!\w)-?\d+", value.text.replace("zeroinitializer", "0"))]


def _read(half: str, double: str, decimal: str) -> float:
    if decimal:
        return float(decimal)
    return float(struct.unpack(">e" if half else ">d", bytes.fromhex(half or double.zfill(16)))[0])
