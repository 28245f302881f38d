"""What a site is worth when each client i pays λ_i for being served, from lists of the costs that can matter.

ρ_j = f_j + min Σ_{i in S} (c_ij − λ_i), over the sets S that site j may serve: all clients with a negative term or,
under size bounds, the cheapest few. `ascent` builds its bound from these, and the sized swap search screens by them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import EPSILON, Array, blocks, kernel, summing_kernel
from polyopt._runtime.ranking import cheapest_subset
from polyopt.core.pieces import Piece, joined
from polyopt.core.siting import Siting

_DENSE_SHARE = 0.25  # a site with more clients than this lists all, since a full row vectorises


class CostLists(NamedTuple):
    """Per site, the clients that cost less than their cap; a site with a full row leaves `client` unused.

    Values hold only for multipliers up to `caps`, so `value_sites` lowers them to that. `own[j]` is the
    client that site j must serve, or −1. Under size bounds, that client's cost counts towards `opening`.
    """

    start: Array
    stop: Array
    client: Array
    cost: Array
    caps: Array
    opening: Array
    size_min: Array
    size_max: Array
    own: Array
    sized: bool


def list_costs(
    siting: Siting, sites: Array, caps: Array | None = None, should_stop: Callable[[], bool] = bool
) -> CostLists | None:
    """The cost lists of `sites`, indexed by site; None if told to stop. With size bounds there are no caps."""
    caps = np.full(siting.n_clients, np.inf) if caps is None else caps
    pieces: list[Piece] = []
    serves_itself = siting.own and siting.sized
    opening = siting.opening.copy() if serves_itself else siting.opening

    def from_tables() -> Iterator[Piece]:
        for part in blocks(len(sites), siting.n_clients, 1 << 24 if siting.table is not None else 1 << 21):
            some = sites[part]
            table, rows = (siting.costs(some), np.arange(len(some))) if siting.table is None else (siting.table, some)
            if serves_itself:
                opening[some] += table[rows, some]
            yield Piece(np.arange(part.start, part.stop), *_compress(table, rows, caps))

    for piece in siting.pairs(sites, caps) if siting.is_indexed and not siting.sized else from_tables():
        if pieces and should_stop():
            return None
        pieces.append(piece)
    position, lengths, client, cost = pieces[0] if len(pieces) == 1 else joined(pieces)
    start, stop = np.zeros((2, siting.n_sites), np.int64)
    stop[sites[position]] = np.cumsum(lengths)
    start[sites[position]] = stop[sites[position]] - lengths
    own = siting.all_sites if siting.own else np.full(siting.n_sites, -1)
    return CostLists(start, stop, client, cost, caps, opening, siting.size_min, siting.size_max, own, siting.sized)


def streamed_values(siting: Siting, multipliers: Array, clock: Clock, sites: Array | None = None) -> Array | None:
    """ρ of all or some sites without size bounds, rounded down, with no list kept; None if time runs out."""
    sites = siting.all_sites if sites is None else sites
    gains, opening = np.empty(len(sites)), siting.opening[sites]
    for piece in siting.pairs(sites, multipliers):
        if clock.expired:
            return None
        _gains_in_piece(piece, multipliers, gains)
    return opening - gains - (siting.n_clients + 16) * EPSILON * (opening + gains)


@summing_kernel
def _gains_in_piece(piece: Piece, multipliers: Array, gains: Array) -> None:
    start, clients, costs = np.uint64(0), piece.client, piece.value
    for site, length in zip(piece.position, piece.lengths):
        total = 0.0
        for entry in range(start, start + np.uint64(length)):
            total += max(multipliers[clients[entry]] - costs[entry], 0.0)
        gains[site], start = total, start + np.uint64(length)


def exact_values(siting: Siting, sites: Array, multipliers: Array, clock: Clock) -> Array:
    """ρ of each of `sites`; inf for those that time did not reach."""
    values = np.full(len(sites), np.inf)
    for part in blocks(len(sites), siting.n_clients, 1 << 19):
        if clock.expired or (lists := list_costs(siting, sites[part])) is None:
            break
        value_sites(lists, sites[part], multipliers, values[part])
    return values


def priced_values(siting: Siting, sites: Array, multipliers: Array, price: float, clock: Clock) -> Array:
    """Lower bounds on those: a site may serve any number of clients, at `price` or 0 for each beyond its bound."""
    gains = np.full((2, len(sites)), np.inf)
    for part in blocks(len(sites), siting.n_clients, 1 << 22 if siting.table is not None else 1 << 19):
        if clock.expired:
            break
        table = siting.table if siting.table is not None else siting.costs(sites[part])
        rows = sites[part] if table is siting.table else np.arange(len(table))
        _sum_gains(table, rows, multipliers, price, gains[0, part], gains[1, part])
    allowance = price * (siting.size_max if price > 0 else siting.size_min)[sites]
    margin = 1 + 1e-11
    return siting.opening[sites] + np.maximum(gains[0] * margin, gains[1] * margin - allowance - 1e-11 * abs(allowance))


@summing_kernel
def _sum_gains(table: Array, rows: Array, multipliers: Array, price: float, free: Array, priced: Array) -> None:
    for position in range(len(rows)):
        row, without_price, with_price = table[rows[position]], 0.0, 0.0
        for client in range(len(row)):
            reduced = row[client] - multipliers[client]
            without_price += reduced if reduced < 0 else 0.0
            with_price += reduced + price if reduced + price < 0 else 0.0
        free[position], priced[position] = without_price, with_price


@kernel
def _compress(table: Array, rows: Array, caps: Array) -> tuple[Array, Array, Array]:
    n_clients, total = len(caps), 0
    lengths = np.empty(len(rows), np.int64)
    for position in range(len(rows)):
        row, length = table[rows[position]], 0
        for client in range(n_clients):
            length += row[client] < caps[client]
        lengths[position] = n_clients if length > _DENSE_SHARE * n_clients else length
        total += lengths[position]
    # One spare entry lets the loop below write without branching.
    clients, costs, entry = np.empty(total + 1, np.uint32), np.empty(total + 1), 0
    for position in range(len(rows)):
        row, full = table[rows[position]], lengths[position] == n_clients
        for client in range(n_clients):
            clients[entry], costs[entry] = client, row[client]
            entry += full | (row[client] < caps[client])
    return lengths, clients[:total], costs[:total]


@kernel
def _sized_choice(lists: CostLists, site: int, multipliers: Array, scratch: Array) -> tuple[float, float, int]:
    """`cheapest_subset` of a site's reduced costs, without its own client."""
    own, length = lists.own[site], 0
    for entry in range(lists.start[site], lists.stop[site]):
        client = lists.client[entry]
        scratch[length] = lists.cost[entry] - multipliers[client]
        length += (client != own) & (lists.cost[entry] < np.inf)
    taken = 1 if own >= 0 else 0
    return cheapest_subset(scratch, length, lists.size_min[site] - taken, lists.size_max[site] - taken)


