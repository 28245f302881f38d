"""Raising the priced bound by the volume algorithm, on short lists of options. The tree calls it at every node.

Nothing here needs to be a valid bound: `fixing` derives one from the multipliers, on all options.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, blocks, kernel
from polyopt.core.constraints import Limits, Terms
from polyopt.core.location import Location, Options
from polyopt.engine import volume
from polyopt.engine.choice import OPEN, Choice
from polyopt.sites.priced.kinks import Side, point_along_ridges, return_to_ridges
from polyopt.sites.priced.values import Cover, Scratch, Valuation, best_sites, floor_sites, reduce_costs, value_sites


class Dual(NamedTuple):
    """The best `multipliers` (λ, then μ), and the sites' `prices` by resource.

    The rest are running averages: of the subgradient, its squared scatter for each row and resource, each site's
    `share`, and the variables' `values`.
    """

    multipliers: Array
    prices: Array
    direction: Array
    scatter: Array
    share: Array
    values: Array

    @classmethod
    def at(cls, location: Location, multipliers: Array, prices: Array) -> "Dual":
        constraints, more = location.constraints, len(prices)
        scatter = np.append(
            np.zeros(len(multipliers) - location.n_clients),
            np.square(constraints.uses.sum(axis=1) / max(location.counts[0], 1)),
        )
        averages = np.zeros(len(multipliers) + more), scatter, np.zeros(location.n_sites)
        return cls(multipliers, prices, *averages, constraints.variables.lower.copy())

    def copy(self) -> "Dual":
        return Dual(*(array.copy() for array in self))


class Subproblem(NamedTuple):
    """`anchors` has a column per client, and holds the factors of the options that it is expected to take."""

    options: Options
    limits: Limits
    side: Side
    choice: Choice
    cover: Cover
    anchors: Terms


@kernel
def price_side(side: Side, row_prices: Array, opening: Array, variable_cost: Array) -> None:
    """The costs of sites and variables, with the rows' prices."""
    for priced, plain, (column, row, factor) in (
        (opening, side.opening, side.site_terms),
        (variable_cost, side.variable_cost, side.variable_terms),
    ):
        for at in range(len(plain)):
            priced[at] = plain[at]
        for term in range(len(row)):
            priced[column[term]] += row_prices[row[term]] * factor[term]


