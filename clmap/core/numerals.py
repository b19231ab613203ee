"""Numbers as spreadsheets spell them: a decimal point or comma, with or without thousands marks."""

import re
import unicodedata

_GAPS = " '\u2019"


def _form(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_FORMS = {".": _form(".", ","), ",": _form(",", ".")}
# The quick way, for most cells: a point with other than three digits after it marks decimals.
_PLAIN = re.compile(r"-?\d+\.(?!\d{3}(?!\d))\d+(?:e[+-]?\d+)?", re.ASCII)
_REWRITES = {".": str.maketrans("", "", "," + _GAPS), ",": str.maketrans(",", ".", "." + _GAPS)}


def readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that fits it. `1,234` has two values; a word has none."""
    if _PLAIN.fullmatch(text):
        return {".": float(text)}
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return {
        mark: float(text.translate(_REWRITES[mark])) for mark, form in _FORMS.items() if form.fullmatch(text)
    }


def is_number(text: str) -> bool:
    return bool(readings(text))
