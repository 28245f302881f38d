"""The best single cluster under multipliers λ: min over sets S and centres y of Σ_{i in S} g_i(y),
where g_i(y) = w_i |x_i − y|² − λ_i.

Boxes of centres are halved depth first. On a box each g_i has a range [l, u], which decides most points.
For the others min(0, g) ≥ θ (g − u) with θ = −l / (u − l), and these chords add up to one round quadratic
whose least value on the box is explicit. Under size bounds, the same is done with g_i − g_p for a point p
at the threshold.
"""

from typing import NamedTuple

import numpy as np

from polyopt.kernels import EPSILON, Array, cheapest_subset, kernel, partition_smallest, summing_kernel
from polyopt.points import fill_costs

_DEPTH = 400
_FEW = 5  # with no more undecided points than this, their subsets are listed

# A set of points is a vector: its size, its weight, its value at its mean, and then that mean.
_SIZE, _MASS, _VALUE, _MEAN = 0, 1, 2, 3
# A round quadratic in z = y − (the box's middle), a |z|² − 2 b·z + c, is a vector too: a, c, and then b.
_SQUARE, _CONSTANT, _LINEAR = 0, 1, 2


class Market(NamedTuple):
    """The points in both layouts, their multipliers, and the sizes that a cluster may have."""

    rows: Array
    columns: Array
    weights: Array
    multipliers: Array
    fewest: int
    most: int


@summing_kernel
def descend(market: Market, centres: Array, low: Array, high: Array, steps: int, members: Array) -> Array:
    """Alternate between each centre's best set and the set's mean, clipped to a box. Returns the values.

    `centres` moves in place, and `members` gets the sets, a row each.
    """
    _, columns, weights, multipliers, fewest, most = market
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
def least_value(
    market: Market, low: Array, high: Array, best: float, wanted: float, tolerance: float, budget: int, found: Array
) -> tuple[float, int, int]:
    """A lower bound on min(best, the least value with the centre in a box), tight to within `tolerance`.

    Centres that lower `best`, or end a branch under `wanted`, go into the ring `found`.
    Returns the bound, how many there were, and the
    work done in visits of points. Past `budget` visits, the bound is that of the boxes still open.
    """
    n, d = market.rows.shape
    sized = market.fewest > 0 or market.most < n
    # The stack of boxes. `spans` is where in `lists` a box's undecided points are.
    middles, halves, insides = np.empty((_DEPTH, d)), np.empty((_DEPTH, d)), np.zeros((_DEPTH, d + _MEAN))
    spans, bounds, lists = np.zeros((_DEPTH, 2), np.int64), np.full(_DEPTH, -np.inf), np.empty(4 * n, np.uint32)
    ranges, quadratics = np.empty((6, n if sized else 0)), np.empty((3, d + _LINEAR))
    subsets, centre = np.empty((1 << _FEW, d + _MEAN)), np.empty(d)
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
            count, bound, value = _bound_sized(market, middle, half, inside, lists, begin, end, quadratics, ranges)
        else:
            count, bound, value = _bound_free(market, middle, half, inside, lists, begin, end, quadratics)
        work += (end - begin + 10) * (4 if sized else 1)
        widest = 0
        for axis in range(d):
            centre[axis], widest = middle[axis], axis if half[axis] > half[widest] else widest
        if count <= _FEW and bound < best - tolerance:
            bound = value = _best_subset(market, middle, half, inside, lists[end : end + count], subsets, centre)
        improvements += value < best
        if value < best and improvements % 4 == 0:  # or the search would crawl down a slope, box by box
            value = descend(market, centre.reshape(1, d), low, high, 20, np.empty((1, n), np.bool_))[0]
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
        for entry in range(d + _MEAN):
            insides[top + 1, entry] = inside[entry]
        towards_mean = half[widest] if inside[_MEAN + widest] > middle[widest] else -half[widest]
        middles[top + 1, widest] += towards_mean
        middle[widest] -= towards_mean
        for child in (top, top + 1):
            spans[child, 0], spans[child, 1], bounds[child] = end, end + count, bound
        top += 1
    return min(floor, best), n_found, work


@summing_kernel
def _join(group: Array, rows: Array, point: int, weight: float, multiplier: float) -> None:
    mass = group[_MASS] + weight
    share, apart = weight / mass if mass > 0 else 0.0, 0.0
    for axis in range(rows.shape[1]):
        offset = rows[point, axis] - group[_MEAN + axis]
        apart += offset * offset
        group[_MEAN + axis] += share * offset
    group[_VALUE] += share * group[_MASS] * apart - multiplier
    group[_SIZE], group[_MASS] = group[_SIZE] + 1, mass


