"""The cheapest set of open sites, when nested regions each bound how many of their sites open.

Regions are disjoint or nested, so a greedy pass from the smallest up is exact: each region takes its
cheapest undecided sites up to its lower bound, and rules out the dearest ones beyond its upper bound.
The Lagrangian ascents call it at every step, with the sites' values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt._runtime.ranking import partition_smallest
from polyopt.proofs import RegionDecision

CLOSED, FREE, OPEN = -1, 0, 1


class Choice(NamedTuple):
    """A node's restrictions. `sites` lists those not closed; `members` and `status` refer to its positions.

    Region r holds members[start[r]:start[r + 1]]. Smaller regions come first, and the last holds all.
    """

    sites: Array
    status: Array
    start: Array
    members: Array
    fewest: Array
    most: Array


def restrictions(status: Array, regions: Sequence[RegionDecision], fewest: int, most: int) -> Choice:
    alive = status != CLOSED
    sites, position = np.flatnonzero(alive), np.cumsum(alive) - 1
    regions = sorted(regions, key=lambda region: len(region.sites))
    members = [position[region.sites[alive[region.sites]]] for region in regions] + [np.arange(len(sites))]
    return Choice(
        sites,
        status[sites],
        np.cumsum([0, *map(len, members)]),
        np.concatenate(members),
        np.array([region.fewest for region in regions] + [fewest]),
        np.array([region.most for region in regions] + [most]),
    )


@kernel
def _decide(members: Array, values: Array, sign: int, count: int, decided: Array, scratch: Array) -> float:
    """Open (+1) the `count` cheapest undecided members, or close (−1) the dearest. Returns the last value."""
    length = 0
    for member in members:
        scratch[length] = sign * values[member]
        length += decided[member] == FREE
    threshold = partition_smallest(scratch, length, count)
    for tied in (False, True):
        for member in members:
            value = sign * values[member]
            if (value == threshold if tied else value < threshold) and decided[member] == FREE and count > 0:
                decided[member], count = sign, count - 1
    return sign * threshold


@kernel
def choose(choice: Choice, values: Array, decided: Array, limits: Array, scratch: Array) -> bool:
    """Mark the cheapest allowed set OPEN in `decided`; False if there is none.

    `limits[r]` gets the interval to which region r holds the price of opening one of its sites.
    """
    for position in range(len(values)):
        decided[position] = choice.status[position]
    last = len(choice.fewest) - 1
    for region in range(last + 1):
        members = choice.members[choice.start[region] : choice.start[region + 1]]
        n_open, n_free, n_worthwhile = 0, 0, 0
        for member in members:
            n_open += decided[member] == OPEN
            n_free += decided[member] == FREE
            n_worthwhile += (decided[member] == FREE) & (values[member] < 0)
        needed, room = choice.fewest[region] - n_open, choice.most[region] - n_open
        if needed > n_free or room < max(needed, 0):
            return False
        taken = max(needed, min(n_worthwhile, room) if region == last else 0)
        dearest_in = _decide(members, values, OPEN, taken, decided, scratch) if taken > 0 else -np.inf
        if region < last:
            cheapest_out = (
                _decide(members, values, CLOSED, n_free - room, decided, scratch) if n_free > room else np.inf
            )
            limits[region, 0], limits[region, 1] = dearest_in, cheapest_out
        else:
            cheapest_out = np.inf
            for member in members:
                cheapest_out = min(cheapest_out, values[member] if decided[member] == FREE else np.inf)
            # Opening one more may, and at the upper bound must, be offset by closing one; and vice versa.
            limits[region, 0] = dearest_in if taken >= room else max(dearest_in, 0.0)
            limits[region, 1] = cheapest_out if taken <= needed else min(cheapest_out, 0.0)
    return True


@kernel
def flip_costs(choice: Choice, values: Array, decided: Array, limits: Array) -> Array:
    """For each free site, at least how much dearer the best set is in which it goes the other way.

    Any optimal prices of the regions prove this: the lowest for a site that is out, else the highest.
    """
    last = len(choice.fewest) - 1
    prices = np.empty(len(values))
    for position in range(len(values)):
        prices[position] = limits[last, 1 if decided[position] == OPEN else 0]
    for region in range(last - 1, -1, -1):
        for member in choice.members[choice.start[region] : choice.start[region + 1]]:
            prices[member] = min(max(prices[member], limits[region, 0]), limits[region, 1])
    for position in range(len(values)):
        if values[position] == np.inf:
            prices[position] = np.inf
        else:
            prices[position] = (prices[position] - values[position]) * (1 if decided[position] == OPEN else -1)
    return prices
