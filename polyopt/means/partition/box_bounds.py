"""Bounds on the best cluster whose centre y lies in a box, where point i adds g_i(y) = w_i |x_i − y|² − λ_i.

On a box each g_i has a range [l, u], which decides most points. For the others min(0, g) ≥ θ (g − u) with
θ = −l / (u − l), and these chords add up to one round quadratic whose least value on the box is explicit.
Under size bounds, the same is done with g_i − g_p for a point p at the threshold. `pricing` calls these for each box.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel, summing_kernel
from polyopt._runtime.ranking import cheapest_subset, partition_smallest

# A set of points is a vector: its size, its weight, its value at its mean, and then that mean.
SIZE, MASS, VALUE, MEAN = 0, 1, 2, 3
# A round quadratic in z = y − (the box's middle), a |z|² − 2 b·z + c, is a vector too: a, c, and then b.
SQUARE, CONSTANT, LINEAR = 0, 1, 2


class PricingData(NamedTuple):
    """The points in both layouts, their multipliers, and the sizes that a cluster may have."""

    rows: Array
    columns: Array
    weights: Array
    multipliers: Array
    fewest: int
    most: int


class Box(NamedTuple):
    """A box of centres by its middle and half widths, and the set of the points that join wherever the centre is."""

    middle: Array
    half: Array
    inside: Array


@summing_kernel
def _join(group: Array, rows: Array, point: int, weight: float, multiplier: float) -> None:
    mass = group[MASS] + weight
    share, apart = weight / mass if mass > 0 else 0.0, 0.0
    for axis in range(rows.shape[1]):
        offset = rows[point, axis] - group[MEAN + axis]
        apart += offset * offset
        group[MEAN + axis] += share * offset
    group[VALUE] += share * group[MASS] * apart - multiplier
    group[SIZE], group[MASS] = group[SIZE] + 1, mass


@summing_kernel
def _least_on_box(
    quadratics: Array, which: int, inside: Array, middle: Array, half: Array, n: int
) -> tuple[float, float]:
    """The least value of a quadratic plus the points inside, less rounding; and those points' value at z = 0."""
    square, at_middle = quadratics[which, SQUARE] + inside[MASS], inside[VALUE]
    least, magnitude = quadratics[which, CONSTANT], abs(quadratics[which, CONSTANT]) + abs(inside[VALUE])
    for axis in range(len(middle)):
        offset = inside[MEAN + axis] - middle[axis]
        linear = abs(quadratics[which, LINEAR + axis] + inside[MASS] * offset)
        step = linear / square if linear < square * half[axis] else half[axis]
        least += step * (square * step - 2 * linear)
        at_middle += inside[MASS] * offset * offset
        magnitude += abs(square) * half[axis] ** 2 + inside[MASS] * offset * offset
    return least + at_middle - 4 * (n + len(middle)) * EPSILON * magnitude, at_middle


@summing_kernel
def bound_free(
    data: PricingData, box: Box, lists: Array, begin: int, end: int, quadratics: Array
) -> tuple[int, float, float]:
    """Decide points for a box, listing the others from `end` on. Their count, the bound, and the middle's value."""
    rows, _, weights, multipliers, _, _ = data
    middle, half, inside = box
    d, count, value, square, constant = len(middle), 0, 0.0, 0.0, 0.0
    for axis in range(d):
        quadratics[0, LINEAR + axis] = 0.0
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
            quadratics[0, LINEAR + axis] += pull * (rows[point, axis] - middle[axis])
    quadratics[0, SQUARE], quadratics[0, CONSTANT] = square, constant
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
    quadratics: Array, which: int, rows: Array, point: int, middle: Array, weight: float, at_middle: float
) -> None:
    """Add a multiple of a point's g, given that multiple of its weight and of its value at the middle."""
    quadratics[which, SQUARE] += weight
    quadratics[which, CONSTANT] += at_middle
    for axis in range(len(middle)):
        quadratics[which, LINEAR + axis] += weight * (rows[point, axis] - middle[axis])


@summing_kernel
def bound_sized(
    data: PricingData, box: Box, lists: Array, begin: int, end: int, quadratics: Array, ranges: Array
) -> tuple[int, float, float]:
    """`bound_free` under size bounds. For any τ, a set of M points is worth at least M τ + Σ min(0, g − τ)."""
    rows, _, weights, multipliers, _, _ = data
    middle, half, inside = box
    d, length = len(middle), end - begin
    central, lows, highs, scratch = ranges[0], ranges[1], ranges[2], ranges[3]
    fewest, most = max(data.fewest - int(inside[SIZE]), 0), data.most - int(inside[SIZE])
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

    for entry in range(d + LINEAR):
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
                _add_cost(quadratics, 0, rows, point, middle, share * weight, share * central[position])
                unsized -= share * max(greatest, 0.0)
            if low < 0:
                share = 1.0 if high <= 0 else low / (low - high)
                _add_cost(quadratics, 1, rows, point, middle, share * weight, share * central[position])
                quadratics[1, CONSTANT] -= share * max(high, 0.0)
                chords += share
    quadratics[0, CONSTANT] += unsized
    ignoring_sizes, at_middle = _least_on_box(quadratics, 0, inside, middle, half, len(rows))
    with_pivot, taken = np.inf, chords
    for size in (max(fewest - joined, 0), min(most - joined, count)):
        more = size - taken
        _add_cost(quadratics, 1, rows, pivot, middle, more * weights[pivot], more * pivot_central)
        with_pivot, taken = min(with_pivot, _least_on_box(quadratics, 1, inside, middle, half, len(rows))[0]), size
    return count, max(ignoring_sizes, with_pivot), value + at_middle


@summing_kernel
def best_subset(
    data: PricingData, middle: Array, half: Array, inside: Array, undecided: Array, subsets: Array, centre: Array
) -> float:
    """The exact least value on a box, over all subsets of the undecided points; `centre` gets its place."""
    rows, _, weights, multipliers, fewest, most = data
    best, bit = np.inf, -1
    for subset in range(1 << len(undecided)):
        bit += subset == 1 << (bit + 1)
        for entry in range(len(inside)):
            subsets[subset, entry] = subsets[subset - (1 << bit), entry] if subset else inside[entry]
        if subset:
            _join(subsets[subset], rows, undecided[bit], weights[undecided[bit]], multipliers[undecided[bit]])
        value = subsets[subset, VALUE]
        for axis in range(len(middle)):
            value += (
                subsets[subset, MASS] * max(abs(subsets[subset, MEAN + axis] - middle[axis]) - half[axis], 0.0) ** 2
            )
        if value < best and fewest <= subsets[subset, SIZE] <= most:
            best = value
            for axis in range(len(middle)):
                offset = subsets[subset, MEAN + axis] - middle[axis]
                centre[axis] = middle[axis] + min(max(offset, -half[axis]), half[axis])
    return best
