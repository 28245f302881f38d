"""A table of distances with a row per point and a column per candidate, and the labels of both."""

import itertools
from collections.abc import Collection
from dataclasses import replace

from polyopt.errors import InputError
from polyopt.io.coordinates import is_blank
from polyopt.io.rows import as_key, naming_columns
from polyopt.io.table import Table, looks_numeric
from polyopt.kernels import Array


def with_numbered_header(table: Table) -> Table:
    """A first row of numbers is a header if it repeats the rows' labels, or has text where they have numbers."""
    if table.has_header or len(table.rows) < 2 or not table.numeric_columns:
        return table
    top, first = [cell.strip() for cell in table.rows[0]], table.numeric_columns[0]
    body = replace(table, names=top, has_header=True, rows=table.rows[1:], places=table.places[1:])
    if not looks_numeric(top[first]) and not is_blank(table.rows[1][first]) and top[first].casefold() != "inf":
        if top[first]:
            return replace(body, label_columns=[first])
    elif (column := _column_like_header(body)) is not None and len(top) - column > 2:
        if column < first or "0" not in top:  # a zero diagonal makes a symmetric matrix look the same
            return replace(body, label_columns=[column])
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
