"""What the names in data frames and series mean. Neither pandas nor polars is imported.

`Problem`, `local_search` and `audit` call it to match values to rows by label.
"""

import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime import naming, validation
from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.errors import InputError

Columns = tuple[Any, ...] | None


class _Positions(np.ndarray):
    """Row numbers that are settled, so that `dataclasses.replace` does not read them as labels."""


def index_of(values: Any) -> Any:
    """The index of a pandas frame or series; otherwise None."""
    return values.index if hasattr(values, "iloc") else None


def _columns_of(table: Any) -> Columns:
    """The column names of a frame, unless they are the ones that pandas or polars make up."""
    if not hasattr(table, "columns") or hasattr(table, "column_names"):  # Arrow's `columns` are the data
        return None
    names = tuple(table.columns)
    return None if _only_counts(names) or all(name == f"column_{i}" for i, name in enumerate(names)) else names


def _only_counts(labels: Any) -> bool:
    return all(isinstance(label, numbers.Integral) and label == i for i, label in enumerate(labels))


def row_labels(table: Any, given: Any) -> Any:
    """A frame's index, or else the labels that were given beside the table."""
    index = index_of(table)
    return _fitting(given, table, axis=0) if index is None else index


def column_names(table: Any, given: Any) -> Columns:
    """A frame's column names, or else the ones that were given beside bare numbers."""
    if hasattr(table, "columns"):
        return _columns_of(table)
    return None if _fitting(given, table, axis=1) is None else tuple(given)


def _fitting(labels: Any, table: Any, axis: int) -> Any:
    """`dataclasses.replace` passes on the old labels, even with a table of another shape."""
    try:
        return labels if labels is not None and np.shape(table)[axis : axis + 1] == (len(labels),) else None
    except ValueError:  # ragged rows get their own message later
        return None


def are_places(columns: Columns) -> bool:
    """Whether the columns are exactly a latitude and a longitude."""
    return columns is not None and len(columns) == 2 and sphere.place_columns(columns) is not None


def read_matrix(matrix: Any, given: Any) -> tuple[Array, Columns]:
    """Distances and the names of their columns. Columns that have the rows' labels go in the order of the rows."""
    if sparse.issparse(matrix):
        return validation.as_sparse_distances(matrix, "X"), column_names(matrix, given)
    index = index_of(matrix)
    is_square = index is not None and matrix.ndim == 2 and len(index) == matrix.shape[1]
    if is_square and index.is_unique and index.isin(matrix.columns).all():
        matrix = matrix[index]
    return validation.as_distance_matrix(matrix, "X"), column_names(matrix, given)


def read_points(X: Any, candidates: Any, given: Any, metric: str) -> tuple[Array, Array | None, Columns]:
    """The points, the candidates, and the names of the columns, which are in one order for both."""
    own, on_sphere = column_names(X, given), metric == "haversine"
    columns = _latitude_first(own) if on_sphere else own
    points = _as_points(X, "X", None if columns == own else np.array([1, 0]))
    if on_sphere:
        _require_degrees(points, "X", columns, index_of(X))
    if candidates is None:
        return points, None, columns
    theirs = column_names(candidates, given)
    if theirs is None and columns != own:
        raise InputError(
            "X has the longitude first and candidates has no column names, so its order is unclear. "
            "Pass candidates as a frame with the columns of X, or put the latitude first in both."
        )
    order = _column_order(theirs, columns, "candidates")
    if order is None and on_sphere and theirs != _latitude_first(theirs):
        order = np.array([1, 0])
    sites = _as_points(candidates, "candidates", order)
    if sites.shape[1] != points.shape[1]:
        raise InputError(
            f"candidates has {sites.shape[1]} columns and X has {points.shape[1]}. Give both the same coordinates."
        )
    if on_sphere:
        _require_degrees(sites, "candidates", _latitude_first(theirs), index_of(candidates))
    return points, sites, columns


def in_column_order(table: Any, name: str, columns: Columns) -> Any:
    """Further coordinates, with a frame's columns in the order of a problem's."""
    order = _column_order(_columns_of(table), columns, name)
    return table if order is None else _as_points(table, name, order)


def _latitude_first(columns: Columns) -> Columns:
    return columns[::-1] if columns is not None and sphere.has_longitude_first(columns) else columns


def _column_order(own: Columns, wanted: Columns, name: str) -> Array | None:
    """Which of a table's own columns stands for each wanted one; None if they go by position."""
    if own is None or wanted is None or own == wanted:
        return None
    if are_places(own) and are_places(wanted):
        return None if sphere.has_longitude_first(own) == sphere.has_longitude_first(wanted) else np.array([1, 0])
    if set(own).isdisjoint(wanted):
        return None
    return np.argsort(naming.positions(own, wanted, f"The columns of {name}", complete=True))


def _as_points(table: Any, name: str, order: Array | None) -> Array:
    """Coordinates, with their columns in this order."""
    if (index := index_of(table)) is not None and table.ndim == 2 and (blank := table.isna().any(axis=1)).any():
        raise InputError(
            f"{name} has missing (NaN) coordinates in {blank.sum()} row(s): {naming.listed(index[blank.to_numpy()])}. "
            f"Fill them in, or pass {name}.dropna()."
        )
    points = validation.as_points(table, name)
    return points if order is None else validation.as_floats(points[:, order], name)


