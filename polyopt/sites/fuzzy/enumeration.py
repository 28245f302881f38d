"""Exact discrete fuzzy k-means for small inputs, by a search through the sets of centres.

The cost Σ_i 1 / Σ_j (1 / c_ij) is supermodular: a centre gains less the more are open. So r more centres
gain at most the sum of the r largest single gains, which prunes the search. The fuzzy plan ends with it.
"""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.proofs import Enumerated
from polyopt.sites.neighbourhood import closeness
from polyopt.sites.sums.search import Sites


def enumerate_centres(siting: Siting, state: SearchState) -> None:
    """Close `state`, unless time runs out."""
    table, floor = closeness(siting, siting.all_sites), np.inf
    waiting: list[tuple[tuple[int, ...], Array, float]] = [
        (tuple(siting.fixed), np.setdiff1d(siting.all_sites, siting.fixed), 0.0)
    ]
    if len(siting.fixed) == siting.most:
        waiting = [(tuple(siting.fixed[1:]), siting.fixed[:1], 0.0)]
    while waiting:
        if state.clock.expired:
            return
        chosen, pool, bound = waiting.pop()
        if bound >= state.cutoff:
            floor = min(floor, bound)
            continue
        held, left = table[list(chosen)].sum(axis=0), siting.most - len(chosen)
        costs = (1 / (held + table[pool])).sum(axis=1)
        order = np.argsort(costs, kind="stable")
        pool, costs = pool[order], costs[order]
        if left == 1:
            state.offer(costs[0] if costs[0] < 1e280 else np.inf, Sites(np.array([*chosen, pool[0]])))
            floor = min(floor, costs[0] * (1 - 1e-12) if costs[0] < 1e280 else np.inf)
            continue
        bounds = np.zeros(len(pool) - left + 1)
        if chosen:  # child t takes pool[t], and then only later ones
            now = (1 / held).sum()
            bounds = now * (1 - 1e-12 * left) - np.convolve(now - costs, np.ones(left), "valid")
        hopeful = bounds < state.cutoff
        floor = min(floor, bounds[~hopeful].min(initial=np.inf))
        waiting += [((*chosen, pool[t]), pool[t + 1 :], bounds[t]) for t in np.flatnonzero(hopeful)[::-1]]
    state.raise_bound(floor, Enumerated(()))
