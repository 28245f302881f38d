"""What all checkers share: refusing a record, and walking a branching tree."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt.kernels import EPSILON, Array

ROUNDOFF = EPSILON / 2


class Rejected(Exception):
    """The record does not prove the claim. It never leaves `verify`."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Rejected(reason)


def unknown(proof: Any) -> Rejected:
    if isinstance(proof, proofs.Unrecorded):
        return Rejected(f"The bound cannot be replayed. {proof.reason}")
    return Rejected(f"A record of the kind {type(proof).__name__} cannot be replayed for this problem.")


def indices(values: Any, limit: int, least: int = 0) -> Array:
    array = np.asarray(values)
    require(
        array.dtype.kind in "iu" and ((least <= array) & (array < limit)).all(),
        "The record names a row that does not exist.",
    )
    return array.astype(np.int64)


def numbers(values: Any, *shape: int) -> Array:
    array = np.asarray(values, dtype=np.float64)
    require(
        array.shape == shape and (np.abs(array) < 1e280).all(), "The record has multipliers of the wrong shape or size."
    )
    return array


def lowered_sum(*terms: Any) -> float:
    """A sum that is no higher than the true one, though each term may be off by a rounding."""
    values = np.concatenate([np.ravel(term) for term in terms])
    if np.isinf(values).any():
        return math.inf if values.min() > -math.inf else -math.inf
    return math.fsum(values.tolist()) - 3 * ROUNDOFF * float(np.abs(values).sum())


def _cover_their_parent(decisions: list[Any], most: int) -> bool:
    if len(decisions) != 2:
        return decisions == [None]
    first, second = decisions
    if type(first) is not type(second):
        return False
    if isinstance(first, proofs.SiteDecision):
        return first.is_open is False and second == replace(first, is_open=True)
    if isinstance(first, proofs.PairDecision):
        return first.together is False and second == replace(first, together=True)
    names = ("sites",) if isinstance(first, proofs.RegionDecision) else ("kind", "low", "high")
    same = all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)
    whole = all(isinstance(count, int | np.integer) for side in decisions for count in (side.fewest, side.most))
    return same and whole and first.fewest <= 0 and second.fewest <= first.most + 1 and second.most >= most


def tree_bound(
    tree: Any, root: Any, visit: Callable[[Any, proofs.TreeNode], tuple[float, float, Any]], most: int, goal: float
) -> float:
    """The least bound over the leaves and over all that was cut away. Nodes that reach `goal` end their branch.

    `visit(parent's state, node)` gives the node's bound, the bound on what it cuts away, and its state.
    No more than `most` centres can be counted in a region.
    """
    if not isinstance(tree, proofs.Tree):
        raise unknown(tree)
    require(tree.nodes and tree.nodes[0].decision is None, "The tree has no root.")
    children: list[list[int]] = [[] for _ in tree.nodes]
    for index, node in enumerate(tree.nodes[1:], 1):
        children[int(indices(node.parent, index))].append(index)
    least, waiting = math.inf, [(0, root, 0.0)]
    while waiting:
        index, state, inherited = waiting.pop()
        bound, cut_away, state = visit(state, tree.nodes[index])
        require(not math.isnan(bound + min(cut_away, 0.0)), "The record gives no number.")
        bound, least = max(bound, inherited), min(least, max(cut_away, inherited))
        if bound >= goal or not children[index]:
            least = min(least, bound)
            continue
        decisions = [tree.nodes[child].decision for child in children[index]]
        require(_cover_their_parent(decisions, most), f"The branches below node {index} do not cover all cases.")
        waiting += [(child, state, bound) for child in children[index]]
    return least


def outliers_refund(proof: proofs.LeavingOut, count: int, n_points: int) -> float:
    """The most that `count` points can take back of the record's only multipliers."""
    (root,) = (proof.proof.proof if isinstance(proof.proof, proofs.InAxes) else proof.proof).nodes
    (evidence,) = root.evidence
    require(
        isinstance(evidence, proofs.CentreMultipliers | proofs.SiteMultipliers), "Only multipliers leave points out."
    )
    return -lowered_sum(np.sort(-np.maximum(numbers(evidence.multipliers, n_points), 0))[:count])
