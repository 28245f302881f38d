"""A table with a row per origin and destination, as routing tools export it.

`source` calls it to make a matrix of distances.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime import naming
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.io.coordinates import is_blank
from polyopt.io.rows import Rows, as_key
from polyopt.io.table import Table

_ORIGIN = re.compile(r"(origin|orig|from|source|src|input)[ _.]?(id|name|zone|node|index)?", re.IGNORECASE)
_DESTINATION = re.compile(r"(destination|dest|dst|to|target)[ _.]?(id|name|zone|node|index)?", re.IGNORECASE)
_TRAVEL = re.compile(r"(.*[ _.])?(minutes|mins|duration|distance|dist|km|miles|travel.?time)([ _.(].*)?", re.IGNORECASE)
_WIDEST = 12  # routing tools add a few columns; a matrix has many


def refuse_pair_table(
    table: Table, reserved: Collection[int | None], as_matrix: bool = False, by_shape: bool = True
) -> None:
    """The headers can tell or, if `by_shape`, the values. Which end holds the points is for the user to say."""
    if len(table.names) > _WIDEST or len(table.names) < 3:
        return
    free = [column for column in range(len(table.names)) if column not in reserved]
    ends = _named_ends(table, free)
    if ends is None and by_shape and (as_matrix or any(_TRAVEL.fullmatch(table.names[column]) for column in free)):
        fitting = (pair for pair in itertools.combinations(free, 2) if _list_pairs(table, pair, as_matrix))
        ends = min(fitting, key=lambda pair: sum(len(set(table.texts(column))) for column in pair), default=None)
    if ends is not None and set(table.numeric_columns) - set(ends):
        first, second = (table.names[column] for column in ends)
        raise InputError(
            f"This table seems to have a row per pair of '{first}' and '{second}'. Say which column is which with "
            "--origin (the points to serve), --destination (the candidate sites) and --distance. The columns are "
            f"{', '.join(table.names)}. If each row is a point after all, name its columns with --columns."
        )


def _named_ends(table: Table, free: list[int]) -> tuple[int, int] | None:
    origins, destinations = ([c for c in free if kind.fullmatch(table.names[c])] for kind in (_ORIGIN, _DESTINATION))
    return (origins[0], destinations[0]) if origins and destinations else None


def _list_pairs(table: Table, ends: tuple[int, int], as_matrix: bool) -> bool:
    """Whether two columns of identifiers repeat, while their combinations hardly do."""
    n_rows, texts = len(table.rows), [table.texts(column) for column in ends]
    numeric = [column in table.numeric_columns for column in ends]
    if any(is_numeric and not all(map(str.isdecimal, cells)) for is_numeric, cells in zip(numeric, texts)):
        return False
    counts = [len(set(cells)) for cells in texts]
    if min(counts) < 2 or max(counts) == n_rows or len(set(zip(*texts))) < 0.9 * n_rows:
        return False
    if as_matrix and not all(numeric):
        first = table.texts(0)
        return 0 in table.numeric_columns or len(set(first)) < n_rows  # else each row has its own label
    if n_rows == len(table.numeric_columns) and all(numeric):
        return False
    is_grouped = any(len(list(itertools.groupby(cells))) == count for cells, count in zip(texts, counts))
    return 2 * max(counts) <= n_rows and (is_grouped or n_rows == counts[0] * counts[1])


def read_pair_table(table: Table, origin: int, destination: int, distance: int) -> tuple[Array, Rows, Rows, list[str]]:
    """The matrix, its points and its candidates in the order in which they first appear, and notes."""
    if len({origin, destination, distance}) < 3:
        raise InputError("--origin, --destination and --distance must name three different columns.")
    starts, ends = _keys(table, origin), _keys(table, destination)
    row_of, column_of = ({key: at for at, key in enumerate(dict.fromkeys(keys))} for keys in (starts, ends))
    _refuse_one_direction(starts, ends)
    are_the_same = row_of.keys() == column_of.keys()
    column_of = row_of if are_the_same else column_of
    rows, columns = np.array([row_of[key] for key in starts]), np.array([column_of[key] for key in ends])
    filled = np.array([not is_blank(text) for text in table.texts(distance)])
    if not filled.any():
        raise InputError(f"--distance: column '{table.names[distance]}' holds no numbers.")
    values = np.full(len(rows), np.inf)
    values[filled] = table.subset(filled).numbers([distance])[:, 0]
    shape = len(row_of), len(column_of)
    _, firsts, same = np.unique(rows * shape[1] + columns, return_index=True, return_inverse=True)
    for clash in np.flatnonzero(values[firsts][same] != values)[:1]:
        lines = [str(table.places[at]) for at in np.flatnonzero((rows == rows[clash]) & (columns == columns[clash]))]
        raise InputError(
            f"The pair '{starts[clash]}', '{ends[clash]}' has different distances, on lines {', '.join(lines[:10])}. "
            "Keep one."
        )
    notes = [f"Read {len(rows)} pairs of {len(row_of)} points and {len(column_of)} candidates."]
    for names in [row_of] if are_the_same else [row_of, column_of]:
        spellings = Counter(name.casefold() for name in names)
        if alike := [name for name in names if spellings[name.casefold()] > 1]:
            notes.append(f"These names differ only in capitals, and count as different: {naming.listed(alike)}.")
    entries = [each[firsts[values[firsts] != np.inf]] for each in (values, rows, columns)]
    if are_the_same and (rows != columns).all():
        entries = [np.append(*each) for each in zip(entries, (np.zeros(shape[0]), *[np.arange(shape[0])] * 2))]
        notes.append("No place is paired with itself, so each is at distance 0 from itself.")
    X: Any = sparse.csr_array((entries[0], (entries[1], entries[2])), shape=shape)
    if forbidden := shape[0] * shape[1] - X.nnz:
        notes.append(f"Pairs without a distance are forbidden: {forbidden} of {shape[0] * shape[1]}.")
    else:  # a full table is the smaller form
        X = X.toarray()
    points = _distinct_rows(table, rows, origin, (destination, distance))
    return X, points, _distinct_rows(table, columns, destination, (origin, distance)), notes


def _keys(table: Table, column: int) -> list[str]:
    texts = table.texts(column)
    if "" in texts:
        place = table.places[texts.index("")]
        raise InputError(f"{table.row_word} {place}, column '{table.names[column]}' has no name. Fill it in.")
    key_of = {text: as_key(text) for text in set(texts)}
    return [key_of[text] for text in texts]


def _refuse_one_direction(starts: list[str], ends: list[str]) -> None:
    n_places, pairs = len({*starts, *ends}), {(start, end) for start, end in zip(starts, ends) if start != end}
    if n_places > 2 and 2 * len(pairs) == n_places * (n_places - 1) and not any((b, a) in pairs for a, b in pairs):
        raise InputError(
            "Each pair of places is listed in one direction only, which would forbid the other. "
            "Add the rows for the way back, with inf where there is none."
        )


def _distinct_rows(table: Table, groups: Array, key: int, dropped: tuple[int, int]) -> Rows:
    """A row per origin or destination, with the columns that say the same in all its pairs."""
    firsts = np.unique(groups, return_index=True)[1]
    models = [table.rows[first] for first in firsts[groups]]
    kept = [key] + [
        column
        for column in range(len(table.names))
        if column not in (key, *dropped) and all(row[column] == model[column] for row, model in zip(table.rows, models))
    ]
    own = table.subset(firsts)
    cells = [[row[column] for column in kept] for row in own.rows]
    own = replace(own, names=[table.names[column] for column in kept], rows=cells, label_columns=[0])
    rows = Rows(np.ones(len(firsts), bool), own)
    rows.name_by(0)
    return rows
