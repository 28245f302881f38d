"""Moving single sites under tight loads, where clusters are large. `sites.priced.plan` runs it on the best answer.

With the open sites' prices held still, and any price on the newcomer, a move's cost follows as if there were no loads,
and is a lower bound. The moves with the least such bounds are tried in full, by assigning and recentring.
"""

from collections.abc import Iterator

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.location import Solution
from polyopt.sites.priced.rounding import Rounding, solution_of
from polyopt.sites.priced.swaps import POOL_PAIRS, costs_after_moves, priced_siting

_PRICES = 4  # that the newcomers are valued at
_HOPE = 0.5  # of a cluster's cost; a trial that starts further above the best answer is given up
_TRIALS = 40  # in a row without a gain
_REPEATS = 3  # of one site in those trials, coming or going


def relocate(rounding: Rounding, clock: Clock) -> None:
    state, tried = rounding.state, set[tuple[int, int]]()
    while not clock.expired and not state.closed:
        solution, before = solution_of(rounding.location, state.answer), state.cost
        prices = rounding.prices_at(solution)
        for coming, going in _hopeful_moves(rounding, solution, prices, tried):
            tried.add((coming, going))
            sites = np.setdiff1d(np.append(solution.sites, coming), [going, -1])
            rounding.descend(sites, 1, None, prices, hope=(1 + _HOPE / len(sites)) * state.cost)
            if state.cost < before * (1 - 1e-4) or clock.expired:
                break
        else:
            return


def _hopeful_moves(rounding: Rounding, solution: Solution, prices: Array, tried: set) -> Iterator[tuple[int, int]]:
    """The site that comes and the one that goes, or −1 for none."""
    location, constraints, rng, sites = rounding.location, rounding.location.constraints, rounding.rng, solution.sites
    pool = np.union1d(sites, rng.permutation(constraints.n_real)[: max(POOL_PAIRS // location.n_clients, len(sites))])
    chosen, table, floors = np.searchsorted(pool, sites), location.costs(pool), np.array(-np.inf)
    ranked = sites[np.argsort(constraints.uses.sum(axis=1) @ prices[:, sites])]
    for like in np.unique(prices[:, ranked[np.linspace(0, len(sites) - 1, _PRICES).astype(int)]].T, axis=0):
        assumed = np.where(np.isin(pool, sites), prices[:, pool], like[:, None])
        siting = priced_siting(location, pool, table.copy(), location.opening[pool], assumed)
        floors = np.maximum(floors, costs_after_moves(siting, chosen, np.isin(pool, constraints.fixed)))
    floors[-1, -1], counts, left = np.inf, np.zeros(location.n_sites + 1), _TRIALS
    comers, goers = np.append(pool, -1), np.append(sites, -1)
    for at in np.argsort(floors, axis=None)[: np.count_nonzero(floors < rounding.state.cost)].tolist():
        move = int(comers[at // len(goers)]), int(goers[at % len(goers)])
        if move not in tried and counts[list(move)].max() < _REPEATS:
            counts[list(move)], counts[-1], left = counts[list(move)] + 1, 0, left - 1
            yield move
        if not left:
            return
