"""HTML elements in which text stays text: whatever is not already `Markup` is escaped."""

import html
from collections.abc import Iterable

from clmap.report.units import printable


class Markup(str):
    """Text that is already HTML."""


def element(name: str, /, *children: str | Iterable[str], **attributes: str | float) -> Markup:
    """`class_` gives `class`, and `text_anchor` gives `text-anchor`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(_spelled(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{joined(*children)}</{name}>")


def joined(*children: str | Iterable[str]) -> Markup:
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Markup("".join(map(_escaped, parts)))


def _spelled(value: str | float) -> str:
    return value if isinstance(value, str) else f"{round(value, 2):g}"


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(text))
