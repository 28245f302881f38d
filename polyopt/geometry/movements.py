"""Movements of points between clusters, and the difference graph of two clusterings (Section 2.2).

The rest of this folder describes edges and witnesses in these terms.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError

# An arc is (from, to, point). Node k is a hub that closes each path into a cycle, and its arcs carry point −1.
Arc = tuple[int, int, int]
Route = tuple[Arc, ...]


@dataclass(frozen=True, eq=False)
class Movement:
    """Row `points[t]` moves from cluster `clusters[t]` to `clusters[t + 1]`.

    `vector` is what that adds to the clustering vector: k blocks of d numbers.
    """

    clusters: tuple[int, ...]
    points: tuple[int, ...]
    vector: Array = field(repr=False)

    @property
    def is_cyclical(self) -> bool:
        return self.clusters[0] == self.clusters[-1]

    def inverse(self) -> "Movement":
        return Movement(self.clusters[::-1], self.points[::-1], -self.vector)

    def apply(self, labels: Any) -> Array:
        """The labels after the movement."""
        moved = np.array(labels)
        for point, source, target in zip(self.points, self.clusters, self.clusters[1:]):
            if point >= len(moved) or moved[point] != source:
                raise InputError(f"The movement takes row {point} from cluster {source}, but it is not there.")
            moved[point] = target
        return moved


def route_vector(route: Iterable[Arc], X: Array, k: int) -> Array:
    vector = np.zeros((k, X.shape[1]))
    for source, target, point in route:
        if point >= 0:
            vector[source] -= X[point]
            vector[target] += X[point]
    return vector.ravel()


def movement_of(route: Route, X: Array, k: int) -> Movement:
    """The movement of a simple cycle of arcs, whose points are rows of `X`."""
    first = next((position for position, arc in enumerate(route) if arc[0] == k), 0)
    arcs = [arc for arc in route[first:] + route[:first] if arc[2] >= 0]
    clusters = (int(arcs[0][0]), *(int(arc[1]) for arc in arcs))
    return Movement(clusters, tuple(int(arc[2]) for arc in arcs), route_vector(arcs, X, k))


def simple_cycles(flows: Iterable[tuple[Arc, float]], least: float = 0.0) -> list[tuple[Route, float]]:
    """Split a circulation into simple cycles with their amounts. Flows of `least` or less are dropped."""
    leaving: dict[int, list[list[Any]]] = defaultdict(list)
    for arc, amount in flows:
        if amount > least:
            leaving[arc[0]].append([arc, amount])
    cycles = []
    for start in list(leaving):
        while leaving[start]:
            node, position = start, {}
            walk: list[list[Any]] = []
            while node not in position and leaving[node]:
                position[node] = len(walk)
                walk.append(leaving[node][-1])
                node = walk[-1][0][1]
            closed = node in position
            cycle = walk[position[node] :] if closed else walk[-1:]  # rounding can leave a dead end
            amount = min(entry[1] for entry in cycle)
            if closed:
                cycles.append((tuple(entry[0] for entry in cycle), amount))
            for entry in cycle:
                entry[1] -= amount
                if entry[1] <= least:
                    leaving[entry[0][0]].pop()
    return cycles


def difference_routes(labels: Array, other: Array, k: int) -> list[Route]:
    """The difference of two clusterings as simple cycles. Paths run from shrinking to growing clusters."""
    growth = (np.bincount(other, minlength=k) - np.bincount(labels, minlength=k)).tolist()
    arcs = [((int(labels[point]), int(other[point]), int(point)), 1.0) for point in np.flatnonzero(labels != other)]
    arcs += [((c, k, -1) if change > 0 else (k, c, -1), abs(change)) for c, change in enumerate(growth)]
    return [route for route, _ in simple_cycles(arcs)]


def theorem_8_case(movements: list[Movement]) -> str:
    """Which case of Theorem 8 the movements between two adjacent vertices fall under."""
    if len(movements) == 1:
        return "cyclical movement" if movements[0].is_cyclical else "movement"
    if len(movements) == 2 and movements[0].clusters == movements[1].clusters and len(movements[0].points) == 1:
        return "two movements"
    return "not in general position"
