"""Finding the movements whose slack is below a multiple of their vector's norm.

A movement's vector has one block per cluster, x_in − x_out, so its norm is no sum over arcs, and the
search runs over routes that visit each cluster once. For any ν, ‖v‖_q ≤ ν (1 − 1/q) + Σ ν (‖block‖/ν)^q / q,
which is a sum over consecutive arcs. Its best completions, by walks that may repeat clusters, prune the search.

`edges` and `stability` call it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt.core.paths import shortest_paths
from polyopt.geometry.graph import TOLERANCE, Arcs, MoveGraph
from polyopt.geometry.movements import Route

ARC_LIMIT = 3_000
_FEW_ARCS = 1_000
_STEPS_PER_CALL = 3_000_000


class _Network(NamedTuple):
    """Where each node's arcs start; and per arc its target, its slack, and its blocks with the arcs that follow."""

    starts: Array
    target: Array
    slack: Array
    blocks: Array


class _Goal(NamedTuple):
    """Routes back to `home` with slack < factor · ‖v‖_q ≤ factor · longest. `hopes` has the completions per scale ν."""

    hopes: Array
    scales: Array
    factor: float
    longest: float
    q: float
    home: int
    best_only: bool


class _Walk(NamedTuple):
    """marks[t] is the slack and the norm of the first t arcs of `path`; marks[0, 0] is the violation to beat."""

    path: Array
    marks: Array
    found: Array


class RouteSearch:
    """The routes with slack < factor · ‖v‖_q, among the `arc_limit` arcs of least slack.

    `complete` turns false if that leaves out an arc that could matter, or if the search is cut short.
    """

    def __init__(self, graph: MoveGraph, arcs: Arcs, factor: float, q: float, arc_limit: int = ARC_LIMIT) -> None:
        self._size, self._factor, self._q, self.complete = graph.k + 1, factor, q, True
        for _ in range(3):  # fewer arcs give shorter vectors, which leave fewer arcs
            self._longest = self._longest_vector(graph, arcs) * (1 + 1e-12)
            arcs = arcs.subset(arcs.slack <= factor * self._longest)
        for _ in range(3):
            if len(arcs.slack) > _FEW_ARCS:
                arcs = _in_gainful_covers(graph, arcs, factor, q)
        if len(arcs.slack) > arc_limit:
            arcs, self.complete = arcs.subset(np.argsort(arcs.slack)[:arc_limit]), False
        arcs = self._arcs = arcs.subset(np.lexsort((arcs.slack, arcs.source)))
        self._starts = np.searchsorted(arcs.source, np.arange(self._size + 1))
        # Entry [e, t] is the norm of the block between arc e and the t-th arc that leaves its target.
        self._blocks, places = np.zeros((len(arcs.slack), np.diff(self._starts).max())), graph.points[arcs.point]
        for node in range(self._size):
            leaving = places[self._starts[node] : self._starts[node + 1]]
            self._blocks[arcs.target == node, : len(leaving)] = _norms(places[arcs.target == node], leaving, q)

    def _longest_vector(self, graph: MoveGraph, arcs: Arcs) -> float:
        points = graph.points
        low, high = (
            np.full((2, self._size, points.shape[1]), np.inf),
            np.full((2, self._size, points.shape[1]), -np.inf),
        )
        _extents(points, arcs.source, arcs.target, arcs.point, low, high)
        sides = np.maximum(np.maximum(high[0] - low[1], high[1] - low[0]), 0.0)
        return float(_norms(sides.reshape(1, -1), np.zeros((1, sides.size)), self._q)[0, 0])

    def routes(self, clock: Clock, best_only: bool, longest: int = 10**9, patience: float = np.inf) -> Iterator[Route]:
        """Routes of at most `longest` arcs; with `best_only`, for each first arc only the most violated.

        `patience` limits the steps spent on each first arc.
        """
        arcs, size, q = self._arcs, self._size, self._q
        self.complete &= longest >= size
        if not len(arcs.slack) or self._longest <= TOLERANCE:
            return
        scales = self._longest * (np.array([1.0]) if q == 1 else 0.75 ** np.arange(7 if q < 50 else 0))
        with np.errstate(over="ignore"):
            gains = np.minimum(
                self._factor * scales[:, None, None] / q * (self._blocks / scales[:, None, None]) ** q, 1e200
            )
        found = np.empty((1 if best_only else 4096, size + 1), np.int64)
        network = _Network(self._starts, arcs.target, arcs.slack, self._blocks)
        for home in range(size - 1):
            left = min(longest, size - home)
            hopes = np.concatenate(
                [
                    _completions(self._starts, arcs.target, arcs.slack, table, home, left)
                    for table in (0 * self._blocks, *gains)
                ]
            )
            goal = _Goal(hopes, scales, float(self._factor), self._longest, float(q), home, best_only)
            for first in range(self._starts[home], self._starts[home + 1]):
                path, marks = np.full(size + 1, -1), np.zeros((size + 2, 2))
                path[0], marks[1, 0], depth, steps, best = (
                    first,
                    arcs.slack[first],
                    int(arcs.target[first] > home),
                    0,
                    None,
                )
                while depth > 0:
                    if clock.expired or steps >= patience:
                        self.complete = False
                        break
                    allowed = int(min(_STEPS_PER_CALL, patience))
                    depth, count = _search(network, goal, _Walk(path, marks, found), depth, allowed)
                    steps += allowed
                    routes = [arcs.route(entries[entries >= 0]) for entries in found[:count]]
                    best = routes[0] if routes and best_only else best
                    yield from () if best_only else routes
                if best is not None:
                    yield best
                if clock.expired:
                    self.complete = False
                    return


