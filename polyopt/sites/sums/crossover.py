"""Combining two sets of sites: where they differ in separate places, take the better one in each.

A small dynamic program keeps the number of sites right. `SiteSearch` crosses each local optimum with the best answer.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.siting import Siting

_WIDEST_GROWTH = 300  # along the way; it keeps the table small where thousands of groups differ


def cross(siting: Siting, first: Array, second: Array) -> Array:
    """A set of sites that costs no more than either parent, without size bounds.

    Sites that only one parent has are linked when they share a client. Each linked group can then change
    sides independently, as long as the number of open sites comes out right.
    """
    side = np.zeros(siting.n_sites, np.int64)
    side[second] += 1
    side[first] -= 1
    (old_slot, old_cost), (new_slot, new_cost) = siting.nearest(first), siting.nearest(second)
    old, new = first[old_slot], second[new_slot]
    linked = (side[old] != 0) & (side[new] != 0)
    links = sparse.coo_array((np.ones(linked.sum()), (old[linked], new[linked])), shape=(len(side),) * 2)
    group = connected_components(links, directed=False)[1]
    change = np.bincount(np.where(side[old] != 0, group[old], group[new]), new_cost - old_cost, len(side))
    change += np.bincount(group, side * siting.opening, len(side))
    growth = np.bincount(group, side, len(side)).astype(np.int64)

    groups = np.unique(group[side != 0])
    taken = groups[
        _cheapest_choice(change[groups], growth[groups], siting.fewest - len(first), siting.most - len(first))
    ]
    switched = np.isin(group, taken)
    return np.concatenate([first[~switched[first] | (side[first] == 0)], np.flatnonzero(switched & (side > 0))])


@kernel
def _cheapest_choice(changes: Array, growths: Array, least: int, most: int) -> Array:
    """Which groups to take for the least total change, with a total growth from `least` ≤ 0 to `most` ≥ 0."""
    zero = 0  # the place of no growth
    for growth in growths:
        zero = min(zero + abs(growth), _WIDEST_GROWTH)
    totals, takes = np.full(2 * zero + 1, np.inf), np.zeros((len(changes), 2 * zero + 1), np.bool_)
    totals[zero] = 0.0
    for group, growth in enumerate(growths):
        before = totals.copy()
        for net in range(max(growth, 0), len(totals) + min(growth, 0)):
            takes[group, net] = before[net - growth] + changes[group] < before[net]
            totals[net] = min(before[net], before[net - growth] + changes[group])
    net, chosen = zero, np.zeros(len(changes), np.bool_)
    for other in range(max(zero + least, 0), min(zero + most + 1, len(totals))):
        net = other if totals[other] < totals[net] else net
    for group in range(len(changes) - 1, -1, -1):
        chosen[group] = takes[group, net]
        net -= growths[group] * chosen[group]
    return chosen
