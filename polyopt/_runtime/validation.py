"""Turning what callers pass into checked, private, read-only values.

`Problem`, the rules and each public call use it, so that bad input is refused in the same words.
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InfeasibleError, InputError, TooLargeError

# Squares of values in this range, times weights in it, stay far from overflow and underflow.
LARGEST = 1e60
SMALLEST = 1e-60


@dataclass(frozen=True)
class Lent:
    """An array that will not change while it is in use, and so needs no copy."""

    array: Array


def unlocked(array: Array) -> Array:
    """A writable view of what `as_floats` gave. Kernels would be compiled again for a read-only one."""
    view = array.view()
    try:
        view.flags.writeable = True
    except ValueError:  # on a worker, the memory itself may be read-only
        return array.copy()
    return view


def as_floats(values: Any, name: str) -> Array:
    """A read-only float64 copy."""
    if isinstance(values, Lent):
        return _locked(np.require(values.array, np.float64, ["C", "W", "E"]))
    if hasattr(values, "tocsr"):
        raise InputError(f"{name} is a sparse matrix. Pass a dense one, such as {name}.toarray().")
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries. Fill them in or drop their rows.")
    try:
        given = np.asarray(values)
        if given.dtype.kind in "cmM":
            raise TypeError(f"its type is {given.dtype}")
        array = np.array(given, dtype=np.float64, order="C")
    except MemoryError as error:
        raise TooLargeError(f"There is not enough memory for a copy of {name} ({error}). Use fewer points.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} must hold real numbers only, in rows of equal length ({error}). Drop or convert the other values."
        ) from error
    return _locked(array)


def _locked(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def refuse_where(bad: Array, array: Array, name: str, kind: str, way_out: str) -> None:
    """Raise, with the count and the first place, if any entry is marked bad."""
    if bad.any():
        first = np.unravel_index(np.argmax(bad), bad.shape)
        place = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), first))
        raise InputError(
            f"{name} has {np.count_nonzero(bad)} {kind} value(s); the first is {array[first]}"
            f"{' at ' + place if place else ''}. {way_out}"
        )


def _as_table(values: Any, name: str) -> Array:
    table = as_floats(values, name)
    if table.ndim != 2 or table.size == 0:
        hint = f" For one number per point, pass {name}.reshape(-1, 1)." if table.ndim == 1 else ""
        raise InputError(
            f"{name} must be a table with one row per point and at least one row and column, "
            f"but its shape is {table.shape}.{hint}"
        )
    return table


def _refuse_extreme(size: float, name: str) -> None:
    if size > LARGEST or 0 < size < SMALLEST:
        raise InputError(
            f"{name} has values of size {size:.3g}; costs can be computed for sizes from {SMALLEST:g} "
            f"to {LARGEST:g}. Change the unit."
        )


def _refuse_nan(array: Array, name: str) -> None:
    refuse_where(np.isnan(array), array, name, "missing (NaN)", "Fill them in or drop their rows.")


def as_points(values: Any, name: str) -> Array:
    """A table of finite coordinates."""
    points = _as_table(values, name)
    size = max(points.max(), -points.min())
    if not np.isfinite(size):
        _refuse_nan(points, name)
        refuse_where(np.isinf(points), points, name, "infinite", "Coordinates must be finite.")
    _refuse_extreme(size, name)
    return points


def as_sparse_distances(values: Any, name: str) -> Any:
    """The same from a SciPy sparse matrix, which keeps its stored zeros and drops its entries of inf."""
    from scipy import sparse

    if values.ndim != 2 or not min(values.shape):
        raise InputError(f"{name} needs a row per point and a column per candidate, but its shape is {values.shape}.")
    entries = values.tocoo()
    data, kept = as_floats(entries.data, name), entries.data != np.inf
    for at in np.flatnonzero(~(data >= 0))[:1]:
        raise InputError(
            f"{name} has {data[at]} in row {entries.row[at]}, column {entries.col[at]}. Distances are 0 or more."
        )
    matrix = sparse.csr_array((data[kept], (entries.row[kept], entries.col[kept])), shape=values.shape)
    if matrix.nnz < kept.sum():
        raise InputError(f"{name} stores some pairs more than once, which SciPy would add up. Keep one of each.")
    _refuse_extreme(matrix.data.max(initial=0.0), name)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def as_distance_matrix(values: Any, name: str) -> Array:
    """A clients-by-candidates table of distances, where inf forbids a pair."""
    matrix = _as_table(values, name)
    if not matrix.min() >= 0:
        _refuse_nan(matrix, name)
        refuse_where(matrix < 0, matrix, name, "negative", "Distances are 0 or more; inf forbids a pair.")
    size = matrix.max()
    if size == np.inf:
        size = matrix.max(where=np.isfinite(matrix), initial=0.0)
    _refuse_extreme(size, name)
    return matrix


def _as_number_or_vector(values: Any, name: str, length: int, per: str) -> Array:
    array = as_floats(values, name)
    if not array.shape and float(array) >= 0:
        return array
    if array.shape not in ((), (length,)):
        raise InputError(f"{name} needs one value per {per} ({length}), but its shape is {array.shape}.")
    _refuse_nan(array, name)
    refuse_where(array < 0, array, name, "negative", "Use values of 0 or more.")
    return array


def as_amounts(values: Any, name: str, length: int, per: str) -> Array:
    """A vector of finite, non-negative numbers; one number stands for all."""
    array = _as_number_or_vector(values, name, length, per)
    refuse_where(np.isinf(array), array, name, "infinite", "Use finite values.")
    _refuse_extreme(array.max(), name)
    return np.broadcast_to(array, (length,))


def as_limits(values: Any, name: str, length: int, per: str) -> Array:
    """A vector of non-negative numbers, where inf means no limit; one number stands for all."""
    return np.broadcast_to(_as_number_or_vector(values, name, length, per), (length,))


def as_rows(values: Any, name: str, length: int, pairs: bool = False) -> Array:
    """Row numbers, or pairs of them; None gives none."""
    if values is None:
        return np.empty((0, 2) if pairs else 0, np.int64)
    if np.asarray(values).dtype == np.bool_:
        raise InputError(f"{name} takes row numbers, not truth values. Use np.flatnonzero(mask).")
    rows = as_floats(sorted(values) if isinstance(values, set) else values, name)
    if rows.size and (rows.ndim != 2 or rows.shape[1] != 2 if pairs else rows.ndim > 1):
        raise InputError(f"{name} must be a list of {'pairs of ' * pairs}row numbers, but its shape is {rows.shape}.")
    unusable = ~((rows >= 0) & (rows < length) & (rows == np.floor(rows)))
    refuse_where(unusable, rows, name, "unusable", f"Rows are numbered from 0 to {length - 1}.")
    return rows.astype(np.int64).reshape((-1, 2) if pairs else -1)


def as_sizes(values: Any, name: str, length: int, per: str) -> Array:
    """A whole number or a vector of them, as given; inf means no bound."""
    array = _as_number_or_vector(values, name, length, per)
    refuse_where(array != np.floor(array), array, name, "fractional", "Sizes count points: use whole numbers.")
    return array


def size_vectors(size_min: Any, size_max: Any, length: int, per: str, n_points: int) -> tuple[Array, Array]:
    """Lower and upper size bounds as integer vectors. Values above `n_points` are cut down."""
    lower = as_sizes(0 if size_min is None else size_min, "size_min", length, per)
    upper = as_sizes(np.inf if size_max is None else size_max, "size_max", length, per)
    where = "" if lower.ndim == upper.ndim == 0 else f" for {per} {np.argmax(lower > upper)}"
    lower, upper = np.broadcast_to(lower, (length,)), np.broadcast_to(upper, (length,))
    if (lower > upper).any():
        first = np.argmax(lower > upper)
        raise InfeasibleError(
            f"size_min is {lower[first]:g}{where}, above size_max, {upper[first]:g}. Lower the one or raise the other."
        )
    return np.minimum(lower, 2**40).astype(np.int64), np.minimum(upper, n_points).astype(np.int64)


def require_sizes_add_up(lower: Array, upper: Array, k: int, n_points: int, outliers: int = 0) -> None:
    """Raise unless the k lowest minima and the k highest maxima enclose the number of points."""
    needed, room = int(np.sort(lower)[:k].sum()), int(np.sort(upper)[-k:].sum())
    if room + outliers < n_points:
        each = f"of at most {upper[0]} " if upper.min() == upper.max() else "within size_max "
        raise InfeasibleError(
            f"{k} clusters {each}hold {room} points, but there are {n_points}. "
            f"Raise size_max to {math.ceil((n_points - outliers) / k)} or add clusters."
        )
    if needed > n_points:
        each = f"of at least {lower[0]} " if lower.min() == lower.max() else "within size_min "
        raise InfeasibleError(
            f"{k} clusters {each}need {needed} points, but there are {n_points}. "
            f"Lower size_min to {n_points // k} or use fewer clusters."
        )


def as_sites(values: Any, shape: tuple[int, int]) -> Array:
    """One site per cluster, from a table or the same numbers in a vector."""
    sites = as_floats(values, "sites")
    if sites.shape not in (shape, (shape[0] * shape[1],)):
        raise InputError(f"sites needs the shape {shape}, a row per cluster, not {sites.shape}.")
    return as_points(sites.reshape(shape), "sites").copy()


def as_labels(values: Any, n_points: int, k: int | None = None) -> Array:
    """A cluster number per point, from 0 to k − 1."""
    labels, limit = as_floats(values, "labels"), k or n_points
    if labels.shape != (n_points,):
        raise InputError(f"labels needs one value per point ({n_points}), but its shape is {labels.shape}.")
    unusable = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))
    refuse_where(unusable, labels, "labels", "unusable", f"Number the clusters from 0 to {limit - 1}.")
    return labels.astype(np.int64)


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def as_seconds(time_limit: Any) -> float:
    """A time limit; None means no limit."""
    if time_limit is None:
        return math.inf
    if not isinstance(time_limit, numbers.Real) or not float(time_limit) >= 0:
        raise InputError(f"time_limit must be 0 or more seconds, or None for no limit, not {time_limit!r}.")
    return float(time_limit)


def as_fraction(value: Any, name: str) -> float:
    """A number in [0, 1)."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be at least 0 and below 1 (0.01 is 1%), not {value!r}.")
    return float(value)


def as_generator(random_state: Any) -> np.random.Generator:
    """A NumPy generator from a seed, a generator, a RandomState or None."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state must be a whole number of at least 0, a NumPy generator or None, not {random_state!r}."
        ) from error
