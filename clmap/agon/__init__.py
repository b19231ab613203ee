"""Agon: assigns workloads to cores, with a learned arbiter among six schedulers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clmap.agon.api import Schedule, schedule

__all__ = ["Schedule", "schedule"]


def __getattr__(name: str) -> Any:
    # Imported late, so that planning a batch loads no network.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from clmap.agon import api

    return getattr(api, name)
