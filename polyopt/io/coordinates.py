"""Which columns of a table are the coordinates, and which rows have them.

`source` and the other readers decide by the columns' names and contents, and refuse what is ambiguous.
"""

import re
import shlex
from collections.abc import Collection

import numpy as np

from polyopt._runtime import naming
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.io import places
from polyopt.io.rows import Rows, has_naming_header, naming_columns
from polyopt.io.table import Table

_AXIS = re.compile(r"((coord|pos|point)[ _.]?)?(?P<axis>[xyz])([ _.-]?(coord\w*|k?m|\(.*\)|\[.*\]))?", re.IGNORECASE)


def measured_columns(table: Table, reserved: Collection[int | None]) -> list[int]:
    """The numeric columns, without those that have another use or only name the rows."""
    numeric = [column for column in table.numeric_columns if column not in reserved and not _is_output(table, column)]
    unnamed = sum(not table.names[column] for column in numeric)
    chosen = [
        column
        for column in numeric
        if not (has_naming_header(table, column) and (table.names[column] or (unnamed == 1 and column == 0)))
    ]
    if not chosen:
        raise InputError(
            f"No column holds coordinates (found {', '.join(table.names[:12])}). Name them with --columns."
        )
    return chosen


def _is_output(table: Table, column: int) -> bool:
    """Whether it is the site or the distance that `--out` wrote after a cluster."""
    ending = " ".join(re.sub(r"_\d+$", "", name) for name in table.names[max(column - 2, 0) : column + 1])
    return re.search(r"(^| )cluster (site|distance|site distance)$", ending) is not None


def axis_columns(table: Table, among: list[int]) -> list[int]:
    """The columns named x, y and perhaps z; none unless both x and y are there."""
    axes = {column: found["axis"].lower() for column in among if (found := _AXIS.fullmatch(table.names[column]))}
    return list(axes) if {"x", "y"} <= set(axes.values()) else []


def refuse_further_numbers(table: Table, axes: list[int], measured: list[int]) -> None:
    """Beside the axes of a map, another number may be a coordinate or an attribute such as sales."""
    if axes and (others := [table.names[column] for column in measured if column not in axes]):
        only, every = (shlex.quote(as_option(table, columns) or "") for columns in (axes, measured))
        raise InputError(
            f"Beside {' and '.join(table.names[column] for column in axes)}, there are numbers in "
            f"{naming.listed(others)}. Are they coordinates too? If not, add --columns {only}. "
            f"If they are, add --columns {every}."
        )


def as_option(table: Table, columns: list[int]) -> str | None:
    """The value of --columns that chooses these; None if names that are numbers hide a position that it needs."""
    first_with = {name: column for column, name in reversed(list(enumerate(table.names)))}
    last_with = {name: column for column, name in enumerate(table.names)}
    words = []
    for column in columns:
        name = table.names[column]
        is_usable = name and "," not in name and first_with[name] == last_with[name]
        if not is_usable and str(column + 1) in first_with:
            return None
        words.append(name if is_usable else str(column + 1))
    return ",".join(words)


def is_blank(cell: str) -> bool:
    """Whether a cell stands for no number, as "", "#N/A" and "not found" do. A mistyped number is not blank."""
    text = cell.strip().casefold()
    return text.startswith("#") or not (any(map(str.isdigit, text)) or text.lstrip("+-") in ("inf", "infinity"))


def read_coordinates(rows: Rows, on_earth: bool, skip_missing: bool, notes: list[str]) -> Array:
    """The numbers of the rows that have them, which become the placed ones. On Earth, give the latitude first."""
    table, columns = rows.table, rows.coordinates
    assert table is not None
    if len(columns) == 1 and places.holds_wkt(table, columns[0]):
        if on_earth:
            places.refuse_other_system(table, columns[0])
        table, columns = places.wkt_coordinates(table, columns[0]), [1, 0] if on_earth else [0, 1]
    try:
        X = table.numbers(columns)
    except InputError:
        rows.placed = np.array([not any(is_blank(row[column]) for column in columns) for row in table.rows])
        if rows.placed.all() or not rows.placed.any():
            raise
        unplaced = _unplaced_names(rows)
        if not skip_missing:
            first = int(np.argmin(rows.placed))
            column = next(column for column in columns if is_blank(table.rows[first][column]))
            raise InputError(
                f"{table.row_word} {table.places[first]}, column '{table.names[column]}' has no value. Rows without "
                f"coordinates: {unplaced}. Fill them in, or add --skip-missing to solve the rest."
            ) from None
        notes.append(f"Unplaced, for lack of coordinates: {unplaced}.")
        table = table.subset(rows.placed)
        X = table.numbers(columns)
    if on_earth and len(columns) == 2:
        places.require_degrees(X, table, columns)
    return X


def _unplaced_names(rows: Rows) -> str:
    table, unplaced = rows.table, np.flatnonzero(~rows.placed)
    assert table is not None
    names = rows.names or next((table.texts(column) for column in naming_columns(table, rows.coordinates)), None)
    shown = []
    for row in unplaced[:10]:
        place = f"{table.row_word.lower()} {table.places[row]}"
        shown.append(f"'{names[row]}' ({place})" if names and names[row] else place)
    return ", ".join(shown) + f" and {len(unplaced) - 10} more" * (len(unplaced) > 10)


def refuse_row_counter(table: Table, columns: list[int], X: Array) -> None:
    if len(X) >= 5 and 1 < len(columns) != len(X) and np.isfinite(X).all():
        for position in np.flatnonzero((np.diff(X, axis=0) == 1).all(axis=0)):
            others = ",".join(table.names[column] for column in columns if column != columns[position])
            raise InputError(
                f"Column '{table.names[columns[position]]}' counts the rows ({X[0, position]:g}, …). "
                f"Say whether it is a coordinate by naming the columns, as in --columns {others}"
            )


def refuse_unnamed_total(last_place: int, X: Array) -> None:
    if len(X) < 6 or not np.isfinite(X).all():
        return
    largest = np.abs(X[-1]) > 2 * np.abs(X[:-1]).max(axis=0)
    if largest.any() and np.allclose(X[-1], X[:-1].sum(axis=0), rtol=1e-4, atol=0):
        raise InputError(
            f"Line {last_place} is the sum of the rows above it. Delete it or, if it is a point, move it up."
        )
