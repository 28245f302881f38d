"""What all checkers share: refusing a record, and walking a branching tree."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import EPSILON, Array
from polyopt.problem import Problem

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


def indices(values: Any, limit: int, least: int = 0, length: int | None = None) -> Array:
    array = np.asarray(values)
    require(
        (array.dtype.kind in "iu" or not array.size) and ((least <= array) & (array < limit)).all(),
        "The record names a row that does not exist.",
    )
    require(length is None or array.shape == (length,), "The record has too many or too few rows.")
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
    if first is None or type(first) is not type(second):
        return False
    if isinstance(first, proofs.SiteDecision):
        return first.is_open is False and second == replace(first, is_open=True)
    if isinstance(first, proofs.PairDecision):
        return first.together is False and second == replace(first, together=True)
    if isinstance(first, proofs.AssignmentDecision):
        return first.is_served is False and second == replace(first, is_served=True)
    if isinstance(first, proofs.VariableDecision):
        return first.is_above is False and second == replace(first, is_above=True)
    names = ("sites",) if isinstance(first, proofs.RegionDecision) else ("kind", "low", "high")
    same = all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)
    return same and first.fewest <= 0 and second.fewest <= first.most + 1 and second.most >= most


class Grammar(NamedTuple):
    """The records that one kind of tree may hold, and how many centres a region can count at most."""

    decisions: tuple[type, ...]
    evidence: tuple[type, ...]
    most: int


def tree_bound(
    tree: Any,
    root: Any,
    visit: Callable[[Any, proofs.TreeNode], tuple[float, float, Any]],
    grammar: Grammar,
    goal: float,
) -> float:
    """The least bound over the leaves and over all that was cut away. Nodes that reach `goal` end their branch.

    `visit(parent's state, node)` gives the node's bound, the bound on what it cuts away, and its state.
    """
    if not isinstance(tree, proofs.Tree):
        raise unknown(tree)
    require(tree.nodes and tree.nodes[0].decision is None, "The tree has no root.")
    for node in tree.nodes:
        if not (node.decision is None or isinstance(node.decision, grammar.decisions)):
            raise unknown(node.decision)
        for evidence in node.evidence:
            if not isinstance(evidence, (*grammar.evidence, proofs.Unrecorded)):
                raise unknown(evidence)
    children: list[list[int]] = [[] for _ in tree.nodes]
    for index, node in enumerate(tree.nodes[1:], 1):
        children[int(indices(node.parent, index))].append(index)
    least, waiting = math.inf, [(0, root, 0.0)]
    while waiting:
        index, state, inherited = waiting.pop()
        node = tree.nodes[index]
        missing = [part for part in node.evidence if isinstance(part, proofs.Unrecorded)]
        recorded = tuple(part for part in node.evidence if part not in missing)
        bound, cut_away, state = visit(state, replace(node, evidence=recorded) if missing else node)
        if missing and max(bound, inherited) < goal:
            raise unknown(missing[0])
        require(not math.isnan(bound + min(cut_away, 0.0)), "The record gives no number.")
        bound, least = max(bound, inherited), min(least, max(cut_away, inherited))
        if bound >= goal or not children[index]:
            least = min(least, bound)
            continue
        decisions = [tree.nodes[child].decision for child in children[index]]
        require(
            _cover_their_parent(decisions, grammar.most), f"The branches below node {index} do not cover all cases."
        )
        waiting += [(child, state, bound) for child in children[index]]
    return least


def taken_back(multipliers: Array, outliers: int) -> Array:
    """Terms to add to Σ λ when up to this many points need no cluster: the largest multipliers, negated."""
    return np.sort(-np.maximum(multipliers, 0))[:outliers]


def with_charges(problem: Problem, objective_bound: Callable[[float], float], goal: float) -> float:
    """From a bound on the objective for a goal, to one on the lifted cost. Every solution pays the least charges."""
    if not problem.shapes.is_charged:
        return objective_bound(goal)
    weight, least = problem.shapes.weight, problem.shapes.least_charge(problem.k) + problem.lift
    if not weight or goal <= least:
        return least
    return lowered_sum(weight * objective_bound((goal - least) / weight * (1 + 1e-13)), least)
