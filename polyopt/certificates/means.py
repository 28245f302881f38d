"""Bounds on k-means: the relaxations and changes of coordinates around the trees."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.large_means import neighbours_bound, separated_bound
from polyopt.certificates.line import least_on_line
from polyopt.certificates.listing import least_by_enumeration
from polyopt.certificates.partition import partition_tree_bound
from polyopt.certificates.replay import ROUNDOFF, indices, lowered_sum, numbers, require, unknown, with_charges
from polyopt.certificates.semidefinite import pair_tree_bound
from polyopt.core.evaluation import groups_of
from polyopt.core.paired_points import PairedPoints, pairs_by_block
from polyopt.core.points import Points
from polyopt.core.ruled_points import RuledPoints
from polyopt.core.shapes import Shapes
from polyopt.problem import Problem


def ruled_means_bound(problem: Problem, points: Points, proof: Any, goal: float) -> float:
    """What `proof` shows under rules beyond sizes, with any charges."""
    shapes = problem.shapes
    if isinstance(proof, proofs.Enumerated):
        require(shapes.weight == 1, "The enumeration does not weigh the objective.")
        least = shapes.least_charge(problem.k) + problem.lift
        return least + least_by_enumeration(points, problem.coordinates, _order(proof, points.n), shapes, goal - least)
    if not (isinstance(proof, proofs.UnderRules) and isinstance(proof.proof, proofs.InAxes)):
        return with_charges(problem, partial(_objective_bound, points, problem.coordinates, shapes, proof), goal)
    ruled, inner = RuledPoints.of(points, shapes), proof.proof
    prices = numbers(proof.row_prices, ruled.constraints.n_rows)
    turned, stretch = _in_axes(ruled.points, inner)
    require((prices >= 0).all() and shapes.weight == 1, "A price has the wrong sign.")
    require(abs(stretch - 1) < 1e-11 and turned.rows.shape[1] <= 8, "The record's axes do not fit the data.")
    return partition_tree_bound(
        turned, inner.proof, goal * stretch, ruled.outliers, ruled.with_row_prices(prices)
    ) / max(stretch, 1.0)


def _objective_bound(points: Points, X: Array, shapes: Shapes, proof: Any, goal: float) -> float:
    """Only these records know of them, and none nests in another.

    `WithoutRules` bounds the problem with no shape but the sizes, in which each point that may be left out has
    become one more cluster. Such clusters fit no size bound, so the sizes go if there are any.
    """
    if isinstance(proof, proofs.UnderRules):
        return pair_tree_bound(PairedPoints.of(points, shapes), proof.proof, goal)
    if isinstance(proof, proofs.OnClients):
        paired = PairedPoints.of(points, shapes)
        require(len(paired.rows) and not paired.outliers, "A bound on all clients leaves no point out.")
        clients, within = paired.merged()
        if isinstance(proof.proof, proofs.Blocks):
            apart = paired.groups[paired.apart]
            return points.for_the_data(within + _blocks_bound(clients, clients.rows, proof.proof, apart))
        rest = (2 * goal - points.for_the_data(goal) if goal < math.inf else goal) - within
        return points.for_the_data(within + means_bound(clients, clients.rows, proof.proof, rest))
    if isinstance(proof, proofs.LeavingOut):
        # Dropping sizes, loads, pairs and rows only adds solutions. The outliers go down to the multipliers that they
        # take back, so the refund is in the units of the bound, whatever lies between.
        free = points.free(points.rows, points.weights)
        if isinstance(proof.proof, proofs.InAxes):
            turned, stretch = _in_axes(free, proof.proof)
            return partition_tree_bound(turned, proof.proof.proof, goal * stretch, shapes.most_left_out) / stretch
        return partition_tree_bound(free, proof.proof, goal, shapes.most_left_out)
    if not isinstance(proof, proofs.WithoutRules):
        raise unknown(proof)
    if shapes.most_left_out:
        ones = np.ones(min(points.k + shapes.most_left_out, points.n), np.int64)
        points = replace(points, lower=ones, upper=ones * points.n, sized=False)
    return means_bound(points, X, proof.proof, goal)


def _order(proof: proofs.Enumerated, n: int) -> Array:
    order = indices(proof.order, n, length=n)
    require(len(np.unique(order)) == n, "The record's order leaves a point out.")
    return order


def _in_axes(points: Points, proof: proofs.InAxes) -> tuple[Points, float]:
    """The turned points, and the most by which that multiplies any cost."""
    d = points.rows.shape[1]
    axes = numbers(proof.axes, d, d)
    stretch = np.linalg.norm(axes, 2) * (1 + 4 * d * ROUNDOFF)
    require(
        np.array_equal(proof.origin, points.origin) and 0.7 < stretch < 1.4, "The record's axes do not fit the data."
    )
    return replace(points, rows=np.ascontiguousarray(points.rows @ axes)), stretch**2


def _blocks_bound(points: Points, X: Array | None, proof: proofs.Blocks, apart: Array) -> float:
    """A clustering costs no less than its parts in the blocks, each with its own means.

    A part may have clusters of any size, so the sizes go. The pairs kept `apart` hold where a block has both points.
    """
    count, blocks = len(proof.proofs), indices(proof.blocks, len(proof.proofs), -1, length=points.n)
    shared, bounds = np.flatnonzero(blocks < 0), []
    shares = indices(proof.shares, 2**31, 1, length=count) if len(shared) else np.ones(count)
    shares, rivals = shares / shares.sum() * (1 - 4 * ROUNDOFF), pairs_by_block(apart, blocks, count)
    for own, share, pairs, inner in zip(groups_of(blocks, count), shares, rivals, proof.proofs):
        rows = np.sort(np.append(own, shared))
        part = points.free(points.rows[rows], points.weights[rows] * np.where(blocks[rows] < 0, share, 1.0))
        if len(pairs) and inner is not None and part.n > part.k and part.weights.all():
            paired = replace(PairedPoints.of(part), apart=np.searchsorted(rows, pairs))
            bounds.append(pair_tree_bound(paired, inner, math.inf))
        else:
            bounds.append(means_bound(part, X if X is None else X[rows], inner, math.inf))
    return lowered_sum(bounds)


def means_bound(points: Points, X: Array | None, proof: Any, goal: float) -> float:
    """A bound on the optimum of `points`, whatever `proof` is: each wrapper relies on just that of its inner record.

    `X` holds the same rows as they were given. It is None once they were turned, and so rounded.
    """
    n, d = points.rows.shape
    if proof is None or n <= points.k:
        return 0.0
    if isinstance(proof, proofs.WithoutSizes):  # fewer rules leave more solutions
        return means_bound(points.free(points.rows, points.weights), X, proof.proof, goal)
    if isinstance(proof, proofs.Blocks):
        return _blocks_bound(points, X, proof, np.empty((0, 2), np.int64))
    if isinstance(proof, proofs.Tree):
        if any(isinstance(evidence, proofs.MatrixMultipliers) for node in proof.nodes for evidence in node.evidence):
            return pair_tree_bound(PairedPoints.of(points), proof, goal)
        return partition_tree_bound(points, proof, goal)
    if isinstance(proof, proofs.Separated):
        return separated_bound(points, proof)
    if isinstance(proof, proofs.Neighbours):
        return neighbours_bound(points, proof)
    if isinstance(proof, proofs.Spectral):
        centred = points.rows - points.weights @ points.rows / (points.weights.sum() or 1.0)
        squares = np.linalg.svd(centred * np.sqrt(points.weights)[:, None], compute_uv=False) ** 2
        return points.for_the_data(squares[points.k - 1 :].sum() - 4 * (n + d) * ROUNDOFF * squares.sum())
    if X is None:  # the records above allow for the rounding of turned rows, and those below do not
        raise unknown(proof)
    if isinstance(proof, proofs.InAxes):  # a linear map multiplies every cost by at most its squared norm
        turned, stretch = _in_axes(points, proof)
        return means_bound(turned, None, proof.proof, goal * stretch * (1 + 1e-12)) / stretch
    if isinstance(proof, proofs.Merged):
        # Without sizes, equal points can share a cluster at no cost, and dropping a point never raises the optimum.
        groups = indices(proof.groups, n, -1, length=n)
        kept = np.flatnonzero(groups >= 0)
        names, firsts = np.unique(groups[kept], return_index=True)
        require(
            len(names) == groups.max() + 1 and (X[kept] == X[kept[firsts]][groups[kept]]).all(),
            "Unequal points were merged.",
        )
        merged = points.free(points.rows[kept[firsts]], np.bincount(groups[kept], points.weights[kept]))
        return means_bound(merged, X[kept[firsts]], proof.proof, goal * (1 + 2 * n * ROUNDOFF)) * (1 - n * ROUNDOFF)
    if isinstance(proof, proofs.Enumerated):
        return least_by_enumeration(points, X, _order(proof, n), None, goal)
    if isinstance(proof, proofs.OnLine):  # one column costs no more than all
        return least_on_line(points, X[:, int(indices(proof.column, d))], goal)
    if isinstance(proof, proofs.SpreadClients):
        rows = np.unique(indices(proof.clients, n))
        require(
            len(rows) == points.k + 1 and points.weights[rows].all(),
            "The record does not name k + 1 points, of which two must share a cluster.",
        )
        shares = squareform(1 / np.add.outer(1 / points.weights[rows], 1 / points.weights[rows]), checks=False)
        return float((shares * pdist(X[rows], "sqeuclidean")).min()) * (1 - (d + 16) * ROUNDOFF)
    raise unknown(proof)
