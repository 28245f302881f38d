"""The method for k-means: which bound to use follows from n, d, k and the size bounds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.core import evaluation
from polyopt.core.points import Points, distinct_rows
from polyopt.engine.plan import Plan, require_model_fits
from polyopt.engine.state import SearchState
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.means import kmeans
from polyopt.means import cells, line, lloyd
from polyopt.means.blocks import bound_by_blocks
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.instant import bound_at_once
from polyopt.means.partition.bound import PartitionBound, affordable_bound, first_multipliers
from polyopt.means.partition.branch_and_price import BranchAndPrice
from polyopt.means.partition.dilation import Dilation
from polyopt.means.search import MeansSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from polyopt.proofs import Merged, WithoutSizes

_ENUMERATED = 60  # points, up to which enumeration is the last resort
_PARTITIONED = 3_500  # points, up to which the set-partitioning bound is solved in full
_SEMIDEFINITE = 1_000
_SMALL_CLUSTER = 18  # points; for smaller clusters, column generation beats the r-algorithm


class MeansPlan(Plan):
    @cached_property
    def _all_points(self) -> Points:
        return Points.from_problem(self.problem)

    @cached_property
    def _column(self) -> int | None:
        """The only column that varies, if the dynamic programme can take it."""
        X, points = self.problem.coordinates, self._all_points
        varying = np.flatnonzero((points.columns != points.columns[:, :1]).any(axis=1)) if X.shape[1] > 1 else [0]
        return int(varying[0]) if len(varying) == 1 and points.k * points.n <= line.STATE_LIMIT else None

    @cached_property
    def _merging(self) -> tuple[Array, Array] | None:
        """Without size bounds: each row's point once repeats are merged and weight 0 dropped, and a row per point."""
        points, X = self._all_points, self.problem.coordinates
        if points.sized or (self._column is not None and points.weights.all()):
            return None
        kept = np.flatnonzero(points.weights > 0)
        numbers, firsts = distinct_rows(X[kept]) if len(kept) else (kept, kept)
        if not points.k < len(firsts) < points.n:
            return None
        groups = np.full(points.n, -1)
        groups[kept] = numbers
        return groups, kept[firsts]

    @cached_property
    def _search(self) -> MeansSearch:
        points = self._all_points
        if self._merging is not None:
            groups, rows = self._merging
            points = points.free(points.rows[rows], np.bincount(groups + 1, points.weights)[1:], self._given_rows)
        return MeansSearch(points, self.state, self.rng)

    @property
    def _given_rows(self) -> Array:
        return self.problem.coordinates if self._merging is None else self.problem.coordinates[self._merging[1]]

    def search_locally(self) -> None:
        self._merging = None  # a local optimum must hold for each row, not only for merged ones
        self._search.explore(effort=0.25)

    def search_from(self, centres: Any) -> None:
        self._merging, points = None, self._all_points
        self._search.descend(
            self.problem.in_space(validation.as_sites(centres, (points.k, self.problem.X.shape[1]))) - points.origin
        )

    def search_quickly(self) -> None:
        self._search.explore(effort=0.05, max_steps=self._affordable_steps)

    def grow_from(self, smaller: Self) -> None:
        points, labels = smaller._search.points, smaller.state.answer
        centres = points.means(labels)
        grown = np.vstack([centres, points.rows[np.argmax(points.paid(labels, centres))]])
        self._search.descend(grown, self._affordable_steps)

    @property
    def _affordable_steps(self) -> int:
        return max(10, 300_000_000 // (self.problem.coordinates.size * self._all_points.k))

    @one_blas_thread()
    def prove(self) -> None:
        state, search, earlier = self.state, self._search, self.state.certificate
        if self._column is not None:
            self._solve_on_line(self._column)
        if state.answer is None or not state.finished:
            bound_at_once(search.points, state)
            if state.answer is None or state.gap < 0.05:  # a loose gap needs no better incumbent
                search.explore(max_steps=self._affordable_steps)
            self._close()
        if self._merging is not None and state.certificate is not earlier:
            state.certificate = Merged(self._merging[0], state.certificate)

    def _solve_on_line(self, column: int) -> None:
        points = self._search.points
        labels = line.solve_on_line(points, self._given_rows[:, column], column, self.state)
        if labels is not None:
            clusters, fits = points.match_sizes(np.bincount(labels))
            if fits:
                self.state.offer(points.cost(labels), clusters[labels])
            else:
                self._search.descend(lloyd.in_order_of_size(points, points.means(labels)))

    def _close(self) -> None:
        state, points = self.state, self._search.points
        if points.n <= 30 and not state.finished:
            enumerate_clusterings(points, self._given_rows, state, step_limit=1e6 if points.n > 14 else np.inf)
        if not state.finished:
            self._close_by_bounds(points)
        if points.n <= _ENUMERATED and not state.finished:
            enumerate_clusterings(points, self._given_rows, state)
        state.note = state.note or "The bound has reached the limit of floating-point accuracy on this input."

    def _close_by_bounds(self, points: Points) -> None:
        state = self.state
        if points.rows.shape[1] > 3 and points.n <= _PARTITIONED:  # with many clusters, no bound soon helps the answer
            self._search.persevere(points.k // 10)
        if points.sized and points.n > cells.CELL_LIMIT:
            self._relaxed(self._bound_large)
        elif (bound := affordable_bound(points, state, self.rng)) is not None:
            self._close_by_partitioning(bound)
        elif points.n > _SEMIDEFINITE or not points.weights.all():
            self._relaxed(partial(bound_by_blocks, rng=self.rng))
        else:
            if points.n > 600:
                self._relaxed(partial(bound_by_blocks, rng=self.rng, size_limit=250))
                state.note = ""
            PairBranching(self._search).run()

    def _close_by_partitioning(self, bound: PartitionBound) -> None:
        state, points = self.state, bound.points
        multipliers, scales = first_multipliers(points, bound.incumbent_centres())
        if points.n > 1200:
            multipliers = cells.bound_by_cells(bound, self.rng, cells.CELL_LIMIT if points.n > _PARTITIONED else 1024)
        if points.n > _PARTITIONED:
            state.note = f"Above {_PARTITIONED:,} distinct points there is no branching, so the bound stops here."
            return
        reach, known = 0.1, []
        if points.n > _SMALL_CLUSTER * points.k and not state.finished:
            dilation = Dilation(bound, multipliers, scales, self.rng)
            dilation.run()
            if not state.finished:  # the incumbent may be what is wrong
                self._search.explore()
            multipliers, reach, known = dilation.multipliers, 0.01, list(dilation.recent)
        if not state.finished:
            BranchAndPrice(bound, self._search, scales).run(multipliers, reach, known)

    def _bound_large(self, points: Points, state: SearchState) -> None:
        MeansSearch(points, state, self.rng).descend(points.means(state.answer), max_steps=20)
        if (bound := affordable_bound(points, state, self.rng)) is not None:
            cells.bound_by_cells(bound, self.rng)
        else:
            bound_by_blocks(points, state, self.rng)

    def _relaxed(self, raise_bound: Callable[[Points, SearchState], None]) -> None:
        """Bound the points of positive weight without their size bounds."""
        points, state = self._search.points, self.state
        state.note = "This input is too large to branch on, so the bound stops here."
        if not points.sized:
            raise_bound(points, state)
            return
        kept = points.weights > 0
        if kept.sum() <= points.k:
            return
        relaxed = replace(state, answer=state.answer[kept], bound=0.0)
        raise_bound(points.free(points.rows[kept], points.weights[kept]), relaxed)
        state.raise_bound(
            relaxed.bound, WithoutSizes(Merged(np.where(kept, np.cumsum(kept) - 1, -1), relaxed.certificate))
        )
        state.note += " It ignores the size bounds."

    def formulation(self) -> Formulation:
        points = self._all_points
        require_model_fits(3 * points.n**2 * points.k)
        if (positive := points.weights[points.weights > 0]).size == 0 or positive.max() > 1e4 * positive.min():
            raise InputError(
                "The k-means model needs positive weights within a factor of 10,000 of each other, or a MIP "
                "solver's tolerances make it wrong. Narrow the weights, or call solve without a model."
            )
        return kmeans(self.problem.coordinates, points.weights, points.lower, points.upper)

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        labels, points = self.state.answer, self._all_points
        if self._merging is not None:
            groups, centres = self._merging[0], self._search.points.means(labels)
            labels = labels[groups]
            if (dropped := groups < 0).any():
                labels[dropped] = points.free(points.rows[dropped], points.weights[dropped]).nearest(centres)[0]
        return labels, evaluation.centroids(self.problem, labels), None

    def cost(self, labels: Array, sites: Array | None) -> float:
        return evaluation.cost_with_centroids(self.problem, labels)

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        points, sizes = self._all_points, np.bincount(labels[labels >= 0])
        if len(sizes) != points.k:
            return labels, None
        return np.where(labels >= 0, points.match_sizes(sizes)[0][labels], -1), None

    def offer(self, labels: Array, sites: Array | None) -> None:
        if self._merging is None:
            self.state.offer(self._all_points.cost(labels), labels)
        self._search.descend(self._all_points.means(labels), max_steps=10)
