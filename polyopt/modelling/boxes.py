"""Finite bounds for a user's variables, which a priced bound needs. Some best solution always lies within them.

Rows bound a variable directly. Beyond that, a variable need go no farther towards its dearer end than any row can ask.
Of two variables with opposite columns, as in over − under, one can stay at its lower bound.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.charges import Variables

_ROUNDS = 50
_MARGIN = 1e-8  # above what a row may be missed by


def boxed(variables: Variables, matrix: sparse.csr_array, least_room: Array, most_room: Array) -> Variables:
    """For the rows matrix @ v ≤ room, where the room depends on the clustering. Some bounds may stay infinite."""
    cost, (low, high) = variables.cost.copy(), _whole(variables.lower, variables.upper, variables.integer)
    over, under = _opposites(variables, matrix.tocsc())
    rest_over, rest_under = low[over], low[under]
    low[over], low[under], high[under], cost[over] = -np.inf, 0.0, 0.0, np.nan  # `over` stands for their difference
    entries = matrix.tocoo()
    row, column, factor, rises = entries.row, entries.col, entries.data, entries.data > 0

    def meeting(room: Array, ends: Array, outwards: float) -> Array:
        """For each entry, the value at which its row is just met while the other variables are at `ends`."""
        terms = factor * ends
        finite = np.where(np.isinf(terms), 0.0, terms)
        others = np.bincount(row, finite, len(room))[row] - finite
        doubt = _MARGIN * (np.bincount(row, np.abs(finite), len(room)) + np.abs(room))[row]
        is_endless = np.bincount(row, np.isinf(terms), len(room))[row] > np.isinf(terms)
        return np.where(is_endless, outwards * np.inf, room[row] - others + outwards * doubt) / factor

    def extreme(kind: np.ufunc, start: float, where: Array, values: Array) -> Array:
        kind.at(found := np.full(len(cost), start), column[where], values[where])
        return found

    for _ in range(_ROUNDS):
        before = low, high
        reach = meeting(most_room, np.where(rises, low[column], high[column]), 1.0)
        tops, bottoms = extreme(np.minimum, np.inf, rises, reach), extreme(np.maximum, -np.inf, ~rises, reach)
        bottoms, tops = _whole(bottoms, tops, variables.integer)
        high = np.clip(tops, low, high)  # if they cross, there is no solution, and any box will do
        low = np.clip(bottoms, low, high)
        safe = meeting(least_room, np.where(rises, high[column], low[column]), -1.0)
        enough, harmless = extreme(np.maximum, -np.inf, ~rises, safe), extreme(np.minimum, np.inf, rises, safe)
        enough, harmless = _whole(enough, harmless, variables.integer)
        is_idle = (cost == 0) & (enough == -np.inf) & (harmless == np.inf)
        enough[is_idle], harmless[is_idle] = 0.0, 0.0
        high = np.where((cost >= 0) & (np.maximum(enough, low) > -np.inf), np.clip(enough, low, high), high)
        low = np.where((cost <= 0) & (np.minimum(harmless, high) < np.inf), np.clip(harmless, low, high), low)
        if (
            np.array_equal(np.isinf(before), np.isinf([low, high]))
            and not (high - low < (before[1] - before[0]) / 2).any()
        ):
            break
    high[under], high[over] = (
        np.maximum(rest_over - low[over], rest_under),
        np.maximum(high[over] + rest_under, rest_over),
    )
    low[over], low[under] = rest_over, rest_under
    return replace(variables, lower=low, upper=high)


def _whole(rounded_up: Array, rounded_down: Array, integer: Array) -> tuple[Array, Array]:
    return np.where(integer, np.ceil(rounded_up), rounded_up), np.where(integer, np.floor(rounded_down), rounded_down)


def _opposites(variables: Variables, matrix: sparse.csc_array) -> Array:
    """Two rows of variables that can fall together, without end from above, at no cost and with no row changed."""
    waiting: dict[tuple[bytes, bytes, bool], int] = {}
    pairs = []
    for at in np.flatnonzero(np.isfinite(variables.lower) & (variables.upper == np.inf)).tolist():
        span, is_whole = slice(*matrix.indptr[at : at + 2]), bool(variables.integer[at])
        rows, factors = matrix.indices[span].tobytes(), matrix.data[span]
        other = waiting.get(key := (rows, (-factors).tobytes(), is_whole))
        if rows and other is not None and variables.cost[at] + variables.cost[other] >= 0:
            pairs.append((at, waiting.pop(key)))
        else:
            waiting[rows, factors.tobytes(), is_whole] = at
    return np.array(pairs, np.int64).reshape(-1, 2).T
