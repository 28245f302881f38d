"""Covering clients with k sites: dropping dominated sites, and a local search with client weights.

The bisection of the radius calls it before it branches, since most covers that exist are easy to find.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel

# Each site's clients, then each client's sites, as starts and entries.
_Lists = tuple[Array, Array, Array, Array]


def undominated(covers: Array) -> Array:
    """Rows of a Boolean sites-by-clients table such that every row is a subset of one of them."""
    packed = np.packbits(covers, axis=1)
    words = np.zeros((len(packed), -(-packed.shape[1] // 8) * 8), np.uint8)
    words[:, : packed.shape[1]] = packed
    bits = words.view(np.uint64)
    return _maximal(bits, np.argsort(-np.bitwise_count(bits).sum(axis=1, dtype=np.int64), kind="stable"))


@kernel
def _maximal(bits: Array, largest_first: Array) -> Array:
    n_words = bits.shape[1]
    kept, count = np.empty(len(bits), np.int64), 0
    for row in largest_first:
        dominated = False
        for position in range(count):
            word = 0
            while word < n_words and bits[row, word] & ~bits[kept[position], word] == 0:
                word += 1
            if word == n_words:
                # Rows that dominate once tend to do so again, so they move forward.
                kept[position // 2], kept[position] = kept[position], kept[position // 2]
                dominated = True
                break
        if not dominated:
            kept[count] = row
            count += 1
    return kept[:count]


class CoverSearch:
    """Make the best swap that covers a random uncovered client, and repeat.

    That client gains weight each time, which drives the search out of local optima.
    """

    def __init__(self, covers: Array, rows: Array, rng: np.random.Generator) -> None:
        self.rows, self._rng = rows.copy(), rng
        self._lists = (*_true_columns(covers), *_true_columns(np.ascontiguousarray(covers.T)))
        self._weights = np.ones(covers.shape[1], np.int64)

    def run(self, steps: int) -> bool:
        """Whether `rows`, after at most this many steps, covers every client."""
        return _search(self._lists, self.rows, self._weights, self._rng.random(steps))


@kernel
def _true_columns(table: Array) -> tuple[Array, Array]:
    starts, columns, count = np.zeros(len(table) + 1, np.int64), np.empty(table.sum() + 1, np.uint32), 0
    for row in range(len(table)):
        for column in range(table.shape[1]):
            columns[count] = column
            count += table[row, column]
        starts[row + 1] = count
    return starts, columns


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
