"""The graph whose simple cycles are the feasible movements from one clustering.

Any point of cluster i gives an arc i → j, which sites a value at (a_j − a_i)·x. A hub has an arc to each
cluster that may shrink, and from each that may grow. The sites are in the normal cone exactly if no cycle
is positive, so the cone is used without ever listing its facets.

The cone's edges, volume and stability all search it.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space, orth
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError

from polyopt._runtime.kernels import Array
from polyopt.core.evaluation import groups_of
from polyopt.core.points import distinct_rows
from polyopt.formulations.highs import power_of_two
from polyopt.geometry import cycles
from polyopt.geometry.movements import Movement, Route, movement_of, route_vector

# Lengths below this share of the data's extent count as 0: such points coincide, or are collinear.
TOLERANCE = 1e-9
ROUNDING = 1e-13


class Arcs(NamedTuple):
    """The arcs that lie on some cycle, ordered by source, with their slack under some sites and offsets."""

    source: Array
    target: Array
    point: Array
    slack: Array

    def subset(self, kept: Array) -> "Arcs":
        return Arcs(*(values[kept] for values in self))

    def route(self, entries: Array) -> Route:
        return tuple(zip(self.source[entries].tolist(), self.target[entries].tolist(), self.point[entries].tolist()))


class MoveGraph:
    """Arcs name their point by its position in `points`, which holds only the rows that can matter.

    Those are shifted by `origin`, which is 0 if sizes can change, and divided by `unit`. The last is 0.
    """

    def __init__(self, X: Array, labels: Array, lower: Array, upper: Array) -> None:
        self.X, self.labels, self.lower, self.upper = X, labels, lower, upper
        k = self.k = len(lower)
        sizes = self.sizes = np.bincount(labels, minlength=k)
        self.allowed = np.zeros((k + 1, k + 1), np.bool_)
        self.allowed[:k, :k] = (sizes > 0)[:, None] & ~np.eye(k, dtype=np.bool_)
        self.allowed[k, :k], self.allowed[:k, k] = sizes > lower, sizes < upper
        component = connected_components(self.allowed, connection="strong")[1]
        self.nodes = np.flatnonzero(component == component[labels[0]])
        self.origin = np.zeros(X.shape[1]) if k in self.nodes else (X.min(axis=0) + X.max(axis=0)) / 2
        shifted = X - self.origin
        self.unit = power_of_two(np.abs(shifted).max())
        pools = [rows[_outline(shifted[rows])] if len(rows) else rows for rows in groups_of(labels, k)]
        self.rows, self.starts = np.concatenate(pools), np.cumsum([0, *map(len, pools)])
        self.points = np.concatenate([shifted[self.rows] / self.unit, np.zeros((1, X.shape[1]))])

    @property
    def shape(self) -> tuple[int, int]:
        """That of the sites."""
        return self.k, self.X.shape[1]

    def vector(self, route: Route) -> Array:
        return route_vector(route, self.points, self.k)

    def movement(self, route: Route) -> Movement:
        return movement_of(tuple((i, j, self.rows[x] if x >= 0 else -1) for i, j, x in route), self.X, self.k)

    def best_moves(self, sites: Array, skipped: Array | None = None) -> tuple[Array, Array]:
        """Per pair of nodes, the highest value of an arc and its point. `skipped` lists arcs to leave out."""
        k, sites = self.k, sites.reshape(self.shape)
        weights, choice = np.zeros((k + 1, k + 1)), np.full((k + 1, k + 1), -1)
        skipped = np.empty((0, 3), np.int64) if skipped is None else skipped
        for cluster in np.flatnonzero(np.diff(self.starts)):
            start = self.starts[cluster]
            values = (sites - sites[cluster]) @ self.points[start : self.starts[cluster + 1]].T
            _, target, point = skipped[(skipped[:, 0] == cluster) & (skipped[:, 2] >= 0)].T
            values[target, point - start] = -np.inf
            best = values.argmax(axis=1)
            weights[cluster, :k], choice[cluster, :k] = values[np.arange(k), best], start + best
        weights[~self.allowed] = -np.inf
        weights[tuple(skipped[skipped[:, 2] < 0, :2].T)] = -np.inf
        return weights, choice

    def violated(self, sites: Array) -> Route | None:
        """A movement that `sites` value above 0."""
        weights, choice = self.best_moves(sites)
        arcs, _ = cycles.cycle_or_offsets(weights, self.noise(sites))
        return tuple((i, j, int(choice[i, j])) for i, j in arcs) or None

    def noise(self, sites: Array) -> float:
        """What rounding can add to the value of an arc."""
        return ROUNDING * float(np.abs(sites.reshape(self.shape)).sum(axis=1).max()) + 1e-300

    def arcs(self, sites: Array) -> Arcs:
        """All arcs on cycles, with their slack under `sites`, which are in the cone."""
        offsets, within = np.zeros(self.k + 1), np.ix_(self.nodes, self.nodes)
        offsets[self.nodes] = cycles.central_offsets(self.best_moves(sites)[0][within])
        source, target, point = self.arc_list
        heights = (
            np.append(self.points @ sites.reshape(self.shape).T, np.zeros((len(self.points), 1)), axis=1) + offsets
        )
        return Arcs(source, target, point, np.maximum(heights[point, source] - heights[point, target], 0.0))

    @cached_property
    def arc_list(self) -> Array:
        pieces = [np.empty((3, 0), np.int64)]
        for source, target in self.nodes[np.argwhere(self.allowed[np.ix_(self.nodes, self.nodes)])]:
            points = np.array([-1]) if self.k in (source, target) else np.arange(*self.starts[source : source + 2])
            pieces.append(np.array([0 * points + source, 0 * points + target, points]))
        return np.concatenate(pieces, axis=1)

    @cached_property
    def span(self) -> Array:
        """Orthonormal columns that span the movements' vectors. Sites matter only within this space."""
        k, d = self.shape
        # Sites are orthogonal to all movements if some offsets leave no slack on any arc.
        rows: list[Any] = [np.zeros((1, (k + 1) * (d + 1)))]
        for source in self.nodes.tolist():
            lifted = np.eye(1, d + 1, d)
            if source < k and (members := self.points[self.starts[source] : self.starts[source + 1]]).size:
                lifted = np.linalg.qr(np.column_stack([members, np.ones(len(members))]), mode="r") / np.sqrt(
                    len(members)
                )
            for target in self.nodes[self.allowed[source, self.nodes]].tolist():
                ends = np.eye(1, k + 1, target) - np.eye(1, k + 1, source)
                rows.append(np.kron(ends, np.eye(1, d + 1, d) if target == k else lifted))
            rows = [np.linalg.qr(np.concatenate(rows), mode="r")]
        indifferent = null_space(rows[0], rcond=TOLERANCE).reshape(k + 1, d + 1, -1)[:k, :d].reshape(k * d, -1)
        return null_space(orth(indifferent, rcond=TOLERANCE).T)


def _outline(points: Array) -> Array:
    """Positions of distinct points that include the vertices of their convex hull."""
    if points.shape[1] == 1:
        return np.unique([points.argmin(), points.argmax()])
    if points.shape[1] <= 4 and len(points) > 2 * points.shape[1]:
        try:
            return ConvexHull((points - points[0]) / (np.ptp(points) or 1.0)).vertices
        except QhullError:  # the points are flat
            pass
    return distinct_rows(points)[1]
