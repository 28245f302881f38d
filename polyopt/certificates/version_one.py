"""What only results of format version 1 need: trees under a load or with outliers, and their reading of degrees."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.certificates.lagrangian import lagrangian_tree
from polyopt.certificates.replay import ROUNDOFF, lowered_sum, require
from polyopt.core.shapes import Resource, Shapes
from polyopt.core.siting import Siting
from polyopt.problem import Problem


def ruled_tree(siting: Siting, shapes: Shapes, tree: Any, goal: float) -> float:
    """Pairs, further resources and rows are dropped."""
    ruled = _with_outlier_site(replace(siting, fixed=shapes.fixed), shapes.most_left_out)
    return lagrangian_tree(
        ruled, tree, goal, least_sum=partial(_least_load, ruled, shapes.loads[0]) if shapes.loads else None
    )


def _least_load(siting: Siting, load: Resource, site: int, reduced: Array) -> float:
    """A bound under the load limits: exact for small whole demands, else with a price on load."""
    if site == len(load.least):  # the outliers' site has no load
        return -math.inf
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


def _with_outlier_site(siting: Siting, count: int) -> Siting:
    """One more site, always open, that serves up to `count` clients for nothing."""
    if not count:
        return siting
    require(siting.table is not None, "The record is too large to replay.")
    table = np.vstack([siting.costs(siting.all_sites), np.zeros(siting.n_clients)])
    more = Siting.from_table(table, np.append(siting.opening, 0.0), siting.fewest + 1, siting.most + 1)
    least, most, fixed = (
        np.append(siting.size_min, 0),
        np.append(siting.size_max, count),
        np.append(siting.fixed, siting.n_sites),
    )
    return replace(more, size_min=least, size_max=most, sized=True, own=siting.own, fixed=fixed)


def why_other_problem(problem: Problem, data_hash: str) -> str:
    """Version 0.1.0 took no notice of the names latitude and longitude."""
    if problem.metric == "haversine":
        for step, site_step in ((1, 1), (-1, -1), (1, -1), (-1, 1)):
            X, sites = problem.X[:, ::step], None if problem.candidates is None else problem.candidates[:, ::site_step]
            if data_hash == problem.fingerprint_with(metric="euclidean", X=X, candidates=sites):
                return (
                    "The result was saved for Euclidean distances between degrees, but this problem has great-circle "
                    "distances, the default for a frame of latitude and longitude. "
                    'To restore the saved problem, pass metric="euclidean".'
                )
            if data_hash == problem.fingerprint_with(X=X, candidates=sites):
                return "The result was saved with latitude and longitude the other way round. Solve the problem again."
    return "The result was saved for other data or other rules."
