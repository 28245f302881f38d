"""Proofs among candidates under loads, pairs, outliers and fixed sites.

Where each site's rules form one knapsack, the Lagrangian tree does the work, and HiGHS's MIP solver only
settles the assignment at its leaves. Other combinations go to the MIP solver whole.
"""

from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.formulations.location import location
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules
from polyopt.problem import Problem
from polyopt.proofs import Unrecorded
from polyopt.sites.branching import Nearness
from polyopt.sites.radius.bisection import bisect_radius
from polyopt.sites.ruled_search import RuledSiteSearch
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

MIP_PAIRS = 250_000
TREE_PAIRS = 10_000_000
BY_MIP = Unrecorded("The bound is the word of HiGHS's MIP solver, which leaves no record.")


class RuledProof(SiteSearch):
    """It also serves the tree as its search, on a siting whose last site takes the outliers."""

    def __init__(self, problem: Problem, siting: Siting, state: SearchState, search: RuledSiteSearch) -> None:
        rules, self._plain, self._problem, self._state, self._search = (
            problem.plain_rules,
            siting,
            problem,
            state,
            search,
        )
        ruled = replace(siting, fixed=rules.fixed)
        super().__init__(ruled, state.clock)

    def run(self, nearness: Nearness | None, start: Array) -> None:
        rules, state, pairs = self._problem.plain_rules, self._state, self._plain.n_sites * self._plain.n_clients
        is_center, is_relaxed = (
            self._problem.objective == "kcenter",
            rules.has_pairs or rules.has_loads or rules.outliers,
        )
        if not (is_center or is_relaxed) and pairs <= TREE_PAIRS and self.siting.table is not None:
            if state.answer is None:
                state.cost = self.ceiling
            padded = nearness and (lambda site: np.append(nearness(site), [1e300] * (rules.outliers > 0)))
            tree = LocationTree(self, state, Start.near(SiteSearch(self._plain, state.clock), start).uncapped(), padded)
            tree.run((lambda: tree.visits >= 30) if is_relaxed and pairs <= MIP_PAIRS else None)
        if state.finished:
            return
        if pairs > MIP_PAIRS:
            state.note = f"With {pairs:,} pairs of a point and a site, the bound ignores some of the rules."
        elif is_center:
            bisect_radius(state, self._decide)
        else:
            bound = self._solve(self._plain.all_sites, self._plain.costs(self._plain.all_sites))
            state.raise_bound(min(bound, state.cost), BY_MIP)

    def _solve(self, sites: Array, costs: Array, all_open: bool = False, cutoff: float | None = None) -> float:
        """Offer the MIP's best solution among `sites`, and return its bound."""
        state = self._state
        siting = replace(self._plain, fewest=len(sites), most=len(sites)) if all_open else self._plain
        cutoff = state.cutoff if cutoff is None else cutoff
        plain = location(siting, sites, np.where(costs < state.cost, costs, np.inf))
        formulation = with_rules(plain, self._problem.shapes, sites)
        solution = solve_mip(formulation.program(), state.clock, state.gap, cutoff)
        if solution.found:
            opened = np.flatnonzero(solution.values[formulation.columns_of("open")] > 0.5)
            labels = labels_of(formulation, solution.values, siting.n_clients)
            self._search.offer(np.where(labels >= 0, np.searchsorted(opened, labels), -1), sites[opened])
        return solution.bound

    def _decide(self, threshold: float, _: int) -> bool:
        state, costs = self._state, self._plain.costs(self._plain.all_sites)
        if self._solve(self._plain.all_sites, np.where(costs < threshold, 0.0, np.inf), cutoff=np.inf) == np.inf:
            state.raise_bound(costs.min(where=costs >= threshold, initial=state.cost), BY_MIP)
        elif state.cost >= threshold:
            state.note = "The MIP solver could not decide the next radius."
        return True

    def _real(self, sites: Array) -> Array:
        return sites[sites < self._plain.n_sites]

    def offer(self, sites: Array, state: SearchState) -> None:
        if self._is_new(sites, b"offered"):
            self._search.descend(self._real(sites), rounds=1)

    def offer_improved(
        self, sites: Array, state: SearchState, candidates: Array | None = None, exhaustive: bool = False
    ) -> Array:
        if self._is_new(sites, b"improved"):
            self._search.descend(self._search.completed(self._real(sites)))
        return sites
