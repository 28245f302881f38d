"""The best single cluster under multipliers λ: min over sets S and centres y of Σ_{i in S} g_i(y),
where g_i(y) = w_i |x_i − y|² − λ_i.

Boxes of centres are halved depth first, and `box_bounds` bounds each. `PartitionBound` calls this as its pricing step.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt._runtime.ranking import cheapest_subset
from polyopt.core.points import fill_costs
from polyopt.means.partition.box_bounds import LINEAR, MEAN, Box, PricingData, best_subset, bound_free, bound_sized

_DEPTH = 400
_FEW = 5  # with no more undecided points than this, their subsets are listed


class Targets(NamedTuple):
    """The least value known, the value under which a centre is of use, the accuracy, and the most visits of points."""

    best: float
    wanted: float
    tolerance: float
    budget: int


@summing_kernel
def descend(data: PricingData, centres: Array, low: Array, high: Array, steps: int, members: Array) -> Array:
    """Alternate between each centre's best set and the set's mean, clipped to a box. Returns the values.

    `centres` moves in place, and `members` gets the sets, a row each.
    """
    _, columns, weights, multipliers, fewest, most = data
    n = len(weights)
    values, block, scratch = np.empty(len(centres)), np.empty((1, n)), np.empty(n)
    reduced = block[0]
    for index in range(len(centres)):
        centre, chosen, value = centres[index], members[index], np.inf
        for step in range(steps + 1):
            fill_costs(columns, weights, centres[index : index + 1], 0, block)
            before, value, count = value, 0.0, 0
            for point in range(n):
                reduced[point] -= multipliers[point]
                chosen[point] = reduced[point] < 0
                value += reduced[point] if reduced[point] < 0 else 0.0
                count += reduced[point] < 0
            if not fewest <= count <= most:
                for point in range(n):
                    scratch[point] = reduced[point]
                value, threshold, count = cheapest_subset(scratch, n, fewest, most)
                for point in range(n):
                    chosen[point] = reduced[point] < threshold
                    count -= reduced[point] < threshold
                for point in range(n):
                    if count > 0 and reduced[point] == threshold:
                        chosen[point], count = True, count - 1
            mass = 0.0
            for point in range(n):
                scratch[point] = weights[point] * chosen[point]
                mass += scratch[point]
            if step == steps or value >= before or mass == 0:
                break
            for axis in range(len(centre)):
                moment = 0.0
                for point in range(n):
                    moment += scratch[point] * columns[axis, point]
                centre[axis] = min(max(moment / mass, low[axis]), high[axis])
        values[index] = value
    return values


@kernel
def least_value(data: PricingData, low: Array, high: Array, targets: Targets, found: Array) -> tuple[float, int, int]:
    """A lower bound on min(best, the least value with the centre in a box), tight to within `tolerance`.

    Centres that lower `best`, or end a branch under `wanted`, go into the ring `found`.
    Returns the bound, how many there were, and the work done in visits of points.
    Past `budget` visits, the bound is that of the boxes still open.
    """
    best, wanted, tolerance, budget = targets
    n, d = data.rows.shape
    sized = data.fewest > 0 or data.most < n
    # The stack of boxes. `spans` is where in `lists` a box's undecided points are.
    middles, halves, insides = np.empty((_DEPTH, d)), np.empty((_DEPTH, d)), np.zeros((_DEPTH, d + MEAN))
    spans, bounds, lists = np.zeros((_DEPTH, 2), np.int64), np.full(_DEPTH, -np.inf), np.empty(4 * n, np.uint32)
    ranges, quadratics = np.empty((6, n if sized else 0)), np.empty((3, d + LINEAR))
    subsets, centre = np.empty((1 << _FEW, d + MEAN)), np.empty(d)
    for axis in range(d):
        middles[0, axis], halves[0, axis] = (low[axis] + high[axis]) / 2, (high[axis] - low[axis]) / 2
    for point in range(n):
        lists[point] = point
    spans[0, 1], top, n_found, improvements, work, floor = n, 0, 0, 0, 0, np.inf
    while top >= 0:
        begin, end = spans[top, 0], spans[top, 1]
        if work > budget or top == _DEPTH - 1 or bounds[top] >= best - tolerance:
            floor, top = min(floor, bounds[top]), top - 1
            continue
        if 2 * end - begin > len(lists):
            lists = np.concatenate((lists, lists))
        middle, half, inside = middles[top], halves[top], insides[top]
        if sized:
            count, bound, value = bound_sized(data, Box(middle, half, inside), lists, begin, end, quadratics, ranges)
        else:
            count, bound, value = bound_free(data, Box(middle, half, inside), lists, begin, end, quadratics)
        work += (end - begin + 10) * (4 if sized else 1)
        widest = 0
        for axis in range(d):
            centre[axis], widest = middle[axis], axis if half[axis] > half[widest] else widest
        if count <= _FEW and bound < best - tolerance:
            bound = value = best_subset(data, middle, half, inside, lists[end : end + count], subsets, centre)
        improvements += value < best
        if value < best and improvements % 4 == 0:  # or the search would crawl down a slope, box by box
            value = descend(data, centre.reshape(1, d), low, high, 20, np.empty((1, n), np.bool_))[0]
        if value < best or (value < wanted and bound >= best - tolerance):
            for axis in range(d):
                found[n_found % len(found), axis] = centre[axis]
            best, n_found = min(best, value), n_found + 1
        if bound >= best - tolerance:
            floor, top = min(floor, bound), top - 1
            continue
        half[widest] /= 2
        for axis in range(d):
            middles[top + 1, axis], halves[top + 1, axis] = middle[axis], half[axis]
        for entry in range(d + MEAN):
            insides[top + 1, entry] = inside[entry]
        towards_mean = half[widest] if inside[MEAN + widest] > middle[widest] else -half[widest]
        middles[top + 1, widest] += towards_mean
        middle[widest] -= towards_mean
        for child in (top, top + 1):
            spans[child, 0], spans[child, 1], bounds[child] = end, end + count, bound
        top += 1
    return min(floor, best), n_found, work
