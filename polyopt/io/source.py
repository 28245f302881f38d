"""From a file to the numbers of a problem, saying which columns were used."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from polyopt.errors import InputError
from polyopt.io import binary
from polyopt.io.instances import read_instance
from polyopt.io.table import Table, table_from_text
from polyopt.io.text import read_text
from polyopt.kernels import Array

_NOT_GEOMETRY = re.compile(
    r"|#|(.*[ _.])?id|index|no\.?|nr\.?|row|unnamed: 0|cluster(_\d+)?|label|class", re.IGNORECASE
)
_LATITUDE = re.compile(r"lat.*|.*[ _.]lat(t?itud\w*)?([ _.(].*)?", re.IGNORECASE)
_LONGITUDE = re.compile(r"(.*[ _.])?(lon|lng|long|longitud\w*)([ _.(].*)?", re.IGNORECASE)


@dataclass
class Source:
    """A file's points or distances. `defaults` and `conventions` are as for `Instance`."""

    X: Array
    notes: list[str]
    table: Table | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    conventions: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    is_reversed: bool = False  # whether the file has the columns the other way round

    def standardize(self) -> None:
        spread = self.X.std(axis=0)
        self.X = (self.X - self.X.mean(axis=0)) / np.where(np.ptp(self.X, axis=0) > 0, spread, 1)
        self.notes.append(
            "Each column was scaled to mean 0 and variance 1. Costs, distances and centres are in those units."
        )

    def row_names(self, column: str | None) -> list[str]:
        """The texts of the identifying column, or else each row's place in the file."""
        if self.table is None:
            return [f"point {row + 1}" for row in range(len(self.X))]
        if column is None:
            return [f"line {place}" for place in self.table.places]
        return self.table.texts(self.table.require_column(column, "--id"))

    def put_columns_in_row_order(self) -> None:
        """For a distance matrix whose rows and columns have the same labels."""
        if self.table is None or not len(self.X) == len(self.columns) == len(set(self.columns)):
            return
        for column, name in enumerate(self.table.names):
            if name not in self.columns and set(labels := self.table.texts(column)) == set(self.columns):
                if labels != self.columns:
                    place = {label: index for index, label in enumerate(self.columns)}
                    self.X, self.columns = self.X[:, [place[label] for label in labels]], labels
                    self.notes.append("The columns were put in the order of the rows' labels.")
                return

    def put_latitude_first(self) -> None:
        if len(self.columns) == 2 and (_LONGITUDE.fullmatch(self.columns[0]) or _LATITUDE.fullmatch(self.columns[1])):
            self.X, self.columns, self.is_reversed = self.X[:, ::-1], self.columns[::-1], True

    def note_degrees(self) -> None:
        if len(self.columns) == 2 and all(any(map(kind.fullmatch, self.columns)) for kind in (_LATITUDE, _LONGITUDE)):
            self.notes.append("Distances are in degrees, as on a flat map. For km, add --metric haversine.")


def read_table(path: Path, header: bool | None = None) -> Table:
    """The table in a file that an option names."""
    if binary.is_binary(path):
        return binary.read_binary_table(path, header, None)
    return table_from_text(read_text(path), header)


def read_source(
    path: Path, columns: list[str] | None, reserved: list[str], header: bool | None, sheet: str | None = None
) -> Source:
    """Read a table or a benchmark instance. `reserved` names columns that have another use, if they exist."""
    is_binary = binary.is_binary(path)
    text = "" if is_binary else read_text(path)
    if path.suffix.lower() not in (".csv", ".tsv", *binary.SUFFIXES) and (instance := read_instance(text)) is not None:
        if columns:
            raise InputError(f"--columns has no meaning for this file ({instance.description}).")
        return Source(instance.X, [f"Read {instance.description}."], None, instance.defaults, instance.conventions)
    table = binary.read_binary_table(path, header, sheet) if is_binary else table_from_text(text, header)
    if columns:
        chosen = [table.require_column(name, "--columns") for name in columns]
        X = table.numbers(chosen)
    else:
        chosen, X = _geometry(table, {table.column_index(name) for name in reserved})
    _refuse_unnamed_total(table, X)
    names = [table.names[column] for column in chosen]
    listed = ", ".join(names if len(names) <= 12 else [*names[:10], "…", names[-1]])
    return Source(
        X,
        [*table.notes, f"Read {len(X)} rows, using the column{'s' * (len(names) > 1)} {listed}."],
        table,
        columns=names,
    )


def _geometry(table: Table, reserved: set[int | None]) -> tuple[list[int], Array]:
    """The numeric columns, without those that only name or number the rows."""
    numeric = [column for column in table.numeric_columns if column not in reserved]
    unnamed = sum(not table.names[column] for column in numeric)
    naming = [
        column
        for column in numeric
        if _NOT_GEOMETRY.fullmatch(table.names[column]) and (table.names[column] or (unnamed == 1 and column == 0))
    ]
    chosen = [column for column in numeric if column not in naming]
    if not chosen:
        raise InputError(
            f"No column holds coordinates (found {', '.join(table.names[:12])}). Name them with --columns."
        )
    if left_out := [name for column, name in enumerate(table.names) if column not in chosen and column not in reserved]:
        table.notes.append(f"Left out, as text or identifiers: {', '.join(name or '(unnamed)' for name in left_out)}.")
    X = table.numbers(chosen)
    if len(X) >= 5 and 1 < len(chosen) != len(X) and np.isfinite(X).all():
        for position in np.flatnonzero((np.diff(X, axis=0) == 1).all(axis=0)):
            others = ",".join(table.names[column] for column in chosen if column != chosen[position])
            raise InputError(
                f"Column '{table.names[chosen[position]]}' counts the rows ({X[0, position]:g}, …). "
                f"Say whether it is a coordinate by naming the columns, as in --columns {others}"
            )
    return chosen, X


def _refuse_unnamed_total(table: Table, X: Array) -> None:
    if len(X) < 6 or not np.isfinite(X).all():
        return
    largest = np.abs(X[-1]) > 2 * np.abs(X[:-1]).max(axis=0)
    if largest.any() and np.allclose(X[-1], X[:-1].sum(axis=0), rtol=1e-4, atol=0):
        raise InputError(
            f"Line {table.places[-1]} is the sum of the rows above it. Delete it or, if it is a point, move it up."
        )


def read_column(path: Path, length: int, option: str) -> Table:
    """A file with one value per row: its only column, or the one named cluster or label."""
    table = read_table(path)
    if binary.is_binary(path) and len(table.names) == 1:
        has_header = len(read_table(path, header=False).rows if table.has_header else table.rows) == length + 1
        return table if has_header == table.has_header else read_table(path, has_header)
    if len(table.names) == 1 or (table.separator == " " and not table.numeric_columns):
        texts = enumerate(read_text(path).splitlines(), 1)
        lines = [(place, [line.strip().strip('"')]) for place, line in texts if line.strip()]
        kept = lines[len(lines) == length + 1 :]
        return Table([option], False, [row for _, row in kept], [place for place, _ in kept])
    named = [
        index for index, name in enumerate(table.names) if re.fullmatch(r"cluster(_\d+)?|labels?", name, re.IGNORECASE)
    ]
    if not named and len(table.names) > 2:
        raise InputError(f"{option}: {path} has {len(table.names)} columns, and none is named 'cluster' or 'label'.")
    column = named[-1] if named else 1
    return Table([table.names[column]], True, [[row[column]] for row in table.rows], table.places, table.separator)
