"""Shooting rays at the normal cone's boundary, by Newton steps on the graph of the clusters.

From interior sites e, the gauge of a direction u is the least s with s e + u in the cone. It is the
largest (v·u) / (−v·e) over the movements, and the movement that attains it is a facet's normal.

`volume`, `stability` and `rounding` call it.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, summing_kernel
from polyopt.geometry.cycles import positive_cycle
from polyopt.geometry.graph import ROUNDING, Arcs, MoveGraph
from polyopt.geometry.movements import Route


class Targets(NamedTuple):
    """The arcs from node i to node j are entries begin[i, j] to end[i, j], with the least slack first.

    `reach[i, j]` bounds the distance of their points from the first one's.
    """

    begin: Array
    end: Array
    reach: Array
    source: Array
    target: Array
    slack: Array
    points: Array
    point: Array


class Shooter:
    def __init__(self, graph: MoveGraph, interior: Array) -> None:
        arcs, size = graph.arcs(interior), graph.k + 1
        self.arcs: Arcs = arcs.subset(np.lexsort((arcs.slack, arcs.target, arcs.source)))
        source, target, point, slack = self.arcs
        bounds = np.searchsorted(source * size + target, np.arange(size * size + 1))
        reach = np.zeros(size * size)
        for pair in np.flatnonzero(np.diff(bounds)):
            places = graph.points[point[bounds[pair] : bounds[pair + 1]]]
            reach[pair] = np.sqrt(np.square(places - places[0]).sum(axis=1).max())
        tables = (table.reshape(size, size) for table in (bounds[:-1], bounds[1:], reach))
        self.targets = Targets(*tables, source, target, slack, graph.points, point)  # type: ignore[call-arg]

    def shoot(self, directions: Array) -> tuple[Array, list[Route]]:
        """The gauge of each row, and the movement that it meets."""
        gauges, hits = _shoot_all(self.targets, directions)
        return gauges, [self.arcs.route(hit[hit >= 0][::-1]) for hit in hits]


@summing_kernel
def ratio(targets: Targets, direction: Array, hit: Array) -> float:
    """(v·u) / (−v·e) for the cycle of entries in `hit`, which ends at the first −1; −inf if there is none."""
    d, gain, slack = targets.points.shape[1], 0.0, 0.0
    for entry in hit:
        if entry < 0:
            break
        slack += targets.slack[entry]
        point, source, target = targets.point[entry], targets.source[entry], targets.target[entry]
        for axis in range(d if point >= 0 else 0):
            gain += (direction[target * d + axis] - direction[source * d + axis]) * targets.points[point, axis]
    return gain / slack if slack > 0 else -np.inf


@summing_kernel
def exceeds(targets: Targets, direction: Array, level: float, hit: Array, floats: Array, integers: Array) -> bool:
    """Whether the gauge is above `level`; if so, `hit` gets a cycle that shows it. The rest is work space."""
    begin, end, reach, _, _, slack, points, point_of = targets
    size, d = len(begin), points.shape[1]
    weights, choice, largest = floats[:size], integers[:size], 0.0
    for source in range(size):
        for target in range(size):
            first, last = begin[source, target], end[source, target]
            best, chosen = -np.inf, first
            if last > first and max(source, target) == size - 1:
                best = -level * slack[first]
            elif last > first:
                length, ceiling = 0.0, np.inf
                for axis in range(d):
                    length += (direction[target * d + axis] - direction[source * d + axis]) ** 2
                largest = max(largest, length)
                for entry in range(first, last):
                    if level > 0 and ceiling - level * slack[entry] <= best:
                        break
                    gain, point = 0.0, point_of[entry]
                    for axis in range(d):
                        gain += (direction[target * d + axis] - direction[source * d + axis]) * points[point, axis]
                    if entry == first:
                        ceiling = gain + np.sqrt(length) * reach[source, target]
                    if gain - level * slack[entry] > best:
                        best, chosen = gain - level * slack[entry], entry
            weights[source, target], choice[source, target] = best, chosen
    parent = integers[size]
    node = last = positive_cycle(weights, 10 * ROUNDING * np.sqrt(largest * d) + 1e-300, floats[size], parent)
    for step in range(size + 1 if last >= 0 else 0):
        closed = step > 0 and node == last
        hit[step], node = -1 if closed else choice[parent[node], node], node if closed else parent[node]
    return last >= 0


@summing_kernel
def gauge(targets: Targets, direction: Array, guess: float, hit: Array, floats: Array, integers: Array) -> float:
    """The gauge. `hit` holds any cycle or none, and gets the one that is met. A `guess` just below saves time."""
    level = ratio(targets, direction, hit)
    if level < guess and exceeds(targets, direction, guess, hit, floats, integers):
        level = ratio(targets, direction, hit)
    level = max(level, -1e12)
    while exceeds(targets, direction, level, hit, floats, integers):
        higher = ratio(targets, direction, hit)
        if higher <= level:
            break
        level = higher
    return level


@summing_kernel
def _shoot_all(targets: Targets, directions: Array) -> tuple[Array, Array]:
    size = len(targets.begin)
    gauges, hits = np.empty(len(directions)), np.empty((len(directions), size + 1), np.int64)
    floats, integers, hit = np.empty((size + 1, size)), np.empty((size + 1, size), np.int64), np.full(size + 1, -1)
    for ray in range(len(directions)):
        gauges[ray] = gauge(targets, directions[ray], 0.5 * gauges[ray - 1] if ray else 0.0, hit, floats, integers)
        for step in range(size + 1):
            hits[ray, step] = hit[step]
    return gauges, hits
