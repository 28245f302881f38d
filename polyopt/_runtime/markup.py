"""Text and tables as HTML, always escaped, for reports and notebooks.

The report page and the notebook views of results use it.
"""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

NOTEBOOK_ROWS = 30


def paragraph(text: str) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in text.splitlines())


def table(columns: Mapping[str, Iterable[Any]], limit: int | None = None) -> str:
    """At most `limit` rows, and then how many more there are."""

    def row(cells: Iterable[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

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
