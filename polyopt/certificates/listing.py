"""Bounds whose record is only a method: they are derived again by the plainest form of that method."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from polyopt.certificates.replay import ROUNDOFF, lowered_sum, require
from polyopt.kernels import Array
from polyopt.points import Points
from polyopt.problem import Problem
from polyopt.rules import Rules

_STEP_LIMIT = 3_000_000_000


def lightest_forest(problem: Problem, rows: Array, trees: int) -> float:
    """Prim's algorithm."""
    least, outside, lengths, newest = np.full(len(rows) - 1, np.inf), rows[1:], [], rows[:1]
    while len(outside):
        least = np.minimum(least, problem.distances.block(newest, outside)[0])
        nearest = np.argmin(least)
        lengths.append(least[nearest])
        newest, outside, least = outside[[nearest]], np.delete(outside, nearest), np.delete(least, nearest)
    return lowered_sum(np.sort(lengths)[: len(rows) - trees])


def _least_on_short_line(x: Array, w: Array, k: int, fewest: int, most: int) -> float:
    """Every interval's cost as Σ w_a w_b (x_a − x_b)² / Σ w, in which nothing cancels."""
    n = len(x)
    pairs = np.triu(np.outer(w, w) * np.subtract.outer(x, x) ** 2).cumsum(axis=1)[::-1].cumsum(axis=0)[::-1]
    mass, size = np.triu(np.tile(w, (n, 1))).cumsum(axis=1), np.arange(1, n + 1) - np.arange(n)[:, None]
    costs = np.where((fewest <= size) & (size <= most), pairs / np.where(mass > 0, mass, 1), np.inf)
    least = np.append(0, np.full(n, np.inf))
    for _ in range(k):
        least = np.append(np.inf, (least[:-1, None] + costs).min(axis=0))
    return float(least[n]) * (1 - (4 * n + 16) * ROUNDOFF)


def least_on_line(points: Points, values: Array) -> float:
    """The dynamic programme over intervals, with the best start found by halving, in extended precision."""
    n, k, order = points.n, points.k, np.argsort(values)
    fewest, most = 1, n
    if points.sized and np.ptp(points.weights) == 0:
        fewest, most = max(min(kind.fewest for kind in points.kinds), 1), max(kind.most for kind in points.kinds)
    if n <= 300:
        return _least_on_short_line(values[order], points.weights[order], k, fewest, most)
    x, w = values[order].astype(np.longdouble) - values[order[n // 2]], points.weights[order].astype(np.longdouble)
    mass, moment = (np.append(0, np.cumsum(terms)) for terms in (w, w * x))
    explained, low, high = np.zeros(n + 1, np.longdouble), 0, 0
    for layer in range(1, k + 1):
        first, last = max(layer * fewest, n - (k - layer) * most), min(layer * most, n - (k - layer) * fewest)
        following, starts = explained.copy(), np.zeros(n + 1, np.int64)
        for step in 2 ** np.arange((last - first + 1).bit_length())[::-1]:
            ends = np.arange(first + step - 1, last + 1, 2 * step)
            earliest = np.maximum(np.where(ends - step >= first, starts[np.maximum(ends - step, 0)], low), ends - most)
            counts = (
                np.minimum(np.where(ends + step <= last, starts[np.minimum(ends + step, n)], high), ends - fewest)
                - earliest
                + 1
            )
            offsets, end = np.cumsum(counts) - counts, np.repeat(ends, counts)
            start = np.arange(counts.sum()) + np.repeat(earliest - offsets, counts)
            weight = mass[end] - mass[start]
            gains = explained[start] + (moment[end] - moment[start]) ** 2 / np.where(weight > 0, weight, np.inf)
            following[ends] = np.maximum.reduceat(gains, offsets)
            starts[ends] = np.minimum.reduceat(np.where(gains == following[end], start, n), offsets)
        explained, low, high = following, first, last
    size = np.abs(x).max() * (np.abs(w * x).sum() + mass[-1] * np.abs(x).max() * (w % 1 != 0).any())
    doubt = 4 * (k + 2) * (math.log2(n) + math.sqrt(n)) * np.finfo(np.longdouble).eps * size
    return float((w * x * x).sum() - explained[n] - doubt) * (1 - 2 * ROUNDOFF)


def least_by_enumeration(points: Points, X: Array, order: Array, rules: Rules | None, goal: float) -> float:
    """min(goal, the optimum), from the optima of ever more of the last points in `order`."""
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
