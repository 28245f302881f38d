"""Moves of one point, and exchanges of two, priced with the shift of the centroids that they cause.

Lloyd's algorithm ignores that shift, so these moves improve many of its fixed points (Hartigan,
"Clustering Algorithms"). `MeansSearch` calls them after Lloyd's algorithm.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks, kernel
from polyopt.core.points import Points, squared_distance

_LEAST_GAIN = 1e-11  # as a share of the terms that a gain is the difference of


class _Clustering(NamedTuple):
    """The points, and what a move changes in place."""

    rows: Array
    weights: Array
    labels: Array
    centres: Array
    masses: Array


def move_points(points: Points, labels: Array, clock: Clock) -> bool:
    """One pass of improving moves and, under size bounds, exchanges, in place. Whether any was made."""
    centres, masses = points.means(labels), np.bincount(labels, points.weights, points.k)
    sizes, moved = np.bincount(labels, minlength=points.k), 0
    clustering = _Clustering(points.rows, points.weights, labels, centres, masses)
    for part in blocks(points.n, points.k, 1 << 16):
        if clock.expired:
            return False
        moved += _move(clustering, sizes, points.lower, points.upper, points.costs(centres, part), part.start)
    if points.sized and not moved:
        order = np.argsort(labels, kind="stable")
        starts = np.searchsorted(labels[order], np.arange(points.k + 1))
        for cluster in range(points.k - 1):
            if not clock.expired:
                moved += _exchange(clustering, order, starts, cluster)
    return moved > 0


@kernel
def _shift(rows: Array, point: int, weight: float, centres: Array, masses: Array, cluster: int) -> None:
    """Add a point to a cluster's mean, or with a negative weight take it out."""
    masses[cluster] += weight
    if masses[cluster] > 0:
        for axis in range(rows.shape[1]):
            centres[cluster, axis] += weight / masses[cluster] * (rows[point, axis] - centres[cluster, axis])


@kernel
def _move(clustering: _Clustering, sizes: Array, lower: Array, upper: Array, costs: Array, start: int) -> int:
    """`costs` may be stale: it screens the moves, and the last pass, which makes none, sees it fresh."""
    rows, weights, labels, centres, masses = clustering
    moved = 0
    for point in range(start, start + costs.shape[1]):
        home, weight = labels[point], weights[point]
        rest = masses[home] - weight
        if sizes[home] <= lower[home] or weight == 0 or rest <= 1e-9 * weight:
            continue
        saving = weight * masses[home] / rest * squared_distance(rows, point, centres, home) * (1 - _LEAST_GAIN)
        target = -1
        for cluster in range(len(centres)):
            if costs[cluster, point - start] * masses[cluster] < saving * (masses[cluster] + weight):
                share = weight * masses[cluster] / (masses[cluster] + weight)
                added = share * squared_distance(rows, point, centres, cluster)
                if added < saving and cluster != home and sizes[cluster] < upper[cluster]:
                    saving, target = added, cluster
        if target >= 0:
            _shift(rows, point, -weight, centres, masses, home)
            _shift(rows, point, weight, centres, masses, target)
            sizes[home], sizes[target], labels[point] = sizes[home] - 1, sizes[target] + 1, target
            moved += 1
    return moved


@kernel
def _replacement_cost(
    rows: Array, weights: Array, centres: Array, masses: Array, cluster: int, leaving: int, entering: int
) -> tuple[float, float]:
    """The change in a cluster's cost when one point replaces another, and the size of its terms."""
    gained, lost, pull = 0.0, 0.0, 0.0
    for axis in range(rows.shape[1]):
        new, old = rows[entering, axis] - centres[cluster, axis], rows[leaving, axis] - centres[cluster, axis]
        gained, lost = gained + weights[entering] * new * new, lost + weights[leaving] * old * old
        pull += (weights[entering] * new - weights[leaving] * old) ** 2
    mass = max(masses[cluster] - weights[leaving], 0.0) + weights[entering]
    return gained - lost - (pull / mass if mass > 0 else 0.0), gained + lost


@kernel
def _hopes(
    rows: Array, weights: Array, centres: Array, members: Array, home: int, away: int, floors: Array
) -> tuple[Array, float]:
    """Per member, a lower bound on its part in the change of any exchange; and the least of these."""
    hopes, least = np.empty(len(members)), np.inf
    for position, point in enumerate(members):
        stay = weights[point] * squared_distance(rows, point, centres, home)
        leave = weights[point] * squared_distance(rows, point, centres, away)
        hopes[position] = max(leave - stay - 2 * weights[point] * (stay / floors[home] + leave / floors[away]), -1e300)
        least = min(least, hopes[position])
    return hopes, least


@kernel
def _exchange(clustering: _Clustering, order: Array, starts: Array, first: int) -> int:
    """Make at most one improving exchange between cluster `first` and each later one."""
    rows, weights, labels, centres, masses = clustering
    floors, made = masses.copy(), 0  # the least mass that a cluster keeps
    for point, cluster in enumerate(labels):
        floors[cluster] = max(min(floors[cluster], masses[cluster] - weights[point]), 1e-200)
    for second in range(first + 1, len(centres)):
        ours, theirs = order[starts[first] : starts[first + 1]], order[starts[second] : starts[second + 1]]
        our_hopes, our_least = _hopes(rows, weights, centres, ours, first, second, floors)
        their_hopes, their_least = _hopes(rows, weights, centres, theirs, second, first, floors)
        hopeful = np.flatnonzero(their_hopes + our_least < 0)
        best, chosen, partner, budget = 0.0, -1, -1, 100_000
        for here in np.flatnonzero(our_hopes + their_least < 0):
            for there in hopeful:
                if our_hopes[here] + their_hopes[there] < best:
                    at_first, size = _replacement_cost(rows, weights, centres, masses, first, ours[here], theirs[there])
                    at_second, more = _replacement_cost(
                        rows, weights, centres, masses, second, theirs[there], ours[here]
                    )
                    if at_first + at_second + _LEAST_GAIN * (size + more) < best:
                        best, chosen, partner = at_first + at_second, int(here), int(there)
            budget -= len(hopeful)
            if budget < 0 <= chosen:
                break
        if chosen >= 0:
            ours[chosen], theirs[partner] = theirs[partner], ours[chosen]
            for point, home in ((ours[chosen], first), (theirs[partner], second)):
                _shift(rows, point, weights[point], centres, masses, home)
                labels[point] = home
            for point, away in ((ours[chosen], second), (theirs[partner], first)):
                _shift(rows, point, -weights[point], centres, masses, away)
            made += 1
    return made
