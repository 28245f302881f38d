"""An interior-point method for location LPs, whose steps cost little more than a pass over the pairs.

    min c·x    subject to    Σ_{e of client i} x_e = 1,    border · x = b,    0 ≤ x_e ≤ u_e + x_parent(e)

Pairs and clients are eliminated from Newton's equations by hand, which leaves a dense system over the parents (the
sites) and the border's rows (Mehrotra, "On the Implementation of a Primal-Dual Interior Point Method"). Its multipliers
lie in the middle of the best ones, where knapsacks and fixing gain most. They are only proposals.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from polyopt._runtime.kernels import Array, kernel, summing_kernel

_MOST_STEPS = 80
_TO_BOUNDARY = 0.9  # with the usual 0.99, steps soon get short on these LPs


class LinkedProgram(NamedTuple):
    """The first `n_parents` columns are parents, and a `parent` of that number means none.

    Client i has the columns from start[i] to start[i + 1]. Those before start[0] have no client.
    """

    cost: Array
    upper: Array
    parent: Array
    n_parents: int
    start: Array
    border: sparse.csc_array
    sides: Array


class Estimate(NamedTuple):
    """`multipliers` are by client and then by row. They prove `bound`, and the columns' `values` cost `cost`."""

    values: Array
    multipliers: Array
    bound: float
    cost: float
    steps: int


class _Point(NamedTuple):
    """`primal` holds the values and then the room below their upper bounds, and `dual` the prices of both."""

    primal: Array
    dual: Array
    multipliers: Array


