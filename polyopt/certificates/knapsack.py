"""The least value of items whose weights add up to within two bounds, for the checker of the priced tree.

For any price p on weight, with r = value + p · weight, a packing costs Σ min(r, 0) − p · limit, plus |r| for each item
that it does not treat as the sign of r says, plus |p| for each unit between its load and the limit. So the search adds
up those extras, alternating between the items that lighten an overfull load and those that fill a light one.
"""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel

_STEP_LIMIT = 200_000  # past it, the first term stands alone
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
    extra = _least_extra(
        np.abs(prices[order] - price),
        sizes[order],
        split,
        (sign * (load - limit), most - least),
        price,
        _TIE * price * limit,
    )
    return bound + extra * (1 - roundoff)


@kernel
def _least_extra(rates: Array, sizes: Array, split: int, load: tuple[float, float], price: float, tie: float) -> float:
    """Items from `split` on lower the excess, and those before it raise it. It must end between −window and 0."""
    excess, window = load
    stack, places = np.empty((len(rates) + 2, 2)), np.empty((len(rates) + 2, 2), np.int64)
    stack[0, 0], stack[0, 1], places[0, 0], places[0, 1] = excess, 0.0, split, split - 1
    best, top, steps = -price * excess if -window <= excess <= 0 else np.inf, 0, 0
    while top >= 0:
        excess, paid = stack[top, 0], stack[top, 1]
        item = places[top, 0] if excess > 0 else places[top, 1]
        if not 0 <= item < len(rates):
            top -= 1
            continue
        rate = rates[item]
        still = rate * excess if excess > 0 else max(min(rate, price) * -excess, rate * max(-excess - window, 0.0))
        if paid + still >= best - tie:
            top -= 1
            continue
        places[top, 0 if excess > 0 else 1] += 1 if excess > 0 else -1
        paid += rate * sizes[item]
        if paid < best - tie:
            if (steps := steps + 1) > _STEP_LIMIT:
                return 0.0
            excess += -sizes[item] if excess > 0 else sizes[item]
            if -window <= excess <= 0:
                best = min(best, paid - price * excess)
            top += 1
            stack[top, 0], stack[top, 1] = excess, paid
            places[top, 0], places[top, 1] = places[top - 1, 0], places[top - 1, 1]
    return max(best - tie, 0.0)
