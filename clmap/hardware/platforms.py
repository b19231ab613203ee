"""Opens the platform that a setting names."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clmap.hardware.linux.host import HostPlatform
    from clmap.hardware.simulator.platform import SimulatedPlatform


def open_platform(name: str, *, dry_run: bool = False) -> "HostPlatform | SimulatedPlatform":
    """`host`, `host:FILE.toml`, or the name or path of a description to simulate."""
    kind, _, platform_file = name.strip().partition(":")
    if kind.lower() == "host":
        from clmap.hardware.linux.host import HostPlatform

        return HostPlatform(platform_file or None, dry_run=dry_run)

    from clmap.hardware.description import load_description
    from clmap.hardware.simulator.platform import SimulatedPlatform

    return SimulatedPlatform(load_description(name))
