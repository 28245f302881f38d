"""The plan for sums over candidates: swaps find the answer, and a Lagrangian tree proves it where that fits.

Under rules beyond size bounds and fixed sites, the priced tree does both. The largest inputs get their bound from
pools of sites. `solve` reaches `SumPlan` through the objective; relaxations call `SumSolver` on a bare `Siting`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from polyopt.engine.ascent import Dual
from polyopt.engine.relaxation import Relaxation, with_charges, wrapped_in
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.proofs import Prices, WithoutRules, WithoutSizes
from polyopt.result import Result
from polyopt.sites.branching import Nearness
from polyopt.sites.neighbourhood import Landscape, nearest_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.priced.plan import PricedSolver
from polyopt.sites.priced.pools import lack_of_time, pass_seconds
from polyopt.sites.radius import search as center
from polyopt.sites.spread import bound_by_spread
from polyopt.sites.sums import swap
from polyopt.sites.sums.coarse import bound_coarsely, bound_with_outliers
from polyopt.sites.sums.patches import PatchSolver
from polyopt.sites.sums.pool import bound_on_pools
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.sized_swap import LARGE_CLUSTER
from polyopt.sites.sums.tree import Head, LocationTree, LpUse, Start

_POOL_PER_SITE = 40


@dataclass(frozen=True)
class SumLimits:
    """Which method runs. A pair is a point and a candidate."""

    first_bound_pairs: float = 4_000_000  # above this, swaps take long enough to want an answer and a bound first
    tree_pairs: float = (
        400_000_000  # without a table or an index, the tree computes them all whenever it lists its costs
    )
    tree_listed_pairs: float = 40_000_000  # those that are cheap enough to be listed, at 12 bytes each
    quick_listed_pairs: float = 8_000_000  # above this, a pool goes first if it is far smaller
    pool_pairs: float = 25_000_000  # listed for a pool of sites, where those of all sites are too many
    sized_tree_pairs: float = 10_000_000  # under size bounds, every step of the plain tree reads every pair
    sized_large_pairs: float = 1_000_000  # the same where pools of sites do better, which is from...
    sized_large_cluster: float = 100  # ...so many points in a cluster
    early_bound_pairs: float = 50_000_000  # under rules, above this many a bound without them comes first
    early_passes: float = 20  # it also comes first with time for fewer passes over all pairs
    least_passes: float = 1.5  # over all pairs; with time for fewer, it goes into the answer
    ruleless_gap: float = 1e-3  # a bound that ignores rules will not close the gap, so its last digits can go
    lp_open_sites: float = 70  # with this many, the LP's rows are short and it beats the ascent
    lp_nodes: float = 100  # after this many nodes, an LP takes over if the gap is...
    lp_gap: float = 2e-5  # ...below this, since steps are slow to find the last digits
    lp_costs_per_node: float = 300  # an LP is tried once there has been a node for every so many listed costs
    patched_sites: float = 150  # open ones, from which the LP's fractions tend to lie far apart
    largest_patch: float = 0.3  # of the clients; a larger one is no easier than the whole
    large_cluster: int = LARGE_CLUSTER  # points, from which swaps under size bounds try nearby sites first

    @property
    def lp_use(self) -> LpUse:
        return LpUse(self.lp_open_sites, self.lp_nodes, self.lp_gap, self.lp_costs_per_node)


class SumSolver:
    """Closes `state` for a siting, as far as its size allows.

    Give `problem` only if the siting has that problem's costs, since representatives are chosen by its distances.
    """

    def __init__(
        self,
        siting: Siting,
        state: SearchState,
        rng: np.random.Generator,
        nearness: Nearness | None = None,
        problem: Problem | None = None,
    ) -> None:
        self._siting, self._state, self._rng, self._nearness, self._problem = siting, state, rng, nearness, problem
        self._limits, self._pairs = strategy.limits_in_force(SumLimits()), siting.n_sites * siting.n_clients
        self.search = SiteSearch(siting, state.clock, self._estimated_ceiling(), self._limits.large_cluster)

    def prove(self) -> None:
        """From the state's answer, or from drawn sites."""
        siting, state = self._siting, self._state
        self._sites = swap.seed_sites(siting, self._rng, state.clock) if state.answer is None else state.answer.sites
        if self._pairs > self._limits.first_bound_pairs and not (siting.is_indexed and siting.fewest > 100):
            strategy.run(state, "spread", f"{self._pairs:,} pairs call for an early answer and bound", self._spread)
        self.prove_from(self._sites)

    def prove_from(self, sites: Array) -> None:
        siting, state, limits, pairs = self._siting, self._state, self._limits, self._pairs
        self._sites = siting.with_fixed_first(sites)
        if siting.sized:
            strategy.run(state, "swaps", "first without the size bounds, then under them", self._swap_sized)
        elif siting.table is not None:
            strategy.run(state, "swaps", "the costs are in memory, so all candidates are tried", self._swap)
        else:
            count = 100 + 5 * len(sites) if siting.is_indexed else min(100 + 5 * len(sites), 500 + len(sites))
            few = self._rng.permutation(siting.n_sites)[:count]
            strategy.run(state, "swaps", f"without a table, among {len(few)} candidates", partial(self._swap, few))
            if state.clock.expired:
                return
            sample = siting.pairs(few[:200], Start.near(self.search, self._sites).caps)
            listed = sum(len(piece.client) for piece in sample) / len(few[:200]) * siting.n_sites
            is_slow = listed > limits.tree_listed_pairs or (pairs > limits.tree_pairs and not siting.is_indexed)
            is_slow |= listed > limits.quick_listed_pairs and 2 * _POOL_PER_SITE * len(sites) < siting.n_sites
            if self._problem is not None and not siting.is_indexed:
                coarsen = partial(self._coarsen, self._problem, is_slow)
                strategy.run(state, "representatives", f"{pairs:,} pairs do not fit in memory", coarsen)
            if is_slow and state.answer is not None:
                strategy.run(state, "pools", f"{listed:,.0f} pairs are too many to list", partial(self._pool, listed))
                return
        strategy.run(state, "tree", f"the costs that matter among {pairs:,} pairs can be listed", self._branch)

    def _pool(self, listed: float) -> None:
        limits, start = self._limits, Start.near(self.search, self._sites)
        size, most = (
            int(each / max(listed, 1) * self._siting.n_sites) for each in (limits.pool_pairs, limits.tree_listed_pairs)
        )
        size = max(min(size, _POOL_PER_SITE * len(self._sites)), 4 * len(self._sites))
        counts = size, most
        if (outcome := bound_on_pools(self.search, self._state, start, self._rng, counts)) is not None:
            self._branch(*outcome)

    def _estimated_ceiling(self) -> float | None:
        """Where reading all costs is too slow, and none is forbidden."""
        siting, problem = self._siting, self._problem
        if siting.table is not None or not siting.sized or problem is None or problem.can_forbid:
            return None
        if problem.criterion.power is None:  # a sample says nothing about such costs
            return None
        return 1e3 * siting.ceiling(siting.all_sites[:: -(-siting.n_sites // 16)])

    def _spread(self) -> None:
        siting, state = self._siting, self._state
        self.search.offer(self._sites, state)
        if siting.fewest == siting.most:
            bound_by_spread(siting, center.farthest_first(siting, self._rng, state.clock)[1], state)

    def _swap(self, candidates: Array | None = None) -> None:
        self._sites = self.search.offer_improved(self._sites, self._state, candidates)

    def _swap_sized(self) -> None:
        few = self._rng.permutation(self._siting.n_sites)[: 100 + 5 * len(self._sites)]
        self._sites = swap.improve(self._siting.without_sizes(), self._sites, self._state.clock, few)[0]
        self._swap()

    def _coarsen(self, problem: Problem, thorough: bool) -> None:
        self._sites = bound_coarsely(problem, self._siting, self._state, self._sites, self._rng, thorough)

    def _branch(self, start: Start | None = None, head: Head | None = None) -> None:
        search, state, limits = self.search, self._state, self._limits
        if state.clock.expired:
            return
        if state.answer is None:
            state.cost = search.ceiling
        start, has_many = start or Start.near(search, self._sites), len(self._sites) >= limits.patched_sites
        tree = LocationTree(search, state, start, self._nearness, limits.lp_use, head)
        may_patch = has_many and not self._siting.sized and head is None  # patches list the costs of all sites
        tree.run(after_root=self._patch if may_patch else None)

    def _patch(self, dual: Dual) -> None:
        if self._state.answer is not None:
            patches = PatchSolver(self.search, self._state, dual, self._limits.largest_patch)
            strategy.run(self._state, "patches", "the LP may be fractional in separate places", patches.run)


class SumPlan(SwapPlan):
    """k-median, discrete k-means, facility location, and any other sum of service costs."""

    reads_lists = True

    def prove(self) -> None:
        siting, state, limits = self.siting, self.state, strategy.limits_in_force(SumLimits())
        pairs = siting.n_sites * siting.n_clients
        has_large_clusters = siting.n_clients >= limits.sized_large_cluster * siting.most
        most_pairs = limits.sized_large_pairs if has_large_clusters else limits.sized_tree_pairs
        if self.is_plain and not (siting.sized and (siting.table is None or pairs > most_pairs)):
            self._solver.prove()
            return
        sites = self._seeds_under_rules() if state.answer is None else state.answer.sites
        is_slow = (
            pairs > limits.early_bound_pairs or limits.early_passes * pass_seconds(pairs) > state.clock.remaining > 0.5
        )
        if is_slow:
            self._priced.descend(sites)
            share = float(np.clip(limits.least_passes * pass_seconds(pairs) / (state.clock.remaining + 1e-9), 0.1, 0.7))
            strategy.run(
                state, "without rules", f"{pairs:,} pairs call for an early bound", partial(self._drop_rules, share)
            )
            if (note := lack_of_time(pairs, limits.least_passes, state)) is not None:
                self._priced.improve()
                state.note = note
                return
        self._priced.prove(sites, is_slow)

    def resume(self, earlier: Result) -> None:
        if self.is_plain or earlier.center_indices is None:
            super().resume(earlier)
        else:
            self._priced.descend(earlier.center_indices)

    def resume_prices(self, prices: Prices | None) -> None:
        if not self.is_plain:
            self._priced.root_prices = prices

    @property
    def root_prices(self) -> Prices | None:
        return None if self.is_plain else self._priced.root_prices

    @cached_property
    def _priced(self) -> PricedSolver:
        return PricedSolver(Location.of(self.siting, self.problem.shapes), self.state, self.rng, self.nearness)

    def _drop_rules(self, share: float) -> None:
        problem, siting, state = self.problem, self.siting.without_sizes(), self.state
        if problem.shapes.most_left_out:
            if state.answer is not None and not problem.shapes.is_charged:
                bound_with_outliers(problem, siting, state, self.rng, self._priced.descend)
            return
        lift = with_charges(problem, wrapped_in(WithoutRules if problem.shapes.beyond_sizes else WithoutSizes))
        gap = strategy.limits_in_force(SumLimits()).ruleless_gap
        if (listed := replace(siting, table=None)).is_indexed:
            siting = listed
        free = Relaxation(siting.without_fixed(), state.fresh(share, gap), lift)
        SumSolver(free.subproblem, free.state, self.rng, self.nearness, problem).prove()
        free.report_to(state)
        if free.state.answer is not None:
            self._priced.descend(free.state.answer.sites)

    @cached_property
    def _solver(self) -> SumSolver:
        return SumSolver(self.siting, self.state, self.rng, self.nearness, self.problem)

    @property
    def _search(self) -> SiteSearch:
        return self._solver.search

    def landscape(self) -> Landscape:
        if not self.siting.sized:
            return Landscape(self.siting, partial(nearest_floors, self.siting, False), self._search.cost)
        return Landscape(self.siting, self._search.sized_floors, self._search.cost)

    def _offer_sites(self, sites: Array, state: SearchState, cost: float) -> None:
        SiteSearch(self.siting, state.clock, self._search.ceiling if self.siting.sized else None).offer(sites, state)

    def _seeds(self) -> Array:
        return swap.seed_sites(self.siting, self.rng, self.state.clock) if self.is_plain else self._seeds_under_rules()

    def _descend(self, sites: Array) -> None:
        if self.is_plain:
            self._search.offer_improved(sites, self.state, exhaustive=True)
        else:
            self._priced.search(sites)
