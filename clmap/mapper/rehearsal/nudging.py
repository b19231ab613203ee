"""Variations of a launch that show how much its results depend on what devices are free to round."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from clmap.mapper.rehearsal.comparing import GAIN, columns

_INPUT_NUDGES = 3
_LIBRARY_NUDGES = 3
_LIBRARY_CALL = re.compile(
    rb"(?<!define )\b((?:native_|half_|fast_)?(?:a?(?:sin|cos|tan)(?:h|pi)?|atan2(?:pi)?|sincos"
    rb"|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow[nr]?|r?sqrt|cbrt|rootn|erfc?|[lt]gamma|hypot|divide|recip"
    rb"|length|distance|normalize|read_imagef))\s*\("
)
_NUDGED_CALL = """
#define CLMAP_NUDGED(n, f, ...) clmap_nudged(f(__VA_ARGS__), n)
#define CLMAP_TYPE(T, S, part) T __attribute__((overloadable)) clmap_nudged(T x, int n) \\
    {{ return x - x * (S)part * fabs(sin(x * (S)12345 + (S)n)); }}
#define CLMAP_TYPES(S, part) CLMAP_TYPE(S, S, part) CLMAP_TYPE(S##2, S, part) CLMAP_TYPE(S##3, S, part) \\
    CLMAP_TYPE(S##4, S, part) CLMAP_TYPE(S##8, S, part) CLMAP_TYPE(S##16, S, part)
CLMAP_TYPES(float, {f}f)
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
CLMAP_TYPES(double, {d})
#endif
"""


class Nudge(NamedTuple):
    parts: Mapping[str, float]
    """By type of float: the most that one is moved by."""
    random: np.random.Generator
    source: bytes = b""

    def apply(self, contents: memoryview, layout: str) -> None:
        """Floats move towards zero, so that one which leads to an index stays in range."""
        for column in columns(len(contents), layout):
            if column.letter in self.parts:
                values = column.read(contents)
                factors = 1 - self.parts[column.letter] * self.random.random(len(values))
                with np.errstate(all="ignore"):
                    column.write(contents, (values * factors).astype(values.dtype))

    def value(self, data: bytes, letter: str) -> bytes:
        self.apply(memoryview(contents := bytearray(data)), letter if letter in self.parts else "B")
        return bytes(contents)


def nudges(source: bytes, tolerances: Mapping[str, float]) -> Iterator[Nudge]:
    """The later ones nudge what library functions return too.

    That takes a build, but a kernel may have no other floats to begin from.
    """
    parts = {letter: GAIN * tolerance for letter, tolerance in tolerances.items()}
    for seed in range(_INPUT_NUDGES + _LIBRARY_NUDGES * bool(_LIBRARY_CALL.search(source))):
        nudged = _with_nudged_calls(source, seed, parts) if seed >= _INPUT_NUDGES else source
        yield Nudge(parts, np.random.default_rng(seed), nudged)


def unfused(source: bytes) -> bytes:
    return _after(b"#pragma OPENCL FP_CONTRACT OFF\n", source)


def _with_nudged_calls(source: bytes, seed: int, parts: Mapping[str, float]) -> bytes:
    """Each call has a number of its own, so that two with the same result are nudged apart."""
    numbers = count(seed, _INPUT_NUDGES + _LIBRARY_NUDGES + 1)
    calls = _LIBRARY_CALL.sub(lambda call: b"CLMAP_NUDGED(%d, %b, " % (next(numbers), call[1]), source)
    return _after(_NUDGED_CALL.format(**parts).encode(), calls)


def _after(lines: bytes, source: bytes) -> bytes:
    return lines + b"#line 1\n" + source.removeprefix(b"\xef\xbb\xbf")
