"""The shapes that depend on more than which unit serves which point: clusters' names, and connected clusters.

No engine reads them. The plans in `territories` turn them into rows and charges on a problem without them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import Array


@dataclass(frozen=True, eq=False)
class Named:
    """Point i has moved unless its label is `current[i]`, or that is −1. Each move costs, and `most` are allowed."""

    current: Array
    cost: Array
    most: float

    def moved(self, labels: Array) -> Array:
        return (self.current >= 0) & (labels != self.current)

    def broken(self, labels: Array) -> list[str]:
        count = int(self.moved(labels).sum())
        return [f"{count} point(s) have moved, but max_moves is {self.most:.0f}"] * (count > self.most)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each cluster is one piece in the graph of these `pairs` of points."""

    pairs: Array
    n_points: int

    @cached_property
    def links(self) -> sparse.csr_array:
        ends = np.concatenate([self.pairs, self.pairs[:, ::-1]])
        return sparse.csr_array((np.ones(len(ends), np.bool_), tuple(ends.T)), shape=(self.n_points,) * 2)

    def pieces(self, labels: Array) -> Array:
        """A number per point, shared by those that a path within one label joins."""
        inside = self.pairs[labels[self.pairs[:, 0]] == labels[self.pairs[:, 1]]]
        links = sparse.csr_array((np.ones(len(inside), np.bool_), tuple(inside.T)), shape=(self.n_points,) * 2)
        return connected_components(links, directed=False)[1]

    def broken(self, labels: Array, names: Sequence[str]) -> list[str]:
        owners = labels[np.unique(self.pieces(labels), return_index=True)[1]]
        counts = np.bincount(owners[owners >= 0])
        return [
            f"cluster {names[at]} is in {counts[at]} pieces, but must be connected"
            for at in np.flatnonzero(counts > 1).tolist()
        ]


@dataclass(frozen=True)
class Shared:
    """Points may be shared among sites."""


Layout = Named | Graph | Shared


def names_by_overlap(labels: Array, today: Array, k: int, worth: Array | None = None) -> Array:
    """A distinct one of today's names for each cluster, so that the points that stay are worth the most."""
    from scipy.optimize import linear_sum_assignment

    old = (today >= 0) & (labels >= 0)
    shared = np.bincount(labels[old] * k + today[old], None if worth is None else worth[old], k * k)
    return linear_sum_assignment(shared.reshape(k, k), maximize=True)[1]
