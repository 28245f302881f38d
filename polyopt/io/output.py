"""Writing files whole, and the user's rows with their labels.

`--out`, `save` and the report write through it.
"""

import csv
import io
import math
import os
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.io import binary
from polyopt.io.cells import looks_numeric
from polyopt.io.table import Table

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_CODE = re.compile(r"0\d+|\+\d+|\d{16,}")  # digits that would not survive as a number


def require_writable(path: Path, inputs: list[Path], for_labels: bool = False) -> None:
    """Refuse before the work starts, so that none is lost."""
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is an input file, which is never overwritten. Choose another name.")
    if binary.is_binary(path) and not (for_labels and path.suffix.lower() == ".xlsx"):
        raise InputError(f"This output cannot be a {path.suffix} file. Labels go to .csv, .tsv or .xlsx.")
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


def write_labels(path: Path, table: Table | None, labels: Array) -> None:
    """The user's rows with a `cluster` column added; for a benchmark instance, that column alone.

    Rows that `labels` masks are written as `unplaced`.
    """
    clusters = ["unplaced" if label is None else label for label in labels.tolist()]
    names = [] if table is None else table.names if table.has_header else [f"column_{name}" for name in table.names]
    added = next(name for name in ("cluster", *(f"cluster_{i}" for i in range(2, len(names) + 3))) if name not in names)
    rows = [[]] * len(labels) if table is None else table.rows
    if path.suffix.lower() == ".xlsx":
        require_room(path, table, len(labels))
        write_whole(path, _workbook([*names, added], table, clusters))
        return
    separator = "\t" if path.suffix.lower() == ".tsv" else ";" if table is not None and table.separator == ";" else ","
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    for row, label in zip([names, *rows], [added, *clusters]):
        writer.writerow([*map(_as_text, row), label])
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


def _workbook(names: list[str], table: Table | None, clusters: list[Any]) -> bytes:
    """Columns of numbers become numbers. All else is stored as text, which no spreadsheet runs or reformats."""
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}) as book:
        sheet = book.add_worksheet()
        for column, name in enumerate(names):
            cells = clusters if table is None or column == len(names) - 1 else _typed(table, column)
            for row, cell in enumerate([name, *cells]):
                if cell != "":
                    (sheet.write_string if isinstance(cell, str) else sheet.write_number)(row, column, cell)
    return content.getvalue()


def _typed(table: Table, column: int) -> list[Any]:
    texts = [row[column] for row in table.rows]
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
