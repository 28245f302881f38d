"""k-center under any rules: the priced tree decides each radius, on the pairs within it. `RadiusPlan` calls it."""

from functools import partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.shapes import Shapes
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.proofs import NoCover
from polyopt.sites.branching import Nearness
from polyopt.sites.priced.plan import PricedSolver
from polyopt.sites.priced.rounding import solution_of
from polyopt.sites.radius.bisection import bisect_radius, guiding_costs
from polyopt.sites.radius.search import JUST_BELOW
from polyopt.sites.sums.search import Sites

_NODES_PER_PATIENCE = 3


class PricedRadius:
    def __init__(
        self, siting: Siting, shapes: Shapes, state: SearchState, rng: np.random.Generator, nearness: Nearness | None
    ) -> None:
        self._siting, self._shapes, self._state, self._rng, self._nearness = siting, shapes, state, rng, nearness

    def descend(self, sites: Array, labels: Array | None = None) -> None:
        """Assign and recentre with a high power in place of the maximum, and again while the radius falls."""
        siting, state = self._siting, self._state
        paid = siting.nearest(sites)[1]
        reach = np.sort(paid[paid < np.inf])[::-1][self._shapes.most_left_out :].max(initial=0.0) or 1.0
        while True:
            before, scale = state.cost, min(reach, state.cost) or 1.0
            steep = siting.with_costs(partial(steep_costs, scale))
            location, trial = self._location(steep), SearchState(state.clock)
            site_of = None if labels is None else solution_of(location, Sites(sites, labels)).site_of
            PricedSolver(location, trial, self._rng).descend(sites, site_of)
            self._offer(trial.answer)
            if not state.cost < before * JUST_BELOW or state.finished:
                return
            sites, labels, reach = state.answer.sites, state.answer.labels, state.cost

    def prove(self, sites: Array) -> None:
        self._sites = sites
        if self._state.answer is None:
            self._decide(np.inf, 10**15)
        bisect_radius(self._state, self._decide)

    def _location(self, siting: Siting) -> Location:
        return Location.of(siting if self._siting.table is None else siting.tabulated(), self._shapes)

    def _offer(self, answer: Sites | None) -> None:
        if answer is not None and answer.labels is not None:
            paid = self._siting.paid(np.append(answer.sites, 0)[answer.labels])
            self._state.offer(paid.max(where=answer.labels >= 0, initial=0.0), answer)

    def _decide(self, threshold: float, patience: int) -> bool:
        siting, state = self._siting, self._state
        location = self._location(siting.with_costs(partial(guiding_costs, threshold)))
        verdict, known = SearchState(state.clock, cost=siting.n_clients + 1), state.answer
        site_of = None if known is None or known.labels is None else solution_of(location, known).site_of
        solver = PricedSolver(location, verdict, self._rng, self._nearness)
        has_ended = solver.decide(
            self._sites if known is None else known.sites, site_of, _NODES_PER_PATIENCE * patience
        )
        state.nodes += verdict.nodes
        if verdict.answer is not None:
            self._offer(verdict.answer)
            self.descend(verdict.answer.sites, verdict.answer.labels)
        elif verdict.closed:
            radius, everyone = siting.least_cost_from(threshold), np.arange(siting.n_clients)
            state.raise_bound(radius, NoCover(threshold, everyone, siting.all_sites, verdict.certificate, sized=True))
        elif has_ended and not state.clock.expired:
            state.note = "Rounding error keeps the bound from rising."
        return verdict.answer is not None or verdict.closed


def steep_costs(scale: float, costs: Array) -> Array:
    return np.where(costs < np.inf, np.minimum(costs / scale, 1e3) ** 8, np.inf)
