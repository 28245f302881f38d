"""Multipliers for shared points by the volume algorithm, in far less time than an LP takes. They are only proposals.

Each site takes the best fractions of the clients within its bounds, whose prices are found exactly. `tree` calls it.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt.core.cluster_prices import best_fractions, break_price
from polyopt.engine.ascent import Dual
from polyopt.engine.choice import OPEN, Choice, choose
from polyopt.engine.volume import Pace, Range, adapted, advance, blend


class Market(NamedTuple):
    """The costs by site and client, the opening costs, the clients' `uses`, and by site the two `bounds`."""

    costs: Array
    opening: Array
    uses: Array
    bounds: Array


@kernel
def _listed(costs: Array, sites: Array, caps: Array) -> tuple[Array, Array, Array]:
    """For each of `sites`, the clients that cost less than their cap, and those costs."""
    starts, count = np.zeros(len(sites) + 1, np.int64), 0
    clients, listed = np.empty(len(sites) * len(caps) + 1, np.uint32), np.empty(len(sites) * len(caps) + 1)
    for position, site in enumerate(sites):
        for client in range(len(caps)):
            clients[count], listed[count] = client, costs[site, client]
            count += costs[site, client] < caps[client]
        starts[position + 1] = count
    return starts, clients, listed


@summing_kernel
def _best_parts(values: Array, uses: Array, bounds: Array, prices: Array, parts: Array, room: Array) -> float:
    """The least Σ value · part within the bounds. It sets their `prices`."""
    if len(prices) != 1:
        found = best_fractions(values, uses, bounds, prices)
        for at in range(len(values)):
            parts[at] = found[at] if len(found) else values[at] < 0
    else:
        price = break_price(values, uses[0], bounds[0, 0], bounds[1, 0], room)
        prices[0] = price = price if price < np.inf else 0.0
        rest, marginal = bounds[int(price > 0), 0], 0
        for at in range(len(values)):
            reduced = values[at] + price * uses[0, at]
            parts[at] = reduced < -1e-12 * abs(values[at])
            rest, marginal = rest - parts[at] * uses[0, at], at if abs(reduced) <= 1e-12 * abs(values[at]) else marginal
        if price != 0:
            parts[marginal] = min(max(rest / uses[0, marginal], 0.0), 1.0)
    total = 0.0
    for at in range(len(values)):
        total += values[at] * parts[at]
    return total


@summing_kernel
def ascend(
    market: Market, choice: Choice, dual: Dual, prices: Array, allowed: Range, pace: Pace
) -> tuple[float, float]:
    """Improve `dual` in place, with its `prices` by site and resource. Returns the step factor and the value."""
    (best, direction, share), (target, cutoff, step, memory, iterations), sites = dual, pace, choice.sites
    (starts, clients, costs), n, width = _listed(market.costs, sites, allowed.caps), len(best), len(market.uses)
    trial, slope, trial_prices, parts = best.copy(), np.empty(n), prices.copy(), np.empty(starts[-1])
    values, uses, room = np.empty(n), np.empty((width, n)), np.empty((2, n))
    worths, is_exact, decided = np.empty(len(sites)), np.empty(len(sites), np.bool_), choice.status.copy()
    limits, scratch, best_value, failures = np.empty((len(choice.most), 2)), np.empty(len(sites) + 1), -np.inf, 0
    for iteration in range(iterations):
        for position, site in enumerate(sites):  # at its last prices, no site is worth more than at its best
            worth, own = market.opening[site], trial_prices[site]
            for resource in range(width):
                worth -= own[resource] * market.bounds[site, int(own[resource] > 0), resource] if own[resource] else 0.0
            for entry in range(starts[position], starts[position + 1]):
                reduced = costs[entry] - trial[clients[entry]]
                for resource in range(width):
                    reduced += own[resource] * market.uses[resource, clients[entry]]
                worth += min(reduced, 0.0)
            worths[position], is_exact[position] = worth, False
        is_settled = False
        while not is_settled:
            if not choose(choice, worths, decided, limits, scratch):
                return step, np.inf
            is_settled = True
            for position, site in enumerate(sites):
                if decided[position] == OPEN and not is_exact[position]:
                    first, count = starts[position], starts[position + 1] - starts[position]
                    for at in range(count):
                        values[at] = costs[first + at] - trial[clients[first + at]]
                        for resource in range(width):
                            uses[resource, at] = market.uses[resource, clients[first + at]]
                    taken = parts[first : first + count]
                    gain = _best_parts(values[:count], uses, market.bounds[site], trial_prices[site], taken, room)
                    worths[position], is_exact[position], is_settled = market.opening[site] + gain, True, False
        value = 0.0
        for client in range(n):
            value, slope[client] = value + trial[client], 1.0
        for position in range(len(sites)):
            if decided[position] == OPEN:
                value += worths[position]
                for entry in range(starts[position], starts[position + 1]):
                    slope[clients[entry]] -= parts[entry]
        improved = value > best_value
        if improved:
            best_value = value
            for client in range(n):
                best[client] = trial[client]
            for site in sites:
                for resource in range(width):
                    prices[site, resource] = trial_prices[site, resource]
            if value >= cutoff:
                break
        weight, agreed, length = blend(direction, slope, best, allowed, memory)
        for position, site in enumerate(sites):
            share[site] += weight * ((decided[position] == OPEN) - share[site])
        if length <= 1e-300:
            break
        if iteration:
            step, failures = adapted(step, failures, improved, agreed)
        advance(best, direction, allowed, step * (target - best_value) / length, trial)
    return step, best_value
