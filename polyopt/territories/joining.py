"""Connected clusters around given centres: stray pieces are dissolved, then annealing moves points across borders.

No move splits a cluster. The other rules are penalties, whose weight follows how often they are met.
"""

import heapq
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Constraints
from polyopt.core.layouts import Graph
from polyopt.core.shapes import Shapes

_MOST_ROWS = 20  # that the search sees; any others are only checked afterwards


class _Rules(NamedTuple):
    """Resources and rows in units of their usual term. A point's partners must share (+1) or avoid (−1) its cluster."""

    uses: Array
    lower: Array
    upper: Array
    factors: Array
    room: Array
    partner_start: Array
    partner: Array
    sign: Array
    is_pinned: Array


def joined(
    graph: Graph,
    shapes: Shapes,
    table: Array,
    labels: Array,
    centres: Array,
    effort: tuple[int, float],
    rng: np.random.Generator,
) -> tuple[Array, bool]:
    """Connected labels, and whether they seem to follow the rules. `centres` stay. `effort` is the sweeps and heat."""
    links, pieces, (k, n) = (graph.links.indptr, graph.links.indices), graph.pieces(labels), table.shape
    worth = np.bincount(pieces) + n * np.isin(np.arange(pieces.max() + 1), pieces[centres])
    order, main = np.argsort(worth[pieces], kind="stable"), np.full(k + 1, -1)
    main[labels[order]] = pieces[order]
    labels = np.where((pieces == main[labels]) | (labels < 0), labels, -2)
    _grow(links, np.minimum(table, 1e300), labels)
    labels = np.maximum(labels, -1)
    paid = table[labels, np.arange(n)]
    steps = np.abs(table[labels[graph.pairs[:, 1]], graph.pairs[:, 0]] - np.minimum(paid, 1e300)[graph.pairs[:, 0]])
    usual = float(np.median(steps[(steps > 0) & (steps < 1e299)])) if ((steps > 0) & (steps < 1e299)).any() else 1.0
    costs, best = np.minimum(table / usual, 1e9), labels.copy()
    is_found = _anneal(links, costs, _rules_of(shapes, labels, centres, k), (labels, best), effort, rng)
    return best if is_found else labels, is_found


def _rules_of(shapes: Shapes, labels: Array, centres: Array, k: int) -> _Rules:
    n, resources, is_pinned = len(labels), (shapes.sizes, *shapes.loads), np.isin(np.arange(len(labels)), centres)
    scales = np.array([[each.amounts.sum() / max(np.count_nonzero(each.amounts), 1) or 1.0] for each in resources])
    uses, lower, upper = (
        np.array([getattr(each, name) for each in resources]) / scales for name in ("amounts", "lower", "upper")
    )
    rows = Constraints.of(Shapes(shapes.sizes, rows=shapes.rows, variables=shapes.variables), own=False)
    column, row, factor = rows.pair_terms
    seen = np.setdiff1d(row[column < k * n], rows.variable_terms.row)[:_MOST_ROWS]
    kept, factors = np.isin(row, seen) & (column < k * n), np.zeros((len(seen), k * n))
    factors[np.searchsorted(seen, row[kept]), column[kept]] = factor[kept] / rows.usual_terms[row[kept]]
    room = (rows.row_room(np.where(labels < 0, k, labels), np.arange(k)) / rows.usual_terms)[seen]
    pairs = np.concatenate([shapes.together, shapes.apart])
    ends, sign = (
        np.concatenate([pairs, pairs[:, ::-1]]),
        np.tile(np.where(np.arange(len(pairs)) < len(shapes.together), 1, -1), 2),
    )
    order = np.argsort(ends[:, 0], kind="stable")
    partners = np.searchsorted(ends[order, 0], np.arange(n + 1)), ends[order, 1], sign[order]
    return _Rules(uses, lower, upper, factors.reshape(len(seen), k, n), room, *partners, is_pinned)


@kernel
def _grow(links: tuple, table: Array, labels: Array) -> None:
    """Each point with the label −2 joins a neighbour's cluster, the cheapest joins first."""
    starts, others = links
    waiting: list = [(0.0, np.int64(0), np.int64(0))][:0]
    for point in range(len(labels)):
        for other in others[starts[point] : starts[point + 1] if labels[point] == -2 else 0]:
            if labels[other] >= 0:
                waiting.append((table[labels[other], point] - table[:, point].min(), np.int64(point), labels[other]))
    heapq.heapify(waiting)
    while waiting:
        _, point, cluster = heapq.heappop(waiting)
        if labels[point] == -2:
            labels[point] = cluster
            for other in others[starts[point] : starts[point + 1]]:
                if labels[other] == -2:
                    heapq.heappush(waiting, (table[cluster, other] - table[:, other].min(), np.int64(other), cluster))


