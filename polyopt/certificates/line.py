"""The optimum of k-means on a line, by the dynamic programme over intervals, in pairs of floats.

A pair (high, low) stands for their sum and has twice the digits of a float, on any machine (Dekker, "A
floating-point technique for extending the available precision").
"""

import math

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.certificates.replay import ROUNDOFF
from polyopt.core.points import Points

_Pair = tuple[float, float]


def least_on_line(points: Points, values: Array, goal: float) -> float:
    """A bound on the optimum for the coordinates `values`, which is tight unless it reaches `goal`.

    Size bounds count only under equal weights, where intervals are still best; then the loosest ones hold for all.
    """
    k, order = points.k, np.argsort(values)
    order = order[points.weights[order] > 0]
    if (n := len(order)) <= k:
        return 0.0
    fewest, most = 1, n
    if points.sized and np.ptp(points.weights) == 0:
        fewest, most = max(min(kind.fewest for kind in points.kinds), 1), max(kind.most for kind in points.kinds)
    # Narrowing a gap raises no cost, and a cluster across one of this width already costs more than the goal.
    weights = points.weights[order]
    gaps = np.minimum(np.diff(values[order]), np.sqrt(4 * goal * (1 / weights[1:] + 1 / weights[:-1])))
    places = _places(gaps)
    least = _least_cost(_moments(places, weights), reach := np.abs(places).max(), k, fewest, most)
    doubt = 64 * (n + 16) * (k + 2) * (math.log2(n) + 2) * ROUNDOFF**2 * weights.sum() * reach**2
    blur = 4 * ROUNDOFF * math.sqrt(weights @ places**2)  # the root of a cost moves no more than the places do
    return max(math.sqrt(max(least - doubt - 1e-290, 0.0)) - blur, 0.0) ** 2 * (1 - 16 * ROUNDOFF)


@kernel
def _add(first: _Pair, second: _Pair) -> _Pair:
    high = first[0] + second[0]
    kept = high - first[0]
    low = (first[0] - (high - kept)) + (second[0] - kept) + (first[1] + second[1])
    total = high + low
    return total, low - (total - high)


@kernel
def _halves(value: float) -> _Pair:
    spread = 134217729.0 * value  # 2²⁷ + 1
    high = spread - (spread - value)
    return high, value - high


@kernel
def _times(pair: _Pair, factor: float) -> _Pair:
    (a, b), (c, d), high = _halves(pair[0]), _halves(factor), pair[0] * factor
    return high, (((a * c - high) + a * d + b * c) + b * d) + pair[1] * factor


@kernel
def _places(gaps: Array) -> Array:
    """Places with these gaps between them, and the middle one at 0."""
    places, middle = np.zeros(len(gaps) + 1), len(gaps) // 2
    left = right = (0.0, 0.0)
    for gap in range(middle, len(gaps)):
        right = _add(right, (gaps[gap], 0.0))
        places[gap + 1] = right[0]
    for gap in range(middle - 1, -1, -1):
        left = _add(left, (-gaps[gap], 0.0))
        places[gap] = left[0]
    return places


@kernel
def _moments(places: Array, weights: Array) -> Array:
    """Entry [i, p] is the pair Σ w xᵖ over the first i points."""
    sums = np.zeros((len(places) + 1, 3, 2))
    for point in range(len(places)):
        term = (weights[point], 0.0)
        for power in range(3):
            total = _add((sums[point, power, 0], sums[point, power, 1]), term)
            sums[point + 1, power, 0], sums[point + 1, power, 1] = total
            term = _times(term, places[point])
    return sums


@kernel
def _explained(sums: Array, reach: float, start: int, end: int) -> _Pair:
    """Σ w x² − Σ w (x − c)² = c (2 Σ w x − c Σ w). It is flat at the mean c, so that one float will do for c."""
    mass = _add((sums[end, 0, 0], sums[end, 0, 1]), (-sums[start, 0, 0], -sums[start, 0, 1]))
    moment = _add((sums[end, 1, 0], sums[end, 1, 1]), (-sums[start, 1, 0], -sums[start, 1, 1]))
    mean = min(max(moment[0] / mass[0], -reach), reach) if mass[0] > 0 else 0.0
    return _times(_add((2 * moment[0], 2 * moment[1]), _times(mass, -mean)), mean)


@kernel
def _least_cost(sums: Array, reach: float, k: int, fewest: int, most: int) -> float:
    """The best start of the last interval moves right with its end, so solved ends bracket those between them."""
    n, low, high = len(sums) - 1, 0, 0
    before, after, starts = np.zeros((n + 1, 2)), np.zeros((n + 1, 2)), np.zeros(n + 1, np.int64)
    for layer in range(1, k + 1):
        first, last = max(layer * fewest, n - (k - layer) * most), min(layer * most, n - (k - layer) * fewest)
        step = 1
        while 2 * step <= last - first + 1:
            step *= 2
        while step:
            for end in range(first + step - 1, last + 1, 2 * step):
                earliest = max(starts[end - step] if end - step >= first else low, end - most)
                latest = min(starts[end + step] if end + step <= last else high, end - fewest)
                best = (-np.inf, 0.0)
                for start in range(earliest, latest + 1):
                    total = _add((before[start, 0], before[start, 1]), _explained(sums, reach, start, end))
                    if total[0] > best[0] or (total[0] == best[0] and total[1] > best[1]):
                        best, starts[end] = total, start
                after[end, 0], after[end, 1] = best
            step //= 2
        before, after, low, high = after, before, first, last
    return _add((sums[n, 2, 0], sums[n, 2, 1]), (-before[n, 0], -before[n, 1]))[0]
