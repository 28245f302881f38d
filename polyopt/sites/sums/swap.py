"""Single-swap local search without size bounds: open, close or swap one site at a time.

Each client keeps its two cheapest open sites, so one scan of a candidate's costs prices its swap
against every open site (Schubert and Rousseeuw, "Fast and Eager k-Medoids Clustering"). `SiteSearch` calls it.
Fixed sites come first in the list of open sites, where no move looks at them.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks, kernel, summing_kernel
from polyopt.core.siting import Siting
from polyopt.engine.drawing import draw_in_proportion, draw_several
from polyopt.engine.state import LEAST_GAIN
from polyopt.sites.sums import listed_swap

# Stands in for the cost of an unserved client. It is finite so that such clients can be counted.
UNSERVED = 1e290
_LISTED_SITES = 40  # from so many open sites, swaps read lists where there is an index
_LISTED_PAIRS = 20_000_000  # at a time, with 24 bytes each
_ROUGH_GAIN = 5e-3  # of the cost, for a million clients
_COSTS_PER_CALL = 100_000_000  # between two looks at the clock


class _Service(NamedTuple):
    """Each client's cheapest and second-cheapest open site, as positions in the list of open sites."""

    first: Array
    second: Array
    first_cost: Array
    second_cost: Array


class _Moves(NamedTuple):
    """The rows that may enter, how many sites stay fixed and may be open, and the visits that one call may make."""

    candidates: Array
    n_fixed: int
    fewest: int
    most: int
    budget: int


class _Progress(NamedTuple):
    """How many sites are open, which candidate is next, and the visits since the last move."""

    n_open: int
    turn: int
    quiet: int


