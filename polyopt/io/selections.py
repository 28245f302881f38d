"""Options that pick rows: candidates, fixed sites, and pairs."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polyopt.errors import InputError
from polyopt.io.source import Source, read_table
from polyopt.io.table import Table
from polyopt.kernels import Array

_YES, _NO = {"1", "1.0", "yes", "y", "true", "x"}, {"", "0", "0.0", "no", "n", "false"}


def _marked(table: Table, name: str, option: str) -> Array:
    texts = [text.casefold() for text in table.texts(table.require_column(name, option))]
    for place, text in zip(table.places, texts):
        if text not in _YES | _NO:
            raise InputError(f"{option}: line {place} has '{text}' in column '{name}'. Use yes or no, or 1 or 0.")
    return np.flatnonzero([text in _YES for text in texts])


@dataclass(frozen=True)
class Sites:
    """The table that has a row per candidate, and the candidates' coordinates unless they are all the points."""

    table: Table | None
    coordinates: Array | None = None
    all_rows: Table | None = None

    @classmethod
    def read(cls, source: Source, text: str | None, header: bool | None) -> "Sites":
        table = source.table
        if text is None:
            return cls(table)
        if table is not None and (table.column_index(text) is not None or not Path(text).is_file()):
            rows = _marked(table, text, "--candidates")
            return cls(
                replace(table, rows=[table.rows[r] for r in rows], places=[table.places[r] for r in rows]),
                source.X[rows],
                table,
            )
        own = read_table(Path(text), header)
        if table is not None and table.has_header and own.has_header:
            return cls(own, own.numbers([own.require_column(name, "--candidates") for name in source.columns]))
        return cls(own, own.numbers(own.numeric_columns[:: -1 if source.is_reversed else 1]))

    def marked(self, name: str, option: str) -> Array:
        """The candidates with a yes in this column."""
        if self.table is None:
            raise InputError(f"{option}: this file has no columns. Give the sites' numbers, counted from 0.")
        found = _marked(self.table, name, option)
        if self.all_rows is not None and len(_marked(self.all_rows, name, option)) > len(found):
            raise InputError(f"{option}: column '{name}' marks a row that is no candidate. Mark it as a candidate too.")
        return found


def read_pairs(source: Source, text: str | None, name: str) -> Array | None:
    """Pairs of rows: those with the same value in a column, or those listed in a file, counted from 0."""
    table = source.table
    if text is None:
        return None
    if table is None or (table.column_index(text) is None and Path(text).is_file()):
        listed = read_table(Path(text))
        return listed.numbers(listed.numeric_columns)
    tagged = defaultdict(list)
    for row, tag in enumerate(table.texts(table.require_column(text, f"--{name}"))):
        if tag:
            tagged[tag].append(row)
    if name == "apart" and max(map(len, tagged.values()), default=0) > 1000:
        raise InputError(
            f"--apart: over 1,000 rows share a value in column '{text}'. Leave the cells of free rows empty."
        )
    pairs = (
        itertools.pairwise(rows) if name == "together" else itertools.combinations(rows, 2) for rows in tagged.values()
    )
    return np.array(list(itertools.chain(*pairs)))
