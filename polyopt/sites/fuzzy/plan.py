"""The method for discrete fuzzy k-means (Brauer, "Complexity of Single-Swap Heuristics for Metric Facility
Location and Related Problems", Section 5).
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation
from polyopt.proofs import ShareOfHard
from polyopt.sites.fuzzy.ascent import bound_by_memberships
from polyopt.sites.fuzzy.enumeration import enumerate_centres
from polyopt.sites.neighbourhood import Landscape, SwapRules, fuzzy_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.sums import swap
from polyopt.sites.sums.plan import SumPlan
from polyopt.sites.sums.search import Sites

_ENUMERATED_PAIRS = 4_000_000


class FuzzyPlan(SwapPlan):
    @cached_property
    def siting(self) -> Siting:
        siting = super().siting
        self.state.whole_costs = False
        return replace(siting, fixed=self.problem.plain_rules.fixed)

    def landscape(self) -> Landscape:
        return Landscape(self.siting, partial(fuzzy_floors, self.siting), partial(evaluation.fuzzy_cost, self.problem))

    def _seeds(self) -> Array:
        return self._with_fixed(swap.seed_sites(self.siting, self.rng, self.state.clock))

    def _with_fixed(self, sites: Array) -> Array:
        return np.append(self.siting.fixed, np.setdiff1d(sites, self.siting.fixed))[: self.siting.most]

    def _descend(self, sites: Array) -> None:
        self.walk(self._with_fixed(sites), SwapRules())

    def prove(self) -> None:
        siting, state = self.siting, self.state
        # A client's fuzzy cost is at least its hard cost over k, and the hard problem has quick bounds.
        hard = SumPlan(self.problem, SearchState(state.clock.within(state.clock.remaining / 3), gap=0.02), self.rng)
        hard.siting = replace(siting, fixed=siting.fixed[:0])
        hard.prove()
        if hard.state.answer is None and hard.state.closed:
            state.raise_bound(np.inf, ShareOfHard(hard.state.certificate))
            return
        self._descend(self._seeds() if hard.state.answer is None else hard.state.answer.sites)
        state.raise_bound(hard.state.bound / siting.most * (1 - 1e-12), ShareOfHard(hard.state.certificate))
        if state.answer is not None and siting.table is not None and not state.finished:
            bound_by_memberships(siting, siting.table, state)
        if siting.n_sites * siting.n_clients > _ENUMERATED_PAIRS:
            state.note = "This input is too large to search in full, so the bound stops here."
        elif not state.closed:
            enumerate_centres(siting, state)

    def cost(self, labels: Array, sites: Array | None) -> float:
        assert sites is not None
        return evaluation.fuzzy_cost(self.problem, sites)

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self.state.offer(self.cost(labels, sites), Sites(sites))

    def formulation(self) -> Formulation:
        raise InputError("objective='fuzzy-kmeans' has no linear model. Call solve, or use 'discrete-kmeans'.")