@kernel
def ascend(
    problem: Subproblem,
    found: Valuation,
    dual: Dual,
    flow: Array,
    scratch: Scratch,
    limits: volume.Range,
    pace: volume.Pace,
) -> tuple[float, float]:
    """Improve `dual` in place, and average the options taken into `flow`. Returns the step factor and the best value.

    A site is valued in full only once its quick bound would have it chosen. Where a resource is tight, adding its
    amounts to all multipliers changes the bound very little, and plain steps would crawl along that valley. So each
    resource has one more coordinate, after the rows', that does just this. For the same reason, a row's price takes
    the clients' multipliers along, by their anchors.
    """
    options, rules, side, choice, cover, (anchored, anchor_row, anchor) = problem
    multipliers, _, direction, scatter, share, mean_values = dual
    best, offers, uses, n_priced = np.zeros(len(direction)), multipliers.copy(), rules.uses, len(multipliers)
    for at in range(n_priced):
        best[at] = multipliers[at]
    start, client, sites, taken, n = options.start, options.client, choice.sites, found.taken, len(found.forced)
    trial, slope, variable_cost = best.copy(), np.empty(len(best)), np.empty(len(side.low))
    values, decided, region_limits = np.empty(len(sites)), choice.status.copy(), np.empty((len(choice.most), 2))
    is_exact, is_open, waiting = np.empty(len(sites), np.bool_), np.zeros(len(share), np.bool_), np.empty_like(sites)
    best_bound, step, failures = -np.inf, pace.step, 0
    first_prices, row_scales, is_on_ridge = multipliers[n:].copy(), limits.scales[n:], np.zeros(len(side.low), np.bool_)
    for iteration in range(pace.iterations):
        if iteration > 0:
            return_to_ridges(side, trial[n:], row_scales, mean_values, is_on_ridge)
        for at in range(n_priced):
            offers[at] = trial[at]
        for resource in range(len(uses)):
            for at in range(n):
                offers[at] = min(offers[at] + trial[n_priced + resource] * uses[resource, at], limits.caps[at])
        for term in range(len(anchor)):
            offers[anchored[term]] += (trial[n + anchor_row[term]] - first_prices[anchor_row[term]]) * anchor[term]
        reduce_costs(options, offers, n, found.reduced)
        price_side(side, offers[n:], found.opening, variable_cost)
        floor_sites(options, rules, found, sites)
        count = 0
        for position, site in enumerate(sites):
            is_exact[position] = share[site] > 0.05 or choice.status[position] == OPEN
            waiting[count], count = site, count + is_exact[position]
        while True:
            value_sites(options, rules, found, waiting[:count], scratch, True)
            for position, site in enumerate(sites):
                values[position] = found.value[site]
            bound = best_sites(choice, cover, values, decided, region_limits, scratch).bound
            count = 0
            for position, site in enumerate(sites):
                if decided[position] == OPEN and not is_exact[position]:
                    waiting[count], count, is_exact[position] = site, count + 1, True
            if count == 0 or bound == np.inf:
                break
        bound += side.constant
        for at in range(n_priced):
            slope[at] = 1.0 if at < n else -side.limits[at - n]
            bound += offers[at] * slope[at]
        for at in range(len(variable_cost)):
            value = side.low[at] if variable_cost[at] > 0 else side.high[at]
            bound, variable_cost[at] = bound + variable_cost[at] * value, mean_values[at] if is_on_ridge[at] else value
        improved = bound > best_bound
        if improved:
            best_bound = bound
            for at in range(len(best)):
                best[at] = trial[at]
            for at in range(n_priced):
                multipliers[at] = offers[at]
            if bound >= pace.cutoff:
                break
        for position, site in enumerate(sites):
            is_open[site] = decided[position] == OPEN
            for entry in range(start[site], start[site + 1]):
                if is_open[site]:
                    slope[client[entry]] -= taken[entry]
                elif len(side.limits):
                    taken[entry] = False
                else:
                    break
        for term in range(len(options.terms.row)):
            slope[n + options.terms.row[term]] += options.terms.factor[term] * taken[options.terms.column[term]]
        for term in range(len(side.site_terms.row)):
            slope[n + side.site_terms.row[term]] += side.site_terms.factor[term] * is_open[side.site_terms.column[term]]
        for term in range(len(side.variable_terms.row)):
            column, row, factor = side.variable_terms
            slope[n + row[term]] += factor[term] * variable_cost[column[term]]
        for term in range(len(anchor)):
            slope[n + anchor_row[term]] += anchor[term] * slope[anchored[term]]
        point_along_ridges(side, trial[n:], row_scales, is_on_ridge, variable_cost, slope[n:])
        for resource in range(len(uses)):
            slope[n_priced + resource] = 0.0
            for at in range(n):
                slope[n_priced + resource] += uses[resource, at] * slope[at]
        weight, agreed, length = volume.blend(direction, slope, best, limits, pace.memory)
        for row_at in range(len(scatter)):
            scatter[row_at] += 0.05 * ((slope[n + row_at] - direction[n + row_at]) ** 2 - scatter[row_at])
        for at in range(len(mean_values)):
            mean_values[at] += weight * (variable_cost[at] - mean_values[at])
        for site in sites:
            if is_open[site] or share[site] > 0:
                share[site] += weight * (is_open[site] - share[site])
                share[site] *= share[site] > 1e-4
                kept = (1 - weight) * (share[site] > 0)
                for entry in range(start[site], start[site + 1]):
                    flow[entry] = kept * flow[entry] + weight * (is_open[site] & taken[entry])
        if length <= 1e-300:
            break
        if iteration > 0:
            step, failures = volume.adapted(step, failures, improved, agreed)
        volume.advance(best, direction, limits, step * (pace.target - best_bound) / length, trial)
    return step, best_bound


def first_dual(location: Location, sites: Array) -> Dual:
    """Each client offers a little more than it pays at `sites`, and its share of their opening costs."""
    constraints, n = location.constraints, location.n_clients
    real = sites[sites < constraints.n_real]
    first, second = np.full((2, n), np.inf)
    for part in blocks(len(real), n):
        for costs in location.costs(real[part]):
            first, second = np.minimum(first, costs), np.minimum(second, np.maximum(first, costs))
    # A huge stand-in for a forbidden pair must not set the scale.
    usual = second if len(real) > 1 else first
    usual = float(np.median(positive)) if (positive := usual[(usual > 0) & (usual < np.inf)]).size else 0.0
    first = np.where(first < np.inf, first, usual)
    if constraints.n_units > constraints.n_real:
        first = np.minimum(first, np.quantile(first, 0.9))
    shares = constraints.uses[0] if len(constraints.uses) and constraints.uses[0].any() else np.ones(n)
    offers = first + 0.2 * np.minimum(second - first, 3 * np.maximum(first, usual))
    multipliers = np.append(offers + location.opening[real].sum() * shares / shares.sum(), np.zeros(constraints.n_rows))
    return Dual.at(location, multipliers, np.zeros_like(constraints.lower))
