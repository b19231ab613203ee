"""LLVM's types, with the sizes that SPIR gives them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 128, "fp128": 128}
_WORD = re.compile(r"target\([^)]*\)|[%\w.$-]+")
_PLAIN = re.compile(r"(?:i\d+|float|double|ptr(?: addrspace\(\d\))?)(?=$| (?!addrspace))")
_COUNT = re.compile(r"(\d+) x ")
_SPACE = re.compile(r" addrspace\((\d+)\)")
_STAR = re.compile(r"(?: addrspace\((\d+)\))?\*")

SPIR_SPACES = {1: "global", 2: "constant", 3: "local", 4: "generic"}
GPU_SPACES = {0: "generic", 1: "global", 3: "local", 4: "constant"}


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    """`int`, `float`, `pointer`, `array`, `struct` or `other`. A vector has the kind of its lanes."""
    bits: int = 0
    lanes: int = 1
    size: int = 0
    align: int = 1
    space: str = ""
    members: tuple["Type", ...] = ()
    offsets: tuple[int, ...] = ()

    def holds(self, kind: str) -> bool:
        return self.kind == kind or any(member.holds(kind) for member in self.members)


OTHER = Type("other")


class Types:
    """Reads the types of one module, with typed pointers (LLVM 14) or opaque ones."""

    def __init__(self, named: Mapping[str, str], spaces: Mapping[int, str]) -> None:
        self._named = dict(named)
        self._spaces = spaces
        self._known: dict[str, Type] = {}

    def read(self, text: str, at: int = 0) -> tuple[Type, int]:
        """The type that starts at `at`, and where it ends."""
        plain = _PLAIN.match(text, at)
        if plain and plain[0] in self._known:
            return self._known[plain[0]], plain.end()
        found, at = self._without_stars(text, at)
        while star := _STAR.match(text, at):
            found, at = self.pointer(int(star[1] or 0)), star.end()
        if plain:
            self._known[plain[0]] = found
        return found, at

    def pointer(self, space: int) -> Type:
        key = f"*{space}"
        if key not in self._known:
            self._known[key] = Type("pointer", 64, 1, 8, 8, self._spaces.get(space, "private"))
        return self._known[key]

    def _without_stars(self, text: str, at: int) -> tuple[Type, int]:
        if text.startswith(("{", "<{"), at):
            return self._struct(text, at)
        if count := text[at] in "<[" and _COUNT.match(text, at + 1):
            member, end = self.read(text, count.end())
            return (_vector if text[at] == "<" else _array)(member, int(count[1])), end + 1
        word = _WORD.match(text, at)
        if word is None:
            raise ValueError(f"expected a type at {text[at : at + 40]!r}")
        if word[0] == "ptr":
            space = _SPACE.match(text, word.end())
            return self.pointer(int(space[1]) if space else 0), (space or word).end()
        if word[0] not in self._known:
            # A struct may point to itself.
            self._known[word[0]] = OTHER
            self._known[word[0]] = self._simple(word[0])
        return self._known[word[0]], word.end()

    def _simple(self, word: str) -> Type:
        if word in self._named:
            return self.read(self._named[word])[0]
        if word in _FLOAT_BITS:
            kind, bits = "float", _FLOAT_BITS[word]
        elif word[0] == "i" and word[1:].isdigit():
            kind, bits = "int", int(word[1:])
        else:
            return OTHER
        size = _power_of_two((bits + 7) // 8)
        return Type(kind, bits, 1, size, size)

    def _struct(self, text: str, at: int) -> tuple[Type, int]:
        packed = text[at] == "<"
        at += 1 + packed
        members, offsets, size, align = [], [], 0, 1
        while text[at] != "}":
            if text[at] in ", ":
                at += 1
                continue
            member, at = self.read(text, at)
            if not packed:
                size += -size % member.align
                align = max(align, member.align)
            members.append(member)
            offsets.append(size)
            size += member.size
        size += -size % align
        return Type("struct", 0, 1, size, align, "", tuple(members), tuple(offsets)), at + 1 + packed


def _vector(lane: Type, lanes: int) -> Type:
    size = _power_of_two(lane.size * lanes)
    return Type(lane.kind, lane.bits, lanes, size, size, lane.space, (lane,))


def _array(member: Type, count: int) -> Type:
    return Type("array", 0, 1, member.size * count, member.align, "", (member,))


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
