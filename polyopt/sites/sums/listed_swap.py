"""Single-swap local search on lists of the pairs that are cheaper than a client's second site, for many open sites.

The moves are those of `swap`, but a visit to a candidate takes time in proportion to its list, and a tournament
tree holds the site that is cheapest to close. A client without a listed site pays a penalty, so no move loses.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel
from polyopt.core.pieces import as_matrix
from polyopt.core.siting import Siting
from polyopt.engine.state import LEAST_GAIN

_MARGIN = 1.25  # lists go this far beyond the second cost, so that they outlast some moves
_ENTRIES_PER_CALL = 50_000_000  # between two looks at the clock


class _Service(NamedTuple):
    """Each client's two cheapest open sites, or −1, and by site what closing it adds. `tree` ranks those changes."""

    first: Array
    second: Array
    first_cost: Array
    second_cost: Array
    is_open: Array
    losses: Array
    tree: Array


def improve(siting: Siting, sites: Array, candidates: Array, clock: Clock, least_gain: float) -> tuple[Array, float]:
    """As `swap.improve`. It lists again until a round gains `least_gain` or less; for 0, at a true local optimum."""
    pool = np.union1d(sites, candidates)
    n, opening, is_open = siting.n_clients, siting.opening[pool], np.isin(pool, sites)
    savings = np.where(siting.movable(pool), opening, -np.inf)
    cost = np.inf
    while True:
        _, first, second = siting.two_cheapest(pool[is_open])
        earlier, cost = cost, float(first.sum() + opening[is_open].sum())
        if clock.expired or (least_gain and earlier < cost * (1 + least_gain)):
            return pool[is_open], cost
        by_site = as_matrix(siting.pairs(pool, _MARGIN * second + 1e-300 * (siting.lightness > 0)), n)
        by_client = by_site.T.tocsr()
        lists = tuple((each.indptr, each.indices, each.data) for each in (by_site, by_client))
        scale = cost if cost < np.inf else float(by_client.max(axis=1).sum() + opening.sum())
        penalty, before = 2 * scale or 1.0, is_open.copy()
        ends, tree = np.full((2, n), -1), np.zeros(2 * len(pool), np.int64)
        service = _Service(
            ends[0], ends[1], np.full(n, penalty), np.full(n, penalty), is_open, np.zeros(len(pool)), tree
        )
        turn, quiet, rules = 0, 0, (siting.fewest, siting.most, penalty, LEAST_GAIN * scale)
        while quiet < len(pool) and not clock.expired:
            turn, quiet = _descend(lists, (opening, savings), service, rules, turn, quiet)
        if np.array_equal(before, is_open):
            return pool[is_open], cost


@kernel
def _rank(service: _Service, savings: Array, site: int) -> None:
    tree, losses, is_open, node = service.tree, service.losses, service.is_open, (site + len(savings)) // 2
    while node > 0:
        left, right = tree[2 * node], tree[2 * node + 1]
        takes_left = not is_open[right] or (
            is_open[left] and losses[left] - savings[left] <= losses[right] - savings[right]
        )
        tree[node], node = left if takes_left else right, node // 2


@kernel
def _serve(by_client: tuple, service: _Service, client: int, penalty: float) -> None:
    (starts, sites, costs), is_open = by_client, service.is_open
    first, second, first_cost, second_cost = -1, -1, penalty, penalty
    for entry in range(starts[client], starts[client + 1]):
        if is_open[sites[entry]] and costs[entry] < second_cost:
            if costs[entry] < first_cost:
                first, second, first_cost, second_cost = sites[entry], first, costs[entry], first_cost
            else:
                second, second_cost = sites[entry], costs[entry]
    service.first[client], service.second[client] = first, second
    service.first_cost[client], service.second_cost[client] = first_cost, second_cost


@kernel
def _count_loss(by_site: tuple, service: _Service, savings: Array, site: int) -> None:
    """From scratch, since adding and removing penalties would leave rounding error behind."""
    loss = 0.0
    for client in by_site[1][by_site[0][site] : by_site[0][site + 1]]:
        if service.first[client] == site:
            loss += service.second_cost[client] - service.first_cost[client]
    service.losses[site] = loss
    _rank(service, savings, site)


@kernel
def _toggle(lists: tuple, service: _Service, savings: Array, site: int, penalty: float) -> None:
    (starts, clients, costs), changed = lists[0], [site]
    service.is_open[site] = not service.is_open[site]
    for entry in range(starts[site], starts[site + 1]):
        client = clients[entry]
        if costs[entry] <= service.second_cost[client]:
            before = service.first[client]
            _serve(lists[1], service, client, penalty)
            for other in (before, service.first[client]):
                if other >= 0 and other not in changed:
                    changed.append(other)
    for other in changed:
        _count_loss(lists[0], service, savings, other)


@kernel
def _descend(lists: tuple, prices: tuple, service: _Service, rules: tuple, turn: int, quiet: int) -> tuple[int, int]:
    """Visit the candidates in a ring, applying each one's best improving move at once."""
    (starts, clients, costs), (opening, savings), (fewest, most, penalty, least_gain) = lists[0], prices, rules
    first, _, first_cost, second_cost, is_open, losses, tree = service
    m, count, budget = len(opening), is_open.sum(), _ENTRIES_PER_CALL
    relief, touched = np.zeros(m), np.empty(m, np.int64)
    if turn == 0 and quiet == 0:
        tree[m:] = np.arange(m)
        for client in range(len(first)):
            _serve(lists[1], service, client, penalty)
        for site in range(m):
            _count_loss(lists[0], service, savings, site)
    while quiet < m and budget > 0:
        weakest = tree[1]
        if count > fewest and is_open[weakest] and losses[weakest] - savings[weakest] < -least_gain:
            _toggle(lists, service, savings, weakest, penalty)
            count, quiet = count - 1, 0
            continue
        site, turn, quiet = turn, (turn + 1) % m, quiet + 1
        if is_open[site]:
            continue
        by_opening, touched[0], n_touched = opening[site], weakest, int(is_open[weakest])
        for entry in range(starts[site], starts[site + 1]):
            client, cost = clients[entry], costs[entry]
            if cost < second_cost[client]:
                by_opening += min(cost - first_cost[client], 0.0)
                rival, gain = first[client], second_cost[client] - max(cost, first_cost[client])
                if rival >= 0 and gain > 0:
                    touched[n_touched] = rival
                    n_touched += relief[rival] == 0 and rival != weakest
                    relief[rival] += gain
        budget -= starts[site + 1] - starts[site] + 10
        best, leaving = (by_opening, -1) if count < most and by_opening < -least_gain else (-least_gain, -2)
        for rival in touched[:n_touched]:
            # Loss and relief can be huge and nearly cancel.
            change = by_opening + (losses[rival] * (1 + 1e-13) - relief[rival]) - savings[rival]
            best, leaving, relief[rival] = min(change, best), rival if change < best else leaving, 0.0
        if leaving > -2:
            _toggle(lists, service, savings, site, penalty)
            if leaving >= 0:
                _toggle(lists, service, savings, leaving, penalty)
            count, quiet, budget = count + (leaving < 0), 0, budget - 20 * (starts[site + 1] - starts[site])
    return turn, quiet
