"""The method for k-means under loads, pairs or outliers. Past enumeration, its bound ignores loads and pairs."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.assignment.ruled_assignment import RuledAssigner
from polyopt.core import evaluation
from polyopt.core.points import Points
from polyopt.engine.conflicts import conflicting_rules, explain
from polyopt.engine.drawing import draw_in_proportion
from polyopt.engine.plan import Plan
from polyopt.engine.state import SearchState
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules
from polyopt.means import lloyd
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.partition.bound import affordable_bound, multipliers_with_outliers
from polyopt.means.partition.dilation import Dilation
from polyopt.means.plan import MeansPlan
from polyopt.problem import Problem
from polyopt.proofs import WithoutRules
from polyopt.sites.ruled_plan import trials_for
from polyopt.sites.ruled_proof import BY_MIP, MIP_PAIRS

_ENUMERATED, _DILATED = 60, 3_500  # points


def _without_rules(problem: Problem, **changes: Any) -> Problem:
    dropped: dict[str, Any] = dict.fromkeys(
        ["demand", "load_min", "load_max", "together", "apart", "outliers", "fixed"]
    )
    return replace(problem, **dropped | changes)


class RuledMeansMethod(Plan):
    @cached_property
    def _points(self) -> Points:
        return Points.from_problem(self.problem)

    @cached_property
    def _assigner(self) -> RuledAssigner:
        return RuledAssigner(self.problem.plain_rules, self.problem.size_bounds, self.state.clock)

    def _descend(self, centres: Array) -> None:
        points, best = self._points, np.inf
        for round_ in range(300):
            labels = self._assigner.assign(points.costs(centres), np.arange(points.k), warm=round_ > 0)
            if labels is None:
                return
            self.offer(labels, None)
            if (cost := self.cost(labels, None)) >= best * (
                1 - (1e-4 if points.n > 2000 else 1e-12)
            ) or self.state.clock.expired:
                return
            best, centres = cost, self._points.means(labels)

    def _explore(self, effort: float, centres: Array | None = None) -> None:
        points, state = self._points, self.state
        for trial in range(1 + trials_for(self.problem, effort)):
            if trial and state.finished:
                return
            if trial > 3 and state.answer is not None:
                centres = self._points.means(state.answer)
                centres[self.rng.integers(points.k)] = points.rows[
                    draw_in_proportion(points.weights, self.rng.random())
                ]
            elif trial or centres is None:
                centres = lloyd.plus_plus(points, self.rng, state.clock, self.problem.plain_rules.outliers)
            self._descend(centres)
        if state.answer is None and points.n * points.k <= MIP_PAIRS:
            formulation = self._assignments()
            solution = solve_mip(formulation.program(), state.clock, 0.0)
            if solution.found:
                self.offer(labels := labels_of(formulation, solution.values, points.n), None)
                self._descend(self._points.means(labels))
            elif solution.outcome == "infeasible":
                state.raise_bound(np.inf, BY_MIP)

    def _assignments(self) -> Formulation:
        points = self._points
        polytope = assignment_rows(np.zeros((points.n, points.k)), points.lower, points.upper, integer=True)
        return with_rules(polytope, self.problem.shapes, np.arange(points.k))

    def search_locally(self) -> None:
        self._explore(0.1)

    def search_from(self, centres: Any) -> None:
        self._explore(
            0.0,
            self.problem.in_space(validation.as_sites(centres, (self._points.k, self.problem.X.shape[1])))
            - self._points.origin,
        )

    def prove(self) -> None:
        problem, state, points = self.problem, self.state, self._points
        self._explore(0.5)
        if state.answer is None or state.finished:
            return
        if points.n <= 14:
            enumerate_clusterings(points, problem.coordinates, state, rules=problem.plain_rules)
        if problem.plain_rules.outliers and not state.finished:
            self._bound_with_outliers()
        if not state.finished:
            self._bound_without_rules()
        if points.n <= _ENUMERATED and not state.finished:
            enumerate_clusterings(points, problem.coordinates, state, rules=problem.plain_rules)
        state.note = (
            f"Above {_ENUMERATED} points, k-means does not branch under these rules. Its bound ignores loads and pairs."
        )

    @one_blas_thread()
    def _bound_with_outliers(self) -> None:
        state, points = self.state, self._points.free(self._points.rows, self._points.weights)
        if (bound := affordable_bound(points, state, self.rng, self.problem.plain_rules.outliers)) is None:
            return
        centres = bound.incumbent_centres()
        multipliers, scales = multipliers_with_outliers(bound.points, centres, state.answer)
        if points.n <= _DILATED:
            Dilation(bound, multipliers, scales, self.rng).run()
        else:
            bound.certify(
                multipliers, bound.descend(bound.whole[0], multipliers, centres).values.min(keepdims=True), 1e-3
            )

    def _bound_without_rules(self) -> None:
        """Each outlier is no better than a cluster of its own."""
        problem, state, outliers = self.problem, self.state, self.problem.plain_rules.outliers
        changes = (
            {"k": min(self._points.k + outliers, problem.n_points), "size_min": None, "size_max": None}
            if outliers
            else {}
        )
        relaxed = MeansPlan(_without_rules(problem, **changes), SearchState(state.clock, state.gap), self.rng)
        if outliers:
            relaxed.search_quickly()
            if relaxed.state.cost <= state.bound:
                return
        relaxed.prove()
        state.raise_bound(relaxed.state.bound, WithoutRules(relaxed.state.certificate))
        labels = relaxed.answer()[0]
        largest = np.sort(np.argsort(-np.bincount(labels), kind="stable")[: self._points.k])
        labels = np.where(np.isin(labels, largest), np.searchsorted(largest, labels), -1)
        self.offer(labels, None)
        if not state.finished:
            self._descend(self._points.means(labels))

    def formulation(self) -> Formulation:
        plain = MeansPlan(self.problem, self.state, self.rng).formulation()
        return with_rules(plain, self.problem.shapes, np.arange(self._points.k))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        return self.state.answer, evaluation.centroids(self.problem, self.state.answer), None

    def cost(self, labels: Array, sites: Array | None) -> float:
        return evaluation.cost_with_centroids(self.problem, labels)

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        points, rules, kept = self._points, self.problem.plain_rules, labels >= 0
        if labels.max() + 1 != points.k:
            return labels, None
        misses = rules.load_misses(np.bincount(labels[kept], rules.demand[kept])[:, None], np.arange(points.k))
        return np.where(kept, points.match_sizes(np.bincount(labels[kept]), misses > 0)[0][labels], -1), None

    def offer(self, labels: Array, sites: Array | None) -> None:
        if (cost := self.cost(labels, None)) < self.state.cost and not evaluation.violations(
            self.problem, labels, None
        ):
            self.state.offer(cost, labels)

    def why_infeasible(self) -> str:
        return explain(self.problem, conflicting_rules(self.problem, self._assignments(), self.state.clock))
