"""Bounds on k-means: the relaxations and changes of coordinates around the trees."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from polyopt import proofs
from polyopt.certificates.listing import least_by_enumeration, least_on_line
from polyopt.certificates.partition import partition_tree_bound
from polyopt.certificates.replay import ROUNDOFF, indices, lowered_sum, numbers, outliers_refund, require, unknown
from polyopt.certificates.semidefinite import pair_tree_bound
from polyopt.evaluation import groups_of
from polyopt.kernels import Array
from polyopt.points import Points
from polyopt.rules import Rules


def ruled_means_bound(points: Points, X: Array, rules: Rules, proof: Any, goal: float) -> float:
    if isinstance(proof, proofs.Enumerated):
        return least_by_enumeration(points, X, _order(proof, points.n), rules, goal)
    if isinstance(proof, proofs.LeavingOut):
        refund = outliers_refund(proof, rules.outliers, points.n)
        return lowered_sum(
            means_bound(points.free(points.rows, points.weights), X, proof.proof, goal + refund), -refund
        )
    if not isinstance(proof, proofs.WithoutRules):
        raise unknown(proof)
    if rules.outliers:
        ones = np.ones(min(points.k + rules.outliers, points.n), np.int64)
        points = replace(points, lower=ones, upper=ones * points.n, sized=False)
    return means_bound(points, X, proof.proof, goal)


def _order(proof: proofs.Enumerated, n: int) -> Array:
    order = indices(proof.order, n)
    require(len(order) == len(np.unique(order)) == n, "The record's order leaves a point out.")
    return order


def means_bound(points: Points, X: Array, proof: Any, goal: float) -> float:
    """What `proof` shows for `points`. `X` holds the same rows before any shift."""
    n, d = points.rows.shape
    if proof is None or n <= points.k:
        return 0.0
    if isinstance(proof, proofs.WithoutSizes):
        return means_bound(points.free(points.rows, points.weights), X, proof.proof, goal)
    if isinstance(proof, proofs.Merged):
        groups = indices(proof.groups, n, -1).reshape(n)
        kept = np.flatnonzero(groups >= 0)
        names, firsts = np.unique(groups[kept], return_index=True)
        require(
            len(names) == groups.max() + 1 and (X[kept] == X[kept[firsts]][groups[kept]]).all(),
            "Unequal points were merged.",
        )
        merged = points.free(points.rows[kept[firsts]], np.bincount(groups[kept], points.weights[kept]))
        return means_bound(merged, X[kept[firsts]], proof.proof, goal * (1 + 2 * n * ROUNDOFF)) * (1 - n * ROUNDOFF)
    if isinstance(proof, proofs.Blocks):
        parts = groups_of(indices(proof.blocks, len(proof.proofs)).reshape(n), len(proof.proofs))
        bounds = [
            means_bound(points.free(points.rows[rows], points.weights[rows]), X[rows], inner, math.inf)
            for rows, inner in zip(parts, proof.proofs)
        ]
        return lowered_sum(bounds)
    if isinstance(proof, proofs.InAxes):
        axes = numbers(proof.axes, d, d)
        stretch = np.linalg.norm(axes, 2) ** 2 * (1 + 8 * d * ROUNDOFF)
        require(
            np.array_equal(proof.origin, points.origin) and 0.5 < stretch < 2, "The record's axes do not fit the data."
        )
        turned = replace(points, rows=np.ascontiguousarray(points.rows @ axes))
        return means_bound(turned, turned.rows, proof.proof, goal * stretch * (1 + 1e-12)) / stretch
    if isinstance(proof, proofs.Tree):
        by_pairs = any(
            isinstance(evidence, proofs.MatrixMultipliers) for node in proof.nodes for evidence in node.evidence
        )
        return (pair_tree_bound if by_pairs else partition_tree_bound)(points, proof, goal)
    if isinstance(proof, proofs.Enumerated):
        return least_by_enumeration(points, X, _order(proof, n), None, goal)
    if isinstance(proof, proofs.OnLine):
        return least_on_line(points, X[:, int(indices(proof.column, d))])
    if isinstance(proof, proofs.Spectral):
        centred = points.rows - points.weights @ points.rows / (points.weights.sum() or 1.0)
        squares = np.linalg.svd(centred * np.sqrt(points.weights)[:, None], compute_uv=False) ** 2
        return points.for_the_data(squares[points.k - 1 :].sum() - 4 * (n + d) * ROUNDOFF * squares.sum())
    if isinstance(proof, proofs.SpreadClients):
        rows = np.unique(indices(proof.clients, n))
        require(
            len(rows) > points.k and points.weights[rows].all(),
            "The record has too few points for two to share a cluster.",
        )
        shares = squareform(1 / np.add.outer(1 / points.weights[rows], 1 / points.weights[rows]), checks=False)
        return float((shares * pdist(X[rows], "sqeuclidean")).min()) * (1 - (d + 16) * ROUNDOFF)
    raise unknown(proof)