@summing_kernel
def _least_on_box(
    quadratics: Array, which: int, inside: Array, middle: Array, half: Array, n: int
) -> tuple[float, float]:
    """The least value of a quadratic plus the points inside, less rounding; and those points' value at z = 0."""
    square, at_middle = quadratics[which, _SQUARE] + inside[_MASS], inside[_VALUE]
    least, magnitude = quadratics[which, _CONSTANT], abs(quadratics[which, _CONSTANT]) + abs(inside[_VALUE])
    for axis in range(len(middle)):
        offset = inside[_MEAN + axis] - middle[axis]
        linear = abs(quadratics[which, _LINEAR + axis] + inside[_MASS] * offset)
        step = linear / square if linear < square * half[axis] else half[axis]
        least += step * (square * step - 2 * linear)
        at_middle += inside[_MASS] * offset * offset
        magnitude += abs(square) * half[axis] ** 2 + inside[_MASS] * offset * offset
    return least + at_middle - 4 * (n + len(middle)) * EPSILON * magnitude, at_middle


@summing_kernel
def _bound_free(
    market: Market, middle: Array, half: Array, inside: Array, lists: Array, begin: int, end: int, quadratics: Array
) -> tuple[int, float, float]:
    """Decide points for a box, listing the others from `end` on. Their count, the bound, and the middle's value."""
    rows, _, weights, multipliers, _, _ = market
    d, count, value, square, constant = len(middle), 0, 0.0, 0.0, 0.0
    for axis in range(d):
        quadratics[0, _LINEAR + axis] = 0.0
    for entry in range(begin, end):
        point = lists[entry]
        near, far, central = 0.0, 0.0, 0.0
        for axis in range(d):
            away = abs(rows[point, axis] - middle[axis])
            near += max(away - half[axis], 0.0) ** 2
            far += (away + half[axis]) ** 2
            central += away * away
        weight, multiplier = weights[point], multipliers[point]
        if weight * near >= multiplier:
            continue
        if weight * far <= multiplier:
            _join(inside, rows, point, weight, multiplier)
            continue
        lists[end + count], count = point, count + 1
        pull = (multiplier - weight * near) / (far - near)  # θ times the weight
        square, constant = square + pull, constant + pull * (central - far)
        value += min(weight * central - multiplier, 0.0)
        for axis in range(d):
            quadratics[0, _LINEAR + axis] += pull * (rows[point, axis] - middle[axis])
    quadratics[0, _SQUARE], quadratics[0, _CONSTANT] = square, constant
    bound, at_middle = _least_on_box(quadratics, 0, inside, middle, half, len(rows))
    return count, bound, value + at_middle


@kernel
def _ranked(values: Array, length: int, rank: int, scratch: Array) -> float:
    """The rank-th smallest of `values[:length]`, counted from 1; infinite beyond either end."""
    if not 1 <= rank <= length:
        return -np.inf if rank < 1 else np.inf
    for position in range(length):
        scratch[position] = values[position]
    return partition_smallest(scratch, length, rank)


@summing_kernel
def _add_cost(
    quadratics: Array,
    which: int,
    factor: float,
    rows: Array,
    point: int,
    middle: Array,
    weight: float,
    at_middle: float,
) -> None:
    """Add `factor` times a point's g."""
    quadratics[which, _SQUARE] += factor * weight
    quadratics[which, _CONSTANT] += factor * at_middle
    for axis in range(len(middle)):
        quadratics[which, _LINEAR + axis] += factor * weight * (rows[point, axis] - middle[axis])


