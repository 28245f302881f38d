"""Answers for sums over candidates: costs a set of sites, improves it by swaps and crossover, and offers it.

It hides from its callers, the plan and the tree, whether there are size bounds.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed
from polyopt.sites.sums import swap
from polyopt.sites.sums.crossover import cross
from polyopt.sites.sums.sized_swap import LARGE_CLUSTER, Allocation, SizedSearch

_CROSSING_SITES = 12  # with fewer, two solutions rarely differ in separate places
_CLOSE = 1.01  # under size bounds, swaps are dear and go only to sites within this factor of the best cost


class Sites(NamedTuple):
    """An answer: the open sites, and each client's position among them unless it takes its nearest.

    `values` are those of the shapes' variables.
    """

    sites: Array
    labels: Array | None = None
    values: Array | None = None


class SiteSearch:
    """Turns sets of sites into answers. `ceiling`, if given, is above the cost of all that matter."""

    def __init__(
        self, siting: Siting, clock: Clock, ceiling: float | None = None, large_cluster: int = LARGE_CLUSTER
    ) -> None:
        self.siting, self._clock, self._ceiling = siting, clock, ceiling
        self._large_cluster, self._may_swap = large_cluster, is_allowed("swaps")
        self._seen: set[bytes] = set()

    @cached_property
    def ceiling(self) -> float:
        return self._ceiling or self.siting.ceiling(self.siting.all_sites)

    @cached_property
    def _sized(self) -> SizedSearch:
        return SizedSearch(self.siting, self.ceiling, self._clock, self._large_cluster)

    def cost(self, sites: Array) -> float:
        """The least cost with just these sites open; inf if that is infeasible."""
        if not self.siting.sized:
            return float(self.siting.nearest(sites)[1].sum() + self.siting.opening[sites].sum())
        return cost if (cost := self._sized.allocate(sites).cost) < self.ceiling else np.inf

    def sized_floors(self, sites: Array, newcomers: Array) -> Array:
        """Bounds on the cost with each newcomer in place of each site, and in the last column added."""
        prices, floors = self._sized.allocate(sites).prices, np.zeros((len(newcomers), len(sites) + 1))
        for slot in range(len(sites) == 1, len(sites) + 1):
            kept = np.arange(len(sites)) != slot
            floors[:, slot] = self._sized.bounds_with_one_more(sites[kept], prices[kept], newcomers)
        return np.where(np.isin(newcomers, sites)[:, None], 0.0, floors)

    def offer(self, sites: Array, state: SearchState) -> None:
        """Offer `sites` as they are, but for missing fixed sites."""
        sites = self.siting.with_fixed_first(sites)
        if not self._is_new(sites, b"offered"):
            return
        if self.siting.sized:
            self._offer_allocation(self._sized.allocate(sites), state)
        else:
            state.offer(self.cost(sites), Sites(sites))

    def offer_improved(
        self, sites: Array, state: SearchState, candidates: Array | None = None, exhaustive: bool = False
    ) -> Array:
        """Improve `sites` by swaps, offer the outcome, and return it even if it is infeasible.

        With `exhaustive` it ends in a local optimum; otherwise only promising moves are tried.
        """
        sites = self.siting.with_fixed_first(sites)
        if not exhaustive and not (self._may_swap and self._is_new(sites, b"improved")):
            return sites
        if self.siting.sized:
            allocation = self._sized.start_from(sites)
            close = self.siting.table is not None and allocation.cost < _CLOSE * state.cost
            if exhaustive or close or (state.answer is None and allocation.cost >= self.ceiling):
                allocation = self._sized.improve(allocation, np.inf if exhaustive else 3)
            self._offer_allocation(allocation, state)
            return allocation.sites
        sites, cost = swap.improve(self.siting, sites, self._clock, candidates)
        rival = state.answer
        state.offer(cost, Sites(sites))
        if rival is not None and len(sites) >= _CROSSING_SITES and cost < np.inf and not self._clock.expired:
            child = cross(self.siting, rival.sites, sites)
            if self._is_new(child, b"improved"):
                child, cost = swap.improve(self.siting, child, self._clock, np.union1d(rival.sites, sites))
                state.offer(cost, Sites(child))
        return sites

    def two_cheapest(self, sites: Array) -> tuple[Array, Array, Array]:
        """As the siting's, with plausible stand-ins where there are no such costs."""
        labels, *two = self.siting.two_cheapest(sites)
        served = two[0] < np.inf
        usual = (two[0][served].sum() + self.siting.opening[sites].sum()) / self.siting.n_clients
        first = np.where(served, two[0], usual)
        return labels, first, np.where(two[1] < np.inf, two[1], first + usual)

    def exact_multipliers(self, sites: Array) -> Array:
        """Multipliers whose bound, with just `sites` open, is their cost; or past the ceiling if infeasible."""
        siting = self.siting
        if not siting.sized:
            least = siting.nearest(sites)[1]
            return least if least.max() < np.inf else np.minimum(least, 2 * self.ceiling)
        search = SizedSearch(siting, 2 * self.ceiling, self._clock)
        allocation = search.allocate(sites)
        if allocation.labels is not None:
            return (search.costs(sites) + allocation.prices[:, None]).min(axis=0)
        too_few = siting.size_min[sites].sum() > siting.n_clients
        return np.full(siting.n_clients, -search.penalty if too_few else search.penalty)

    def _offer_allocation(self, allocation: Allocation, state: SearchState) -> None:
        if allocation.cost < self.ceiling:
            state.offer(allocation.cost, Sites(allocation.sites, allocation.labels))

    def _is_new(self, sites: Array, use: bytes) -> bool:
        key, before = use + np.sort(sites).tobytes(), len(self._seen)
        self._seen.add(key)
        return len(self._seen) > before
