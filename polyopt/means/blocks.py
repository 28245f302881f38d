"""A bound for many points in many dimensions: clustering blocks of them separately can only cost less.

The loss is small when each block is a miniature of the whole, which `dealing` sees to. Each block gets the semidefinite
bound: first all small ones briefly, then their unions, starting where most is to be gained. `plan` calls it.
"""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt._runtime.workers import spread
from polyopt.core.paired_points import PairedPoints, pairs_by_block
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.means.dealing import deal
from polyopt.means.search import MeansSearch, NoSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from polyopt.proofs import Blocks

_NO_PAIRS = np.empty((0, 2), np.int64)
_POINTS_PER_JOB = 400
_PROBED = 3  # jobs, after which a level is given up unless it promises to beat the bound


class _Block(NamedTuple):
    """The union of the smallest blocks from `first` up to `last`."""

    first: int
    last: int
    bound: float = 0.0
    proof: Any = None


class _Part(NamedTuple):
    """A block's points, its pairs that are kept apart, and its labels in the best answer."""

    points: Points
    apart: Array
    labels: Array


class _Blocks:
    def __init__(
        self, points: Points, state: SearchState, rng: np.random.Generator, size_limit: int, apart: Array
    ) -> None:
        self._points, self._state, self._rng, self._centres = points, state, rng, points.means(state.answer)
        self._paid = points.paid(state.answer, self._centres)
        self.levels = max(int(math.log2(size_limit / min(max(16 * points.k, 80), size_limit))) + 1, 1)
        self._count = -(-points.n * 2 ** (self.levels - 1) // size_limit)
        clock, self._apart = state.clock.within(state.clock.remaining / 8), apart
        self._dealt = deal(points, state.answer, apart, (self._count, self.levels), rng, clock)
        self._order = np.argsort(self._dealt, kind="stable")
        self._starts = np.searchsorted(self._dealt[self._order], np.arange(self._count + 1))
        self._blocks = [_Block(first, first + 1) for first in range(self._count)]

    def bound_level(self, level: int) -> None:
        state, width, families = self._state, 2**level, {}
        for first, members in itertools.groupby(self._blocks, lambda block: block.first // width * width):
            families[first] = list(members)
        unions = [_Block(first, old[-1].last, sum(block.bound for block in old)) for first, old in families.items()]
        costs = {union.first: self._cost(union) for union in unions}
        unions.sort(key=lambda union: union.bound - costs[union.first] if union.bound else -math.inf)
        per_job = max(1, _POINTS_PER_JOB * self._count // (self._points.n * width))
        batches = [unions[first : first + per_job] for first in range(0, len(unions), per_job)]
        rivals = pairs_by_block(self._apart, self._dealt // width, len(families))
        jobs = (
            ([self._part(union, rivals[union.first // width]) for union in batch], int(self._rng.integers(2**32)))
            for batch in batches
        )
        bound_parts = partial(_bound_parts, self._centres, max(state.gap, 2e-3 / 3**level), 2 + 2 * level, state.clock)
        reached, possible = 0.0, 0.0
        for done, (batch, found) in enumerate(zip(batches, spread(bound_parts, jobs, state.clock)), 1):
            for union, (bound, proof) in zip(batch, found):
                reached, possible = reached + bound, possible + costs[union.first]
                if bound > union.bound:
                    families[union.first] = [union._replace(bound=bound, proof=proof)]
            if done == _PROBED and reached * state.cost < 0.9 * possible * state.bound:
                break
            if done % (1 + len(batches) // 20) == 0:
                self._report(families)
        self._report(families)

    def _rows(self, block: _Block) -> tuple[Array, Array]:
        """Its points, and the share of each one's weight that it has."""
        own = self._order[self._starts[block.first] : self._starts[block.last]]
        rows = np.sort(np.append(own, self._order[: self._starts[0]]))
        return rows, np.where(self._dealt[rows] < 0, (block.last - block.first) / self._count, 1.0)

    def _cost(self, block: _Block) -> float:
        rows, shares = self._rows(block)
        return float(self._paid[rows] @ shares)

    def _part(self, block: _Block, apart: Array) -> _Part:
        rows, shares = self._rows(block)
        points = self._points.free(self._points.rows[rows], self._points.weights[rows] * shares)
        return _Part(points, np.searchsorted(rows, apart), self._state.answer[rows])

    def _report(self, families: dict[int, list[_Block]]) -> None:
        self._blocks = [block for family in families.values() for block in family]
        firsts, lasts, bounds, proofs = zip(*self._blocks)
        record = Blocks(np.searchsorted(firsts, self._dealt, "right") - 1, proofs, np.subtract(lasts, firsts))
        self._state.raise_bound(self._points.for_the_data(math.fsum(bounds) * (1 - 1e-14)), record)


def bound_by_blocks(
    points: Points, state: SearchState, rng: np.random.Generator, size_limit: int, apart: Array = _NO_PAIRS
) -> None:
    """`points` has no size bounds and no weight 0. The state's answer keeps the pairs in `apart` apart."""
    blocks = _Blocks(points, state, rng, min(size_limit, points.n), apart)
    for level in range(blocks.levels):
        if not state.finished:
            blocks.bound_level(level)


@one_blas_thread()
def _bound_parts(
    centres: Array, gap: float, checks: int, clock: Clock, job: tuple[list[_Part], int]
) -> list[tuple[float, Any]]:
    parts, rng = job[0], np.random.default_rng(job[1])
    states = [SearchState(clock, gap) for _ in parts]
    for (points, apart, labels), state in zip(parts, states):
        if points.n > points.k and not clock.expired:
            search = (NoSearch if len(apart) else MeansSearch)(points, state, rng)
            state.offer(points.cost(labels), labels)
            search.descend(centres)
            PairBranching(search, replace(PairedPoints.of(points), apart=apart)).run(checks)
    return [(state.bound, state.certificate) for state in states]
