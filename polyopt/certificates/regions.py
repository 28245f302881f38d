"""The cheapest set of open sites under counts on nested regions, for the checkers of both trees over sites."""

import math

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import indices, lowered_sum, require

# Its sites, and the fewest and most of them that open.
Region = tuple[Array, int, int]


def with_region(regions: list[Region], decision: proofs.RegionDecision, n_sites: int) -> list[Region]:
    sites = np.unique(indices(decision.sites, n_sites))
    shared = [(len(np.intersect1d(sites, other)), min(len(sites), len(other))) for other, _, _ in regions]
    require(all(count in (0, smaller) for count, smaller in shared), "Two regions of the tree overlap.")
    return sorted([(sites, decision.fewest, decision.most), *regions], key=lambda region: len(region[0]))


def kinds_of(regions: list[Region], n_sites: int) -> Array:
    """For each site, the position of the smallest region that holds it. The same regions hold all of a kind."""
    kinds = np.zeros(n_sites, np.int64)
    for position in reversed(range(len(regions))):
        kinds[regions[position][0]] = position
    return kinds


def best_choice(values: Array, state: Array, regions: list[Region]) -> float:
    """The least sum of values over the open sets; `state` is 1 for open, −1 for closed, and 0 for free.

    Regions are nested, smallest first, so each in turn opens its cheapest and closes its dearest as it must.
    """
    state = state.copy()
    for sites, fewest, most in regions:
        free, n_open = sites[state[sites] == 0], int((state[sites] == 1).sum())
        free = free[np.argsort(values[free], kind="stable")]
        if n_open > most or n_open + len(free) < fewest or fewest > most:
            return math.inf
        state[free[: max(fewest - n_open, 0)]], state[free[most - n_open :]] = 1, -1
    return lowered_sum(values[(state == 1) | ((state == 0) & (values < 0))])
