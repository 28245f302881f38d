"""Exact assignment under size bounds, by shortest paths on the graph of the k clusters.

Each cluster has a price, and each point sits where its cost plus price is least. Arc i → j of the
graph is the cheapest point to move from i to j, and a hub node absorbs the slack between the bounds.
Successive shortest paths raise prices until all sizes fit. Only points near a border take part; the
others are checked afterwards, so the n x k network is never built. Every search under size bounds assigns with it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, blocks, kernel
from polyopt.assignment import pairing_heap
from polyopt.core.paths import shortest_paths

# Costs of a slice of the points: one contiguous row per cluster, inf where a pair is forbidden.
PointCosts = Callable[[slice], Array]

_SMALL = 4_000  # up to this many pairs, all take part
_THINNING = 5


class Assignment(NamedTuple):
    """Each point minimises cost + price. A price is positive only at a cluster's upper bound, and
    negative only at its lower bound. `shift` is how far the prices moved: a hint for a similar call.
    """

    labels: Array
    prices: Array
    shift: float


class _Options(NamedTuple):
    """The clusters that are open to the points near a border, with their costs. A point's entries are adjacent."""

    point: Array
    cluster: Array
    cost: Array


class _Balance(NamedTuple):
    """`flow[c]` is the size that cluster c is to have, within its bounds, and `excess[c]` what it has beyond that."""

    excess: Array
    flow: Array
    lower: Array
    upper: Array


class _Arcs(NamedTuple):
    """Per pair of clusters, a heap of the options that move a point between them, and the cost of its root."""

    keys: Array
    links: Array
    roots: Array
    costs: Array


def assign_table(costs: Array, lower: Array, upper: Array, prices: Array | None = None) -> Assignment | None:
    """`assign` for a clusters-by-points table."""
    return assign(lambda part: np.ascontiguousarray(costs[:, part]), costs.shape[1], lower, upper, prices)


def assign(
    costs: PointCosts, n_points: int, lower: Array, upper: Array, prices: Array | None = None, shift: float = 0.0
) -> Assignment | None:
    """The cheapest assignment with lower ≤ sizes ≤ upper, or None if there is none."""
    k = len(lower)
    if not lower.sum() <= n_points <= upper.sum() or (lower > upper).any():
        return None
    is_warm = prices is not None
    prices = _prices_from_sample(costs, n_points, lower, upper) if prices is None else prices
    start = np.append(prices, 0.0)
    potentials = start.copy()
    labels = np.full(n_points, -1)
    margin = np.inf if n_points * k <= _SMALL else min(2 * shift or np.inf, _narrow_margin(costs, n_points, prices))
    flow = None
    for attempt in range(1, 1000):
        scanned = potentials[:k].copy()
        border = [
            _scan(costs(part), scanned, margin, labels[part], part.start) for part in blocks(n_points, k, 1 << 16)
        ]
        if labels.min() < 0:
            return None
        sizes = np.bincount(labels, minlength=k)
        if flow is None:
            flow = np.where(prices > 0, upper, np.where(prices < 0, lower, np.clip(sizes, lower, upper)))
        excess = np.append(sizes - flow, flow.sum() - n_points)
        if is_warm and attempt == 1 and np.abs(excess).sum() > 5 * np.sqrt(n_points * k) and _can_sample(n_points, k):
            return assign(costs, n_points, lower, upper)  # a sample's prices leave fewer points to move
        options = _Options(*(border[0] if len(border) == 1 else map(np.concatenate, zip(*border))))
        balanced = not excess.any() or _augment(options, labels, _Balance(excess, flow, lower, upper), potentials)
        if balanced and np.ptp(potentials[:k] - scanned) <= margin:
            break
        if margin == np.inf:
            return None
        margin = np.inf if attempt > 30 else margin * (1 + attempt / 4 if balanced else 3)
    prices = potentials[:k] - potentials[k]
    prices = np.where(flow < upper, np.minimum(prices, 0), prices)  # rounding must not flip a sign
    prices = np.where(flow > lower, np.maximum(prices, 0), prices)
    return Assignment(labels, prices, float(np.ptp(potentials[:k] - start[:k])))


def _can_sample(n_points: int, k: int) -> bool:
    return n_points >= 10 * _THINNING * k and n_points * k > _SMALL


