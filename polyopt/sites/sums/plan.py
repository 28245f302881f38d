"""The method for sums over candidates: a tree where it fits, and otherwise a coarser bound."""

from functools import cached_property, partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.sites.neighbourhood import Landscape, nearest_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.radius import search as center
from polyopt.sites.spread import bound_by_spread
from polyopt.sites.sums import swap
from polyopt.sites.sums.coarse import bound_coarsely
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_TREE_PAIRS = 400_000_000
_TREE_OFFERS = 60_000_000
_SIZED_TREE_PAIRS = 10_000_000


class SumPlan(SwapPlan):
    """k-median, discrete k-means and facility location."""

    @cached_property
    def _search(self) -> SiteSearch:
        siting, ceiling = self.siting, None
        if siting.table is None and siting.sized and not self.problem.can_forbid:
            ceiling = 1e3 * siting.ceiling(siting.all_sites[:: -(-siting.n_sites // 16)])  # reading all is too slow
        return SiteSearch(siting, self.state.clock, ceiling)

    def landscape(self) -> Landscape:
        if not self.siting.sized:
            return Landscape(self.siting, partial(nearest_floors, self.siting, False), self._search.cost)
        return Landscape(self.siting, self._search.sized_floors, self._search.cost)

    def _offer_sites(self, sites: Array, state: SearchState, cost: float) -> None:
        SiteSearch(self.siting, state.clock, self._search.ceiling if self.siting.sized else None).offer(sites, state)

    def _seeds(self) -> Array:
        return swap.seed_sites(self.siting, self.rng, self.state.clock)

    def _descend(self, sites: Array) -> None:
        self._search.offer_improved(sites, self.state, exhaustive=True)

    def prove(self) -> None:
        siting, state, search = self.siting, self.state, self._search
        sites = self._seeds() if state.answer is None else state.answer.sites
        if siting.n_sites * siting.n_clients > 4_000_000:
            search.offer(sites, state)
            if siting.fewest == siting.most:
                bound_by_spread(siting, center.farthest_first(siting, self.rng, state.clock)[1], state)
        if siting.sized:
            self._prove_sized(sites)
        else:
            self._prove_free(siting, search, state, sites)

    def _prove_free(self, siting: Siting, search: SiteSearch, state: SearchState, sites: Array) -> None:
        if siting.table is not None:
            sites = search.offer_improved(sites, state)
        else:  # swaps are dear without a table, so a bound comes first
            few = self.rng.permutation(siting.n_sites)[: min(100 + 5 * len(sites), 500 + len(sites))]
            sites = search.offer_improved(sites, state, few)
            pairs = siting.n_sites * siting.n_clients
            offers = np.mean(siting.costs(few[:100]) < Start.near(search, sites).caps) * pairs
            is_slow = pairs > _TREE_PAIRS or offers > _TREE_OFFERS / 4
            sites = bound_coarsely(self.problem, siting, state, sites, self.rng, thorough=is_slow)
            if pairs > _TREE_PAIRS or offers > _TREE_OFFERS:
                state.note = "This input is too large to branch on, so the bound comes from representatives."
                return
        if not state.finished:
            self._branch(search, state, Start.near(search, sites))

    def _prove_sized(self, sites: Array) -> None:
        siting, state, search = self.siting, self.state, self._search
        free = siting.without_sizes()
        sites = swap.improve(free, sites, state.clock, self.rng.permutation(siting.n_sites)[: 100 + 5 * len(sites)])[0]
        sites = search.offer_improved(sites, state)
        if state.finished:
            return
        if siting.table is not None and siting.table.size <= _SIZED_TREE_PAIRS:
            self._branch(search, state, Start.near(search, sites))
            return
        relaxed = SearchState(state.clock, max(state.gap, 1e-3), state.whole_costs)
        self._prove_free(free, SiteSearch(free, state.clock), relaxed, sites)
        self._bound_without_sizes(relaxed)
        if relaxed.answer is not None and not state.clock.expired:
            search.offer_improved(relaxed.answer.sites, state)
        state.note = f"Above {_SIZED_TREE_PAIRS:,} pairs of a point and a site, the bound ignores the size bounds."

    def _branch(self, search: SiteSearch, state: SearchState, start: Start) -> None:
        if state.answer is None:
            state.cost = search.ceiling
        LocationTree(search, state, start, self._nearness).run()
