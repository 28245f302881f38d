"""The plan for k-means: which searches and bounds run, in what order, and up to what size.

`solve` and the other calls of `api` use it. `prove` is the place to start reading. Under sizes alone, the bound follows
from n, d and k. Under further rules, `RuledMeans` takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.core import evaluation
from polyopt.core.points import Points, distinct_rows
from polyopt.engine.conflicts import conflicting_rules, explain
from polyopt.engine.plan import Plan, require_model_fits
from polyopt.engine.relaxation import Relaxation, wrapped_in
from polyopt.engine.strategy import limits_in_force, run
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.means import kmeans
from polyopt.formulations.rules import with_rules
from polyopt.means import cells, line, lloyd
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.instant import bound_at_once
from polyopt.means.large import LargeBounds
from polyopt.means.limits import MeansLimits
from polyopt.means.partition.bound import PartitionBound, first_multipliers, quick_partition_bound
from polyopt.means.partition.branch_and_price import BranchAndPrice
from polyopt.means.partition.dilation import Dilation
from polyopt.means.ruled.plan import RuledMeans
from polyopt.means.search import MeansSearch, Search
from polyopt.means.semidefinite.pair_branching import PairBranching, has_time_for, why_not_by_pairs
from polyopt.proofs import Merged, WithoutSizes


@dataclass
class MeansPlan(Plan):
    # The state's answer has a label per distinct point, unless a local search asked for one per row.
    _by_rows: bool = field(default=False, init=False)

    @one_blas_thread()
    def prove(self) -> None:
        if self._has_rules:
            self._ruled.prove()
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
        if not points.sized:
            LargeBounds(points, state, self.rng).by_separation()
        if points.n <= limits.trial_points:
            self._enumerate(points, limits.trial_steps if points.n > limits.tiny_points else np.inf)
        if points.rows.shape[1] > limits.few_dimensions and points.n <= limits.partitioned_points:
            run(
                state,
                "longer search",
                "no bound will soon help the answer",
                partial(search.persevere, points.k // 10, limits.searching_share),
            )
        if not state.finished:
            self._bound(points)
        if points.n <= limits.enumerated_points:
            self._enumerate(points)
        run(state, "longer search", "the bound has stopped", partial(search.persevere, 2, 1.0))
        state.note = state.note or "The bound has reached the limit of floating-point accuracy on this input."

    def _bound(self, points: Points) -> None:
        state, limits = self.state, self._limits
        if points.sized and points.n > limits.sized_points:
            self._without_sizes("there are too many points to price the sizes", self._bound_many_points)
        elif (bound := quick_partition_bound(points, state, self.rng)) is not None:
            self._bound_by_partitioning(bound)
        else:
            self._bound_by_pairs(points)

    def _bound_by_partitioning(self, bound: PartitionBound) -> None:
        state, limits, points = self.state, self._limits, bound.points
        multipliers, scales = first_multipliers(points, bound.incumbent_centres())
        reach, known, is_large = 0.1, [], points.n > limits.partitioned_points

        def on_cells() -> None:
            nonlocal multipliers
            count = limits.most_cells if is_large else limits.starting_cells
            multipliers = cells.bound_by_cells(bound, self.rng, count, perseveres=is_large)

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

    def _bound_by_pairs(self, points: Points) -> None:
        state, limits = self.state, self._limits
        if not has_time_for(points.n, state, limits):
            self._without_sizes("the semidefinite tree cannot take these points", self._bound_by_blocks)
            state.note = why_not_by_pairs(points.n, limits, "the size bounds" if points.sized else "")
            return
        if points.n > limits.cold_semidefinite_points:
            self._without_sizes("blocks give a first bound sooner", LargeBounds.by_small_blocks)
            state.note = ""
        run(state, "semidefinite", "too many dimensions matter for boxes", PairBranching(self._search).run)

    def _bound_many_points(self, large: LargeBounds) -> None:
        MeansSearch(large.points, large.state, self.rng).descend(large.points.means(large.state.answer), max_steps=20)
        large.by_any()

    def _bound_by_blocks(self, large: LargeBounds) -> None:
        def search_longer() -> None:
            work = partial(self._search.persevere, 1 + 100 // large.points.k, self._limits.searching_share)
            if large.state is self.state and self.state.gap < self._limits.loose_gap:
                run(self.state, "longer search", "no bound will close the gap", work)

        if large.state is not self.state:
            large.by_separation()
        large.by_blocks(search_longer)

    def _enumerate(self, points: Points, steps: float = np.inf) -> None:
        work = partial(enumerate_clusterings, points, self._given_rows, self.state, steps)
        run(self.state, "enumeration", f"there are only {points.n} points", work)

    # The relaxations.

    def _without_sizes(self, why: str, raise_bound: Callable[[LargeBounds], None]) -> None:
        """Bound the points of positive weight without their size bounds."""
        points, state = self._search.points, self.state
        state.note, kept = "This input is too large to branch on, so the bound stops here.", points.weights > 0

        def relax() -> None:
            groups = np.where(kept, np.cumsum(kept) - 1, -1)
            lift = wrapped_in(lambda proof: WithoutSizes(Merged(groups, proof)))
            relaxation = Relaxation(points.free(points.rows[kept], points.weights[kept]), state.fresh(), lift)
            relaxation.state.offer(state.cost, state.answer[kept])
            raise_bound(LargeBounds(relaxation.subproblem, relaxation.state, self.rng))
            relaxation.report_to(state)
            state.note += " It ignores the size bounds."

        if not points.sized:
            raise_bound(LargeBounds(points, state, self.rng))
        elif kept.sum() > points.k:
            run(state, "without sizes", why, relax)

    # The methods that need more than a call.

    def _solve_on_line(self, column: int) -> None:
        points = self._search.points
        labels = line.solve_on_line(points, self._given_rows[:, column], column, self.state)
        if labels is not None and self._search.offer(labels) == np.inf:
            self._search.descend(lloyd.in_order_of_size(points, points.means(labels)))

    # What the other calls of `api` need.

    def search_locally(self) -> None:
        self._by_rows = True  # a local optimum must hold for each row, not only for merged ones
        if self._has_rules:
            self._ruled.search_first(0.1)
        else:
            run(self.state, "local search", "it was asked for", partial(self._search.explore, 0.25))

    def search_from(self, centres: Any) -> None:
        self._by_rows, points = True, self._all_points
        start = self.problem.in_space(validation.as_sites(centres, (points.k, self.problem.X.shape[1]))) - points.origin
        if self._has_rules:
            self._ruled.search_first(0.0, start)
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
        return with_rules(plain, self.problem.shapes, np.arange(points.k)) if self._has_rules else plain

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
        if len(sizes) != points.k or self.problem.current is not None:
            return labels, None
        misses = np.zeros((points.k, points.k), np.int64)
        for load in self.problem.shapes.loads:
            misses += load.misses(load.totals(labels, points.k)[:, None], np.arange(points.k)) > 0
        return np.where(labels >= 0, points.match_sizes(sizes, misses)[0][labels], -1), None

    def offer(self, labels: Array, sites: Array | None) -> None:
        if self._has_rules:
            self._ruled.search.offer(labels)
            return
        if self._merging is None:
            self.state.offer(self._all_points.cost(labels), labels)
        self._search.descend(self._all_points.means(labels), max_steps=10)

    def repair(self, labels: Array, sites: Array | None) -> None:
        search: Search = self._ruled.search if self._has_rules else self._search
        search.descend(self._all_points.means(labels))

    def why_infeasible(self) -> str:
        return explain(self.problem, conflicting_rules(self.problem, self._ruled.assignments(), self.state.clock))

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
    def _ruled(self) -> RuledMeans:
        return RuledMeans(self.problem, self._all_points, self.state, self.rng, type(self))
