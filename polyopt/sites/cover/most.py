"""The most weight that a number of sites cover: annealing, the location tree and sweeps take turns."""

import itertools
import math
from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.cover import most_covered
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed, limits_in_force
from polyopt.proofs import Swept
from polyopt.sites.branching import Nearness
from polyopt.sites.cover.annealing import Annealing
from polyopt.sites.cover.fractional import fitted_prices
from polyopt.sites.cover.reduction import Reduced
from polyopt.sites.cover.sweep import SWEPT_PAIRS, Allowance, CoverSweep
from polyopt.sites.sums.plan import SumLimits
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_HEATS = 0.05, 0.02, 0.1
_WORK_PER_GAP = 10_000  # for each node and pair; the wider the gap, the less the tree can gain
_DENSE_SITES = (
    150  # for each open one, from which neighbours replace a closed site, and regions are better to branch on
)
_LP_GAP = 0.02  # within it, the exact bounds of LPs make up for their time
_SWEPT_SITES, _WIDTH_PER_NODE = 4, 1000
_MOST_FINES = 1e4  # in sites; more would outgrow the sweep's margin for rounding
_FIRST_MOVES = 2000  # per site; each later run has twice as many


class MostCovered:
    """Closes `state`, whose cost is the weight left uncovered. Its answers end with the site that covers nobody."""

    def __init__(self, small: Reduced, weights: Array, count: int, state: SearchState, rng: np.random.Generator):
        kept = small.client_of >= 0
        self._weights = np.bincount(small.client_of[kept], weights[kept], len(weights))[small.clients]
        self._small, self._count, self._state = small, count, state
        self._annealing, self._moves = Annealing(small.covers, self._weights, count, rng), _FIRST_MOVES * count
        self._work, self._heats, self._next_sweep = 0.0, itertools.cycle(_HEATS), 2
        self._swept: Swept | None = None

    def search(self, start: Array | None = None) -> None:
        """One more run, from the best sites so far or from `start`."""
        annealing, state = self._annealing, self._state
        for sites in (start, None if state.answer is None else state.answer.sites):
            if sites is not None:
                annealing.offer(sites[sites < len(self._small.sites)])
        annealing.run(min(self._moves, 50 * self._count * len(self._small.sites) ** 2), state.clock, next(self._heats))
        state.offer(annealing.uncovered, Sites(np.append(annealing.sites, len(self._small.sites))))
        self._work, self._moves = self._work + self._moves * annealing.move_work, 2 * self._moves

    def prove(self, nearness: Nearness | None, is_enough: float = np.inf) -> None:
        """It may stop once the bound is above `is_enough`, or an answer is not."""
        state, weights, covers = self._state, self._weights, self._small.covers
        if state.finished or (is_enough < np.inf and state.cost <= is_enough):
            return
        search = SiteSearch(most_covered(covers, weights, self._count), state.clock, 2 * weights.sum())
        counts = covers[state.answer.sites[:-1]].sum(axis=0)
        usual = state.cost / max(int((counts == 0).sum()), 1)
        first = np.where(counts == 0, weights, np.minimum(weights, usual) / np.maximum(counts, 1) ** 2 / 2)
        is_dense = covers.shape[0] > _DENSE_SITES * self._count
        tree = LocationTree(
            search,
            state,
            Start(first, np.sqrt(weights * weights.mean()), weights, are_final=True),
            (lambda site: np.append(nearness(site), np.inf)) if nearness and is_dense else None,
            limits_in_force(SumLimits()).lp_use._replace(open_sites=np.inf, nodes=1, gap=_LP_GAP),
        )

        def should_pause() -> bool:
            per_node = np.clip(1 - state.bound / (state.cost or 1.0), 0.002, 0.15) * _WORK_PER_GAP
            if self._work < (tree.visits * per_node + (tree.visits > 0) * 3000) * covers.nnz:
                self.search()
            if tree.visits >= self._next_sweep and is_allowed("sweep"):
                self._sweep(tree.root.multipliers)
            return is_enough < np.inf and not state.bound <= is_enough < state.cost

        tree.run(should_pause)
        if self._swept is not None and state.bound <= state.rounded_up(self._swept.uncovered):
            state.certificate = self._swept

    def _sweep(self, multipliers: Array) -> None:
        """Where the root leaves a gap of a few sites' price, ever wider sweeps look for better sites or a proof."""
        state, covers, count = self._state, self._small.covers, self._count
        width, self._next_sweep = int(_WIDTH_PER_NODE * self._next_sweep), 8 * self._next_sweep
        price = float(np.sort(covers @ multipliers)[-min(count + 1, covers.shape[0])])
        is_near = 0 < state.cost - state.bound < _SWEPT_SITES * price and state.cost < _MOST_FINES * price
        if not is_near or math.prod(covers.shape) > SWEPT_PAIRS:
            return
        fines, clock = self._weights / price, state.clock.within(0.5 * state.clock.remaining)
        prices = np.minimum(fitted_prices(covers, multipliers / price), fines)
        sweep = CoverSweep(covers, prices, count + state.cutoff / price)
        while not (state.closed or clock.expired):
            limit = state.cutoff
            outcome = sweep.run(Allowance(count, fines, limit / price * (1 + 1e-10)), width, clock, goes_on=True)
            if outcome.cover is None and outcome.is_whole:
                self._swept = replace(sweep.proof(count), site_price=price, uncovered=limit)
                state.raise_bound(limit, self._swept)
            if outcome.cover is None:
                return
            spare = np.setdiff1d(np.arange(count + len(outcome.cover)), outcome.cover)
            self._annealing.offer(np.append(outcome.cover, spare)[:count])
            if not state.offer(self._annealing.uncovered, Sites(np.append(self._annealing.sites, covers.shape[0]))):
                return
