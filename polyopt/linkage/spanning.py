"""Minimum spanning forests: Borůvka's algorithm on a k-d tree in few dimensions, otherwise Prim's.

Neither holds a matrix of all distances.

`LinkagePlan` calls it.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, inlined_kernel, kernel
from polyopt._runtime.ranking import partition_smallest
from polyopt.core.distances import Distances

# Metrics that rank pairs as a p-norm does.
_NORMS = {"euclidean": 2.0, "sqeuclidean": 2.0, "minkowski": 2.0, "cityblock": 1.0, "chebyshev": np.inf}
_TREE_AXES, _LEAF = 10, 16


class Forest(NamedTuple):
    """Pairs of rows and their lengths, lightest first."""

    edges: Array
    lengths: Array


class _Tree(NamedTuple):
    """The points in tree order; and per node its range, its box, and the component that holds it all, or −1."""

    points: Array
    bounds: Array
    low: Array
    high: Array
    owners: Array


class _Components(NamedTuple):
    """Per point its root, and a floor on its distance to other components, which only grows from round to round.

    Per root, the length and the ends of the shortest edge to another component so far.
    """

    parents: Array
    floors: Array
    least: Array
    links: Array


def spanning_forest(distances: Distances, rows: Array, clock: Clock) -> Forest | None:
    """The forest on `rows`; None if time runs out. In a matrix, ties go to the pair that comes first."""
    norm = _NORMS.get(distances.metric)
    if norm is None or distances.clients.shape[1] > _TREE_AXES or len(rows) < 30:
        return _prim(distances, rows, clock)
    points = distances.clients[rows]
    order, bounds, low, high = _build_tree(points)
    points, parents, edges, count = points[order], np.arange(len(rows)), np.empty((len(rows) - 1, 2), np.int64), 0
    floors = np.zeros(len(rows))
    while count < len(edges):
        tree = _Tree(points, bounds, low, high, _owners(parents, bounds))
        least, links = np.full(len(rows), np.inf), np.empty((len(rows), 2), np.int64)
        for first in range(0, len(rows), 5000):
            if clock.expired:
                return None
            _link_components(tree, norm, _Components(parents, floors, least, links), first, first + 5000)
        count = _join(links[least < np.inf], parents, edges, count)
    steps = points[edges[:, 0]] - points[edges[:, 1]]
    lengths = np.square(steps).sum(axis=1) if distances.metric == "sqeuclidean" else np.linalg.norm(steps, norm, axis=1)
    return _sorted(rows[order[edges]], lengths)


def components(edges: Array, n_points: int) -> Array:
    """Each point's tree in a forest, numbered in the order of their first points."""
    parents = np.arange(n_points)
    _join(edges, parents, np.empty_like(edges), 0)
    return _numbered(parents)


@kernel
def _numbered(parents: Array) -> Array:
    numbers, count = np.full(len(parents), -1), 0
    for point in range(len(parents)):
        root = _root(parents, point)
        if numbers[root] < 0:
            numbers[root], count = count, count + 1
        numbers[point] = numbers[root]
    return numbers


def _sorted(edges: Array, lengths: Array) -> Forest:
    edges = np.sort(edges, axis=1)
    order = np.lexsort((edges[:, 1], edges[:, 0], lengths))[: np.isfinite(lengths).sum()]
    return Forest(edges[order], lengths[order])


def _prim(distances: Distances, rows: Array, clock: Clock) -> Forest | None:
    outside, least, nearest = rows[1:].copy(), np.full(len(rows) - 1, np.inf), np.full(len(rows) - 1, rows[0])
    newest = rows[:1]
    for left in range(len(outside), 0, -1):  # each chosen row moves behind those still outside
        if left % 64 == 0 and left > 2000 and clock.expired:
            return None
        _admit_nearest(distances.block(newest, outside[:left])[0], newest[0], outside, least, nearest)
        newest = outside[left - 1 : left]
    return _sorted(np.column_stack([outside, nearest]), least)


@kernel
def _admit_nearest(lengths: Array, newest: int, outside: Array, least: Array, nearest: Array) -> None:
    best, chosen, last = (np.inf, 1 << 62, 0), 0, len(lengths) - 1
    for place, length in enumerate(lengths):
        if length < least[place] or (length == least[place] and newest < nearest[place]):
            least[place], nearest[place] = length, newest
        rank = (least[place], min(outside[place], nearest[place]), max(outside[place], nearest[place]))
        if rank < best:
            best, chosen = rank, place
    outside[chosen], outside[last] = outside[last], outside[chosen]
    least[chosen], least[last] = least[last], least[chosen]
    nearest[chosen], nearest[last] = nearest[last], nearest[chosen]


