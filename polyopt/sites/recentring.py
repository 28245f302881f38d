"""Better sites for clusters that keep their members, where the cost is a sum. The searches under rules call it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt.core.evaluation import groups_of
from polyopt.core.siting import Siting

_SHORTLIST = 200  # sites that are priced on a whole cluster
_SAMPLE = 64  # members on which the shortlist is drawn up

# From a cluster's position among the sites and its members, to the candidates that could take it.
MayHold = Callable[[int, Array], Array]


class Served(NamedTuple):
    cost: float
    sites: Array
    labels: Array


def recentred(siting: Siting, labels: Array, sites: Array, may_hold: MayHold, clock: Clock) -> Array:
    """Move each cluster in turn to the cheapest unused site that may hold it. Labels may be −1.

    Fixed sites stay, as do those without members or without a choice. With `siting.own` a cluster's site is one of
    its members, whatever else `may_hold` offers.
    """
    sites, free = sites.copy(), np.ones(siting.n_sites, np.bool_)
    free[sites], groups = False, groups_of(labels, len(sites))
    slots = [slot for slot in np.flatnonzero(siting.movable(sites)).tolist() if len(groups[slot])]
    for slot, least in zip(slots, _least_costs(siting, [groups[slot][0] for slot in slots])):
        site, members = sites[slot], groups[slot]
        if clock.expired:
            break
        free[site] = True
        allowed = may_hold(slot, members)
        pool = allowed[free[allowed] & (labels[allowed] == slot)] if siting.own else allowed[free[allowed]]
        if least is not None and len(pool) > _SHORTLIST and site in pool:
            pool = pool[least[pool] <= siting.costs(np.array([site]), members).sum() + siting.opening[site]]
        if len(pool) > _SHORTLIST:
            sample = members[:: -(-len(members) // _SAMPLE)]
            rough = siting.costs(pool, sample).mean(axis=1) * len(members) + siting.opening[pool]
            pool = np.append(pool[pool == site], pool[np.argsort(rough)[:_SHORTLIST]])
        if len(pool):
            sites[slot] = pool[np.argmin(siting.costs(pool, members).sum(axis=1) + siting.opening[pool])]
        free[sites[slot]] = False
    return sites


def _least_costs(siting: Siting, members: list[int]) -> Iterator[Array | None]:
    """For one member of each cluster, what it alone costs at each site. In small clusters that rules out most sites."""
    if siting.own or siting.n_sites <= _SHORTLIST or siting.n_clients > _SAMPLE * len(members):
        yield from [None] * len(members)
        return
    for part in blocks(len(members), siting.n_sites, 1 << 19):
        yield from np.add(siting.costs(siting.all_sites, np.array(members[part])).T, siting.opening, order="C")
