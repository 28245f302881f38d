"""The form that all objectives with candidate sites share: open some sites, serve each client from one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, all_whole, blocks, kernel
from polyopt._runtime.ranking import keep_least
from polyopt._runtime.validation import unlocked
from polyopt.core import pieces
from polyopt.core.charges import Charges
from polyopt.core.distances import ROUNDED_METRICS, Distances
from polyopt.core.evaluation import by_cluster
from polyopt.core.objectives import Covering, KMedian, OverSites

if TYPE_CHECKING:
    from polyopt.problem import Problem

# Tables of up to this many costs (400 MB) are kept in memory by default; larger ones are computed as needed.
TABLE_LIMIT = 50_000_000

_LISTED_SITES = 60  # with so many open, lists of the close pairs beat a large table

CostBlock = Callable[[Array, Array | None], Array]


@dataclass(frozen=True, eq=False)
class _Service:
    """Costs as they follow from distances. A siting that changes them no longer has one, and so reads all pairs."""

    objective: OverSites
    distances: Distances
    weights: Array | None

    def __call__(self, sites: Array, clients: Array | None) -> Array:
        return self.weighted(self.objective.service(self.distances, sites, clients), clients)

    def weighted(self, values: Array, clients: Array | None = None) -> Array:
        """In place. A forbidden pair stays so even at weight 0."""
        if self.weights is not None:
            weights = self.weights if clients is None else self.weights[clients]
            np.multiply(values, weights, out=values, where=values < np.inf)
        return values

    def pairs(self, sites: Array, caps: Array) -> Iterator[pieces.Piece]:
        reach = caps = np.maximum(caps, 0.0)
        if self.weights is not None:
            reach = np.divide(caps * (1 + 1e-12), self.weights, out=np.where(caps, np.inf, -1), where=self.weights > 0)
        for piece in self.distances.pairs(sites, reach, self.objective.squares):
            self.weighted(piece.value, piece.client)
            yield piece


@dataclass(frozen=True, eq=False)
class Siting:
    """Open `fewest` to `most` sites at their `opening` costs, and serve each client from one of them.

    `compute(sites, clients)` gives the service costs, one row per site; `table` holds all of them when
    they fit in memory. With `own`, site j is client j and serves itself if it opens. The sites in `fixed` must open.
    """

    compute: CostBlock
    table: Array | None
    n_clients: int
    opening: Array
    fewest: int
    most: int
    size_min: Array
    size_max: Array
    sized: bool = False
    own: bool = False
    fixed: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_table(cls, table: Array, opening: Array, fewest: int, most: int) -> Siting:
        """A problem without size bounds on a sites-by-clients table."""
        n_sites, n_clients = table.shape

        def compute(sites: Array, clients: Array | None) -> Array:
            return table[sites] if clients is None else table[np.ix_(sites, clients)]

        sizes = np.zeros(n_sites, np.int64)
        return cls(compute, table, n_clients, opening, fewest, most, sizes, sizes + n_clients)

    @classmethod
    def from_sparse(cls, by_site: sparse.csr_array, opening: Array, fewest: int, most: int) -> Siting:
        """The same on a sparse table, which forbids the pairs that it lacks."""
        service = _Service(KMedian(), Distances(by_site.T.tocsr(), None, "precomputed"), None)
        sizes, n_clients = np.zeros(len(opening), np.int64), by_site.shape[1]
        siting = cls(service, None, n_clients, opening, fewest, most, sizes, sizes + n_clients)
        return (
            siting.tabulated(limit=math.inf)
            if len(opening) * n_clients <= min(15 * by_site.nnz, TABLE_LIMIT)
            else siting.tabulated()
        )

    @classmethod
    def from_problem(cls, problem: Problem) -> Siting:
        """The costs of `problem`, computed on demand, with its size bounds and none of its other rules."""
        objective = problem.criterion
        assert isinstance(objective, OverSites)

        n_sites, n_points = problem.n_sites, problem.n_points
        opening = np.zeros(n_sites) if problem.opening_cost is None else problem.opening_cost.copy()
        fewest, most = problem.k or 1, problem.k or n_sites
        lower, upper = problem.size_bounds
        return cls(
            _Service(objective, problem.distances, problem.weights),
            _as_it_stands(problem) if objective.power == 1 else None,
            n_points,
            opening,
            fewest,
            most,
            lower,
            upper,
            problem.sized,
            problem.own_candidates,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Computing the table again is quicker than sending it to another process."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return _restored, (values | {"table": None}, self.table is not None)

    def tabulated(self, should_stop: Callable[[], bool] = bool, limit: float = TABLE_LIMIT) -> Siting:
        """The same problem with its costs in memory, if they fit and there is time."""
        if (service := self._indexed) is not None and limit < math.inf:
            if service.distances.is_sparse:
                limit = min(limit, max(4 * service.distances.clients.nnz, 250_000))
            elif self.fewest >= _LISTED_SITES and not self.sized:
                limit = min(limit, 4_000_000)
        if self.table is not None or self.n_sites * self.n_clients > limit:
            return self
        table = np.empty((self.n_sites, self.n_clients))
        for part in blocks(self.n_sites, self.n_clients, 1 << 17):
            if should_stop():
                return self
            table[part] = self.compute(self.all_sites[part], None)
        return replace(self, table=table)

    def with_costs(self, change: Callable[[Array], Array]) -> Siting:
        """The same rules, with `change` applied to every block of costs."""
        return replace(self, compute=lambda sites, clients: change(self.costs(sites, clients)), table=None)

    def charged(self, charges: Charges) -> Siting:
        """With the charges on sites and pairs. Each client's least is left out, so that no pair's cost is negative."""

        def compute(sites: Array, clients: Array | None) -> Array:
            block = self.costs(sites, clients)
            np.multiply(block, charges.weight, out=block, where=block < np.inf)
            return block + charges.shifted(sites, clients)

        changed = replace(self, opening=charges.weight * self.opening + charges.open)
        if charges.weight == 1 and not charges.assign.nnz and not charges.least_by_point.any():
            return changed
        changed = replace(changed, compute=compute, table=None)
        return changed if self.table is None else changed.tabulated(limit=math.inf)

    def merged(self, groups: Array) -> Siting:
        """With one client for each of the points' `groups`, which pays for all its points. There are no size bounds."""
        order = np.argsort(groups, kind="stable")
        counts = np.bincount(groups)
        firsts = np.cumsum(counts) - counts

        def compute(sites: Array, clients: Array | None) -> Array:
            if clients is None:
                return np.add.reduceat(self.costs(sites, order), firsts, axis=1)
            starts = np.cumsum(counts[clients]) - counts[clients]
            points = order[np.arange(counts[clients].sum()) + np.repeat(firsts[clients] - starts, counts[clients])]
            return np.add.reduceat(self.costs(sites, points), starts, axis=1)

        joined = replace(self, compute=compute, table=None, n_clients=len(counts), own=False).without_sizes()
        return joined if self.table is None else joined.tabulated()

    def part(self, sites: Array, clients: Array) -> Siting:
        """Only these sites and clients, without size bounds."""

        def compute(some: Array, served: Array | None) -> Array:
            return self.costs(sites[some], clients if served is None else clients[served])

        sizes = np.zeros(len(sites), np.int64)
        counts = min(self.fewest, len(sites)), min(self.most, len(sites))
        return Siting(compute, None, len(clients), self.opening[sites], *counts, sizes, sizes + len(clients))

    def paid(self, site_of: Array) -> Array:
        """Each client's cost at its own one of `site_of`."""
        if self.table is not None:
            return self.table[site_of, np.arange(self.n_clients)]
        sites, labels = np.unique(site_of, return_inverse=True)
        return by_cluster(labels, sites, self.compute)

    def as_own(self) -> Siting:
        return replace(self, own=True)

    def without_fixed(self) -> Siting:
        return replace(self, fixed=self.fixed[:0])

    def without_sizes(self) -> Siting:
        nothing = np.zeros_like(self.size_min)
        return replace(self, size_min=nothing, size_max=nothing + self.n_clients, sized=False)

    @property
    def n_sites(self) -> int:
        return len(self.opening)

    @cached_property
    def all_sites(self) -> Array:
        return np.arange(self.n_sites)

    def movable(self, sites: Array) -> Array:
        """Which of `sites` may close."""
        return ~np.isin(sites, self.fixed) if len(self.fixed) else np.ones(len(sites), np.bool_)

    def with_fixed_first(self, sites: Array) -> Array:
        """The fixed sites and then the others of `sites`, less the last ones if there are too many."""
        return np.append(self.fixed, sites[self.movable(sites)])[: self.most] if len(self.fixed) else sites

    def costs(self, sites: Array, clients: Array | None = None) -> Array:
        """A new array with one row per site and one column per client (all, if None)."""
        if self.table is None:
            return self.compute(sites, clients)
        return self.table[sites] if clients is None else self.table[np.ix_(sites, clients)]

    @property
    def _indexed(self) -> _Service | None:
        service = self.compute
        if self.table is None and isinstance(service, _Service) and service.objective.power:
            return service if service.distances.is_indexed else None
        return None

    @property
    def is_indexed(self) -> bool:
        """Whether the time of `pairs` and `nearest` follows what they find, and not sites times clients."""
        return self._indexed is not None

    @property
    def weights(self) -> Array | float:
        """The clients' factors on their distances, where those are known."""
        return 1.0 if self._indexed is None or self._indexed.weights is None else self._indexed.weights

    @cached_property
    def lightness(self) -> Array | float:
        """Each client's weight over the usual one, up to 1. It is 1 for a client that may lack a site."""
        service = self._indexed
        if service is None or service.weights is None or not service.weights.any():
            return 1.0
        if service.distances.is_sparse or service.distances.limit is not None:
            return 1.0
        return np.minimum(service.weights / np.median(service.weights[service.weights > 0]), 1.0)

    def pairs(self, sites: Array, caps: Array) -> Iterator[pieces.Piece]:
        """All pairs that cost less than their client's cap, and perhaps a few more."""
        if self._indexed is not None:
            yield from self._indexed.pairs(sites, caps)
            return
        everyone = np.arange(self.n_clients)
        for part in blocks(len(sites), self.n_clients, 1 << 19):
            yield pieces.piece_of(self.costs(sites[part]), np.arange(part.start, part.stop), everyone, caps)

    def two_cheapest(self, sites: Array) -> tuple[Array, Array, Array]:
        """For each client, the position in `sites` of its cheapest one, that cost, and the next."""
        if (service := self._indexed) is None:
            return pieces.two_least(self.pairs(sites, np.full(self.n_clients, np.inf)), self.n_clients)
        labels, first, second = service.distances.two_nearest(sites, service.objective.squares)
        return labels, service.weighted(first), service.weighted(second)

    def nearest(self, sites: Array) -> tuple[Array, Array]:
        """For each client, the position in `sites` of its cheapest one, and that cost."""
        if self.is_indexed and len(sites) >= 4 * _LISTED_SITES:
            return self.two_cheapest(sites)[:2]
        labels, least = np.zeros(self.n_clients, np.int64), np.full(self.n_clients, np.inf)
        for part in blocks(len(sites), self.n_clients, 1 << 18):
            keep_least(self.costs(sites[part]), part.start, labels, least)
        return labels, least

    def least_cost_from(self, threshold: float) -> float:
        """The least of all costs that is not below `threshold`."""
        parts = (self.costs(self.all_sites[part]) for part in blocks(self.n_sites, self.n_clients))
        return float(min(costs.min(where=~(costs < threshold), initial=np.inf) for costs in parts))

    def within(self, threshold: float) -> Siting:
        """Only the pairs below `threshold`, for nothing."""
        changed = self.with_costs(lambda costs: np.where(costs < threshold, 0.0, np.inf))
        return changed if self.table is None else changed.tabulated(limit=math.inf)

    def ceiling(self, sites: Array) -> float:
        """A value above the cost of every feasible solution that opens only some of `sites`."""
        dearest, service = np.zeros(self.n_clients), self._indexed
        if service is not None and len(sites) * self.n_clients > TABLE_LIMIT:
            dearest, sites = service.weighted(service.distances.farthest() ** service.objective.power), sites[:0]
        for part in blocks(len(sites), self.n_clients):
            block = self.costs(sites[part])
            np.maximum(dearest, block.max(axis=0, where=block < np.inf, initial=0.0), out=dearest)
        return 2 * float(dearest.sum() + np.abs(self.opening).sum()) or 1.0


