"""Whether so many sites cover all clients, by a dynamic programme that sweeps across them. `LeastCover` calls it.

A partial cover takes a site for its first uncovered client. With prices u that give no site more than 1, it ends with
at least its sites plus Σ u over the clients left. It is dropped if that is too many, or if another covers all its
clients with no more sites. So far-apart choices add up their work, where a branching tree would multiply it.

For `MostCovered`, a client may also be passed over at a fine, which is its weight over the price of a site.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, inlined_kernel, kernel
from polyopt.core.subsets import lowest_bit, packed, supersets
from polyopt.proofs import Swept

SWEPT_PAIRS = 200_000_000  # of a site and a client, at a byte each; the callers see to it
_MARGIN = 1e-6  # of a site, for rounding
_MOST_BYTES = 1 << 29  # for the partial covers that wait
_PROBING_WIDTH, _PROBED_WIDTH = 20, 2_000
_TESTS_PER_SECOND = 5e9  # of one partial cover against another, which no clock interrupts
_LOOKED_AT = 10  # partial covers with fines, for each that may be kept
_SMOOTHINGS = 30


class Outcome(NamedTuple):
    """A `cover` or None. Without one, there is none if the sweep `is_whole`, having dropped nothing for lack of room.

    `pressure` is the mean of the best partial cover's bound along the way.
    """

    cover: Array | None
    is_whole: bool
    pressure: float = 0.0

    @property
    def is_decided(self) -> bool:
        return self.is_whole or self.cover is not None


class Allowance(NamedTuple):
    """A cover may have so many `sites`, and leave out clients whose `fines`, in sites, add up to `total`."""

    sites: int
    fines: Array | None = None
    total: float = 0.0


class _Waiting(NamedTuple):
    """Partial covers, each in a list for its first uncovered client c. Its `bits` start at the word that holds c.

    A row of `bounds` holds the bound and the fines so far.
    A row of `links` holds the next in the list, the number of sites, the parent's place in the trail, and the site.
    The last of `heads` starts the list of free rows, and the one before it that of whole covers.
    """

    bits: Array
    bounds: Array
    links: Array
    heads: Array

    def grown(self) -> "_Waiting":
        size, (bits, bounds, links) = len(self.bounds), (np.concatenate([each, each]) for each in self[:3])
        links[size:, 0] = np.append(np.arange(size + 1, 2 * size), self.heads[-1])
        self.heads[-1] = size
        return _Waiting(bits, bounds, links, self.heads)


class _Course:
    """The clients in one `order`, each with the sites that are worth taking once all before it are covered."""

    def __init__(self, by_client: sparse.csr_array, order: Array) -> None:
        self.order, self._by_client, n = order, by_client[order], len(order)
        by_site = self._by_client.T.tocsr()
        is_used = np.diff(by_site.indptr) > 0
        spans = by_site.indices[by_site.indptr[1:][is_used] - 1] - by_site.indices[by_site.indptr[:-1][is_used]]
        self.words, self._options = int(spans.max(initial=0)) // 64 + 2, dict[int, tuple[Array, Array]]()
        self._bits = np.pad(packed((by_site > 0).toarray()), ((0, 0), (0, self.words)))
        self._n = n

    def options(self, client: int) -> tuple[Array, Array]:
        """The sites, and their clients as bits."""
        if client not in self._options:
            sites = self._by_client.indices[self._by_client.indptr[client] : self._by_client.indptr[client + 1]]
            bits = self._bits[sites, client >> 6 : (client >> 6) + self.words]
            bits[:, 0] |= np.uint64((1 << (client & 63)) - 1)
            order = np.argsort(-np.bitwise_count(bits).sum(axis=1, dtype=np.int64))
            kept = order[supersets(bits[order], 0 * order, len(order)) == np.arange(len(order))]
            self._options[client] = sites[kept].astype(np.int64), bits[kept]
        return self._options[client]

    def sweep(self, prices: Array, allowed: Allowance, width: int, clock: Clock, goes_on: bool) -> Outcome:
        """It follows at most `width` partial covers from each client. If there are more, it ends or `goes_on`."""
        n, prices = self._n, np.pad(prices[self.order], (0, 64 * (self.words + 1) - self._n % 64))
        by_byte = prices.reshape(-1, 8) @ (np.arange(256) >> np.arange(8)[:, None] & 1)
        bits, links = np.zeros((1, self.words), np.uint64), np.array([[-1, 0, -1, -1]])
        waiting = _Waiting(bits, np.array([[prices.sum(), 0.0]]), links, np.append(0, np.full(n + 1, -1)))
        trail, passed, is_whole, pressures = [], 0, True, np.zeros(n)
        for client in range(n):
            if waiting.heads[client] < 0:
                continue
            bits, bounds, links = _taken_out(waiting, client)
            if len(bits) * min(width, len(bits)) > _TESTS_PER_SECOND * (clock.remaining + 0.1):
                return Outcome(None, False)
            kept, has_all = _unbeaten(bits, bounds, links[:, 1].copy(), width)
            is_whole, pressures[client:], done = is_whole and has_all, bounds[0, 0], 0
            if not (is_whole or goes_on):
                return Outcome(None, False)
            parents = bits[kept], bounds[kept], links[kept, 1], passed
            trail.append(links[kept, 2:].astype(np.int32))
            options, fine = self.options(client), np.inf if allowed.fines is None else allowed.fines[self.order[client]]
            limits = float(allowed.sites), allowed.total, float(fine)
            while (done := _extend(waiting, client, parents, done, options, by_byte, limits)) < len(kept):
                if waiting.bits.nbytes + waiting.links.nbytes > _MOST_BYTES // 2 or clock.expired:
                    return Outcome(None, False)
                waiting = waiting.grown()
            if waiting.heads[n] >= 0 and allowed.fines is None:
                break
            if clock.expired:
                return Outcome(None, False)
            passed += len(kept)
        if waiting.heads[n] < 0:
            return Outcome(None, is_whole, float(pressures.mean()))
        _, bounds, links = _taken_out(waiting, n)
        return Outcome(_followed_back(np.concatenate(trail), *links[bounds[:, 1].argmin(), 2:]), is_whole)


def _unbeaten(bits: Array, bounds: Array, counts: Array, width: int) -> tuple[Array, bool]:
    """The first `width` partial covers that no other beats, and whether those are all."""
    if not bounds[:, 1].any():
        witnesses = supersets(bits, counts, width)
        return np.flatnonzero(witnesses == np.arange(len(bits))), bool(witnesses[-1] >= 0)
    order = np.argsort(bounds[: _LOOKED_AT * width, 1], kind="stable")  # only lower fines can beat
    kept = np.sort(order[supersets(bits[order], counts[order], len(order)) == np.arange(len(order))])
    return kept[:width], len(kept) <= width and len(order) == len(bits)


class CoverSweep:
    """No sweep allows more than `most` in sites and fines, which rules out the sites that earn too little."""

    def __init__(self, covers: sparse.csr_array, prices: Array, most: float) -> None:
        self._sites = np.flatnonzero(prices.sum() + 1 - covers @ prices <= most + _MARGIN)
        self._by_client, self._prices = covers[self._sites].T.tocsr(), prices
        self._course, self._is_probed = _Course(self._by_client, _across(1.0 * self._by_client)), False

    def run(self, allowed: Allowance, width: int, clock: Clock, goes_on: bool = False) -> Outcome:
        """A wide sweep is worth a narrow one in each direction. The better is that in which the bound rises early."""
        if width >= _PROBED_WIDTH and not self._is_probed:
            courses, self._is_probed = (self._course, _Course(self._by_client, self._course.order[::-1].copy())), True
            pressures = []
            for self._course in courses:
                if (probe := self._sweep(allowed, _PROBING_WIDTH, clock, True)).is_decided:
                    return probe
                pressures.append(probe.pressure)
            self._course = courses[np.argmax(pressures)]
        return self._sweep(allowed, width, clock, goes_on)

    def _sweep(self, allowed: Allowance, width: int, clock: Clock, goes_on: bool) -> Outcome:
        outcome = self._course.sweep(self._prices, allowed, width, clock, goes_on)
        return outcome if outcome.cover is None else outcome._replace(cover=self._sites[outcome.cover])

    def proof(self, count: int) -> Swept:
        return Swept(self._prices, self._course.order, count)


def _followed_back(trail: Array, parent: int, site: int) -> Array:
    sites = []
    while parent >= 0:
        sites += [site] * int(site >= 0)
        parent, site = trail[parent]
    return np.array(sites, np.int64)


def _across(by_client: sparse.csr_array) -> Array:
    """The clients, part by part and small ones first, and in each along its longest extent, for a short front."""
    n, by_site = by_client.shape[0], by_client.T.tocsr()
    graph = sparse.block_array([[None, by_client], [by_site, None]], format="csr")
    parts = connected_components(graph, directed=False)[1][:n]
    sizes, places = np.bincount(parts), np.zeros(n)
    for part in np.flatnonzero(sizes > 16):
        members, end = np.flatnonzero(parts == part), int(np.argmax(parts == part))
        for sign in (0, 1, -1):
            steps = shortest_path(graph, "D", unweighted=True, indices=end)[members]
            places[members], end = places[members] + sign * steps, members[np.argmax(steps)]
    by_sites, by_clients = np.diff(by_site.indptr).clip(1), np.diff(by_client.indptr).clip(1)
    for _ in range(_SMOOTHINGS):
        places = by_client @ (by_site @ places / by_sites) / by_clients
    return np.lexsort((places, parts, sizes[parts]))


@kernel
def _taken_out(waiting: _Waiting, client: int) -> tuple[Array, Array, Array]:
    """The partial covers of one client, by rising bound. Their rows become free."""
    rows, row = [waiting.heads[client]], waiting.links[waiting.heads[client], 0]
    while row >= 0:
        rows.append(row)
        row = waiting.links[row, 0]
    waiting.links[rows[-1], 0], waiting.heads[-1] = waiting.heads[-1], rows[0]
    found = np.array(rows)
    found = found[np.argsort(waiting.bounds[found][:, 0].copy())]
    return waiting.bits[found], waiting.bounds[found], waiting.links[found]


@inlined_kernel
def _is_beaten(gained: Array, bounds: Array, option: int, count: int) -> bool:
    """Whether another option adds all that this one does. Of equal ones, the first stays."""
    for other in range(count):
        if other != option and bounds[other] <= bounds[option] + 1e-12:
            lost, won = np.uint64(0), np.uint64(0)
            for word in range(gained.shape[1]):
                lost |= gained[option, word] & ~gained[other, word]
                won |= gained[other, word] & ~gained[option, word]
            if lost == 0 and (won != 0 or other < option):
                return True
    return False


@kernel
def _extend(
    waiting: _Waiting, client: int, parents: tuple, first: int, options: tuple, by_byte: Array, limits: tuple
) -> int:
    """Give each of `parents` from `first` on each site that keeps it within the `limits`, or the client's fine.

    Those are the sites, the fines in all, and this fine. Returns the parent at which room ran out.
    """
    (bits, bounds, counts, passed), (sites, covered), heads, links = parents, options, waiting.heads, waiting.links
    n, words, start = len(heads) - 2, bits.shape[1], client >> 6
    (most, total, fine), size = limits, len(sites) + 1
    grown, raised, chosen = np.zeros((size, 2 * words), np.uint64), np.empty(size), np.empty(size, np.int64)
    limit, own = most + total + _MARGIN, np.uint64(1) << np.uint64(client & 63)
    window = grown[:, :words]
    for parent in range(first, len(bits)):
        count = 0
        for option in range(len(sites)):
            bound = bounds[parent, 0] + 1
            for word in range(words):
                gained, byte = covered[option, word] & ~bits[parent, word], 8 * (start + word)
                grown[count, word] = covered[option, word] | bits[parent, word]
                while gained:
                    bound, gained, byte = (
                        bound - by_byte[byte, gained & np.uint64(255)],
                        gained >> np.uint64(8),
                        byte + 1,
                    )
            raised[count], chosen[count] = bound, sites[option]
            count += bound <= limit and counts[parent] < most
        with_sites, free = count, heads[-1]
        raised[count] = bounds[parent, 0] + fine - by_byte[client >> 3, 1 << (client & 7)]
        if raised[count] <= limit and bounds[parent, 1] + fine <= total:
            for word in range(words):
                grown[count, word] = bits[parent, word]
            grown[count, 0], chosen[count], count = grown[count, 0] | own, -1, count + 1
        for _ in range(count):
            if free < 0:
                return parent
            free = links[free, 0]
        for option in range(count):
            is_fined = option == with_sites
            if is_fined or not _is_beaten(window, raised, option, with_sites):
                shift = 0
                while ~grown[option, shift] == 0:
                    shift += 1
                uncovered, row = min(64 * (start + shift) + lowest_bit(~grown[option, shift]), n), heads[-1]
                for word in range(words):
                    waiting.bits[row, word] = grown[option, shift + word]
                waiting.bounds[row, 0], heads[-1] = raised[option], links[row, 0]
                waiting.bounds[row, 1] = bounds[parent, 1] + (fine if is_fined else 0.0)
                links[row, 0], links[row, 1], heads[uncovered] = heads[uncovered], counts[parent] + (not is_fined), row
                links[row, 2], links[row, 3] = passed + parent, chosen[option]
    return len(bits)
