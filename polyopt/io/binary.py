"""Workbooks, Parquet files and NumPy arrays, as the same tables that text gives.

`files` and `joins` call it by the file's suffix.
"""

from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from polyopt.errors import InputError
from polyopt.io.cells import Stored, looks_numeric
from polyopt.io.geoparquet import geometries_as_wkt
from polyopt.io.table import Table, table_from_cells

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".npy")


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_binary_table(path: Path, header: bool | None, sheet: str | None) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix not in (".parquet", ".npy"):
            return _read_workbook(path, header, sheet)
        names, rows, labels, systems = (
            _read_parquet(path) if suffix == ".parquet" else (None, _read_array(path), [], {})
        )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each reader has its own family of errors
        raise InputError(f"Cannot read {path} as a {suffix} file ({error}). Save it again, or as CSV.") from error
    if not rows or not rows[0]:
        raise InputError("The file is empty.")
    numbered = [f"{position + 1}" for position in range(len(rows[0]))]
    places = list(range(1, len(rows) + 1))
    return Table(
        names or numbered, names is not None, _as_texts(rows), places, label_columns=labels, other_systems=systems
    )


def _read_array(path: Path) -> list[Any]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} in {array.ndim} dimensions. Save a table of real numbers.")
    return (array[:, None] if array.ndim == 1 else array).tolist()


def _read_parquet(path: Path) -> tuple[list[str], list[Any], list[int], dict[str, str]]:
    """The names, the rows, the columns that hold a pandas index, and the systems of projected geometries."""
    from pyarrow import parquet

    table = parquet.read_table(path)
    names = ["index" if name.startswith("__index_level_") else name for name in table.column_names]
    columns, labels = [_parquet_values(column) for column in table.columns], []
    systems = geometries_as_wkt(names, columns, (table.schema.metadata or {}).get(b"geo"))
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if index in table.column_names:
            labels.append(table.column_names.index(index))
        elif isinstance(index, dict):  # evenly spaced labels are stored as their range alone
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(table) and (index["name"] is not None or values != range(len(table))):
                labels.append(len(names))
                names.append("index" if index["name"] is None else str(index["name"]))
                columns.append(list(values))
    return names, list(zip(*columns)), labels, systems


def _parquet_values(column: Any) -> list[Any]:
    """Times become text within Arrow, since Python's own types hold neither nanoseconds nor every zone."""
    import pyarrow as arrow

    kind, suffix = column.type, ""
    if not arrow.types.is_temporal(kind):
        return column.to_pylist()
    if arrow.types.is_timestamp(kind) and kind.tz:
        column, suffix = column.cast(arrow.timestamp(kind.unit)), "Z"
    elif arrow.types.is_duration(kind):
        column, suffix = column.cast(arrow.int64()), f" {kind.unit}"
    return [text and text + suffix for text in column.cast(arrow.string()).to_pylist()]


def _read_workbook(path: Path, header: bool | None, sheet: str | None) -> Table:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    sheets = {
        name: _sheet_cells(book.get_sheet_by_name(name, load_merged_cells=False))
        for name in book.sheet_names
        if sheet in (None, name)
    }
    filled = [name for name, rows in sheets.items() if sum(any(map(looks_numeric, row)) for row in rows[:200]) > 1]
    filled = filled or [name for name, rows in sheets.items() if rows or len(sheets) == 1]  # names need no numbers
    if book.sheet_names in (["points", "clusters"], ["points", "clusters", "moves"]):  # as --out writes them
        filled = filled[:1]
    if len(filled) != 1:
        fault = f"Found tables on {len(filled)} sheets" if sheets else f"There is no sheet named {sheet!r}"
        raise InputError(f"{fault}. Choose one with --sheet: {', '.join(book.sheet_names)}.")
    table = table_from_cells(list(enumerate(sheets[filled[0]], 1)), header, ",")
    table.notes += [f"Read the sheet '{filled[0]}'."] * (len(book.sheet_names) > 1)
    return table


def _sheet_cells(sheet: Any) -> list[list[str]]:
    from python_calamine import CellError

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return [[cell.value if isinstance(cell, CellError) else _as_text(cell) for cell in row] for row in rows]


def _as_texts(rows: list[Any]) -> list[list[str]]:
    return [[_as_text(cell) for cell in row] for row in rows]


def _as_text(cell: Any) -> str:
    if isinstance(cell, Decimal):
        return Stored(cell)
    return "" if cell is None else Stored(repr(cell).removesuffix(".0")) if isinstance(cell, float) else str(cell)
