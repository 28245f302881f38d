"""A bound for many points in many dimensions: clustering blocks of them separately can only cost less.

The loss is small when each block is a miniature of the whole. So each cluster is dealt out evenly, and
points then change blocks until each block's share of a cluster has that cluster's mean. Each block gets the
semidefinite bound. `MeansPlan` calls it.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel
from polyopt._runtime.threads import one_blas_thread
from polyopt._runtime.workers import spread
from polyopt.core.evaluation import groups_of
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.means.instant import spectral_bound
from polyopt.means.search import MeansSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from polyopt.proofs import Blocks, Spectral

_POINTS_PER_JOB = 400


class _Block(NamedTuple):
    rows: Array
    bound: float
    proof: Any


def bound_by_blocks(points: Points, state: SearchState, rng: np.random.Generator, size_limit: int = 700) -> None:
    """Bound small blocks, then their unions in pairs, and so on. `points` has no size bounds and no weight 0."""
    centres, clock = points.means(state.answer), state.clock
    count = -(-points.n // min(max(16 * points.k, 60), size_limit))
    parts = groups_of(_deal(points, state, count, rng), count)
    blocks = [
        _Block(
            rows,
            0.0 if clock.expired else spectral_bound(points.rows[rows], points.weights[rows], points.k),
            Spectral(),
        )
        for rows in parts
    ]
    for level in itertools.count():
        gap, checks = max(state.gap, 1e-3 / 3**level), 3 + 3 * level
        per_job = max(1, _POINTS_PER_JOB // len(blocks[0].rows))
        batches = [blocks[first : first + per_job] for first in range(0, len(blocks), per_job)]
        jobs = (
            ([points.free(points.rows[block.rows], points.weights[block.rows]) for block in batch], seed)
            for batch, seed in zip(batches, rng.integers(2**32, size=len(batches)))
        )
        found = spread(partial(_bound_parts, centres, gap, checks, clock), jobs, clock)
        for index, (bound, proof) in enumerate(itertools.chain.from_iterable(found)):
            if bound > blocks[index].bound:
                blocks[index] = _Block(blocks[index].rows, bound, proof)
        whole = _union(blocks)
        state.raise_bound(points.for_the_data(whole.bound), whole.proof)
        if state.finished or len(blocks) == 1 or 2 * len(blocks[0].rows) > size_limit:
            return
        blocks = [_union(blocks[first : first + 2]) for first in range(0, len(blocks), 2)]


@one_blas_thread()
def _bound_parts(
    centres: Array, gap: float, checks: int, clock: Clock, job: tuple[list[Points], int]
) -> list[tuple[float, Any]]:
    parts, rng = job[0], np.random.default_rng(job[1])
    states = [SearchState(clock, gap) for _ in parts]
    for part, state in zip(parts, states):
        if part.n > part.k and not clock.expired:
            search = MeansSearch(part, state, rng)
            search.descend(centres)
            PairBranching(search).run(checks)
    return [(state.bound, state.certificate) for state in states]


def _union(blocks: list[_Block]) -> _Block:
    rows = np.concatenate([block.rows for block in blocks])
    order, owner = np.argsort(rows), np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks])
    bound = math.fsum(block.bound for block in blocks) * (1 - 1e-15)
    return _Block(rows[order], bound, Blocks(owner[order], tuple(block.proof for block in blocks)))


def _deal(points: Points, state: SearchState, n_blocks: int, rng: np.random.Generator) -> Array:
    labels, centres = state.answer, points.means(state.answer)
    blocks = np.empty(points.n, np.int64)
    blocks[np.lexsort((points.paid(labels, centres), labels))] = np.arange(points.n) % n_blocks
    pulls = (points.rows - centres[labels]) * points.weights[:, None]
    for members in groups_of(labels, points.k):
        for _ in range(10):
            if len(members) and not state.clock.expired:
                tries = min(20 * len(members), 2_000_000 // points.k)
                _balance(pulls, members, blocks, n_blocks, rng.integers(len(members), size=(tries, 2)))
    return blocks


@kernel
def _balance(pulls: Array, members: Array, blocks: Array, n_blocks: int, pairs: Array) -> None:
    """Let pairs of members change blocks where that brings the blocks' summed pulls nearer to 0."""
    sums = np.zeros((n_blocks, pulls.shape[1]))
    for point in members:
        for axis in range(pulls.shape[1]):
            sums[blocks[point], axis] += pulls[point, axis]
    for pair in range(len(pairs)):
        first, second, change = members[pairs[pair, 0]], members[pairs[pair, 1]], 0.0
        for axis in range(pulls.shape[1]):
            step = pulls[second, axis] - pulls[first, axis]
            change += step * (sums[blocks[first], axis] - sums[blocks[second], axis] + step)
        if change < 0:
            for axis in range(pulls.shape[1]):
                sums[blocks[first], axis] += pulls[second, axis] - pulls[first, axis]
                sums[blocks[second], axis] -= pulls[second, axis] - pulls[first, axis]
            blocks[first], blocks[second] = blocks[second], blocks[first]
