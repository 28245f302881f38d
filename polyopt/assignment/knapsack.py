"""The cheapest items whose weights add up to within two bounds, for weights in any unit. Site values call it.

At the LP's price p on weight, an item's reduced cost is r = value + p · weight. Every packing costs the LP's bound,
plus |r| for each item on the other side than in the LP, plus |p| for each unit by which it stays off the binding
bound. A depth-first search flips the items of least |r| per weight first (Pisinger, "An expanding-core algorithm for
the exact 0-1 knapsack problem").
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel

_TIE = 1e-12  # as a share of the priced bound; packings this close to the best are not told apart


class Packing(NamedTuple):
    """`bound` is at most the least value, and equals `value`, that of the packing found, unless steps ran out.

    `priced` is the LP's bound, and `price` its price: positive at the upper bound, and negative at the lower.
    """

    bound: float
    value: float
    priced: float
    price: float


def workspace(n_items: int) -> tuple[Array, Array]:
    return np.empty((4, n_items + 2)), np.empty((6, n_items + 2), np.int64)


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
    pivot = 0.0
    while count:
        pivot, below, equal, kept = reals[0, count // 2], 0.0, 0.0, 0
        for position in range(count):
            below += reals[1, position] if reals[0, position] < pivot else 0.0
            equal += reals[1, position] if reals[0, position] == pivot else 0.0
        if below < needed <= below + equal:
            break
        goes_up = below < needed
        needed -= below + equal if goes_up else 0.0
        for position in range(count):
            rate = reals[0, position]
            reals[0, kept], reals[1, kept] = rate, reals[1, position]
            kept += rate > pivot if goes_up else rate < pivot
        count = kept
    return pivot if over else -pivot


@kernel
def pack(
    values: Array, weights: Array, bounds: tuple[float, float], steps: int, taken: Array, work: tuple[Array, Array]
) -> Packing:
    """The best packing, marked in `taken`, in at most `steps` steps. Bounds are lowered for rounding."""
    (least, most), (reals, whole) = bounds, work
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
    tie = _TIE * abs(price) * limit
    reals[2, 0], reals[3, 0] = sign * (load - limit), 0.0
    extra, is_exact = _flip((n_back, n_forth), weights, (abs(price), most - least, tie), steps, taken, work)
    priced, size = gains - price * limit, 4 * abs(price) * limit - gains
    lowered = priced - doubt * size
    if extra == np.inf:
        return Packing(np.inf if is_exact else lowered, np.inf if is_exact else priced, lowered, price)
    bound = lowered + max(extra * (1 - doubt) - tie, 0.0) if is_exact else lowered
    return Packing(bound, priced + extra, lowered, price)


@kernel
def _flip(
    counts: tuple[int, int],
    weights: Array,
    terms: tuple[float, float, float],
    steps: int,
    taken: Array,
    work: tuple[Array, Array],
) -> tuple[float, bool]:
    """Apply the cheapest flips that make the load fit. Returns what they add, and whether the search ended.

    Rows 0 and 1 of the workspace hold each side's rates and items, which are sorted only as far as they are read. By
    depth, rows 2 and 3 hold the load beyond the bound and the cost, and the next flip of each side; row 4 the path.
    """
    (n_back, n_forth), (price, window, tie), (reals, whole) = counts, terms, work
    sorted_back, sorted_forth, depth, n_best = 0, 0, 0, 0
    whole[2, 0], whole[3, 0] = 0, 0
    best = -price * reals[2, 0] if -window <= reals[2, 0] <= 0 else np.inf
    while depth >= 0 and steps > 0:
        steps -= 1
        excess, cost = reals[2, depth], reals[3, depth]
        side = 0 if excess > 0 else 1
        at, count = whole[2 + side, depth], n_forth if side else n_back
        if at == (sorted_forth if side else sorted_back):
            kept, least = at, at
            for position in range(at, count):  # flips that are too dear on their own drop out
                rate, item = reals[side, position], whole[side, position]
                if rate * weights[item] < best:
                    reals[side, kept], whole[side, kept] = rate, item
                    least, kept = kept if rate < reals[side, least] else least, kept + 1
            count = kept
            if at < count:
                reals[side, at], reals[side, least] = reals[side, least], reals[side, at]
                whole[side, at], whole[side, least] = whole[side, least], whole[side, at]
            if side:
                n_forth, sorted_forth = count, min(at + 1, count)
            else:
                n_back, sorted_back = count, min(at + 1, count)
        if at >= count:
            depth -= 1
            continue
        rate, item = reals[side, at], whole[side, at]
        floor = rate * excess if side == 0 else -min(rate, price) * excess
        if excess < -window:
            floor = max(floor, rate * (-excess - window))
        if cost + floor >= best - tie:
            depth -= 1
            continue
        whole[2 + side, depth] = at + 1
        cost, excess = cost + rate * weights[item], excess + (weights[item] if side else -weights[item])
        if cost >= best - tie:
            continue
        whole[4, depth], depth = item, depth + 1
        whole[2, depth], whole[3, depth] = whole[2, depth - 1], whole[3, depth - 1]
        reals[2, depth], reals[3, depth] = excess, cost
        if -window <= excess <= 0 and cost - price * excess < best:
            best, n_best = cost - price * excess, depth
            for level in range(depth):
                whole[5, level] = whole[4, level]
    for level in range(n_best):
        taken[whole[5, level]] = not taken[whole[5, level]]
    return best, depth < 0