def _require_degrees(places: Array, name: str, columns: Columns, index: Any) -> None:
    """Refuse places, latitude first, that are not on the globe."""
    for axis, kind, limit in ((0, "latitude", 90), (1, "longitude", 180)):
        if columns is not None and are_places(columns) and (rows := np.flatnonzero(abs(places[:, axis]) > limit)).size:
            labels = rows if index is None else np.fromiter(index, object)[rows]
            raise InputError(
                f"Column {columns[axis]!r} of {name} is named as a {kind}, which runs from −{limit} to {limit}, but "
                f"it is out of range in {len(rows)} row(s): {naming.listed(labels)}. The first value is "
                f"{places[rows[0], axis]:g}. Are the names swapped? For a flat map, pass metric='euclidean'."
            )
    sphere.require_degrees(places, name)


def with_labels(message: str, points: Any, sites: Any) -> str:
    """Follow each "row 3", "rows 3 and 4", "3 with 4" or "site 3" with its label, unless the labels only count."""

    def labelled(found: re.Match[str]) -> str:
        labels = sites if found[1].lower() in ("site", "candidate") else points
        if labels is None or _only_counts(labels):
            return found[0]
        names = list(labels)
        return re.sub(
            r"\d+", lambda at: f"{at[0]} ({names[int(at[0])]})" if int(at[0]) < len(names) else at[0], found[0]
        )

    return re.sub(r"\b([Rr]ows?|site|candidate|joins them:) \[?\d+(?:(?: and | with |, )\d+)*", labelled, message)


def aligned(values: Any, name: str, labels: Any) -> Any:
    """A series in the order of these labels. Anything else goes by position, and is returned as it is."""
    order = order_of(index_of(values), name, labels)
    return values if isinstance(order, slice) else values.iloc[order]


def order_of(own: Any, name: str, labels: Any) -> Array | slice:
    """The positions in `own` of these labels, or all as they stand."""
    if own is None or labels is None or own is labels:
        return slice(None)
    keys, names = list(own), list(labels)
    # An index that only counts the rows names nothing, unless the other one holds the same numbers.
    if keys == names or (
        (_only_counts(keys) or _only_counts(names)) and set(keys) != set(names) and len(keys) == len(names)
    ):
        return slice(None)
    return np.argsort(naming.positions(keys, names, name, complete=True))


def as_positions(values: Any, name: str, labels: Any, length: int, pairs: bool) -> Any:
    """Row numbers for the labels, or pairs of labels, in `values`. What is malformed is left to `as_rows`."""
    if not pairs and index_of(values) is not None and values.ndim == 1 and values.dtype.kind == "b":
        return _chosen_by_mask(values, name, labels, length)
    if labels is None or isinstance(values, _Positions) or not (keys := _keys(values, pairs)):
        return values
    names, is_index = list(labels), hasattr(values, "get_indexer")
    if any(isinstance(key, bool | np.bool_) for key in keys):
        return values
    is_numeric = all(isinstance(key, numbers.Real) for key in keys)
    if is_numeric and (_only_counts(names) if is_index else not _mean_labels(keys, names, name, pairs)):
        return values
    return naming.positions(keys, names, name, complete=False).reshape((-1, 2) if pairs else -1).view(_Positions)


def _chosen_by_mask(mask: Any, name: str, labels: Any, length: int) -> Array:
    if mask.isna().any():
        raise InputError(f"{name} is neither true nor false for {naming.listed(mask.index[mask.isna()])}.")
    chosen = aligned(mask, name, labels).to_numpy(bool)
    if len(chosen) != length:
        raise InputError(f"As a mask, {name} needs one value per candidate ({length}), but it has {len(chosen)}.")
    return np.flatnonzero(chosen).view(_Positions)


def _keys(values: Any, pairs: bool) -> list[Any]:
    """The entries in one flat list, which is empty if they have the wrong shape."""
    if hasattr(values, "columns"):
        values = values.to_numpy()
    entries = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if pairs:
        if not all(isinstance(pair, list | tuple | np.ndarray) and len(pair) == 2 for pair in entries):
            return []
        entries = [key for pair in entries for key in pair]
    return [] if any(isinstance(key, list | set | dict | np.ndarray) for key in entries) else entries


def _mean_labels(keys: Sequence[Any], names: Sequence[Any], name: str, pairs: bool) -> bool:
    """Whether numbers are labels. They are positions if they can only be that, or if it makes no difference."""
    known = set(names)
    if not all(0 <= key < len(names) and key == int(key) for key in keys):
        return not known.isdisjoint(keys) and not _only_counts(names)
    if known.issuperset(keys) and (unclear := [key for key in dict.fromkeys(keys) if names[int(key)] != key]):
        as_labels = f"pandas.MultiIndex.from_tuples({name})" if pairs else f"pandas.Index({name})"
        raise InputError(
            f"{name} has numbers that are labels, and also the positions of other rows: {naming.listed(unclear)}. "
            f"For labels, pass {as_labels}. For positions, drop the frame's labels, as with reset_index(drop=True)."
        )
    return False
