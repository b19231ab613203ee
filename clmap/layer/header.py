"""Writes `messages.h`, the C side of `messages.py`."""

import re
import struct
from collections.abc import Iterator
from typing import Any, get_type_hints

from clmap.layer import messages

_C_TYPES = {"B": "uint8_t", "H": "uint16_t", "I": "uint32_t", "Q": "uint64_t", "q": "int64_t", "f": "float"}
_CONSTANTS = ("VERSION", "MAX_PACKET_BYTES", "MAX_DEVICES", "MAX_SITES", "RING_ENTRIES", "MASK_BYTES")


def header_text() -> str:
    opening = ["// Made from messages.py by the build.", "#pragma once", "#include <stdint.h>", ""]
    return "\n".join([*opening, *_constants(), *_records(), *_shared_memory(), ""])


def _snake(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def _constants() -> Iterator[str]:
    for name in _CONSTANTS:
        yield f"#define {name} {getattr(messages, name)}U"
    yield f"#define DEVICE_QUERIES {', '.join(map(hex, messages.DEVICE_QUERIES.values()))}"
    for enum in messages.ENUMS:
        name = _snake(enum.__name__)
        members = ", ".join(f"{name.upper()}_{member.name} = {member.value}" for member in enum)
        yield f"enum {name} {{ {members} }};"


def _records() -> Iterator[str]:
    """Each record is a struct whose first member is its kind. Its layout has a letter for each field."""
    yield "struct bytes { const void *data; _Alignas(8) uint64_t size; };"
    records: tuple[Any, ...] = messages.RECORDS
    layouts = []
    for record in records:
        types = get_type_hints(record)
        fields = "".join(
            f" {'struct bytes' if kind is bytes else 'int64_t'} {name};" for name, kind in types.items()
        )
        yield f"struct {_snake(record.__name__)}_message {{ int64_t message;{fields} }};"
        layouts.append("".join("b" if kind is bytes else "n" for kind in types.values()))
    kinds = ", ".join(f"MESSAGE_{_snake(record.__name__).upper()}" for record in records)
    yield f"enum {{ {kinds}, MESSAGE_KINDS, FIRST_ORDER = {len(messages.FROM_LAYER)} }};"
    yield "#define MESSAGE_LAYOUTS " + ", ".join(f'"{layout}"' for layout in layouts)
    orders = (_snake(record.__name__) for record in messages.FROM_MAPPER)
    yield f"union order {{ int64_t message;{''.join(f' struct {n}_message {n};' for n in orders)} }};"


def _shared_memory() -> Iterator[str]:
    yield "struct ring_entry {"
    for name, letter in messages.ENTRY_FIELDS.items():
        yield f"    {'_Atomic ' if name == 'lap' else ''}{_C_TYPES[letter]} {name};"
    yield "};"
    yield "struct shared {"
    end = 0
    for name, (offset, letter) in messages.SHARED_WORDS.items():
        if offset > end:
            yield f"    char before_{name}[{offset - end}];"
        yield f"    _Atomic {_C_TYPES[letter]} {name};"
        end = offset + struct.calcsize(letter)
    yield f"    char before_ring[{messages.RING_OFFSET - end}];"
    yield "    struct ring_entry ring[RING_ENTRIES];"
    yield "};"
