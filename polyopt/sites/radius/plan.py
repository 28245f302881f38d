"""The method for k-center."""

from dataclasses import replace
from functools import partial

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.engine.state import SearchState
from polyopt.sites.neighbourhood import Landscape, nearest_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.radius import search as center
from polyopt.sites.radius.bisection import CoverBisection, prove_sized
from polyopt.sites.spread import bound_by_spread
from polyopt.sites.sums.search import Sites


class RadiusPlan(SwapPlan):
    """k-center."""

    def landscape(self) -> Landscape:
        def radius(sites: Array) -> float:
            self._offer_sites(sites, trial := SearchState(Clock()), np.inf)
            return trial.cost

        return Landscape(self.siting, partial(nearest_floors, self.siting, True), radius)

    def _offer_sites(self, sites: Array, state: SearchState, cost: float) -> None:
        if self.siting.sized:
            center.offer_sized(self.siting, sites, state)
        else:
            state.offer(self.siting.nearest(sites)[1].max(), Sites(sites))

    def _seeds(self) -> Array:
        return center.farthest_first(self.siting, self.rng, self.state.clock)[0]

    def _descend(self, sites: Array) -> None:
        siting, state = self.siting, self.state
        sites = center.recentre(siting, sites, state.clock, rounds=100)[0]
        sites, radius = center.swap_to_local_optimum(siting, sites, state.clock)
        if siting.sized:
            center.improve_sized(siting, sites, state, exhaustive=True)
        else:
            state.offer(radius, Sites(sites))

    def prove(self) -> None:
        siting, state = self.siting, self.state
        sites, clients = center.farthest_first(siting, self.rng, state.clock)
        bound_by_spread(siting, clients, state)
        if not siting.sized:
            state.offer(siting.nearest(sites)[1].max(), Sites(sites))
            CoverBisection(siting, state, sites, clients, self.rng).run()
            return
        center.offer_sized(siting, center.recentre(siting, sites, state.clock, rounds=5)[0], state)
        relaxed = replace(state, gap=max(state.gap, 0.01 if siting.n_clients > 500 else 0), bound=0.0)
        relaxed.cost, relaxed.answer = siting.nearest(sites)[1].max(), Sites(sites)
        CoverBisection(siting.without_sizes(), relaxed, sites, clients, self.rng).run()
        self._bound_without_sizes(relaxed)
        if not state.finished:
            center.improve_sized(
                siting, relaxed.answer.sites, state, exhaustive=siting.n_sites * siting.n_clients <= 100_000
            )
            prove_sized(siting, state, self._nearness)
