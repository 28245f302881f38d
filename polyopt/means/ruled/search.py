"""Answers for k-means under rules beyond sizes. `RuledMeans` and the trees call it.

Lloyd's alternation, with `assignment.assigner` as its assignment step, takes any rules. Under resources and rivals
alone, the iterated search of `moves` is far quicker, and the two take turns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment import transport
from polyopt.assignment.assigner import Hints, assign, drift
from polyopt.core import evaluation
from polyopt.core.constraints import Constraints
from polyopt.core.layouts import names_by_overlap
from polyopt.core.points import Points
from polyopt.core.ruled_points import RuledPoints
from polyopt.engine.drawing import draw_in_proportion
from polyopt.engine.state import SearchState
from polyopt.means import lloyd
from polyopt.means.ruled import moves
from polyopt.means.search import MeansSearch
from polyopt.problem import Problem

_MOST_STEPS = 300
_MOST_TRIALS = 200
_FRESH_TRIALS = 4  # from new seeds, before the best answer's centres are moved
_WORK_PER_BATCH = 3_000_000  # clients times clusters, over the trials of one call
_TRIALS_PER_CLUSTER = 150  # without a gain, which end one run of the iterated search
_HEATS = 0.01, 0.002, 0.03  # of a cluster's cost, by which runs in turn accept worse answers
_REPAIRS = 2  # descents of the assigner after its first success
_FINE_POINTS = 2_000  # beyond, a descent ends once a step gains less than `_COARSE_GAIN` of the cost
_FINE_GAIN, _COARSE_GAIN = 1e-12, 1e-4


class _Assignment(NamedTuple):
    labels: Array  # by point, with −1 for those left out
    hints: Hints


@dataclass
class RuledSearch:
    """Offers clusterings, as labels, to `state`."""

    problem: Problem
    points: Points
    state: SearchState
    rng: np.random.Generator
    _runs: int = 0

    def explore(self, effort: float, centres: Array | None = None) -> None:
        """Descend from `centres` or seeds, and then for a number of trials that falls as the input grows."""
        points, state = self.points, self.state
        if centres is None and self._terrain is not None:
            self._iterate(self._free_centres(), state.clock, effort)
            effort *= 0.1 if state.answer is not None else 1.0
            centres = None if state.answer is None else points.means(state.answer)
        for trial in range(1 + int(effort * min(_MOST_TRIALS, 2e6 / (points.n * points.k) ** 1.2))):
            if trial and state.finished:
                return
            if trial >= _FRESH_TRIALS:
                centres = self._moved_centres()
            elif trial or centres is None:
                centres = lloyd.plus_plus(points, self.rng, state.clock, self.problem.shapes.most_left_out)
            self.descend(centres)

    def persevere(self, patience: float, share: float = 0.3) -> None:
        """Until so many runs in a row bring nothing, within a `share` of the time that is left."""
        state, quiet = self.state, 0
        clock = state.clock.within(share * state.clock.remaining)
        while quiet < patience and not (clock.expired or state.closed):
            before, self._runs = state.cost, self._runs + 1
            if self._terrain is not None:
                self._iterate(self._free_centres() if self._runs % 2 == 0 or state.answer is None else None, clock, 1.0)
            if self._terrain is None or len(self.ruled.constraints.uses):
                self._relocate(clock, self.points.k)
            quiet = 0 if state.cost < before * (1 - 1e-7) else quiet + 1

    def _relocate(self, clock: Clock, trials: int) -> None:
        for _ in range(trials):
            if clock.expired or self.state.closed:
                return
            self.descend(self._moved_centres())

    def _moved_centres(self) -> Array:
        """Those of the best answer with one moved, or new seeds."""
        points, state = self.points, self.state
        if state.answer is None:
            return lloyd.plus_plus(points, self.rng, state.clock, self.problem.shapes.most_left_out)
        if self.problem.current is not None and self.rng.random() < 0.15:
            return self.in_todays_order(self._free_centres())
        centres, (moved, other) = points.means(state.answer), self.rng.integers(points.k, size=2)
        if len(self.ruled.points.kinds) > 1 and self.rng.random() < 0.4:
            centres[[moved, other]] = centres[[other, moved]]
        else:
            centres[moved] = points.rows[draw_in_proportion(points.weights, self.rng.random())]
        return centres

    def in_todays_order(self, centres: Array) -> Array:
        """Each under the name of today's that most of its nearest points have, if there are names."""
        if self.problem.current is None:
            return centres
        return centres[np.argsort(names_by_overlap(self.points.nearest(centres)[0], self.problem.today, len(centres)))]

    def _free_centres(self) -> Array:
        """Those of a good clustering of the clients without the rules."""
        clients, trial = self.ruled.points, SearchState(self.state.clock)
        MeansSearch(clients.free(clients.rows, clients.weights), trial, self.rng).explore(0.02, 20)
        return clients.means(trial.answer)

    def _iterate(self, centres: Array | None, clock: Clock, effort: float) -> None:
        """One run of the iterated search, from `centres` or else from the best answer."""
        terrain, clients, k = self._terrain, self.ruled.points, self.points.k
        assert terrain is not None
        labels = self.state.answer[self.ruled.firsts] if centres is None else lloyd.assign(clients, centres).labels
        layouts: Any = tuple(moves.layout_of(terrain, labels, k) for _ in range(3))
        terrain = terrain._replace(usual=moves.add_up(terrain, layouts[0]) / clients.n or 1.0)
        terrain.penalties[:], present = terrain.usual, layouts[1]
        if centres is not None and moves.mend(terrain, present, np.ones(k, np.bool_), -1, np.inf, 150) == np.inf:
            if (found := self._assign(centres, None)) is None:
                return
            present.labels[:] = found.labels[self.ruled.firsts]
        costs, layouts[2].labels[:] = np.full(2, moves.add_up(terrain, present)), present.labels
        batch, quiet = (
            int(
                np.clip(_WORK_PER_BATCH / (clients.n * k * (1 + 20 * len(terrain.limits.uses))), 1, 1 + effort * 50 * k)
            ),
            0,
        )
        heat, affordable = _HEATS[self._runs % 3] * costs[0] / k, np.inf if effort == 1 else 30 * effort * batch
        self.offer(present.labels[self.ruled.constraints.groups])
        while quiet < effort * _TRIALS_PER_CLUSTER * k and affordable > 0 and not (clock.expired or self.state.closed):
            before, cooling = costs[1], max(1 - 1.5 * quiet / (effort * _TRIALS_PER_CLUSTER * k), 0.0)
            moves.run_trials(terrain, layouts, costs, self.rng.random((batch, 5)), heat * cooling * min(1.0, 20 / k))
            quiet, affordable = 0 if costs[1] < before * (1 - 1e-6) else quiet + batch, affordable - batch
            if costs[1] < before:
                self.offer(layouts[2].labels[self.ruled.constraints.groups])

    @cached_property
    def ruled(self) -> RuledPoints:
        return RuledPoints.of(self.points, self.problem.shapes)

    @cached_property
    def _terrain(self) -> moves.Terrain | None:
        """None where there is more than resources and rivals, or nothing to choose."""
        constraints, clients = self.ruled.constraints, self.ruled.points
        if (
            constraints.n_rows
            or self.problem.shapes.charges
            or not 1 < clients.k < clients.n
            or len(constraints.stranded)
        ):
            return None
        units = constraints.uses.mean(axis=1, keepdims=True) + (constraints.uses.sum(axis=1, keepdims=True) == 0)
        scaled = {name: getattr(constraints, name) / units for name in ("uses", "lower", "upper")}
        limits, pairs = constraints.limits._replace(**scaled), np.ascontiguousarray(constraints.apart)
        return moves.Terrain(clients.rows, clients.weights, limits, pairs, np.ones(len(pairs)), 1.0)

    def prices(self) -> tuple[Array, Array]:
        """At the best answer's centres, from a few assignments: those by resource and cluster, and those by row."""
        constraints, found = self.ruled.constraints, None
        for _ in range(3 if len(constraints.uses) else 0):
            found = self._assign_under_all(self.points.means(self.state.answer), found) or found
        if found is None or found.hints.prices is None or found.hints.row_prices is None:
            return np.zeros_like(constraints.lower), np.zeros(constraints.n_rows)
        return found.hints.prices[: len(constraints.uses)], found.hints.row_prices / constraints.usual_terms

    def descend(self, centres: Array) -> None:
        """Without an answer, the first one must not wait for a drift."""
        first, is_urgent = None, self.state.answer is None
        if is_urgent and (first := self._assign(centres, None)) is not None:
            self.offer(first.labels)
        centres, hints = self._drifted(centres)
        if hints.prices is not None or not is_urgent:
            first = self._assign(centres, _Assignment(np.empty(0), hints))
        if first is None:
            return
        later = (found for found, _, _ in lloyd.alternate(self.points, centres, first, self._assign, updating=False))
        best, least_gain = np.inf, _FINE_GAIN if self.points.n <= _FINE_POINTS else _COARSE_GAIN
        for found in islice(chain([first], later), _MOST_STEPS):
            if (cost := self.offer(found.labels)) >= best * (1 - least_gain) or self.state.clock.expired:
                return
            best = cost

    def offer(self, labels: Array) -> float:
        """Keep the clustering if it is better and follows the rules. Returns its cost."""
        cost = self.problem.shapes.charged(self.points.cost(labels), labels, np.arange(self.points.k), None)
        if cost < self.state.cost and not evaluation.violations(self.problem, labels, None):
            self.state.offer(cost, labels)
        return cost

    @property
    def _is_transport(self) -> bool:
        shapes = self.problem.shapes
        return not (shapes.loads or shapes.pairs or shapes.general_rows or shapes.charges)

    def _assign(self, centres: Array, last: _Assignment | None) -> _Assignment | None:
        if self._is_transport:
            return self._assign_by_transport(centres, last)
        return self._assign_under_all(centres, last)

    def _assign_under_all(self, centres: Array, last: _Assignment | None) -> _Assignment | None:
        constraints, k = self._constraints, self.points.k
        table, hints = self._table(centres), Hints() if last is None else last.hints
        found = assign(constraints, np.arange(len(table)), table, hints, _REPAIRS, self.rng, self.state.clock)
        if found is None:
            return None
        return _Assignment(np.where(found.labels < k, found.labels, -1)[constraints.groups], found.hints)

    def _drifted(self, centres: Array) -> tuple[Array, Hints]:
        constraints, clients, centres = self._constraints, self.ruled.points, centres.copy()

        def recentred(labels: Array) -> Array:
            labels = np.where(labels < clients.k, labels, -1)
            used = np.unique(labels[labels >= 0])
            centres[used] = clients.means(labels)[used]
            return self._table(centres)

        if self._is_transport:
            return centres, Hints()
        units = np.arange(constraints.n_units)
        return centres, drift(constraints, units, self._table(centres), Hints(), recentred, self.state.clock)

    def _table(self, centres: Array) -> Array:
        table = self.ruled.extras[: self._constraints.n_units].copy()  # a unit past the k-th leaves points out
        table[: self.points.k] += self.ruled.points.costs(centres)
        table[self._barred] = np.inf
        return table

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
    def _barred(self) -> Array:
        return self._constraints.barred(np.arange(self._constraints.n_units))
