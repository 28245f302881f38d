"""The bounds of maximal coverage and set cover: the reductions are confirmed, and each part's tree is replayed."""

import math

import numpy as np
from scipy import sparse

from polyopt import proofs
from polyopt._runtime.kernels import Array, all_whole, blocks
from polyopt.certificates.lagrangian import lagrangian_tree
from polyopt.certificates.replay import indices, lowered_sum, numbers, require, unknown
from polyopt.certificates.sweep import require_no_cover
from polyopt.core import cover
from polyopt.core.objectives import Covering
from polyopt.core.siting import Siting
from polyopt.problem import Problem


def covering_bound(problem: Problem, proof: proofs.Covering) -> float:
    """It drops all rules but the fixed sites, and a service level that lets a set cover leave points out."""
    goal, (m, n), fixed = problem.criterion, (problem.n_sites, problem.n_points), problem.shapes.fixed
    if not isinstance(goal, Covering) or problem.is_edited:
        raise unknown(proof)
    opening = np.zeros(m) if problem.opening_cost is None else problem.opening_cost
    if proof.count < 0:
        return lowered_sum(opening[fixed])
    site_of, client_of = indices(proof.site_of, m, length=m), indices(proof.client_of, n, -1, length=n)
    covers, sites, counted = cover.within(problem), np.unique(site_of), np.flatnonzero(client_of >= 0)
    require(not covers[fixed].sum(axis=0)[counted].any(), "The record counts a point that a fixed site covers.")
    needs_all = goal.pays_to_open and not problem.shapes.most_left_out
    clients, merged = np.unique(client_of[counted], return_inverse=True)
    require((client_of[clients] == clients).all(), "A point stands for others, but not for itself.")
    by_client = covers.T.tocsr()
    by_site = by_client[clients if needs_all else counted].T.tocsr()
    require(_are_subsets(by_site, np.arange(m), site_of), "A site that was left out covers more than its stand-in.")
    small, claims = covers[sites][:, clients], numbers(proof.bounds, len(proof.trees))
    if needs_all:
        is_used = np.diff(by_site.indptr) > 0
        require((opening[site_of] <= opening)[is_used].all(), "A site that was left out is cheaper than its stand-in.")
        return lowered_sum(opening[fixed], _sum_of_parts(small, opening[sites], proof, claims))
    by_kept = covers[sites].T.tocsr()
    require(_are_subsets(by_kept, counted, client_of[counted]), "A merged point has a site that its stand-in lacks.")
    require(len(claims) == 1 and len(clients), "The record has no tree for the uncovered weight.")
    weights = np.bincount(merged, None if problem.weights is None else problem.weights[counted]).astype(np.float64)
    if not all_whole(weights):
        weights *= 1 - 2e-16 * np.bincount(merged)
    if isinstance(tree := proof.trees[0], proofs.Swept):
        require(tree.count >= proof.count, "The record rules out too few sites.")
        require_no_cover(small, tree, weights)
        left = math.floor(tree.uncovered) + 1.0 if all_whole(weights) else tree.uncovered
    else:
        left = _tree_bound(cover.most_covered(small, weights, proof.count), tree, claims[0], all_whole(weights))
    if not goal.pays_to_open:
        require(proof.count + len(fixed) >= (problem.k or m), "The record opens too few sites.")
        return left
    require(left > goal.may_be_left(problem), "The tree does not show that so many sites leave too much uncovered.")
    return lowered_sum(opening[fixed], np.sort(np.delete(opening, fixed))[: proof.count + 1])


def _are_subsets(matrix: sparse.csr_array, rows: Array, others: Array) -> bool:
    rows, others = rows[rows != others], others[rows != others]
    for part in blocks(len(rows), 1 + matrix.nnz // matrix.shape[0]):
        if (own := matrix[rows[part]]).multiply(matrix[others[part]]).nnz < own.nnz:
            return False
    return True


def _sum_of_parts(covers: sparse.csr_array, opening: Array, proof: proofs.Covering, claims: Array) -> Array:
    if not len(claims):
        return claims
    part_of, entries = indices(proof.part_of, len(claims), length=len(opening)), covers.tocoo()
    of_client, bounds = np.full(covers.shape[1], -1), np.zeros(len(claims))
    of_client[entries.col] = part_of[entries.row]
    require((of_client[entries.col] == part_of[entries.row]).all(), "Two parts of the record share a point.")
    for part, (tree, claim) in enumerate(zip(proof.trees, claims)):
        sites, clients = np.flatnonzero(part_of == part), np.flatnonzero(of_client == part)
        require(len(sites) and len(clients), "A part of the record is empty.")
        own, costs = covers[sites][:, clients], opening[sites]
        if isinstance(tree, proofs.Swept):
            require_no_cover(own, tree)
            bounds[part] = max(tree.count + 1, 0) * costs.min()
        else:
            bounds[part] = _tree_bound(cover.cheapest_cover(own, costs), tree, claim, all_whole(costs))
    return bounds


def _tree_bound(siting: Siting, tree: proofs.Tree | None, claim: float, is_whole: bool) -> float:
    if tree is None:
        return 0.0
    if not is_whole or claim >= 2**52:
        return lagrangian_tree(siting, tree, claim * (1 - 4e-10))
    bound = lagrangian_tree(siting, tree, math.nextafter(math.ceil(claim) - 1, math.inf))
    return math.ceil(bound) if math.isfinite(bound) else bound
