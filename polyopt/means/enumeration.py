"""A finite search through all clusterings, for tiny inputs of any kind: ties, weights and all shapes of rules.

The optimum of the last m points is found for m = k + 1, k + 2, …, and each prunes the later searches
(Brusco, "A Repetitive Branch-and-Bound Procedure for Minimum Within-Cluster Sums of Squares
Partitioning"). Costs come from pairwise distances, so no digits cancel at any scale. `MeansPlan` calls it.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.points import Points
from polyopt.core.shapes import Shapes
from polyopt.engine.state import SearchState
from polyopt.proofs import Enumerated

_STEPS_PER_CALL = 200_000
_ROUNDING = 1e-12


class _Path(NamedTuple):
    """Per depth: the point's cluster, and each cluster's size, loads, weight and Σ w w' d² before it joins."""

    labels: Array
    loads: Array
    sizes: Array
    masses: Array
    pair_sums: Array
    links: Array  # Σ w w' d² from the point to each cluster; inf where a pair rule bars it


class _Costs(NamedTuple):
    """w w' d² by pair of points, the weights, and a bound on the cost of the points from each one on."""

    pairs: Array
    weights: Array
    tails: Array
    charges: Array  # by point and cluster; they count only in the search over all points


class _Limits(NamedTuple):
    """The rules, with the points in the search's order. The last cluster takes the points left out."""

    sizes: Array  # the least and most, by cluster
    loads: Array  # the least and most, by cluster and resource
    amounts: Array  # by point and resource
    relations: Array  # 1 for points that stay together, −1 for points kept apart, and 2 for both
    factors: Array  # by row, point and cluster
    sides: Array  # the least and most, by row
    twin: Array  # the last earlier cluster that no rule tells from this one, or −1


def enumerate_clusterings(
    points: Points, X: Array, state: SearchState, step_limit: float = np.inf, shapes: Shapes | None = None
) -> None:
    """Close `state`, unless time or steps run out. `X` is the data as given, which `points` has shifted.

    Without `shapes`, only the sizes of `points` hold.
    """
    n, k = points.n, points.k
    pairs = cdist(X, X, "sqeuclidean") * np.outer(points.weights, points.weights)
    order = [int(np.argmax(pairs.sum(axis=1)))]
    while len(order) < n:  # far-apart points first, so that costs rise early
        apart = pairs[order].min(axis=0)
        apart[order] = -1
        order.append(int(np.argmax(apart)))
    pairs, weights = np.ascontiguousarray(pairs[np.ix_(order, order)]), points.weights[order]
    tails, incumbent = np.zeros(n + 1), state.answer[order] % (k + 1)
    charges = np.zeros((n, k + 1)) if shapes is None or shapes.charges is None else shapes.charges.by_point()[order]
    loose, strict = _limits(points, shapes, order, charges)
    for first in range(max(n - k - 1, 0), -1, -1):
        together = (incumbent[first:, None] == incumbent[first:]) & (incumbent[first:] < k)
        mass = together @ weights[first:]
        best = float(((pairs[first:, first:] * together).sum(axis=1) / np.where(mass > 0, 2 * mass, 1)).sum())
        limits, charged = (loose, 0 * charges) if first else (strict, charges)
        best += charged[np.arange(n), incumbent].sum()
        path = _Path(np.full(n + 1, -1), np.zeros((n + 1, *limits.loads.shape[:2])), *np.zeros((4, n + 1, k + 1)))
        depth, labels = first, incumbent.copy()
        while depth >= first:
            if state.clock.expired or step_limit <= 0:
                return
            depth, best, steps = _search(
                _Costs(pairs, weights, tails, charged), limits, path, first, depth, best, labels
            )
            step_limit -= steps
        tails[first] = best * (1 - _ROUNDING)
    state.offer(best, np.where(labels < k, labels, -1)[np.argsort(order)])
    state.raise_bound(best * (1 - 2 * _ROUNDING), Enumerated(tuple(order)))


def _limits(points: Points, shapes: Shapes | None, order: list[int], charges: Array) -> tuple[_Limits, _Limits]:
    """Those that hold for any subset of the points, and those for all."""
    n, k, resources = points.n, points.k, shapes.loads if shapes else ()
    any_size, loads = np.tile([0, np.inf], (k + 1, 1)), np.tile([0, np.inf], (k + 1, len(resources), 1))
    any_size[k, 1] = shapes.most_left_out if shapes else 0
    sizes = np.vstack([np.column_stack([points.lower, points.upper]), any_size[k]])
    amounts, relations = np.zeros((n, len(resources))), np.zeros((n, n), np.int64)
    for position, resource in enumerate(resources):
        loads[:k, position] = np.column_stack([resource.lower, resource.upper])
        amounts[:, position] = resource.amounts[order]
    if shapes:
        relations = 1 * (shapes.groups[:, None] == shapes.groups)
        for first, second in shapes.apart:
            joined = shapes.groups[first] == shapes.groups[second]  # then they can only be left out
            relations[first, second] = relations[second, first] = 2 if joined else -1
        relations = np.ascontiguousarray(relations[np.ix_(order, order)])
    factors, sides = _row_tables(shapes, n, k)
    factors, twin = np.ascontiguousarray(factors[:, order]), np.full(k + 1, -1)
    last_alike: dict[bytes, int] = {}
    for cluster in range(k):
        traits = (
            sizes[cluster].tobytes()
            + loads[cluster].tobytes()
            + factors[:, :, cluster].tobytes()
            + charges[:, cluster].tobytes()
        )
        twin[cluster], last_alike[traits] = last_alike.get(traits, -1), cluster
    all_alike = np.append(np.arange(k) - 1, -1)
    loose = _Limits(any_size, np.empty((k + 1, 0, 2)), np.empty((n, 0)), relations, factors[:0], sides[:0], all_alike)
    return loose, _Limits(sizes, loads, amounts, relations, factors, sides, twin)


