"""Distances from sites to clients, a block at a time, so that no n x n matrix is ever required.

`Problem.distances` is one, and the searches over candidates and single linkage read it.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.core.euclidean import euclidean
from polyopt.errors import InputError

# The conventions of the TSPLIB literature: floor(d + offset).
ROUNDED_METRICS = {"euclidean-floor": 0.0, "euclidean-nint": 0.5}
# scikit-learn's names. SciPy's own short forms are not listed, because fingerprints hold them as they were given.
METRIC_ALIASES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}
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
        elif self.metric == "haversine":
            all_sites, points = self._in_space
            block = sphere.great_circle(all_sites[sites], points if clients is None else points.take(clients, axis=0))
        else:
            points = self.clients if clients is None else self.clients.take(clients, axis=0)
            block = self._measure(self.sites.take(sites, axis=0), points, "sqeuclidean" if direct else self.metric)
            if self.metric not in _TRUE_METRICS and self.metric not in ROUNDED_METRICS:
                self._repair(block, sites, np.arange(len(points)) if clients is None else clients)
        if self.limit is not None:
            block[block > self.limit] = np.inf
        return np.square(block, out=block) if squared and not direct else block

    @cached_property
    def _in_space(self) -> tuple[Array, Array]:
        return sphere.in_space(self.sites), sphere.in_space(self.clients)

    @property
    def measure(self) -> Callable[[Array, Array], Array]:
        """The metric, as fitted to the clients, for any two tables of coordinates."""
        return partial(self._measure, metric=self.metric)

    def between_sites(self, first: Array, second: Array) -> Array:
        """Distances among the candidates; coordinates only."""
        if self.metric == "haversine":
            return sphere.great_circle(self._in_space[0][first], self._in_space[0][second])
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
    if ROUNDED_METRICS[metric]:
        block += ROUNDED_METRICS[metric]
    return np.floor(block, out=block)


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
