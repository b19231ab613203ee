"""HTML elements in which text stays text: whatever is not already `Markup` is escaped."""

from collections.abc import Iterable

from markupsafe import Markup, escape

from clmap.report.units import printable


def element(name: str, /, *children: str | Iterable[str], **attributes: str | float) -> Markup:
    """`class_` gives `class`, and `text_anchor` gives `text-anchor`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_spelled(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{joined(*children)}</{name}>")


def joined(*children: str | Iterable[str]) -> Markup:
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Markup().join(part if isinstance(part, Markup) else printable(part) for part in parts)


def _spelled(value: str | float) -> str:
    return printable(value) if isinstance(value, str) else f"{round(value, 2):g}"
