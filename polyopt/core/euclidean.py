"""Blocks of Euclidean distances, several times faster than SciPy's `cdist`.

`Distances` calls `euclidean`, and the k-means costs in `points` share its inner loop, `fill_squares`.
"""

import numpy as np

from polyopt._runtime.kernels import Array, inlined_kernel, kernel
from polyopt._runtime.validation import unlocked


def euclidean(first: Array, second: Array, squared: bool = False) -> Array:
    """A row per point of `first`. A pair's value does not depend on the block that it is in."""
    if len(second) < min(len(first), 16):
        return np.ascontiguousarray(euclidean(second, first, squared).T)
    block = np.empty((len(first), len(second)))
    _fill_euclidean(unlocked(np.ascontiguousarray(first)), unlocked(np.ascontiguousarray(second)), squared, block)
    return block


@inlined_kernel
def fill_squares(columns: Array, start: int, centres: Array, centre: int, out: Array) -> None:
    """Squared distances from one centre to the points from `start` on, whose axes are the rows of `columns`.

    The axes are added in their order, two in each pass over the points.
    """
    for axis in range(0, len(columns), 2):
        xs, x = columns[axis, start:], centres[centre, axis]
        if axis + 1 < len(columns):
            ys, y = columns[axis + 1, start:], centres[centre, axis + 1]
            for point in range(len(out)):
                out[point] = (out[point] if axis else 0.0) + (xs[point] - x) ** 2 + (ys[point] - y) ** 2
        else:
            for point in range(len(out)):
                out[point] = (out[point] if axis else 0.0) + (xs[point] - x) ** 2


@kernel
def _fill_euclidean(first: Array, second: Array, squared: bool, block: Array) -> None:
    d = first.shape[1]
    if len(first) < 3:  # too few to pay for turning the points into columns
        for row in range(len(first)):
            for point in range(0, len(second), 2):  # two sums hide each other's latency
                other, total, other_total = min(point + 1, len(second) - 1), 0.0, 0.0
                for axis in range(d):
                    total += (second[point, axis] - first[row, axis]) ** 2
                    other_total += (second[other, axis] - first[row, axis]) ** 2
                block[row, point] = total if squared else np.sqrt(total)
                block[row, other] = other_total if squared else np.sqrt(other_total)
        return
    width = max(64, min(1024, 4096 // d))  # so that a stretch of points stays in the cache
    columns = np.empty((d, width))
    for start in range(0, len(second), width):
        count = min(width, len(second) - start)
        for point in range(count):
            for axis in range(d):
                columns[axis, point] = second[start + point, axis]
        for row in range(len(first)):
            out = block[row, start : start + count]
            fill_squares(columns, 0, first, row, out)
            for point in range(0 if squared else count):
                out[point] = np.sqrt(out[point])
