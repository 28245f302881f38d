"""Distances from sites to clients, a block at a time, so that no n x n matrix is ever required."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from polyopt import sphere
from polyopt.errors import InputError
from polyopt.kernels import Array, kernel
from polyopt.validation import unlocked

# The conventions of the TSPLIB literature: floor(d + offset).
ROUNDED_METRICS = {"euclidean-floor": 0.0, "euclidean-nint": 0.5}
_TRUE_METRICS = {"euclidean", "cityblock", "chebyshev", "minkowski", "seuclidean", "hamming", "canberra", "haversine"}


class Distances:
    """The distance from each candidate site to each client.

    `sites` is None where the clients are their own candidates; a point is then at 0 from itself.
    Distances above `limit` are inf.
    """

    def __init__(self, clients: Array, sites: Array | None, metric: str, limit: float | None = None) -> None:
        self.clients, self.metric, self.limit = clients, metric, limit
        self.sites = clients if sites is None else sites
        self._own = sites is None
        self._measure: Callable[..., Array] = partial(_between, _fitted_parameters(clients, metric))
        if metric != "precomputed":
            try:
                self._measure(self.sites[:1], clients[:1], metric=metric)
            except ValueError as error:
                raise InputError(
                    f"metric={metric!r} cannot be used ({error}). Use a name that SciPy's cdist knows, "
                    "such as 'euclidean' or 'cityblock', or 'precomputed'."
                ) from error

    @property
    def triangle_slack(self) -> float:
        """By how much d(a, c) may exceed d(a, b) + d(b, c), apart from rounding error."""
        if self.limit is not None:
            return np.inf
        if self.metric in ROUNDED_METRICS:
            return 2.0
        return 0.0 if self.metric in _TRUE_METRICS else np.inf

    def block(self, sites: Array, clients: Array | None = None, squared: bool = False) -> Array:
        """A new array with one row per site and one column per client (all, if None)."""
        direct = squared and self.metric == "euclidean" and self.limit is None  # integer coordinates keep integer costs
        if self.metric == "precomputed":
            block = np.ascontiguousarray(self.clients.T[sites if clients is None else np.ix_(sites, clients)])
        else:
            points = self.clients if clients is None else self.clients.take(clients, axis=0)
            block = self._measure(self.sites.take(sites, axis=0), points, "sqeuclidean" if direct else self.metric)
            if self.metric not in _TRUE_METRICS and self.metric not in ROUNDED_METRICS:
                self._repair(block, sites, np.arange(len(points)) if clients is None else clients)
        if self.limit is not None:
            block[block > self.limit] = np.inf
        return np.square(block, out=block) if squared and not direct else block

    @property
    def measure(self) -> Callable[[Array, Array], Array]:
        """The metric, as fitted to the clients, for any two tables of coordinates."""
        return partial(self._measure, metric=self.metric)

    def between_sites(self, first: Array, second: Array) -> Array:
        """Distances among the candidates; coordinates only."""
        return self._measure(self.sites[first], self.sites[second], self.metric)

    def between_clients(self, some: Array, sites: Array) -> Array:
        """How unlike `some` clients are to all; in a matrix, judged by their distances to a few `sites`."""
        if self.metric != "precomputed":
            return self._measure(self.clients[some], self.clients, self.metric)
        profiles = np.minimum(self.clients[:, sites[:: -(-len(sites) // 16)]], 1e100)
        return cdist(profiles[some], profiles)

    def _repair(self, block: Array, sites: Array, clients: Array) -> None:
        """Remove the rounding noise around zero of metrics such as cosine, and refuse undefined values."""
        if self._own:
            block[sites[:, None] == clients] = 0.0
        undefined = ~(np.isfinite(block) & (block > -1e-9))
        if undefined.any():
            site, client = np.argwhere(undefined)[0]
            raise InputError(
                f"The {self.metric} distance between row {clients[client]} and candidate {sites[site]} is "
                f"{block[site, client]}. Drop the rows for which it is undefined, or use another metric."
            )
        np.maximum(block, 0.0, out=block)


def _between(parameters: dict[str, Any], first: Array, second: Array, metric: str) -> Array:
    if metric == "haversine":
        return sphere.great_circle(sphere.in_space(first), sphere.in_space(second))
    if metric in ("euclidean", "sqeuclidean"):
        return euclidean(first, second, squared=metric == "sqeuclidean")
    if len(first) > 64 * len(second) and metric in _TRUE_METRICS:  # cdist is slow on short rows
        return np.ascontiguousarray(cdist(second, first, metric, **parameters).T)
    if metric not in ROUNDED_METRICS:
        return cdist(first, second, metric, **parameters)
    block = euclidean(first, second)
    block += ROUNDED_METRICS[metric]
    return np.floor(block, out=block)


def euclidean(first: Array, second: Array, squared: bool = False) -> Array:
    """As `cdist`, vectorised over the points. A pair's value does not depend on the block that it is in."""
    if len(second) < min(len(first), 16):
        return np.ascontiguousarray(euclidean(second, first, squared).T)
    block = np.empty((len(first), len(second)))
    _fill_euclidean(unlocked(np.ascontiguousarray(first)), unlocked(np.ascontiguousarray(second)), squared, block)
    return block


@kernel
def _fill_euclidean(first: Array, second: Array, squared: bool, block: Array) -> None:
    d = first.shape[1]
    if len(first) < 3:  # too few to pay for turning the points into columns
        for row in range(len(first)):
            for point in range(0, len(second), 2):  # two sums hide each other's latency
                other, total, other_total = min(point + 1, len(second) - 1), 0.0, 0.0
                for axis in range(d):
                    total += (second[point, axis] - first[row, axis]) ** 2
                    other_total += (second[other, axis] - first[row, axis]) ** 2
                block[row, point] = total if squared else np.sqrt(total)
                block[row, other] = other_total if squared else np.sqrt(other_total)
        return
    width = max(64, min(1024, 4096 // d))  # so that a stretch of points stays in the cache
    columns, centre = np.zeros((d + d % 2, width)), np.zeros(d + 1)
    for start in range(0, len(second), width):
        count = min(width, len(second) - start)
        for point in range(count):
            for axis in range(d):
                columns[axis, point] = second[start + point, axis]
        for row in range(len(first)):
            out = block[row, start : start + count]
            for axis in range(d):
                centre[axis] = first[row, axis]
            for axis in range(0, d, 2):
                xs, ys, x, y = columns[axis], columns[axis + 1], centre[axis], centre[axis + 1]
                for point in range(count):
                    out[point] = (out[point] if axis else 0.0) + (xs[point] - x) ** 2 + (ys[point] - y) ** 2
            for point in range(0 if squared else count):
                out[point] = np.sqrt(out[point])


def _fitted_parameters(points: Array, metric: str) -> dict[str, Any]:
    """Fit these metrics once, as `pdist` would: `cdist` would refit them on every block."""
    if metric not in ("seuclidean", "se", "s", "mahalanobis", "mahal", "mah"):
        return {}
    if len(points) > 1 and np.ptp(points, axis=0).all():
        if metric.startswith("s"):
            return {"V": points.var(axis=0, ddof=1)}
        if np.linalg.matrix_rank(np.atleast_2d(np.corrcoef(points.T))) == points.shape[1]:
            return {"VI": np.linalg.inv(np.atleast_2d(np.cov(points.T)))}
    raise InputError(
        f"metric={metric!r} is undefined here: a column of X is constant or follows from the others. "
        "Drop it, or use another metric."
    )
