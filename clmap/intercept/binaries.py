"""Building a source on a device, with the binary cached on disk where the driver has no cache of its own."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from clmap.core.files import atomic_write, cache_dir
from clmap.intercept import signals
from clmap.intercept.native import cl, raw

_MAX_FILES = 512
_CHECK_BYTES = hashlib.sha256().digest_size


def binary_path(device: Any, source: bytes, options: bytes, headers: Any) -> Path:
    driver = device.name, device.driver_version, device.platform.version
    digest = hashlib.sha256(repr((driver, options, sorted(headers.items()))).encode() + source)
    return cache_dir() / "builds" / f"{digest.hexdigest()[:32]}.v1"


def build(context: Any, device: Any, source: bytes, options: bytes, path: Path) -> Any:
    """Raises pyopencl's error. Afterwards `path` exists, which shows that another build will be quick."""
    binary = _read(path)
    if binary:
        with suppress(cl.Error):
            return _built(raw._Program(context, [device], [binary]), device, options)
    program = from_source(context, device, source, options)
    if binary != b"":
        with suppress(OSError, cl.Error):
            _write(path, b"" if _caches_itself(device) else _binary(program, device))
    return program


def from_source(context: Any, device: Any, source: bytes, options: bytes) -> Any:
    # Latin-1 comments are not UTF-8, and pyopencl takes bytes as they are.
    return _built(raw._Program(context, source), device, options)


def _built(program: Any, device: Any, options: bytes) -> Any:
    # Without -w, some drivers print the count of warnings on the program's stderr.
    with signals.kept():
        program._build(options=options + b" -w", devices=[device])
    return program


def _caches_itself(device: Any) -> bool:
    return any(name in device.platform.name for name in ("Portable Computing Language", "NVIDIA", "Oclgrind"))


def _binary(program: Any, device: Any) -> bytes:
    position = program.get_info(cl.program_info.DEVICES).index(device)
    return bytes(program.get_info(cl.program_info.BINARIES)[position])


def _read(path: Path) -> bytes | None:
    """A driver may crash on a damaged binary, so each file starts with a digest of the rest."""
    try:
        data = path.read_bytes()
        os.utime(path)
    except OSError:
        return None
    binary = data[_CHECK_BYTES:]
    return binary if hashlib.sha256(binary).digest() == data[:_CHECK_BYTES] else None


def _write(path: Path, binary: bytes) -> None:
    with atomic_write(path, durable=False) as stream:
        stream.write(hashlib.sha256(binary).digest() + binary)
    files = list(path.parent.glob("*.v1"))
    if len(files) > _MAX_FILES:
        for old in sorted(files, key=lambda file: file.stat().st_mtime)[: _MAX_FILES // 4]:
            old.unlink()
