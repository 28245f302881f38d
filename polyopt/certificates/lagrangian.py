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
from polyopt.core.shapes import Resource
from polyopt.core.siting import Siting


def _site_values(siting: Siting, load: Resource | None, sites: Array, multipliers: Array) -> Array:
    """ρ_j = f_j + the least Σ (c_ij − λ_i) over the sets that site j may serve, rounded down."""
    n, values = siting.n_clients, np.empty(len(sites))
    if siting.is_indexed and not siting.sized and load is None and (multipliers >= 0).all():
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
        if load is not None:
            for row, site in enumerate(some[some < len(load.least)]):  # the outliers' site has no load
                by_load = siting.opening[site] + own[row] + _least_load(siting, load, site, reduced[row])
                values[part.start + row] = max(values[part.start + row], by_load - 4 * ROUNDOFF * size[row])
    return values


def _least_load(siting: Siting, load: Resource, site: int, reduced: Array) -> float:
    """A bound under the load limits: exact for small whole demands, else with a price on load."""
    demand = load.amounts
    base = demand[site] if siting.own and site < len(demand) else 0.0
    least, most = load.lower[site] - base, load.upper[site] - base
    usable = (reduced < (np.inf if least > 0 else 0)) & (demand <= most)
    values, weights = reduced[usable], demand[usable]
    if most < 0 or weights.sum() * (1 + 1e-12) < least:
        return math.inf
    best = lowered_sum(np.minimum(values, 0.0))
    if least <= 0 and len(values) * min(most, 1e9) <= 20_000 and most < 20_001 and (weights % 1 == 0).all():
        table = np.zeros(int(most) + 1)
        for value, weight in zip(values, weights.astype(int)):
            table[weight:] = np.minimum(table[weight:], table[: len(table) - weight] + value)
        return table[-1] + (len(values) + 4) * ROUNDOFF * best
    prices = -values[weights > 0] / weights[weights > 0]
    order = np.argsort(-prices)
    for limit, sign in ((most, 1), (least, -1)):
        position = np.searchsorted(np.cumsum(weights[weights > 0][order]), limit)
        if position < len(order) and sign * (price := prices[order[position]]) > 0:
            terms = np.minimum(values + price * weights, 0.0)
            doubt = (
                4
                * ROUNDOFF
                * (np.abs(values) + np.abs(price * weights))[values + price * weights < 1e-9 * np.abs(values)].sum()
            )
            best = max(best, lowered_sum(terms, -price * limit) - doubt)
    return best


def lagrangian_tree(siting: Siting, tree: Any, goal: float, outliers: int = 0, load: Resource | None = None) -> float:
    """With `outliers`, that many clients need no site. Records of format version 1 may rest on one `load`."""

    def worth(evidence: proofs.SiteMultipliers, sites: Array) -> tuple[Array, float]:
        multipliers = numbers(evidence.multipliers, siting.n_clients)
        return _site_values(siting, load, sites, multipliers), lowered_sum(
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
