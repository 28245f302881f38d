"""A value for each point or candidate: a column of their own table, or of another that is joined by name.

The options that name a column or a file are read here.
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt._runtime import naming
from polyopt.errors import InputError
from polyopt.io import binary, files
from polyopt.io.files import Reference
from polyopt.io.rows import Rows, as_key, is_row_counter, naming_columns
from polyopt.io.source import Source
from polyopt.io.table import Table
from polyopt.io.text import read_text

_CLUSTER = re.compile(r"cluster(_\d+)?|labels?", re.IGNORECASE)
_TEXT_OPTIONS = (
    "--labels",
    "--fixed",
    "--candidates",
    "--together",
    "--apart",
    "--quota",
    "--current",
    "--current-sites",
)


def find_file(rows: Rows, text: str, option: str) -> Reference | None:
    """The file that an option names, or None for a column of the rows' own table, which comes first."""
    if rows.table is not None and rows.table.column_index(text) is not None:
        return None
    if (reference := Reference.find(text)) is None:
        columns = "" if rows.table is None else f" The columns are {', '.join(rows.table.names[:30])}."
        raise InputError(f"{option}: there is no column '{text[:255]}', and no such file.{columns}")
    return reference


def read_values(source: Source, rows: Rows, text: str, option: str) -> tuple[Table, int]:
    """A table with a row for each placed one of `rows`, in their order, and its column that the option means."""
    if (reference := find_file(rows, text, option)) is None:
        table = rows.placed_table()
        assert table is not None
        return table, table.require_column(text, option)
    table = reference.read(option)
    if is_list(table, rows) and reference.column is None:
        return _by_position(_as_list(reference, table, len(rows), option), rows, option), 0
    value = None if reference.column is None else table.require_column(reference.column, option)
    if value is None and option == "--labels":
        value = max((column for column, name in enumerate(table.names) if _CLUSTER.fullmatch(name)), default=None)
    key = _key_column(table, rows, value, option)
    if value is None:
        value = _value_column(table, key, reference, option)
    if key is None or rows.names is None:
        _refuse_unused_names(table, value, rows, option)
        return _by_position(table, rows, option), value
    source.joined.append(option)
    source.notes.append(f"{option}: matched the rows of {reference.path} by name.")
    return _by_name(_with_all_rows(table, key, rows), key, rows, option), value


def read_labels(source: Source, text: str, option: str) -> list[Any]:
    """A label per point, and None for a blank. They are integers if all are, unless that would change or merge some."""
    table, column = read_values(source, source.points, text, option)
    source.label_names.append(table.names[column])
    labels: dict[str, Any] = {each: as_key(each) or None for each in table.texts(column)}
    with suppress(ValueError):
        numbers = {each: float(key) for each, key in labels.items() if key and not re.match(r"0\d", key)}
        if len(set(numbers.values())) == len(set(labels.values()) - {None}) and all(
            map(float.is_integer, numbers.values())
        ):
            labels |= {each: int(number) for each, number in numbers.items()}
    return [labels[each] for each in table.texts(column)]


def is_list(table: Table, rows: Rows) -> bool:
    """Whether each line is one value, which may be several words."""
    is_prose = table.separator == " " and not table.numeric_columns
    return len(table.names) == 1 or (is_prose and not set(table.texts(0)) & set(rows.keys))


def read_lines(reference: Reference, option: str) -> Table:
    """A file of one column, with every line as a row."""
    if binary.is_binary(reference.path) or files.is_geojson(reference.path):
        return reference.read(option, header=False)
    texts = enumerate(read_text(reference.path).splitlines(), 1)
    lines = {place: [line.strip().strip('"')] for place, line in texts if line.strip()}
    return Table([option], False, list(lines.values()), list(lines))


def _as_list(reference: Reference, table: Table, length: int, option: str) -> Table:
    """One line more than there are rows is a header."""
    lines = read_lines(reference, option)
    if len(lines.rows) == length + 1 and not lines.has_header:
        return lines.subset(range(1, length + 1))
    return table if len(table.rows) == length != len(lines.rows) and len(table.names) == 1 else lines


