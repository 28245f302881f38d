"""The plan for single linkage: the lightest forest of k trees is a spanning tree less its k − 1 longest edges.

`solve` and the other public calls reach it through the objective.
"""

from functools import cached_property
from typing import Self

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.evaluation import groups_of
from polyopt.engine.plan import Plan, no_solution
from polyopt.engine.strategy import run
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation
from polyopt.linkage.spanning import Forest, components, spanning_forest
from polyopt.proofs import SpanningTree


class LinkagePlan(Plan):
    """An answer is the forest's first n − k edges."""

    def _spanning(self, rows: Array) -> Forest:
        clock = self.state.clock if len(rows) > 20_000 else Clock()  # small forests take no time to speak of
        if (forest := spanning_forest(self.problem.distances, rows, clock)) is None:
            raise no_solution(self.state)
        return forest

    @cached_property
    def _forest(self) -> Forest:
        return self._spanning(np.arange(self.problem.n_points))

    @property
    def _n_edges(self) -> int:
        return self.problem.n_points - (self.problem.k or 1)

    def with_k(self, k: int) -> Self:
        other = super().with_k(k)
        other._forest = self._forest
        return other

    def search_locally(self) -> None:
        run(self.state, "spanning tree", "cutting its longest edges is optimal", self._cut)

    def _cut(self) -> None:
        edges, lengths = self._forest
        if len(edges) < self._n_edges:
            self.state.raise_bound(np.inf, SpanningTree(edges))
        else:
            self.state.offer(lengths[: self._n_edges].sum(), edges[: self._n_edges])

    def prove(self) -> None:
        run(self.state, "spanning tree", "cutting its longest edges is optimal", self._cut_and_bound)

    def _cut_and_bound(self) -> None:
        self._cut()
        self.state.raise_bound(self.state.cost * (1 - 1e-14), SpanningTree(self._forest.edges))

    def search_quickly(self) -> None:
        self.prove()

    @cached_property
    def _labels(self) -> Array:
        return components(self.state.answer, self.problem.n_points)

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        return self._labels, None, None

    def cost(self, labels: Array, sites: Array | None) -> float:
        if self.state.answer is not None and labels is self._labels:
            return self.state.cost  # the edges' lengths come straight from the data
        forests = [(self._spanning(rows), len(rows)) for rows in groups_of(labels, labels.max() + 1)]
        return float(sum(forest.lengths.sum() if len(forest.edges) == size - 1 else np.inf for forest, size in forests))

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return labels, None

    def offer(self, labels: Array, sites: Array | None) -> None:
        """The optimum needs no start."""

    def formulation(self) -> Formulation:
        raise InputError(
            "objective='single-linkage' has no Pyomo model: a spanning tree solves it exactly. Call solve."
        )

    def why_infeasible(self) -> str:
        parts = self.problem.n_points - len(self._forest.edges)
        return (
            f"The forbidden (inf) pairs split the points into {parts} parts. Raise k from {self.problem.k} to {parts}."
        )