@summing_kernel
def value_sites(lists: CostLists, sites: Array, multipliers: Array, values: Array) -> None:
    """Fill `values` with ρ of each of `sites`, less the most that rounding can have added.

    It first lowers `multipliers` to the caps, in place: above its cap, a client would gain from unlisted sites.
    """
    n_clients, caps = len(multipliers), lists.caps
    for client in range(n_clients):
        multipliers[client] = min(multipliers[client], caps[client])
    starts, stops, all_clients, all_costs = lists.start, lists.stop, lists.client, lists.cost
    scratch = np.empty(n_clients + 1 if lists.sized else 0)
    for position in range(len(sites)):
        site = sites[position]
        start, length = np.uint64(starts[site]), np.uint64(stops[site] - starts[site])
        total = 0.0
        if lists.sized:
            total, threshold, count = _sized_choice(lists, site, multipliers, scratch)
            own = multipliers[site] if lists.own[site] >= 0 else 0.0
            if total == np.inf:
                values[position] = np.inf
                continue
            magnitude = abs(total) + 2 * count * max(threshold, 0.0) + abs(own)
            total -= own
        else:
            if length == n_clients:
                for client in range(length):
                    reduced = all_costs[start + client] - multipliers[client]
                    total += reduced if reduced < 0 else 0.0
            else:
                for entry in range(start, start + length):
                    reduced = all_costs[entry] - multipliers[all_clients[entry]]
                    total += reduced if reduced < 0 else 0.0
            magnitude = -total
        opening = lists.opening[site]
        values[position] = opening + total - (n_clients + 16) * EPSILON * (opening + magnitude)


@kernel
def count_service(lists: CostLists, sites: Array, multipliers: Array, served: Array) -> None:
    """Add 1 to `served` for each client in the best set of each of `sites`."""
    clients, costs = lists.client, lists.cost
    scratch = np.empty(len(multipliers) + 1 if lists.sized else 0)
    for site in sites:
        entries = range(np.uint64(lists.start[site]), np.uint64(lists.stop[site]))
        if not lists.sized:
            for entry in entries:
                served[clients[entry]] += costs[entry] < multipliers[clients[entry]]
            continue
        _, threshold, left = _sized_choice(lists, site, multipliers, scratch)
        own = lists.own[site]
        if own >= 0:
            served[own] += 1
        for tied in (False, True):
            for entry in entries:
                reduced = costs[entry] - multipliers[clients[entry]]
                if left > 0 and (reduced == threshold if tied else reduced < threshold) and clients[entry] != own:
                    served[clients[entry]] += 1
                    left -= 1