@kernel
def _may_leave(links: tuple, labels: Array, point: int, seen: Array, queue: Array) -> bool:
    """Whether the point's neighbours in its cluster still reach each other. `seen[-1]` counts the searches."""
    (starts, others), cluster, wanted = links, labels[point], 0
    seen[-1] += 2
    mark, end = seen[-1], 0
    for other in others[starts[point] : starts[point + 1]]:
        if labels[other] == cluster and other != point:
            seen[other], queue[0], wanted, end = mark - 1, other, wanted + 1, 1
    seen[point], seen[queue[0]], wanted, head = mark, mark, wanted - 1, 0
    while head < end and wanted > 0:
        for other in others[starts[queue[head]] : starts[queue[head] + 1]]:
            if labels[other] == cluster and seen[other] != mark:
                wanted -= seen[other] == mark - 1
                seen[other], queue[end], end = mark, other, end + 1
        head += 1
    return wanted <= 0


@kernel
def _anneal(links: tuple, costs: Array, rules: _Rules, both: tuple, effort: tuple, rng: np.random.Generator) -> bool:
    (starts, others), (labels, best), (sweeps, heat), (k, n) = links, both, effort, costs.shape
    uses, lower, upper, factors, room, partner_start, partner, sign, is_pinned = rules
    totals, seen, queue = np.zeros((len(uses), k)), np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)

    def miss(resource: int, cluster: int, total: float) -> float:
        return max(lower[resource, cluster] - total, total - upper[resource, cluster], 0.0)

    def clashes(point: int, cluster: int) -> int:
        count = 0
        for at in range(partner_start[point], partner_start[point + 1]):
            count += (labels[partner[at]] == cluster and cluster >= 0) == (sign[at] < 0) and (
                cluster >= 0 or labels[partner[at]] >= 0
            )
        return count

    missed, level, lowest, penalty = 0.0, 0.0, np.inf, 0.3
    for point in range(n):
        missed += clashes(point, labels[point]) / 2
        for resource in range(len(uses) if labels[point] >= 0 else 0):
            totals[resource, labels[point]] += uses[resource, point]
    for resource in range(len(uses)):
        for cluster in range(k):
            missed += miss(resource, cluster, totals[resource, cluster])
    missed += np.maximum(-room, 0.0).sum()
    for sweep in range(sweeps):
        temperature, was_met = heat * 0.02 ** (sweep / sweeps), missed < 1e-9
        for _ in range(n):
            if missed < 1e-9 and level < lowest - 1e-12:
                best[:], lowest = labels, level
            point = int(rng.random() * n)
            old, degree = labels[point], starts[point + 1] - starts[point]
            new = labels[others[starts[point] + int(rng.random() * degree)]] if degree else old
            if new == old or min(old, new) < 0 or is_pinned[point]:
                continue
            change, worse = costs[new, point] - costs[old, point], 1.0 * (clashes(point, new) - clashes(point, old))
            for resource in range(len(uses)):
                leaving, joining, use = totals[resource, old], totals[resource, new], uses[resource, point]
                worse += miss(resource, old, leaving - use) - miss(resource, old, leaving)
                worse += miss(resource, new, joining + use) - miss(resource, new, joining)
            for row in range(len(room)):
                worse += max(factors[row, new, point] - factors[row, old, point] - room[row], 0.0) - max(
                    -room[row], 0.0
                )
            if change + penalty * worse > -temperature * np.log(1 - rng.random()):
                continue
            if _may_leave(links, labels, point, seen, queue):
                labels[point], level, missed = new, level + change, missed + worse
                was_met |= missed < 1e-9
                for resource in range(len(uses)):
                    totals[resource, old] -= uses[resource, point]
                    totals[resource, new] += uses[resource, point]
                for row in range(len(room)):
                    room[row] -= factors[row, new, point] - factors[row, old, point]
        penalty = min(max(penalty * (0.98 if was_met else 1.02), 1e-3), 1e6)
    return lowest < np.inf
