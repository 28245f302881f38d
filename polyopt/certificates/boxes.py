"""The least value of one cluster without rules, over a cell of centres, for `certificates.partition`.

Point i adds min(0, q_i), where q_i = w_i |x_i − y|² − λ_i. On a box, q_i has one sign for most points. For the others
min(0, q_i) is at least its chord over the range of q_i. All of these add up to one round quadratic.
"""

import numpy as np

from polyopt._runtime.kernels import Array, summing_kernel
from polyopt.certificates.replay import ROUNDOFF

_DEPTH = 600
_LISTED = 6  # with so few undecided points, all their subsets are tried


@summing_kernel
def _least_on_box(quadratic: Array, half: Array) -> float:
    """Of a|z|² − 2b·z + c over |z| ≤ half, where `quadratic` holds b, then a and c."""
    square, least = quadratic[-2], quadratic[-1]
    for axis in range(len(half)):
        size = abs(quadratic[axis])
        step = size / square if size < square * half[axis] else half[axis]
        least += step * (square * step - 2 * size)
    return least


@summing_kernel
def least_free(
    points: tuple[Array, Array, Array], cell: tuple[Array, Array], wanted: tuple[float, float, float], limit: float
) -> tuple[float, float]:
    """A bound on min(best, the least value) that is tight to the slack, and the least value met.

    `wanted` holds a value below which the bound is of no use, `best`, and the slack. The bound is −inf if it is of no
    use, and NaN after `limit` visits of points.
    """
    (rows, weights, offers), (useless, best, slack) = points, wanted
    n, d = rows.shape
    middles, halves, sure = np.empty((_DEPTH, d)), np.empty((_DEPTH, d)), np.zeros((_DEPTH, d + 2))
    spans, lists, subsets = np.zeros((_DEPTH, 3), np.int64), np.arange(4 * n), np.empty((1 << _LISTED, d + 2))
    middles[0], halves[0], spans[0, 1] = (cell[0] + cell[1]) / 2, (cell[1] - cell[0]) / 2, n
    top, floor, chords = 0, np.inf, np.empty(d + 2)

    def add(quadratic: Array, point: int, share: float, middle: Array) -> None:
        weight, square = share * weights[point], 0.0
        for axis in range(d):
            quadratic[axis] += weight * (rows[point, axis] - middle[axis])
            square += (rows[point, axis] - middle[axis]) ** 2
        quadratic[d], quadratic[d + 1] = (
            quadratic[d] + weight,
            quadratic[d + 1] + weight * square - share * offers[point],
        )

    while top >= 0:
        (begin, end, depth), middle, half, inside, count = spans[top], middles[top], halves[top], sure[top], 0
        limit, chords[:], at_middle, widest, diagonal = limit - (end - begin + 10), 0.0, 0.0, 0, 0.0
        if limit < 0:
            return np.nan, best
        if 2 * end > len(lists):
            lists = np.concatenate((lists, lists))
        for entry in range(begin, end):
            point, near, far, central = lists[entry], 0.0, 0.0, 0.0
            for axis in range(d):
                away = abs(rows[point, axis] - middle[axis])
                near, far = near + max(away - half[axis], 0.0) ** 2, far + (away + half[axis]) ** 2
                central += away * away
            low, high = weights[point] * near - offers[point], weights[point] * far - offers[point]
            if high <= 0:
                add(inside, point, 1.0, middle)
            elif low < 0:
                add(chords, point, low / (low - high), middle)
                chords[d + 1] -= low / (low - high) * high
                lists[end + count], count = point, count + 1
                at_middle += min(weights[point] * central - offers[point], 0.0)
        for entry in range(d + 2):
            chords[entry], subsets[0, entry] = chords[entry] + inside[entry], inside[entry]
        for axis in range(d):
            widest, diagonal = axis if half[axis] > half[widest] else widest, diagonal + half[axis] ** 2
        bound, best = _least_on_box(chords, half), min(best, at_middle + inside[d + 1])
        if bound < best - slack and count <= _LISTED:
            bound = _least_on_box(inside, half)
            for bit in range(count):
                for subset in range(1 << bit, 2 << bit):
                    for entry in range(d + 2):
                        subsets[subset, entry] = subsets[subset - (1 << bit), entry]
                    add(subsets[subset], lists[end + bit], 1.0, middle)
                    bound = min(bound, _least_on_box(subsets[subset], half))
            best = min(best, bound)
        if best < useless:
            return -np.inf, best
        if bound >= best - slack or top == _DEPTH - 1 or half[widest] <= 16 * ROUNDOFF * abs(middle[widest]):
            size = abs(chords[d + 1]) + 4 * chords[d] * diagonal
            floor, top = min(floor, bound - 4 * (n + d + depth) * ROUNDOFF * size), top - 1
            continue
        half[widest] /= 2
        step = half[widest] if chords[widest] > 0 else -half[widest]  # the side that promises more goes first
        for axis in range(d):
            middles[top + 1, axis], halves[top + 1, axis] = middle[axis], half[axis]
        for entry in range(d + 2):
            sure[top + 1, entry] = inside[entry]
        for child, shift in ((top + 1, step), (top, -step)):
            sure[child, d + 1] += shift * (sure[child, d] * shift - 2 * sure[child, widest])
            sure[child, widest] -= sure[child, d] * shift
            middles[child, widest] += shift
            spans[child, 0], spans[child, 1], spans[child, 2] = end, end + count, depth + 1
        top += 1
    return min(floor, best), best
