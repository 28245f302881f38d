"""A k-means problem with all its rules compiled: a weighted point per client, and `Constraints`.

The searches and bounds under rules solve this form, and their checkers replay records on it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Constraints
from polyopt.core.points import Kind, Points
from polyopt.core.shapes import Shapes


@dataclass(frozen=True, eq=False)
class SortedPoints(Points):
    """Points whose clusters are told apart by more than their sizes."""

    sorted_kinds: tuple[Kind, ...] = ()

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(self.sorted_kinds)


@dataclass(frozen=True, eq=False)
class RuledPoints:
    """A client at its mean costs what its points do, less their scatter, which is in `extras`.

    `extras` has a row per cluster, and a last one for being left out. It also holds the charges. `constant` is paid in
    any case.
    """

    points: SortedPoints
    constraints: Constraints
    extras: Array
    constant: float
    outliers: int

    @classmethod
    def of(cls, points: Points, shapes: Shapes) -> "RuledPoints":
        constraints, groups, k = Constraints.of(shapes, own=False), shapes.groups, points.k
        n = constraints.n_clients
        means = points.rows if n == points.n else points.means(groups, n)
        within = np.bincount(groups, points.paid(groups, means)) * (1 - 1e-13)
        extras, constant = np.broadcast_to(within, (k, n)), 0.0
        leaving: Array = np.zeros(n)
        if (charges := shapes.charges) is not None:
            extras = within + np.array([np.bincount(groups, row) for row in charges.shifted(np.arange(k), None)])
            leaving = np.bincount(groups, charges.left_out - charges.least_by_point)
            constant = math.fsum([*charges.constants, *charges.open, *charges.least_by_point])
        column, row, factor = constraints.pair_terms
        starts, kinds = np.searchsorted(column, np.arange(k + 1) * n), dict[bytes, list[int]]()
        for cluster in range(k):
            span = slice(*starts[cluster : cluster + 2])
            traits = (
                constraints.lower[:, cluster],
                constraints.upper[:, cluster],
                column[span] % n,
                row[span],
                factor[span],
            )
            kinds.setdefault(b" ".join(each.tobytes() for each in (*traits, extras[cluster])), []).append(cluster)
        free = points.free(means, np.bincount(groups, points.weights))
        sorted_kinds = tuple(Kind(0, n, np.array(clusters)) for clusters in kinds.values())
        merged = SortedPoints(free.rows, free.weights, free.lower, free.upper, False, free.origin, None, sorted_kinds)
        return cls(merged, constraints, np.vstack([extras, leaving]), constant, shapes.most_left_out)

    def with_row_prices(self, prices: Array) -> "RuledPoints":
        """The Lagrangian relaxation of the rows, at prices of 0 or more. Rounding only lowers its costs."""
        if not prices.any():
            return self
        constraints, (column, row, factor) = self.constraints, self.constraints.pair_terms
        terms = prices[row] * factor
        shifts = np.bincount(column, terms - 1e-12 * np.abs(terms), self.extras.size).reshape(self.extras.shape)
        fixed = np.append(
            prices[constraints.unit_terms.row] * constraints.unit_terms.factor, -prices * constraints.row_limits
        )
        constant = math.fsum([self.constant, *(fixed - 1e-15 * np.abs(fixed))])
        return replace(self, extras=self.extras * (1 - 1e-15) + shifts, constant=constant)

    @cached_property
    def firsts(self) -> Array:
        """A point of each client."""
        return np.unique(self.constraints.groups, return_index=True)[1]
