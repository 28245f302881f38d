"""The rules beyond sizes, in checked form, and the reasons that can be seen at once why they cannot be met."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import Array

# A load may miss its bound by this share, since sums of decimal fractions are not exact.
LOAD_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Rules:
    """Load bounds are per cluster for k-means, and per candidate otherwise. Pairs are rows of two points."""

    demand: Array
    load_min: Array
    load_max: Array
    together: Array
    apart: Array
    outliers: int
    fixed: Array

    @classmethod
    def of(cls, shapes: Any) -> "Rules":
        n, m = shapes.n_points, shapes.n_units
        loads = [(each.amounts, each.least, each.most) for each in shapes.loads]
        first = loads[0] if loads else (np.zeros(n), np.zeros(m), np.full(m, np.inf))
        return cls(first[0], first[1], first[2], shapes.together, shapes.apart, shapes.most_left_out, shapes.fixed)

    @cached_property
    def has_loads(self) -> bool:
        return bool(self.load_min.any() or self.load_max.min() < self.demand.sum())

    @property
    def has_pairs(self) -> bool:
        return len(self.together) + len(self.apart) > 0

    def __bool__(self) -> bool:
        return self.has_loads or self.has_pairs or self.outliers > 0 or len(self.fixed) > 0

    @cached_property
    def _links(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.together)), tuple(self.together.T)), shape=(len(self.demand),) * 2)

    @cached_property
    def groups(self) -> Array:
        """A number per point, which the points that must stay together share."""
        return connected_components(self._links, directed=False)[1].astype(np.int64)

    def load_misses(self, loads: Array, units: Array) -> Array:
        """How far each load is outside the bounds of its cluster or candidate."""
        low, high = self.load_min[units] * (1 - LOAD_TOLERANCE), self.load_max[units] * (1 + LOAD_TOLERANCE)
        return np.maximum(np.maximum(low - loads, loads - high), 0.0)
