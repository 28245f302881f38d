"""The least value of items whose weights add up to within two bounds, for the checker of the priced tree.

For any price p on weight, with r = value + p · weight, a packing costs Σ min(r, 0) − p · limit, plus |r| for each item
that it does not treat as the sign of r says, plus |p| for each unit between its load and the limit. So the search adds
up those extras, taking in the items from the LP's split outwards, and keeps the packings that can still be best.
"""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel

_STATE_LIMIT, _STEP_LIMIT = 50_000, 2_000_000  # past either, the least hope of any packing stands
_TIE = 0.9e-12


@kernel
def least_packing(values: Array, weights: Array, least: float, most: float) -> float:
    """A lower bound, which is exact up to rounding unless the search is long; inf if nothing fits."""
    roundoff, load, gains, all_weight = (len(values) + 16) * EPSILON / 2, 0.0, 0.0, 0.0
    for item in range(len(values)):
        all_weight += weights[item]
        if values[item] < 0:
            load, gains = load + weights[item], gains + values[item]
    if most < max(least, 0.0) or all_weight * (1 + roundoff) < least:
        return np.inf
    if least <= load <= most:
        return gains * (1 + roundoff)
    sign, limit = (1.0, most) if load > most else (-1.0, least)
    # Each item changes sides at one price. In that order, the first ones change until the load fits.
    prices, sizes, count = np.empty(len(values)), np.empty(len(values)), 0
    for item in range(len(values)):
        if weights[item] > 0:
            prices[count], sizes[count], count = -sign * values[item] / weights[item], weights[item], count + 1
    order = np.argsort(prices[:count], kind="mergesort")
    excess, split = sign * (load - limit), 0
    while split < count and (prices[order[split]] < 0 or (prices[order[split]] == 0 and sign > 0)):
        split += 1
    if split == count:  # only rounding keeps the load below its bound
        return gains * (1 + roundoff)
    while split < count - 1 and excess > sizes[order[split]]:
        excess, split = excess - sizes[order[split]], split + 1
    price = prices[order[split]]
    gains, load = 0.0, 0.0
    for item in range(len(values)):
        gains += min(values[item] + sign * price * weights[item], 0.0)
    for position in range(count):
        load += sizes[order[position]] if (position >= split) == (sign > 0) else 0.0
    bound = gains - sign * price * limit - roundoff * (4 * price * limit - gains)
    rates, excess, tie = np.abs(prices[order] - price), sign * (load - limit), _TIE * price * limit
    extra, room = _least_extra(rates, sizes[order], split, (excess, np.inf), price, tie)
    if room > most - least:
        extra = max(extra, _least_extra(rates, sizes[order], split, (excess, most - least), price, tie)[0])
    return bound + max(extra * (1 - roundoff) - tie, 0.0)


@kernel
def _least_extra(
    rates: Array, sizes: Array, split: int, load: tuple[float, float], price: float, tie: float
) -> tuple[float, float]:
    """A bound on the extras, and the room that the best packing leaves. Its excess must lie in [−window, 0].

    Items from `split` on lower the excess, and those before it raise it.
    """
    (excess, window), steps, lowering, raising, floor = load, 0, split, split - 1, 0.0
    best, room = -price * excess if -window <= excess <= 0 else np.inf, -excess
    overs, costs, count, lowers = np.full(1, excess), np.zeros(1), 1, excess <= 0
    cheapest = np.append(rates * sizes, np.inf)  # of any one item from here outwards; the last entry is for none
    for item in range(len(rates) - 2, split - 1, -1):
        cheapest[item] = min(cheapest[item], cheapest[item + 1])
    for item in range(1, split):
        cheapest[item] = min(cheapest[item], cheapest[item - 1])
    while count and (lowering < len(rates) or raising >= 0):
        if count > _STATE_LIMIT or steps > _STEP_LIMIT:
            return min(floor, best), room
        lowers = raising < 0 or (lowering < len(rates) and not lowers)
        item = lowering if lowers else raising
        lowering, raising = lowering + lowers, raising - (not lowers)
        while lowering < len(rates) and rates[lowering] * sizes[lowering] >= best:
            lowering += 1
        while raising >= 0 and rates[raising] * sizes[raising] >= best:
            raising -= 1
        down, up = rates[lowering] if lowering < len(rates) else np.inf, rates[raising] if raising >= 0 else np.inf
        shift, before = -sizes[item] if lowers else sizes[item], (overs, costs, count)
        overs, costs, count, steps = np.empty(2 * count), np.empty(2 * count), 0, steps + 2 * count
        left, right, lightest_value, floor = 0, 0, np.inf, np.inf
        for _ in range(2 * before[2]):
            if right == before[2] or (left < before[2] and before[0][left] <= before[0][right] + shift):
                over, cost, left = before[0][left], before[1][left], left + 1
            else:
                over, cost, right = before[0][right] + shift, before[1][right] + rates[item] * sizes[item], right + 1
            # Without a window, whatever completes a packing also completes a lighter one.
            if window < np.inf or cost - price * over < lightest_value:
                lightest_value = cost - price * over
                if -window <= over <= 0 and lightest_value < best:
                    best, room = lightest_value, -over
                still = (
                    max(down * over, cheapest[lowering]) if over > 0 else max(min(up, price) * -over, cheapest[raising])
                )
                hope = cost + (max(still, up * (-over - window)) if over < -window else still)
                if hope < best - tie:
                    overs[count], costs[count], count, floor = over, cost, count + 1, min(floor, hope)
    return best, room
