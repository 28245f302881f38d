"""The most weight that a number of sites cover: annealing and the location tree take turns on the reduced problem."""

import itertools

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.cover import most_covered
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force
from polyopt.sites.branching import Nearness
from polyopt.sites.cover.annealing import Annealing
from polyopt.sites.cover.reduction import Reduced
from polyopt.sites.sums.plan import SumLimits
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_HEATS = 0.05, 0.02, 0.1
_WORK_PER_GAP = 10_000  # for each node and pair; the wider the gap, the less the tree can gain
_DENSE_SITES = (
    150  # for each open one, from which neighbours replace a closed site, and regions are better to branch on
)
_LP_GAP = 0.02  # within it, the exact bounds of LPs make up for their time
_FIRST_MOVES = 2000  # per site; each later run has twice as many


class MostCovered:
    """Closes `state`, whose cost is the weight left uncovered. Its answers end with the site that covers nobody."""

    def __init__(self, small: Reduced, weights: Array, count: int, state: SearchState, rng: np.random.Generator):
        kept = small.client_of >= 0
        self._weights = np.bincount(small.client_of[kept], weights[kept], len(weights))[small.clients]
        self._small, self._count, self._state = small, count, state
        self._annealing, self._moves = Annealing(small.covers, self._weights, count, rng), _FIRST_MOVES * count
        self._work, self._heats = 0.0, itertools.cycle(_HEATS)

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
            return is_enough < np.inf and not state.bound <= is_enough < state.cost

        tree.run(should_pause)
