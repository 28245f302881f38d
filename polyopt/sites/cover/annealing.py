"""Simulated annealing for the most weight that a number of sites cover. Most moves shift one site a little."""

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel, summing_kernel

_NEIGHBOURS = 16  # that share the most with a site, among a sample
_FAR_SHARE = 0.03  # of the moves, which go to any site
_NEIGHBOUR_WORK = 200_000_000  # pairs that the samples may read
_STAGES = 40
_REGION, _MOVES_PER_SITE, _REGIONAL_HEAT = 14, 60_000, 0.03


class Annealing:
    """`sites` are the best so far, and leave `uncovered` weight. They start as the greedy choice."""

    def __init__(self, covers: sparse.csr_array, weights: Array, count: int, rng: np.random.Generator) -> None:
        by_client = covers.T.tocsr()
        self._lists = covers.indptr.astype(np.int64), covers.indices.astype(np.uint32)
        self._by_client = by_client.indptr.astype(np.int64), by_client.indices.astype(np.uint32)
        self._covers, self._weights, self._rng, self._near = (
            covers,
            weights,
            rng,
            np.empty((covers.shape[0], _NEIGHBOURS), np.int64),
        )
        self._n_known = 0
        self.sites = _greedy(self._lists, self._by_client, weights, min(count, covers.shape[0]))
        self.uncovered, self.move_work = self._left(self.sites), 30 + 2 * covers.nnz // covers.shape[0]

    def _counts(self, sites: Array) -> Array:
        starts, clients = self._lists
        covered = np.concatenate([clients[:0], *(clients[starts[site] : starts[site + 1]] for site in sites)])
        return np.bincount(covered, minlength=len(self._weights))

    def _left(self, sites: Array) -> float:
        return float(self._weights[self._counts(sites) == 0].sum())

    def offer(self, sites: Array) -> None:
        if len(np.unique(sites)) == len(self.sites) and (left := self._left(sites)) < self.uncovered:
            self.sites, self.uncovered = sites.copy(), left

    def run(self, moves: int, clock: Clock, heat: float) -> None:
        """Cool from `heat` times the weight that a site usually covers, starting at the best sites.

        One long run gains in some places what it loses in others, so most moves go to regions, one at a time.
        """
        count = len(self.sites)
        if not 0 < count < len(self._lists[0]) - 1 or not self.uncovered:
            return
        self._find_neighbours(clock)
        whole = moves if count < 2 * _REGION else max(min(moves, _MOVES_PER_SITE * count), moves // 4)
        self._cool(np.arange(count), whole, clock, heat)
        while whole < moves and self.uncovered and not clock.expired:
            slots = self._region(int(self._rng.integers(_REGION // 2, 2 * _REGION)))
            self._cool(slots, _MOVES_PER_SITE * len(slots), clock, _REGIONAL_HEAT)
            whole += _MOVES_PER_SITE * len(slots)

    def _find_neighbours(self, clock: Clock) -> None:
        """It ends early only with the clock, and then nothing moves."""
        covers = self._covers
        sample = int(np.clip(_NEIGHBOUR_WORK * covers.shape[1] / (covers.nnz * covers.shape[0] + 1), 4, 40))
        while self._n_known < len(self._near) and not clock.expired:
            sites = self._n_known, min(self._n_known + 5000, len(self._near))
            _neighbours(self._lists, self._by_client, sites, sample, self._near, self._rng)
            self._n_known = sites[1]

    def _region(self, size: int) -> Array:
        """The positions of open sites near a random one, by how much of their weight spreads to each other."""
        covers, reached = self._covers, np.zeros(len(self._near))
        reached[self._rng.choice(self.sites)] = 1.0
        for _ in range(8):
            reached = covers @ (reached @ covers / (reached.sum() or 1.0))
        return np.argsort(-reached[self.sites])[:size]

    def _cool(self, slots: Array, moves: int, clock: Clock, heat: float) -> None:
        sites, usual = self.sites.copy(), (self._weights.sum() - self.uncovered) / len(self.sites)
        moving, counts = sites[slots], self._counts(sites)
        for temperature in usual * np.append(np.geomspace(heat, 0.001, _STAGES), 0.0):
            if clock.expired:
                break
            state = moving, counts, self._weights
            sites[slots] = _anneal(self._lists, self._near, state, temperature, moves // _STAGES + 1, self._rng)
            if temperature < 0.003 * usual or len(slots) == len(sites):
                self.offer(sites)


@kernel
def _greedy(lists: tuple, by_client: tuple, weights: Array, count: int) -> Array:
    (starts, clients), (firsts, sites), left = lists, by_client, weights.copy()
    worth, chosen = np.zeros(len(starts) - 1), np.empty(count, np.int64)
    for site in range(len(worth)):
        worth[site] = weights[clients[starts[site] : starts[site + 1]]].sum()
    for slot in range(count):
        chosen[slot] = site = int(worth.argmax())
        for client in clients[starts[site] : starts[site + 1]]:
            for other in sites[firsts[client] : firsts[client + 1] if left[client] else 0]:
                worth[other] -= left[client]
            left[client] = 0.0
        worth[site] = -np.inf
    return chosen


@kernel
def _neighbours(
    lists: tuple, by_client: tuple, span: tuple[int, int], sample: int, near: Array, rng: np.random.Generator
) -> None:
    """For each site in the span, those that cover the most of a sample of its clients."""
    (starts, clients), (firsts, sites), m = lists, by_client, len(lists[0]) - 1
    shared, met = np.zeros(m), np.empty(m + 1, np.int64)
    for site in range(span[0], span[1]):
        count, own = 0, clients[starts[site] : starts[site + 1]]
        for client in own[:: len(own) // sample + 1]:
            for other in sites[firsts[client] : firsts[client + 1]]:
                met[count] = other
                count += shared[other] == 0 and other != site
                shared[other] += other != site
        best = met[np.argsort(-shared[met[:count]] - rng.random(count))]
        for place in range(_NEIGHBOURS):
            near[site, place] = best[place % count] if count else site
        shared[met[:count]] = 0.0


@summing_kernel
def _anneal(lists: tuple, near: Array, state: tuple, temperature: float, moves: int, rng: np.random.Generator) -> Array:
    """Moves `sites` in place, and returns the best set on the way."""
    (starts, clients), (sites, counts, weights) = lists, state
    is_open, free = np.zeros(len(near), np.bool_), np.where(counts == 0, weights, 0.0)
    is_open[sites], best, level, lowest = True, sites.copy(), 0.0, 0.0
    for _ in range(0, moves, 8):  # a site that is lifted tries several places
        slot, loss = int(rng.random() * len(sites)), 0.0
        site = sites[slot]
        for entry in range(np.uint64(starts[site]), np.uint64(starts[site + 1])):
            client = clients[entry]
            counts[client] -= 1
            free[client] = weights[client] if counts[client] == 0 else 0.0
            loss += free[client]
        is_open[site], worth = False, loss
        for _ in range(8):
            draw = rng.random()
            other = near[site, int(rng.random() * _NEIGHBOURS)]
            if draw < 0.25:
                other = int(draw / _FAR_SHARE * len(near)) if draw < _FAR_SHARE else near[other, int(draw * 999) % 16]
            gain = 0.0
            for entry in range(np.uint64(starts[other]), np.uint64(starts[other + 1])):
                gain += free[clients[entry]]
            if not is_open[other] and gain - worth >= temperature * np.log(1 - rng.random()):
                site, worth = other, gain
        for entry in range(np.uint64(starts[site]), np.uint64(starts[site + 1])):
            counts[clients[entry]] += 1
            free[clients[entry]] = 0.0
        sites[slot], is_open[site], level = site, True, level + loss - worth
        if level < lowest:
            best[:], lowest = sites, level
    return best
