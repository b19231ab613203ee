"""The built-in workloads, by name."""

import importlib
import pkgutil
from functools import cache

from clmap.core.errors import unknown
from clmap.workloads import programs
from clmap.workloads.workload import Workload


def names() -> tuple[str, ...]:
    return tuple(sorted(_workloads()))


def get(name: str) -> Workload:
    try:
        return _workloads()[name.strip().lower()]
    except KeyError:
        raise unknown("workload", name, names()) from None


@cache
def _workloads() -> dict[str, Workload]:
    found = pkgutil.iter_modules(programs.__path__, f"{programs.__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    return {
        item.name: item for module in modules for item in vars(module).values() if isinstance(item, Workload)
    }
