"""Writing files whole, and the user's rows with further columns.

`--out`, `save` and the report write through it.
"""

import csv
import io
import math
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from polyopt.api.tables import Columns
from polyopt.errors import InputError
from polyopt.io import binary
from polyopt.io.cells import looks_numeric
from polyopt.io.rows import as_key, has_naming_header
from polyopt.io.table import Table

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_CODE = re.compile(r"0\d+|\+\d+|\d{16,}|\d+E\d+")  # digits that would not survive as a number
_PLAIN = re.compile(r"(-?\d+)?")


def require_writable(path: Path, inputs: list[Path], for_labels: bool = False) -> None:
    """Refuse before the work starts, so that none is lost."""
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is an input file, which is never overwritten. Choose another name.")
    if binary.is_binary(path) and not (for_labels and path.suffix.lower() == ".xlsx"):
        raise InputError(f"This output cannot be a {path.suffix} file. Labels go to .csv, .tsv, .xlsx or .geojson.")
    if for_labels and path.suffix.lower() == ".json":
        raise InputError(f"Labels go to .csv, .tsv, .xlsx or .geojson. For a result with its proof, use --save {path}.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Give a file name in a folder that exists and is writable.")


def write_whole(path: Path, content: bytes) -> None:
    """Write all of it or nothing."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
        else:
            draft.touch(0o600 if target.exists() else 0o666)  # a private file is never readable in between
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def unused_names(wanted: list[str], taken: Collection[str]) -> list[str]:
    """Each with a number after it, if the user's table has such a column."""
    names = dict.fromkeys(taken)
    for name in wanted:
        tries = (name, *(f"{name}_{i}" for i in range(2, len(names) + 3)))
        names[next(each for each in tries if each not in names)] = None
    return list(names)[len(names) - len(wanted) :]


def write_rows(
    path: Path, table: Table | None, added: Columns, sheets: dict[str, Columns], naming: Collection[str] = ()
) -> None:
    """The user's rows with these columns added; for a benchmark instance, those alone.

    A workbook also gets `sheets`. The `naming` columns hold names.
    """
    names = [] if table is None else table.names if table.has_header else [f"column_{name}" for name in table.names]
    header, count = [*names, *unused_names(list(added), names)], len(added["cluster"])
    if path.suffix.lower() == ".xlsx":
        require_room(path, table, count)
        own = [] if table is None else [typed(table, column, name in naming) for column, name in enumerate(names)]
        others = {title: (list(columns), list(columns.values())) for title, columns in sheets.items() if columns}
        write_whole(path, _workbook({"points": (header, [*own, *added.values()])} | others))
        return
    separator = "\t" if path.suffix.lower() == ".tsv" else ";" if table is not None and table.separator == ";" else ","

    def as_cell(value: Any) -> str:
        if isinstance(value, float):  # files with semicolons have decimal commas
            return f"{value:.10g}".replace(".", "," if separator == ";" else ".")
        return "" if value is None else _as_text(str(value))

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_as_text, header))
    for row, *cells in zip([[]] * count if table is None else table.rows, *added.values()):
        writer.writerow([*map(_as_text, row), *map(as_cell, cells)])
    content = text.getvalue()
    write_whole(path, content.encode("utf-8" if content.isascii() else "utf-8-sig"))  # Excel needs the mark


def require_room(path: Path | None, table: Table | None, n_rows: int) -> None:
    """Refuse, before the work starts, rows and cells that a sheet cannot hold."""
    if path is None or path.suffix.lower() != ".xlsx":
        return
    if table is not None:
        n_rows = max(n_rows, len(table.rows))  # unplaced rows are written too
    if n_rows >= _SHEET_ROWS or (table is not None and len(table.names) >= _SHEET_COLUMNS):
        raise InputError(f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write a .csv file.")
    if table is None:
        return
    for where, row in [("The header", table.names), *zip(table.places, table.rows)]:
        if (length := max(map(len, row), default=0)) > _CELL_CHARACTERS:
            raise InputError(
                f"{where if row is table.names else f'{table.row_word} {where}'} has a cell of {length:,} characters, "
                f"and a workbook's cell holds {_CELL_CHARACTERS:,}. Write a .csv file."
            )


def _workbook(sheets: dict[str, tuple[list[str], list[list[Any]]]]) -> bytes:
    """Columns of numbers become numbers. All else is stored as text, which no spreadsheet runs or reformats."""
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}) as book:
        for title, (names, columns) in sheets.items():
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            for column, (name, cells) in enumerate(zip(names, columns)):
                sheet.set_column(column, column, min(2 + max(len(str(cell)) for cell in [name, *cells[:200]]), 30))
                for row, cell in enumerate([name, *cells]):
                    if cell not in ("", None):
                        (sheet.write_string if isinstance(cell, str) else sheet.write_number)(row, column, cell)
    return content.getvalue()


def typed(table: Table, column: int, is_name: bool) -> list[Any]:
    """Numbers where the column holds amounts. Names such as 1.10 stay as they are."""
    texts = [row[column] for row in table.rows]
    is_name |= column in table.label_columns or has_naming_header(table, column)
    if is_name and not all(_PLAIN.fullmatch(as_key(text)) for text in texts):
        return texts
    if column not in table.numeric_columns + table.label_columns or any(map(_CODE.fullmatch, table.texts(column))):
        return texts
    filled = ~table.missing([column])
    numbers = np.full(len(texts), np.nan)
    try:
        numbers[filled] = table.subset(filled).numbers([column]).ravel()
    except InputError:
        return texts
    return [number if math.isfinite(number) else text for number, text in zip(numbers.tolist(), texts)]


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the user's text as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not looks_numeric(cell) else cell
