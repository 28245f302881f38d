"""Incumbents among candidates under loads, pairs, outliers and fixed sites: assign, recentre, and swap at random."""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.assignment.ruled_assignment import RuledAssigner
from polyopt.core import evaluation
from polyopt.core.siting import Siting
from polyopt.engine.drawing import draw_in_proportion
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.sites.matching import best_sites_for_groups
from polyopt.sites.sums.search import Sites
from polyopt.sites.sums.swap import UNSERVED


class RuledSiteSearch:
    def __init__(self, problem: Problem, siting: Siting, state: SearchState, rng: np.random.Generator) -> None:
        self._problem, self._siting, self._state, self._rng = problem, siting, state, rng
        self._assigner = RuledAssigner(problem.plain_rules, problem.size_bounds, state.clock)

    def offer(self, labels: Array, sites: Array) -> float:
        """Offer a clustering if it follows all rules. Returns its cost, or inf."""
        cost = self._problem.criterion.cost(self._problem, labels, sites)
        if cost < self._state.cost and evaluation.violations(self._problem, labels, sites):
            return np.inf
        self._state.offer(cost, Sites(sites, labels))
        return cost

    def completed(self, sites: Array) -> Array:
        """The fixed sites, then as many of `sites` as may open, then roomy ones until everyone fits."""
        siting, rules = self._siting, self._problem.plain_rules
        roomy = np.lexsort((siting.opening, -siting.size_max, -rules.load_max))
        order = np.concatenate([rules.fixed, sites, roomy])
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        by_load = np.searchsorted(np.cumsum(rules.load_max[order]), 1.05 * rules.demand.sum())
        by_size = np.searchsorted(np.cumsum(siting.size_max[order]), siting.n_clients - rules.outliers)
        return order[
            : np.clip(max(len(np.union1d(sites, rules.fixed)), by_load + 1, by_size + 1), siting.fewest, siting.most)
        ]

    def descend(self, sites: Array, rounds: int = 100) -> None:
        """Alternate between assigning the points and choosing each cluster's best site."""
        problem, siting, best = self._problem, self._siting, np.inf
        for round_ in range(rounds):
            costs = siting.costs(sites)
            if problem.objective == "kcenter":  # a high power stands in for the maximum
                reach = (
                    np.minimum(costs.min(axis=0), UNSERVED).max() if self._state.answer is None else self._state.cost
                )
                costs = np.where(costs < np.inf, np.minimum(costs / (reach or 1.0), 1e3) ** 8, np.inf)
            labels = self._assigner.assign(costs, sites, sites if siting.own else None, warm=round_ > 0)
            if labels is None:
                return
            cost = self.offer(labels, sites)
            if (
                cost >= best * (1 - (1e-4 if siting.n_clients > 2000 else 1e-12))
                or self._state.clock.expired
                or labels.max() < 0
            ):
                return
            best, moved = cost, best_sites_for_groups(problem, siting, labels, lambda: self._state.clock.expired)
            if np.array_equal(moved, sites) or len(np.unique(moved)) < len(moved):
                return
            self.offer(labels, sites := moved)

    def explore(self, sites: Array, trials: int) -> None:
        """Descend from `sites`, then from random changes of the best ones."""
        siting, state, rng = self._siting, self._state, self._rng
        self.descend(sites := self.completed(sites))
        for _ in range(trials):
            if state.finished:
                return
            sites = sites if state.answer is None else state.answer.sites
            client = draw_in_proportion(np.minimum(siting.nearest(sites)[1], UNSERVED), rng.random())
            others, loose = np.setdiff1d(siting.all_sites, sites), np.setdiff1d(sites, self._problem.plain_rules.fixed)
            near = others[np.argsort(siting.costs(others, np.array([client]))[:, 0])[:3]]
            kind = rng.choice(3, p=[0.6, 0.2, 0.2]) if siting.fewest < siting.most else 0  # swap, open or close
            leaving, entering = rng.permutation(loose)[: int(kind != 1)], rng.permutation(near)[: int(kind != 2)]
            changed = np.concatenate([np.setdiff1d(sites, leaving), entering])
            if siting.fewest <= len(changed) <= siting.most:
                self.descend(sites := changed)
