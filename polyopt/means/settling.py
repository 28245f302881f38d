"""A quick descent for k-means without rules, for the searches in `evolution` that need thousands of them.

Points move one at a time, priced with the shift of the means (Hartigan, "Clustering Algorithms"). Each looks only at
its few nearest centres, and only once they may have drifted near enough (Elkan, "Using the Triangle Inequality to
Accelerate k-Means"). So the outcome is nearly a local optimum, which `MeansSearch.descend` then makes one.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, summing_kernel
from polyopt.core.points import Points, cluster_means

_LISTED = 5  # centres per point
_SWEEPS = 4, 60  # before the lists are made anew, and after


class Settled(NamedTuple):
    """`paid` is by point. `errors` is what each cluster costs, and `uses` what its points would pay more without it."""

    centres: Array
    paid: Array
    errors: Array
    uses: Array
    cost: float


def settle(points: Points, centres: Array, tolerance: float) -> Settled:
    """From any number of centres, until a sweep gains less than `tolerance` of the cost."""
    shape = points.n, min(_LISTED + (points.rows.shape[1] > 3), len(centres))
    near, away = np.tile(np.arange(shape[1], dtype=np.int32), (points.n, 1)), np.empty(shape)
    for sweeps in _SWEEPS:
        cost = _list_nearest(points.rows, points.weights, np.ascontiguousarray(centres.T), near, away)
        labels = near[:, 0].astype(np.int64)
        masses = np.bincount(labels, points.weights, len(centres))
        means = np.where(
            masses[:, None] > 0, cluster_means(points.rows, points.weights, labels, len(centres))[0], centres
        )
        clustering = means, masses, np.linalg.norm(means - centres, axis=1)
        centres = means
        if _sweep(points.rows, points.weights, clustering, (near, away), sweeps, tolerance * cost):
            break
    paid, errors, uses = _account(points.rows, points.weights, centres, near)
    return Settled(centres, paid, errors, uses, float(errors.sum()))


@summing_kernel
def _list_nearest(rows: Array, weights: Array, columns: Array, near: Array, away: Array) -> float:
    """Each point's nearest centres and their distances, in order. Returns the cost."""
    (d, k), width, cost = columns.shape, near.shape[1], 0.0
    squares = np.empty(k)
    for point in range(len(rows)):
        for centre in range(k):
            squares[centre] = 0.0
        for axis in range(d):
            x, column = rows[point, axis], columns[axis]
            for centre in range(k):
                squares[centre] += (column[centre] - x) ** 2
        # The last lists, or any distinct centres, give a threshold that few pass.
        worst = 0.0
        for slot in range(width):
            worst = max(worst, squares[near[point, slot]])
        count = 0
        for centre in range(k):
            square = squares[centre]
            if square <= worst:
                at = min(count, width - 1)
                if count < width or square < away[point, at]:
                    count += 1
                    while at > 0 and away[point, at - 1] > square:
                        away[point, at], near[point, at], at = away[point, at - 1], near[point, at - 1], at - 1
                    away[point, at], near[point, at] = square, centre
                    worst = away[point, width - 1] if count >= width else worst
        cost += weights[point] * away[point, 0]
        for slot in range(width):
            away[point, slot] = np.sqrt(away[point, slot])
    return cost


@summing_kernel
def _sweep(rows: Array, weights: Array, clustering: tuple, lists: tuple, sweeps: int, least_gain: float) -> bool:
    """Returns whether it has converged. A point's own cluster is the first in its list.

    `away` holds each distance as last measured, less the drift of the own centre by then, or plus that of another.
    """
    (centres, masses, drift), (near, away) = clustering, lists
    d, before = rows.shape[1], centres.copy()

    def distance(point: int, centre: int) -> float:
        total = 0.0
        for axis in range(d):
            total += (rows[point, axis] - centres[centre, axis]) ** 2
        return np.sqrt(total)

    for _ in range(sweeps):
        gain = 0.0
        for point in range(len(rows)):
            home, weight, best, is_exact = near[point, 0], weights[point], 0, False
            if masses[home] - weight <= 1e-9 * weight:
                continue
            own, factor = away[point, 0] + drift[home], masses[home] / (masses[home] - weight)
            saving = least = factor * own * own
            for slot in range(1, near.shape[1]):
                centre = near[point, slot]
                if max(away[point, slot] - drift[centre], 0.0) ** 2 * masses[centre] < least * (
                    masses[centre] + weight
                ):
                    if not is_exact:
                        own, is_exact = distance(point, home), True
                        away[point, 0] = own - drift[home]
                        saving = least = factor * own * own * (1 - 1e-11)
                    other = distance(point, centre)
                    away[point, slot] = other + drift[centre]
                    if other * other * masses[centre] < least * (masses[centre] + weight):
                        best, least = slot, other * other * masses[centre] / (masses[centre] + weight)
            if best:
                target, gain = near[point, best], gain + weight * (saving - least)
                masses[home], masses[target] = masses[home] - weight, masses[target] + weight
                for axis in range(d):
                    centres[home, axis] -= weight / masses[home] * (rows[point, axis] - centres[home, axis])
                    centres[target, axis] += weight / masses[target] * (rows[point, axis] - centres[target, axis])
                near[point, 0], near[point, best] = target, home
                away[point, 0], away[point, best] = away[point, best] - 2 * drift[target], own + drift[home]
        for centre in range(len(centres)):
            moved = 0.0
            for axis in range(d):
                moved, before[centre, axis] = (
                    moved + (centres[centre, axis] - before[centre, axis]) ** 2,
                    centres[centre, axis],
                )
            drift[centre] += np.sqrt(moved)
        if gain <= least_gain:
            return True
    return False


@summing_kernel
def _account(rows: Array, weights: Array, centres: Array, near: Array) -> tuple[Array, Array, Array]:
    paid, errors, uses = np.empty(len(rows)), np.zeros(len(centres)), np.zeros(len(centres))
    for point in range(len(rows)):
        second = np.inf
        for slot in range(min(near.shape[1], 3)):
            total = 0.0
            for axis in range(rows.shape[1]):
                total += (rows[point, axis] - centres[near[point, slot], axis]) ** 2
            if slot == 0:
                paid[point] = weights[point] * total
            else:
                second = min(second, weights[point] * total)
        errors[near[point, 0]] += paid[point]
        uses[near[point, 0]] += second - paid[point]
    return paid, errors, uses
