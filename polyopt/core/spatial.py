"""A spatial index, which finds the clients that can be near a few sites without looking at the others.

It only rules pairs out. `Distances` computes those that remain as it computes any block, so no value depends on it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from polyopt._runtime.kernels import Array, kernel

_CLIENTS_PER_LEAF, _LEAVES_PER_BRANCH, _SITES_PER_TILE = 32, 64, 32


def _leaves(points: Array, size: int) -> tuple[Array, Array]:
    """An order of the points in which neighbours stay close, and where each leaf of up to `size` starts in it."""
    starts = np.array([0, len(points)])
    while np.diff(starts).max() > size:  # the tree halves its points in the same way
        starts = np.union1d(starts, (starts[:-1] + starts[1:]) // 2)
    return cKDTree(points, leafsize=size).indices, starts


class SpatialIndex:
    """The clients in boxes on two levels. Reaches are Euclidean distances between rows of `clients` and `sites`."""

    def __init__(self, clients: Array, sites: Array) -> None:
        self._clients, self._sites = clients, sites
        self._order, self._starts = _leaves(clients, _CLIENTS_PER_LEAF)
        self._sorted = clients[self._order]
        self._branch_starts = np.arange(0, len(self._starts) - 1, _LEAVES_PER_BRANCH)
        ends = [(way, way.reduceat(self._sorted, self._starts[:-1])) for way in (np.minimum, np.maximum)]
        self._leaf_boxes = np.array([each for _, each in ends])
        self._branch_boxes = np.array([way.reduceat(each, self._branch_starts) for way, each in ends])

    def reach_of(self, sites: Array, count: int, norm: float) -> Array:
        """Each client's distance in this norm to the `count`-th nearest of `sites`."""
        reach = np.empty(len(self._order))
        reach[self._order] = cKDTree(self._sites[sites]).query(self._sorted, [count], p=norm)[0][:, 0]
        return reach

    def tiles(self, sites: Array, reach: Array) -> Iterator[tuple[Array, Array]]:
        """Positions in `sites`, each once, with ascending clients among which are all that have one within reach."""
        places, squares = self._sites[sites], np.square(np.minimum(reach[self._order], 1e150)) * (1 + 1e-9)
        by_leaf = np.maximum.reduceat(squares, self._starts[:-1])
        levels = (self._branch_boxes, np.maximum.reduceat(by_leaf, self._branch_starts)), (self._leaf_boxes, by_leaf)
        (order, starts), found = _leaves(places, _SITES_PER_TILE), np.empty(len(squares), np.int64)
        ends = np.array([way.reduceat(places[order], starts[:-1]) for way in (np.minimum, np.maximum)])
        for tile in range(len(starts) - 1):
            count = _near_box(ends[0, tile], ends[1, tile], levels, self._starts, (self._sorted, squares), found)
            yield order[starts[tile] : starts[tile + 1]], np.sort(self._order[found[:count]])


@kernel
def _squared_gap(low: Array, high: Array, lows: Array, highs: Array, at: int) -> float:
    total = 0.0
    for axis in range(len(low)):
        total += max(low[axis] - highs[at, axis], lows[at, axis] - high[axis], 0.0) ** 2
    return total


@kernel
def _near_box(low: Array, high: Array, levels: tuple, starts: Array, clients: tuple, found: Array) -> int:
    ((branches, by_branch), (leaves, by_leaf)), (points, squares), count = levels, clients, 0
    branch_lows, branch_highs, leaf_lows, leaf_highs = branches[0], branches[1], leaves[0], leaves[1]
    for branch in range(len(by_branch)):
        if _squared_gap(low, high, branch_lows, branch_highs, branch) > by_branch[branch]:
            continue
        for leaf in range(branch * _LEAVES_PER_BRANCH, min((branch + 1) * _LEAVES_PER_BRANCH, len(by_leaf))):
            if _squared_gap(low, high, leaf_lows, leaf_highs, leaf) <= by_leaf[leaf]:
                for client in range(starts[leaf], starts[leaf + 1]):
                    if _squared_gap(low, high, points, points, client) <= squares[client]:
                        found[count] = client
                        count += 1
    return count
