"""The methods for problems with loads, pairs, outliers or fixed sites.

Each first solves an easier problem that ignores those rules, for a bound and for centres to start from.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from polyopt import evaluation, validation
from polyopt.exact.means.enumeration import enumerate_clusterings
from polyopt.exact.sites.ruled import BY_MIP, MIP_PAIRS, TREE_PAIRS, RuledProof
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.rules import labels_of, with_rules
from polyopt.highs import solve_mip
from polyopt.kernels import Array
from polyopt.points import Points
from polyopt.problem import Problem
from polyopt.proofs import WithoutRules
from polyopt.search import lloyd, swap
from polyopt.search.matching import best_sites_for_groups
from polyopt.search.ruled_assignment import RuledAssigner
from polyopt.search.ruled_sites import RuledSiteSearch
from polyopt.search.swap import draw_in_proportion
from polyopt.solving.conflicts import conflicting_rules, explain
from polyopt.solving.means import MeansMethod
from polyopt.solving.method import Method
from polyopt.solving.sites import CandidateMethod, CenterMethod, SumMethod
from polyopt.standing import Standing

_ENUMERATED = 60


def _trials(problem: Problem, effort: float) -> int:
    return int(effort * min(200, 2e6 / (problem.n_points * (problem.k or 10)) ** 1.2))


def _without_rules(problem: Problem, **changes: Any) -> Problem:
    dropped: dict[str, Any] = dict.fromkeys(
        ["demand", "load_min", "load_max", "together", "apart", "outliers", "fixed"]
    )
    return replace(problem, **dropped | changes)


class RuledSitesMethod(CandidateMethod):
    @cached_property
    def _search(self) -> RuledSiteSearch:
        return RuledSiteSearch(self.problem, self.siting, self.standing, self.rng)

    def _seeds(self) -> Array:
        clock, free = self.standing.clock, self.siting.without_sizes()
        few = self.rng.permutation(free.n_sites)[: 100 + 5 * free.fewest]
        return swap.improve(free, swap.seed_sites(free, self.rng, clock), clock.within(clock.remaining / 10), few)[0]

    def search_locally(self) -> None:
        self.search_from(self._seeds())

    def search_from(self, sites: Array) -> None:
        self._search.explore(sites, _trials(self.problem, 0.25))
        if self.standing.answer is None:  # the exact search finds something feasible, or rules it out
            trial = replace(self, standing=Standing(self.standing.clock, gap=0.999))
            trial.prove()
            if trial.standing.answer is not None:
                self._search.explore(trial.standing.answer.sites, 0)
                self.standing.offer(trial.standing.cost, trial.standing.answer)
            elif trial.standing.closed:
                self.standing.raise_bound(np.inf, trial.standing.certificate)

    def prove(self) -> None:
        standing, start = self.standing, self._search.completed(self._seeds())
        self._search.explore(start, min(_trials(self.problem, 0.2), self.problem.n_points // 10))
        if not standing.finished:
            self._bound_without_rules()
        if not standing.finished:
            start = start if standing.answer is None else standing.answer.sites
            RuledProof(self.problem, self.siting, standing, self._search).run(self._nearness, start)

    def _bound_without_rules(self) -> None:
        """Where the tree cannot run or is not needed. Fixed sites can be absorbed into the costs, which is exact."""
        problem, standing, rules, siting = self.problem, self.standing, self.problem.rules, self.siting.without_sizes()
        only_fixed = not (rules.has_loads or rules.has_pairs or rules.outliers or problem.sized)
        is_center = problem.objective == "kcenter"
        if not (is_center or only_fixed or siting.n_sites * siting.n_clients > MIP_PAIRS):
            return
        if rules.outliers:  # each outlier is no better than a free centre of its own
            if not siting.own or siting.opening.any():
                return
            count = min(siting.most + rules.outliers, siting.n_sites)
            siting = replace(siting, fewest=count, most=count)
        absorbed, paid = len(rules.fixed) > 0 and siting.table is not None, 0.0
        if absorbed:
            siting, paid = siting.with_absorbed(rules.fixed), siting.opening[rules.fixed].sum()
        pairs = siting.n_sites * siting.n_clients
        is_last = pairs > (MIP_PAIRS if is_center else TREE_PAIRS)  # no bound under the rules will follow
        share = 1.0 if only_fixed else 0.9 if is_last else 0.5 if is_center else 0.125
        clock = standing.clock.within(share * standing.clock.remaining)
        gap = standing.gap if only_fixed or is_center else max(standing.gap, 1e-3) if is_last else 0.01
        relaxed = Standing(clock, gap, standing.whole_costs)
        method = (CenterMethod if is_center else SumMethod)(problem, relaxed, self.rng)
        method.siting = siting
        method.prove()
        bound = np.inf if relaxed.answer is None and relaxed.closed else relaxed.bound + paid
        standing.raise_bound(bound, WithoutRules(relaxed.certificate, absorbed))
        if relaxed.answer is not None:
            self._search.explore(relaxed.answer.sites, _trials(problem, 0.5) if is_center else 0)
        if is_last and clock.expired:  # so it is time that limits the bound: spend the rest on the answer
            self._search.explore(standing.answer.sites if standing.answer else self._seeds(), 10**9)

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return labels, best_sites_for_groups(self.problem, self.siting, labels)

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._search.offer(labels, sites)

    def why_infeasible(self) -> str:
        fits = self.problem.n_points * self.problem.n_sites <= MIP_PAIRS
        return explain(
            self.problem, conflicting_rules(self.problem, self.formulation(), self.standing.clock) if fits else []
        )


class RuledMeansMethod(Method):
    @cached_property
    def _points(self) -> Points:
        return Points.from_problem(self.problem)

    @cached_property
    def _assigner(self) -> RuledAssigner:
        return RuledAssigner(self.problem.rules, self.problem.size_bounds, self.standing.clock)

    def _descend(self, centres: Array) -> None:
        points, best = self._points, np.inf
        for round_ in range(300):
            labels = self._assigner.assign(points.costs(centres), np.arange(points.k), warm=round_ > 0)
            if labels is None:
                return
            self.offer(labels, None)
            if (cost := self.cost(labels, None)) >= best * (
                1 - (1e-4 if points.n > 2000 else 1e-12)
            ) or self.standing.clock.expired:
                return
            best, centres = cost, self._means(labels)

    def _means(self, labels: Array) -> Array:
        return self._points.means(np.where(labels < 0, self._points.k, labels), self._points.k + 1)[:-1]

    def _explore(self, effort: float, centres: Array | None = None) -> None:
        points, standing = self._points, self.standing
        for trial in range(1 + _trials(self.problem, effort)):
            if trial and standing.finished:
                return
            if trial > 3 and standing.answer is not None:
                centres = self._means(standing.answer)
                centres[self.rng.integers(points.k)] = points.rows[
                    draw_in_proportion(points.weights, self.rng.random())
                ]
            elif trial or centres is None:
                centres = lloyd.plus_plus(points, self.rng, standing.clock)
            self._descend(centres)
        if standing.answer is None and points.n * points.k <= MIP_PAIRS:
            formulation = self._assignments()
            solution = solve_mip(formulation.program(), standing.clock, 0.0)
            if solution.found:
                self.offer(labels := labels_of(formulation, solution.values, points.n), None)
                self._descend(self._means(labels))
            elif solution.outcome == "infeasible":
                standing.raise_bound(np.inf, BY_MIP)

    def _assignments(self) -> Formulation:
        points = self._points
        polytope = assignment_rows(np.zeros((points.n, points.k)), points.lower, points.upper, integer=True)
        return with_rules(polytope, self.problem.rules, np.arange(points.k))

    def search_locally(self) -> None:
        self._explore(0.1)

    def search_from(self, centres: Any) -> None:
        self._explore(
            0.0,
            self.problem.in_space(validation.as_sites(centres, (self._points.k, self.problem.X.shape[1])))
            - self._points.origin,
        )

    def prove(self) -> None:
        problem, standing, points = self.problem, self.standing, self._points
        self._explore(0.5)
        if standing.answer is None or standing.finished:
            return
        if points.n <= 14:
            enumerate_clusterings(points, problem.coordinates, standing, rules=problem.rules)
        if not standing.finished:
            self._bound_without_rules()
        if points.n <= _ENUMERATED and not standing.finished:
            enumerate_clusterings(points, problem.coordinates, standing, rules=problem.rules)
        standing.note = (
            f"Above {_ENUMERATED} points, the k-means bound ignores loads and pairs, and takes outliers for clusters."
        )

    def _bound_without_rules(self) -> None:
        problem, standing, outliers = self.problem, self.standing, self.problem.rules.outliers
        changes = (
            {"k": min(self._points.k + outliers, problem.n_points), "size_min": None, "size_max": None}
            if outliers
            else {}
        )
        relaxed = MeansMethod(_without_rules(problem, **changes), Standing(standing.clock, standing.gap), self.rng)
        relaxed.prove()
        standing.raise_bound(relaxed.standing.bound, WithoutRules(relaxed.standing.certificate))
        labels = relaxed.answer()[0]
        largest = np.sort(np.argsort(-np.bincount(labels), kind="stable")[: self._points.k])
        labels = np.where(np.isin(labels, largest), np.searchsorted(largest, labels), -1)
        self.offer(labels, None)
        if not standing.finished:
            self._descend(self._means(labels))

    def formulation(self) -> Formulation:
        plain = MeansMethod(self.problem, self.standing, self.rng).formulation()
        return with_rules(plain, self.problem.rules, np.arange(self._points.k))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        return self.standing.answer, evaluation.centroids(self.problem, self.standing.answer), None

    def cost(self, labels: Array, sites: Array | None) -> float:
        return evaluation.cost_with_centroids(self.problem, labels)

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        points, rules, kept = self._points, self.problem.rules, labels >= 0
        if labels.max() + 1 != points.k:
            return labels, None
        misses = rules.load_misses(np.bincount(labels[kept], rules.demand[kept])[:, None], np.arange(points.k))
        return np.where(kept, points.match_sizes(np.bincount(labels[kept]), misses > 0)[0][labels], -1), None

    def offer(self, labels: Array, sites: Array | None) -> None:
        if (cost := self.cost(labels, None)) < self.standing.cost and not evaluation.violations(
            self.problem, labels, None
        ):
            self.standing.offer(cost, labels)

    def why_infeasible(self) -> str:
        return explain(self.problem, conflicting_rules(self.problem, self._assignments(), self.standing.clock))
