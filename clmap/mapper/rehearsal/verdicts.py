"""Whether a launch may rely on another device's results, from the proofs and the settings."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from clmap.analysis import cache
from clmap.analysis.summary import Freedom
from clmap.mapper.program import binaries
from clmap.mapper.program.chains import ChainGuard
from clmap.mapper.program.devices import DeviceName, VisibleDevice
from clmap.mapper.program.launches import Launch
from clmap.mapper.program.same_bits import pair_of
from clmap.mapper.rehearsal.proofs import Proof, Proofs, released_key
from clmap.mapper.rehearsal.scripts import Subject


class Verdicts:
    """With `afresh`, as when the user asks for a comparison, no earlier run's pass counts."""

    def __init__(
        self,
        proofs: Proofs,
        chains: ChainGuard,
        environment: dict[str, str],
        is_approximate: Callable[[str], bool],
        *,
        afresh: bool = False,
    ) -> None:
        self.path = proofs.path
        self.is_approximate = is_approximate
        """By a kernel's name."""
        self._proofs, self._chains, self._environment = proofs, chains, environment
        self._steering = repr(binaries.steering(environment))
        self._afresh = afresh
        chains.has_same_bits = lambda launch, device: self._find(launch, device).has_same_bits

    def objection(self, launch: Launch, device: VisibleDevice) -> str | None:
        """A difference that keeps the kernel from the device for good."""
        proof, options = (
            self._find(launch, device),
            launch.build.recipe.options if launch.build.recipe else b"",
        )
        released = self._proofs.find(released_key(launch.kernel.identity, options, launch.home.id, device.id))
        looseness = "" if self.is_approximate(launch.name) else proof.looseness
        return (
            proof.difference
            or released.difference
            or (looseness and f"{looseness}; approximate=True lets it move")
            or None
        )

    def is_proven(self, launch: Launch, device: VisibleDevice, *, repeats: bool) -> bool:
        """`repeats` says whether the route is launched more than once in a run, as far as is known."""
        proof = self._proofs.noted(self._key(launch, device)) if self._afresh else self._find(launch, device)
        is_covered = proof.covers(
            _size_class(launch, device), repeats=repeats and not self.is_approximate(launch.name)
        )
        return is_covered and self.objection(launch, device) is None

    def stored_time(self, launch: Launch, device: VisibleDevice) -> tuple[float, bool] | None:
        """The seconds for a work-item in the last rehearsal, and whether that is only an upper bound."""
        return self._find(launch, device).times.get(_timed_as(launch))

    def subject(self, launch: Launch, device: VisibleDevice) -> Subject:
        freedom = self._chains.freedom(launch, device)
        return Subject(
            self._key(launch, device),
            launch.home.name,
            _size_class(launch, device),
            _timed_as(launch),
            is_inexact=freedom is not None,
            only_fuses=freedom != Freedom.ACCURACY,
            wants_evidence=self._chains.wants_evidence(launch, device),
        )

    def note(self, launch: Launch, device: VisibleDevice, found: Mapping[str, Proof]) -> None:
        if (key := self._key(launch, device)) in found:
            self._proofs.note({key: found[key]})

    def note_failure(self, launch: Launch, device: VisibleDevice) -> None:
        found = {self._key(launch, device): Proof(f"a launch has failed on {device.id} after it had begun")}
        self._proofs.note(found)
        self._proofs.store(found)

    def _find(self, launch: Launch, device: VisibleDevice) -> Proof:
        return self._proofs.find(self._key(launch, device))

    def _key(self, launch: Launch, device: VisibleDevice) -> str:
        """Options such as `-cl-fast-relaxed-math` change the results, but not the analysed code."""
        options = pair_of(launch, device, self._environment).options
        return _key(launch.kernel.identity, options, (launch.home.name, device.name), self._steering)


@lru_cache(1024)
def _key(identity: str, options: str, devices: tuple[DeviceName, DeviceName], steering: str) -> str:
    drivers = [(each.platform, each.name, each.version) for each in devices]
    return cache.digest(identity, options, repr(drivers), steering)[:24]


def _size_class(launch: Launch, device: VisibleDevice) -> str:
    """A driver compiles other code for another local size, and a fault may show only in a large launch.

    A GPU also fails a launch that runs too long, or strays, so there the bounds of loops and buffers count.
    """
    formats: list[object] = [binding.format for binding in launch.memories.values()]
    formats += launch.sizes(exact=False) if device.found.kind != "cpu" else ()
    return cache.digest(
        repr(([size.bit_length() for size in launch.global_size], launch.local_size, formats))
    )[:8]


def _timed_as(launch: Launch) -> str:
    return cache.digest(repr(launch.route_sizes))[:8]
