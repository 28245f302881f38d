"""The points or the candidates as their file lists them: their cells, their names, and which have a place.

A `Source` holds one `Rows` for each, to which other files are joined.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.io.table import Table

_NAMES_ROWS = re.compile(r"|#|(.*[ _.])?id|index|no\.?|nr\.?|row|unnamed: 0|cluster(_\d+)?|label|class", re.IGNORECASE)


@dataclass
class Rows:
    """`table` and `names` cover every row of the file, and the problem holds those that are `placed`."""

    placed: Array
    table: Table | None = None
    names: list[str] | None = None
    id_column: str | None = None
    coordinates: list[int] = field(default_factory=list)

    @classmethod
    def counted(cls, count: int, names: list[str] | None = None) -> "Rows":
        return cls(np.ones(count, bool), names=names)

    def __len__(self) -> int:
        return len(self.placed)

    def name_by(self, column: int | None) -> None:
        if column is not None and self.table is not None:
            self.names, self.id_column = self.table.texts(column), self.table.names[column]

    @cached_property
    def keys(self) -> list[str]:
        """The names as they are compared; none for rows without names."""
        return [as_key(name) for name in self.names or []]

    @cached_property
    def numbers(self) -> Array:
        """For each row of the problem, its number in the file, from 0."""
        return np.flatnonzero(self.placed)

    def in_problem(self, numbers: Array) -> Array:
        """The reverse of `numbers`, for placed rows."""
        return np.searchsorted(self.numbers, numbers)

    def placed_table(self) -> Table | None:
        return self.table if self.table is None or self.placed.all() else self.table.subset(self.placed)

    def shown_names(self, kind: str) -> list[str]:
        """For each row of the problem, its name, or else its place in the file."""
        if self.names is not None:
            return [self.names[row] for row in self.numbers]
        if self.table is not None and (columns := naming_columns(self.table, self.coordinates)):
            return np.array(self.table.texts(columns[0]), object)[self.numbers].tolist()
        if self.table is None:
            return [f"{kind} {row + 1}" for row in self.numbers]
        return [f"{self.table.row_word.lower()} {self.table.places[row]}" for row in self.numbers]


def as_key(name: str) -> str:
    """A name without what programs add on saving: the .0 of a float, or the apostrophe that disarms a formula."""
    return unicodedata.normalize("NFC", re.sub(r"^'(?=[=+@-])|^(-?\d+)\.0$", r"\1", name.strip()))


def has_naming_header(table: Table, column: int) -> bool:
    return _NAMES_ROWS.fullmatch(table.names[column]) is not None


def naming_columns(table: Table, used: Collection[int | None]) -> list[int]:
    """The other columns of text or identifiers in which most rows differ, with row counters last."""
    found = [
        column
        for column in range(len(table.names))
        if column not in used
        and (column not in table.numeric_columns or has_naming_header(table, column))
        and 2 * len(set(table.texts(column)) - {""}) > len(table.rows)
    ]
    return sorted(found, key=lambda column: is_row_counter(table, column))


def is_row_counter(table: Table, column: int) -> bool:
    """Whether this is the unnamed column of row numbers that pandas and R add."""
    if table.names[column].casefold() not in ("", "index", "unnamed: 0"):
        return False
    texts = table.texts(column)
    return any(texts == [str(start + row) for row in range(len(texts))] for start in (0, 1))
