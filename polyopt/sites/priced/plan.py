"""The plan for a sum under any rules: a first answer, the root's bound and cuts, then parts and the tree in turn.

`SumPlan` calls it for all but size bounds and fixed sites, and `RadiusPlan` for each radius that it has to decide.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.engine import strategy
from polyopt.engine.state import SearchState
from polyopt.proofs import Prices
from polyopt.sites.branching import Nearness
from polyopt.sites.priced.ascent import first_dual
from polyopt.sites.priced.parts import Parts
from polyopt.sites.priced.relocation import relocate
from polyopt.sites.priced.rounding import Rounding, solution_of
from polyopt.sites.priced.tree import PricedTree


@dataclass(frozen=True)
class PricedLimits:
    """How the time is shared. A pair is a client and a candidate."""

    quick_root_pairs: float = 250_000  # up to this many, a local search takes its sites from a short ascent too
    pooled_pairs: float = 2_000_000  # above this many, and with...
    pooled_cluster: float = 60  # ...so many clients in a cluster, pools of sites bound the root in...
    pool_share: float = 0.7  # ...this share of the time at most
    loose_pooled_pairs: float = 30_000_000  # the first limit where few sites have bounds, so that ascents are quick
    root_rounds: int = 40  # of 100 steps each; the root ends sooner once a round closes less than...
    root_progress: float = 0.02  # ...this share of the gap
    cut_rounds: int = 20  # cuts are added until a round closes less than...
    cut_progress: float = 0.03  # ...this share of the gap, and the tree keeps them if all rounds close...
    kept_cut_progress: float = 0.1  # ...this share
    relocated_cluster: float = 40  # clients, from which sites are moved one by one, in...
    relocation_share: float = 0.6  # ...this share of the time at most
    tiny_pairs: float = 2_000  # up to this many, the tree is quicker than the first parts
    first_levels: int = 2  # sizes of parts that are solved before the tree starts, which needs a good answer
    least_parts_share: float = 0.25  # then parts get from this many times the tree's work...
    most_parts_share: float = 10  # ...to this many, as their gains compare


class _Turns:
    """Shares the work between parts and the tree, by how much of the gap each has closed."""

    def __init__(self, state: SearchState, parts: Parts, tree: PricedTree, limits: PricedLimits) -> None:
        self._state, self._parts, self._tree, self._limits = state, parts, tree, limits
        self._damping = 1.0 if parts.are_promising else 0.03
        self._cost, self._bound, self._parts_work, self._tree_work = state.cost, state.bound, parts.work, tree.work

    def solve_parts(self) -> None:
        """Until they have had their share."""
        state, parts, limits = self._state, self._parts, self._limits
        while not (parts.is_spent or state.finished):
            slight = 0.002 * (self._cost - self._bound)
            ratio = (self._cost - state.cost + slight) / (state.bound - self._bound + slight)
            share = np.clip(ratio, limits.least_parts_share, limits.most_parts_share) * self._damping
            if not parts.work - self._parts_work < share * (self._tree.work - self._tree_work):
                return
            parts.step()


class PricedSolver:
    """Closes `state` for `location`."""

    def __init__(
        self, location: Location, state: SearchState, rng: np.random.Generator, nearness: Nearness | None = None
    ) -> None:
        self._location, self._state, self._rng, self._nearness = location, state, rng, nearness
        self._limits, self.rounding = strategy.limits_in_force(PricedLimits()), Rounding(location, state, rng)
        self.root_prices: Prices | None = None  # at first, those of a similar problem

    def descend(self, sites: Array, site_of: Array | None = None) -> None:
        """Offer the answer that assigning and recentring reach from `sites`, and from each client's site or −1."""
        work = partial(self.rounding.descend, self.rounding.completed(sites), 10, site_of)
        strategy.run(self._state, "assign and recentre", "for a quick answer", work)
        if self._state.answer is None and np.less(*self._location.counts):
            work = partial(self.rounding.descend, self.rounding.completed(sites, sparing=True), 10)
            strategy.run(self._state, "assign and recentre", "fewer sites may reach their lower bounds", work)

    def search(self, sites: Array) -> None:
        """Offer a local optimum. The state gets no bound."""
        self.descend(sites)
        self._relocate()
        location, trial = self._location, self._state.fresh()
        if location.n_sites * location.n_clients <= self._limits.quick_root_pairs and self._state.answer is not None:
            trial.offer(self._state.cost, self._state.answer)
            PricedSolver(location, trial, self._rng)._tree_from(sites).bound_root(4, 50, 0.1)
            self._state.offer(trial.cost, trial.answer)

    def prove(self, sites: Array, has_descended: bool = False) -> None:
        state, limits = self._state, self._limits
        if not has_descended:
            self.descend(sites)
        if state.answer is None:
            state.cost = self._location.ceiling
        tree = self._tree_from(sites)
        root = partial(tree.bound_root, limits.root_rounds, 100, limits.root_progress)
        if self._has_large_clusters:
            pools = partial(tree.bound_root_on_pools, state.clock.within(limits.pool_share * state.clock.remaining))
            strategy.run(state, "priced pools", "ascents are slow on large clusters", pools)
        if tree.root_prices is None:
            strategy.run(state, "priced root", "every rule is packed or priced", root)
        self.root_prices = tree.root_prices
        self._relocate()
        parts = Parts(self.rounding, tree.dual)
        if parts.are_promising and self._location.n_sites * self._location.n_clients > limits.tiny_pairs:
            first_parts = partial(parts.solve_levels, limits.first_levels)
            strategy.run(state, "parts", "a better answer makes the tree smaller", first_parts)
        self._tree = tree
        strategy.run(state, "cuts", "the bound may open sites by fractions that no answer can", self._cut)
        self._tree.between_nodes = _Turns(state, parts, self._tree, limits).solve_parts
        strategy.run(state, "priced tree", "the root leaves a gap", self._tree.run)
        while not (self._tree.visits or state.finished):
            before, larger_parts = state.cost - state.bound, partial(parts.solve_levels, 1000)
            strategy.run(state, "parts", "the root leaves too many options for the tree", larger_parts)
            longer = partial(self._tree.bound_root, limits.root_rounds, 100, limits.root_progress / 10)
            strategy.run(state, "priced root", "a higher bound rules out more options", longer)
            strategy.run(state, "priced tree", "the options may be few enough by now", self._tree.run)
            if not self._tree.visits and state.cost - state.bound > 0.99 * before:
                state.note = "The bound has stopped rising, and leaves too many options to branch on."
                return
        state.note = "The bound has reached the limit of floating-point accuracy on this input."

    @property
    def _has_large_clusters(self) -> bool:
        location, answer, limits = self._location, self._state.answer, self._limits
        is_large = location.n_sites * location.n_clients > (
            limits.loose_pooled_pairs if location.constraints.is_loose else limits.pooled_pairs
        )
        return is_large and answer is not None and location.n_clients >= limits.pooled_cluster * len(answer.sites)

    def _relocate(self) -> None:
        location, answer = self._location, self._state.answer
        is_packed = len(location.constraints.uses) > 0 and not location.constraints.is_loose
        if (
            is_packed
            and answer is not None
            and location.n_clients >= self._limits.relocated_cluster * len(answer.sites)
        ):
            clock = self._state.clock.within(self._limits.relocation_share * self._state.clock.remaining)
            strategy.run(
                self._state, "relocation", "parts are slow on large clusters", partial(relocate, self.rounding, clock)
            )

    def _cut(self) -> None:
        """Add rounds of cuts while they pay. The tree keeps them only if they make up for its slower nodes."""
        state, limits, tree, first = self._state, self._limits, self._tree, self._state.bound
        for _ in range(limits.cut_rounds):
            if state.finished or (tighter := tree.tightened()) is None:
                return
            tree, before = tighter, state.bound
            tree.bound_root(2, 200, 0.0)
            if state.bound - first > limits.kept_cut_progress * (state.cost - first):
                self._tree = tree
            if state.bound - before < limits.cut_progress * (state.cost - before):
                return

    def improve(self) -> None:
        """Solve ever larger parts, without any bound on the whole."""
        if self._state.answer is not None and not self._state.finished:
            parts = Parts(
                self.rounding, first_dual(self._location, solution_of(self._location, self._state.answer).sites)
            )
            strategy.run(self._state, "parts", "the whole is too large for the tree", partial(parts.solve_levels, 1000))

    def decide(self, sites: Array, site_of: Array | None, nodes: int, until_answer: bool = True) -> bool:
        """Look for any answer below the state's cost, or for the best, in so many nodes. False if they ran out."""
        self.descend(sites, site_of)
        tree = self._tree_from(sites)
        has_answer: Callable[[], bool] = lambda: until_answer and self._state.answer is not None  # noqa: E731
        if not has_answer():
            tree.bound_root(self._limits.root_rounds, 50, 0.05, has_answer)
        if not has_answer():
            tree.run(lambda: has_answer() or tree.visits >= nodes)
        return tree.visits < nodes

    def _tree_from(self, sites: Array) -> PricedTree:
        location, answer = self._location, self._state.answer
        sites = self.rounding.completed(sites) if answer is None else solution_of(location, answer).sites
        dual, earlier = first_dual(location, sites), self.root_prices
        if earlier is not None and len(earlier.multipliers) == location.n_clients:
            is_row = earlier.rows < location.constraints.n_rows
            dual.multipliers[: location.n_clients] = earlier.multipliers
            dual.multipliers[location.n_clients + earlier.rows[is_row]] = earlier.row_prices[is_row]
        return PricedTree(self.rounding, dual, self._nearness)
