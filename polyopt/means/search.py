"""Answers for k-means under sizes alone: descents by Lloyd steps and point moves, restarts, and swaps of centres.

`MeansPlan` calls it for a first answer, and the trees call it on their fractional solutions.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt._runtime.workers import spread, worker_count
from polyopt.core.points import Points
from polyopt.engine.drawing import draw_in_proportion
from polyopt.engine.state import LEAST_GAIN, SearchState
from polyopt.means import lloyd
from polyopt.means.evolution import Evolution
from polyopt.means.point_moves import move_points
from polyopt.means.settling import settle

_SAMPLE = 5_000  # larger inputs are explored on a sample first
_MANY_CLUSTERS = 8  # from which `evolution` does better than restarts and swaps
_SHARED_POINTS = 4_000  # from which a longer search is worth sending to workers
_EVOLVED = 200_000  # points
_CHILDREN_PER_CLUSTER = 10  # in one round
_WORK = 3_000_000  # pairs of a point and a centre, summed over the trials of one exploration


class Search(Protocol):
    """What the trees need from a search, with or without rules."""

    points: Points
    state: SearchState
    rng: np.random.Generator

    def descend(self, centres: Array) -> None: ...
    def persevere(self, patience: int) -> None: ...
    def offer(self, labels: Array) -> float: ...


@dataclass
class NoSearch:
    """For a tree that is only to bound the state's answer."""

    points: Points
    state: SearchState
    rng: np.random.Generator

    def descend(self, centres: Array) -> None: ...
    def persevere(self, patience: int) -> None: ...
    def offer(self, labels: Array) -> float:
        return self.points.cost(labels)


