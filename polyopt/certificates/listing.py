"""Bounds whose record is only a method: they are derived again by the plainest form of that method."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import ROUNDOFF, lowered_sum, require
from polyopt.core.evaluation import spanning_lengths
from polyopt.core.points import Points
from polyopt.core.shapes import Rows, Shapes
from polyopt.problem import Problem

_STEP_LIMIT = 3_000_000_000
_MOST_POINTS = 100


def lightest_forest(problem: Problem, rows: Array, trees: int) -> float:
    return lowered_sum(spanning_lengths(problem, rows)[: len(rows) - trees])


def least_by_enumeration(points: Points, X: Array, order: Array, shapes: Shapes | None, goal: float) -> float:
    """min(goal, the optimum), from the optima of ever more of the last points in `order`.

    Charges count less their least.
    """
    require(points.n <= _MOST_POINTS, "There are too many points to enumerate.")
    n, k, weights = points.n, points.k, points.weights[order]
    pairs, tails, steps = cdist(X[order], X[order], "sqeuclidean") * np.outer(weights, weights), np.zeros(n + 1), 0
    outliers, place = shapes.most_left_out if shapes else 0, np.argsort(order)
    loads = shapes.loads if shapes else ()
    # Ignoring a row only adds clusterings, and the user's own variables are not enumerated.
    general = [rows for rows in (shapes.general_rows if shapes else ()) if "variables" not in rows.matrices]
    bounds = [points.lower, points.upper, *(side for load in loads for side in (load.lower, load.upper))]
    for matrix in (rows.matrices["assign"] for rows in general if "assign" in rows.matrices):
        factors = matrix.toarray().reshape(-1, k, n).transpose(1, 0, 2).reshape(k, -1)
        bounds.append(np.unique(factors, axis=0, return_inverse=True)[1].ravel())
    charges = np.zeros((n, k + 1)) if shapes is None or shapes.charges is None else shapes.charges.by_point()[order]
    bounds += list(charges[:, :k])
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
            if first == 0:
                costs += charges[np.arange(point + 1), labels].sum(axis=1) * (1 - 2 * n * ROUNDOFF)
            kept = costs + tails[point + 1] < best
            if first == 0:
                kept &= np.maximum(points.lower - inside.sum(axis=2), 0).sum(axis=1) < n - point
            if first == 0 and shapes:
                kept &= _follows_pairs(labels, place[shapes.together], place[shapes.apart], k)
            if first == 0 and point == n - 1:
                for load in loads:
                    kept &= ~load.misses(inside @ load.amounts[order], np.arange(k)).any(axis=1)
                for rows in general:
                    kept[kept] = _follows_rows(labels[kept][:, place], rows, k)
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


def _follows_rows(labels: Array, rows: Rows, k: int) -> Array:
    """For a clustering per row of `labels`, in which the label k leaves a point out."""
    count, n = labels.shape
    assign = (labels[:, None] == np.arange(k)[:, None]).reshape(count, k * n)
    values = {"open": np.ones((count, k)), "assign": assign, "left_out": labels == k}
    totals = np.zeros((count, len(rows.lower)))
    for name, matrix in rows.matrices.items():
        totals += (matrix @ values[name].T.astype(np.float64)).T
    return np.all((rows.allowed[0] <= totals) & (totals <= rows.allowed[1]), axis=1)


def _follows_pairs(labels: Array, together: Array, apart: Array, k: int) -> Array:
    together, apart = (labels[:, pairs[pairs.max(axis=1, initial=0) < labels.shape[1]]] for pairs in (together, apart))
    return (together[..., 0] == together[..., 1]).all(axis=1) & (
        (apart[..., 0] != apart[..., 1]) | (apart[..., 0] == k)
    ).all(axis=1)
