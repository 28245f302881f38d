"""Proofs of format version 1, which hold only the options that were typed.

`polyopt verify` calls it to read the data as that version did.
"""

from typing import Any

from polyopt.cli.options import Request
from polyopt.errors import PolyoptError
from polyopt.io import coordinates, files, pair_tables
from polyopt.io.instances import Instance
from polyopt.io.source import Source, read_content
from polyopt.io.table import Table

_MISFIT = "The result was saved by an earlier release, and does not fit the files as they are now read."


def migrate(request: Request, saved: dict[str, Any]) -> tuple[Request, Table | None]:
    """The request with the saved options and what were then the defaults, and the table that it reads."""
    saved = {name: [value] if name in ("fixed", "together", "apart") else value for name, value in saved.items()}
    if not files.is_workbook(request.file):
        saved.pop("sheet", None)  # it was ignored
    reading = request.with_defaults(saved).reading()
    content = read_content(request.file, reading)
    if isinstance(content, Instance):
        kept = {name: value for name, value in saved.items() if name not in ("id", "header")}
        return request.with_defaults(kept), None
    saved.setdefault("metric", "euclidean")
    if reading.metric == "precomputed" and not content.has_header:
        saved.setdefault("header", False)
    if reading.columns is None:
        measured = coordinates.measured_columns(content, reading.reserved_columns(content))
        if (columns := coordinates.as_option(content, measured)) is not None:
            saved["columns"] = columns
    return request.with_defaults(saved), content


def read_as_then(request: Request, table: Table | None) -> Source:
    """Raises where that reading was wrong, and not just another default."""
    if table is not None and request.metric == "precomputed":
        pair_tables.refuse_pair_table(table, (), as_matrix=True)
    source = request.read()
    if table is not None:
        source.notes.append(
            "The result is from an earlier release, and is checked with the columns and metric that it then used. "
            "See that these are the ones you mean."
        )
    return source


def misfit(cause: PolyoptError | Source) -> str:
    """Why the hash of the problem differs, or why there is no problem to hash."""
    if isinstance(cause, PolyoptError):
        reason = str(cause)
    elif cause.joined:
        reason = (
            f"The values of {' and '.join(dict.fromkeys(cause.joined))} are matched by name, where that release went "
            "by position or dropped them."
        )
    else:
        reason = "Either the data or the options changed, or that release misread a header, a cell or a row."
    return f"{_MISFIT} {reason} Solve it again."
