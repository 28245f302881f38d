"""The tree of Lagrangian bounds over candidates with size bounds and fixed sites, replayed for `certificates.sites`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks
from polyopt.certificates.regions import best_choice, kinds_of, with_region
from polyopt.certificates.replay import (
    ROUNDOFF,
    Grammar,
    indices,
    lowered_sum,
    numbers,
    require,
    taken_back,
    tree_bound,
)
from polyopt.core.siting import Siting

# From a site and its clients' reduced costs, to another bound on their least sum.
LeastSum = Callable[[int, Array], float]


def _site_values(siting: Siting, least_sum: LeastSum | None, sites: Array, multipliers: Array) -> Array:
    """ρ_j = f_j + the least Σ (c_ij − λ_i) over the sets that site j may serve, rounded down."""
    n, values = siting.n_clients, np.empty(len(sites))
    if siting.is_indexed and not siting.sized and least_sum is None and (multipliers >= 0).all():
        for position, lengths, clients, costs in siting.pairs(sites, multipliers):  # no other pair adds anything
            terms, opening = np.minimum(costs - multipliers[clients], 0.0), siting.opening[sites[position]]
            totals = np.add.reduceat(np.append(terms, 0.0), np.cumsum(lengths) - lengths) * (lengths > 0)
            values[position] = opening + totals - (n + 8) * ROUNDOFF * (opening - totals)
        return values
    for part in blocks(len(sites), n):
        some, costs = sites[part], siting.costs(sites[part])
        reduced, rows = costs - multipliers, np.flatnonzero(siting.own & (some < n))
        own = np.zeros(len(some))
        own[rows], reduced[rows, some[rows]] = reduced[rows, some[rows]], np.inf
        if siting.sized:
            ordered, taken = np.sort(reduced), np.isin(np.arange(len(some)), rows)
            fewest, most = siting.size_min[some] - taken, siting.size_max[some] - taken
            terms = np.where(np.arange(n) < np.clip((ordered < 0).sum(axis=1), fewest, most)[:, None], ordered, 0.0)
            terms[most < np.maximum(fewest, 0)] = np.inf
        else:
            terms = np.minimum(reduced, 0.0)
        size = np.abs(terms).sum(axis=1, where=terms < np.inf) + np.abs(own) + siting.opening[some]
        values[part] = siting.opening[some] + own + terms.sum(axis=1) - (n + 8) * ROUNDOFF * size
        if least_sum is not None:
            for row, site in enumerate(some):
                other = siting.opening[site] + own[row] + least_sum(site, reduced[row])
                values[part.start + row] = max(values[part.start + row], other - 4 * ROUNDOFF * size[row])
    return values


def lagrangian_tree(
    siting: Siting, tree: Any, goal: float, outliers: int = 0, least_sum: LeastSum | None = None
) -> float:
    """With `outliers`, that many clients need no site."""

    def worth(evidence: proofs.SiteMultipliers, sites: Array) -> tuple[Array, float]:
        multipliers = numbers(evidence.multipliers, siting.n_clients)
        return _site_values(siting, least_sum, sites, multipliers), lowered_sum(
            multipliers, taken_back(multipliers, outliers)
        )

    counts = siting.n_sites, siting.fewest, siting.most
    return tree_over_sites(tree, counts, siting.fixed, (proofs.SiteMultipliers, worth), goal)


def tree_over_sites(
    tree: Any, counts: tuple[int, int, int], fixed: Array, evidence_kind: tuple[type, Callable], goal: float
) -> float:
    """`counts` are all sites and the fewest and most that open.

    A function gives some sites' values and the constant.
    """
    (m, fewest, most), (kind, worth), all_sites = counts, evidence_kind, np.arange(counts[0])

    def visit(parent: tuple[Array, list], node: proofs.TreeNode) -> tuple[float, float, Any]:
        state, regions, decision = parent[0].copy(), parent[1], node.decision
        if isinstance(decision, proofs.SiteDecision):
            site, side = int(indices(decision.site, m)), 1 if decision.is_open else -1
            if state[site] == -side:
                return math.inf, math.inf, None
            state[site] = side
        elif decision is not None:
            regions = with_region(regions, decision, m)
        bound, cut_away = 0.0, math.inf
        for evidence in node.evidence:
            if bound >= goal:
                break
            values = np.full(m, np.inf)
            values[state >= 0], offered = worth(evidence, np.flatnonzero(state >= 0))
            require(not np.isnan(values).any() and values.min() > -math.inf, "The record gives no number.")
            bound = max(bound, lowered_sum(offered, best_choice(values, state, regions)))
            # Among sites in the same regions, the one that is cheapest to flip speaks for all.
            kinds = kinds_of(regions, m)
            before = state.copy()
            for sites, side in ((indices(evidence.closed, m), -1), (indices(evidence.opened, m), 1)):
                sites = sites[np.argsort(-side * values[sites], kind="stable")]
                require((state[sites] == 0).all(), "The record decides a site twice.")
                for site in sites[np.unique(kinds[sites], return_index=True)[1]]:
                    flipped = np.where(all_sites == site, -side, before)
                    cut_away = min(cut_away, max(bound, lowered_sum(offered, best_choice(values, flipped, regions))))
                state[sites] = side
        return bound, cut_away, (state, regions)

    root = 1 * np.isin(all_sites, fixed), [(all_sites, fewest, most)]
    grammar = Grammar((proofs.SiteDecision, proofs.RegionDecision), (kind,), most)
    return tree_bound(tree, root, visit, grammar, goal)