@kernel
def _build_tree(points: Array) -> tuple[Array, Array, Array, Array]:
    """A balanced tree in heap order: the points' order, and each node's range in it and bounding box."""
    n, d = points.shape
    size = 2
    while n > _LEAF * size // 2:
        size *= 2
    order, bounds, scratch = np.arange(n), np.zeros((size, 2), np.int64), np.empty(n)
    low, high = np.full((size, d), np.inf), np.full((size, d), -np.inf)
    bounds[1, 1] = n
    for node in range(1, size):
        begin, end, widest = bounds[node, 0], bounds[node, 1], 0
        for axis in range(d):
            for point in order[begin:end]:
                low[node, axis] = min(low[node, axis], points[point, axis])
                high[node, axis] = max(high[node, axis], points[point, axis])
            widest = axis if high[node, axis] - low[node, axis] > high[node, widest] - low[node, widest] else widest
        if 2 * node < size:
            for place in range(begin, end):
                scratch[place - begin] = points[order[place], widest]
            median, split = partition_smallest(scratch, end - begin, (end - begin) // 2), begin
            for tied in (False, True):
                for place in range(split, end):
                    if points[order[place], widest] == median if tied else points[order[place], widest] < median:
                        order[place], order[split] = order[split], order[place]
                        split += 1
            bounds[2 * node, 0], bounds[2 * node + 1, 1] = begin, end
            bounds[2 * node, 1] = bounds[2 * node + 1, 0] = (begin + end) // 2
    return order, bounds, low, high


@kernel
def _root(parents: Array, point: int) -> int:
    while parents[point] != point:
        parents[point] = parents[parents[point]]
        point = parents[point]
    return point


@kernel
def _owners(parents: Array, bounds: Array) -> Array:
    """Point every point at its root. Returns, per node, the component that holds all its points, or −1."""
    for point in range(len(parents)):
        parents[point] = _root(parents, point)
    owners = np.empty(len(bounds), np.int64)
    for node in range(len(bounds) - 1, 0, -1):
        if 2 * node < len(bounds):
            owners[node] = owners[2 * node] if owners[2 * node] == owners[2 * node + 1] else -1
        else:
            owners[node] = parents[bounds[node, 0]]
            for point in range(bounds[node, 0], bounds[node, 1]):
                owners[node] = owners[node] if parents[point] == owners[node] else -1
    return owners


@inlined_kernel
def _reach(points: Array, point: int, low: Array, high: Array, box: int, norm: float) -> float:
    """The distance from a point to a box, squared for the 2-norm."""
    total = 0.0
    for axis in range(points.shape[1]):
        step = max(low[box, axis] - points[point, axis], points[point, axis] - high[box, axis], 0.0)
        total = total + step * step if norm == 2 else total + step if norm == 1 else max(total, step)
    return total


@kernel
def _link_components(tree: _Tree, norm: float, found: _Components, first: int, last: int) -> None:
    """Lower each component's shortest edge to another, over its points from `first` to `last`."""
    parents, floors, least, links = found
    points, bounds, low, high, owners = tree
    stack, reaches = np.empty(128, np.int64), np.empty(128)
    for point in range(first, min(last, len(points))):
        own, stack[0], reaches[0], top = parents[point], 1, floors[point], 1
        while top > 0:
            top -= 1
            node = stack[top]
            if reaches[top] >= least[own] or owners[node] == own:
                continue
            if 2 * node < len(bounds):
                left = _reach(points, point, low, high, 2 * node, norm)
                right = _reach(points, point, low, high, 2 * node + 1, norm)
                stack[top], stack[top + 1] = 2 * node + (right >= left), 2 * node + (right < left)
                reaches[top], reaches[top + 1], top = max(left, right), min(left, right), top + 2
                continue
            for other in range(bounds[node, 0], bounds[node, 1]):
                length = _reach(points, point, points, points, other, norm) if parents[other] != own else np.inf
                if length < least[own]:
                    least[own], links[own, 0], links[own, 1] = length, point, other
        floors[point] = max(floors[point], least[own])


@kernel
def _join(links: Array, parents: Array, edges: Array, count: int) -> int:
    """Add the links that close no cycle. Those that would are tied with the rest of their cycle."""
    for link in range(len(links)):
        first, second = _root(parents, links[link, 0]), _root(parents, links[link, 1])
        if first != second:
            parents[first], edges[count, 0], edges[count, 1] = second, links[link, 0], links[link, 1]
            count += 1
    return count
