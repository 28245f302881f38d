"""Text and tables as HTML, always escaped, for reports and notebooks.

The report page and the notebook views of results use it.
"""

import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

NOTEBOOK_ROWS = 30


class Markup(str):
    """A cell that polyopt has already escaped."""


def number(value: Any, digits: int = 4) -> str:
    """With separators, all whole digits, and decimals up to so many significant ones. Text stays as it is."""
    if not isinstance(value, int | float):
        return str(value)
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def paragraph(text: str) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in text.splitlines())


def table(columns: Mapping[str, Iterable[Any]], limit: int | None = None) -> str:
    """At most `limit` rows, and then how many more there are."""

    def row(cells: Iterable[Any], tag: str) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag}>{cell if isinstance(cell, Markup) else escape(str(cell))}</{tag}>" for cell in cells)
            + "</tr>"
        )

    rows = list(zip(*columns.values()))
    shown = rows[:limit]
    more = paragraph(f"… and {len(rows) - len(shown):,} more.") if len(shown) < len(rows) else ""
    return f"<table>{row(columns, 'th')}{''.join(row(cells, 'td') for cells in shown)}</table>{more}"


def text_table(columns: Mapping[str, Iterable[Any]]) -> str:
    """The same table for a terminal."""
    texts = [[name, *map(str, cells)] for name, cells in columns.items()]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in texts]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded))


class ShownInWords:
    """A notebook shows such an object as it prints."""

    def _repr_html_(self) -> str:
        return paragraph(str(self))