@summing_kernel
def _bound_sized(
    market: Market,
    middle: Array,
    half: Array,
    inside: Array,
    lists: Array,
    begin: int,
    end: int,
    quadratics: Array,
    ranges: Array,
) -> tuple[int, float, float]:
    """`_bound_free` under size bounds. For any τ, a set of M points is worth at least M τ + Σ min(0, g − τ)."""
    rows, _, weights, multipliers, _, _ = market
    d, length = len(middle), end - begin
    central, lows, highs, scratch = ranges[0], ranges[1], ranges[2], ranges[3]
    fewest, most = max(market.fewest - int(inside[_SIZE]), 0), market.most - int(inside[_SIZE])
    for position in range(length):
        point, total = lists[begin + position], 0.0
        for axis in range(d):
            total += (rows[point, axis] - middle[axis]) ** 2
        central[position] = scratch[position] = weights[point] * total - multipliers[point]
    value, threshold, _ = cheapest_subset(scratch, length, fewest, most)
    if value == np.inf:
        return 0, np.inf, np.inf
    at = 0
    for position in range(length):
        at = (
            position
            if abs(central[position] - max(threshold, -1e300)) < abs(central[at] - max(threshold, -1e300))
            else at
        )
    pivot, pivot_central = lists[begin + at], central[at]
    for position in range(length):  # the range of g − g_pivot
        point = lists[begin + position]
        square = weights[point] - weights[pivot]
        low = high = central[position] - pivot_central
        for axis in range(d):
            linear = abs(
                weights[point] * (rows[point, axis] - middle[axis])
                - weights[pivot] * (rows[pivot, axis] - middle[axis])
            )
            down = linear / square if linear < square * half[axis] else half[axis]
            up = -linear / square if linear < -square * half[axis] else half[axis]
            low, high = low + down * (square * down - 2 * linear), high + up * (square * up + 2 * linear)
        lows[position], highs[position] = low, high
    needed_below = _ranked(lows, length, fewest + 1, scratch) if fewest > 0 else -np.inf
    spare_above = _ranked(highs, length, fewest, scratch)
    allowed_below = _ranked(lows, length, most + 1, scratch) if most > fewest else needed_below
    barred_above = _ranked(highs, length, most, scratch) if most > fewest else spare_above

    for entry in range(d + _LINEAR):
        quadratics[0, entry] = quadratics[1, entry] = 0.0
    count, joined, chords, unsized = 0, 0, 0.0, 0.0
    for position in range(length):
        point, low, high = lists[begin + position], lows[position], highs[position]
        if low > barred_above:
            continue
        weight, near, far = weights[point], 0.0, 0.0
        for axis in range(d):
            away = abs(rows[point, axis] - middle[axis])
            near, far = near + max(away - half[axis], 0.0) ** 2, far + (away + half[axis]) ** 2
        least, greatest = weight * near - multipliers[point], weight * far - multipliers[point]
        if high < needed_below or (greatest < 0 and high < allowed_below):
            _join(inside, rows, point, weight, multipliers[point])
            joined, value = joined + 1, value - central[position]
        elif least <= 0 or low <= spare_above:
            lists[end + count], count = point, count + 1
            if least < 0:
                share = 1.0 if greatest <= 0 else least / (least - greatest)
                _add_cost(quadratics, 0, share, rows, point, middle, weight, central[position])
                unsized -= share * max(greatest, 0.0)
            if low < 0:
                share = 1.0 if high <= 0 else low / (low - high)
                _add_cost(quadratics, 1, share, rows, point, middle, weight, central[position])
                quadratics[1, _CONSTANT] -= share * max(high, 0.0)
                chords += share
    quadratics[0, _CONSTANT] += unsized
    ignoring_sizes, at_middle = _least_on_box(quadratics, 0, inside, middle, half, len(rows))
    with_pivot, taken = np.inf, chords
    for size in (max(fewest - joined, 0), min(most - joined, count)):
        _add_cost(quadratics, 1, size - taken, rows, pivot, middle, weights[pivot], pivot_central)
        with_pivot, taken = min(with_pivot, _least_on_box(quadratics, 1, inside, middle, half, len(rows))[0]), size
    return count, max(ignoring_sizes, with_pivot), value + at_middle


@summing_kernel
def _best_subset(
    market: Market, middle: Array, half: Array, inside: Array, undecided: Array, subsets: Array, centre: Array
) -> float:
    """The exact least value on a box, over all subsets of the undecided points; `centre` gets its place."""
    rows, _, weights, multipliers, fewest, most = market
    best, bit = np.inf, -1
    for subset in range(1 << len(undecided)):
        bit += subset == 1 << (bit + 1)
        for entry in range(len(inside)):
            subsets[subset, entry] = subsets[subset - (1 << bit), entry] if subset else inside[entry]
        if subset:
            _join(subsets[subset], rows, undecided[bit], weights[undecided[bit]], multipliers[undecided[bit]])
        value = subsets[subset, _VALUE]
        for axis in range(len(middle)):
            value += (
                subsets[subset, _MASS] * max(abs(subsets[subset, _MEAN + axis] - middle[axis]) - half[axis], 0.0) ** 2
            )
        if value < best and fewest <= subsets[subset, _SIZE] <= most:
            best = value
            for axis in range(len(middle)):
                offset = subsets[subset, _MEAN + axis] - middle[axis]
                centre[axis] = middle[axis] + min(max(offset, -half[axis]), half[axis])
    return best
