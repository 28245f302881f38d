"""Answers for k-center, where only the worst-served client counts: farthest-first seeds, 1-centers and swaps.

Under size bounds it swaps to lessen the number of clients beyond a radius. The k-center plan and bisection call it.
"""

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt.assignment import transport
from polyopt.core.siting import Siting
from polyopt.engine.alternation import alternate
from polyopt.engine.state import SearchState
from polyopt.sites.recentring import Served
from polyopt.sites.sums.search import Sites
from polyopt.sites.sums.sized_swap import SizedSearch

# Radii closer than this factor are the same up to rounding.
JUST_BELOW = 1 - 1e-12
_EXTREMES, _NEAR_SITES = 12, 150


def farthest_first(siting: Siting, rng: np.random.Generator, clock: Clock) -> tuple[Array, Array]:
    """k sites, each the best one for the client served worst so far; and those clients, plus one more.

    On a metric this is within twice the optimum (Gonzalez, "Clustering to minimize the maximum
    intercluster distance").
    """
    paid, free = np.full(siting.n_clients, np.inf), np.ones(siting.n_sites, np.bool_)
    clients = [int(rng.integers(siting.n_clients))]
    while len(clients) <= siting.most and not clock.expired:
        site = clients[-1]
        if not siting.own or not free[site]:
            unused = np.flatnonzero(free)
            site = unused[np.argmin(siting.costs(unused, np.array(clients[-1:])))]
        free[site] = False
        np.minimum(paid, siting.costs(np.array([site]))[0], out=paid)
        paid[clients[-1]] = -1.0
        clients.append(int(np.argmax(paid)))
    return filled_up(siting, np.flatnonzero(~free)), np.unique(clients)


def filled_up(siting: Siting, sites: Array) -> Array:
    """The distinct ones of `sites`, and others until there are k."""
    sites = np.unique(sites)
    if len(sites) == siting.most:
        return sites
    return np.concatenate(
        [sites, np.setdiff1d(siting.all_sites, sites, assume_unique=True)[: siting.most - len(sites)]]
    )


def one_center(siting: Siting, clients: Array, start: int, below: float = np.inf) -> int | None:
    """The site with the least worst cost to `clients`, if that is under `below`.

    A few extreme clients decide it, so they are found one at a time, from the site `start`.
    """
    pool, worst_known, site, known = siting.all_sites, np.zeros(siting.n_sites), start, -1.0
    while True:
        costs = siting.costs(np.array([site]), clients)[0]
        farthest = np.argmax(costs)
        if costs[farthest] <= known:
            return site
        worst_known = np.maximum(worst_known, siting.costs(pool, clients[[farthest]])[:, 0])
        possible = (worst_known < below) & (worst_known <= costs[farthest])
        pool, worst_known = pool[possible], worst_known[possible]
        if not len(pool):
            return None
        site, known = int(pool[np.argmin(worst_known)]), worst_known.min()


def near_centres(siting: Siting, clients: Array, start: int, below: float, rng: np.random.Generator) -> Array:
    """A sample of the sites whose worst cost to `clients` is about under `below`, as a few extreme ones show."""
    pool, site = siting.all_sites, start
    for _ in range(_EXTREMES):
        farthest = clients[[np.argmax(siting.costs(np.array([site]), clients)[0])]]
        pool = pool[(siting.costs(pool, farthest)[:, 0] < below) | (pool == start)]
        site = int(rng.choice(pool))
    return rng.permutation(pool)[:_NEAR_SITES]


def recentre(siting: Siting, sites: Array, clock: Clock, rounds: int) -> tuple[Array, float]:
    """Alternate between nearest sites and each cluster's 1-center. Returns the sites and their radius."""

    def served(sites: Array) -> Served:
        labels, paid = siting.nearest(sites)
        return Served(float(paid.max()), sites, labels)

    def moved(before: Served) -> Served:
        sites, used = before.sites.copy(), np.unique(before.labels)
        for slot in used[siting.movable(sites[used])]:
            if not clock.expired:
                site = one_center(siting, np.flatnonzero(before.labels == slot), int(sites[slot]))
                sites[slot] = sites[slot] if site is None else site
        return served(filled_up(siting, sites))

    last = alternate(served(sites), moved, clock, rounds, 1 - JUST_BELOW)
    return last.sites, last.cost


def swap_to_local_optimum(siting: Siting, sites: Array, clock: Clock) -> tuple[Array, float]:
    """Swap one site at a time while that lowers the radius."""
    sites = sites.copy()
    while True:
        labels, paid = siting.nearest(sites)
        below = paid.max() * JUST_BELOW
        choices = np.zeros(siting.n_clients, np.int64)
        for part in blocks(len(sites), siting.n_clients):
            choices += (siting.costs(sites[part]) < below).sum(axis=0)
        for slot in np.flatnonzero(siting.movable(sites) & (below > 0)).tolist():
            if clock.expired:
                return sites, float(paid.max())
            needy = np.flatnonzero((choices == 0) | ((choices == 1) & (labels == slot)))
            if (site := one_center(siting, needy, sites[slot], below)) is not None:
                sites[slot] = site
                break
        else:
            return sites, float(paid.max())


def offer_sized(siting: Siting, sites: Array, state: SearchState) -> bool:
    """Offer `sites` with the assignment of least radius under the size bounds, found by bisection."""
    costs = siting.costs(sites)
    if siting.own:
        costs[:, sites] = np.where(np.eye(len(sites)), costs[:, sites], np.inf)
    radii = np.unique(costs[(costs >= costs.min(axis=0).max()) & (costs < state.cost)])
    low, high, improved = 0, len(radii), False
    middle = high - 1
    while low < high and not (state.answer is not None and state.clock.expired):
        within = np.where(costs <= radii[middle], costs, np.inf)
        found = transport.assign_table(within, siting.size_min[sites], siting.size_max[sites])
        if found is None:
            low = middle + 1
        else:
            radius = costs[found.labels, np.arange(siting.n_clients)].max()
            improved |= state.offer(radius, Sites(sites, found.labels))
            high = int(np.searchsorted(radii, radius))
        middle = (low + high) // 2
    return improved


def improve_sized(siting: Siting, sites: Array, state: SearchState, exhaustive: bool) -> None:
    """Offer `sites`, then look for sites with no client at the best radius, and repeat.

    With `exhaustive`, it ends where no single swap lowers the radius.
    """
    offer_sized(siting, sites, state)
    while not state.finished:
        below = state.cost * JUST_BELOW
        counting = siting.with_costs(lambda costs, below=below: 1.0 * (costs >= below))  # type: ignore[misc]
        search = SizedSearch(
            counting.tabulated() if siting.table is not None else counting, siting.n_clients + 1, state.clock
        )
        allocation = search.improve(search.start_from(sites), 3 if state.answer is not None else np.inf)
        if allocation.cost > 0 and exhaustive and state.answer is not None:
            allocation = search.improve(search.allocate(state.answer.sites), below=0.5)
        if allocation.cost > 0 or not offer_sized(siting, allocation.sites, state):
            return
        sites = allocation.sites