def _prices_from_sample(costs: PointCosts, n_points: int, lower: Array, upper: Array) -> Array:
    """The prices of a regular sample of the points; zeros if that is too small."""
    found, n_sampled = None, len(range(0, n_points, _THINNING))

    def sampled(part: slice) -> Array:
        return costs(slice(part.start * _THINNING, part.stop * _THINNING, (part.step or 1) * _THINNING))

    if _can_sample(n_points, len(lower)):
        found = assign(sampled, n_sampled, lower * n_sampled // n_points, -(-upper * n_sampled // n_points))
    return np.zeros(len(lower)) if found is None else found.prices


def _narrow_margin(costs: PointCosts, n_points: int, prices: Array) -> float:
    """A margin within which a small share of the points has a second cluster."""
    if len(prices) == 1:
        return np.inf
    priced = costs(slice(0, n_points, max(1, n_points // 200 | 1))) + prices[:, None]
    best, second = np.partition(priced, 1, axis=0)[:2]
    open_choice = (second > best) & (second < np.inf)
    slack = np.sort(second[open_choice] - best[open_choice])
    share = min(0.5, 6 * np.sqrt(len(prices) / n_points))
    return float(slack[int(share * len(slack))]) if len(slack) else np.inf


@kernel
def _scan(costs: Array, prices: Array, margin: float, labels: Array, first_point: int) -> tuple[Array, Array, Array]:
    """Label each point by cost plus price, and list the options of those with several within `margin`."""
    k, n_points = costs.shape
    best, choice = np.full(n_points, np.inf), np.full(n_points, -1)
    for cluster in range(k):
        row, price = costs[cluster], prices[cluster]
        for point in range(n_points):
            value = row[point] + price
            choice[point] = cluster if value < best[point] else choice[point]
            best[point] = value if value < best[point] else best[point]
    for point in range(n_points):
        held = labels[point]
        if held >= 0 and held != choice[point]:
            # Keeping a label that is tied up to rounding keeps the progress made on ties.
            noise = 16 * EPSILON * (abs(costs[held, point]) + abs(prices[held]) + abs(prices[choice[point]]))
            if costs[held, point] + prices[held] <= best[point] + noise:
                choice[point], best[point] = held, costs[held, point] + prices[held]
        labels[point] = choice[point]
        best[point] = min(best[point] + margin, 1e300)
    options = np.zeros(n_points, np.int64)
    for cluster in range(k):
        row, price = costs[cluster], prices[cluster]
        for point in range(n_points):
            options[point] += row[point] + price <= best[point]
    total = 0
    for point in range(n_points):
        total += options[point] if options[point] > 1 else 0
    # One spare entry lets the loop below write without branching.
    points, clusters, values = (np.empty(total + 1, np.int64), np.empty(total + 1, np.int64), np.empty(total + 1))
    entry = 0
    for point in range(n_points):
        if options[point] > 1:
            for cluster in range(k):
                points[entry], clusters[entry], values[entry] = (first_point + point, cluster, costs[cluster, point])
                entry += costs[cluster, point] + prices[cluster] <= best[point]
    return points[:total], clusters[:total], values[:total]


@kernel
def _augment(options: _Options, labels: Array, balance: _Balance, potentials: Array) -> bool:
    """Send all excess along shortest paths over the options. False if some finds no path. The last node is the hub."""
    point, cluster, _ = options
    excess, flow, lower, upper = balance
    k = len(flow)
    keys, links = np.empty(len(point)), np.empty((len(point), 3), np.int64)
    roots, arc_costs = np.full((k, k), -1), np.full((k + 1, k + 1), np.inf)
    arcs = _Arcs(keys, links, roots, arc_costs)
    for entry in range(len(point)):
        if cluster[entry] == labels[point[entry]]:
            _list_moves(entry, True, options, arcs)
    distance, parent, settled = np.empty(k + 1), np.empty(k + 1, np.int64), np.empty(k + 1, np.bool_)
    moves = np.empty(k + 1, np.int64)
    balanced = True
    for source in range(k + 1):
        while excess[source] > 0:
            for node in range(k):
                arc_costs[node, k] = 0.0 if flow[node] < upper[node] else np.inf
                arc_costs[k, node] = 0.0 if flow[node] > lower[node] else np.inf
            sink = _nearest_deficit(source, arc_costs, potentials, excess, distance, parent, settled)
            if sink < 0:
                balanced = False
                break
            for node in range(k + 1):
                if settled[node]:
                    potentials[node] += distance[sink] - distance[node]
            excess[source] -= 1
            excess[sink] += 1
            node, n_moves = sink, 0
            while node != source:
                if node == k:
                    flow[parent[node]] += 1
                elif parent[node] == k:
                    flow[node] -= 1
                else:
                    moves[n_moves] = roots[parent[node], node]
                    n_moves += 1
                node = parent[node]
            for entry in moves[:n_moves]:
                held = _first_option(point, entry)
                while cluster[held] != labels[point[entry]]:
                    held += 1
                _list_moves(held, False, options, arcs)
                labels[point[entry]] = cluster[entry]
                _list_moves(entry, True, options, arcs)
    return balanced


@kernel
def _first_option(point: Array, entry: int) -> int:
    while entry > 0 and point[entry - 1] == point[entry]:
        entry -= 1
    return entry


@kernel
def _list_moves(held: int, listed: bool, options: _Options, arcs: _Arcs) -> None:
    """Put a point's moves away from its option `held` on the arcs' heaps, or take them off."""
    point, cluster, cost = options
    keys, links, roots, arc_costs = arcs
    origin, entry = cluster[held], _first_option(point, held)
    while entry < len(point) and point[entry] == point[held]:
        if entry != held:
            target = cluster[entry]
            if listed:
                keys[entry] = cost[entry] - cost[held]
                root = pairing_heap.insert(keys, links, roots[origin, target], entry)
            else:
                root = pairing_heap.remove(keys, links, roots[origin, target], entry)
            roots[origin, target] = root
            arc_costs[origin, target] = keys[root] if root >= 0 else np.inf
        entry += 1


@kernel
def _nearest_deficit(
    source: int, arc_costs: Array, potentials: Array, excess: Array, distance: Array, parent: Array, settled: Array
) -> int:
    """Dijkstra's algorithm on reduced costs, up to the first node that lacks points; −1 if none."""
    for node in range(len(excess)):
        distance[node], settled[node] = np.inf, False
    node, distance[source] = source, 0.0
    while node >= 0 and excess[node] >= 0:
        settled[node] = True
        base, nearest, least = distance[node], -1, np.inf
        for other in range(len(excess)):
            if not settled[other]:
                through = base + max(arc_costs[node, other] + (potentials[other] - potentials[node]), 0.0)
                if through < distance[other]:
                    distance[other], parent[other] = through, node
                if distance[other] < least or (distance[other] == least < np.inf and excess[other] < 0):
                    nearest, least = other, distance[other]
        node = nearest
    return node


def cheapest_moves(costs: PointCosts, labels: Array, k: int) -> Array:
    """The arcs of the clusters' graph: the least that moving a point from i to j adds to the cost."""
    arcs = np.full((k, k), np.inf)
    for part in blocks(len(labels), k, 1 << 16):
        _lower_arcs(costs(part), labels[part], arcs)
    return arcs


@kernel
def _lower_arcs(costs: Array, labels: Array, arcs: Array) -> None:
    for point, home in enumerate(labels):
        for cluster in range(len(costs)):
            arcs[home, cluster] = min(arcs[home, cluster], costs[cluster, point] - costs[home, point])


def central_prices(arcs: Array, sizes: Array, lower: Array, upper: Array) -> Array:
    """Prices for an optimal assignment without empty clusters that leave no point on a border needlessly.

    The distances from any one node are valid prices. Their mean is slack on every arc that can be.
    """
    k = len(sizes)
    distances = np.zeros((k + 1, k + 1))
    distances[:k, :k] = arcs
    distances[:k, k], distances[k, :k] = np.where(sizes < upper, 0, np.inf), np.where(sizes > lower, 0, np.inf)
    prices = -shortest_paths(distances)[:k].mean(axis=0)
    prices = prices[:k] - (prices[k] if (sizes < upper).any() else prices[:k].min())
    return np.where((lower < sizes) & (sizes < upper), 0.0, prices)
