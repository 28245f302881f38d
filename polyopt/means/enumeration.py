"""A finite search through all clusterings, for tiny inputs of any kind: ties, weights and size bounds.

The optimum of the last m points is found for m = k + 1, k + 2, …, and each prunes the later searches
(Brusco, "A Repetitive Branch-and-Bound Procedure for Minimum Within-Cluster Sums of Squares
Partitioning"). Costs come from pairwise distances, so no digits cancel at any scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.plain_rules import LOAD_TOLERANCE, Rules
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.proofs import Enumerated

_STEPS_PER_CALL = 200_000
_ROUNDING = 1e-12


class _Path(NamedTuple):
    """Per depth: the point's cluster, and each cluster's size, load, weight and Σ w w' d² before it joins."""

    labels: Array
    sizes: Array
    loads: Array
    masses: Array
    pair_sums: Array
    links: Array  # Σ w w' d² from the point to each cluster; inf where a pair rule bars it


class _Limits(NamedTuple):
    """`bounds[c]` is a cluster's least and most size, then load; the last cluster takes the outliers.

    `relations` is 1 for points that stay together, and −1 for points kept apart; 2 means both.
    """

    bounds: Array
    demand: Array
    relations: Array


def enumerate_clusterings(
    points: Points, X: Array, state: SearchState, step_limit: float = np.inf, rules: Rules | None = None
) -> None:
    """Close `state`, unless time or steps run out. `X` is the data as given, which `points` has shifted."""
    n, k = points.n, points.k
    pairs = cdist(X, X, "sqeuclidean") * np.outer(points.weights, points.weights)
    order = [int(np.argmax(pairs.sum(axis=1)))]
    while len(order) < n:  # far-apart points first, so that costs rise early
        apart = pairs[order].min(axis=0)
        apart[order] = -1
        order.append(int(np.argmax(apart)))
    pairs, weights = np.ascontiguousarray(pairs[np.ix_(order, order)]), points.weights[order]
    tails, incumbent = np.zeros(n + 1), state.answer[order] % (k + 1)
    loose, strict = _limits(points, rules, order)
    for first in range(max(n - k - 1, 0), -1, -1):
        together = (incumbent[first:, None] == incumbent[first:]) & (incumbent[first:] < k)
        mass = together @ weights[first:]
        best = float(((pairs[first:, first:] * together).sum(axis=1) / np.where(mass > 0, 2 * mass, 1)).sum())
        path = _Path(np.full(n + 1, -1), *np.zeros((5, n + 1, k + 1)))
        depth, labels = first, incumbent.copy()
        while depth >= first:
            if state.clock.expired or step_limit <= 0:
                return
            depth, best, steps = _search(
                pairs, weights, loose if first else strict, tails, path, first, depth, best, labels
            )
            step_limit -= steps
        tails[first] = best * (1 - _ROUNDING)
    state.offer(best, np.where(labels < k, labels, -1)[np.argsort(order)])
    state.raise_bound(best * (1 - 2 * _ROUNDING), Enumerated(tuple(order)))


def _limits(points: Points, rules: Rules | None, order: list[int]) -> tuple[_Limits, _Limits]:
    """Those that hold for any subset of the points, and those for all."""
    n = points.n
    loose = np.tile([0, np.inf, 0, np.inf], (points.k + 1, 1))
    loose[-1, 1] = rules.outliers if rules else 0
    strict, demand, relations = loose.copy(), np.zeros(n), np.zeros((n, n), np.int64)
    strict[:-1, :2] = np.column_stack([points.lower, points.upper])
    if rules:
        strict[:-1, 2:] = np.column_stack(
            [rules.load_min * (1 - LOAD_TOLERANCE), rules.load_max * (1 + LOAD_TOLERANCE)]
        )
        demand, relations = rules.demand[order], 1 * (rules.groups[:, None] == rules.groups)
        for first, second in rules.apart:
            joined = rules.groups[first] == rules.groups[second]  # then they can only be left out
            relations[first, second] = relations[second, first] = 2 if joined else -1
        relations = np.ascontiguousarray(relations[np.ix_(order, order)])
    return _Limits(loose, demand, relations), _Limits(strict, demand, relations)


@kernel
def _search(
    pairs: Array,
    weights: Array,
    limits: _Limits,
    tails: Array,
    path: _Path,
    first: int,
    depth: int,
    best: float,
    best_labels: Array,
) -> tuple[int, float, int]:
    """Go on with a depth-first search over the points from `first` on. It has ended when depth < first."""
    labels, sizes, loads, masses, pair_sums, links = path
    bounds, demand, relations = limits
    n, k = len(weights), len(bounds) - 1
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
        if sizes[depth, cluster] >= bounds[cluster, 1] or links[depth, cluster] == np.inf:
            continue
        allowed, cost, missing = loads[depth, cluster] + demand[depth] <= bounds[cluster, 3], 0.0, 0.0
        for other in range(k + 1):
            joins = other == cluster
            # Of several empty clusters with the same bounds, only the first is tried.
            twin = other < cluster < k and sizes[depth, other] == 0 and sizes[depth, cluster] == 0
            for side in range(4 if twin else 0):
                twin &= bounds[other, side] == bounds[cluster, side]
            sizes[depth + 1, other] = sizes[depth, other] + joins
            loads[depth + 1, other] = loads[depth, other] + joins * demand[depth]
            mass = masses[depth + 1, other] = masses[depth, other] + joins * weights[depth]
            pair_sums[depth + 1, other] = pair_sums[depth, other] + (links[depth, other] if joins else 0.0)
            cost += pair_sums[depth + 1, other] / mass if mass > 0 and other < k else 0.0
            missing += max(
                bounds[other, 0] - sizes[depth + 1, other], 1.0 * (loads[depth + 1, other] < bounds[other, 2])
            )
            allowed &= not twin
        if allowed and missing < n - depth and cost + tails[depth + 1] < best * (1 - _ROUNDING):
            if depth + 1 < n:
                depth += 1
            else:
                best = cost
                for point in range(n):
                    best_labels[point] = labels[point]
    return depth, best, _STEPS_PER_CALL
