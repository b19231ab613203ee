"""The files that a build read, and those that it would have read had they been there."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from clmap.analysis.cache import fingerprint, read_header
from clmap.analysis.compile.frontend import Compiled
from clmap.analysis.compile.options import Options
from clmap.analysis.safety.macros import included_names


@dataclass(frozen=True, slots=True)
class Headers:
    texts: list[bytes]
    read: dict[str, str]
    """The SHA-256 of each header, by absolute path."""
    watched: dict[str, str | None]
    """The same for every path at which a header might be found; None where there is no file."""
    ambiguous: str | None
    """A name for which the current folder and an `-I` folder hold different files."""


def survey_headers(source: bytes, compiled: Compiled, options: Options, cwd: Path) -> Headers:
    paths = [path for path in compiled.headers if not path.endswith("/opencl-c-base.h")]
    contents = {os.path.join(cwd, path): read_header(os.path.join(cwd, path)) for path in paths}
    texts = [content or b"" for content in contents.values()]
    folders = {".", *options.folders, *map(os.path.dirname, paths)}
    names = {*options.forced_headers, *re.findall(r"'(.*)' file not found", compiled.error or "")}
    names.update(name for text in (source, *texts) for name in included_names(text))
    for prefix in (os.path.join(folder, "") for folder in folders):
        # These cover the names that macros make.
        names.update(path.removeprefix(prefix) for path in paths if path.startswith(prefix))
    rivals = {os.path.join(cwd, folder, name) for folder in folders for name in names}
    watched = {path: fingerprint(contents.get(path) or read_header(path)) for path in rivals | set(contents)}

    def is_ambiguous(name: str) -> bool:
        here, *others = (watched[os.path.join(cwd, folder, name)] for folder in (".", *options.folders))
        return here is not None and any(other not in (None, here) for other in others)

    read = {os.path.realpath(path): fingerprint(content) or "" for path, content in contents.items()}
    return Headers(texts, read, watched, next(filter(is_ambiguous, sorted(names)), None))


def edited_since(watched: dict[str, str | None], started_ns: int) -> bool:
    """Whether a header changed while clang ran, which may then have read other contents than were hashed."""
    try:
        return any(known and os.stat(path).st_ctime_ns > started_ns for path, known in watched.items())
    except OSError:
        return True
