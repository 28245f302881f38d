"""The cheapest items whose weights add up to within two bounds: a lower bound on that, for site values."""

import numpy as np

from polyopt._runtime.kernels import Array, kernel

_TABLE_LIMIT = 20_000  # items times capacity, up to which whole weights are packed exactly


@kernel
def pack(values: Array, weights: Array, least: float, most: float, whole: bool, taken: Array) -> tuple[float, float]:
    """The least total value and the size of its terms, with each item's share in `taken`; inf if none fits."""
    total, load = 0.0, 0.0
    for item in range(len(values)):
        taken[item] = values[item] < 0
        total, load = total + taken[item] * values[item], load + taken[item] * weights[item]
    if most < 0:
        return np.inf, 0.0
    if least <= load <= most:
        return total, -total
    if whole and least <= 0 and len(values) * most <= _TABLE_LIMIT:
        return _pack_whole(values, weights, int(most), taken), -total
    # Fractions allowed: bisect on the price of weight, which gives a valid bound wherever it ends.
    limit, sign, high = most if load > most else least, 1.0 if load > most else -1.0, 0.0
    reachable = 0.0
    for item in range(len(values)):
        reachable += weights[item]
        high = max(high, -sign * values[item] / weights[item] if weights[item] > 0 else 0.0)
    if reachable < least:
        return np.inf, 0.0
    low, high = 0.0, high * (1 + 1e-9) + 1e-300
    # Items whose side is known leave the search, which therefore shrinks like a selection.
    open_items, count, settled = np.arange(len(values)), len(values), 0.0
    while count > 0:
        middle = open_items[count // 2]
        price = min(max(-sign * values[middle] / weights[middle], low), high) if weights[middle] > 0 else low
        load, kept = settled, 0
        for item in open_items[:count]:
            load += weights[item] * (values[item] + sign * price * weights[item] < 0 if item != middle else sign < 0)
        low, high = (price, high) if sign * (load - limit) > 0 else (low, price)
        for item in open_items[:count]:
            at_low, at_high = (
                values[item] + sign * low * weights[item] < 0,
                values[item] + sign * high * weights[item] < 0,
            )
            if (
                item != middle
                and at_low != at_high
                and weights[item] > 0
                and -sign * values[item] / weights[item] != price
            ):
                open_items[kept], kept = item, kept + 1
            else:
                settled += weights[item] * (values[item] + sign * (low + high) / 2 * weights[item] < 0)
        count = kept
    total, magnitude, load = -sign * high * limit, high * limit, 0.0
    for item in range(len(values)):
        reduced = values[item] + sign * high * weights[item]
        taken[item] = reduced < 0
        total, load = total + min(reduced, 0.0), load + taken[item] * weights[item]
        magnitude += (abs(values[item]) + high * weights[item]) * (reduced < 1e-9 * abs(values[item]))
    for item in range(len(values)):  # the items at the price fill up to the limit
        if weights[item] > 0 and abs(values[item] + sign * high * weights[item]) <= 1e-8 * abs(values[item]):
            share = min(max(taken[item] + (limit - load) / weights[item], 0.0), 1.0)
            load, taken[item] = load + (share - taken[item]) * weights[item], share
    return total, magnitude


@kernel
def _pack_whole(values: Array, weights: Array, capacity: int, taken: Array) -> float:
    best = np.empty((len(values) + 1, capacity + 1))
    for room in range(capacity + 1):
        best[0, room] = 0.0
    for item in range(len(values)):
        weight, value, before, after = int(weights[item]), values[item], best[item], best[item + 1]
        for room in range(weight):
            after[room] = before[room]
        upper, target = before[weight:], after[weight:]
        for room in range(len(upper)):
            packed = before[room] + value
            target[room] = packed if packed < upper[room] else upper[room]
    room = capacity
    for item in range(len(values) - 1, -1, -1):
        taken[item] = best[item + 1, room] != best[item, room]
        room -= int(taken[item] * weights[item])
    return best[-1, capacity]
