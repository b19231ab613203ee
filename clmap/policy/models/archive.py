"""An NPZ file of numeric arrays under a JSON header, read with every shape and value checked."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from clmap.core.errors import InputError
from clmap.core.files import atomic_write, check_format

MAX_BYTES = 256 * 2**20
_LARGEST = 1e16


class Archive:
    def __init__(self, members: zipfile.ZipFile) -> None:
        self._members = members
        self.header: Any = None

    def array(self, name: str, shape: tuple[int | None, ...], kinds: str = "f") -> np.ndarray:
        """None in `shape` allows any length, and `kinds` holds NumPy's letters for the types allowed."""
        if f"{name}.npy" not in self._members.namelist():
            raise ValueError(f"it has no array {name}")
        found = np.lib.format.read_array(io.BytesIO(self._members.read(f"{name}.npy")), allow_pickle=False)
        fits = found.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, found.shape, strict=True)
        )
        if not fits or found.dtype.kind not in kinds:
            raise ValueError(f"its array {name} has the wrong shape or type: {found.shape}, {found.dtype}")
        if found.size and not -_LARGEST < float(found.min()) <= float(found.max()) < _LARGEST:
            raise ValueError(f"its array {name} holds a number that is not finite, or far too large")
        return found


@contextmanager
def reading(path: Path, name: str, version: int) -> Iterator[Archive]:
    """Whatever goes wrong in the block is the file's fault, and becomes one `InputError`."""
    remedy = "Make it again with `clmap train`."
    try:
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    with stream:
        if stream.read(2) != b"PK":
            raise InputError(f"{path}: not a {name} file. `clmap train` makes one.")
        try:
            archive = _open(stream)
        except Exception as error:
            raise InputError(f"{path}: the model is damaged or cut short ({error}). {remedy}") from None
        check_format(path, archive.header, name, version)
        try:
            yield archive
        except Exception as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(f"{path}: the model is damaged ({cause}). {remedy}") from None


def _open(stream: io.BufferedReader) -> Archive:
    members = zipfile.ZipFile(stream)
    if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to over {MAX_BYTES >> 20} MiB")
    archive = Archive(members)
    if "header.npy" in members.namelist():
        archive.header = json.loads(archive.array("header", (None,), "u").tobytes())
    return archive


def write(path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    packed = io.BytesIO()
    np.savez_compressed(packed, **members)
    with atomic_write(path) as stream:
        stream.write(packed.getvalue())
