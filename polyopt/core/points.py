"""The form in which the k-means methods see a problem: weighted points, k, and size bounds.

Its kernels give distances to centres and cluster means, for the k-means solvers and their checkers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, blocks, kernel, summing_kernel
from polyopt._runtime.ranking import keep_least
from polyopt._runtime.validation import unlocked
from polyopt.core.euclidean import euclidean, fill_squares

if TYPE_CHECKING:
    from polyopt.problem import Problem

WIDE = 12  # columns, from which matrix products are quicker


class Kind(NamedTuple):
    """The clusters that share one pair of size bounds."""

    fewest: int
    most: int
    clusters: Array


@dataclass(frozen=True, eq=False)
class Points:
    """`rows` are the coordinates less `origin`, which is among the data, so that an offset costs no digits.

    That shift rounds, so a clustering's cost is taken from the coordinates as `given`, where they are known.
    """

    rows: Array
    weights: Array
    lower: Array
    upper: Array
    sized: bool
    origin: Array
    given: Array | None = None

    @classmethod
    def from_problem(cls, problem: Problem) -> Points:
        sample = np.sort(problem.coordinates[:: max(1, problem.n_points // 1000)], axis=0)
        origin = sample[len(sample) // 2]
        return cls._at(problem, shifted(problem.coordinates, origin), origin)

    @classmethod
    def in_place(cls, problem: Problem) -> Points:
        """For heuristics: wide rows stay where they are, if their offset costs at most a digit."""
        rows = problem.coordinates
        sample = rows[:: max(1, len(rows) // 30)]
        if rows.shape[1] < WIDE or np.square(sample).sum() > 100 * np.square(sample - np.median(sample, axis=0)).sum():
            return cls.from_problem(problem)
        return cls._at(problem, unlocked(rows), np.zeros(rows.shape[1]))

    @classmethod
    def unclustered(cls, coordinates: Array, origin: Array) -> Points:
        """Points of weight 1, only to be measured."""
        one = np.ones(1, np.int64)
        rows = shifted(coordinates, origin)
        return cls(rows, np.ones(len(rows)), one, one * len(rows), False, origin)

    @classmethod
    def _at(cls, problem: Problem, rows: Array, origin: Array) -> Points:
        weights = problem.point_weights.copy()
        return cls(rows, weights, *problem.size_bounds, problem.sized, origin, unlocked(problem.coordinates))

    @property
    def n(self) -> int:
        return len(self.rows)

    @property
    def k(self) -> int:
        return len(self.lower)

    @cached_property
    def columns(self) -> Array:
        return np.ascontiguousarray(self.rows.T)

    @cached_property
    def kinds(self) -> list[Kind]:
        if not self.sized:
            return [Kind(0, self.n, np.arange(self.k))]
        # What the other clusters can hold tightens each cluster's own bounds.
        lower = np.maximum(self.lower, self.n - (self.upper.sum() - self.upper))
        upper = np.minimum(self.upper, self.n - (self.lower.sum() - self.lower))
        pairs, kind = np.unique(np.column_stack([lower, upper]), axis=0, return_inverse=True)
        return [Kind(int(pair[0]), int(pair[1]), np.flatnonzero(kind == index)) for index, pair in enumerate(pairs)]

    def free(self, rows: Array, weights: Array, given: Array | None = None) -> Points:
        """Other points with the same k and no size bounds."""
        ones = np.ones(self.k, np.int64)
        return replace(self, rows=rows, weights=weights, lower=ones, upper=ones * len(rows), sized=False, given=given)

    def standing_for_all(self, rows: Array, weights: Array) -> Points:
        """Fewer points, each of which stands for equally many. The size bounds shrink with them, rounded outwards."""
        fewer = self.free(rows, weights)
        lower, upper = self.lower * len(rows) // self.n, -(-self.upper * len(rows) // self.n)
        return replace(fewer, lower=lower, upper=upper, sized=True) if self.sized else fewer

    def match_sizes(self, sizes: Array, other_misses: Array | int = 0) -> tuple[Array, bool]:
        """A distinct cluster for each of k groups, missing the size bounds least; and whether all fit."""
        missed = np.maximum(self.lower - sizes[:, None], 0) + np.maximum(sizes[:, None] - self.upper, 0) + other_misses
        clusters = np.arange(self.k)
        if missed.trace() and np.ptp(missed, axis=1).any():
            from scipy.optimize import linear_sum_assignment

            clusters = linear_sum_assignment(missed)[1]
        return clusters, not missed[np.arange(self.k), clusters].any()

    def costs(self, centres: Array, part: slice = slice(None), weighted: bool = True) -> Array:
        """Weight times squared distance, with a row per centre and a column per point of `part`."""
        start, stop, step = part.indices(self.n)
        columns, weights = self.columns, self.weights
        if step > 1:
            columns, weights = np.ascontiguousarray(columns[:, part]), weights[part].copy()
            start, stop = 0, len(weights)
        block = np.empty((len(centres), stop - start))
        fill_costs(columns, weights if weighted else weights[:0], centres, start, block)
        return block

    def quick_costs(self, centres: Array, weighted: bool = True, is_rough: bool = False) -> Callable[[slice], Array]:
        """`costs` by slices, for assignments. In many dimensions it uses matrix products, where few digits cancel.

        If it `is_rough`, those may be in single precision, which reads half the memory.
        """
        if self.rows.shape[1] < WIDE or self.n < 1000:
            return partial(self.costs, centres, weighted=weighted)
        apart, largest = euclidean(centres, centres, squared=True), self.norms.max()
        np.fill_diagonal(apart, np.inf)
        if largest > 1e5 * apart.min():
            return partial(self.costs, centres, weighted=weighted)
        doubled, centre_norms = -2 * centres, np.square(centres).sum(axis=1)
        is_rough = is_rough and 1e-20 < largest < min(1e3 * apart.min(), 1e20) and centre_norms.max() < 1e20

        def by_product(part: slice) -> Array:
            norms = self.norms[part].copy()
            if is_rough:
                block = np.empty((len(centres), len(norms)))
                _transpose(self._single_rows[part] @ np.ascontiguousarray(doubled.T, np.float32), block)
            else:
                block = doubled @ self.rows[part].T
            _complete_squares(
                block, centre_norms, norms, self.weights[part].copy() if weighted else np.ones(len(norms))
            )
            return block

        if self.n * len(centres) > 1 << 20:
            return by_product
        table = by_product(slice(None))  # an assignment reads some parts more than once
        return lambda part: np.ascontiguousarray(table[:, part])

    @cached_property
    def _single_rows(self) -> Array:
        return self.rows.astype(np.float32)

    @cached_property
    def norms(self) -> Array:
        """Each row's squared length."""
        return np.einsum("ij,ij->i", self.rows, self.rows)

    def nearest(self, centres: Array, is_rough: bool = False) -> tuple[Array, Array]:
        """Each point's nearest centre, and the squared distance to it."""
        labels, least = np.zeros(self.n, np.int64), np.full(self.n, np.inf)
        costs = self.quick_costs(centres, False, is_rough)
        for part in blocks(self.n, len(centres), 1 << 16):
            keep_least(costs(part), 0, labels[part], least[part])
        return labels, least

    def means(self, labels: Array, count: int | None = None) -> Array:
        """Each cluster's weighted mean; a member where all weights are 0, and 0 where it is empty."""
        return cluster_means(self.rows, self.weights, labels, (count or self.k) + 1)[0][:-1]  # outliers index the last

    def paid(self, labels: Array, centres: Array) -> Array:
        """Each point's cost."""
        return _paid(self.rows, self.weights, labels, centres)

    def cost(self, labels: Array) -> float:
        return scatter(self.rows if self.given is None else self.given, self.weights, labels)

    @cached_property
    def _blur(self) -> float:
        scatter = float(self.weights @ self.norms)
        return (self.n / 2 + self.rows.shape[1] ** 2 + 8) * EPSILON * np.sqrt(scatter)

    def for_the_data(self, bound: float) -> float:
        """Lower a bound on these rows by what rounding in their shift, rotation and means can have added.

        The root of a clustering's cost is a seminorm of the coordinates, so it moves no more than they do.
        """
        return max(np.sqrt(max(bound, 0.0)) - self._blur, 0.0) ** 2


