"""Smooth multipliers for large clusters, where subgradient steps are too noisy. The pools start from them.

Each site of a pool opens in proportion to exp(gain / temperature), k in all, and each multiplier moves until its
client is offered service once. That is an ascent on the dual with an entropy term, whose steps are Newton's for errors
that vary slowly in space. Multipliers that are smooth also suit the sites outside the pool.
"""

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt.core.siting import Siting
from polyopt.engine.site_values import CostLists, list_costs

_ROOM = 1.12  # the lists reach this far beyond the multipliers
_LARGEST_STEP = 0.04


def first_radii(siting: Siting, sites: Array) -> tuple[Array, Array]:
    """Multipliers that reach equally far in each cluster, halfway from its first to its second costs; and labels."""
    labels, first, second = siting.two_cheapest(sites)
    weights = np.broadcast_to(siting.weights, siting.n_clients)
    middles = (
        first
        + np.minimum(second, 4 * (np.bincount(labels, first) / np.maximum(np.bincount(labels), 1))[labels] + first)
    ) / 2
    reach = np.bincount(labels, middles) / np.maximum(np.bincount(labels, weights), 1e-300)
    return np.maximum(weights * reach[labels], first), labels


def levelled(siting: Siting, pool: Array, multipliers: Array, temperatures: Array, clock: Clock) -> Array:
    """One step for each of the `temperatures`, which are shares of the usual gain."""
    lists, multipliers = list_costs(siting, pool, _ROOM * multipliers, lambda: clock.expired), multipliers.copy()
    gains, offers = np.empty((2, len(pool)))
    for temperature in temperatures:
        if lists is None or clock.expired:
            break
        _gains(lists, pool, multipliers, gains, offers)
        if not (usual := np.median(gains)) > 0:
            break
        shares = np.exp(np.maximum((gains - gains.max()) / (temperature * usual), -600))
        served, crowding = _served(lists, pool, multipliers, shares, shares / offers.clip(1e-300))
        logs, slope = np.log(served.clip(1e-300)), gains.sum() / offers.sum()
        # Scaling the shares to k in all would follow the hottest spot, so the clusters that fit are counted instead.
        fitting = multipliers @ (crowding / served.clip(1e-300))
        steps = (np.median(logs) - logs) * temperature * slope + 0.3 * slope * np.log(fitting / siting.most)
        np.minimum(multipliers * np.exp(np.clip(steps, -_LARGEST_STEP, _LARGEST_STEP)), lists.caps, out=multipliers)
    return multipliers


def cooled(siting: Siting, pool: Array, multipliers: Array, level: float) -> Array:
    """Lower until no site of `pool` gains much over `level`.

    The bound counts the hottest spot k times, but that once.
    """
    lists, multipliers = list_costs(siting, pool, multipliers), multipliers.copy()
    assert lists is not None
    gains, offers = np.empty((2, len(pool)))
    for share in (0.4, 0.6, 1.0, 1.0):  # neighbours cool each other
        _gains(lists, pool, multipliers, gains, offers)
        excess: Array = (gains - level) / offers.clip(1e-300)
        multipliers = multipliers * (1 - share * _largest(lists, pool, multipliers, excess))
    return multipliers


@kernel
def _largest(lists: CostLists, pool: Array, multipliers: Array, amounts: Array) -> Array:
    """For each client, the largest positive amount of a site that would serve it."""
    clients, costs, found = lists.client, lists.cost, np.zeros(len(multipliers))
    for position, site in enumerate(pool):
        for entry in range(lists.start[site], lists.stop[site] if amounts[position] > 0 else 0):
            if costs[entry] < multipliers[clients[entry]]:
                found[clients[entry]] = max(found[clients[entry]], amounts[position])
    return found


@summing_kernel
def _gains(lists: CostLists, pool: Array, multipliers: Array, gains: Array, offers: Array) -> None:
    """What each site gains, and the multipliers of the clients that it would serve."""
    clients, costs = lists.client, lists.cost
    for position, site in enumerate(pool):
        gain, offer = 0.0, 0.0
        for entry in range(np.uint64(lists.start[site]), np.uint64(lists.stop[site])):
            multiplier = multipliers[clients[entry]]
            gain, offer = gain + max(multiplier - costs[entry], 0.0), offer + multiplier * (costs[entry] < multiplier)
        gains[position], offers[position] = gain, offer


@summing_kernel
def _served(lists: CostLists, pool: Array, multipliers: Array, first: Array, second: Array) -> Array:
    """For each client, the totals of two amounts over the sites that would serve it."""
    clients, costs, totals = lists.client, lists.cost, np.zeros((len(multipliers), 2))
    for position, site in enumerate(pool):
        for entry in range(np.uint64(lists.start[site]), np.uint64(lists.stop[site])):
            is_served = costs[entry] < multipliers[clients[entry]]
            totals[clients[entry], 0] += first[position] * is_served
            totals[clients[entry], 1] += second[position] * is_served
    return totals.T
