"""Bounds for centres among candidates: Lagrangian trees, k-center covers, and the relaxations around them."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks
from polyopt.certificates.lagrangian import lagrangian_tree
from polyopt.certificates.patches import patches_bound
from polyopt.certificates.priced import priced_bound
from polyopt.certificates.replay import (
    ROUNDOFF,
    indices,
    lowered_sum,
    numbers,
    require,
    unknown,
    with_charges,
)
from polyopt.certificates.sweep import require_no_cover
from polyopt.certificates.version_one import ruled_tree
from polyopt.core.location import Location
from polyopt.core.objectives import FuzzyKMeans
from polyopt.core.shapes import Shapes
from polyopt.core.siting import Siting
from polyopt.problem import Problem

_SET_LIMIT = 200_000_000


def site_bound(problem: Problem, siting: Siting, proof: Any, goal: float) -> float:
    """A bound on the optimum of `siting`, whatever `proof` is: each wrapper relies on just that of its inner record.

    `siting` has the problem's objective but none of its further rules.
    """
    is_fuzzy, is_largest = isinstance(problem.criterion, FuzzyKMeans), problem.criterion.is_largest
    if proof is None:
        return 0.0
    if isinstance(proof, proofs.WithoutSizes):  # fewer rules leave more solutions
        return site_bound(problem, siting.without_sizes(), proof.proof, goal)
    if isinstance(proof, proofs.SpreadClients) and not is_fuzzy:
        clients = np.unique(indices(proof.clients, siting.n_clients))
        require(len(clients) > siting.most, "The record has too few clients for two to share a site.")
        parts = blocks(siting.n_sites, len(clients))
        return min(np.sort(siting.costs(siting.all_sites[part], clients))[:, 1].min() for part in parts)
    if isinstance(proof, proofs.NoCover) and is_largest:
        return _radius_bound(siting, proof)
    if isinstance(proof, proofs.ShareOfHard) and is_fuzzy:
        # Any k sites cost at least 1 / k of their hard cost. The hard problem drops the fixed sites.
        hard = replace(problem, objective="discrete-kmeans")
        return (
            site_bound(hard, siting, proof.proof, goal * siting.most * (1 + 1e-12)) / siting.most * (1 - 4 * ROUNDOFF)
        )
    if isinstance(proof, proofs.Enumerated) and is_fuzzy:
        return _least_fuzzy_cost(siting, problem.shapes.fixed)
    if isinstance(proof, proofs.FuzzyMultipliers) and is_fuzzy:
        return _fuzzy_bound(siting, problem.shapes.fixed, numbers(proof.multipliers, siting.n_clients))
    if isinstance(proof, proofs.Patches) and not (is_fuzzy or is_largest):
        return patches_bound(siting, proof)
    if not (is_fuzzy or is_largest):
        return lagrangian_tree(siting, proof, goal)
    raise unknown(proof)


def candidates_bound(problem: Problem, siting: Siting, proof: Any, goal: float) -> float:
    """The same for the whole problem, with its charges and its lift."""
    if isinstance(problem.criterion, FuzzyKMeans):
        return site_bound(problem, siting, proof, goal)
    is_sum = not problem.criterion.is_largest
    if isinstance(proof, proofs.Priced) and is_sum:
        return priced_bound(Location.of(siting, problem.shapes), proof, goal)
    if isinstance(proof, proofs.RadiusSteps) and not is_sum:
        return _stepped_bound(siting, problem.shapes, proof)
    return with_charges(problem, partial(_ruled_bound, problem, siting, proof), goal)


def _stepped_bound(siting: Siting, shapes: Shapes, proof: proofs.RadiusSteps) -> float:
    """A bound on the charges below one threshold also holds below all smaller ones."""
    thresholds, claims = proof.thresholds.tolist(), numbers(proof.bounds, len(proof.proofs)).tolist()
    is_ordered = len(thresholds) == len(claims) and thresholds[-1:] == [math.inf] and (np.diff(thresholds) > 0).all()
    require(is_ordered, "The record's radii do not rise to inf.")
    charges, least = 0.0, math.inf
    for step in reversed(range(len(claims))):
        if (inner := proof.proofs[step]) is not None:
            if not isinstance(inner, proofs.Priced):
                raise unknown(inner)
            location = Location.of(siting.within(thresholds[step]), shapes)
            charges = max(charges, priced_bound(location, inner, claims[step] * (1 - 4e-10)))
        if (radius := siting.least_cost_from(thresholds[step - 1] if step else 0.0)) < thresholds[step]:
            least = min(least, lowered_sum(shapes.weight * radius, charges))
    return least


def _ruled_bound(problem: Problem, siting: Siting, proof: Any, goal: float) -> float:
    """On the objective alone. Only the records named here know of the rules, and none nests in another."""
    shapes, is_sum = problem.shapes, not problem.criterion.is_largest
    fixed, left_out = shapes.fixed, shapes.most_left_out
    if isinstance(proof, proofs.NoCover) and isinstance(proof.tree, proofs.Priced) and not is_sum:
        require(not shapes.is_charged, "The record takes no notice of the charges.")
        guided, radius = _within(siting, float(proof.threshold))
        ruled_out = priced_bound(Location.of(guided, shapes), proof.tree, siting.n_clients + 0.5) > siting.n_clients
        require(ruled_out, "The tree does not rule out an assignment within the radius.")
        return radius
    if not shapes.beyond_sizes:
        return site_bound(problem, siting, proof, goal)
    if isinstance(proof, proofs.Tree) and is_sum:
        return ruled_tree(siting, shapes, proof, goal)
    if isinstance(proof, proofs.Patches) and is_sum and not left_out:
        return patches_bound(replace(siting, fixed=fixed), proof)
    if isinstance(proof, proofs.LeavingOut) and is_sum:
        # All other rules are dropped, and each set of multipliers pays the outliers' refund itself.
        return lagrangian_tree(siting.without_sizes(), proof.proof, goal, left_out)
    if not isinstance(proof, proofs.WithoutRules):
        raise unknown(proof)
    # Every solution gives one of a problem without rules that costs no more: its outliers open as free centres,
    # and its fixed sites, paid for here, cap the costs. The inner record assumes nothing else.
    siting, paid = siting.without_sizes(), 0.0
    if left_out:
        require(
            siting.own and not siting.opening.any(), "Outliers can count as centres only among their own candidates."
        )
        count = min(siting.most + left_out, siting.n_sites)
        siting = replace(siting, fewest=count, most=count)
    if proof.absorbed:
        siting, paid = _without_fixed(siting, fixed), lowered_sum(siting.opening[fixed])
    return lowered_sum(paid, site_bound(problem, siting, proof.proof, goal - paid + 4 * ROUNDOFF * goal))


def _without_fixed(siting: Siting, fixed: Array) -> Siting:
    """The choice of the other sites. A fixed one can stand in for any that is not needed, since it is free."""
    served, left = siting.costs(fixed).min(axis=0, initial=np.inf), siting.most - len(fixed)

    def costs(sites: Array, clients: Array | None) -> Array:
        block = siting.costs(sites, clients)
        return np.minimum(block if left else block + np.inf, served if clients is None else served[clients])

    opening = np.where(np.isin(siting.all_sites, fixed), 0.0, siting.opening)
    counts = max(siting.fewest - len(fixed), 1), max(left, 1)
    return replace(
        siting, compute=costs, table=None, opening=opening, fewest=counts[0], most=counts[1], own=False
    ).tabulated()


def _within(siting: Siting, threshold: float) -> tuple[Siting, float]:
    """Only the pairs below `threshold`, each at a cost under 1 and without opening costs; and the least other cost."""
    guided = siting.with_costs(lambda c: np.divide(c, threshold, out=np.full_like(c, np.inf), where=c < threshold) ** 4)
    return guided.tabulated(), siting.least_cost_from(threshold)


def _radius_bound(siting: Siting, proof: proofs.NoCover) -> float:
    """If these clients cannot all be served below the threshold, one of them pays their next cost or more."""
    clients, threshold = np.unique(indices(proof.clients, siting.n_clients)), float(proof.threshold)
    covers, radius = np.empty((siting.n_sites, len(clients)), np.bool_), math.inf
    for part in blocks(siting.n_sites, len(clients)):
        costs = siting.costs(siting.all_sites[part], clients)
        covers[part], radius = costs < threshold, min(radius, costs.min(where=~(costs < threshold), initial=np.inf))
    if not covers.any(axis=0).all():
        return radius
    if proof.sized:
        guided, radius = _within(siting, threshold)
        ruled_out = lagrangian_tree(guided, proof.tree, siting.n_clients + 0.5) > siting.n_clients
        require(ruled_out, "The tree does not rule out an assignment within the radius.")
        return radius
    # The order of the clients is part of the record, since the multipliers follow it.
    kept = covers[indices(proof.sites, siting.n_sites)]
    require(len(kept), "The record keeps no site.")
    missing = (~kept).astype(np.float32).T
    for part in blocks(siting.n_sites, len(kept)):
        require(
            ((covers[part] @ missing) == 0).any(axis=1).all(),
            "A site that was left out covers more than any that was kept.",
        )
    kept = kept[:, np.searchsorted(clients, proof.clients)]
    if isinstance(proof.tree, proofs.Swept):
        require(proof.tree.count >= siting.most, "The record rules out too few sites.")
        require_no_cover(sparse.csr_array(kept), proof.tree)
        return radius
    table = np.where(kept, 0.0, np.inf)
    count = lagrangian_tree(
        Siting.from_table(table, np.ones(len(kept)), 1, len(kept)), proof.tree, math.nextafter(siting.most, math.inf)
    )
    require(count > siting.most, "The tree does not show that a cover needs more than k sites.")
    return radius


def _fuzzy_bound(siting: Siting, fixed: Array, multipliers: Array) -> float:
    require((multipliers >= 0).all(), "A multiplier is negative.")
    values = np.empty(siting.n_sites)
    for part in blocks(siting.n_sites, siting.n_clients):
        costs = np.minimum(siting.costs(siting.all_sites[part]), 1e290)
        shares = np.divide(multipliers / 2, costs, out=np.ones_like(costs), where=costs > multipliers / 2)
        values[part] = (shares * (costs * shares - multipliers)).sum(axis=1) * (1 + (siting.n_clients + 16) * ROUNDOFF)
    return lowered_sum(multipliers, values[fixed], np.sort(np.delete(values, fixed))[: siting.most - len(fixed)])


def _least_fuzzy_cost(siting: Siting, fixed: Array) -> float:
    free, left = np.setdiff1d(siting.all_sites, fixed), siting.most - len(fixed)
    require(math.comb(len(free), left) <= _SET_LIMIT, "There are too many sets of centres to list.")
    table, least = 1 / np.clip(siting.costs(siting.all_sites), 1e-290, 1e290), math.inf
    if left == 0:
        least = (1 / table[fixed].sum(axis=0)).sum()
    for first in itertools.combinations(range(len(free) - 1), left - 1) if left else ():
        held = table[fixed].sum(axis=0) + table[free[list(first)]].sum(axis=0)
        least = min(least, (1 / (held + table[free[max(first, default=-1) + 1 :]])).sum(axis=1).min())
    return least * (1 - (siting.n_clients + siting.most + 8) * ROUNDOFF) - 1e-280
