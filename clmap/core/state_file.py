"""A JSON file of what earlier runs have learned, which several processes add to."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from clmap.core.errors import InputError, warn_once
from clmap.core.files import atomic_write, check_format, take_lock

DAMAGE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
"""What parsing raises where the JSON does not have the shape that was written."""
_LOCK_PATIENCE_S = 2.0

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class StateFile:
    path: Path
    format: str
    version: int
    max_bytes: int

    def read(self, parse: Callable[[Any], _T], empty: _T) -> _T | None:
        """`empty` if it is missing or damaged. None for a later release's file, which must be left alone."""
        data: Any = None
        try:
            with self.path.open("rb") as stream:
                data = json.loads(stream.read(self.max_bytes))
            check_format(self.path, data, self.format, self.version)
            return parse(data)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            warn_once(f"{self.path}: {error.strerror}. What earlier runs learned is not used.")
        except (InputError, RecursionError, *DAMAGE) as error:
            version = data.get("version") if isinstance(data, dict) else None
            if isinstance(version, int) and version > self.version:
                warn_once(str(error))
                return None
            warn_once(f"{self.path} is damaged, and is started afresh.")
        return empty

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For reading, merging and writing. Raises `OSError` if that cannot be done."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("a") as lock:
            take_lock(lock.fileno(), _LOCK_PATIENCE_S)
            yield

    def write(self, tables: Mapping[str, Any]) -> None:
        with atomic_write(self.path, durable=False) as stream:
            stream.write(json.dumps({"format": self.format, "version": self.version, **tables}).encode())
