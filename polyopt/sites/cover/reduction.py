"""Smaller covering problems with the same optimum: sites that others dominate go, and equal clients merge.

Where all must be covered, a client also goes if it is covered whenever another is.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel


class Reduced(NamedTuple):
    """`covers` holds the `sites` and `clients` that are left. `site_of` and `client_of` are as in `proofs.Covering`."""

    covers: sparse.csr_array
    sites: Array
    clients: Array
    site_of: Array
    client_of: Array


def reduced(covers: sparse.csr_array, wanted: Array, opening: Array, needs_all: bool, clock: Clock) -> Reduced:
    """Only the `wanted` clients count."""
    site_of, client_of = np.arange(covers.shape[0]), np.where(wanted, np.arange(len(wanted)), -1)
    sites, clients, by_client = site_of.copy(), np.flatnonzero(wanted), covers.T.tocsr()
    by_client = by_client if wanted.all() else by_client[clients]
    while True:
        before, stands_for = (len(clients), len(sites)), _first_equal(by_client)
        if needs_all and len(kept := np.unique(stands_for)):
            fewer = by_client[kept]
            stands_for = np.full(len(clients), -1)
            stands_for[kept] = np.where(_is_minimal(_lists(fewer), _lists(fewer.T.tocsr())), kept, -1)
        renamed = np.full(len(wanted) + 1, -1)
        renamed[clients] = np.where(stands_for >= 0, clients[stands_for], -1)
        client_of, kept = renamed[client_of], np.flatnonzero(stands_for == np.arange(len(clients)))
        clients, by_client = clients[kept], by_client[kept]
        by_site, renamed = by_client.T.tocsr(), np.arange(len(site_of))
        order = np.lexsort((opening[sites], -np.diff(by_site.indptr)))
        renamed[sites] = sites[_dominators(_lists(by_site), _lists(by_client), order, opening[sites])]
        site_of, kept = renamed[site_of], np.flatnonzero(renamed[sites] == sites)
        sites, by_site = sites[kept], by_site[kept]
        if before == (len(clients), len(sites)) or clock.expired:
            return Reduced(by_site, sites, clients, site_of, client_of)
        by_client = by_site.T.tocsr()


def _lists(matrix: sparse.csr_array) -> tuple[Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)


def _first_equal(matrix: sparse.csr_array) -> Array:
    """For each row, the first with the same columns."""
    codes = np.random.default_rng(0).integers(0, 2**64, matrix.shape[1], np.uint64)
    lists = _lists(matrix)
    _, firsts, kinds = np.unique(_sums(lists, codes), return_index=True, return_inverse=True)
    return _confirmed(lists, firsts[kinds])


@kernel
def _sums(lists: tuple, codes: Array) -> Array:
    (starts, members), sums = lists, np.zeros(len(lists[0]) - 1, np.uint64)
    for row in range(len(sums)):
        for member in members[starts[row] : starts[row + 1]]:
            sums[row] += codes[member]
    return sums


@kernel
def _confirmed(lists: tuple, likely: Array) -> Array:
    starts, members = lists
    for row, other in enumerate(likely):
        length = starts[row + 1] - starts[row]
        is_equal = length == starts[other + 1] - starts[other]
        for at in range(length if is_equal else 0):
            is_equal &= members[starts[row] + at] == members[starts[other] + at]
        likely[row] = other if is_equal else row
    return likely


@kernel
def _holds(lists: tuple, row: int, wanted: Array) -> bool:
    """Whether the row has all of `wanted`. One that it lacks moves to the front, since the next row may lack it too."""
    members = lists[1][lists[0][row] : lists[0][row + 1]]
    for at in range(len(wanted)):
        place = np.searchsorted(members, wanted[at])
        if place == len(members) or members[place] != wanted[at]:
            wanted[0], wanted[at] = wanted[at], wanted[0]
            return False
    return True


@kernel
def _sharing_rarest(members: Array, columns: tuple) -> Array:
    """The rows that have the rarest of `members`."""
    (starts, rows), rarest = columns, members[0]
    for member in members:
        if starts[member + 1] - starts[member] < starts[rarest + 1] - starts[rarest]:
            rarest = member
    return rows[starts[rarest] : starts[rarest + 1]]


@kernel
def _dominators(by_site: tuple, by_client: tuple, largest_first: Array, opening: Array) -> Array:
    """For each site, one that is kept, covers all its clients and costs no more; the site itself if it is kept."""
    (starts, clients), found, cheapest = by_site, np.full(len(opening), -1), largest_first[0]
    for site in largest_first:
        wanted, found[site] = clients[starts[site] : starts[site + 1]].copy(), site
        if len(wanted) == 0:
            found[site] = cheapest  # a site that covers nobody is of no use at any price
            continue
        for other in _sharing_rarest(wanted, by_client):
            may_stand_in = other != site and found[other] == other and opening[other] <= opening[site]
            if may_stand_in and _holds(by_site, other, wanted):
                found[site] = other
                break
    return found


@kernel
def _is_minimal(by_client: tuple, by_site: tuple) -> Array:
    """Which of these distinct clients have no other one's sites all among their own."""
    starts, sites = by_client
    lengths, is_kept = starts[1:] - starts[:-1], np.ones(len(starts) - 1, np.bool_)
    for client in np.argsort(lengths):
        if is_kept[client] and lengths[client]:
            wanted = sites[starts[client] : starts[client + 1]].copy()
            for other in _sharing_rarest(wanted, by_site):
                if is_kept[other] and lengths[other] > lengths[client] and _holds(by_client, other, wanted):
                    is_kept[other] = False
    return is_kept
