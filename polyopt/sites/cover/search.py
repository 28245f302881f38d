"""Covering clients with k sites: a local search with client weights.

`LeastCover` calls it before it branches, since most covers that exist are easy to find.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, kernel

# Each site's clients, then each client's sites, as starts and entries.
_Lists = tuple[Array, Array, Array, Array]


class CoverSearch:
    """Make the best swap that covers a random uncovered client, and repeat.

    That client gains weight each time, which drives the search out of local optima.
    """

    def __init__(self, covers: sparse.csr_array, rows: Array, rng: np.random.Generator) -> None:
        self.rows, self._rng, self._covers, by_client = rows.copy(), rng, covers, covers.T.tocsr()
        self._lists = (*_as_lists(covers), *_as_lists(by_client))
        self._weights = np.ones(covers.shape[1], np.int64)

    def least_needed(self, rows: Array) -> int:
        """The position of the row that covers the least weight alone."""
        chosen = self._covers[rows]
        return int(np.argmin(chosen @ (self._weights * (chosen.sum(axis=0) == 1))))

    def run(self, steps: int) -> bool:
        """Whether `rows`, after at most this many steps, covers every client."""
        return _search(self._lists, self.rows, self._weights, self._rng.random(steps))


def _as_lists(matrix: sparse.csr_array) -> tuple[Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)


class _Cover(NamedTuple):
    """`worth` is the weight that a closed site would newly cover, or that an open one covers alone.

    `site_sum` adds up a client's open sites, so it names the site when there is just one.
    """

    weights: Array
    worth: Array
    n_covering: Array
    site_sum: Array


@kernel
def _toggle(lists: _Lists, cover: _Cover, site: int, sign: int) -> None:
    """Open (+1) or close (−1) a site."""
    site_starts, clients_of, client_starts, sites_of = lists
    weights, worth, n_covering, site_sum = cover
    own_worth = worth[site]
    for client in clients_of[site_starts[site] : site_starts[site + 1]]:
        others = n_covering[client] - (sign < 0)
        if others == 0:
            for other in sites_of[client_starts[client] : client_starts[client + 1]]:
                worth[other] -= sign * weights[client]
        elif others == 1:
            worth[site_sum[client] - site * (sign < 0)] -= sign * weights[client]
        n_covering[client] += sign
        site_sum[client] += sign * site
    worth[site] = own_worth


@kernel
def _best_swap(lists: _Lists, cover: _Cover, client: int, opened: Array, moved_at: Array, step: int) -> tuple[int, int]:
    """The site to open for `client` and the position to close; recent movers last, ties to the oldest."""
    site_starts, clients_of, client_starts, sites_of = lists
    weights, worth, n_covering, site_sum = cover
    relief = np.zeros(len(worth), np.int64)
    best, entering, leaving = (-3, 0, 0), np.int64(0), 0
    for site in sites_of[client_starts[client] : client_starts[client + 1]]:
        for other in clients_of[site_starts[site] : site_starts[site + 1]]:
            if n_covering[other] == 1:
                relief[site_sum[other]] += weights[other]
        for slot, rival in enumerate(opened):
            recent = int(moved_at[site] >= step - 1 - step % 2) + int(moved_at[rival] >= step - 1)
            rank = (-recent, worth[site] - worth[rival] + relief[rival], -moved_at[site] - moved_at[rival])
            relief[rival] = 0
            if rank > best:
                best, entering, leaving = rank, np.int64(site), slot
    return int(entering), leaving


@kernel
def _search(lists: _Lists, opened: Array, weights: Array, uniforms: Array) -> bool:
    site_starts, _, client_starts, sites_of = lists
    n_sites, n_clients = len(site_starts) - 1, len(weights)
    cover = _Cover(weights, np.zeros(n_sites, np.int64), np.zeros(n_clients, np.int64), np.zeros(n_clients, np.int64))
    worth, n_covering = cover.worth, cover.n_covering
    for client in range(n_clients):
        for site in sites_of[client_starts[client] : client_starts[client + 1]]:
            worth[site] += weights[client]
    for site in opened:
        _toggle(lists, cover, site, 1)
    moved_at, uncovered = np.full(n_sites, -9), np.empty(n_clients + 1, np.int64)
    for step, uniform in enumerate(uniforms):
        n_uncovered = 0
        for client in range(n_clients):
            uncovered[n_uncovered] = client
            n_uncovered += n_covering[client] == 0
        if n_uncovered == 0:
            return True
        client = uncovered[int(uniform * n_uncovered)]
        weights[client] += 1
        for site in sites_of[client_starts[client] : client_starts[client + 1]]:
            worth[site] += 1
        entering, slot = _best_swap(lists, cover, client, opened, moved_at, step)
        _toggle(lists, cover, entering, 1)
        _toggle(lists, cover, opened[slot], -1)
        moved_at[entering] = moved_at[opened[slot]] = step
        opened[slot] = entering
    return False
