"""An answer and a bound for location problems too large for cost lists. The plan for sums calls it.

Weighted representatives stand in for the clients while sites and multipliers are found. The multipliers
are then spread to all clients and every site is valued under them, so the bound holds for the real
problem. Where costs are a power of a metric, each cell of sites is valued against the clients near it only.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, blocks
from polyopt._runtime.ranking import cheapest_subset, keep_least, outlier_threshold
from polyopt.core.objectives import OverSites
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.proofs import LeavingOut, SiteMultipliers, Tree
from polyopt.sites.sums import swap
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_SIZES = 500, 2000, 6000  # representatives


def bound_coarsely(
    problem: Problem, siting: Siting, state: SearchState, sites: Array, rng: np.random.Generator, thorough: bool
) -> Array:
    """Improve `state` with ever more representatives, and return good sites. `siting` has no size bounds."""
    search = SiteSearch(siting, state.clock)
    for size in _SIZES[: 2 + thorough]:
        if state.finished or size < min(5 * len(sites), _SIZES[-1]):
            continue
        multipliers, promising = _solve_small(problem, siting, sites, size, state, rng)
        if promising is not None and not state.clock.expired:
            sites = search.offer_improved(promising, state, promising)
            bound, values = _value_all_sites(problem, siting, multipliers, state, rng)
            state.raise_bound(bound, Tree.unbranched(SiteMultipliers(multipliers)))
            sites = search.offer_improved(sites, state, np.argsort(values)[: 50 * len(sites) if thorough else 600])
    return sites


def bound_with_outliers(
    problem: Problem, siting: Siting, state: SearchState, rng: np.random.Generator, descend: Callable[[Array], None]
) -> None:
    """Bound `state`, which has an answer. No client pays more than an outlier saves, and outliers take it back."""
    siting, outliers = siting.without_fixed(), problem.shapes.most_left_out
    for size in (_SIZES[0], *_SIZES):  # the first round mostly finds better sites
        sites = state.answer.sites
        if not state.finished and size >= min(5 * len(sites), _SIZES[-1]):
            ceiling = min(outlier_threshold(siting.nearest(sites)[1], outliers), swap.UNSERVED)
            multipliers, promising = _solve_small(problem, siting, sites, size, state, rng, ceiling)
            if promising is not None:
                descend(promising)
            bound = _value_all_sites(problem, siting, multipliers, state, rng)[0]
            refund = np.sort(multipliers)[::-1][:outliers].sum()
            state.raise_bound(
                bound - refund * (1 + siting.n_clients * EPSILON),
                LeavingOut(Tree.unbranched(SiteMultipliers(multipliers))),
            )


def _weights_and_objective(problem: Problem) -> tuple[Array, OverSites]:
    objective = problem.criterion
    assert isinstance(objective, OverSites)
    return problem.point_weights, objective


def _solve_small(
    problem: Problem,
    siting: Siting,
    sites: Array,
    size: int,
    state: SearchState,
    rng: np.random.Generator,
    ceiling: float = swap.UNSERVED,
) -> tuple[Array, Array | None]:
    """Multipliers up to `ceiling` for all clients, and good sites, from a problem on about `size` representatives."""
    clock, n_clients = state.clock, siting.n_clients
    weights, objective = _weights_and_objective(problem)
    paid = np.minimum(siting.nearest(sites)[1], ceiling)
    chances = weights / weights.sum() + paid / max(paid.sum(), 1e-300) + 1 / n_clients
    chosen = rng.choice(n_clients, min(size, n_clients), replace=False, p=chances / chances.sum())
    pool = np.union1d(
        sites, chosen if siting.own else rng.choice(siting.n_sites, min(size, siting.n_sites), replace=False)
    )
    cell, _ = _nearest(
        lambda part: problem.distances.between_clients(chosen[part], pool), len(chosen), n_clients, state
    )
    masses = np.bincount(cell, weights, len(chosen))
    table = objective.service(problem.distances, pool, chosen)
    np.multiply(table, masses, out=table, where=table < np.inf)
    if ceiling < swap.UNSERVED:
        np.minimum(table, ceiling * np.bincount(cell, minlength=len(chosen)), out=table)
    small = Siting.from_table(table, siting.opening[pool], siting.fewest, min(siting.most, len(pool)))
    small = replace(small, fixed=np.searchsorted(pool, siting.fixed))
    search, result = SiteSearch(small, clock), SearchState(clock, gap=1e-3)
    found = search.offer_improved(np.searchsorted(pool, sites), result)
    if result.answer is None:
        return paid, None
    masses[masses == 0] = np.inf
    per_weight = LocationTree(search, result, Start.near(search, found)).estimate() / masses
    best = pool[result.answer.sites]
    # Within a cell, a multiplier follows the client's own cost part of the way.
    paid = np.minimum(siting.nearest(best)[1], ceiling)
    beyond = paid - weights * table[result.answer.sites].min(axis=0)[cell] / masses[cell]
    return np.where(weights > 0, np.clip(weights * per_weight[cell] + 0.5 * beyond, 0, ceiling), 0.0), best


def _nearest(block: Callable[[slice], Array], n_rows: int, n_columns: int, state: SearchState) -> tuple[Array, Array]:
    rows, least = np.zeros(n_columns, np.int64), np.full(n_columns, np.inf)
    for part in blocks(n_rows, n_columns, 1 << 18):
        if state.clock.expired:
            break
        keep_least(block(part), part.start, rows, least)
    return rows, least


def _value_all_sites(
    problem: Problem,
    siting: Siting,
    multipliers: Array,
    state: SearchState,
    rng: np.random.Generator,
) -> tuple[float, Array]:
    """The bound under `multipliers`; and each site's value, or inf where only a bound is known."""
    distances, n_sites = problem.distances, siting.n_sites
    weights, objective = _weights_and_objective(problem)
    hubs = rng.choice(n_sites, min(2000, n_sites), replace=False)
    everyone = np.arange(siting.n_clients)
    floors, values = siting.opening - multipliers.sum(), np.full(n_sites, np.inf)
    if objective.power and distances.triangle_slack < np.inf:
        cell, away = _nearest(
            lambda part: distances.between_sites(hubs[part], siting.all_sites), len(hubs), n_sites, state
        )
        radii = np.zeros(len(hubs))
        np.maximum.at(radii, cell, away)
    else:
        cell, radii = siting.all_sites % len(hubs), np.full(len(hubs), np.inf)
    radii = radii * (1 + 1e-9) + distances.triangle_slack
    reach = (multipliers / np.where(weights > 0, weights, np.inf)) ** (1 / (objective.power or 1)) * (1 + 1e-9)
    order = np.argsort(cell, kind="stable")
    members = np.split(order, np.searchsorted(cell[order], np.arange(1, len(hubs))))
    for hub in range(len(hubs)):
        if state.clock.expired:
            break
        near = everyone
        if radii[hub] < np.inf:
            near = np.flatnonzero(distances.block(hubs[[hub]])[0] < reach + radii[hub])
        for part in blocks(len(members[hub]), len(near), 1 << 17):
            some = members[hub][part]
            reduced = siting.costs(some, near)
            reduced -= multipliers[near]
            floors[some] = values[some] = siting.opening[some] + np.minimum(reduced, 0, out=reduced).sum(axis=1)
    others, n_fixed = floors[siting.movable(siting.all_sites)], len(siting.fixed)
    chosen = cheapest_subset(others, len(others), max(siting.fewest - n_fixed, 0), siting.most - n_fixed)[0]
    bound = multipliers.sum() + floors[siting.fixed].sum() + chosen
    bound -= 4 * (siting.n_clients + n_sites) * EPSILON * (multipliers.sum() + abs(bound))
    return bound, values
