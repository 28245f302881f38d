"""The plan for k-center: bisect the radius, asking each time whether k sites can cover the clients within it.

Fixed sites are folded into the costs first. Other rules are dropped for a first bound, and then decided by a tree.
`solve` reaches `RadiusPlan` through the objective; relaxations call `RadiusSolver` on a bare `Siting`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from polyopt.engine.relaxation import Relaxation, wrapped_in
from polyopt.engine.state import SearchState
from polyopt.proofs import WithoutRules, WithoutSizes
from polyopt.sites.absorbing import with_absorbed
from polyopt.sites.branching import Nearness
from polyopt.sites.neighbourhood import Landscape, nearest_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.radius import search as center
from polyopt.sites.radius.bisection import prove_sized
from polyopt.sites.radius.covers import CoverBisection
from polyopt.sites.radius.priced import PricedRadius
from polyopt.sites.radius.steps import RadiusStepper
from polyopt.sites.spread import bound_by_spread
from polyopt.sites.sums.search import Sites


@dataclass(frozen=True)
class RadiusLimits:
    """Which method runs. A pair is a point and a candidate."""

    cover_pairs: float = 400_000_000  # candidates times the clients that decide the radius, at a byte each
    sized_cover_pairs: float = 1_000_000  # under size bounds, the plain tree reads all pairs at every step
    exhaustive_swap_pairs: float = 100_000  # up to this many, every swap under size bounds is tried before that
    exact_sizeless_points: float = 500  # with more, the bound without the size bounds stops at...
    sizeless_radius_gap: float = 0.01  # ...this gap, since its last digits are the dearest

    def relaxed_gap(self, siting: Siting) -> float:
        return self.sizeless_radius_gap if siting.n_clients > self.exact_sizeless_points else 0.0


class RadiusSolver:
    """Closes `state` for the largest cost of a siting, which may have size bounds or fixed sites but not both."""

    def __init__(
        self, siting: Siting, state: SearchState, rng: np.random.Generator, nearness: Nearness | None = None
    ) -> None:
        self._siting, self._state, self._rng, self._nearness = siting, state, rng, nearness
        self._limits = strategy.limits_in_force(RadiusLimits())

    def prove(self) -> None:
        siting, state, limits = self._siting, self._state, self._limits
        pairs = siting.n_sites * siting.n_clients
        if len(siting.fixed):
            assert not siting.sized, "a full site caps nobody's cost"
            strategy.run(state, "absorbed", "fixed sites only cap each client's cost", self._absorb)
            return
        self._sites, self._clients = center.farthest_first(siting, self._rng, state.clock)
        strategy.run(state, "spread", "farthest-first gives an answer and a bound at once", self._spread)
        if not siting.sized:
            strategy.run(state, "covers", "a few clients decide each radius", partial(self._bisect, siting, state))
            return
        strategy.run(state, "without sizes", "covers bound the radius quickly", self._drop_sizes)
        swaps = partial(center.improve_sized, siting, self._sites, state, pairs <= limits.exhaustive_swap_pairs)
        strategy.run(state, "swaps", "the best cover may not fit the size bounds", swaps)
        if siting.table is None or pairs > limits.sized_cover_pairs:
            return
        trees = partial(prove_sized, siting, state, self._nearness)
        strategy.run(state, "sized covers", f"{pairs:,} pairs are few enough for a tree per radius", trees)

    def _absorb(self) -> None:
        siting, state = self._siting, self._state
        rest = Relaxation(with_absorbed(siting), state.fresh(), wrapped_in(partial(WithoutRules, absorbed=True)))
        RadiusSolver(rest.subproblem, rest.state, self._rng).prove()
        if rest.state.answer is not None:
            _offer_nearest(siting, center.filled_up(siting, siting.with_fixed_first(rest.state.answer.sites)), state)
        rest.report_to(state)
        state.note = rest.state.note

    def _spread(self) -> None:
        siting, state = self._siting, self._state
        bound_by_spread(siting, self._clients, state)
        if siting.sized:
            center.offer_sized(siting, center.recentre(siting, self._sites, state.clock, rounds=5)[0], state)
        else:
            _offer_nearest(siting, self._sites, state)

    def _bisect(self, siting: Siting, state: SearchState) -> None:
        CoverBisection(siting, state, self._sites, self._clients, self._rng, self._limits.cover_pairs).run()

    def _drop_sizes(self) -> None:
        siting, state, gap = self._siting, self._state, self._limits.relaxed_gap(self._siting)
        free = Relaxation(siting.without_sizes(), state.fresh(gap=gap), wrapped_in(WithoutSizes))
        _offer_nearest(free.subproblem, self._sites, free.state)
        self._bisect(free.subproblem, free.state)
        free.report_to(state)
        if free.state.answer is not None:
            self._sites = free.state.answer.sites


def _offer_nearest(siting: Siting, sites: Array, state: SearchState) -> None:
    state.offer(siting.nearest(sites)[1].max(), Sites(sites))


class RadiusPlan(SwapPlan):
    """k-center, and any other largest service cost."""

    @property
    def is_plain(self) -> bool:
        """Fixed sites can be absorbed only while every client may take its nearest site."""
        return super().is_plain and not (self.problem.sized and len(self.problem.shapes.fixed))

    def prove(self) -> None:
        siting, state, limits = self.siting, self.state, strategy.limits_in_force(RadiusLimits())
        pairs = siting.n_sites * siting.n_clients
        if self.problem.shapes.is_charged:
            steps = RadiusStepper(self.problem, siting, state, self.rng, self.nearness)
            strategy.run(
                state, "radius steps", "each radius has its own least charges", partial(steps.prove, self._seeds())
            )
            return
        if self.is_plain:
            RadiusSolver(siting, state, self.rng, self.nearness).prove()
            if not siting.sized or (siting.table is not None and pairs <= limits.sized_cover_pairs):
                return
        else:
            self._priced.descend(self._seeds() if state.answer is None else state.answer.sites)
            strategy.run(state, "without rules", "covers bound the radius quickly", self._drop_rules)
        if not state.finished:
            state.note = ""
            strategy.run(
                state,
                "priced covers",
                "each radius is decided under all rules",
                partial(self._priced.prove, self._seeds()),
            )

    @cached_property
    def _priced(self) -> PricedRadius:
        return PricedRadius(self.siting, self.problem.shapes, self.state, self.rng, self.nearness)

    def _drop_rules(self) -> None:
        """A point that is left out is no better than a free centre of its own."""
        siting, left_out, limits = (
            self.siting.without_sizes(),
            self.problem.shapes.most_left_out,
            strategy.limits_in_force(RadiusLimits()),
        )
        if left_out and not siting.own:
            return
        count = min(siting.most + left_out, siting.n_sites)
        siting, is_absorbed = replace(siting, fewest=count, most=count), len(siting.fixed) > 0
        lift = wrapped_in(partial(WithoutRules, absorbed=is_absorbed))
        free = Relaxation(
            with_absorbed(siting) if is_absorbed else siting, self.state.fresh(0.3, limits.relaxed_gap(siting)), lift
        )
        RadiusSolver(free.subproblem, free.state, self.rng).prove()
        free.report_to(self.state)
        if free.state.answer is not None:
            sites = free.state.answer.sites
            served = np.bincount(self.siting.nearest(sites)[0], minlength=len(sites))
            self._priced.descend(sites[np.argsort(-served, kind="stable")])

    def landscape(self) -> Landscape:
        def radius(sites: Array) -> float:
            self._offer_sites(sites, trial := SearchState(Clock()), np.inf)
            return trial.cost

        return Landscape(self.siting, partial(nearest_floors, self.siting, True), radius)

    def _offer_sites(self, sites: Array, state: SearchState, cost: float) -> None:
        if self.siting.sized:
            center.offer_sized(self.siting, sites, state)
        else:
            _offer_nearest(self.siting, sites, state)

    def _seeds(self) -> Array:
        if not self.is_plain:
            return self._seeds_under_rules()
        return self.siting.with_fixed_first(center.farthest_first(self.siting, self.rng, self.state.clock)[0])

    def _descend(self, sites: Array) -> None:
        siting, state = self.siting, self.state
        if self.problem.shapes.is_charged:
            RadiusStepper(self.problem, siting, state, self.rng, self.nearness).descend(sites)
            return
        if not self.is_plain:
            self._priced.descend(sites)
            return
        sites = center.recentre(siting, sites, state.clock, rounds=100)[0]
        sites, radius = center.swap_to_local_optimum(siting, sites, state.clock)
        if siting.sized:
            center.improve_sized(siting, sites, state, exhaustive=True)
        else:
            state.offer(radius, Sites(sites))