@dataclass
class MeansSearch:
    """Offers clusterings, as labels, to `state`."""

    points: Points
    state: SearchState
    rng: np.random.Generator

    def descend(self, centres: Array, max_steps: int = 10**9, promising: float = np.inf) -> None:
        """Lloyd steps, then point moves, to a local optimum; the moves only if the cost is under `promising`."""
        points, clock = self.points, self.state.clock
        fit = lloyd.lloyd(points, centres, clock, max_steps)
        labels, cost = fit.labels, points.cost(fit.labels)
        while fit.steps < max_steps and cost < promising:
            moved = labels.copy()
            if not move_points(points, moved, clock):
                break
            if points.sized:
                fit = lloyd.lloyd(points, points.means(moved), clock, max_steps, prices=fit.prices)
                moved = fit.labels
            if (lower := points.cost(moved)) >= cost * (1 - LEAST_GAIN):
                break
            labels, cost = moved, lower
        if self.state.answer is None or cost < self.state.cost * (1 - 1e-12):
            self.state.offer(cost, labels)

    def offer(self, labels: Array) -> float:
        """Offer k groups, under the numbers that fit the sizes. Returns their cost, or inf if none do."""
        clusters, fits = self.points.match_sizes(np.bincount(labels))
        if fits:
            self.state.offer(cost := self.points.cost(labels), clusters[labels])
        return cost if fits else np.inf

    def seeds(self) -> Array:
        return lloyd.in_order_of_size(self.points, lloyd.plus_plus(self.points, self.rng, self.state.clock))

    def explore(self, effort: float = 1.0, max_steps: int = 10**9) -> None:
        """Restart and swap centres, for a number of trials that falls as the input grows."""
        points, state = self.points, self.state
        if points.n > max(2 * _SAMPLE, (500 if self._evolves else 100) * points.k):
            self.descend(self._centres_from_sample(effort), max_steps)
            return
        if self._evolves:
            # A quick search for very many clusters is one run of breathing, which luck hardly moves.
            share = 1.0 if effort >= 1 else effort**2 * min(1.0, 12 / points.k) ** 2
            self.evolve(0, 1 + int(share * min(_WORK * 3 / (points.n * points.k), 5 * points.k)), max_steps)
            return
        affordable = _WORK / (points.n * points.k)
        trials = int(effort * min(max(affordable, min(30, 10 * affordable)), 20 + 12 * points.k))
        for trial in range(max(trials, 1)):
            if state.answer is not None and (state.finished or points.k == 1):
                break
            fresh = state.answer is None or trial < min(trials // 4, 10)
            self.descend(self.seeds() if fresh else self._swapped(), promising=1.02 * state.cost)

    def persevere(self, patience: int, share: float = 0.4) -> None:
        """Explore until `patience` rounds in a row bring nothing, within a `share` of the time that is left."""
        quiet, points, workers = 0, self.points, worker_count()
        if workers > 1 and points.n >= _SHARED_POINTS:  # each worker searches on its own, for its part of the time
            clock = self.state.clock.within(share * self.state.clock.remaining / (1 if share == 1 else workers))
            job = partial(
                _persevere_alone, points, (self.state.cost, self.state.answer), -(-patience // workers), clock
            )
            for cost, labels in spread(job, self.rng.integers(2**32, size=workers), self.state.clock):
                self.state.offer(cost, labels)
            return
        if patience and not points.sized and 2 < 2 * points.k <= points.n <= _EVOLVED:
            self.evolve(patience * _CHILDREN_PER_CLUSTER * points.k, 10**9, 10**9, share)
            return
        clock = self.state.clock.within(share * self.state.clock.remaining)
        while quiet < patience and not (self.state.finished or clock.expired):
            before = self.state.cost
            self.explore()
            quiet = quiet + 1 if self.state.cost == before else 0

    def evolve(self, patience: int, count: int, max_steps: int, share: float = 1.0) -> None:
        """Breed `count` clusterings, or until `patience` in a row bring nothing, and descend from the best."""
        state, best, last = self.state, None, 0
        clock = state.clock.within(share * state.clock.remaining)
        for step in range(count):
            found = self._evolution.step()
            if best is None or found.cost < best.cost * (1 - 1e-9):
                best, last = found, step if found.cost < state.cost * (1 - 1e-9) else last
                if patience and found.cost < state.cost:
                    self._finish(found.centres, max_steps)
            if state.closed or clock.expired or (patience and step - last >= patience):
                break
        if best is not None and (best.cost < state.cost or state.answer is None):
            self._finish(best.centres, max_steps)

    def _finish(self, centres: Array, max_steps: int) -> None:
        self.descend(settle(self.points, centres, 0.0).centres, max_steps)

    @property
    def _evolves(self) -> bool:
        return not self.points.sized and _MANY_CLUSTERS <= self.points.k <= self.points.n // 2

    @cached_property
    def _evolution(self) -> Evolution:
        return Evolution(self.points, self.rng, self.state.clock)

    def _centres_from_sample(self, effort: float) -> Array:
        points, size = self.points, max(_SAMPLE, (200 if self._evolves else 50) * self.points.k)
        chances = np.ones(points.n) if points.sized else self._importances()  # sizes need equal chances
        chances = np.minimum(chances * (size / chances.sum()), 1)
        drawn = np.flatnonzero(self.rng.random(points.n) < chances)
        if len(drawn) < points.k:
            return self.seeds()
        sample = points.standing_for_all(points.rows[drawn], points.weights[drawn] / chances[drawn])
        search = MeansSearch(sample, SearchState(self.state.clock), self.rng)
        search.explore(effort)
        return sample.means(search.state.answer)

    def _importances(self) -> Array:
        """Far points and small groups are rare but dear, so they are drawn more often and weigh less."""
        points = self.points
        labels, squares = points.nearest(lloyd.plus_plus(points, self.rng, self.state.clock))
        paid, masses = squares * points.weights, np.bincount(labels, points.weights)
        in_group = points.weights / np.maximum(masses, 1e-300)[labels]
        return points.weights / (masses.sum() or 1) + paid / (paid.sum() or 1) + in_group / points.k + 1e-9 / points.n

    def _swapped(self) -> Array:
        """The best centres with one moved, from where it is little missed to where points pay much."""
        points, rng, labels = self.points, self.rng, self.state.answer
        centres = points.means(labels)
        if len(points.kinds) > 1 and rng.random() < 0.4:
            pair = rng.choice(points.k, 2, replace=False)
            centres[pair] = centres[pair[::-1]]
            return centres
        costs, paid = points.costs(centres), points.paid(labels, centres)
        costs[labels, np.arange(points.n)] = np.inf
        missed = np.bincount(labels, costs.min(axis=0) - paid, points.k)
        rivals = rng.integers(points.k, size=rng.integers(1, 2 + points.k // 5))
        centres[rivals[np.argmin(missed[rivals])]] = points.rows[draw_in_proportion(paid, rng.random())]
        return centres


@one_blas_thread()
def _persevere_alone(
    points: Points, best: tuple[float, Array], patience: int, clock: Clock, seed: int
) -> tuple[float, Array]:
    state = SearchState(clock)
    state.offer(*best)
    MeansSearch(points, state, np.random.default_rng(seed)).persevere(patience, 1.0)
    return state.cost, state.answer
