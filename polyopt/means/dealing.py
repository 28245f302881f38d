"""Dealing points into blocks that each resemble the whole, for `blocks`.

Each cluster is dealt out evenly. Its points then change blocks until each block has every cluster's mean and the whole
data's second moments, since a block's own optimum would exploit any departure. Far points are shared by all blocks, or
each would get a cluster to itself. Rivals count only within a block, so those that matter are dealt together.
"""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, summing_kernel
from polyopt.core.points import Points

_FAR, _MOST_SHARED = 12, 70  # a point is far if it pays this many times the mean
_TEMPTED, _MOST_TIED = 0.1, 10  # rivals share a block if joining costs less than this share more, in ties of so many
_AXES = 12  # whose second moments are balanced
_MOMENTS = 0.5  # their weight beside the means
_ROUNDS, _TRIES_PER_POINT, _MOST_TRIES = 12, 20, 400_000


def deal(
    points: Points, labels: Array, apart: Array, counts: tuple[int, int], rng: np.random.Generator, clock: Clock
) -> Array:
    """Each point's block, or −1 if it is shared.

    `counts` holds the number of blocks, and that of the levels on which runs of 1, 2, 4, … blocks are balanced.
    """
    centres, (count, levels) = points.means(labels), counts
    leaders = _leaders(points, labels, centres, apart)
    is_tied = np.bincount(leaders, minlength=points.n)[leaders] > 1
    paid, dealt = points.paid(labels, centres), np.full(points.n, -1)
    far = np.argsort(-paid)[: min(int(np.count_nonzero(paid > _FAR * paid.mean())), _MOST_SHARED) * (count > 1)]
    order = np.lexsort((paid, labels))
    order = order[~np.isin(order, far) | is_tied[order]]
    turns = np.arange(count)
    # In the order of their reversed bits, so that each run of blocks gets its turn evenly.
    turns = np.lexsort([turns, *((turns >> bit) & 1 for bit in reversed(range(levels)))])
    for some in (order[~is_tied[order]], order[is_tied[order] & (leaders[order] == order)]):
        dealt[some] = turns[np.arange(len(some)) % count]
    dealt = dealt[leaders]
    pulls, starts = (
        (points.rows - centres[labels]) * points.weights[:, None],
        np.searchsorted(labels[order], np.arange(points.k + 1)),
    )
    centred = points.rows - points.weights @ points.rows / points.weights.sum()
    sample = centred[order[:: 1 + points.n // 20_000]]
    leading = centred @ np.linalg.eigh(sample.T @ sample)[1][:, -_AXES:]
    leading *= np.sqrt(points.weights * _MOMENTS / (np.sqrt(np.square(sample).sum(axis=1).mean()) or 1.0))[:, None]
    for _ in range(_ROUNDS * (1 + _TRIES_PER_POINT * points.n // _MOST_TRIES) * (count > 1)):
        if clock.expired:
            break
        firsts = rng.integers(len(order), size=min(_TRIES_PER_POINT * points.n, _MOST_TRIES))
        cluster = labels[order[firsts]]
        pairs = order[np.column_stack([firsts, rng.integers(starts[cluster], starts[cluster + 1])])]
        _balance((pulls, leading), labels, dealt, levels, pairs[~is_tied[pairs].any(axis=1)])
    return dealt


def _leaders(points: Points, labels: Array, centres: Array, apart: Array) -> Array:
    """For each point, the one whose block it takes. Rivals are tied if they would rather be in one cluster."""
    ends = points.free(points.rows[apart.ravel()], points.weights[apart.ravel()])
    paid, least = ends.paid(labels[apart.ravel()], centres).reshape(-1, 2).sum(axis=1), np.full(len(apart), np.inf)
    for centre in centres[: len(centres) * bool(len(apart))]:
        np.minimum(least, ends.costs(centre[None]).reshape(-1, 2).sum(axis=1), out=least)
    order = np.argsort(least - paid)
    ties, leaders = DisjointSet(), np.arange(points.n)
    for first, second in apart[order[least[order] < (1 + _TEMPTED) * paid[order]]].tolist():
        ties.add(first), ties.add(second)
        if ties.subset_size(first) + ties.subset_size(second) <= _MOST_TIED:
            ties.merge(first, second)
    leaders[list(ties)] = [ties[point] for point in ties]
    return leaders


@summing_kernel
def _balance(features: tuple[Array, Array], labels: Array, dealt: Array, levels: int, pairs: Array) -> None:
    """Let pairs of one cluster change blocks where that lowers the squared sums of the features, over all levels."""
    (pulls, leading), count = features, dealt.max() + 1
    d, width = pulls.shape[1], leading.shape[1] ** 2
    means, moments = np.zeros((levels, count, labels.max() + 1, d)), np.zeros((levels, count, width))
    step, turn = np.empty(d), np.empty(width)

    def add(point: Any, sign: float) -> None:
        for axis in range(d):
            step[axis] += sign * pulls[point, axis]
        for first in range(leading.shape[1]):
            factor, start = sign * leading[point, first], first * leading.shape[1]
            for second in range(leading.shape[1]):
                turn[start + second] += factor * leading[point, second]

    def apply(block: int, cluster: int, sign: float) -> None:
        for level in range(levels):
            for axis in range(d):
                means[level, block >> level, cluster, axis] += sign * step[axis]
            for entry in range(width):
                moments[level, block >> level, entry] += sign * turn[entry]

    for point in np.flatnonzero(dealt >= 0):
        step[:], turn[:] = 0.0, 0.0
        add(point, 1.0)
        apply(dealt[point], labels[point], 1.0)
    for level in range(levels):  # a last run may be shorter, so each is measured against its share of the whole
        for entry in range(width):
            share = moments[level, :, entry].sum() / count
            for block in range(count):
                moments[level, block >> level, entry] -= share
    for pair in range(len(pairs)):
        first, second, change = pairs[pair, 0], pairs[pair, 1], 0.0
        step[:], turn[:], cluster = 0.0, 0.0, labels[first]
        add(second, 1.0)
        add(first, -1.0)
        for level in range(levels):
            here, there, total = dealt[first] >> level, dealt[second] >> level, 0.0
            if here != there:
                for axis in range(d):
                    total += step[axis] * (
                        means[level, here, cluster, axis] - means[level, there, cluster, axis] + step[axis]
                    )
                for entry in range(width):
                    total += turn[entry] * (moments[level, here, entry] - moments[level, there, entry] + turn[entry])
            change += total
        if change < 0:
            apply(dealt[first], cluster, 1.0)
            apply(dealt[second], cluster, -1.0)
            dealt[first], dealt[second] = dealt[second], dealt[first]
