"""The plan for k-means: which searches and bounds run, in what order, and up to what size.

`solve` and the other calls of `api` use it. `prove` is the place to start reading. Under sizes alone, the bound follows
from n, d and k. Under further rules, enumeration is exact, and the other bounds come from relaxations.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.core import evaluation
from polyopt.core.points import Points, distinct_rows
from polyopt.core.rules import BY_KEYWORDS
from polyopt.engine.conflicts import conflicting_rules, explain
from polyopt.engine.plan import Plan, require_model_fits
from polyopt.engine.relaxation import Relaxation, wrapped_in
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force, run
from polyopt.errors import InputError
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.means import kmeans
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules
from polyopt.means import cells, line, lloyd
from polyopt.means.blocks import bound_by_blocks
from polyopt.means.constrained_search import ConstrainedSearch
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.instant import bound_at_once
from polyopt.means.partition.bound import PartitionBound, first_multipliers, multipliers_with_outliers, prices_quickly
from polyopt.means.partition.branch_and_price import BranchAndPrice
from polyopt.means.partition.dilation import Dilation
from polyopt.means.search import MeansSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from polyopt.proofs import LeavingOut, Merged, Unrecorded, WithoutRules, WithoutSizes

_BY_MIP = Unrecorded("The bound is the word of HiGHS's MIP solver, which leaves no record.")


@dataclass(frozen=True)
class MeansLimits:
    """Up to where each method is used. Points are counted after repeats are merged."""

    line_states: int = 400_000_000  # k times n for the dynamic programme, at four bytes each
    spectral_side: int = 2_000  # the smaller of n and d, which is the side of the spectral bound's matrix
    loose_gap: float = 0.05  # a wanted gap from which any first answer is good enough
    lloyd_work: int = 300_000_000  # coordinates times k, over the Lloyd steps of a first descent
    mip_pairs: int = 250_000  # n times k, for HiGHS to find a first answer where the search found none

    tiny_points: int = 14  # enumeration is quicker than any bound
    trial_points: int = 30  # enumeration is tried first, for `trial_steps`
    trial_steps: int = 1_000_000
    enumerated_points: int = 60  # enumeration is the last resort

    few_dimensions: int = 3  # pricing over boxes of centres is always quick
    box_dimensions: int = 200  # it may be quick if few of these matter, which a probe finds out
    box_pairs: int = 200_000_000  # n times k, for one pricing
    probe_visits: int = 3_000  # per point and cluster; pricing that takes more is slower than the semidefinite bound
    partitioned_points: int = 3_500  # the set-partitioning bound is solved in full
    small_cluster: int = 18  # points per cluster; column generation beats the r-algorithm
    cold_partition_points: int = 1_200  # beyond, `starting_cells` cells give that bound its first multipliers
    starting_cells: int = 1_024
    most_cells: int = cells.CELL_LIMIT  # under sizes each point is a cell, so more points drop the sizes

    semidefinite_points: int = 1_000  # the semidefinite tree takes all points at once
    cold_semidefinite_points: int = 600  # beyond, blocks of `starting_block` points give a bound sooner
    starting_block: int = 250


@dataclass
class MeansPlan(Plan):
    # The state's answer has a label per distinct point, unless a local search asked for one per row.
    _by_rows: bool = field(default=False, init=False)

    @one_blas_thread()
    def prove(self) -> None:
        if self._has_rules:
            self._prove_under_rules()
            return
        earlier = self.state.certificate
        self._prove_under_sizes()
        if self._merging is not None and self.state.certificate is not earlier:
            self.state.certificate = Merged(self._merging[0], self.state.certificate)

    def _prove_under_sizes(self) -> None:
        state, limits, search, points = self.state, self._limits, self._search, self._search.points
        if self._column is not None:
            run(state, "line", "only one column varies", partial(self._solve_on_line, self._column))
        is_spectral = min(points.rows.shape) <= limits.spectral_side or points.k == 1
        run(state, "spectral", "it takes one pass", partial(bound_at_once, points, state, is_spectral))
        if state.answer is None or state.gap < limits.loose_gap:
            run(state, "local search", "bounds need a good answer", partial(search.explore, 1.0, self._lloyd_steps))
        if state.answer is None:
            return
        if points.n <= limits.trial_points:
            self._enumerate(points, limits.trial_steps if points.n > limits.tiny_points else np.inf)
        if points.rows.shape[1] > limits.few_dimensions and points.n <= limits.partitioned_points:
            run(state, "longer search", "no bound will soon help the answer", partial(search.persevere, points.k // 10))
        if not state.finished:
            self._bound(points)
        if points.n <= limits.enumerated_points:
            self._enumerate(points)
        state.note = state.note or "The bound has reached the limit of floating-point accuracy on this input."

    def _bound(self, points: Points) -> None:
        state, limits = self.state, self._limits
        if points.sized and points.n > limits.most_cells:
            self._without_sizes("there are too many points to price the sizes", self._bound_many_points)
        elif (bound := self._partition_bound(points, state)) is not None:
            self._bound_by_partitioning(bound)
        elif points.n > limits.semidefinite_points or not points.weights.all():
            self._without_sizes("the semidefinite tree cannot take these points", self._bound_by_blocks)
        else:
            if points.n > limits.cold_semidefinite_points:
                by_blocks = partial(self._bound_by_blocks, size_limit=limits.starting_block)
                self._without_sizes("blocks give a first bound sooner", by_blocks)
                state.note = ""
            run(state, "semidefinite", "too many dimensions matter for boxes", PairBranching(self._search).run)

    def _bound_by_partitioning(self, bound: PartitionBound) -> None:
        state, limits, points = self.state, self._limits, bound.points
        multipliers, scales = first_multipliers(points, bound.incumbent_centres())
        reach, known, is_large = 0.1, [], points.n > limits.partitioned_points

        def on_cells() -> None:
            nonlocal multipliers
            count = limits.most_cells if is_large else limits.starting_cells
            multipliers = cells.bound_by_cells(bound, self.rng, count)

        def by_dilation() -> None:
            nonlocal multipliers, reach, known
            dilation = Dilation(bound, multipliers, scales, self.rng)
            dilation.run()
            run(state, "local search", "the answer may be what is wrong", self._search.explore)
            multipliers, reach, known = dilation.multipliers, 0.01, list(dilation.recent)

        def by_columns() -> None:
            BranchAndPrice(bound, self._search, scales).run(multipliers, reach, known)

        if points.n > limits.cold_partition_points:
            run(state, "cells", "many points in few dimensions", on_cells)
        if is_large:
            state.note = (
                f"Above {limits.partitioned_points:,} distinct points there is no branching, so the bound stops here."
            )
            return
        if points.n > limits.small_cluster * points.k:
            run(state, "r-algorithm", "column generation stalls on large clusters", by_dilation)
        run(state, "branch and price", "boxes of centres price quickly", by_columns)

    def _bound_many_points(self, points: Points, state: SearchState) -> None:
        MeansSearch(points, state, self.rng).descend(points.means(state.answer), max_steps=20)
        if (bound := self._partition_bound(points, state)) is not None:
            on_cells = partial(cells.bound_by_cells, bound, self.rng, self._limits.most_cells)
            run(state, "cells", "many points in few dimensions", on_cells)
        else:
            self._bound_by_blocks(points, state)

    def _bound_by_blocks(self, points: Points, state: SearchState, **options: int) -> None:
        run(
            state,
            "blocks",
            "many points in many dimensions",
            partial(bound_by_blocks, points, state, self.rng, **options),
        )

    def _prove_under_rules(self) -> None:
        state, limits, points = self.state, self._limits, self._all_points
        self._search_under_rules(effort=0.5)
        if state.answer is None or state.finished:
            return
        if points.n <= limits.tiny_points:
            self._enumerate(points)
        if self.problem.shapes.most_left_out:
            run(state, "leaving out", "set partitioning can price the outliers", self._bound_with_outliers)
        run(state, "without rules", "no other bound takes these rules", self._bound_without_rules)
        if points.n <= limits.enumerated_points:
            self._enumerate(points)
        state.note = (
            f"Above {limits.enumerated_points} points, k-means does not branch under these rules. "
            f"Its bound ignores loads{', linear rows' * bool(self.problem.shapes.general_rows)} and pairs."
        )

    def _search_under_rules(self, effort: float, centres: Array | None = None) -> None:
        state, points = self.state, self._all_points
        run(
            state,
            "constrained search",
            "there are rules beyond sizes",
            partial(self._constrained.explore, effort, centres),
        )
        if state.answer is None and points.n * points.k <= self._limits.mip_pairs:
            run(state, "mip", "the search found no answer", self._find_any_answer)

    def _enumerate(self, points: Points, steps: float = np.inf) -> None:
        shapes = self.problem.shapes if self._has_rules else None
        work = partial(enumerate_clusterings, points, self._given_rows, self.state, steps, shapes)
        run(self.state, "enumeration", f"there are only {points.n} points", work)

    def _partition_bound(self, points: Points, state: SearchState, outliers: int = 0) -> PartitionBound | None:
        """The set-partitioning bound, if its boxes price quickly."""
        limits, d = self._limits, points.rows.shape[1]
        if d > limits.box_dimensions or points.n * points.k > limits.box_pairs:
            return None
        bound = PartitionBound(points, state, outliers=outliers)
        return bound if d <= limits.few_dimensions or prices_quickly(bound, self.rng, limits.probe_visits) else None

    # The relaxations.

    def _without_sizes(self, why: str, raise_bound: Callable[[Points, SearchState], None]) -> None:
        """Bound the points of positive weight without their size bounds."""
        points, state = self._search.points, self.state
        state.note, kept = "This input is too large to branch on, so the bound stops here.", points.weights > 0

        def relax() -> None:
            groups = np.where(kept, np.cumsum(kept) - 1, -1)
            lift = wrapped_in(lambda proof: WithoutSizes(Merged(groups, proof)))
            relaxation = Relaxation(points.free(points.rows[kept], points.weights[kept]), state.fresh(), lift)
            relaxation.state.offer(state.cost, state.answer[kept])
            raise_bound(relaxation.subproblem, relaxation.state)
            relaxation.report_to(state)
            state.note += " It ignores the size bounds."

        if not points.sized:
            raise_bound(points, state)
        elif kept.sum() > points.k:
            run(state, "without sizes", why, relax)

    def _bound_without_rules(self) -> None:
        """Only the sizes stay. A point left out is no better than a cluster of its own, which has no size bounds."""
        problem, state, k, outliers = self.problem, self.state, self._all_points.k, self.problem.shapes.most_left_out
        changes: dict[str, Any] = {each.name: None for rule in BY_KEYWORDS for each in fields(rule)} | {"rules": None}
        if outliers:
            changes |= {"k": min(k + outliers, problem.n_points), "size_min": None, "size_max": None}
        relaxation = Relaxation(replace(problem, **changes), state.fresh(), wrapped_in(WithoutRules))
        plan = MeansPlan(relaxation.subproblem, relaxation.state, self.rng)
        if outliers:
            plan.search_quickly()
            if plan.state.cost <= state.bound:
                return
        plan.prove()
        relaxation.report_to(state)
        if plan.state.answer is None:
            return
        labels = plan.answer()[0]
        largest = np.sort(np.argsort(-np.bincount(labels), kind="stable")[:k])
        labels = np.where(np.isin(labels, largest), np.searchsorted(largest, labels), -1)
        self._constrained.offer(labels)
        if not state.finished:
            self._constrained.descend(self._all_points.means(labels))

    def _bound_with_outliers(self) -> None:
        """The set-partitioning bound with no rule but the number of points left out."""
        state, points = self.state, self._all_points.free(self._all_points.rows, self._all_points.weights)
        relaxation = Relaxation(points, state.fresh(), wrapped_in(LeavingOut))
        relaxation.state.offer(state.cost, state.answer)
        if (bound := self._partition_bound(points, relaxation.state, self.problem.shapes.most_left_out)) is None:
            return
        centres = bound.incumbent_centres()
        multipliers, scales = multipliers_with_outliers(bound.points, centres, state.answer)
        if points.n <= self._limits.partitioned_points:
            Dilation(bound, multipliers, scales, self.rng).run()
        else:
            least = bound.descend(bound.whole[0], multipliers, centres).values.min(keepdims=True)
            bound.certify(multipliers, least, 1e-3)
        relaxation.report_to(state)

    # The methods that need more than a call.

    def _solve_on_line(self, column: int) -> None:
        points = self._search.points
        labels = line.solve_on_line(points, self._given_rows[:, column], column, self.state)
        if labels is not None:
            clusters, fits = points.match_sizes(np.bincount(labels))
            if fits:
                self.state.offer(points.cost(labels), clusters[labels])
            else:
                self._search.descend(lloyd.in_order_of_size(points, points.means(labels)))

    def _find_any_answer(self) -> None:
        formulation = self._assignments()
        solution = solve_mip(formulation.program(), self.state.clock, 0.0)
        if solution.found:
            self._constrained.offer(labels := labels_of(formulation, solution.values, self._all_points.n))
            self._constrained.descend(self._all_points.means(labels))
        elif solution.outcome == "infeasible":
            self.state.raise_bound(np.inf, _BY_MIP)

    def _assignments(self) -> Formulation:
        points = self._all_points
        return self._with_rules(
            assignment_rows(np.zeros((points.n, points.k)), points.lower, points.upper, integer=True)
        )

    def _with_rules(self, formulation: Formulation) -> Formulation:
        return with_rules(formulation, self.problem.shapes, np.arange(self._all_points.k))

    # What the other calls of `api` need.

    def search_locally(self) -> None:
        self._by_rows = True  # a local optimum must hold for each row, not only for merged ones
        if self._has_rules:
            self._search_under_rules(effort=0.1)
        else:
            run(self.state, "local search", "it was asked for", partial(self._search.explore, 0.25))

    def search_from(self, centres: Any) -> None:
        self._by_rows, points = True, self._all_points
        start = self.problem.in_space(validation.as_sites(centres, (points.k, self.problem.X.shape[1]))) - points.origin
        if self._has_rules:
            self._search_under_rules(0.0, start)
        else:
            run(self.state, "local search", "centres were given", partial(self._search.descend, start))

    def search_quickly(self) -> None:
        if self._has_rules:
            self.search_locally()
        else:
            run(self.state, "local search", "a first answer", partial(self._search.explore, 0.05, self._lloyd_steps))

    def grow_from(self, smaller: Self) -> None:
        if not self._has_rules:
            points, labels = smaller._search.points, smaller.state.answer
            centres = points.means(labels)
            grown = np.vstack([centres, points.rows[np.argmax(points.paid(labels, centres))]])
            self._search.descend(grown, self._lloyd_steps)

    def formulation(self) -> Formulation:
        points = self._all_points
        require_model_fits(3 * points.n**2 * points.k)
        if (positive := points.weights[points.weights > 0]).size == 0 or positive.max() > 1e4 * positive.min():
            raise InputError(
                "The k-means model needs positive weights within a factor of 10,000 of each other, or a MIP "
                "solver's tolerances make it wrong. Narrow the weights, or call solve without a model."
            )
        plain = kmeans(self.problem.coordinates, points.weights, points.lower, points.upper)
        return self._with_rules(plain) if self._has_rules else plain

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        labels, points = self.state.answer, self._all_points
        if self._merging is not None:
            groups, centres = self._merging[0], self._search.points.means(labels)
            labels = labels[groups]
            if (dropped := groups < 0).any():
                labels[dropped] = points.free(points.rows[dropped], points.weights[dropped]).nearest(centres)[0]
        return labels, evaluation.centroids(self.problem, labels), None

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        points, sizes = self._all_points, np.bincount(labels[labels >= 0])
        if len(sizes) != points.k:
            return labels, None
        misses = np.zeros((points.k, points.k), np.int64)
        for load in self.problem.shapes.loads:
            misses += load.misses(load.totals(labels, points.k)[:, None], np.arange(points.k)) > 0
        return np.where(labels >= 0, points.match_sizes(sizes, misses)[0][labels], -1), None

    def offer(self, labels: Array, sites: Array | None) -> None:
        if self._has_rules:
            self._constrained.offer(labels)
            return
        if self._merging is None:
            self.state.offer(self._all_points.cost(labels), labels)
        self._search.descend(self._all_points.means(labels), max_steps=10)

    def repair(self, labels: Array, sites: Array | None) -> None:
        search = self._constrained if self._has_rules else self._search
        search.descend(self._all_points.means(labels))

    def why_infeasible(self) -> str:
        return explain(self.problem, conflicting_rules(self.problem, self._assignments(), self.state.clock))

    # The problem as the methods see it.

    @property
    def _limits(self) -> MeansLimits:
        return limits_in_force(MeansLimits())

    @property
    def _has_rules(self) -> bool:
        return self.problem.shapes.beyond_sizes

    @property
    def _lloyd_steps(self) -> int:
        return max(10, self._limits.lloyd_work // (self.problem.coordinates.size * self._all_points.k))

    @cached_property
    def _all_points(self) -> Points:
        return Points.from_problem(self.problem)

    @cached_property
    def _column(self) -> int | None:
        """The only column that varies, if the dynamic programme can take it."""
        X, points = self.problem.coordinates, self._all_points
        varying = np.flatnonzero((points.columns != points.columns[:, :1]).any(axis=1)) if X.shape[1] > 1 else [0]
        return int(varying[0]) if len(varying) == 1 and points.k * points.n <= self._limits.line_states else None

    @cached_property
    def _repeats(self) -> tuple[Array, Array] | None:
        """Without any rule: each row's point once repeats are merged and weight 0 dropped, and a row per point."""
        points, X = self._all_points, self.problem.coordinates
        if points.sized or self._has_rules or (self._column is not None and points.weights.all()):
            return None
        kept = np.flatnonzero(points.weights > 0)
        numbers, firsts = distinct_rows(X[kept]) if len(kept) else (kept, kept)
        if not points.k < len(firsts) < points.n:
            return None
        groups = np.full(points.n, -1)
        groups[kept] = numbers
        return groups, kept[firsts]

    @property
    def _merging(self) -> tuple[Array, Array] | None:
        return None if self._by_rows else self._repeats

    @property
    def _given_rows(self) -> Array:
        return self.problem.coordinates if self._merging is None else self.problem.coordinates[self._merging[1]]

    @cached_property
    def _search(self) -> MeansSearch:
        points = self._all_points
        if self._merging is not None:
            groups, rows = self._merging
            points = points.free(points.rows[rows], np.bincount(groups + 1, points.weights)[1:], self._given_rows)
        return MeansSearch(points, self.state, self.rng)

    @cached_property
    def _constrained(self) -> ConstrainedSearch:
        return ConstrainedSearch(self.problem, self._all_points, self.state, self.rng)