def _key_column(table: Table, rows: Rows, value: int | None, option: str) -> int | None:
    """The column with the identifiers' header, or else the one that holds the most of them."""
    known = set(rows.keys)
    others = [
        column
        for column in range(len(table.names))
        if column != value and (not is_row_counter(table, column) or set(table.texts(column)) == known)
    ]
    if value is None and len(others) < 2:
        return None

    def likeness(column: int) -> tuple[bool, int]:
        has_same_header = bool(rows.id_column) and table.names[column].casefold() == str(rows.id_column).casefold()
        return table.has_header and has_same_header, len(known.intersection(map(as_key, table.texts(column))))

    # Where nothing matches, the first column is the key, unless it holds the amounts.
    amounts = [] if option in _TEXT_OPTIONS else table.numeric_columns
    return max(others, key=lambda column: (likeness(column), column not in amounts), default=None)


def _value_column(table: Table, key: int | None, reference: Reference, option: str) -> int:
    others = [column for column in range(len(table.names)) if column != key and not is_row_counter(table, column)]
    if len(others) > 1 and option not in _TEXT_OPTIONS:
        others = [column for column in others if column in table.numeric_columns] or others
    if len(others) != 1:
        sheet = f":{reference.sheet or ''}" * files.is_workbook(reference.path)
        raise InputError(
            f"{option}: {reference.path} has the columns {', '.join(table.names[:30])}. "
            f"Say which one holds the values, as in {option} {reference.path}{sheet}:COLUMN"
        )
    return others[0]


def _with_all_rows(table: Table, key: int, rows: Rows) -> Table:
    """The names settle whether the first row is a header, which its look alone cannot."""
    if table.has_header and as_key(table.names[key]) in set(rows.keys) - set(map(as_key, table.texts(key))):
        return replace(table, rows=[table.names, *table.rows], places=[table.places[0] - 1, *table.places])
    first = as_key(table.rows[0][key])
    if not table.has_header and first == rows.id_column and first not in rows.keys:
        return table.subset(range(1, len(table.rows)))
    return table


def _by_name(table: Table, key: int, rows: Rows, option: str) -> Table:
    keys = [as_key(text) for text in table.texts(key)]
    if keys == rows.keys:  # even repeated names leave no doubt then
        return table.subset(rows.placed)
    wanted = [rows.keys[row] for row in rows.numbers]
    unplaced = set(rows.keys) - set(wanted)
    kept = np.flatnonzero([key not in unplaced for key in keys])
    found = naming.positions([keys[row] for row in kept], wanted, option, complete=True)
    return table.subset(kept[np.argsort(found)])


def _by_position(table: Table, rows: Rows, option: str) -> Table:
    if len(table.rows) != len(rows):
        raise InputError(
            f"{option}: the file has {len(table.rows)} values for {len(rows)} rows. Give one for each row, in order, "
            "or add a column of names."
        )
    return table.subset(rows.placed)


def _refuse_unused_names(table: Table, value: int, rows: Rows, option: str) -> None:
    """Position counts unless both files have something like names, and those do not line up."""
    theirs = [column for column in range(len(table.names)) if column != value and not is_row_counter(table, column)]
    own = rows.table
    if own is None or rows.names is not None or not theirs:
        return
    headers = {table.names[column] for column in theirs} if table.has_header and own.has_header else set()
    shared = [column for column, name in enumerate(own.names) if name in headers and column not in rows.coordinates]
    suspects = [column for column in shared if len(set(own.texts(column))) == len(own.rows)]
    suspects += [column for column in naming_columns(own, rows.coordinates) if not is_row_counter(own, column)]
    their_keys = [list(map(as_key, table.texts(column))) for column in theirs]
    if suspects and not any(list(map(as_key, own.texts(column))) in their_keys for column in suspects):
        raise InputError(
            f"{option}: the file's rows have names, which do not line up with the data's. Say which column of the "
            f"data they match, as in --id '{own.names[suspects[0]]}'. To go by position, keep only the values."
        )