def seed_sites(siting: Siting, rng: np.random.Generator, clock: Clock) -> Array:
    """The fixed sites and then, up to `fewest`, the best for a client drawn in proportion to what it pays."""
    paid = np.full(siting.n_clients, UNSERVED)
    free = np.ones(siting.n_sites, np.bool_)
    free[siting.fixed] = False
    np.minimum(paid, siting.nearest(siting.fixed)[1], out=paid)
    placed = len(siting.fixed)
    while placed < siting.fewest:
        if clock.expired:
            free[rng.choice(np.flatnonzero(free), siting.fewest - placed, replace=False)] = False
            break
        if siting.is_indexed and siting.own and placed >= 4 * _LISTED_SITES:  # a batch rarely has two close together
            drawn = np.unique(draw_several(paid, rng.random(min(placed // 4, siting.fewest - placed))))
            drawn = drawn[free[drawn]] if free[drawn].any() else rng.permutation(np.flatnonzero(free))[: len(drawn)]
            free[drawn], placed = False, placed + len(drawn)
            np.minimum(paid, siting.nearest(drawn)[1], out=paid)
            continue
        site = client = draw_in_proportion(paid, rng.random())
        if not siting.own or not free[client]:
            costs = np.minimum(siting.costs(siting.all_sites, np.array([client]))[:, 0], UNSERVED)
            site = int(np.argmin(np.where(free, costs + siting.opening, np.inf)))
        free[site], placed = False, placed + 1
        np.minimum(paid, siting.costs(np.array([site]))[0], out=paid)
    return np.flatnonzero(~free)


def improve(siting: Siting, sites: Array, clock: Clock, candidates: Array | None = None) -> tuple[Array, float]:
    """Apply improving moves that bring in `candidates` (all, if None) until none is left or time is up.

    Returns the open sites and their cost, which is inf if a client is left unserved.
    """
    # Where only some candidates are asked for among so many pairs, the last small gains are not worth their time.
    least_gain = _ROUGH_GAIN * min(siting.n_clients / 1e6, 1) * (candidates is not None)
    candidates = siting.all_sites if candidates is None else candidates
    sites = siting.with_fixed_first(sites)
    if siting.table is not None:
        return _improve_rows(siting, siting.table, siting.opening, sites, candidates, clock)
    is_listed = siting.is_indexed and (len(sites) >= _LISTED_SITES or len(sites) < siting.most)
    if is_listed:
        parts = blocks(len(candidates), 4 * siting.n_clients // len(sites), _LISTED_PAIRS)
    else:
        parts = blocks(len(candidates), siting.n_clients, max(1 << 21, 2 * len(sites) * siting.n_clients))
    cost, quiet, turn = np.inf, 0, 0
    while turn == 0 or (quiet < len(parts) and not clock.expired):
        pool = np.concatenate([sites, np.setdiff1d(candidates[parts[turn % len(parts)]], sites)])
        before = cost
        if is_listed:
            found, cost = listed_swap.improve(siting, sites, pool, clock, least_gain)
        else:
            rows, every = np.arange(len(sites)), np.arange(len(pool))
            rows, cost = _improve_rows(siting, siting.costs(pool), siting.opening[pool], rows, every, clock)
            found = pool[rows]
        is_quiet = np.array_equal(found, sites) or before < cost * (1 + least_gain)
        quiet = quiet + 1 if is_quiet else 1  # a part is left only when it is quiet
        sites, turn = found, turn + 1
    return sites, cost


def _improve_rows(
    siting: Siting, table: Array, opening: Array, rows: Array, candidates: Array, clock: Clock
) -> tuple[Array, float]:
    n_clients = table.shape[1]
    slots = np.empty(len(table), np.int64)
    slots[: len(rows)] = rows
    service = _Service(*np.empty((2, n_clients), np.int64), *np.empty((2, n_clients)))
    _serve_all(table, slots, len(rows), service)
    progress, budget = _Progress(len(rows), 0, 0), max(1, _COSTS_PER_CALL // n_clients)
    moves = _Moves(candidates, len(siting.fixed), siting.fewest, siting.most, budget)
    while progress.quiet < len(candidates) and not clock.expired:
        progress = _descend(table, opening, slots, service, moves, progress)
    count = progress.n_open
    cost = float(service.first_cost.sum() + opening[slots[:count]].sum())
    return slots[:count], cost if cost < UNSERVED else np.inf


@kernel
def _admit(service: _Service, client: int, slot: int, cost: float) -> None:
    if cost < service.first_cost[client]:
        service.second[client], service.second_cost[client] = (service.first[client], service.first_cost[client])
        service.first[client], service.first_cost[client] = slot, cost
    else:
        service.second[client], service.second_cost[client] = slot, cost


@kernel
def _forget(service: _Service, client: int) -> None:
    service.first[client], service.second[client] = 0, 0
    service.first_cost[client], service.second_cost[client] = UNSERVED, UNSERVED


@kernel
def _serve_all(table: Array, slots: Array, count: int, service: _Service) -> None:
    second_cost = service.second_cost
    for client in range(table.shape[1]):
        _forget(service, client)
    for slot in range(count):
        row = table[slots[slot]]
        for client in range(len(row)):
            if row[client] < second_cost[client]:
                _admit(service, client, slot, row[client])


@kernel
def _serve_after_change(table: Array, slots: Array, count: int, service: _Service, changed: int) -> None:
    """Update the clients after a new site has taken position `changed`."""
    row = table[slots[changed]]
    first, second, _, second_cost = service
    for client in range(len(row)):
        if first[client] == changed or second[client] == changed:
            _forget(service, client)
            for slot in range(count):
                if table[slots[slot], client] < second_cost[client]:
                    _admit(service, client, slot, table[slots[slot], client])
        elif row[client] < second_cost[client]:
            _admit(service, client, changed, row[client])


@kernel
def _closing_losses(opening: Array, slots: Array, count: int, service: _Service, losses: Array) -> float:
    """Fill in what closing each open site would add to the service cost. Returns the present total cost."""
    total = 0.0
    for slot in range(count):
        losses[slot] = 0.0
        total += opening[slots[slot]]
    first, _, first_cost, second_cost = service
    for client in range(len(first)):
        losses[first[client]] += second_cost[client] - first_cost[client]
        total += first_cost[client]
    return total


@summing_kernel
def _change_by_swap(row: Array, service: _Service, slot: int) -> float:
    """The change in service cost, summed so that no large terms cancel."""
    first, _, first_cost, second_cost = service
    change = 0.0
    for client in range(len(row)):
        kept = second_cost[client] if first[client] == slot else first_cost[client]
        change += min(row[client], kept) - first_cost[client]
    return change


@kernel
def _scan_candidate(row: Array, service: _Service, relief: Array, near: Array) -> float:
    """The change from opening a site. Adds to `relief` what it takes off each site's closing loss."""
    first, _, first_cost, second_cost = service
    n_near = 0
    for client in range(len(row)):  # branch-free, since which clients are near is hard to predict
        near[n_near] = client
        n_near += row[client] < second_cost[client]
    change = 0.0
    for client in near[:n_near]:
        change += min(row[client] - first_cost[client], 0.0)
        relief[first[client]] += second_cost[client] - max(row[client], first_cost[client])
    return change


@kernel
def _descend(
    table: Array, opening: Array, slots: Array, service: _Service, moves: _Moves, progress: _Progress
) -> _Progress:
    """Visit the candidates in a ring, applying each one's best improving move at once."""
    candidates, n_fixed, fewest, most, budget = moves
    count, turn, quiet = progress
    losses, relief = np.empty(len(table)), np.empty(len(table))
    near = np.empty(table.shape[1] + 1, np.uint32)
    is_open = np.zeros(len(table), np.bool_)
    for slot in range(count):
        is_open[slots[slot]] = True
    total = _closing_losses(opening, slots, count, service, losses)
    while quiet < len(candidates) and budget > 0:
        best, chosen = -LEAST_GAIN * total, -1
        if quiet == 0 and count > fewest:
            for slot in range(n_fixed, count):
                if losses[slot] - opening[slots[slot]] < best:
                    best, chosen = losses[slot] - opening[slots[slot]], slot
        if chosen >= 0:
            count -= 1
            is_open[slots[chosen]], slots[chosen] = False, slots[count]
            _serve_all(table, slots, count, service)
        else:
            site = candidates[turn]
            turn, quiet, budget = (turn + 1) % len(candidates), quiet + 1, budget - 1
            if is_open[site]:
                continue
            for slot in range(count):
                relief[slot] = 0.0
            by_opening = _scan_candidate(table[site], service, relief, near) + opening[site]
            if count < most and by_opening < best:
                best, chosen = by_opening, count
            for slot in range(n_fixed, count):
                # Loss and relief can be huge and nearly cancel, so this only screens the swap.
                if by_opening + (losses[slot] * (1 - 1e-11) - relief[slot]) - opening[slots[slot]] < best:
                    change = by_opening + (losses[slot] - relief[slot]) - opening[slots[slot]]
                    if losses[slot] > total or change > -1e-9 * total:
                        change = _change_by_swap(table[site], service, slot) + opening[site] - opening[slots[slot]]
                    if change < best:
                        best, chosen = change, slot
            if chosen < 0:
                continue
            if chosen < count:
                is_open[slots[chosen]] = False
            count, slots[chosen], is_open[site] = max(count, chosen + 1), site, True
            _serve_after_change(table, slots, count, service, chosen)
        total, quiet, budget = _closing_losses(opening, slots, count, service, losses), 0, budget - 8
    return _Progress(count, turn, quiet)