def _restored(values: dict[str, Any], had_table: bool) -> Siting:
    siting = Siting(**values)
    return siting.tabulated(limit=math.inf) if had_table else siting


def _as_it_stands(problem: Problem) -> Array | None:
    """A symmetric matrix of plain costs is its own table, and needs no copy."""
    is_plain = problem.metric == "precomputed" and problem.weights is None
    is_plain &= problem.max_distance is None and not problem.distances.is_sparse
    if not is_plain or problem.n_points != problem.n_sites:
        return None
    table = unlocked(problem.X)
    return table if _is_symmetric(table) else None


@kernel
def _is_symmetric(table: Array) -> bool:
    size = len(table)
    for top in range(0, size, 256):  # tiles keep both sides in the cache
        for left in range(0, min(top + 256, size), 16):
            differs = False
            for row in range(np.uint64(top), np.uint64(min(top + 256, size))):
                for column in range(np.uint64(left), np.uint64(min(left + 16, size))):
                    differs |= table[row, column] != table[column, row]
            if differs:
                return False
    return True


def has_whole_costs(problem: Problem, siting: Siting) -> bool:
    """Whether every solution's cost is an integer, so that bounds may be rounded up."""
    variables, charges = problem.shapes.variables, problem.shapes.charges
    if not all_whole(siting.opening) or (charges is not None and not all_whole(charges.numbers)):
        return False
    if not all_whole(variables.cost) or variables.cost[~variables.integer].any():
        return False
    if siting.table is not None:
        return all_whole(siting.table.ravel())
    if isinstance(problem.criterion, Covering):
        return True
    whole_distances = problem.metric in ROUNDED_METRICS or (
        problem.metric == "precomputed"
        and all_whole(problem.X.data if problem.distances.is_sparse else problem.X.ravel())
    )
    is_power = problem.criterion.power is not None
    return is_power and whole_distances and (problem.weights is None or all_whole(problem.weights.copy()))
