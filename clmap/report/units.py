"""Quantities as people read them."""

from clmap.report.tally import OTHERS, Change, Figure

UNKNOWN = "unknown"
_PREFIXES = {
    "s": ("n", "u", "m", ""),
    "J": ("n", "u", "m", "", "k", "M"),
    "W": ("m", "", "k"),
    "B": ("", "k", "M", "G", "T"),
}


def quantity(value: float | None, unit: str) -> str:
    """Three significant digits and a prefix, such as `12.3 ms`."""
    if value is None:
        return UNKNOWN
    if value == 0:
        return f"0 {unit}"
    prefixes = _PREFIXES[unit]
    scaled, index = value * 1000 ** prefixes.index(""), 0
    while scaled >= 999.5 and index < len(prefixes) - 1:
        scaled, index = scaled / 1000, index + 1
    return (
        f"{scaled:,.0f} {prefixes[index]}{unit}"
        if scaled >= 999.5
        else f"{scaled:.3g} {prefixes[index]}{unit}"
    )


def total(figure: Figure, unit: str) -> str:
    """`~` marks a total that is extrapolated, and `>` one that leaves launches out."""
    if figure.value is None:
        return UNKNOWN
    return ">" * bool(figure.missing) + "~" * bool(figure.extrapolated) + quantity(figure.value, unit)


def change(against_baseline: Change | None) -> str:
    if against_baseline is None or against_baseline.ratio is None:
        return UNKNOWN
    return "~" * against_baseline.extrapolated + relative(against_baseline.ratio)


def coverage(against_baseline: Change | None) -> str:
    """What follows a change that leaves launches out."""
    if against_baseline is None or against_baseline.ratio is None or against_baseline.coverage == 1:
        return ""
    return f" (of {share(against_baseline.coverage, 1)})"


def relative(ratio: float) -> str:
    percent = 100 * (ratio - 1)
    if abs(percent) < 0.05:
        return "0%"
    return f"{percent:+,.0f}%" if percent >= 100 else f"{max(percent, -99.9):+.1f}%"


def share(part: float, whole: float) -> str:
    """Never rounds to all or to nothing."""
    rounded = f"{part / whole:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(rounded, rounded) if 0 < part < whole else rounded


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def launches(number: int) -> str:
    return count(number, "launch", "launches")


def printable(text: str) -> str:
    """A name from a log must not move the cursor, break a row or fail to encode."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def leading(counts: dict[str, int], limit: int) -> list[tuple[str, int]]:
    """The first `limit` of some ranked counts, and one entry for the rest."""
    items = list(counts.items())
    if len(items) <= limit + 1:
        return items
    return [*items[:limit], (OTHERS, sum(count for _, count in items[limit:]))]