def _row_tables(shapes: Shapes | None, n: int, k: int) -> tuple[Array, Array]:
    """The general rows' factors and sides. Every cluster is open, so the terms on `open` move to the sides."""
    factors, sides = [np.empty((0, n, k + 1))], [np.empty((0, 2))]
    for rows in shapes.general_rows if shapes else ():
        given, table = (
            {name: each.toarray() for name, each in rows.matrices.items()},
            np.zeros((len(rows.lower), n, k + 1)),
        )
        if "assign" in given:
            table[:, :, :k] = given["assign"].reshape(-1, k, n).transpose(0, 2, 1)
        table[:, :, k] = given.get("left_out", 0.0)
        factors.append(table)
        sides.append(np.column_stack(rows.allowed) - (given["open"].sum(axis=1)[:, None] if "open" in given else 0.0))
    return np.concatenate(factors), np.concatenate(sides)


@kernel
def _rows_hold(factors: Array, sides: Array, labels: Array) -> bool:
    for row in range(len(sides)):
        total = 0.0
        for point in range(factors.shape[1]):
            total += factors[row, point, labels[point]]
        if not sides[row, 0] <= total <= sides[row, 1]:
            return False
    return True


@kernel
def _search(
    costs: _Costs, limits: _Limits, path: _Path, first: int, depth: int, best: float, best_labels: Array
) -> tuple[int, float, int]:
    """Go on with a depth-first search over the points from `first` on. It has ended when depth < first."""
    pairs, weights, tails, charges = costs
    labels, loads, sizes, masses, pair_sums, links = path
    size_bounds, load_bounds, amounts, relations, factors, sides, twin = limits
    n, k = len(weights), len(size_bounds) - 1
    for step in range(_STEPS_PER_CALL):
        if labels[depth] < 0:
            for cluster in range(k + 1):
                links[depth, cluster] = np.inf if relations[depth, depth] == 2 and cluster < k else 0.0
            for point in range(first, depth):
                links[depth, labels[point]] += pairs[depth, point]
                for cluster in range(k + 1 if relations[depth, point] else 0):
                    same = cluster == labels[point]
                    if (relations[depth, point] > 0 and not same) or (
                        relations[depth, point] != 1 and same and cluster < k
                    ):
                        links[depth, cluster] = np.inf
        cluster = labels[depth] = labels[depth] + 1
        if cluster > k:
            labels[depth], depth = -1, depth - 1
            if depth < first:
                return depth, best, step
            continue
        if sizes[depth, cluster] >= size_bounds[cluster, 1] or links[depth, cluster] == np.inf:
            continue
        if twin[cluster] >= 0 and sizes[depth, twin[cluster]] == 0:  # of empty twins, only the first is tried
            continue
        allowed, cost, missing = True, 0.0, 0.0
        for point in range(first, depth + 1):
            cost += charges[point, labels[point]]
        for other in range(k + 1):
            joins, is_short = other == cluster, False
            for resource in range(amounts.shape[1]):
                load = loads[depth, other, resource] + joins * amounts[depth, resource]
                loads[depth + 1, other, resource] = load
                allowed &= load <= load_bounds[other, resource, 1]
                is_short |= load < load_bounds[other, resource, 0]
            sizes[depth + 1, other] = sizes[depth, other] + joins
            mass = masses[depth + 1, other] = masses[depth, other] + joins * weights[depth]
            pair_sums[depth + 1, other] = pair_sums[depth, other] + (links[depth, other] if joins else 0.0)
            cost += pair_sums[depth + 1, other] / mass if mass > 0 and other < k else 0.0
            missing += max(size_bounds[other, 0] - sizes[depth + 1, other], 1.0 * is_short)
        if allowed and missing < n - depth and cost + tails[depth + 1] < best * (1 - _ROUNDING):
            if depth + 1 < n:
                depth += 1
            elif _rows_hold(factors, sides, labels):
                best = cost
                for point in range(n):
                    best_labels[point] = labels[point]
    return depth, best, _STEPS_PER_CALL
