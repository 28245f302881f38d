"""The cheapest items whose weights add up to within two bounds, for weights in any unit. Site values call it.

At the LP's price p on weight, an item's reduced cost is r = value + p · weight. Every packing costs the LP's bound,
plus |r| for each item on the other side than in the LP, plus |p| for each unit by which it stays off the binding
bound. A dynamic programme adds the items of least |r| per weight first, and keeps the packings that no lighter one
beats and that can still be best (Pisinger, "A Minimal Algorithm for the 0-1 Knapsack Problem").
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, inlined_kernel, kernel
from polyopt.core.cluster_prices import break_price

MOST_STATES = 10_000
_MOST_FLIPS = 63  # a packing's flips are the bits of one integer
_TIE = 1e-12  # as a share of the priced bound; packings this close to the best are not told apart


class Packing(NamedTuple):
    """`bound` is at most the least value. It equals the `value` of the packing found, unless the search ended early.

    `priced` is the LP's bound, and `price` its price: positive at the upper bound, and negative at the lower.
    """

    bound: float
    value: float
    priced: float
    price: float


def workspace(n_items: int) -> tuple[Array, Array]:
    size = max(n_items, 2 * MOST_STATES) + 2
    return np.empty((6, size)), np.empty((5, size), np.int64)


@kernel
def pack(
    values: Array,
    weights: Array,
    bounds: tuple[float, float],
    effort: tuple[int, float],
    taken: Array,
    work: tuple[Array, Array],
) -> Packing:
    """The best packing, marked in `taken`. Bounds are lowered for rounding.

    `effort` holds the most states in all, and the share of the priced bound within which packings count as equal.
    """
    (least, most), (steps, tolerance), (reals, whole) = bounds, effort, work
    price = break_price(values, weights, least, most, reals)
    if price == np.inf:
        return Packing(np.inf, np.inf, np.inf, 0.0)
    priced, load = 0.0, 0.0
    for item in range(len(values)):
        load += weights[item] if values[item] < 0 else 0.0
        priced += values[item] if values[item] < 0 else 0.0
        taken[item] = values[item] < 0
    doubt = (len(values) + 32) * EPSILON
    if least <= load <= most:
        return Packing(priced * (1 + doubt), priced, priced * (1 + doubt), 0.0)
    sign, limit = (1.0, most) if load > most else (-1.0, least)
    # Side 0 holds the flips that move the load back inside the binding bound, and side 1 those that move it towards it.
    gains, load, n_back, n_forth = 0.0, 0.0, 0, 0
    for item in range(len(values)):
        reduced = values[item] + price * weights[item]
        taken[item] = reduced < -4 * EPSILON * abs(values[item])
        gains, load = gains + min(reduced, 0.0), load + (weights[item] if taken[item] else 0.0)
        if weights[item] > 0 and taken[item] == (sign > 0):
            reals[0, n_back], whole[0, n_back], n_back = abs(reduced) / weights[item], item, n_back + 1
        elif weights[item] > 0:
            reals[1, n_forth], whole[1, n_forth], n_forth = abs(reduced) / weights[item], item, n_forth + 1
    tie = max(tolerance, _TIE) * abs(price) * limit
    terms, window = (sign * (load - limit), abs(price), tie), most - least
    # The other bound rarely matters, and without it far fewer packings need to be kept.
    floor, extra, slack, flips = _flip((n_back, n_forth), weights, terms, np.inf, steps, work)
    if slack > window and extra < np.inf:
        within, extra, slack, flips = _flip((n_back, n_forth), weights, terms, window, steps, work)
        floor = max(floor, within)
    for bit in range(_MOST_FLIPS):
        if flips >> bit == 0:
            break
        if flips >> bit & 1:
            taken[whole[4, bit]] ^= True
    priced = gains - price * limit
    lowered = priced - doubt * (4 * abs(price) * limit - gains)
    bound = lowered + max(floor * (1 - doubt) - tie, 0.0)
    return Packing(bound, priced + (extra if extra < np.inf else floor), lowered, price)


@kernel
def _flip(
    counts: tuple[int, int],
    weights: Array,
    terms: tuple[float, float, float],
    window: float,
    steps: int,
    work: tuple[Array, Array],
) -> tuple[float, float, float, int]:
    """The cheapest flips that bring the load to within `window` below the binding bound.

    Returns a bound on what they add; what the best ones found add; the room that those leave; and their bits, whose
    items are in row 4 of the workspace. Rows 0 and 1 hold each side's rates and items, sorted as far as they are read.
    The other rows hold two lists of states, by ascending load beyond the bound: that excess, their cost and their bits.
    """
    (n_back, n_forth), (excess, price, tie), (reals, whole) = counts, terms, work
    best, slack, flips = -price * excess if -window <= excess <= 0 else np.inf, -excess, 0
    old, count, side = 0, 1, 1 if excess > 0 else 0
    reals[2, 0], reals[4, 0], whole[2, 0] = excess, 0.0, 0
    next_back, rate_back, least_back = _cheapest_next(0, 0, n_back, weights, best, work)
    next_forth, rate_forth, least_forth = _cheapest_next(1, 0, n_forth, weights, best, work)
    floor, in_use = 0.0, 0
    while True:
        bit = 0
        while bit < _MOST_FLIPS and (in_use | flips) >> bit & 1:  # an item that no packing flips gives up its bit
            bit += 1
        if count == 0 or min(rate_back, rate_forth) == np.inf:
            return best, best, slack, flips
        if bit == _MOST_FLIPS or steps < 0 or count > MOST_STATES:
            break
        side = 0 if rate_forth == np.inf else 1 if rate_back == np.inf else 1 - side
        item, rate = whole[side, next_forth if side else next_back], rate_forth if side else rate_back
        if side:
            next_forth, rate_forth, least_forth = _cheapest_next(1, next_forth + 1, n_forth, weights, best, work)
        else:
            next_back, rate_back, least_back = _cheapest_next(0, next_back + 1, n_back, weights, best, work)
        whole[4, bit], shift, added = item, weights[item] if side else -weights[item], rate * weights[item]
        new, plain, flipped, kept, lowest, floor = 1 - old, 0, 0, 0, np.inf, np.inf
        filling, in_use = min(rate_forth, price), 0
        while flipped < count or plain < count:
            if flipped == count or (plain < count and reals[2 + old, plain] <= reals[2 + old, flipped] + shift):
                over, cost, bits = reals[2 + old, plain], reals[4 + old, plain], whole[2 + old, plain]
                plain += 1
            else:
                over, cost = reals[2 + old, flipped] + shift, reals[4 + old, flipped] + added
                bits = whole[2 + old, flipped] | (1 << bit)
                flipped += 1
            value = cost - price * over
            if value >= lowest and window == np.inf:
                continue
            lowest = value
            if -window <= over <= 0 and value < best:
                best, slack, flips = value, -over, bits
            hope = cost + (max(rate_back * over, least_back) if over > 0 else max(-filling * over, least_forth))
            if over < -window:
                hope = max(hope, cost + rate_forth * (-over - window))
            if hope < best - tie:
                reals[2 + new, kept], reals[4 + new, kept], whole[2 + new, kept] = over, cost, bits
                kept, floor, in_use = kept + 1, min(floor, hope), in_use | bits
        old, count, steps = new, kept, steps - 2 * count - (n_forth if side else n_back)
    return min(floor, best), best, slack, flips


@inlined_kernel
def _cheapest_next(
    side: int, at: int, count: int, weights: Array, best: float, work: tuple[Array, Array]
) -> tuple[int, float, float]:
    """Bring the least rate from `at` on to the front, past those whose flip alone costs `best`.

    Returns its place, that rate, and the least that any one of these flips costs.
    """
    reals, whole = work
    least, cheapest = -1, np.inf
    for position in range(at, count):
        rate, item = reals[side, position], whole[side, position]
        cheapest = min(cheapest, rate * weights[item])
        if rate * weights[item] >= best:
            reals[side, position], whole[side, position] = reals[side, at], whole[side, at]
            reals[side, at], whole[side, at] = rate, item
            least, at = position if least == at else least, at + 1
        elif least < 0 or rate < reals[side, least]:
            least = position
    if least < 0:
        return at, np.inf, np.inf
    reals[side, at], reals[side, least] = reals[side, least], reals[side, at]
    whole[side, at], whole[side, least] = whole[side, least], whole[side, at]
    return at, reals[side, at], cheapest
