"""Answers for k-means under rules beyond sizes: Lloyd's alternation, with `assignment.assigner` as its assignment step.

`MeansPlan` calls it. It restarts from k-means++ seeds, and then moves one centre of the best answer at a time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.assignment import transport
from polyopt.assignment.assigner import Hints, assign
from polyopt.core import evaluation
from polyopt.core.constraints import Constraints
from polyopt.core.points import Points
from polyopt.engine.drawing import draw_in_proportion
from polyopt.engine.state import SearchState
from polyopt.means import lloyd
from polyopt.problem import Problem

_MOST_STEPS = 300
_MOST_TRIALS = 200
_FRESH_TRIALS = 4  # from new seeds, before the best answer's centres are moved
_REPAIRS = 2  # descents of the assigner after its first success
_FINE_POINTS = 2_000  # beyond, a descent ends once a step gains less than `_COARSE_GAIN` of the cost
_FINE_GAIN, _COARSE_GAIN = 1e-12, 1e-4


class _Assignment(NamedTuple):
    labels: Array  # by point, with −1 for those left out
    hints: Hints


@dataclass
class ConstrainedSearch:
    """Offers clusterings, as labels, to `state`."""

    problem: Problem
    points: Points
    state: SearchState
    rng: np.random.Generator

    def explore(self, effort: float, centres: Array | None = None) -> None:
        """Descend from `centres` or seeds, and then for a number of trials that falls as the input grows."""
        points, state = self.points, self.state
        for trial in range(1 + int(effort * min(_MOST_TRIALS, 2e6 / (points.n * points.k) ** 1.2))):
            if trial and state.finished:
                return
            if trial >= _FRESH_TRIALS and state.answer is not None:
                centres, moved = points.means(state.answer), self.rng.integers(points.k)
                centres[moved] = points.rows[draw_in_proportion(points.weights, self.rng.random())]
            elif trial or centres is None:
                centres = lloyd.plus_plus(points, self.rng, state.clock, self.problem.shapes.most_left_out)
            self.descend(centres)

    def descend(self, centres: Array) -> None:
        if (first := self._assign(centres, None)) is None:
            return
        later = (found for found, _, _ in lloyd.alternate(self.points, centres, first, self._assign, updating=False))
        best, least_gain = np.inf, _FINE_GAIN if self.points.n <= _FINE_POINTS else _COARSE_GAIN
        for found in islice(chain([first], later), _MOST_STEPS):
            if (cost := self.offer(found.labels)) >= best * (1 - least_gain) or self.state.clock.expired:
                return
            best = cost

    def offer(self, labels: Array) -> float:
        """Keep the clustering if it is better and follows the rules. Returns its cost."""
        cost = self.points.cost(labels)
        if cost < self.state.cost and not evaluation.violations(self.problem, labels, None):
            self.state.offer(cost, labels)
        return cost

    def _assign(self, centres: Array, last: _Assignment | None) -> _Assignment | None:
        shapes = self.problem.shapes
        if not (shapes.loads or shapes.pairs or shapes.general_rows):
            return self._assign_by_transport(centres, last)
        constraints, k, costs = self._constraints, self.points.k, self.points.costs(centres)
        table = np.zeros((constraints.n_units, constraints.n_clients))  # a unit past the k-th leaves points out
        table[:k] = costs if constraints.n_clients == self.points.n else costs @ self._members
        table[self._barred] = np.inf
        hints = Hints() if last is None else last.hints
        found = assign(constraints, np.arange(len(table)), table, hints, _REPAIRS, self.rng, self.state.clock)
        if found is None:
            return None
        # Only the prices carry over: they rebalance moved centres with less repair than the old labels need.
        return _Assignment(np.where(found.labels < k, found.labels, -1)[constraints.groups], Hints(prices=found.prices))

    def _assign_by_transport(self, centres: Array, last: _Assignment | None) -> _Assignment | None:
        """Exact under sizes and outliers alone, where the points left out are one more cluster, which costs nothing."""
        points = self.points
        costs = np.vstack([points.costs(centres), np.zeros(points.n)])
        lower, upper = np.append(points.lower, 0), np.append(points.upper, self.problem.shapes.most_left_out)
        prices = None if last is None else last.hints.prices
        found = transport.assign(lambda part: np.ascontiguousarray(costs[:, part]), points.n, lower, upper, prices, 0.0)
        if found is None:
            return None
        return _Assignment(np.where(found.labels < points.k, found.labels, -1), Hints(prices=found.prices))

    @cached_property
    def _constraints(self) -> Constraints:
        shapes = self.problem.shapes  # the sizes always count, since no cluster may be empty
        return Constraints.of(replace(shapes, resources=(shapes.sizes, *shapes.loads)), own=False)

    @cached_property
    def _members(self) -> sparse.csr_array:
        """A row per point, with a 1 for its client."""
        return sparse.csr_array((np.ones(self.points.n), (np.arange(self.points.n), self._constraints.groups)))

    @cached_property
    def _barred(self) -> Array:
        return self._constraints.barred(np.arange(self._constraints.n_units))