def arc_lengths(graph: MoveGraph, arcs: Arcs, middles: Array, q: float) -> Array:
    """Each arc's point's distances to the middles of its two nodes. Along a route, they add up to ‖v‖_q or more."""
    points, places = np.unique(arcs.point, return_inverse=True)
    away = _norms(graph.points[points], middles, q)
    return away[places, arcs.source] + away[places, arcs.target]


def _in_gainful_covers(graph: MoveGraph, arcs: Arcs, factor: float, q: float) -> Arcs:
    """Those that lie on disjoint cycles whose lengths outweigh their slack. The best such cycles are an assignment."""
    size, middles = graph.k + 1, np.zeros((graph.k + 1, graph.shape[1]))
    tightest = arcs.subset(np.argsort(arcs.slack)[:_FEW_ARCS])
    for node in np.union1d(tightest.source, tightest.target):
        middles[node] = np.median(
            graph.points[tightest.point[(tightest.source == node) | (tightest.target == node)]], axis=0
        )
    gains = factor * arc_lengths(graph, arcs, middles, q) * (1 + 1e-9) - arcs.slack
    best = np.where(np.eye(size), 0.0, -np.inf)
    np.maximum.at(best, (arcs.source, arcs.target), gains)
    successor = linear_sum_assignment(best, maximize=True)[1]
    held, predecessor = best[np.arange(size), successor], np.argsort(successor)
    # A node that takes another's successor starts a chain of such takings, which ends with its own.
    detours = shortest_paths(np.ascontiguousarray(held - best[:, successor]))
    displaced = predecessor[arcs.target]
    return arcs.subset(held.sum() + gains - held[displaced] - detours[displaced, arcs.source] >= -1e-9 * held.sum())


def _norms(first: Array, second: Array, q: float) -> Array:
    """All q-norms of differences. High powers would underflow without the rescaling."""
    if q <= 8:
        return cdist(first, second, "minkowski", p=q)
    largest = cdist(first, second, "chebyshev")
    total = np.zeros_like(largest)
    for axis in range(first.shape[1] if q < np.inf else 0):
        total += (np.abs(first[:, [axis]] - second[:, axis]) / np.maximum(largest, 1e-300)) ** q
    return largest * total ** (1 / q)


