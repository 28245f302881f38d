"""Edges of the assignment polytope, of which the partition polytope is a projection.

`PartitionPolytope` calls it.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import SolverError
from polyopt.formulations.assignment import assignment_polytope
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Solver


class SmallestFace:
    """The smallest face that holds two clusterings: every constraint that is tight at both stays tight."""

    def __init__(self, labels: Array, other: Array, lower: Array, upper: Array) -> None:
        self._labels, self._other, self._k = labels, other, len(lower)
        sizes, other_sizes = (np.bincount(each, minlength=self._k) for each in (labels, other))
        self._at_lower, self._at_upper = ((sizes == bound) & (other_sizes == bound) for bound in (lower, upper))
        self._bounds = np.where(self._at_upper, upper, lower), np.where(self._at_lower, lower, upper)
        self._moved = np.flatnonzero(labels != other)
        self._used = (labels[:, None] == np.arange(self._k)) | (other[:, None] == np.arange(self._k))

    def costs(self) -> Array:
        """Costs, points by clusters, under which exactly this face is best."""
        return 1.0 * ~self._used + self._at_lower - 1.0 * self._at_upper

    def formulation(self) -> Formulation:
        """An LP over the face whose optimum is 0 for an edge, and otherwise negative at a third clustering.

        Its costs are generic, but add up to 0 over the moved points, so both clusterings cost 0.
        """
        costs = np.where(self._used, 0.0, np.inf)
        pulls = np.random.default_rng(0).normal(size=len(self._moved))
        costs[self._moved, self._other[self._moved]] = pulls - pulls.sum() / max(len(pulls), 1)
        return replace(assignment_polytope(costs, *self._bounds), name="assignment_adjacency")

    def third_clustering(self, clock: Clock) -> Array | None:
        """Another vertex of the face, or None for an edge. The LP is checked against the face's dimension."""
        formulation = self.formulation()
        solution = Solver(formulation.program(), clock, 1.0, solver="simplex").solve()
        pairs = formulation.variables[0].index
        assert pairs is not None
        third = pairs[solution.values > 0.5, 1] if solution.found and solution.cost < -1e-9 else None
        if (
            not solution.found
            or (third is None) != (self._dimension() <= 1)
            or not (third is None or self._holds(third))
        ):
            raise SolverError("The adjacency LP's answer failed its check. This is a bug in polyopt; please report it.")
        return third

    def _holds(self, labels: Array) -> bool:
        sizes, (lower, upper) = np.bincount(labels, minlength=self._k), self._bounds
        is_new = (labels != self._labels).any() and (labels != self._other).any()
        return len(labels) == len(self._labels) and is_new and bool(((lower <= sizes) & (sizes <= upper)).all())

    def _dimension(self) -> int:
        """The number of independent cycles in the difference graph, with a hub joined to the loose clusters."""
        loose = np.flatnonzero(~self._at_lower & ~self._at_upper)
        ends = np.append(self._labels[self._moved], loose), np.append(self._other[self._moved], 0 * loose + self._k)
        graph = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(self._k + 1,) * 2)
        return len(ends[0]) - (self._k + 1) + connected_components(graph, directed=False)[0]
