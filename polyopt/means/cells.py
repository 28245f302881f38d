"""A bound for many points in few dimensions, from multipliers that are found on small cells of points.

With the cells as clients and a pool of centres as sites, the dual is that of a location problem, which
the volume algorithm solves quickly. Each cell's multiplier is then shared out among its points, and one
exact pricing on all points gives the bound. `MeansPlan` calls it.
"""

import math
from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt._runtime.ranking import ranks_in_groups
from polyopt.core.evaluation import groups_of
from polyopt.core.points import Points
from polyopt.core.siting import Siting
from polyopt.engine.ascent import Dual, ascend
from polyopt.engine.choice import FREE, restrictions
from polyopt.engine.site_values import list_costs
from polyopt.engine.state import SearchState
from polyopt.engine.volume import Pace
from polyopt.means.limits import CELL_LIMIT
from polyopt.means.lloyd import assign
from polyopt.means.partition.bound import PartitionBound, first_multipliers
from polyopt.proofs import Blocks, RegionDecision

_UNMERGED = 16_000  # points under sizes, up to which cells of equal counts lose more than they save
_PAIR_LIMIT, _SIZED_PAIR_LIMIT = 40_000_000, 4_000_000  # under sizes, each step reads all pairs


def bound_by_cells(
    bound: PartitionBound, rng: np.random.Generator, cell_limit: int = CELL_LIMIT, perseveres: bool = False
) -> Array:
    """Raise the bound with ever smaller cells. Returns the best multipliers.

    If it `perseveres`, it repeats the finest ascent with ever more patience, for as long as that gains.
    """
    points, state, centres = bound.points, bound.state, bound.incumbent_centres()
    best, multipliers, pools = -np.inf, None, [centres] * len(bound.whole)
    count, patience = max(1024 if points.n < 100_000 and not points.sized else 4096, 20 * points.k), 1
    count = points.n if points.sized and points.n <= _UNMERGED else count
    while True:
        count = min(count, points.n, cell_limit)
        if count < points.n:
            cells, coarse = _coarsened(points, count)
            within = points.paid(cells, coarse.rows)
        else:
            cells, coarse, within = np.arange(points.n), points, np.zeros(points.n)
        start, scales = first_multipliers(coarse, centres)
        if multipliers is not None:
            start = np.bincount(cells, multipliers - within)
        cost = coarse.paid(assign(coarse, centres).labels, centres).sum()
        turn = state.clock.within(0.6 * state.clock.remaining)  # what is not priced exactly in time is lost
        dual = PartitionBound(coarse, SearchState(turn, cost=cost), rotate=False)
        pools = pools if len(pools) == len(dual.whole) else [centres] * len(dual.whole)  # kinds may merge
        found, pools = _ascend(dual, start, scales, pools, rng, patience)
        trial = found if coarse is points else found[cells] * _shares(points, cells) + within
        value = _certify(bound, trial, cells, centres, accuracy=0.2 * points.k / count / patience)
        has_gained = value - best > 0.03 * (state.cost - value)
        if value > best or multipliers is None:
            best, multipliers = value, trial
        is_finest = count >= min(points.n, cell_limit)
        if state.finished or (is_finest and not (perseveres and has_gained)):
            return multipliers
        patience *= 2 if is_finest else 1
        count = min(4 * count, cell_limit)


def _coarsened(points: Points, count: int) -> tuple[Array, Points]:
    """Each point's cell, and the cells as points. Under sizes they hold equally many, so that the sizes scale."""
    cells = _halved(points.rows, int(math.log2(count))) if points.sized else _split(points.rows, points.weights, count)
    masses = np.bincount(cells, points.weights)
    return cells, points.standing_for_all(points.means(cells, len(masses)), masses)


def _shares(points: Points, cells: Array) -> Array:
    """Of its cell's multiplier, for each point."""
    weights = np.maximum(points.weights, 1e-9 * points.weights.max())
    return weights / np.bincount(cells, weights)[cells]


def _halved(rows: Array, levels: int) -> Array:
    """Each cell is cut at the median of its widest axis, so many times."""
    cells = np.zeros(len(rows), np.int64)
    for _ in range(levels):
        sizes = np.bincount(cells)
        spreads = [np.bincount(cells, x * x) - np.bincount(cells, x) ** 2 / sizes for x in rows.T]
        order = np.lexsort((rows[np.arange(len(rows)), np.argmax(spreads, axis=0)[cells]], cells))
        cells[order] = 2 * cells[order] + (2 * ranks_in_groups(sizes) >= sizes[cells[order]])
    return cells


def _certify(bound: PartitionBound, multipliers: Array, cells: Array, centres: Array, accuracy: float) -> float:
    """Price exactly. Very many points go in blocks that each draw evenly on all cells, and fit the cache."""
    points, state, n_blocks = bound.points, bound.state, bound.points.n // CELL_LIMIT
    if n_blocks < 2 or points.sized:
        least = np.array([bound.descend(cell, multipliers, centres, 2).values.min() for cell in bound.whole])
        return bound.certify(multipliers, least, accuracy)[0]
    order, blocks = np.argsort(cells, kind="stable"), np.empty(points.n, np.int64)
    blocks[order] = np.arange(points.n) % n_blocks
    results = [SearchState(state.clock, cost=2 * state.cost / n_blocks) for _ in range(n_blocks)]
    for rows, result in zip(groups_of(blocks, n_blocks), results):
        if not state.clock.expired:
            part = PartitionBound(points.free(points.rows[rows], points.weights[rows]), result, rotate=False)
            _certify(part, multipliers[rows], cells[rows], centres, accuracy)
    total = points.for_the_data(math.fsum(result.bound for result in results))
    state.raise_bound(
        total, bound.in_axes(Blocks(blocks, tuple(r.certificate and r.certificate.proof for r in results)))
    )
    return total


