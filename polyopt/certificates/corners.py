"""The least value of one cluster under the rules, over a cell of centres, for `certificates.partition`.

On a box, w |x − y|² is at least its own value less w |y − middle|², which is linear in y. So the best set's value is
least at a corner. There the resources are priced; then the first is packed instead, or the rivals are kept apart.
"""

import numpy as np

from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt.certificates.knapsack import least_packing
from polyopt.certificates.replay import ROUNDOFF
from polyopt.core.cluster_prices import improve_prices

_DEPTH = 300
_BITS = 62
_STEPS = 2_000_000


@kernel
def _most_in_part(gains: Array, clashes: Array) -> float:
    """Over the sets of up to 62 members, by falling gain, that hold no two whose bits clash."""
    waiting, best, steps = [((1 << len(gains)) - 1, 0.0)], 0.0, 0
    while waiting:
        (free, value), steps = waiting.pop(), steps + 1
        rest, hope, first = free, value, -1
        for leader in range(len(gains)):  # no set has two of a clique
            if rest >> leader & 1:
                hope, first, fitting = hope + gains[leader], leader if first < 0 else first, rest & clashes[leader]
                for member in range(leader + 1, len(gains) if fitting else 0):
                    if fitting >> member & 1:
                        rest, fitting = rest ^ 1 << member, fitting & clashes[member]
        best = max(best, hope if steps > _STEPS else value)
        if hope > best:
            waiting.append((free ^ 1 << first, value))
            waiting.append(((free ^ 1 << first) & ~clashes[first], value + gains[first]))
    return best


@kernel
def _most_apart(gains: Array, start: Array, rival: Array) -> float:
    """No less than the best sum of `gains` without two rivals. It overwrites them."""
    total, members, is_reduced = 0.0, np.flatnonzero(gains > 0), False
    while not is_reduced:
        is_reduced = True
        for client in members:
            others, count, other = 0.0, 0, 0
            for each in rival[start[client] : start[client + 1] if gains[client] > 0 else 0]:
                if gains[each] > 0:
                    others, count, other = others + gains[each], count + 1, each
            if gains[client] > 0 and (gains[client] >= others or count == 1):
                # Some best set has it, or else its only rival, which then adds the difference.
                left = gains[other] - gains[client]
                for each in rival[start[client] : start[client + 1] if count else 0]:
                    gains[each] = max(left, 0.0) if each == other else 0.0
                total, gains[client], is_reduced = total + gains[client], 0.0, False
    bit = np.full(len(gains), -1)
    for seed in members:
        if gains[seed] > 0:
            found, bit[seed] = [seed], 0
            for client in found:  # dropping the rivalries beyond a full part only adds sets
                for each in rival[start[client] : start[client + 1]]:
                    if gains[each] > 0 and bit[each] < 0 and len(found) < _BITS:
                        bit[each] = 0
                        found.append(each)
            part = np.array(found)
            part = part[np.argsort(-gains[part])]
            clashes = np.zeros(len(part), np.int64)
            for place, client in enumerate(part):
                bit[client] = place
            for place, client in enumerate(part):
                for each in rival[start[client] : start[client + 1]]:
                    clashes[place] |= 1 << bit[each] if bit[each] >= 0 else 0
            total += _most_in_part(gains[part], clashes)
            for client in part:
                gains[client], bit[client] = 0.0, -1
    return total


@summing_kernel
def _least_set(values: Array, rules: tuple, prices: Array, enough: float, spare: Array) -> float:
    """A bound on the least sum of `values` within the rules. It stops at the first that is `enough`."""
    (uses, bounds, start, rival), back = rules, 0.0
    for client in range(len(values)):
        spare[client] = values[client]
    for resource in range(len(prices)):
        if prices[resource] != 0:
            back -= prices[resource] * bounds[int(prices[resource] > 0), resource]
            for client in range(len(values)):
                spare[client] += prices[resource] * uses[resource, client]
    bound = back
    for client in range(len(values)):
        bound += min(spare[client], 0.0)
    if bound < enough and len(rival):
        bound = back - _most_apart(-spare, start, rival)
    if bound < enough and len(prices):
        if prices[0] != 0:
            back += prices[0] * bounds[int(prices[0] > 0), 0]
        bound = max(bound, back + least_packing(spare - prices[0] * uses[0], uses[0], bounds[0, 0], bounds[1, 0]))
    return bound


@summing_kernel
def least_ruled(
    points: tuple[Array, Array, Array],
    rules: tuple,
    cell: tuple[Array, Array],
    wanted: tuple[float, float, float],
    limit: float,
) -> tuple[float, float]:
    """As `boxes.least_free`. `points` has a row per axis, and `rules` holds the uses, their bounds and the rivals."""
    (columns, weights, offers), (useless, best, slack) = points, wanted
    (d, n), uses, bounds = columns.shape, rules[0], rules[1]
    middles, halves, all_prices = np.empty((_DEPTH, d)), np.empty((_DEPTH, d)), np.zeros((_DEPTH, len(uses)))
    middles[0], halves[0] = (cell[0] + cell[1]) / 2, (cell[1] - cell[0]) / 2
    top, floor, central, values, reals = 0, np.inf, np.empty(n), np.empty(n), np.empty((2, n))
    while top >= 0:
        middle, half, prices, limit = middles[top], halves[top], all_prices[top], limit - (n << d)
        if limit < 0:
            return np.nan, best
        for client in range(n):
            central[client] = -offers[client]
        for axis in range(d):
            for client in range(n):
                central[client] += weights[client] * (columns[axis, client] - middle[axis]) ** 2
        improve_prices(central, uses, bounds, prices, reals)
        bound, weakest, widest = np.inf, 0, half.argmax()
        is_last = top == _DEPTH - 1 or half[widest] <= 16 * ROUNDOFF * np.abs(middle).max()
        for corner in range(1 << d):
            for client in range(n):
                values[client] = central[client]
            for axis in range(d):
                step = half[axis] if corner >> axis & 1 else -half[axis]
                for client in range(n):
                    values[client] -= 2 * weights[client] * step * (columns[axis, client] - middle[axis])
            bound, weakest = min(bound, _least_set(values, rules, prices, best - slack, reals[0])), corner
            if bound < best - slack and not is_last:
                break
        if bound < best - slack:
            may_lower = len(prices) < 2 or is_last or useless == -np.inf  # poor prices must not end a search for a goal
            best = min(best, _least_set(central, rules, prices, best, reals[0]) if may_lower else best)
        if best < useless:
            return -np.inf, best
        if bound >= best - slack and weakest == (1 << d) - 1 or is_last:
            size = 0.0
            for resource in range(len(prices)):
                size += abs(prices[resource] * bounds[int(prices[resource] > 0), resource]) if prices[resource] else 0.0
            floor, top = min(floor, bound - 8 * (n + d) * ROUNDOFF * size), top - 1
            continue
        half[widest] /= 2
        middles[top + 1], halves[top + 1], all_prices[top + 1] = middle, half, prices
        step = half[widest] if weakest >> widest & 1 else -half[widest]
        middles[top + 1, widest] += step
        middle[widest] -= step
        top += 1
    return min(floor, best), best
