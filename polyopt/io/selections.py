"""Options that pick rows: candidates, fixed sites, and pairs.

The command line's `Request` calls it to turn columns, files and names into positions.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime import naming
from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.errors import InputError
from polyopt.io import coordinates, files, joins, places
from polyopt.io.cells import looks_numeric
from polyopt.io.files import Reference
from polyopt.io.rows import Rows, as_key, is_row_counter, naming_columns
from polyopt.io.source import Reading, Source
from polyopt.io.table import Table

_YES, _NO = {"1", "1.0", "yes", "y", "true", "x"}, {"", "0", "0.0", "no", "n", "false"}


def _marked(table: Table, column: int, option: str) -> Array:
    texts = [text.casefold() for text in table.texts(column)]
    for place, text in zip(table.places, texts):
        if text not in _YES | _NO:
            raise InputError(
                f"{option}: line {place} has '{text}' in column '{table.names[column]}'. Use yes or no, or 1 or 0."
            )
    return np.flatnonzero([text in _YES for text in texts])


def read_candidates(source: Source, text: str, reading: Reading) -> None:
    """Give the source the candidates that a column marks or a file lists."""
    points, option = source.points, "--candidates"
    if (reference := joins.find_file(points, text, option)) is None:
        assert points.table is not None
        rows = _marked(points.table, points.table.require_column(text, option), option)
        names = points.names and [points.names[row] for row in rows]
        source.sites = Rows(points.placed[rows], points.table.subset(rows), names, points.id_column, points.coordinates)
        source.candidates = source.X[points.in_problem(rows[points.placed[rows]])]
        return
    if reference.column is not None:
        raise InputError(f"{option} takes a whole file or sheet, without ':{reference.column}'.")
    table, notes = reference.read(option, reading.header), list[str]()
    on_earth = (reading.metric or source.defaults.get("metric")) == "haversine"
    try:
        sites = Rows(np.ones(len(table.rows), bool), table)
        sites.coordinates = _candidate_columns(source, table, on_earth, files.is_geojson(reference.path))
        named = table.column_index(reading.id) if reading.id and table.has_header else None
        sites.name_by(named if named is not None else next(iter(naming_columns(table, sites.coordinates)), None))
        source.candidates = coordinates.read_coordinates(sites, on_earth, bool(reading.skip_missing), notes)
    except InputError as error:
        raise InputError(f"{option} {reference.path}: {error}") from error
    source.sites = sites
    named_by = "" if sites.id_column is None else f", named by the column '{sites.id_column}'"
    source.notes += [f"{option}: {note}" for note in (*table.notes, f"Read {len(sites)} sites{named_by}.", *notes)]


def _candidate_columns(source: Source, table: Table, on_earth: bool, is_geojson: bool) -> list[int]:
    """The columns named like the points' coordinates; places may also have other names or another form."""
    own, columns = source.table, source.points.coordinates
    every = list(range(len(table.names)))
    if on_earth and is_geojson:
        return every[-2:]
    if own is not None and own.has_header and table.has_header:
        names = [own.names[column] for column in columns]
        if not on_earth or all(table.column_index(name) is not None for name in names):
            return [table.require_column(name, "the points' coordinates") for name in names]
    if on_earth and (found := places.find_places(table, every)):
        return found[:: -1 if sphere.has_longitude_first([table.names[column] for column in found]) else 1]
    if own is not None and own.has_header and table.has_header:
        raise InputError(f"No columns hold latitude and longitude. The columns are {', '.join(table.names[:30])}.")
    typed = (source.resolved.get("columns") or "").split(",")
    was_swapped = on_earth and own is not None and (len(columns) == 1 or sphere.has_longitude_first(typed))
    return table.numeric_columns[:: -1 if was_swapped else 1]


def read_fixed(source: Source, text: str) -> Array:
    """The candidates that a column marks, or that a list or a file names."""
    sites, option = source.sites, "--fixed"
    words = [text] if as_key(text) in sites.keys else text.split(",")
    column = None if looks_numeric(text) or sites.table is None else sites.table.column_index(text)
    is_column = column is not None and column not in sites.coordinates
    reference = None if is_column or looks_numeric(text) else Reference.find(text)
    if is_column:
        assert sites.table is not None and source.table is not None
        found = _marked(sites.table, sites.table.require_column(text, option), option)
        are_points = sites.coordinates is source.points.coordinates
        if are_points and len(_marked(source.table, source.table.require_column(text, option), option)) > len(found):
            raise InputError(f"{option}: column '{text}' marks a row that is no candidate. Mark it as a candidate too.")
    elif reference is None:
        found = _find_rows(source, sites, words, option)
    elif reference.column is not None or not joins.is_list(reference.read(option), sites):
        return _marked(*joins.read_values(source, sites, text, option), option)
    else:
        lines = _without_header(source, joins.read_lines(reference, option), sites, option)
        found = _find_rows(source, sites, lines.texts(0), option)
    if len(unplaced := found[~sites.placed[found]]):
        shown = naming.listed(sites.names[row] if sites.names else row for row in unplaced)
        raise InputError(f"{option}: a site without coordinates cannot stay open ({shown}). Fill them in.")
    return sites.in_problem(found)


