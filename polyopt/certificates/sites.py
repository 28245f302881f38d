"""Bounds for centres among candidates: Lagrangian trees, k-center covers, and the relaxations around them."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks
from polyopt.certificates.replay import (
    ROUNDOFF,
    Grammar,
    indices,
    lowered_sum,
    numbers,
    require,
    taken_back,
    tree_bound,
    unknown,
)
from polyopt.core.siting import Siting
from polyopt.problem import Problem

_SET_LIMIT = 200_000_000


def site_bound(problem: Problem, siting: Siting, proof: Any, goal: float) -> float:
    """A bound on the optimum of `siting`, whatever `proof` is: each wrapper relies on just that of its inner record.

    `siting` has the problem's objective but none of its further rules.
    """
    is_sum = problem.objective not in ("kcenter", "fuzzy-kmeans")
    if proof is None:
        return 0.0
    if isinstance(proof, proofs.WithoutSizes):  # fewer rules leave more solutions
        return site_bound(problem, siting.without_sizes(), proof.proof, goal)
    if isinstance(proof, proofs.SpreadClients) and problem.objective != "fuzzy-kmeans":
        clients = np.unique(indices(proof.clients, siting.n_clients))
        require(len(clients) > siting.most, "The record has too few clients for two to share a site.")
        parts = blocks(siting.n_sites, len(clients))
        return min(np.sort(siting.costs(siting.all_sites[part], clients))[:, 1].min() for part in parts)
    if isinstance(proof, proofs.NoCover) and problem.objective == "kcenter":
        return _radius_bound(siting, proof)
    if isinstance(proof, proofs.ShareOfHard) and problem.objective == "fuzzy-kmeans":
        # Any k sites cost at least 1 / k of their hard cost. The hard problem drops the fixed sites.
        hard = replace(problem, objective="discrete-kmeans")
        return (
            site_bound(hard, siting, proof.proof, goal * siting.most * (1 + 1e-12)) / siting.most * (1 - 4 * ROUNDOFF)
        )
    if isinstance(proof, proofs.Enumerated) and problem.objective == "fuzzy-kmeans":
        return _least_fuzzy_cost(siting, problem.plain_rules.fixed)
    if isinstance(proof, proofs.FuzzyMultipliers) and problem.objective == "fuzzy-kmeans":
        return _fuzzy_bound(siting, problem.plain_rules.fixed, numbers(proof.multipliers, siting.n_clients))
    if is_sum:
        return _lagrangian_tree(siting, proof, goal)
    raise unknown(proof)


def ruled_site_bound(problem: Problem, siting: Siting, proof: Any, goal: float) -> float:
    """The same under loads, pairs, outliers or fixed sites. Only these records know of them; none nests in another."""
    rules = problem.plain_rules
    if isinstance(proof, proofs.Tree) and problem.objective != "kcenter":
        ruled = replace(
            siting, fixed=rules.fixed, loads=(rules.demand, rules.load_min, rules.load_max) if rules.has_loads else None
        )
        require(siting.table is not None or not rules.outliers, "The record is too large to replay.")
        return _lagrangian_tree(ruled.with_outlier_site(rules.outliers) if rules.outliers else ruled, proof, goal)
    if isinstance(proof, proofs.LeavingOut) and problem.objective != "kcenter":
        # All other rules are dropped, and each set of multipliers pays the outliers' refund itself.
        return _lagrangian_tree(siting.without_sizes(), proof.proof, goal, rules.outliers)
    if not isinstance(proof, proofs.WithoutRules):
        raise unknown(proof)
    # Every solution gives one of a problem without rules that costs no more: its outliers open as free centres,
    # and its fixed sites, paid for here, cap the costs. The inner record assumes nothing else.
    siting, paid = siting.without_sizes(), 0.0
    if rules.outliers:
        require(
            siting.own and not siting.opening.any(), "Outliers can count as centres only among their own candidates."
        )
        count = min(siting.most + rules.outliers, siting.n_sites)
        siting = replace(siting, fewest=count, most=count)
    if proof.absorbed:
        siting, paid = siting.with_absorbed(rules.fixed), lowered_sum(siting.opening[rules.fixed])
    return lowered_sum(paid, site_bound(problem, siting, proof.proof, goal - paid + 4 * ROUNDOFF * goal))


def _site_values(siting: Siting, sites: Array, multipliers: Array) -> Array:
    """ρ_j = f_j + the least Σ (c_ij − λ_i) over the sets that site j may serve, rounded down."""
    n, values = siting.n_clients, np.empty(len(sites))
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
        if siting.loads is not None:
            for row, site in enumerate(some):
                by_load = siting.opening[site] + own[row] + _least_load(siting, site, reduced[row])
                values[part.start + row] = max(values[part.start + row], by_load - 4 * ROUNDOFF * size[row])
    return values


def _least_load(siting: Siting, site: int, reduced: Array) -> float:
    """A bound under the load limits: exact for small whole demands, else with a price on load."""
    assert siting.loads is not None
    demand, lower, upper = siting.loads
    base = demand[site] if siting.own and site < len(demand) else 0.0
    least, most = lower[site] * (1 - 1e-9) - base, upper[site] * (1 + 1e-9) - base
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


def _best_choice(values: Array, state: Array, regions: list[tuple[Array, int, int]]) -> float:
    """The least sum of values over the open sets; `state` is 1 for open, −1 for closed, and 0 for free.

    Regions are nested, smallest first, so each in turn opens its cheapest and closes its dearest as it must.
    """
    state = state.copy()
    for sites, fewest, most in regions:
        free, n_open = sites[state[sites] == 0], int((state[sites] == 1).sum())
        free = free[np.argsort(values[free], kind="stable")]
        if n_open > most or n_open + len(free) < fewest or fewest > most:
            return math.inf
        state[free[: max(fewest - n_open, 0)]], state[free[most - n_open :]] = 1, -1
    return lowered_sum(values[(state == 1) | ((state == 0) & (values < 0))])


def _lagrangian_tree(siting: Siting, tree: Any, goal: float, outliers: int = 0) -> float:
    m = siting.n_sites

    def visit(parent: tuple[Array, list], node: proofs.TreeNode) -> tuple[float, float, Any]:
        state, regions, decision = parent[0].copy(), parent[1], node.decision
        if isinstance(decision, proofs.SiteDecision):
            site, side = int(indices(decision.site, m)), 1 if decision.is_open else -1
            if state[site] == -side:
                return math.inf, math.inf, None
            state[site] = side
        elif decision is not None:
            sites = np.unique(indices(decision.sites, m))
            shared = [(len(np.intersect1d(sites, other)), min(len(sites), len(other))) for other, _, _ in regions]
            require(all(count in (0, smaller) for count, smaller in shared), "Two regions of the tree overlap.")
            regions = sorted([(sites, decision.fewest, decision.most), *regions], key=lambda region: len(region[0]))
        bound, cut_away = 0.0, math.inf
        for evidence in node.evidence:
            if bound >= goal:
                break
            multipliers, values = numbers(evidence.multipliers, siting.n_clients), np.full(m, np.inf)
            values[state >= 0] = _site_values(siting, np.flatnonzero(state >= 0), multipliers)
            offered = lowered_sum(multipliers, taken_back(multipliers, outliers))
            bound = max(bound, lowered_sum(offered, _best_choice(values, state, regions)))
            # Among sites in the same regions, the one that is cheapest to flip speaks for all.
            kinds = np.unique(
                [np.isin(siting.all_sites, sites) for sites, _, _ in regions], axis=1, return_inverse=True
            )[1]
            before = state.copy()
            for sites, side in ((indices(evidence.closed, m), -1), (indices(evidence.opened, m), 1)):
                sites = sites[np.argsort(-side * values[sites], kind="stable")]
                require((state[sites] == 0).all(), "The record decides a site twice.")
                for site in sites[np.unique(kinds.ravel()[sites], return_index=True)[1]]:
                    flipped = np.where(siting.all_sites == site, -side, before)
                    cut_away = min(cut_away, max(bound, lowered_sum(offered, _best_choice(values, flipped, regions))))
                state[sites] = side
        return bound, cut_away, (state, regions)

    root = 1 * np.isin(siting.all_sites, siting.fixed), [(siting.all_sites, siting.fewest, siting.most)]
    grammar = Grammar((proofs.SiteDecision, proofs.RegionDecision), (proofs.SiteMultipliers,), siting.most)
    return tree_bound(tree, root, visit, grammar, goal)


def _radius_bound(siting: Siting, proof: proofs.NoCover) -> float:
    """If these clients cannot all be served below the threshold, one of them pays their next cost or more."""
    clients, threshold = np.unique(indices(proof.clients, siting.n_clients)), float(proof.threshold)
    require(not proof.sized or len(clients) == siting.n_clients, "A record under sizes must name every client.")
    covers, radius = np.empty((siting.n_sites, len(clients)), np.bool_), math.inf
    for part in blocks(siting.n_sites, len(clients)):
        costs = siting.costs(siting.all_sites[part], clients)
        covers[part], radius = costs < threshold, min(radius, costs.min(where=~(costs < threshold), initial=np.inf))
    if not covers.any(axis=0).all():
        return radius
    if proof.sized:  # each allowed pair costs less than 1, and no site has an opening cost
        guided = siting.with_costs(
            lambda c: np.divide(c, threshold, out=np.full_like(c, np.inf), where=c < threshold) ** 4
        )
        ruled_out = _lagrangian_tree(guided.tabulated(), proof.tree, siting.n_clients + 0.5) > siting.n_clients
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
    table = np.where(kept[:, np.searchsorted(clients, proof.clients)], 0.0, np.inf)
    count = _lagrangian_tree(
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
