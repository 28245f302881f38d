"""What each site is worth where points are shared, at given prices. The tree's bounds rest on this alone."""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.location import Location
from polyopt.proofs import SharedMultipliers


def site_values(
    location: Location, costs: Array, prices: SharedMultipliers, sites: Array
) -> tuple[Array, float, Array]:
    """The worth of `sites` and the constant, both rounded down, and those sites' reduced costs by client."""
    rules, (m, n), loads = location.constraints, costs.shape, prices.load_prices[:, sites]
    (site, site_row, site_factor), reduced = rules.unit_terms, costs[sites]
    reduced -= prices.multipliers
    is_priced = loads.any(axis=0)
    reduced[is_priced] += loads[:, is_priced].T @ rules.uses
    sizes = np.abs(prices.multipliers).sum() + np.abs(loads).T @ rules.uses.sum(axis=1)
    if rules.n_rows:
        column, row, factor = rules.pair_terms.in_spans(sites * n, n)
        reduced += np.bincount(column, terms := prices.row_prices[row] * factor, reduced.size).reshape(-1, n)
        sizes += np.bincount(column // n, np.abs(terms), len(sites))
    back = loads * np.where(loads > 0, np.minimum(rules.upper[:, sites], 1e300), rules.lower[:, sites])
    own = np.bincount(site, prices.row_prices[site_row] * site_factor, m)[sites]
    gains, opening = np.minimum(reduced, 0.0).sum(axis=1), location.opening[sites]
    size = opening + np.abs(back).sum(axis=0) + np.abs(own) - gains
    values = opening + own - back.sum(axis=0) + gains - (n + 16) * EPSILON * size - 16 * EPSILON * sizes
    constant = -prices.row_prices @ rules.row_limits
    return values, constant - 1e-13 * float(prices.row_prices @ np.abs(rules.row_limits)), reduced