def read_pairs(source: Source, text: str, option: str) -> Array:
    """Pairs of points: those with the same value in a column, or those listed in a file."""
    points = source.points
    reference = joins.find_file(points, text, option)
    if reference is None or reference.column is not None:
        table, column = joins.read_values(source, points, text, option)
        return _equal_values(table.texts(column), text, option)
    table = _without_header(source, reference.read(option, header=False), points, option)
    first, second = (table.texts(column) for column in _pair_columns(table, points, option))
    pairs = _find_rows(source, points, [*first, *second], option).reshape(2, -1).T
    source.notes.append(f"{option}: read {len(pairs)} pair{'s' * (len(pairs) != 1)} from {reference.path}.")
    is_placed = points.placed[pairs].all(axis=1)
    if is_placed.all():
        return points.in_problem(pairs)
    source.notes.append(f"{option}: pairs with an unplaced row were set aside ({(~is_placed).sum()}).")
    if option == "--apart":
        return points.in_problem(pairs[is_placed])
    # Two rows that must both be with an unplaced one must still be with each other.
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(points),) * 2)
    groups = connected_components(links, directed=False)[1][points.placed]
    return _equal_values(map(str, groups), text, option)


def _equal_values(tags: Iterable[str], column: str, option: str) -> Array:
    tagged = defaultdict(list)
    for row, tag in enumerate(tags):
        if tag:
            tagged[tag].append(row)
    if option == "--apart" and max(map(len, tagged.values()), default=0) > 1000:
        raise InputError(
            f"--apart: over 1,000 rows share a value in column '{column}'. Leave the cells of free rows empty."
        )
    pairs = (itertools.combinations(r, 2) if option == "--apart" else itertools.pairwise(r) for r in tagged.values())
    return np.array(list(itertools.chain(*pairs)), np.int64).reshape(-1, 2)


def _without_header(source: Source, table: Table, rows: Rows, option: str) -> Table:
    """The first line is a header if it has text, and no row's name."""
    top = [as_key(cell) for cell in table.rows[0]]
    is_from_pandas = top[0] == "" and len(top) == 3
    if table.has_header or (not is_from_pandas and (set(top) & set(rows.keys) or all(map(looks_numeric, top)))):
        return table
    if len(table.rows) == 1:
        _find_rows(source, rows, top, option)
    source.notes.append(f"{option}: line {table.places[0]} is taken for a header: {', '.join(top)}")
    body = table.subset(range(1, len(table.rows)))
    body.names, body.has_header = top, True
    return body


def _pair_columns(table: Table, rows: Rows, option: str) -> list[int]:
    columns = [column for column in range(len(table.names)) if not is_row_counter(table, column)]
    if len(columns) > 2:
        known = set(rows.keys)
        named = [column for column in columns if known.intersection(map(as_key, table.texts(column)))]
        columns = named or [column for column in columns if column in table.numeric_columns]
    if len(columns) != 2:
        raise InputError(
            f"{option}: a file of pairs needs two columns of names or row numbers, but this one has "
            f"{', '.join(table.names[:30])}. Keep just those two. Names need --id."
        )
    return columns


def _find_rows(source: Source, rows: Rows, words: list[str], option: str) -> Array:
    """The rows of the file that these words name. Numbers are positions only where no name is a number."""
    keys = [as_key(word) for word in words]
    are_numbers = all(key.isdecimal() for key in keys)
    if rows.names is not None and (not are_numbers or any(key.isdecimal() for key in rows.keys)):
        source.joined.append(option)
        return naming.positions(keys, rows.keys, option, complete=False)
    if rows.names is None and rows.table is not None:
        for column in naming_columns(rows.table, rows.coordinates):
            names = [as_key(name) for name in rows.table.texts(column)]
            are_positions = names == [str(row) for row in range(len(rows))]
            if set(keys) <= set(names) and not are_positions and not is_row_counter(rows.table, column):
                name = rows.table.names[column]
                raise InputError(
                    f"{option}: {naming.listed(dict.fromkeys(keys))} seem to be values of the column '{name}'. Add "
                    f"--id '{name}'{' or, if they are row numbers, replace them with such values' * are_numbers}."
                )
    if unknown := [key for key in dict.fromkeys(keys) if not key.isdecimal() or int(key) >= len(rows)]:
        raise InputError(
            f"{option}: found no column, file or row for {naming.listed(unknown)}. Rows are numbered from 0 to "
            f"{len(rows) - 1}{', and names need --id' * (rows.names is None)}."
        )
    return np.array([int(key) for key in keys], np.int64)
