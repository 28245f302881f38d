"""Valuing sites on the few of their options that can matter, where most are far too dear. `fixing` calls it.

Without lower bounds, no price is negative, and an option matters only if its reduced cost is. With them, the options
are listed at the site's last prices, with a leeway. If the new prices stay within that, every other option would add
at least a known spare to the priced value, so the site is worth the lesser of that sum and its best listed packing.
"""

from collections.abc import Callable

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Limits
from polyopt.core.location import Options
from polyopt.sites.priced.values import Valuation, reduce_costs, selected

_LEEWAYS = 0.1, 0.5, 0  # by which a price may fall, against the clients' mean rate. At 0, all options are listed.


def sieved(
    options: Options,
    limits: Limits,
    found: Valuation,
    multipliers: Array,
    margin: Array,
    sites: Array,
    value: Callable[[Options], tuple[Valuation, Array]],
) -> tuple[Options, Valuation, Array]:
    """The options of `sites` that are within their client's `margin` or may matter, and what `value` gives for them.

    `found` holds the arrays by site, which `value` fills, and room for the reduced costs.
    """
    n, prices, has_floor = len(margin), found.prices, (limits.lower[:, sites] > 0).any(axis=0)
    reduce_costs(options, multipliers, n, found.reduced)
    rates, spare = np.abs(multipliers[:n]).sum() / np.maximum(limits.uses.sum(axis=1), 1e-300), margin.mean()
    floors, kept, waiting = np.zeros((len(rates), len(sites))), np.zeros(len(options.cost), np.bool_), has_floor
    spares = spare * has_floor
    for leeway in _LEEWAYS:
        floors[:, waiting] = prices[:, sites[waiting]] - leeway * rates[:, None]
        floors = np.where(limits.lower[:, sites] > 0, floors, np.maximum(floors, 0.0))
        spares[waiting & (leeway == 0)] = np.inf
        _mark(options, limits, found, (sites, floors, spares), margin, kept)
        valuation, rivals = value(near := selected(options, kept))
        has_left = (prices[:, sites] < floors).any(axis=0) | (found.value[sites] == np.inf)
        if not (waiting := has_left & has_floor & (spares < np.inf)).any():
            break
    else:  # prices that had stayed within their leeway have left it at the last try
        return options, *value(options)
    capped = sites[has_floor]
    found.value[capped] = np.minimum(found.value[capped], found.priced[capped] + spares[has_floor] * (1 - 1e-6))
    return near, valuation, rivals


@kernel
def _mark(options: Options, limits: Limits, found: Valuation, by_site: tuple, margin: Array, kept: Array) -> None:
    (sites, floors, spares), client, uses = by_site, options.client, limits.uses
    for position, site in enumerate(sites):
        own = limits.own[site]
        for entry in range(np.uint64(options.start[site]), np.uint64(options.start[site + 1])):
            who, charged = client[entry], found.reduced[entry]
            for resource in range(len(uses)):
                charged += floors[resource, position] * uses[resource, who]
            kept[entry] = (charged < max(margin[who], spares[position])) | (who == own) | (found.forced[who] == site)
