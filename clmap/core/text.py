"""Text files as people save them: any common encoding, any line ends."""

import codecs
import os
import re
from pathlib import Path

from clmap.core.errors import InputError

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_ZERO_BYTES = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
}
_NOT_TEXT = (
    (b"PK\x03\x04", "a zip archive or a workbook (.xlsx, .ods). Save it as CSV or plain text"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls). Save it as CSV"),
    (b"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (b"\x93NUMPY", "a NumPy array file. Save it as CSV"),
    (b"%PDF-", "a PDF document, not text"),
)
_FENCED = re.compile(r"(\s*)```[\w+-]*[ \t]*(\n.*\n)[ \t]*```\s*", re.DOTALL)


def read_text(path: Path, *, max_bytes: int) -> str:
    """The file's text, with `\\n` for every line end and its lines at their own numbers."""
    data = _read_bytes(path, max_bytes)
    text = _decode(path, data).replace("\r\n", "\n").replace("\r", "\n")
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{path}, line {line}: holds a NUL byte. The file is damaged, or is not text.")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def guess_encoding(path: Path, start: bytes) -> str | None:
    """The encoding that a file's first bytes reveal, if any. Refuses the formats that are not text."""
    for signature, what in _NOT_TEXT:
        if start.startswith(signature):
            raise InputError(f"{path}: this file is {what}.")
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    return _ZERO_BYTES.get(tuple(byte == 0 for byte in start[:4]))  # type: ignore[arg-type]


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with open(path, "rb") as stream:
            # A pipe has no size, so the read is bounded too.
            too_large = os.fstat(stream.fileno()).st_size > max_bytes
            data = bytearray()
            while not too_large and (chunk := stream.read(1 << 20)):
                data += chunk
                too_large = len(data) > max_bytes
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if too_large:
        limit = f"{max_bytes / 2**20:.3g} MiB" if max_bytes >= 2**20 else f"{max_bytes:,} bytes"
        raise InputError(f"{path}: larger than {limit}, the limit for this kind of file.")
    return bytes(data)


def _decode(path: Path, data: bytes) -> str:
    encoding = guess_encoding(path, data)
    try:
        return data.decode(encoding or "utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if encoding:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise InputError(
                f"{path}, line {line}: the file starts as {error.encoding.upper()} text, but this is not "
                f"({error.reason}). Save it again as UTF-8."
            ) from None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return data.decode("latin-1")
