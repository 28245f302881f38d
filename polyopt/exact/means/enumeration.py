"""A finite search through all clusterings, for tiny inputs of any kind: ties, weights and size bounds.

The optimum of the last m points is found for m = k + 1, k + 2, …, and each prunes the later searches
(Brusco, "A Repetitive Branch-and-Bound Procedure for Minimum Within-Cluster Sums of Squares
Partitioning"). Costs come from pairwise distances, so no digits cancel at any scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from polyopt.kernels import Array, kernel
from polyopt.points import Points
from polyopt.proofs import Enumerated
from polyopt.standing import Standing

_STEPS_PER_CALL = 200_000
_ROUNDING = 1e-12


class _Path(NamedTuple):
    """Per depth: the point's cluster, and each cluster's size, weight and Σ w w' d² before it joins."""

    labels: Array
    sizes: Array
    masses: Array
    pair_sums: Array
    links: Array  # Σ w w' d² from the point to each cluster


def enumerate_clusterings(points: Points, X: Array, standing: Standing, step_limit: float = np.inf) -> None:
    """Close `standing`, unless time or steps run out. `X` is the data as given, which `points` has shifted."""
    n, k = points.n, points.k
    pairs = cdist(X, X, "sqeuclidean") * np.outer(points.weights, points.weights)
    order = [int(np.argmax(pairs.sum(axis=1)))]
    while len(order) < n:  # far-apart points first, so that costs rise early
        apart = pairs[order].min(axis=0)
        apart[order] = -1
        order.append(int(np.argmax(apart)))
    pairs, weights = np.ascontiguousarray(pairs[np.ix_(order, order)]), points.weights[order]
    tails, incumbent = np.zeros(n + 1), standing.answer[order]
    for first in range(max(n - k - 1, 0), -1, -1):
        lower, upper = (points.lower, points.upper) if first == 0 else (0 * points.lower, 0 * points.upper + n)
        together = incumbent[first:, None] == incumbent[first:]
        mass = together @ weights[first:]
        best = float(((pairs[first:, first:] * together).sum(axis=1) / np.where(mass > 0, 2 * mass, 1)).sum())
        path = _Path(np.full(n + 1, -1), np.zeros((n + 1, k), np.int64), *np.zeros((3, n + 1, k)))
        depth, labels = first, incumbent.copy()
        while depth >= first:
            if standing.clock.expired or step_limit <= 0:
                return
            depth, best, steps = _search(pairs, weights, lower, upper, tails, path, first, depth, best, labels)
            step_limit -= steps
        tails[first] = best * (1 - _ROUNDING)
    labels = labels[np.argsort(order)]
    standing.offer(points.cost(labels), labels)
    standing.raise_bound(best * (1 - 2 * _ROUNDING), Enumerated(tuple(order)))


@kernel
def _search(
    pairs: Array,
    weights: Array,
    lower: Array,
    upper: Array,
    tails: Array,
    path: _Path,
    first: int,
    depth: int,
    best: float,
    best_labels: Array,
) -> tuple[int, float, int]:
    """Go on with a depth-first search over the points from `first` on. It has ended when depth < first."""
    labels, sizes, masses, pair_sums, links = path
    n, k = len(weights), len(lower)
    for step in range(_STEPS_PER_CALL):
        if labels[depth] < 0:
            for cluster in range(k):
                links[depth, cluster] = 0.0
            for point in range(first, depth):
                links[depth, labels[point]] += pairs[depth, point]
        cluster = labels[depth] = labels[depth] + 1
        if cluster == k:
            labels[depth], depth = -1, depth - 1
            if depth < first:
                return depth, best, step
            continue
        allowed, cost, missing = sizes[depth, cluster] < upper[cluster], 0.0, 0
        for other in range(k):
            joins = other == cluster
            # Of several empty clusters with the same bounds, only the first is tried.
            twin = other < cluster and lower[other] == lower[cluster] and upper[other] == upper[cluster]
            allowed &= not (twin and sizes[depth, other] == 0 and sizes[depth, cluster] == 0)
            sizes[depth + 1, other] = sizes[depth, other] + joins
            mass = masses[depth + 1, other] = masses[depth, other] + joins * weights[depth]
            pair_sums[depth + 1, other] = pair_sums[depth, other] + joins * links[depth, other]
            cost += pair_sums[depth + 1, other] / mass if mass > 0 else 0.0
            missing += max(lower[other] - sizes[depth + 1, other], 0)
        if allowed and missing < n - depth and cost + tails[depth + 1] < best * (1 - _ROUNDING):
            if depth + 1 < n:
                depth += 1
            else:
                best = cost
                for point in range(n):
                    best_labels[point] = labels[point]
    return depth, best, _STEPS_PER_CALL
