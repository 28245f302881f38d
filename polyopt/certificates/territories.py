"""The records for connected clusters, named clusters over candidates, and shared points."""

from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks
from polyopt.certificates.lagrangian import tree_over_sites
from polyopt.certificates.replay import ROUNDOFF, indices, lowered_sum, numbers, require, unknown
from polyopt.core.layouts import Graph
from polyopt.core.location import Location
from polyopt.core.renumbering import by_name
from polyopt.core.separators import separator_rows
from polyopt.core.shapes import loosest_resources
from polyopt.core.siting import Siting
from polyopt.problem import Problem

_MOST_COPIED_PAIRS = 100_000_000


def unwrapped(problem: Problem, proof: Any) -> tuple[Problem, Any] | None:
    """A problem that costs no more, and the record for it; None if `proof` wraps none."""
    if (graph := problem.shapes.graph) is not None and isinstance(proof, proofs.WithSeparators):
        cuts = [_confirmed(graph, cut, problem.units[0]) for cut in proof.separators]
        rows = [separator_rows(cuts, problem.units[0], problem.n_points)] if cuts else []
        return problem.without("connected").with_shapes(rows), proof.proof
    if graph is None and problem.shapes.named is not None and isinstance(proof, proofs.ByName):
        pairs = problem.n_points * problem.n_sites * (problem.k or 1)
        require(not proof.is_copied or pairs <= _MOST_COPIED_PAIRS, "The record is too large to replay.")
        return by_name(problem) if proof.is_copied else problem.without(
            "current", "max_moves", "move_cost"
        ), proof.proof
    return None


def _confirmed(graph: Graph, cut: proofs.Separator, n_units: int) -> proofs.Separator:
    firsts, between, seconds = (indices(each, graph.n_points) for each in (cut.firsts, cut.between, cut.seconds))
    require(len(firsts) and len(seconds), "A separator parts no points.")
    is_reached, waiting = np.isin(np.arange(graph.n_points), np.append(firsts, between)), firsts
    require(not np.isin(firsts, between).any(), "A separator does not part its points in the graph.")
    while len(waiting := np.unique((others := graph.links[waiting].indices)[~is_reached[others]])):
        is_reached[waiting] = True
    require(not is_reached[seconds].any(), "A separator does not part its points in the graph.")
    return proofs.Separator(firsts, np.unique(between), seconds, indices(cut.units, n_units, length=len(seconds)))


def names_bound(problem: Problem, proof: Any) -> float:
    named, (n, k) = problem.shapes.named, (problem.n_points, problem.k or 1)
    is_plain = not (problem.is_edited or problem.shapes.most_left_out or problem.criterion.is_largest)
    if not isinstance(proof, proofs.NamePrices) or named is None or not is_plain:
        raise unknown(proof)
    siting, (uses, lower, upper) = Siting.from_problem(problem), loosest_resources(problem.shapes)
    multipliers, prices = numbers(proof.multipliers, n), numbers(proof.prices, len(uses), k)
    require(0 <= proof.move_price < 1e280, "A price has the wrong sign.")
    back = np.where(prices > 0, upper[:, None], lower[:, None]) * prices
    moves = named.moved(np.arange(k)[:, None]) * (named.cost + proof.move_price)
    doubt = 8 * ROUNDOFF * (np.abs(multipliers) + moves + np.abs(prices).T @ uses) * (1 + len(uses))
    offers, least = multipliers - moves - prices.T @ uses + doubt, np.full(k, np.inf)
    for part in blocks(siting.n_sites, n, 1 << 17):
        costs = siting.costs(siting.all_sites[part])
        for name in range(k):
            gains = np.maximum(offers[name] - costs, 0.0).sum(axis=1) * (1 + (n + 8) * ROUNDOFF)
            least[name] = min(least[name], (siting.opening[part] * (1 - 2 * ROUNDOFF) - gains).min())
    return lowered_sum(multipliers, least, -back, -proof.move_price * min(named.most, n))


def shared_bound(problem: Problem, tree: Any, goal: float) -> float:
    require(not problem.is_edited, "No record covers edits where points are shared.")
    location = Location.of(replace(Siting.from_problem(problem).tabulated(), own=False), problem.shapes)
    rules, (m, n) = location.constraints, (location.n_sites, location.n_clients)
    costs = location.costs(np.arange(m))

    def worth(evidence: proofs.SharedMultipliers, sites: Array) -> tuple[Array, float]:
        multipliers, by_row = numbers(evidence.multipliers, n), numbers(evidence.row_prices, rules.n_rows)
        prices, values = numbers(evidence.load_prices, len(rules.uses), m), np.empty(len(sites))
        require((by_row >= 0).all(), "A price has the wrong sign.")
        for part in blocks(len(sites), n, 1 << 16):
            some = sites[part]
            own, (pair, row, factor) = prices[:, some], rules.pair_terms.in_spans(some * n, n)
            by_pair = np.bincount(pair, by_row[row] * factor, len(some) * n).reshape(-1, n) if len(pair) else 0.0
            terms = costs[some] - multipliers + own.T @ rules.uses + by_pair
            size = np.abs(multipliers).sum() + np.abs(own).T @ rules.uses.sum(axis=1)
            size += np.bincount(pair // n, np.abs(by_row[row] * factor), len(some))
            gains = np.minimum(terms, 0.0).sum(axis=1) * (1 + n * ROUNDOFF) - 4 * (len(own) + 3) * ROUNDOFF * size
            back = own * np.where(own > 0, rules.upper[:, some], rules.lower[:, some])
            site, row, factor = rules.unit_terms.at(some)
            fixed = location.opening[some] - back.sum(axis=0) + np.bincount(site, by_row[row] * factor, len(some))
            size = (
                location.opening[some]
                + np.abs(back).sum(axis=0)
                + np.bincount(site, np.abs(by_row[row] * factor), len(some))
            )
            values[part] = fixed + gains - (len(own) + rules.n_rows + 4) * ROUNDOFF * (size - gains)
        return values, lowered_sum(multipliers, -by_row * rules.row_limits)

    return tree_over_sites(tree, (m, *location.counts), rules.fixed, (proofs.SharedMultipliers, worth), goal)
