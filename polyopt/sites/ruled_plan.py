"""The method for candidates under loads, pairs, outliers or fixed sites."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt._runtime.ranking import outlier_threshold
from polyopt.engine.conflicts import conflicting_rules, explain
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.proofs import WithoutRules
from polyopt.sites.absorbing import with_absorbed
from polyopt.sites.plan import CandidatePlan
from polyopt.sites.radius.plan import RadiusPlan
from polyopt.sites.ruled_proof import MIP_PAIRS, TREE_PAIRS, RuledProof
from polyopt.sites.ruled_search import RuledSiteSearch
from polyopt.sites.sums import swap
from polyopt.sites.sums.coarse import bound_with_outliers
from polyopt.sites.sums.plan import SumPlan


def trials_for(problem: Problem, effort: float) -> int:
    """How many descents to try; fewer as the input grows."""
    return int(effort * min(200, 2e6 / (problem.n_points * (problem.k or 10)) ** 1.2))


class RuledSitesMethod(CandidatePlan):
    @cached_property
    def _search(self) -> RuledSiteSearch:
        return RuledSiteSearch(self.problem, self.siting, self.state, self.rng)

    def _seeds(self) -> Array:
        clock, free = self.state.clock, self.siting.without_sizes()
        few = self.rng.permutation(free.n_sites)[: 100 + 5 * free.fewest]
        if outliers := self.problem.plain_rules.outliers:  # at their full cost, they would attract the sites
            ceiling = outlier_threshold(free.nearest(few[: free.fewest])[1], outliers) or np.inf
            free = free.with_costs(partial(np.minimum, ceiling))
        return swap.improve(free, swap.seed_sites(free, self.rng, clock), clock.within(clock.remaining / 10), few)[0]

    def _descend(self, sites: Array) -> None:
        self._search.explore(sites, trials_for(self.problem, 0.25))

    def prove(self) -> None:
        state, start = self.state, self._search.completed(self._seeds())
        self._search.explore(start, min(trials_for(self.problem, 0.2), self.problem.n_points // 10))
        if not state.finished:
            self._bound_without_rules()
        if not state.finished:
            start = start if state.answer is None else state.answer.sites
            RuledProof(self.problem, self.siting, state, self._search).run(self.nearness, start)

    def _bound_without_rules(self) -> None:
        """Where the tree cannot run or is not needed. Fixed sites can be absorbed into the costs, which is exact."""
        problem, state, rules, siting = self.problem, self.state, self.problem.plain_rules, self.siting.without_sizes()
        only_fixed = not (rules.has_loads or rules.has_pairs or rules.outliers or problem.sized)
        is_center, pairs = problem.objective == "kcenter", siting.n_sites * siting.n_clients
        if not (is_center or only_fixed or pairs > MIP_PAIRS):
            return
        if rules.outliers and not is_center and pairs > TREE_PAIRS and state.answer:
            bound_with_outliers(problem, siting, state, self.rng, lambda sites: self._search.explore(sites, 0))
            return
        if rules.outliers:  # each outlier is no better than a free centre of its own
            if not siting.own or siting.opening.any():
                return
            count = min(siting.most + rules.outliers, siting.n_sites)
            siting = replace(siting, fewest=count, most=count)
        absorbed, paid = len(rules.fixed) > 0 and siting.table is not None, 0.0
        if absorbed:
            siting, paid = with_absorbed(siting), siting.opening[rules.fixed].sum()
        is_last = pairs > (MIP_PAIRS if is_center else TREE_PAIRS)  # no bound under the rules will follow
        share = 1.0 if only_fixed else 0.9 if is_last else 0.5 if is_center else 0.125
        clock = state.clock.within(share * state.clock.remaining)
        gap = state.gap if only_fixed or is_center else max(state.gap, 1e-3) if is_last else 0.01
        relaxed = SearchState(clock, gap, state.whole_costs)
        method = (RadiusPlan if is_center else SumPlan)(problem, relaxed, self.rng, siting.without_fixed())
        method.prove()
        bound = np.inf if relaxed.answer is None and relaxed.closed else relaxed.bound + paid
        state.raise_bound(bound, WithoutRules(relaxed.certificate, absorbed))
        if relaxed.answer is not None:
            self._search.explore(relaxed.answer.sites, trials_for(problem, 0.5) if is_center else 0)
        if is_last and clock.expired:  # so it is time that limits the bound: spend the rest on the answer
            self._search.explore(state.answer.sites if state.answer else self._seeds(), 10**9)

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._search.offer(labels, sites)

    def why_infeasible(self) -> str:
        fits = self.problem.n_points * self.problem.n_sites <= MIP_PAIRS
        return explain(
            self.problem, conflicting_rules(self.problem, self.formulation(), self.state.clock) if fits else []
        )
