"""Distances from sites to clients, a block at a time, so that no n x n matrix is ever required.

`Problem.distances` is one, and the searches over candidates and single linkage read it.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array, blocks
from polyopt.core import pieces, sphere
from polyopt.core.euclidean import euclidean
from polyopt.core.pieces import Piece
from polyopt.core.spatial import SpatialIndex
from polyopt.errors import InputError

# The conventions of the TSPLIB literature: floor(d + offset).
ROUNDED_METRICS = {"euclidean-floor": 0.0, "euclidean-nint": 0.5}
# scikit-learn's names. SciPy's own short forms are not listed, because fingerprints hold them as they were given.
METRIC_ALIASES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}
_TRUE_METRICS = {"euclidean", "cityblock", "chebyshev", "minkowski", "seuclidean", "hamming", "canberra", "haversine"}
# The metrics that a spatial index serves, with the norm that ranks their distances. A chord is no longer than its arc.
_NORMS = dict.fromkeys(("euclidean", "haversine", *ROUNDED_METRICS), 2.0) | {"cityblock": 1.0, "chebyshev": np.inf}
_INDEXED_DIMENSIONS = 6
_INDEXED_SITES = 40  # with fewer, all pairs are read sooner than the index


class Distances:
    """The distance from each candidate site to each client.

    `sites` is None where the clients are their own candidates; a point is then at 0 from itself.
    Distances above `limit` are inf, as are those that a sparse matrix lacks.
    """

    def __init__(self, clients: Any, sites: Array | None, metric: str, limit: float | None = None) -> None:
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
        if self.is_sparse:
            block = pieces.block_of(self._by_site, sites, clients)
        elif self.metric == "precomputed":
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

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.clients)

    @property
    def is_indexed(self) -> bool:
        """Whether `pairs` finds the close pairs without reading the others."""
        return self.is_sparse or (self.metric in _NORMS and self.clients.shape[1] <= _INDEXED_DIMENSIONS)

    def pairs(self, sites: Array, reach: Array, squared: bool = False) -> Iterator[Piece]:
        """The pairs whose entry in `block` is finite, and no more than the client's `reach`."""
        everyone = np.arange(n := self.clients.shape[0])
        if self.is_sparse:
            for part in blocks(len(sites), -(-self._by_site.nnz // self._by_site.shape[0])):
                rows = self._by_site[sites[part]]
                values = np.square(rows.data) if squared else rows.data
                kept = (values <= reach[rows.indices]) & (rows.data <= (np.inf if self.limit is None else self.limit))
                lengths = np.diff(np.append(0, np.cumsum(kept))[rows.indptr])
                yield Piece(
                    np.arange(part.start, part.stop), lengths, rows.indices[kept].astype(np.uint32), values[kept]
                )
        elif self.is_indexed and len(sites) >= _INDEXED_SITES:
            away = np.minimum(
                np.maximum(reach, 0) ** (0.5 if squared else 1), np.inf if self.limit is None else self.limit
            )
            away = away * (np.sqrt(self.clients.shape[1]) if self.metric == "chebyshev" else 1)
            for position, clients in self._index.tiles(sites, away + (self.metric in ROUNDED_METRICS)):
                for part in blocks(len(position), len(clients), 1 << 19):
                    block = self.block(sites[position[part]], clients, squared)
                    yield pieces.piece_of(block, position[part], clients, reach)
        else:
            for part in blocks(len(sites), n, 1 << 19):
                block = self.block(sites[part], None, squared)
                yield pieces.piece_of(block, np.arange(part.start, part.stop), everyone, reach)

    def two_nearest(self, sites: Array, squared: bool = False) -> tuple[Array, Array, Array]:
        """For each client, the position in `sites` of its nearest one, and its two least entries in `block`."""
        reach = np.full(self.clients.shape[0], np.inf)
        if self.is_indexed and not self.is_sparse and len(sites) >= _INDEXED_SITES:
            reach = self._index.reach_of(sites, 2, _NORMS[self.metric]) * (1 + 1e-9)
            reach = sphere.arcs(reach) if self.metric == "haversine" else reach + ROUNDED_METRICS.get(self.metric, 0)
        return pieces.two_least(self.pairs(sites, reach ** (1 + squared), squared), len(reach))

    def paired(self, site_of: Array) -> Array:
        """Each client's distance to its own one of `site_of`, in a matrix."""
        everyone = np.arange(len(site_of))
        found = np.asarray(self.clients[everyone, site_of], np.float64)
        if self.is_sparse:
            X = self.clients
            found[sparse.csr_array((np.ones(X.nnz), X.indices, X.indptr), X.shape)[everyone, site_of] == 0] = np.inf
        return found if self.limit is None else np.where(found > self.limit, np.inf, found)

    def farthest(self) -> Array:
        """No less than each client's largest finite distance, where `is_indexed`."""
        if self.is_sparse:
            return self.clients.max(axis=1).toarray().ravel()
        if self.metric == "haversine":
            return np.full(len(self.clients), np.pi * sphere.EARTH_RADIUS)
        sides = np.maximum(self.clients - self.sites.min(axis=0), self.sites.max(axis=0) - self.clients)
        return sides.sum(axis=1) + ROUNDED_METRICS.get(self.metric, 0)

    @cached_property
    def _by_site(self) -> sparse.csr_array:
        return self.clients.T.tocsr()

    @cached_property
    def _index(self) -> SpatialIndex:
        return SpatialIndex(*(self._in_space[::-1] if self.metric == "haversine" else (self.clients, self.sites)))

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
        profiles = np.minimum(self.block(sites[:: -(-len(sites) // 16)]).T, 1e100)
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
