"""Refuses an output now, rather than after the work that was to fill it."""

import os
from collections.abc import Iterable
from pathlib import Path

from clmap.core.errors import InputError
from clmap.core.files import refuse_overwrite


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    refuse_overwrite(path, inputs)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file for the output.")
    if path.exists() and not path.is_file():
        return  # A pipe or /dev/null is written to where it is.
    nearest = next(folder for folder in Path(os.path.realpath(path)).parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path}: cannot be written, as {nearest} is not a writable folder.")
