"""Finding the cuts that the root's averages break. The priced tree calls it, and `core.cuts` states them."""

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.cuts import forced_moves, rival_sites
from polyopt.core.location import Location, Options
from polyopt.proofs import CapacityCut, CliqueCut, Cut, ImplicationCut
from polyopt.sites.priced.ascent import Dual

_MOST_CLIENTS = 60  # in one cut; larger clusters hardly gain from rounding
# In sites, divided by the fourth root of the clients to favour short rows. The averages are no more exact than this.
_LEAST_SHORTFALL = 0.08


def broken_cuts(location: Location, options: Options, flow: Array, dual: Dual, values: Array) -> list[Cut]:
    """`values` says how attractive each site is, the lower the more."""
    cuts: list[Cut] = [*_capacity_cuts(location, options, flow, dual.share)]
    if len(location.constraints.unit_terms.row):
        cuts += _clique_cuts(location, dual.share, values)
    if len(dual.values):
        cuts += _implication_cuts(location, options, flow, dual.values)
    return cuts


def _clique_cuts(location: Location, share: Array, values: Array) -> list[CliqueCut]:
    """One grows from each site in doubt. Unused sites fill it up, since they would step in for the others."""
    rivals, rank, cuts = rival_sites(location.constraints), np.empty(len(share), np.int64), {}
    rank[np.lexsort((values, -np.round(share, 2)))] = np.arange(len(share))

    def rivals_of(site: int) -> Array:
        return rivals.indices[rivals.indptr[site] : rivals.indptr[site + 1]]

    for seed in np.flatnonzero(share > 0.02).tolist():
        members, others, is_rival = [seed], rivals_of(seed), np.zeros(len(share), np.bool_)
        others = others[np.argsort(rank[others])]
        while len(others := others[others != members[-1]]) and share[members].sum() + share[others].sum() > 1.03:
            members.append(int(others[0]))
            is_rival[:], is_rival[rivals_of(members[-1])] = False, True
            others = others[is_rival[others]]
        if share[members].sum() > 1.03:
            cuts[frozenset(members)] = CliqueCut(np.sort(members))
    return list(cuts.values())


def _implication_cuts(location: Location, options: Options, flow: Array, values: Array) -> list[ImplicationCut]:
    variables, moves, used = location.constraints.variables, forced_moves(location.constraints), flow > 0.01
    shape = location.n_sites, location.n_clients
    needed = (moves @ sparse.csr_array((flow[used], (options.site[used], options.client[used])), shape=shape)).tocoo()
    moved = np.append(values - variables.lower, variables.upper - values)[needed.row]
    is_broken = needed.data > moved + 0.03 * moves.max(axis=1).toarray().ravel()[needed.row]
    found = zip(needed.col[is_broken].tolist(), needed.row[is_broken].tolist())
    return [ImplicationCut(client, line % len(values), line < len(values)) for client, line in found]


def _capacity_cuts(location: Location, options: Options, flow: Array, share: Array) -> list[CapacityCut]:
    """A set of clients grows from each site in doubt, by the client that shares the most flow with it.

    The most broken come first, and each client is in few of them.
    """
    limits, n, m = location.constraints.limits, location.n_clients, location.n_sites
    if (
        not len(limits.uses)
        or not limits.uses[0].max() <= (capacity := limits.upper[0, : limits.n_real].max()) < np.inf
    ):
        return []
    amounts, site, used = limits.uses[0], options.site, (flow > 0.01) & (options.site < limits.n_real)
    by_site = sparse.csr_array((flow[used], (site[used], options.client[used])), shape=(m, n))
    by_client = by_site.T.tocsr()
    lists = (by_site.indptr, by_site.indices, by_site.data), (by_client.indptr, by_client.indices, by_client.data)
    seeds = np.unique(options.client[used][flow[used] < 0.9])
    shortfalls, members = _grow(seeds, *lists, share, amounts, capacity)
    cuts, taken, seen = [], np.zeros(n), set()
    for at in np.argsort(-shortfalls)[: np.count_nonzero(shortfalls > _LEAST_SHORTFALL)]:
        clients = np.sort(members[at][members[at] >= 0])
        if taken[clients].mean() > 1.5 or clients.tobytes() in seen:
            continue
        seen.add(clients.tobytes())
        taken[clients] += 1
        total = amounts[clients].sum() * (1 - 1e-9)
        needed = int(np.ceil(total / capacity))
        rest = total - (needed - 1) * capacity
        factors = np.zeros(n)
        factors[clients] = np.minimum(amounts[clients] / rest, 1.0)
        # A site counts either as open, or by what it takes. Whichever is less goes into the cut.
        is_counted = (by_site @ factors >= share * 0.9) & (share > 0.01)
        # An unused one would step in for its neighbours if most of its options are these clients.
        listed = np.bincount(site, factors[options.client], m)
        inside = np.bincount(site, factors[options.client] > 0, m) / np.maximum(np.diff(options.start), 1)
        is_counted |= (share <= 0.01) & (listed > 1) & (inside > 0.5)
        cuts.append(CapacityCut(clients, np.flatnonzero(is_counted[: limits.n_real]), needed, rest))
    return cuts


@kernel
def _grow(
    seeds: Array, by_site: tuple, by_client: tuple, share: Array, amounts: Array, capacity: float
) -> tuple[Array, Array]:
    """For each seed, the most by which a set on its way falls short, and that set, filled up with −1."""
    (site_start, client, site_flow), (client_start, site, client_flow) = by_site, by_client
    shortfalls, members = np.zeros(len(seeds)), np.full((len(seeds), _MOST_CLIENTS), -1)
    pull, served, touched = np.zeros(len(amounts)), np.zeros(len(share)), np.empty(len(share), np.int64)
    frontier = np.empty(len(amounts), np.int64)
    for at in range(len(seeds)):
        chosen, newest, total, best_size = members[at], np.int64(seeds[at]), 0.0, 0
        pull[newest], frontier[0], width = 1.0, newest, 1
        for size in range(1, _MOST_CLIENTS + 1):
            chosen[size - 1], total, pull[newest] = newest, total + amounts[newest], -np.inf
            for entry in range(client_start[newest], client_start[newest + 1]):
                for other in range(site_start[site[entry]], site_start[site[entry] + 1]):
                    if pull[client[other]] == 0:
                        frontier[width], width = client[other], width + 1
                    pull[client[other]] += min(client_flow[entry], site_flow[other])
            needed, count, held = np.ceil(total * (1 - 1e-9) / capacity), 0, 0.0
            rest = total * (1 - 1e-9) - (needed - 1) * capacity
            for member in chosen[: size if needed > 1 and rest > 1e-3 * capacity else 0]:
                for entry in range(client_start[member], client_start[member + 1]):
                    if served[site[entry]] == 0:
                        touched[count], count = site[entry], count + 1
                    served[site[entry]] += 1e-12 + client_flow[entry] * min(amounts[member] / rest, 1.0)
            for each in touched[:count]:
                held, served[each] = held + min(served[each], share[each]), 0.0
            if count and (needed - held) / size**0.25 > shortfalls[at]:
                shortfalls[at], best_size = (needed - held) / size**0.25, size
            for each in frontier[:width]:
                newest = each if pull[each] > pull[newest] else newest
            if pull[newest] <= 0:
                break
        for each in frontier[:width]:
            pull[each] = 0.0
        chosen[best_size:] = -1
    return shortfalls, members
