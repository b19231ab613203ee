"""Lanes: the launches that share a decision, found again by their sizes and steering scalars."""

import hashlib
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from clmap.analysis.summary import KernelSummary, TieKind
from clmap.core.config import HOME
from clmap.core.log import Entry
from clmap.intercept import switch, tally
from clmap.intercept.arguments import Binding
from clmap.policy.route import Route

_NO_SOURCE = "the program came from a binary, IL or linking, or was built before clmap was imported"


class Facts:
    """What is known of one kernel of one program."""

    __slots__ = ("fault", "formats", "identity", "name", "problem", "read_only", "summary")

    def __init__(self, binding: Binding) -> None:
        program, self.name = binding.program, binding.name
        analysed = _NO_SOURCE if program is None else program.recipe.summary
        self.summary: KernelSummary | None = None
        self.problem: str | None = analysed if isinstance(analysed, str) else None
        self.fault: str | None = None
        """Why the kernel is no longer mapped."""
        self.read_only: frozenset[int] = frozenset()
        """Arguments that no driver's version of the kernel writes."""
        self.formats: list[str | None] = [None] * len(binding.values)
        self.identity: tuple[Any, ...] = (self.name, self.problem)
        if program is None or isinstance(analysed, str):
            return
        summary = analysed.kernels.get(self.name)
        if summary is None or len(summary.arguments) != len(binding.values):
            self.problem = "the driver compiled another kernel than the one analysed"
            self.identity = self.name, self.problem
            return
        self.summary = summary
        self.formats = [argument.scalar_format for argument in summary.arguments]
        self.identity = self.name, summary.key, hash(program.recipe.source), program.recipe.options
        if not (analysed.device_macros or program.recipe.has_quotes or summary.immovable):
            self.read_only = read_only_arguments(summary)


def read_only_arguments(summary: KernelSummary) -> frozenset[int]:
    return frozenset(index for index, argument in enumerate(summary.arguments) if argument.read_only)


def facts_of(binding: Binding) -> Facts:
    if binding.facts is None:
        known = {} if binding.program is None else binding.program.facts
        facts = binding.facts = known.get(binding.name) or known.setdefault(binding.name, Facts(binding))
        binding.read_only, binding.formats = facts.read_only, facts.formats
        if facts.summary and any(tie.kind is TieKind.ADDRESS for tie in facts.summary.ties):
            # A later kernel may follow an address that this one has stored.
            switch.flush()
            binding.escape(f"its buffers stay with {binding.name}: {facts.summary.immovable}")
    return binding.facts


class Lane:
    """`left` launches may run at home, and `left_away` elsewhere, before the mapper is asked again."""

    __slots__ = (
        "config",
        "entries",
        "entry",
        "granted",
        "left",
        "left_away",
        "log",
        "place",
        "platform",
        "remember",
        "route",
        "thread",
    )

    def __init__(
        self,
        route: Route,
        remember: Callable[[Entry], None],
        log: Callable[[tuple[Entry, float]], None] | None,
    ) -> None:
        self.route = route
        self.remember = remember
        self.log = log
        self.left = self.left_away = self.granted = self.thread = 0
        self.place = HOME
        self.entry: Entry = None  # type: ignore[assignment]
        self.config: Any = None
        self.platform: Any = None
        self.entries: dict[tuple[Any, ...], Entry] = {}

    @property
    def made(self) -> int:
        return self.granted - self.left - self.left_away

    def settle(self) -> None:
        """Count the launches made since the grant, and withdraw the rest."""
        self.route.launches += self.made
        tally.repeats += self.made
        self.granted = self.left = self.left_away = 0


def unmapped_lane() -> Lane:
    """For launches that are neither decided nor logged."""
    lane = Lane(None, deque(maxlen=0).append, None)  # type: ignore[arg-type]
    lane.left = 1 << 62
    return lane


def bucket(value: float | None) -> tuple[float, float] | None:
    """The range between powers of two that holds a scalar."""
    if value is None:
        return None
    if abs(value) < 1:
        return (0.0, 0.0) if value == 0 else (5e-324, _BELOW_ONE) if value > 0 else (-_BELOW_ONE, -5e-324)
    low = 2.0 ** (math.frexp(value)[1] - 1)
    high = low * (2 * _BELOW_ONE)
    return (low, high) if value > 0 else (-high, -low)


_BELOW_ONE = math.nextafter(1.0, 0.0)


def history_key(summary: KernelSummary | None, *parts: Any) -> str:
    return hashlib.sha256(repr((summary and summary.key, parts)).encode()).hexdigest()[:20]
