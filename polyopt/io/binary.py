"""Workbooks, Parquet files and NumPy arrays, as the same tables that text gives."""

from pathlib import Path
from typing import Any

import numpy as np

from polyopt.errors import InputError
from polyopt.io.table import Stored, Table, looks_numeric, table_from_cells

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".npy")


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_binary_table(path: Path, header: bool | None, sheet: str | None) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix not in (".parquet", ".npy"):
            return _read_workbook(path, header, sheet)
        names, rows = _read_parquet(path) if suffix == ".parquet" else (None, _read_array(path))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each reader has its own family of errors
        raise InputError(f"Cannot read {path} as a {suffix} file ({error}). Save it again, or as CSV.") from error
    if not rows or not rows[0]:
        raise InputError("The file is empty.")
    numbered = [f"{position + 1}" for position in range(len(rows[0]))]
    return Table(names or numbered, names is not None, _as_texts(rows), list(range(1, len(rows) + 1)))


def _read_array(path: Path) -> list[Any]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} in {array.ndim} dimensions. Save a table of real numbers.")
    return (array[:, None] if array.ndim == 1 else array).tolist()


def _read_parquet(path: Path) -> tuple[list[str], list[Any]]:
    from pyarrow import parquet

    table = parquet.read_table(path)
    names = ["index" if name.startswith("__index_level_") else name for name in table.column_names]
    return names, list(zip(*(column.to_pylist() for column in table.columns)))


def _read_workbook(path: Path, header: bool | None, sheet: str | None) -> Table:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    sheets = {
        name: _as_texts(book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
        for name in book.sheet_names
        if sheet in (None, name)
    }
    filled = [name for name, rows in sheets.items() if sum(any(map(looks_numeric, row)) for row in rows[:200]) > 1]
    if len(filled) != 1:
        raise InputError(
            f"Found numbers on {len(filled)} sheets{f' named {sheet!r}' * (sheet is not None)}. "
            f"Choose one with --sheet: {', '.join(book.sheet_names)}."
        )
    table = table_from_cells(list(enumerate(sheets[filled[0]], 1)), header, ",")
    table.notes += [f"Read the sheet '{filled[0]}'."] * (len(book.sheet_names) > 1)
    return table


def _as_texts(rows: list[Any]) -> list[list[str]]:
    return [[_as_text(cell) for cell in row] for row in rows]


def _as_text(cell: Any) -> str:
    return "" if cell is None else Stored(repr(cell).removesuffix(".0")) if isinstance(cell, float) else str(cell)