def shifted(coordinates: Array, origin: Array) -> Array:
    rows = np.empty(coordinates.shape)  # NumPy asks for huge pages, but is slow to subtract short rows
    _subtract(unlocked(np.ascontiguousarray(coordinates)), origin, rows)
    return rows


@kernel
def _subtract(coordinates: Array, origin: Array, rows: Array) -> None:
    for point in range(len(rows)):
        for axis in range(len(origin)):
            rows[point, axis] = coordinates[point, axis] - origin[axis]


@summing_kernel
def fill_costs(columns: Array, weights: Array, centres: Array, start: int, block: Array) -> None:
    """Squared distances from each centre to the points from `start` on, times `weights` unless that is empty."""
    length = block.shape[1]
    for first in range(0, length, 512):  # a stretch of points stays in the cache for all centres
        count = min(512, length - first)
        for centre in range(len(centres)):
            out = block[centre, first : first + count]
            fill_squares(columns, start + first, centres, centre, out)
            if len(weights):
                factors = weights[start + first :]
                for point in range(count):
                    out[point] *= factors[point]


@summing_kernel
def cheapest_centres(coordinates: Array, origin: Array, centres: Array, prices: Array, weights: Array) -> Array:
    """For each row less `origin`, the first centre of least weight · squared distance + price, in one pass."""
    n, d = coordinates.shape
    labels, columns, squares, least = np.empty(n, np.int64), np.empty((d, 512)), np.empty(512), np.empty(512)
    for first in range(0, n, 512):
        found, factors = labels[first : first + 512], weights[first : first + 512]
        for axis in range(d):
            for point in range(len(found)):
                columns[axis, point] = coordinates[first + point, axis] - origin[axis]
        for centre in range(len(centres)):
            fill_squares(columns, 0, centres, centre, squares[: len(found)])
            for point in range(len(factors)):
                squares[point] *= factors[point]
            for point in range(len(found)):
                cost = squares[point] + prices[centre]
                is_less = centre == 0 or cost < least[point]
                found[point], least[point] = centre if is_less else found[point], cost if is_less else least[point]
    return labels


