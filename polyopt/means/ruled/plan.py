"""Which searches and bounds run for k-means under rules beyond sizes. `MeansPlan` hands over to it.

In few dimensions the set-partitioning bound takes every rule. In many, the semidefinite tree takes the pairs, loads
and outliers. The bounds for the largest inputs take the pairs. The problem without rules gives a quick first bound.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.paired_points import PairedPoints
from polyopt.core.points import Points
from polyopt.core.territories import BY_KEYWORDS
from polyopt.engine.plan import Plan
from polyopt.engine.relaxation import Relaxation, with_charges, wrapped_in
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force, run
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.large import LargeBounds
from polyopt.means.limits import MeansLimits
from polyopt.means.partition.bound import multipliers_with_outliers, quick_partition_bound
from polyopt.means.partition.branch_and_price import BranchAndPrice
from polyopt.means.partition.dilation import Dilation
from polyopt.means.ruled.bound import RuledBound
from polyopt.means.ruled.search import RuledSearch
from polyopt.means.ruled.tree import PoolTree
from polyopt.means.search import NoSearch
from polyopt.means.semidefinite.pair_branching import PairBranching, has_time_for, why_not_by_pairs
from polyopt.problem import Problem
from polyopt.proofs import LeavingOut, OnClients, UnderRules, Unrecorded, WithoutRules
from polyopt.result import relative_gap

_CHARGED_CHECKS = 40  # the charges leave a gap anyway, so the semidefinite bound ends at its root
_STOPPED = "The bound has stopped rising under these rules."
_IGNORED = "With so many dimensions or points, the bound of k-means ignores some of these rules."
_BY_MIP = Unrecorded("The bound is the word of HiGHS's MIP solver, which leaves no record.")


@dataclass
class RuledMeans:
    """`plain` is the plan for problems without such rules."""

    problem: Problem
    points: Points
    state: SearchState
    rng: np.random.Generator
    plain: type[Plan]

    @cached_property
    def search(self) -> RuledSearch:
        return RuledSearch(self.problem, self.points, self.state, self.rng)

    def prove(self) -> None:
        state, limits, n = self.state, limits_in_force(MeansLimits()), self.points.n
        self.search_first(0.2)
        if state.answer is None:
            run(state, "longer search", "there is no answer yet", partial(self.search.persevere, 50, 1.0))
        if state.answer is None or state.finished:
            return
        if n <= limits.tiny_points:
            self._enumerate()
        main, note = self._main_bound(limits)
        if self.problem.shapes.most_left_out and main != self._bound_by_boxes:
            run(state, "leaving out", "set partitioning can price the outliers", self._bound_with_outliers)
        without_rules = partial(self._bound_without_rules, 0.03 if main else 0.6)
        run(state, "without rules", "its optimum may follow the rules", without_rules)
        if state.gap < limits.loose_gap:
            longer = partial(self.search.persevere, 2, 0.15 if main else 0.5)
            run(state, "longer search", "bounds need a good answer", longer)
        state.note = note
        if main is not None:
            main(limits)
        if n <= limits.enumerated_points:
            self._enumerate()
        run(state, "longer search", "the bound has stopped", partial(self.search.persevere, 50, 1.0))

    def _main_bound(self, limits: MeansLimits) -> tuple[Callable[[MeansLimits], None] | None, str]:
        """The method that takes the most rules at this size, if any; and the note in case it leaves a gap."""
        shapes, clients = self.problem.shapes, self.search.ruled.points
        has_rows, on_clients = bool(shapes.general_rows or shapes.charges), None
        if shapes.pairs and not shapes.most_left_out:
            on_clients = self._bound_many_clients
        if clients.rows.shape[1] <= limits.corner_dimensions:
            if not (shapes.pairs or shapes.resources or has_rows):
                return None, _STOPPED
            return (
                (self._bound_by_boxes, _STOPPED)
                if clients.n * clients.k <= limits.ruled_pairs
                else (on_clients, _IGNORED)
            )
        if not (shapes.pairs or shapes.loads or shapes.most_left_out):
            return None, _IGNORED
        if not has_time_for(clients.n, self.state, limits):
            return on_clients, why_not_by_pairs(clients.n, limits, "some of these rules")
        return self._bound_in_many_dimensions, _IGNORED if has_rows else _STOPPED

    def _bound_in_many_dimensions(self, limits: MeansLimits) -> None:
        if self.search.ruled.points.n > limits.cold_semidefinite_points and not self.problem.shapes.most_left_out:
            self._bound_on_clients("blocks give a first bound sooner", LargeBounds.by_small_blocks)
        run(self.state, "semidefinite", "there are too many dimensions for boxes", self._bound_by_pairs)

    def _bound_many_clients(self, _: MeansLimits) -> None:
        self._bound_on_clients("the pairs can enter the bounds for many points", LargeBounds.by_any)

    def search_first(self, effort: float, centres: Array | None = None) -> None:
        state, points = self.state, self.points
        if centres is None and self.problem.current is not None:
            today = self.problem.today if state.answer is None else state.answer
            run(state, "from today", "the plan is to change little", partial(self.search.descend, points.means(today)))
            if state.answer is not None:
                return
        run(state, "constrained search", "there are rules beyond sizes", partial(self.search.explore, effort, centres))
        if state.answer is None and points.n * points.k <= limits_in_force(MeansLimits()).mip_pairs:
            run(state, "mip", "the search found no answer", self._find_any_answer)

    def _enumerate(self) -> None:
        work = partial(
            enumerate_clusterings, self.points, self.problem.coordinates, self.state, np.inf, self.problem.shapes
        )
        run(self.state, "enumeration", f"there are only {self.points.n} points", work)

    def _bound_by_boxes(self, limits: MeansLimits) -> None:
        state, search = self.state, self.search
        if state.finished:
            return
        bound = RuledBound(search.ruled, state)
        tree = PoolTree(bound, search)
        run(state, "pool of centres", "each cluster can follow the rules", tree.bound_root)
        is_small = bound.points.n <= limits.ruled_small_cluster * bound.points.k
        is_close = relative_gap(state.cost, state.bound) < limits.ruled_partitioned_gaps[is_small]
        if bound.is_exact and is_close and bound.points.n <= limits.ruled_partitioned_points:
            exact = partial(BranchAndPrice(bound, search, tree.scales).run, tree.multipliers, 0.05)
            run(state, "branch and price", "exact multipliers may close the gap", exact)
        elif self.points.n > limits.enumerated_points:
            run(state, "pool tree", "the root leaves a gap", tree.run)

    def _bound_by_pairs(self) -> None:
        """With charges, the tree gets a search of its own, whose costs leave them out."""
        state, paired = self.state, PairedPoints.of(self.points, self.problem.shapes)
        if not self.problem.shapes.is_charged:
            before = state.bound
            PairBranching(self.search, paired).run()
            if state.bound > before:
                state.certificate = UnderRules(state.certificate)
            return
        relaxation = Relaxation(self.points, state.fresh(), with_charges(self.problem, wrapped_in(UnderRules)))
        relaxation.state.offer(self.points.cost(state.answer), state.answer)
        PairBranching(NoSearch(self.points, relaxation.state, self.rng), paired).run(_CHARGED_CHECKS)
        relaxation.report_to(state)

    def _bound_on_clients(self, why: str, raise_bound: Callable[[LargeBounds], None]) -> None:
        """The bounds for many points, on one point for each group that stays together and has any weight."""
        state, paired = self.state, PairedPoints.of(self.points, self.problem.shapes)
        if paired.groups.max(initial=0) < self.points.k:
            return
        (clients, within), labels = paired.merged(), np.empty(paired.groups.max() + 1, np.int64)
        labels[paired.groups] = state.answer[paired.rows]

        def lift(bound: float, proof: Any) -> tuple[float, Any]:
            return self.points.for_the_data(within + bound), OnClients(proof)

        relaxation = Relaxation(clients, state.fresh(), with_charges(self.problem, lift))
        relaxation.state.offer(clients.cost(labels), labels)
        large = LargeBounds(clients, relaxation.state, self.rng, paired.groups[paired.apart])
        run(state, "on clients", why, partial(raise_bound, large))
        relaxation.report_to(state)

    def _bound_without_rules(self, share: float) -> None:
        """Only the sizes stay. A point left out is no better than a cluster of its own, which has no size bounds."""
        problem, state, k, outliers = self.problem, self.state, self.points.k, self.problem.shapes.most_left_out
        changes: dict[str, Any] = {each.name: None for rule in BY_KEYWORDS for each in fields(rule)} | {"rules": None}
        if outliers:
            changes |= {"k": min(k + outliers, problem.n_points), "size_min": None, "size_max": None}
        fresh = (
            state.fresh(share)
            if share > 0.5
            else SearchState(state.clock.within(min(share * state.clock.remaining, 2)), state.gap)
        )
        relaxation = Relaxation(replace(problem, **changes), fresh, with_charges(problem, wrapped_in(WithoutRules)))
        plan = self.plain(relaxation.subproblem, relaxation.state, self.rng)
        plan.search_quickly()
        if plan.state.cost <= state.bound:
            return
        if share < 0.5 and plan.state.cost < state.cutoff * 0.99:  # a rough bound will do until the better one is there
            plan.state.gap = 0.5
        plan.prove()
        relaxation.report_to(state)
        labels = plan.answer()[0]
        largest = np.sort(np.argsort(-np.bincount(labels), kind="stable")[:k])
        labels = np.where(np.isin(labels, largest), np.searchsorted(largest, labels), -1)
        self.search.offer(labels)
        if not state.finished:
            self.search.descend(self.search.in_todays_order(self.points.means(labels)))

    def _bound_with_outliers(self) -> None:
        """The set-partitioning bound with no rule but the number of points left out."""
        state, points = self.state, self.points.free(self.points.rows, self.points.weights)
        relaxation = Relaxation(points, state.fresh(), with_charges(self.problem, wrapped_in(LeavingOut)))
        relaxation.state.offer(points.cost(state.answer), state.answer)
        if (
            bound := quick_partition_bound(points, relaxation.state, self.rng, self.problem.shapes.most_left_out)
        ) is None:
            return
        centres = bound.incumbent_centres()
        multipliers, scales = multipliers_with_outliers(bound.points, centres, state.answer)
        if points.n <= limits_in_force(MeansLimits()).partitioned_points:
            Dilation(bound, multipliers, scales, self.rng).run()
        else:
            least = bound.descend(bound.whole[0], multipliers, centres).values.min(keepdims=True)
            bound.certify(multipliers, least, 1e-3)
        relaxation.report_to(state)

    def _find_any_answer(self) -> None:
        formulation = self.assignments()
        solution = solve_mip(formulation.program(), self.state.clock, 0.0)
        if solution.found:
            self.search.offer(labels := labels_of(formulation, solution.values, self.points.n))
            self.search.descend(self.points.means(labels))
        elif solution.outcome == "infeasible":
            self.state.raise_bound(np.inf, _BY_MIP)

    def assignments(self) -> Formulation:
        """The rules alone, without costs."""
        points = self.points
        polytope = assignment_rows(np.zeros((points.n, points.k)), points.lower, points.upper, integer=True)
        return with_rules(polytope, self.problem.shapes, np.arange(points.k))