@kernel
def _extents(points: Array, source: Array, target: Array, point: Array, low: Array, high: Array) -> None:
    """Per node, the bounding boxes of the points that leave it (0) and that enter it (1)."""
    for entry in range(len(point)):
        for side, node in enumerate((source[entry], target[entry])):
            for axis in range(points.shape[1]):
                low[side, node, axis] = min(low[side, node, axis], points[point[entry], axis])
                high[side, node, axis] = max(high[side, node, axis], points[point[entry], axis])


@summing_kernel
def _completions(starts: Array, target: Array, slack: Array, gains: Array, home: int, longest: int) -> Array:
    """[0, t, e]: the most that a walk of up to t more arcs, after arc e and back to `home`, gains over its slack."""
    hopes, after = np.full((1, longest, len(slack)), -np.inf), np.empty(len(slack))
    for arc in range(len(slack)):
        if target[arc] == home:
            for steps in range(longest):
                hopes[0, steps, arc] = gains[arc].max()
    for steps in range(1, longest):
        for arc in range(len(slack)):
            after[arc] = hopes[0, steps - 1, arc] - slack[arc]
        for arc in range(starts[home], len(slack)):
            if target[arc] > home:
                best, following, row = -np.inf, after[starts[target[arc]] : starts[target[arc] + 1]], gains[arc]
                for position in range(len(following)):
                    value = row[position] + following[position]
                    best = value if value > best else best
                hopes[0, steps, arc] = best
    return hopes


@kernel
def _joined(first: float, second: float, q: float) -> float:
    """The q-norm of two blocks with these norms."""
    if q == 1 or q == 2:
        return first + second if q == 1 else np.sqrt(first * first + second * second)
    larger, smaller = max(first, second), min(first, second)
    return larger if smaller == 0 or q == np.inf else larger * (1 + (smaller / larger) ** q) ** (1 / q)


@kernel
def _search(network: _Network, goal: _Goal, walk: _Walk, depth: int, steps: int) -> tuple[int, int]:
    """Go on with a depth-first search from the arc path[0]. It has ended at depth 0. Also counts `found`."""
    starts, target, slack, blocks = network
    hopes, scales, factor, longest, q, home, best_only = goal
    path, marks, found = walk
    count, most = 0, hopes.shape[1]
    while depth > 0 and steps > 0 and (best_only or count < len(found)):
        steps -= 1
        before = path[depth - 1]
        node = target[before]
        arc = path[depth] = starts[node] if path[depth] < 0 else path[depth] + 1
        if arc == starts[node + 1] or factor * longest - marks[depth, 0] - slack[arc] <= marks[0, 0]:
            path[depth], depth = -1, depth - 1
            continue
        revisits = target[arc] < home
        for earlier in range(depth):
            revisits |= target[path[earlier]] == target[arc]
        if revisits:
            continue
        used, norm = marks[depth, 0] + slack[arc], _joined(marks[depth, 1], blocks[before, arc - starts[node]], q)
        if target[arc] == home:
            norm = _joined(norm, blocks[arc, path[0] - starts[home]], q)
            if norm > TOLERANCE and factor * norm - used > marks[0, 0]:
                row, count = (0, 1) if best_only else (count, count + 1)
                marks[0, 0] = factor * norm - used if best_only else 0.0
                for position in range(len(path)):
                    found[row, position] = path[position]
            continue
        needed, left = used + marks[0, 0], most - depth - 1
        hopeful = left > 0 and factor * longest + hopes[0, left, arc] > needed
        for index in range(len(scales) if hopeful else 0):
            power = (
                norm / scales[index]
                if q == 1
                else (norm / scales[index]) ** 2
                if q == 2
                else (norm / scales[index]) ** q
            )
            if factor * scales[index] * (1 + (power - 1) / q) + hopes[index + 1, left, arc] < needed * (1 - 1e-12):
                hopeful = False
                break
        if hopeful:
            depth += 1
            marks[depth, 0], marks[depth, 1] = used, norm
    return depth, count
