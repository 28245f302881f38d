"""The form that all objectives with candidate sites share: open some sites, serve each client from one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from polyopt._runtime.kernels import Array, all_whole, blocks, kernel
from polyopt._runtime.ranking import keep_least
from polyopt._runtime.validation import unlocked
from polyopt.core.charges import Charges
from polyopt.core.distances import ROUNDED_METRICS
from polyopt.core.evaluation import by_cluster
from polyopt.core.objectives import OverSites

if TYPE_CHECKING:
    from polyopt.problem import Problem

# Tables of up to this many costs (400 MB) are kept in memory by default; larger ones are computed as needed.
TABLE_LIMIT = 50_000_000

CostBlock = Callable[[Array, Array | None], Array]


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
    def from_problem(cls, problem: Problem) -> Siting:
        """The costs of `problem`, computed on demand, with its size bounds and none of its other rules."""
        objective = problem.criterion
        assert isinstance(objective, OverSites)

        def compute(sites: Array, clients: Array | None) -> Array:
            block = objective.service(problem.distances, sites, clients)
            if problem.weights is not None:
                weights = problem.weights if clients is None else problem.weights[clients]
                np.multiply(block, weights, out=block, where=block < np.inf)  # forbidden even at weight 0
            return block

        n_sites, n_points = problem.n_sites, problem.n_points
        opening = np.zeros(n_sites) if problem.opening_cost is None else problem.opening_cost.copy()
        fewest, most = problem.k or 1, problem.k or n_sites
        lower, upper = problem.size_bounds
        return cls(
            compute,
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

    def nearest(self, sites: Array) -> tuple[Array, Array]:
        """For each client, the position in `sites` of its cheapest one, and that cost."""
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
        dearest = np.zeros(self.n_clients)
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
    is_plain &= problem.max_distance is None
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
    whole_distances = problem.metric in ROUNDED_METRICS or (
        problem.metric == "precomputed" and all_whole(problem.X.ravel())
    )
    is_power = getattr(problem.criterion, "power", None) is not None
    return is_power and whole_distances and (problem.weights is None or all_whole(problem.weights.copy()))
