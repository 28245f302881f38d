"""What cells hold: a number in some locale's style, a missing value, or text.

`layout` and `table` classify cells with it.
"""

import re

_MISSING = re.compile(r"|n/?a|nan|null|none|unplaced|<na>|\?|[-—]+|#n/?[abdv]|#[^\W\d][\w/]*[!?]", re.IGNORECASE)
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d?\.\d\d?")
_NUMBER_LIKE = re.compile(r"[-+(]?[$€£]? ?([.,]?\d[\d.,' ]*(e[-+]?\d+)?|inf(inity)?) ?[%$€£)]?-?", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?", re.IGNORECASE)


WITH_POINT, WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")


class Stored(str):
    """The text of a cell that its file holds as a number, so that its point is a decimal mark."""

    __slots__ = ()


def tidy(cell: str) -> str:
    return cell.translate(_TYPOGRAPHY).strip()


def looks_numeric(cell: str) -> bool:
    text = tidy(cell)
    return _NUMBER_LIKE.fullmatch(text) is not None and _DOTTED_DATE.fullmatch(text) is None


def is_missing(cell: str) -> bool:
    """A blank, a dash, a word for no value, or a spreadsheet's error such as #N/A or #REF!."""
    return _MISSING.fullmatch(tidy(cell)) is not None


def find_numeric_columns(rows: list[list[str]]) -> list[int]:
    sample = rows[:: max(1, len(rows) // 200)]
    filled = [[cell for cell in column if not is_missing(cell)] for column in zip(*sample)]
    return [index for index, cells in enumerate(filled) if cells and 2 * sum(map(looks_numeric, cells)) >= len(cells)]
