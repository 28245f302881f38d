"""Combining two sets of sites: where they differ in separate places, take the better one in each."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt.kernels import Array
from polyopt.siting import Siting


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

    # The cheapest choice of groups for each net change in the number of sites.
    choices: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, ())}
    for candidate in np.unique(group[side != 0]).tolist():
        for net, (total, taken) in list(choices.items()):
            net, total = net + int(growth[candidate]), total + change[candidate]
            if total < choices.get(net, (np.inf,))[0]:
                choices[net] = total, (*taken, candidate)
    _, taken = min(choice for net, choice in choices.items() if siting.fewest <= len(first) + net <= siting.most)
    switched = np.isin(group, taken)
    return np.concatenate([first[~switched[first] | (side[first] == 0)], np.flatnonzero(switched & (side > 0))])
