"""The set-partitioning bound on k-means: Σ λ_i plus, for each cluster, the least value that one can have.

It holds for any λ (du Merle, Hansen, Jaumard and Mladenović, "An Interior Point Algorithm for Minimum
Sum-of-Squares Clustering"). `dilation`, `branch_and_price` and `cells` look for good λ, and get their bounds here.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force
from polyopt.means import lloyd
from polyopt.means.limits import MeansLimits
from polyopt.means.partition.box_bounds import PricingData
from polyopt.means.partition.pricing import Targets, descend, least_value
from polyopt.proofs import CentreMultipliers, InAxes, Tree

_WORK_PER_CALL = 40_000_000  # visits of points times axes, which keeps a call under a second


class Cell(NamedTuple):
    """A box for the centres of one kind of cluster."""

    kind: int
    low: Array
    high: Array


class Columns(NamedTuple):
    """Candidate clusters of one kind: a row each of `centres` and `members`, and their values."""

    kind: int
    centres: Array
    members: Array
    values: Array

    def subset(self, rows: Array) -> "Columns":
        return Columns(self.kind, self.centres[rows], self.members[rows], self.values[rows])

    def joined(self, other: "Columns") -> "Columns":
        return Columns(self.kind, *(np.concatenate(pair) for pair in zip(self[1:], other[1:])))


class PartitionBound:
    """Prices clusters in the principal axes, where boxes fit the data best.

    With `outliers`, the points of that many multipliers can go without a cluster. There are then no size bounds,
    and the records hold only within `LeavingOut`. A point pays its `extras` too, by kind of cluster, or `leaving` if it
    is left out, and `constant` is paid in any case. Only subclasses set those.
    """

    merges_repeats = True  # whether equal points can stand in for each other

    def __init__(self, points: Points, state: SearchState, rotate: bool = True, outliers: int = 0) -> None:
        self._given, self.state, self._outliers = points, state, outliers
        sample = points.rows[:: max(1, points.n // 20_000)]
        sample = sample - sample.mean(axis=0)
        self.axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1] if rotate else np.eye(sample.shape[1])
        self.points = replace(points, rows=np.ascontiguousarray(points.rows @ self.axes))
        low, high = self.points.columns.min(axis=1), self.points.columns.max(axis=1)
        room = 1e-9 * (high - low).max() + 4 * EPSILON * np.maximum(-low, high)
        self.whole = [Cell(kind, low - room, high + room) for kind in range(len(points.kinds))]
        self.counts = np.array([len(kind.clusters) for kind in points.kinds])
        self.extras, self.leaving = np.broadcast_to(0.0, (len(self.counts), points.n)), np.zeros(points.n)
        self.work, self.constant = 0, 0.0

    def pricing_data(self, kind: int, multipliers: Array) -> PricingData:
        points = self.points
        return PricingData(points.rows, points.columns, points.weights, multipliers, *points.kinds[kind][:2])

    def descend(self, cell: Cell, multipliers: Array, starts: Array, steps: int = 10) -> Columns:
        """Locally best clusters from `starts`, with centres strictly inside the cell."""
        room = 1e-9 * (cell.high - cell.low)
        low, high = cell.low + room, cell.high - room
        centres, members = np.clip(starts, low, high), np.empty((len(starts), self.points.n), np.bool_)
        values = self._descend(Cell(cell.kind, low, high), multipliers, centres, steps, members)
        return Columns(cell.kind, centres, members, values)

    def _descend(self, cell: Cell, multipliers: Array, centres: Array, steps: int, members: Array) -> Array:
        return descend(self.pricing_data(cell.kind, multipliers), centres, cell.low, cell.high, steps, members)

    def _least_value(self, cell: Cell, multipliers: Array, targets: Targets, found: Array) -> tuple[float, int, int]:
        return least_value(self.pricing_data(cell.kind, multipliers), cell.low, cell.high, targets, found)

    def least_value(
        self,
        cell: Cell,
        multipliers: Array,
        best: float,
        accuracy: float = 0.0,
        budget: float = np.inf,
        wanted: float = -np.inf,
    ) -> tuple[float, Array]:
        """A lower bound on min(best, the cell's least value), and centres that are worth less than `best` or `wanted`.

        It is tight to `accuracy`, as a share of the cost, unless time or `budget` runs out.
        """
        state, d = self.state, len(cell.low)
        tolerance = max(accuracy, 0.02 * state.tolerance) * state.cost / self.points.k
        ring, found = np.empty((16 if wanted < best else 400, d)), []
        floor, limit, waiting = np.inf, _WORK_PER_CALL // d, [(cell.low, cell.high, -np.inf)]
        while waiting:
            low, high, bound = waiting.pop()
            if bound == -np.inf or (budget > 0 and not state.clock.expired):
                allowed = int(min(limit, budget))
                targets = Targets(best, wanted, tolerance, allowed)
                bound, count, work = self._least_value(Cell(cell.kind, low, high), multipliers, targets, ring)
                found.append(ring[:count].copy())
                self.work, budget = self.work + work, budget - work
                if work > allowed and np.isfinite(bound):  # halve the box here, so that the clock is read
                    axis = np.arange(d) == np.argmax(high - low)
                    cut = (low + high) / 2
                    waiting += [(low, np.where(axis, cut, high), bound), (np.where(axis, cut, low), high, bound)]
                    continue
            floor = min(floor, bound)
        return floor, np.concatenate(found)

    def counted(self, multipliers: Array) -> Array:
        """1 for each multiplier that the bound adds up, and 0 for the largest, which outliers take back."""
        counted = np.ones(len(multipliers))
        if self._outliers:
            largest = np.argsort(self.leaving - multipliers)[: self._outliers]
            counted[largest] = multipliers[largest] < self.leaving[largest]
        return counted

    def total(self, multipliers: Array, terms: Array) -> float:
        """Σ λ plus `terms`, less what rounding can have added."""
        points = self.points
        magnitude = (
            points.k * np.abs(multipliers).sum() + np.abs(terms).sum() + self.counts @ np.abs(self.extras).sum(axis=1)
        )
        rounding = 4 * (points.n + len(self.axes) + 8) * EPSILON * magnitude
        refund = (multipliers - self.leaving) @ (1 - self.counted(multipliers)) if self._outliers else 0.0
        return self._given.for_the_data(multipliers.sum() + terms.sum() + self.constant - rounding) - refund

    def certify(
        self, multipliers: Array, best: Array, accuracy: float = 0.0, budget: float = np.inf
    ) -> tuple[float, list[Array]]:
        """Raise the state's bound, given a value that each kind attains. Returns it, and better centres."""
        priced = [self.least_value(cell, multipliers, best[cell.kind], accuracy, budget) for cell in self.whole]
        bound = self.total(multipliers, self.counts * [value for value, _ in priced])
        proof = self.in_axes(Tree.unbranched(CentreMultipliers(multipliers.copy())))
        self.state.raise_bound(bound, proof)
        return bound, [centres for _, centres in priced]

    def in_axes(self, proof: Any) -> Any:
        return InAxes(self.points.origin, self.axes, proof)

    def incumbent(self) -> Array:
        return self.state.answer

    def incumbent_centres(self) -> Array:
        return self.points.means(self.incumbent())


def quick_partition_bound(
    points: Points, state: SearchState, rng: np.random.Generator, outliers: int = 0
) -> PartitionBound | None:
    """The bound, if its boxes price quickly."""
    limits, d = limits_in_force(MeansLimits()), points.rows.shape[1]
    if d > limits.box_dimensions or points.n * points.k > limits.box_pairs:
        return None
    bound = PartitionBound(points, state, outliers=outliers)
    return bound if d <= limits.few_dimensions or _prices_quickly(bound, rng, limits.probe_visits) else None


def _prices_quickly(bound: PartitionBound, rng: np.random.Generator, visits: int) -> bool:
    """Whether one pricing of a sample takes at most `visits` per point and cluster, as it does if few axes matter."""
    trial, points, state = bound, bound.points, bound.state
    drawn = rng.permutation(points.n)[:2000]
    if points.n > 2000:
        sample = bound.points.free(bound.points.rows[drawn], points.weights[drawn])
        trial = PartitionBound(sample, SearchState(state.clock, cost=state.cost * 2000 / points.n), rotate=False)
    centres = bound.incumbent_centres()
    multipliers, budget = first_multipliers(trial.points, centres)[0], visits * trial.points.n * points.k
    for cell in trial.whole:
        trial.least_value(cell, multipliers, trial.descend(cell, multipliers, centres).values.min(), 1e-3, budget)
    return trial.work <= budget


def multipliers_with_outliers(points: Points, centres: Array, labels: Array) -> tuple[Array, Array]:
    """`first_multipliers` for the points that `labels` keep. No point offers more than the cheapest outlier pays."""
    kept, paid = labels >= 0, points.nearest(centres)[1] * points.weights
    ceiling = (paid[kept].max() + min(paid[~kept].min(initial=np.inf), 4 * paid[kept].max())) / 2
    multipliers, scales = np.full((2, points.n), ceiling)
    multipliers[kept], scales[kept] = first_multipliers(points.free(points.rows[kept], points.weights[kept]), centres)
    return np.minimum(multipliers, ceiling), scales


def first_multipliers(points: Points, centres: Array) -> tuple[Array, Array]:
    """Multipliers under which the clusters of `centres` have about equal surplus, and their natural units.

    Each point offers between what it pays at its own centre and at the next, prices included.
    """
    labels, prices, _ = lloyd.assign(points, centres)
    costs = points.costs(centres) + prices[:, None]
    everyone = np.arange(points.n)
    own = costs[labels, everyone]
    costs[labels, everyone] = np.inf
    room = np.maximum(costs.min(axis=0) - own, 0.0)
    paid = own - prices[labels]
    sizes = np.bincount(labels, minlength=points.k)
    # A cluster's surplus is what its points offer beyond their costs; the poorest clusters limit it.
    base = sizes * prices if not any(kind.fewest == kind.most for kind in points.kinds) else 0 * prices
    surplus = min(np.quantile(base + np.bincount(labels, room, points.k), 0.2) / 2, paid.sum() / points.k * 2)
    weights = points.weights
    low, high = (
        np.zeros(points.k),
        np.full(points.k, (room / np.where(weights > 0, weights, np.inf)).max())
        + (paid / np.where(weights > 0, weights, np.inf)).max(),
    )
    for _ in range(40):
        level = (low + high) / 2
        extra = np.clip(level[labels] * weights - paid, 0, room)
        enough = base + np.bincount(labels, extra, points.k) > surplus
        low, high = np.where(enough, low, level), np.where(enough, level, high)
    usual = paid.sum() / points.n
    return own + extra, np.clip(paid + extra, 0.1 * usual, None)
