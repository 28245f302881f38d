"""A table of distances with a row per point and a column per candidate, and the labels of both.

`source` calls it for precomputed distances.
"""

import itertools
from collections.abc import Collection
from dataclasses import replace

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.io.cells import is_missing, looks_numeric
from polyopt.io.coordinates import is_blank
from polyopt.io.rows import as_key, naming_columns
from polyopt.io.table import Table


def with_numbered_header(table: Table) -> Table:
    """A first row of numbers is a header if it starts with text where the other rows have a number."""
    if table.has_header or len(table.rows) < 2 or not table.numeric_columns:
        return table
    top, first = [cell.strip() for cell in table.rows[0]], table.numeric_columns[0]
    if not looks_numeric(top[first]) and not is_missing(top[first]):
        return replace(table.subset(range(1, len(table.rows))), names=top, has_header=True, label_columns=[first])
    heads = [top[column] for column in table.numeric_columns]
    if first > 0 and len(heads) > 1 and len(heads) != len(table.rows) and _rise(heads):
        raise InputError(
            f"The first row ({', '.join(top[:4])}) could be the candidates' names or distances. "
            "Say --header or --no-header."
        )
    return table


def find_labels(table: Table, reserved: Collection[int | None]) -> int | None:
    """The column that labels the rows."""
    if table.has_header and (column := _column_like_header(table)) is not None:
        return column
    return next(iter([*table.label_columns, *naming_columns(table, reserved)]), None)


def sites_among(table: Table, names: list[str]) -> set[int]:
    """The columns of distances that --fixed names. One of ones and zeros beside a square matrix marks sites instead."""
    named = {table.column_index(name) for name in names}
    has_spare_column = len(table.numeric_columns) > len(table.rows)
    return {
        column
        for column in table.numeric_columns
        if column in named and not (has_spare_column and set(map(as_key, table.texts(column))) <= {"", "0", "1"})
    }


def refuse_numbered_rows(table: Table, columns: list[int]) -> None:
    """For a matrix without labels, whose first column may be just that."""
    if table.has_header and len(columns) != len(table.rows) >= 3 and _rise(texts := table.texts(columns[0])):
        name = table.names[columns[0]]
        raise InputError(
            f"Column '{name}' ({', '.join(texts[:3])}, …) could be the rows' names or distances. "
            f"Say --id '{name}', or name all the columns of distances with --columns."
        )


def in_row_order(table: Table, columns: list[int], row_keys: list[str]) -> list[int]:
    """The columns in the order of the rows, if both have the same labels."""
    column_of = {as_key(table.names[column]): column for column in columns}
    if table.has_header and len(row_keys) == len(columns) == len(column_of) and set(row_keys) == set(column_of):
        return [column_of[key] for key in row_keys]
    return columns


def read_distances(table: Table, columns: list[int]) -> Array:
    try:
        return table.numbers(columns)
    except InputError:
        for (place, row), column in itertools.product(zip(table.places, table.rows), columns):
            if is_blank(row[column]):
                raise InputError(
                    f"{table.row_word} {place}, column '{table.names[column]}' has no distance. Fill it in, or write "
                    "inf where that candidate cannot serve that point."
                ) from None
        raise


def _column_like_header(table: Table) -> int | None:
    """The column whose values are all among the names to its right."""
    for column in range(min(len(table.names), 5)):
        labels = set(map(as_key, table.texts(column)))
        if len(labels) == len(table.rows) and labels <= set(map(as_key, table.names[column + 1 :])):
            return column
    return None


def _rise(texts: list[str]) -> bool:
    return all(map(str.isdecimal, texts)) and all(int(a) < int(b) for a, b in itertools.pairwise(texts))