class _Newton:
    """The equations at one point, factorised."""

    def __init__(self, program: LinkedProgram, point: _Point) -> None:
        self._program, self._point, border, m = program, point, program.border, program.n_parents
        self._columns = program.parent, m, program.start, border.indptr, border.indices, border.data
        self._weights = (point.dual / point.primal).reshape(2, -1)
        system = np.zeros((size := m + border.shape[0], size))
        _accumulate(self._columns, self._weights, system)
        system = system + system.T
        self._scales = 1 / np.sqrt(np.abs(system.diagonal()) + 1e-300)
        system *= self._scales * self._scales[:, None]
        system[np.diag_indices(size)] *= 1 + 1e-11
        self._factors = lapack.dgetrf(system.T, overwrite_a=True)[:2] if size else ()

    def direction(self, targets: Array, missing: Array) -> _Point:
        """The step that changes the products of primal and dual by `targets`, and the rows by what is `missing`."""
        primal, n = self._point.primal, len(self._program.start) - 1
        pulls, change, moves = (
            (targets / primal).reshape(2, -1),
            np.empty((2, len(primal) // 2)),
            np.empty(len(missing)),
        )
        unknowns = np.zeros(len(self._scales))
        left = _substitute(self._columns, self._weights, pulls, missing, unknowns, change, moves)
        if len(left):
            unknowns = self._scales * lapack.dgetrs(*self._factors, self._scales * left)[0]
            _substitute(self._columns, self._weights, pulls, missing, unknowns, change, moves)
        moves[n:] = unknowns[self._program.n_parents :]
        pulls -= self._weights * change
        return _Point(change.ravel(), pulls.ravel(), moves)


@np.errstate(all="ignore")  # a step that overflows ends the search
def solve_linked(
    program: LinkedProgram, multipliers: Array, spread: Array, is_enough: Callable[[float, float], bool]
) -> Estimate:
    """From a guess of the `multipliers`, until `is_enough(bound, cost)`.

    `spread` is each column's first share of the gap.
    """
    point, (cost, upper, _, _, start, border, sides) = _first_point(program, multipliers, spread), program
    wanted, shares, best = np.append(np.ones(len(start) - 1), sides), np.tile(spread / (2 * spread.sum()), 2), None
    for step in range(_MOST_STEPS):
        values, products = point.primal[: len(cost)], point.primal * point.dual
        missing = wanted - np.append(np.add.reduceat(values, start[:-1]), border @ values)
        bound, gap = point.multipliers @ wanted - upper @ point.dual[len(cost) :], products.sum()
        if best is not None and not np.isfinite(bound + gap):
            break
        best = Estimate(values, point.multipliers, bound, max(float(cost @ values), bound + gap), step)
        if np.abs(missing[: len(start) - 1]).max() < 0.01 and is_enough(best.bound, best.cost):
            break
        if not point.primal.min() > 0:  # rounding, beside huge bounds
            break
        newton = _Newton(program, point)
        guess = newton.direction(-products, missing)
        along, across = _reach(point.primal, guess.primal), _reach(point.dual, guess.dual)
        crossed = guess.primal * guess.dual
        hoped = gap + along * (guess.primal @ point.dual) + across * (guess.dual @ point.primal)
        centring = ((hoped + along * across * crossed.sum()) / gap) ** 3 * gap
        move = newton.direction(centring * shares - products - crossed, missing)
        along, across = (_TO_BOUNDARY * _reach(now, change, 1 / _TO_BOUNDARY) for now, change in zip(point[:2], move))
        point = _Point(*(now + length * change for now, change, length in zip(point, move, (along, across, across))))
    assert best is not None
    return best


def _reach(now: Array, change: Array, most: float = 1.0) -> float:
    """The longest step that keeps all positive."""
    return 1 / max(-(change / now).min(), 1 / most)


def _first_point(program: LinkedProgram, multipliers: Array, spread: Array) -> _Point:
    """It keeps all bounds and the dual equations, as every step does."""
    cost, upper, parent, m, start, border, _ = program
    reduced = cost - border.T @ multipliers[len(start) - 1 :]
    reduced[start[0] :] -= np.repeat(multipliers[: len(start) - 1], np.diff(start))
    reach = upper + np.append(0.9 * upper[:m], 0.0)[parent]
    values, above = _centre(reduced, reach, spread)
    reduced[:m] -= np.bincount(parent, above, m + 1)[:m]
    values[:m], above[:m] = 0.9 * upper[:m], np.maximum(-reduced[:m], 0.0) + spread[:m] + 0.01 * np.abs(reduced[:m])
    return _Point(np.append(values, reach - values), np.append(reduced + above, above), multipliers)


def _centre(reduced: Array, reach: Array, spread: Array) -> tuple[Array, Array]:
    """The x that minimises reduced · x − spread · log(x (reach − x)), and the price of its upper bound."""
    slope = np.abs(reduced) * reach / (2 * spread)
    near = reach / (1 + slope + np.sqrt(1 + slope**2))
    return np.where(reduced > 0, near, reach - near), spread / np.where(reduced > 0, reach - near, near)


@summing_kernel
def _accumulate(columns: tuple, weights: Array, system: Array) -> None:
    """Half of the dense system, which its transpose completes."""
    (parent, m, start, first, row, factor), (low, high) = columns, (weights[0], weights[1])
    totals, places, sums = np.zeros(len(system)), np.empty(len(system) + 1, np.uint32), np.empty(len(system) + 1)
    client, count, whole = 0, 0, 0.0
    for column in range(len(parent)):
        ease, site = 1 / (low[column] + high[column]), parent[column]
        if column < m:
            system[column, column] -= 0.5 / ease
        elif site < m:
            system[site, site] -= 0.5 * high[column] * low[column] * ease
        for term in range(first[column], first[column + 1]):
            place = m + row[term]
            if column < m:
                system[column, place] += factor[term]
                continue
            if site < m:
                system[site, place] += ease * high[column] * factor[term]
            for other in range(first[column], first[column + 1]):
                system[place, m + row[other]] += 0.5 * ease * factor[term] * factor[other]
            if column >= start[0]:
                places[count], count = place, count + (totals[place] == 0)
                totals[place] += ease * factor[term] + 1e-300
        if column < start[0]:
            continue
        whole += ease
        if site < m:
            places[count], count = site, count + (totals[site] == 0)
            totals[site] += ease * high[column] + 1e-300
        if column + 1 == start[client + 1]:
            for at in range(count):
                sums[at], totals[places[at]] = totals[places[at]], 0.0
            for at in range(count):
                line, weight = system[places[at]], sums[at] / whole
                line[places[at]] -= 0.5 * weight * sums[at]
                for other in range(np.uint64(at)):
                    line[places[other]] -= weight * sums[other]
            client, count, whole = client + 1, 0, 0.0


@kernel
def _substitute(
    columns: tuple, weights: Array, pulls: Array, missing: Array, unknowns: Array, change: Array, moves: Array
) -> Array:
    """The `change` and the clients' `moves` that follow from the `unknowns`. Returns the dense system's right side."""
    (parent, m, start, first, row, factor), (low, high) = columns, (weights[0], weights[1])
    left, n = np.zeros(len(unknowns)), len(start) - 1
    for place in range(m, len(left)):
        left[place] = missing[n + place - m]
    for column in range(m):
        change[0, column], change[1, column] = unknowns[column], -unknowns[column]
        left[column] = pulls[1, column] - pulls[0, column]
    for client in range(-1, n):
        begin, end, rest, whole = start[client] if client >= 0 else m, start[client + 1], missing[max(client, 0)], 0.0
        for column in range(begin, end):
            push = pulls[0, column] - pulls[1, column]
            push += high[column] * unknowns[parent[column]] if parent[column] < m else 0.0
            for term in range(first[column], first[column + 1]):
                push += factor[term] * unknowns[m + row[term]]
            ease = 1 / (low[column] + high[column])
            change[0, column], change[1, column], rest, whole = push, ease, rest - ease * push, whole + ease
        move = moves[max(client, 0)] = rest / whole if client >= 0 else 0.0
        for column in range(begin, end):
            step = change[0, column] = change[1, column] * (change[0, column] + move)
            change[1, column] = -step
            if parent[column] < m:
                change[1, column] += unknowns[parent[column]]
                left[parent[column]] -= high[column] * step + pulls[1, column]
            for term in range(first[column], first[column + 1]):
                left[m + row[term]] -= factor[term] * step
    return left
