"""The cheapest sites that cover all clients: a weighting search takes turns with a sweep or the location tree.

Set cover calls it for each part of its reduced problem, and k-center for each radius.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.cover import cheapest_cover
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed
from polyopt.proofs import Swept
from polyopt.sites.cover.fractional import fractional_cover
from polyopt.sites.cover.search import CoverSearch
from polyopt.sites.cover.sweep import SWEPT_PAIRS, Allowance, CoverSweep
from polyopt.sites.sums import swap
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, LpUse, Start

_REMEMBERED_ROWS = 1000
_FEW_ROUNDS, _MOST_ROUNDS = 3, 12  # for the LP
_WIDTH_PER_NODE, _WIDEST = 300, 300_000  # of a sweep
_PAIRS_PER_WIDTH = 100  # so that a sweep may take about as long as the LP before it
_STEPS_PER_CLIENT, _STEPS_PER_SITE = 3, 40  # of the search; a step's work grows with the square of the sites' reach
_SURPLUS = 1e-4  # of a site, by which prices must pass a count


class LeastCover:
    """Closes `state`. With `start`, it only asks whether so many rows will do, and the state's cost is one more."""

    def __init__(
        self,
        covers: sparse.csr_array,
        opening: Array,
        state: SearchState,
        rng: np.random.Generator,
        start: Array | None = None,
    ) -> None:
        self._covers, self._opening, self._state, self._decides = covers, opening, state, start is not None
        reach, may_search = covers.nnz / max(covers.shape[0], 1), is_allowed("cover search") and not np.ptp(opening)
        self._steps = may_search * int(covers.shape[1] * min(_STEPS_PER_CLIENT, _STEPS_PER_SITE / max(reach, 1)))
        if start is None:
            siting = cheapest_cover(covers, opening)
            start, cost = swap.improve(siting, _greedy(covers, opening), state.clock)
            state.offer(cost, Sites(start))
        self._search = CoverSearch(covers, start, rng)
        self.shares = np.zeros(covers.shape[0])  # of the rows, in the root's fractional cover

    @property
    def _is_done(self) -> bool:
        return self._state.finished or (self._decides and self._state.answer is not None)

    def search(self, rounds: int = 1) -> None:
        """Look for a cover with fewer rows than the best, where all cost the same."""
        state, search = self._state, self._search
        for _ in range(0, rounds * self._steps, 2000):
            if state.answer is not None and len(search.rows) >= len(state.answer.sites):
                search.rows = np.delete(state.answer.sites, search.least_needed(state.answer.sites))
            if self._is_done or not len(search.rows):
                return
            if search.run(min(rounds * self._steps, 2000)):
                state.offer(self._opening[search.rows].sum(), Sites(search.rows.copy()))

    def prove(self, nodes: float) -> None:
        """With the effort of so many nodes."""
        if not np.ptp(self._opening) and self._opening[0] > 0 and is_allowed("sweep") and not self._is_done:
            self._sweep(nodes)
            if self._decides and _WIDTH_PER_NODE * nodes < _WIDEST:  # a wider sweep promises more than a tree
                return
        if not self._is_done:
            self._branch(nodes)

    def _branch(self, nodes: float) -> None:
        state, covers, opening = self._state, self._covers, self._opening
        units = np.full(covers.shape[1], opening.max())
        if np.ptp(opening):
            by_client = covers.T.tocsr()
            units = np.maximum(np.minimum.reduceat(opening[by_client.indices], by_client.indptr[:-1]), 1e-9 * units)
        sizes = np.diff(covers.indptr)

        @lru_cache(_REMEMBERED_ROWS)
        def unlike(row: int) -> Array:
            return 1.0 * sizes + sizes[row] - 2 * (covers @ (1.0 * covers[[row]].toarray()[0]))

        tree = LocationTree(
            SiteSearch(cheapest_cover(covers, opening), state.clock, 2 * state.cost),
            state,
            Start(units * min(state.cost / units.sum(), 1), units, 2 * units),
            unlike if nodes > 1 else None,
            LpUse(open_sites=0) if nodes > 1 else None,
        )

        def should_pause() -> bool:
            if tree.visits and nodes > 1:
                self.search(10 if tree.visits == 1 else 1)
            return (self._decides and state.answer is not None) or tree.visits >= nodes

        tree.run(should_pause)
        self.shares = tree.root.share

    def _sweep(self, nodes: float) -> None:
        """Each sweep asks for one site fewer than the best cover has."""
        state, unit, sweep = self._state, float(self._opening[0]), None
        rounds, count = _FEW_ROUNDS if nodes == 1 else _MOST_ROUNDS, round(state.cost / unit) - 1
        prices, self.shares = fractional_cover(self._covers, count + _SURPLUS, rounds, state.clock)
        if (too_few := min(math.ceil(prices.sum() - _SURPLUS) - 1, count)) >= 0:  # by the prices alone
            state.raise_bound((too_few + 1) * unit, Swept(prices, np.arange(len(prices)), too_few))
        if nodes > 1:
            self.search(10)
        clock = state.clock.within(state.clock.remaining * (1 if self._decides else 0.5))
        width = int(min(max(_WIDTH_PER_NODE * nodes, self._covers.nnz / _PAIRS_PER_WIDTH), _WIDEST))
        while not self._is_done and math.prod(self._covers.shape) <= SWEPT_PAIRS:
            sweep, count = sweep or CoverSweep(self._covers, prices, count), round(state.cost / unit) - 1
            outcome = sweep.run(Allowance(count), width, clock)
            if outcome.cover is not None:
                state.offer(self._opening[outcome.cover].sum(), Sites(outcome.cover))
            elif outcome.is_whole:
                state.raise_bound((count + 1) * unit, sweep.proof(count))
            if outcome.cover is None:
                return


def _greedy(covers: sparse.csr_array, opening: Array) -> Array:
    by_client, is_left, chosen = covers.T.tocsr(), np.ones(covers.shape[1], np.bool_), []
    gains = np.diff(covers.indptr).astype(np.int64)
    while gains.any():
        chosen.append(site := int(np.argmin(np.where(gains > 0, opening / np.maximum(gains, 1), np.inf))))
        clients = covers.indices[covers.indptr[site] : covers.indptr[site + 1]]
        gains -= np.bincount(by_client[clients[is_left[clients]]].indices, minlength=len(gains))
        is_left[clients] = False
    return np.array(chosen)
