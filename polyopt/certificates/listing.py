"""Bounds whose record is only a method: they are derived again by the plainest form of that method."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import ROUNDOFF, lowered_sum, require
from polyopt.core.evaluation import spanning_lengths
from polyopt.core.plain_rules import Rules
from polyopt.core.points import Points
from polyopt.problem import Problem

_STEP_LIMIT = 3_000_000_000
_MOST_POINTS = 100


def lightest_forest(problem: Problem, rows: Array, trees: int) -> float:
    return lowered_sum(spanning_lengths(problem, rows)[: len(rows) - trees])


def least_by_enumeration(points: Points, X: Array, order: Array, rules: Rules | None, goal: float) -> float:
    """min(goal, the optimum), from the optima of ever more of the last points in `order`."""
    require(points.n <= _MOST_POINTS, "There are too many points to enumerate.")
    n, k, weights = points.n, points.k, points.weights[order]
    pairs, tails, steps = cdist(X[order], X[order], "sqeuclidean") * np.outer(weights, weights), np.zeros(n + 1), 0
    outliers, place = rules.outliers if rules else 0, np.argsort(order)
    bounds = [points.lower, points.upper, *((rules.load_min, rules.load_max) if rules else ())]
    twins = np.triu((np.array(bounds)[:, :, None] == np.array(bounds)[:, None]).all(axis=0), 1)
    for first in range(max(n - k - 1, 0), -1, -1):
        best, waiting = goal, [(np.empty((1, 0), np.int64), np.zeros((1, k)))]
        while waiting:
            labels, sums = waiting.pop()
            point = first + labels.shape[1]
            require((steps := steps + labels.size * k) < _STEP_LIMIT, "The enumeration takes too long to repeat.")
            inside = labels[:, None] == np.arange(k)[:, None]
            empty, links = ~inside.any(axis=2), inside @ pairs[point, first:point]
            # Of empty clusters that are alike, only the first is tried. Label k leaves the point out.
            allowed = ~(empty & (empty @ (twins if first == 0 else np.triu(np.ones((k, k), np.bool_), 1))))
            allowed &= inside.sum(axis=2) < (points.upper if first == 0 else n)
            row, cluster = np.nonzero(np.column_stack([allowed, (labels == k).sum(axis=1) < outliers]))
            labels, sums = (
                np.column_stack([labels[row], cluster]),
                sums[row] + links[row] * (cluster[:, None] == np.arange(k)),
            )
            inside = labels[:, None] == np.arange(k)[:, None]
            masses = inside @ weights[first : point + 1]
            costs = (sums / np.where(masses > 0, masses, 1)).sum(axis=1) * (1 - (n * n + X.shape[1]) * ROUNDOFF)
            kept = costs + tails[point + 1] < best
            if first == 0:
                kept &= np.maximum(points.lower - inside.sum(axis=2), 0).sum(axis=1) < n - point
            if first == 0 and rules:
                kept &= _follows_pairs(labels, place[rules.together], place[rules.apart], k)
                kept &= point < n - 1 or ~rules.load_misses(inside @ rules.demand[order], np.arange(k)).any(axis=1)
            if point == n - 1:
                best = min(best, costs[kept].min(initial=math.inf))
                continue
            dearest_first = np.flatnonzero(kept)[np.argsort(-costs[kept])]
            waiting += [
                (labels[some], sums[some])
                for some in np.array_split(dearest_first, 1 + len(dearest_first) // 1000)
                if len(some)
            ]
        tails[first] = best
    return float(tails[0])


def _follows_pairs(labels: Array, together: Array, apart: Array, k: int) -> Array:
    together, apart = (labels[:, pairs[pairs.max(axis=1, initial=0) < labels.shape[1]]] for pairs in (together, apart))
    return (together[..., 0] == together[..., 1]).all(axis=1) & (
        (apart[..., 0] != apart[..., 1]) | (apart[..., 0] == k)
    ).all(axis=1)
