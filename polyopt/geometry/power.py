"""Separating power diagrams (Section 2.1), and their margins.

`PartitionPolytope.power_diagram` calls it: potentials on the clusters' graph for given sites, and otherwise an LP.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError, NoSolutionError
from polyopt.geometry import cycles
from polyopt.geometry.graph import TOLERANCE, MoveGraph
from polyopt.geometry.separator import Separator, arcs_where
from polyopt.geometry.widening import widened

_WIDE, _DENSE_SIDE = 8, 2_000  # interior points take over from so many columns, up to so many times k


@dataclass(frozen=True, eq=False)
class PowerDiagram:
    """Cell i holds the x for which sites[i]·x + offsets[i] is largest; `offsets` are the paper's α.

    `margin` is the least distance from a point to a border of its cell, negative if one lies outside.
    """

    sites: Array
    margin: float
    _origin: Array = field(repr=False)
    _heights: Array = field(repr=False)  # the offsets for coordinates measured from `_origin`

    @property
    def offsets(self) -> Array:
        return self._heights - self.sites @ self._origin

    @property
    def weights(self) -> Array:
        """Cell i also holds the x for which |x − sites[i]|² − weights[i] is least."""
        return 2 * self.offsets + np.square(self.sites).sum(axis=1)

    @property
    def cells(self) -> list[tuple[Array, Array]]:
        """Each cell as (A, b) with A x ≤ b, a row for each other cell."""
        pairs = zip(self.sites, self.offsets)
        return [
            (np.delete(self.sites - a, i, 0), np.delete(alpha - self.offsets, i)) for i, (a, alpha) in enumerate(pairs)
        ]

    def predict(self, X: Any) -> Array:
        """Each row's cell."""
        return self._scores(X).argmax(axis=1)

    def clearances(self, X: Any, labels: Array) -> tuple[Array, Array]:
        """Each point's distance to the nearest border of its cell, and the cell beyond that border."""
        scores, apart = self._scores(X), cdist(self.sites, self.sites)[labels]
        ahead = scores[np.arange(len(scores)), labels][:, None] - scores
        distances = np.divide(ahead, apart, out=np.full_like(ahead, np.inf), where=apart > 0)
        return distances.min(axis=1), distances.argmin(axis=1)

    def _scores(self, X: Any) -> Array:
        X = validation.as_points(X, "X")
        if X.shape[1] != self.sites.shape[1]:
            raise InputError(f"X has {X.shape[1]} columns, but the diagram has {self.sites.shape[1]}.")
        return (X - self._origin) @ (self.sites - self.sites[0]).T + self._heights


def widest_for_sites(graph: MoveGraph, sites: Array) -> PowerDiagram:
    """The offsets of largest margin for these sites. Sizes in `graph` are fixed."""
    k, relative = graph.k, sites - sites[0]
    weights, apart = np.ascontiguousarray(graph.best_moves(relative)[0][:k, :k]), cdist(sites, sites)
    cap = 4 * np.sqrt(graph.shape[1])  # beyond the extent of the data
    margin, offsets = cycles.widest_offsets(weights, apart, graph.noise(relative), cap)
    if (np.isfinite(weights) & (apart == 0)).any():
        margin = min(margin, 0.0)
    margin = np.inf if margin == cap else 0.0 if abs(margin) < TOLERANCE / 100 else margin
    return PowerDiagram(sites, margin * graph.unit, graph.origin, offsets * graph.unit)


def widest(graph: MoveGraph, sites: Array, clock: Clock) -> PowerDiagram:
    """The diagram of largest margin over all sites, or the best found in time, starting from `sites`.

    A margin of ε is possible exactly if balls of that radius about the points can be separated. So each
    round asks the LP for more than the best margin so far, on the balls' most exposed points.
    """
    k, best = graph.k, widest_for_sites(graph, sites)
    separator, offsets, gain = Separator(graph, np.empty((0, 3), np.int64), None, clock), None, np.inf
    may_widen = graph.shape[1] >= _WIDE and k * graph.shape[1] <= _DENSE_SIDE and graph.sizes.all()
    while best.margin < np.inf and gain > 1e-7:
        if may_widen and best.margin > 0:
            wider, limit = widened(graph, best.sites, best._heights / graph.unit, clock)
            best, may_widen = max(best, widest_for_sites(graph, wider), key=lambda each: each.margin), False
            if abs(best.margin / graph.unit - limit) < 1e-8:
                break
        radius, apart = max(best.margin, 0.0) / graph.unit, cdist(sites, sites)
        weights, choice = (table[:k, :k] for table in graph.best_moves(sites))
        slack = -np.inf if offsets is None else offsets[:k, None] - offsets[:k] - weights - radius * apart
        arcs = arcs_where(np.isfinite(weights) & (slack < 0.9 * gain), choice)
        normals = sites[arcs[:, 1]] - sites[arcs[:, 0]]
        separator.add(arcs, radius * normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300))
        try:
            gain, sites, offsets, _ = separator.solve()
        except NoSolutionError:
            break
        if gain > 0 and (trial := widest_for_sites(graph, sites)).margin > best.margin:
            best = trial
        elif not len(arcs):
            break
    return best


def site_distance(first: Any, second: Any) -> float:
    """The angle between two site vectors, from 0 to π: the distance of sites of Definition 5."""
    vectors = [validation.as_floats(sites, "sites").ravel() for sites in (first, second)]
    if len(vectors[0]) != len(vectors[1]) or not all(np.isfinite(vector).all() and vector.any() for vector in vectors):
        raise InputError("Both site vectors need the same shape, finite values, and some value other than 0.")
    a, b = (scaled / np.linalg.norm(scaled) for scaled in (vector / np.abs(vector).max() for vector in vectors))
    return float(2 * np.arctan2(np.linalg.norm(a - b), np.linalg.norm(a + b)))