@kernel
def _transpose(products: Array, block: Array) -> None:
    for first in range(0, len(products), 256):
        stretch = products[first : first + 256]
        for centre in range(len(block)):
            row = block[centre, first:]
            for point in range(len(stretch)):
                row[point] = stretch[point, centre]


@kernel
def _complete_squares(block: Array, centre_norms: Array, norms: Array, weights: Array) -> None:
    for centre in range(len(block)):
        row = block[centre]
        for point in range(len(row)):
            row[point] = (row[point] + centre_norms[centre] + norms[point]) * weights[point]


@kernel
def cluster_means(rows: Array, weights: Array, labels: Array, k: int) -> tuple[Array, Array, Array]:
    """The weighted means, and the same as each cluster's heaviest member and the shift from there.

    Summing from a member gives equal points exactly their own mean.
    """
    d = rows.shape[1]
    heaviest, masses = np.full(k, -1.0), np.zeros(k)
    means, anchors, shifts = np.empty((k, d)), np.zeros((k, d)), np.zeros((k, d))
    for point, cluster in enumerate(labels):
        if weights[point] > heaviest[cluster]:
            heaviest[cluster] = weights[point]
            for axis in range(d):
                anchors[cluster, axis] = rows[point, axis]
    for point, cluster in enumerate(labels):
        weight, row, anchor, shift = weights[point], rows[point], anchors[cluster], shifts[cluster]
        masses[cluster] += weight
        for axis in range(d):
            shift[axis] += weight * (row[axis] - anchor[axis])
    for cluster in range(k):
        for axis in range(d):
            shifts[cluster, axis] = shifts[cluster, axis] / masses[cluster] if masses[cluster] > 0 else 0.0
            means[cluster, axis] = anchors[cluster, axis] + shifts[cluster, axis]
    return means, anchors, shifts


@summing_kernel
def squared_distance(first: Array, row: int, second: Array, other_row: int) -> float:
    total = 0.0
    for axis in range(first.shape[1]):
        total += (first[row, axis] - second[other_row, axis]) ** 2
    return total


@kernel
def _paid(rows: Array, weights: Array, labels: Array, centres: Array) -> Array:
    paid = np.empty(len(rows))
    for point in range(len(rows)):
        paid[point] = weights[point] * squared_distance(rows, point, centres, labels[point])
    return paid


def scatter(rows: Array, weights: Array, labels: Array) -> float:
    """The k-means cost Σ w |x − mean|², without the points that have the label −1."""
    _, anchors, shifts = cluster_means(rows, weights, labels, int(labels.max()) + 2)  # outliers index the last
    return float(_paid_from_anchors(rows, weights, labels, anchors, shifts).sum())


@kernel
def _paid_from_anchors(rows: Array, weights: Array, labels: Array, anchors: Array, shifts: Array) -> Array:
    """Measured from a member, since a mean with a large offset has lost digits."""
    paid = np.zeros(len(rows))
    for point, cluster in enumerate(labels):
        total = 0.0
        for axis in range(rows.shape[1]):
            total += (rows[point, axis] - anchors[cluster, axis] - shifts[cluster, axis]) ** 2
        paid[point] = weights[point] * total if cluster >= 0 else 0.0
    return paid


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """A number per row that only equal rows share, and one row for each number. Nearly all repeats are found."""
    order = np.argsort(((rows - rows[0]) * np.sqrt(np.arange(2, rows.shape[1] + 2) * np.pi + 1)).sum(axis=1))
    is_first = np.append(True, np.diff(rows.take(order, axis=0), axis=0).any(axis=1))
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(is_first) - 1
    return groups, order[is_first]
