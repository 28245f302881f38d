"""Prices on the resources of one cluster. Any prices give a valid bound, so solvers and checkers may share these."""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, inlined_kernel, kernel, summing_kernel

_PIVOTS_PER_RESOURCE = 10
_ROUNDING = 1e-9  # of an item, or of a resource's total


@kernel
def _weighted_rank(rates: Array, weights: Array, count: int, needed: float) -> float:
    """The least of the first `count` rates up to which their weights add up to `needed`. It overwrites both."""
    pivot = 0.0
    while count:
        pivot, below, equal, kept = rates[count // 2], 0.0, 0.0, 0
        for position in range(count):
            below += weights[position] if rates[position] < pivot else 0.0
            equal += weights[position] if rates[position] == pivot else 0.0
        if below < needed <= below + equal:
            break
        goes_up = below < needed
        needed -= below + equal if goes_up else 0.0
        for position in range(count):
            rate = rates[position]
            rates[kept], weights[kept] = rate, weights[position]
            kept += rate > pivot if goes_up else rate < pivot
        count = kept
    return pivot


@kernel
def break_price(values: Array, weights: Array, least: float, most: float, reals: Array) -> float:
    """The LP's price on weight, by weighted selection; inf if not even fractions fit."""
    load = 0.0
    for item in range(len(values)):
        load += weights[item] if values[item] < 0 else 0.0
    if most < 0 or most < least:
        return np.inf
    if least <= load <= most:
        return 0.0
    over, count, spare = load > most, 0, 0.0
    needed = load - most if over else least - load
    for item in range(len(values)):
        if (values[item] < 0) == over and weights[item] > 0:
            reals[0, count], reals[1, count] = abs(values[item]) / weights[item], weights[item]
            count, spare = count + 1, spare + weights[item]
    if not over and spare < needed - 4 * len(values) * EPSILON * least:
        return np.inf
    pivot = _weighted_rank(reals[0], reals[1], count, needed)
    return pivot if over else -pivot


@kernel
def improve_prices(values: Array, uses: Array, bounds: Array, prices: Array, reals: Array) -> None:
    """The best prices for taking any part of each item, from `prices` on. `bounds` has the lower ones, then the upper.

    `reals` is room for two rows of values.
    """
    if len(prices) == 1:
        price = break_price(values, uses[0, : len(values)], bounds[0, 0], bounds[1, 0], reals)
        prices[0] = price if price < np.inf else 0.0
    elif len(prices):
        best_fractions(values, uses, bounds, prices)


@summing_kernel
def best_fractions(values: Array, uses: Array, bounds: Array, prices: Array) -> Array:
    """`improve_prices` for several resources, which also returns the part of each item; nothing if none fit.

    One price at a time would stall where resources are alike, so this is the dual simplex method with long steps. The
    columns are the items, and then each resource's room below its upper bound. The first basis is artificial.
    """
    n, width = len(values), len(prices)
    reduced, taken, slopes, rates, weights = np.zeros((5, n + width))
    most, room, rest, step, shares, units = np.zeros((6, width))
    inverse, basis = np.zeros((width, width)), np.full(width, -1)
    for item in range(n):
        reduced[item] = values[item]
    for resource in range(width):
        total = 0.0
        for item in range(n):
            total += uses[resource, item]
            reduced[item] += prices[resource] * uses[resource, item]
        most[resource] = max(min(bounds[1, resource], 2 * total), bounds[0, resource])
        room[resource], inverse[resource, resource] = most[resource] - bounds[0, resource], 1.0
        reduced[n + resource], units[resource] = prices[resource] * room[resource], max(most[resource], total, 1e-300)
    for column in range(n + width):
        taken[column] = reduced[column] < 0
    for _ in range(_PIVOTS_PER_RESOURCE * width):
        for resource in range(width):
            load = taken[n + resource] * room[resource]
            for item in range(n):
                load += taken[item] * uses[resource, item]
            rest[resource] = most[resource] - load
        row, miss, worst = -1, 0.0, _ROUNDING
        for place in range(width):
            share = 0.0
            for resource in range(width):
                share += inverse[place, resource] * rest[resource]
            shares[place] = min(max(share, 0.0), 1.0) if basis[place] >= 0 else 0.0
            excess, unit = share - shares[place], 1.0 if basis[place] >= 0 else units[place]
            if abs(excess) > worst * unit:
                row, miss, worst = place, excess, abs(excess) / unit
        if row < 0:
            break
        slopes[:] = 0.0
        for resource in range(width):
            step[resource] = -np.sign(miss) * inverse[row, resource]
            slopes[n + resource] = step[resource] * room[resource]
            for item in range(n):
                slopes[item] += step[resource] * uses[resource, item]
        for column in basis:
            slopes[column] *= column < 0
        length, entering = _long_step(reduced, slopes, taken, abs(miss) * (1 - 0.5 * _ROUNDING / worst), rates, weights)
        if length == np.inf:
            prices[:] = 0.0
            return taken[:0]
        if entering < 0:
            break
        for column in range(n + width):
            reduced[column] += length * slopes[column]
        if basis[row] >= 0:
            reduced[basis[row]], taken[basis[row]] = -np.sign(miss) * length, miss > 0
        basis[row], taken[entering] = entering, 0.0
        for place in range(width):
            prices[place] += length * step[place]
            rest[place] = inverse[place, entering - n] * room[entering - n] if entering >= n else 0.0
            for resource in range(width if entering < n else 0):
                rest[place] += inverse[place, resource] * uses[resource, entering]
        _exchange(inverse, row, rest)
    for resource in range(width):
        if n + resource in basis or (prices[resource] > 0 and bounds[1, resource] == np.inf):
            prices[resource] = 0.0
        taken[basis[resource]] = shares[resource]  # an artificial column's falls on a room
    return taken[:n]


@kernel
def _long_step(
    reduced: Array, slopes: Array, taken: Array, miss: float, rates: Array, weights: Array
) -> tuple[float, int]:
    """Flip columns in the order in which their reduced costs change sign, until they make up for `miss`.

    Returns the step's length, which is inf if they never do, and the last column. `rates` and `weights` are room.
    """
    count, spare, least_slope, entering = 0, 0.0, 1e-11 * miss / len(slopes), -1
    for column in range(len(slopes)):
        rates[count], weights[count] = max(-reduced[column] / slopes[column], 0.0), abs(slopes[column])
        crosses = slopes[column] * (taken[column] - 0.5) > least_slope
        count, spare = count + crosses, spare + crosses * abs(slopes[column])
    if spare < miss:
        return np.inf, -1
    length = _weighted_rank(rates, weights, count, miss)
    for is_tied in (False, True):
        for column in range(len(slopes)):
            if slopes[column] * (taken[column] - 0.5) > least_slope:
                rate = max(-reduced[column] / slopes[column], 0.0)
                if (rate == length and (miss > 0 or entering < 0)) if is_tied else rate < length:
                    miss, taken[column] = miss - abs(slopes[column]), 1 - taken[column]
                    entering = column if is_tied else -1
    return length, entering


@inlined_kernel
def _exchange(inverse: Array, row: int, image: Array) -> None:
    """Update the basis's `inverse` for a new column in this row, whose `image` under the old one is given."""
    for resource in range(len(image)):
        entry = inverse[row, resource] / image[row]
        for place in range(len(image)):
            inverse[place, resource] = entry if place == row else inverse[place, resource] - image[place] * entry
