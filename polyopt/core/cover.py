"""Which sites cover which points, and the two covering problems as sitings, for their solvers and their checker."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.pieces import as_matrix
from polyopt.core.siting import Siting

if TYPE_CHECKING:
    from polyopt.problem import Problem


def within(problem: "Problem", radius: float = np.inf) -> sparse.csr_array:
    """A Boolean matrix with a row per candidate: the points that it may serve, and that are within `radius`."""
    pieces = problem.distances.pairs(np.arange(problem.n_sites), np.full(problem.n_points, radius))
    return as_matrix((piece._replace(value=np.ones(len(piece.value), np.bool_)) for piece in pieces), problem.n_points)


def cheapest_cover(covers: sparse.csr_array, opening: Array) -> Siting:
    """Every client needs one of its sites, which serves it for nothing."""
    free = sparse.csr_array((np.zeros(covers.nnz), covers.indices, covers.indptr), covers.shape)
    return Siting.from_sparse(free, opening, 1, len(opening))


def most_covered(covers: sparse.csr_array, weights: Array, count: int) -> Siting:
    """`count` sites open. One more, the last, is always open and serves any client at its weight."""
    (m, n), count = covers.shape, min(count, covers.shape[0]) + 1
    clients, starts = np.append(covers.indices, np.arange(n)), np.append(covers.indptr, covers.nnz + n)
    costs = sparse.csr_array((np.append(np.zeros(covers.nnz), weights), clients, starts), (m + 1, n))
    return replace(Siting.from_sparse(costs, np.zeros(m + 1), count, count), fixed=np.array([m]))
