"""A file's rows as a table of text, and its columns as numbers.

Every reader of rows gives a `Table`, so the rest of this folder knows no file format.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.io import layout
from polyopt.io.cells import WITH_COMMA, WITH_POINT, Stored, find_numeric_columns, is_missing, looks_numeric, tidy


@dataclass
class Table:
    """The cells of a file's data rows, as text. `places` says where in the file each row is."""

    names: list[str]
    has_header: bool
    rows: list[list[str]]
    places: list[int]
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    # Columns that the file itself marks as naming the rows: a stored index, a feature's id, a matrix's labels.
    label_columns: list[int] = field(default_factory=list)
    row_word: str = "Line"  # what `places` counts
    # By column name, the declared systems of geometries that are not in latitude and longitude.
    other_systems: dict[str, str] = field(default_factory=dict)

    def column_index(self, name: str) -> int | None:
        """The column with this name or, failing that, with this position counted from 1."""
        for matches in (lambda other: other == name, lambda other: other.casefold() == name.strip().casefold()):
            found = [index for index, other in enumerate(self.names) if matches(other)]
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are named '{name}'. Rename one, or give its position.")
            if found:
                return found[0]
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= len(self.names) else None

    def require_column(self, name: str, option: str) -> int:
        index = self.column_index(name)
        if index is None:
            raise InputError(f"{option}: there is no column '{name}'. The columns are {', '.join(self.names[:30])}.")
        return index

    def texts(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.rows]

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The columns in which most filled cells are numbers, other than labels."""
        return [column for column in find_numeric_columns(self.rows) if column not in self.label_columns]

    def missing(self, columns: list[int]) -> Array:
        """For each row, whether it lacks a number in any of these columns."""
        return np.array([not all(looks_numeric(row[column]) for column in columns) for row in self.rows], dtype=bool)

    def subset(self, rows: Sequence[int] | Array) -> "Table":
        """The table of these rows, given as positions or as a mask."""
        kept = np.arange(len(self.rows))[np.asarray(rows)].tolist() if len(rows) else []
        places = [self.places[row] for row in kept]
        return replace(self, rows=[self.rows[row] for row in kept], places=places, notes=list(self.notes))

    def numbers(self, columns: list[int]) -> Array:
        """These columns as a table of numbers. Raises at the first cell that is not one."""
        cells = [[row[column] for column in columns] for row in self.rows]
        try:
            values = np.array(cells, dtype=np.float64)
            if not np.isnan(values).any() and not _may_have_thousands_points(cells):
                return values
        except ValueError:
            pass
        comma, values = self._has_decimal_comma(columns), np.empty((len(cells), len(columns)))
        for row, texts in enumerate(cells):
            for position, cell in enumerate(texts):
                text = tidy(cell)
                if text.casefold().lstrip("+-") in ("inf", "infinity") or (isinstance(cell, Stored) and text != "nan"):
                    values[row, position] = float(text)
                elif (WITH_COMMA if comma else WITH_POINT).fullmatch(text):
                    values[row, position] = float(re.sub("[.' ]" if comma else "[,' ]", "", text).replace(",", "."))
                else:
                    fault = "has no value" if is_missing(text) else f"holds '{text}', which is not a number"
                    raise InputError(
                        f"{self.row_word} {self.places[row]}, column '{self.names[columns[position]]}' {fault}. "
                        "Correct it, delete the row, or choose other columns with --columns."
                    )
        return values

    def _has_decimal_comma(self, columns: list[int]) -> bool:
        """Cells that can be read in only one way decide the style: in these columns, or else in the whole file."""
        doubtful = None
        for searched in (columns, self.numeric_columns):
            typed = (row[column] for row in self.rows for column in searched if not isinstance(row[column], Stored))
            marked = [tidy(cell) for cell in typed if "," in cell or "." in cell]
            votes = Counter((bool(WITH_POINT.fullmatch(cell)), bool(WITH_COMMA.fullmatch(cell))) for cell in marked)
            if votes[True, False] or votes[False, True] or not votes[True, True]:
                return votes[False, True] > votes[True, False]
            doubtful = doubtful or next(cell for cell in marked if WITH_POINT.fullmatch(cell))
        if self.separator == ";" or "," in str(doubtful):
            raise InputError(
                f"'{doubtful}' can be read with a decimal mark or a thousands mark, and no other number "
                "settles which. Save the file without thousands marks, or with another number of decimals."
            )
        return False


def _may_have_thousands_points(cells: list[list[str]]) -> bool:
    marked = (cell for row in cells for cell in row if "." in cell and not isinstance(cell, Stored))
    fits = (WITH_COMMA.fullmatch(cell.strip()) is not None for cell in marked)
    return next(fits, False) and all(fits)


def table_from_text(text: str, header: bool | None = None) -> Table:
    """The table in delimited text. `header` overrides the guess of whether the first row holds names."""
    text = re.sub(r"\Asep=.\r?\n", "\n", text)  # a hint that Excel reads
    separator = layout.find_separator(text)
    table = table_from_cells(layout.split_rows(text, separator), header, separator)
    maybe_one_column = separator == "," and len(table.names) == 2 and table.notes and not table.has_header
    if maybe_one_column and header is None and all(row[1].isdigit() and "." not in row[0] for row in table.rows):
        raise InputError(
            f"'{','.join(table.rows[0])}' on line {table.places[0]} can be two numbers or one with a decimal "
            "comma. Name both columns, or use decimal points."
        )
    return table


def table_from_cells(lines: list[tuple[int, list[str]]], header: bool | None, separator: str) -> Table:
    """The table in numbered rows of cells, without titles, blank rows and totals."""
    lines = [(place, row) for place, row in lines if "".join(row).strip()]
    if not lines:
        raise InputError("The file is empty.")
    usual = Counter(len(row) for _, row in reversed(lines)).most_common(1)[0][0]
    width = max(len(row) for _, row in lines)
    places, rows = [place for place, _ in lines], [row + [""] * (width - len(row)) for _, row in lines]
    used = [column for column in range(width) if any(row[column].strip() for row in rows)]
    if len(used) < width:
        rows = [[row[column] for column in used] for row in rows]
    corner = None if header is False else layout.find_corner(rows)
    if corner is not None and layout.has_side_caption(rows, *corner):
        rows, used, corner = [row[corner[1] :] for row in rows], used[corner[1] :], (corner[0], 0)
    numeric = find_numeric_columns(rows[len(rows) > 1 :])
    first, names_at = layout.find_start(rows, numeric, header) if corner is None else (corner[0] + 1, corner[0])
    last = layout.find_end(rows, first, numeric)
    named = usual if names_at is None else max(usual, len(lines[names_at][1]))
    for place, row in lines[first:last]:
        if "".join(row[named:]).strip():
            raise InputError(
                f"Line {place} has {len(row)} cells, but the table has {named} columns. Correct that line."
            )
    names = [f"{position}" for position in range(1, len(used) + 1)]
    if names_at is not None:
        shift = int(len(lines[names_at][1]) == usual - 1 == len(used) - 1)  # R leaves out the name of the row names
        names = ([""] * shift + [cell.strip() for cell in rows[names_at]])[: len(used)]
    table = Table(names, names_at is not None, rows[first:last], places[first:last], separator)
    if corner is not None or layout.heads_labels(names):
        table.label_columns.append(0 if corner is None else corner[1])
    if not table.rows:
        raise InputError("The file has a header but no rows.")
    for index in [*range(first), *range(last, len(rows))]:
        if index != names_at:
            table.notes.append(f"Skipped line {places[index]}, which is not data: {' '.join(rows[index]).strip()[:50]}")
    for row, place in zip(table.rows, table.places):
        if numeric and len(numeric) < len(row) and layout.is_summary(row):
            raise InputError(f"Line {place} looks like a subtotal, not a point. Delete it, or rename it.")
    return table