def _ascend(
    bound: PartitionBound,
    multipliers: Array,
    scales: Array,
    pools: list[Array],
    rng: np.random.Generator,
    patience: int,
) -> tuple[Array, list[Array]]:
    """Alternate between ascents on the pools of centres, and renewing the pools by local descents."""
    points, state = bound.points, bound.state
    size = max(
        min(40 * points.k, (_SIZED_PAIR_LIMIT if points.sized else _PAIR_LIMIT) // points.n) // len(pools), 4 * points.k
    )
    step, memory, history, best = 0.05 / patience, 0.3 / patience, [-np.inf], multipliers
    direction = np.zeros(points.n)
    while not state.clock.expired:
        least = np.empty(len(pools))
        for cell in bound.whole:
            starts = np.concatenate([pools[cell.kind], points.rows[rng.integers(points.n, size=size // 4)]])
            old, new = (bound.descend(cell, multipliers, starts, steps) for steps in (0, 2))
            both = old.joined(new)
            distinct = np.unique(both.values, return_index=True)[1]
            kept = np.union1d(distinct[: size // 2], np.arange(min(size // 2, len(pools[cell.kind]))))
            pools[cell.kind], least[cell.kind] = both.centres[kept], both.values.min()
        value = multipliers.sum() + bound.counts @ least
        best = multipliers if value > history[-1] else best
        history.append(max(value, history[-1]))
        left = state.cost - history[-1]
        if left < 0.02 * points.k / points.n * state.cost / patience or (
            len(history) > 12 * patience and history[-1] - history[-1 - 6 * patience] < 0.1 * left
        ):
            break
        dual, step, shares = _ascend_on_pools(bound, multipliers, direction, scales, pools, step, memory)
        multipliers, memory = dual.multipliers, max(memory * 0.9, 0.03 / patience)
        pools = [pool[np.argsort(-share, kind="stable")] for pool, share in zip(pools, shares)]
    return best, pools


def _ascend_on_pools(
    bound: PartitionBound,
    multipliers: Array,
    direction: Array,
    scales: Array,
    pools: list[Array],
    step: float,
    memory: float,
) -> tuple[Dual, float, list[Array]]:
    points, cost, ends = bound.points, bound.state.cost, np.cumsum([len(pool) for pool in pools])
    kind_of = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
    siting = Siting.from_table(points.costs(np.concatenate(pools)), np.zeros(ends[-1]), points.k, points.k)
    caps = np.full(points.n, np.inf) if points.sized else np.maximum(multipliers, 0) + 0.3 * scales
    if points.sized:
        fewest, most = np.array([kind[:2] for kind in points.kinds])[kind_of].T.copy()
        siting = replace(siting, size_min=fewest, size_max=most, sized=True)
    lists = list_costs(siting, siting.all_sites, caps)
    assert lists is not None
    regions = [RegionDecision(np.flatnonzero(kind_of == kind), count, count) for kind, count in enumerate(bound.counts)]
    # A site opens at most once there, but here any number of clusters may share a centre, so each is listed twice.
    choice = restrictions(
        np.full(2 * ends[-1], FREE, np.int8),
        [RegionDecision(np.append(r.sites, r.sites + ends[-1]), r.fewest, r.most) for r in regions],
        points.k,
        points.k,
    )
    choice = choice._replace(sites=choice.sites % ends[-1])
    dual = Dual(multipliers.copy(), direction, np.zeros(ends[-1]))
    for _ in range(3):
        if not bound.state.clock.expired:
            step = ascend(lists, choice, dual, scales / scales.max(), Pace(float(cost), float(cost), step, memory, 20))
    return dual, step, np.split(dual.share, ends[:-1])


@kernel
def _split(rows: Array, weights: Array, count: int) -> Array:
    """At most `count` cells, by halving the cell of most scatter at its mean along its widest axis."""
    n, d = rows.shape
    order, scatter = np.arange(n), np.zeros(count)
    begins, ends = np.zeros(count, np.int64), np.full(count, n)
    axes, cuts = np.zeros(count, np.int64), np.zeros(count)
    fresh, made = (0, 0), 1
    while True:
        for cell in fresh:
            scatter[cell], widest = 0.0, 0.0
            for axis in range(d):
                mass, moment, square, anchor = 0.0, 0.0, 0.0, rows[order[begins[cell]], axis]
                for point in order[begins[cell] : ends[cell]]:
                    offset = rows[point, axis] - anchor
                    mass, moment, square = (
                        mass + weights[point],
                        moment + weights[point] * offset,
                        square + weights[point] * offset**2,
                    )
                spread = square - moment * moment / mass
                scatter[cell] += spread
                if spread > widest:
                    widest, axes[cell], cuts[cell] = spread, axis, anchor + moment / mass
        cell = int(np.argmax(scatter[:made]))
        if made == count or scatter[cell] <= 0:
            break
        split = begins[cell]
        for position in range(begins[cell], ends[cell]):
            if rows[order[position], axes[cell]] < cuts[cell]:
                order[position], order[split] = order[split], order[position]
                split += 1
        if split == begins[cell] or split == ends[cell]:
            break
        begins[made], ends[made], ends[cell] = split, ends[cell], split
        fresh, made = (cell, made), made + 1
    cells = np.empty(n, np.int64)
    for cell in range(made):
        for point in order[begins[cell] : ends[cell]]:
            cells[point] = cell
    return cells
