"""The rules beyond sizes, in checked form, and the reasons that can be seen at once why they cannot be met."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.errors import InfeasibleError, InputError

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
    def checked(cls, problem: Any, n_units: int, per: str) -> "Rules":
        """From the keywords of a Problem."""
        n, has_bounds = problem.n_points, problem.load_min is not None or problem.load_max is not None
        if has_bounds != (problem.demand is not None):
            raise InputError("demand and the bounds load_min or load_max need each other. Give both, or neither.")
        lower = validation.as_amounts(0 if problem.load_min is None else problem.load_min, "load_min", n_units, per)
        upper = validation.as_limits(np.inf if problem.load_max is None else problem.load_max, "load_max", n_units, per)
        for unit in np.flatnonzero(lower > upper)[:1]:
            raise InfeasibleError(
                f"load_min is {lower[unit]:g} for {per} {unit}, above load_max, {upper[unit]:g}. Change one."
            )
        return cls(
            validation.as_amounts(problem.demand if has_bounds else 0, "demand", n, "point").copy(),
            lower.copy(),
            upper.copy(),
            validation.as_rows(problem.together, "together", n, pairs=True),
            validation.as_rows(problem.apart, "apart", n, pairs=True),
            validation.as_count(problem.outliers or 0, "outliers", 0),
            np.unique(validation.as_rows(problem.fixed, "fixed", problem.n_sites)),
        )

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

    def require_possible(self, k: int | None, size_max: Array) -> None:
        """Raise where totals, one point, or a chain of pairs already rule every clustering out."""
        if k is not None and len(self.fixed) > k:
            raise InfeasibleError(f"{len(self.fixed)} sites are fixed, but k is {k}, which counts them. Raise k.")
        count, total, ordered = k or len(self.load_max), self.demand.sum(), np.sort(self.demand)
        needed, room = ordered[: max(len(ordered) - self.outliers, 0)].sum(), np.sort(self.load_max)[-count:].sum()
        if needed > room * (1 + LOAD_TOLERANCE):
            raise InfeasibleError(
                f"The total demand to serve is {needed:.10g}, but {count} clusters within load_max hold {room:.10g}. "
                f"Raise load_max to at least {needed / count:.6g}, or add clusters."
            )
        if (least := np.sort(self.load_min)[: k or 1].sum()) * (1 - LOAD_TOLERANCE) > total:
            raise InfeasibleError(
                f"The total demand is {total:.10g}, but load_min asks for {least:.10g}. Lower it, or k."
            )
        sizes, loads = np.bincount(self.groups), np.bincount(self.groups, self.demand)
        too_large = (sizes > size_max.max()) | (loads > self.load_max.max() * (1 + LOAD_TOLERANCE))
        if sizes[too_large].sum() > self.outliers:
            rows = np.flatnonzero(self.groups == np.argmax(too_large))
            who = f"Row {rows[0]} has" if len(rows) == 1 else f"Rows {rows[:10].tolist()} must stay together. They have"
            raise InfeasibleError(
                f"{who} {len(rows)} point(s) and the demand {self.demand[rows].sum():g}, but the most in a cluster is "
                f"{size_max.max()} points and {self.load_max.max():g}. Raise size_max or load_max."
            )
        for first, second in self.apart[self.groups[self.apart[:, 0]] == self.groups[self.apart[:, 1]]].tolist():
            if sizes[self.groups[first]] > self.outliers:
                before, chain = breadth_first_order(self._links, second, directed=False)[1], [first]
                while chain[-1] != second:
                    chain.append(int(before[chain[-1]]))
                raise InfeasibleError(
                    f"Rows {first} and {second} must be apart, but together joins them: "
                    f"{' with '.join(map(str, chain))}. "
                    "Drop one of these pairs."
                )
