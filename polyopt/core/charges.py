"""Costs beside the objective's own: terms on the open units, the assignments and the points left out, and variables.

They are shapes too. `Shapes` adds them up, and `Location` folds them into the costs that the priced tree reads.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array


@dataclass(frozen=True, eq=False)
class Variables:
    """Unknowns beside the clustering, which rows may use. Each has a cost per unit and finite bounds."""

    cost: Array = field(default_factory=lambda: np.empty(0))
    lower: Array = field(default_factory=lambda: np.empty(0))
    upper: Array = field(default_factory=lambda: np.empty(0))
    integer: Array = field(default_factory=lambda: np.empty(0, np.bool_))

    def __len__(self) -> int:
        return len(self.cost)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and most that they can cost."""
        ends = self.cost * np.array([self.lower, self.upper])
        return math.fsum(ends.min(axis=0)), math.fsum(ends.max(axis=0))

    def broken(self, values: Array) -> list[str]:
        is_allowed = (self.lower <= values) & (values <= self.upper) & ~(self.integer & (values % 1 != 0))
        return [f"variable {at} has the value {values[at]:g}, outside its domain" for at in np.flatnonzero(~is_allowed)]


@dataclass(frozen=True, eq=False)
class Charges:
    """The cost is `weight` times the objective, plus `constant` + open · y + assign · x + left_out · z.

    `weight` is 0 or more, and the rest may have any sign. `assign` is sparse, by unit and then point.
    """

    name: str
    open: Array
    assign: sparse.csr_array
    left_out: Array
    constant: float = 0.0
    weight: float = 1.0

    def __add__(self, later: "Charges") -> "Charges":
        """`later` weighs all that this holds."""
        parts: list[Any] = [
            later.weight * getattr(self, name) + getattr(later, name)
            for name in ("open", "assign", "left_out", "constant")
        ]
        return Charges(later.name, parts[0], parts[1], parts[2], parts[3], self.weight * later.weight)

    @cached_property
    def least_by_point(self) -> Array:
        """No more than 0, nor than any charge on the point."""
        least = np.minimum(self.left_out, 0.0)
        np.minimum.at(least, self.assign.indices, self.assign.data)
        return least

    @cached_property
    def constants(self) -> Array:
        """Terms that add up to `constant`. Where it only offsets the points' refunds, they cancel those exactly."""
        refunds = -self.least_by_point
        return refunds if self.constant and self.constant == math.fsum(refunds) else np.array([self.constant])

    @property
    def numbers(self) -> Array:
        return np.concatenate([self.open, self.assign.data, self.left_out, [self.constant, self.weight]])

    def shifted(self, units: Array, points: Array | None) -> Array:
        """The charges on these pairs (all points, if None), each less the least of its point."""
        block = self.assign[units].toarray() - self.least_by_point
        return block if points is None else block[:, points]

    def by_point(self) -> Array:
        """All that `shifted` gives, with a row per point, and a last column for being left out."""
        return np.column_stack([self.shifted(np.arange(len(self.open)), None).T, self.left_out - self.least_by_point])

    def terms(self, labels: Array, units: Array) -> Array:
        """All that a clustering pays beside the objective, to be added up."""
        served = np.flatnonzero(labels >= 0)
        on_pairs = self.assign[units[labels[served]], served] if len(served) else []
        return np.concatenate([self.constants, self.open[units], on_pairs, self.left_out[labels < 0]])
