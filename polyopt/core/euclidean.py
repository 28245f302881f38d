"""Blocks of Euclidean distances, several times faster than SciPy's `cdist`."""

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt._runtime.validation import unlocked


def euclidean(first: Array, second: Array, squared: bool = False) -> Array:
    """A row per point of `first`. A pair's value does not depend on the block that it is in."""
    if len(second) < min(len(first), 16):
        return np.ascontiguousarray(euclidean(second, first, squared).T)
    block = np.empty((len(first), len(second)))
    _fill_euclidean(unlocked(np.ascontiguousarray(first)), unlocked(np.ascontiguousarray(second)), squared, block)
    return block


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
    columns, centre = np.zeros((d + d % 2, width)), np.zeros(d + 1)
    for start in range(0, len(second), width):
        count = min(width, len(second) - start)
        for point in range(count):
            for axis in range(d):
                columns[axis, point] = second[start + point, axis]
        for row in range(len(first)):
            out = block[row, start : start + count]
            for axis in range(d):
                centre[axis] = first[row, axis]
            for axis in range(0, d, 2):
                xs, ys, x, y = columns[axis], columns[axis + 1], centre[axis], centre[axis + 1]
                for point in range(count):
                    out[point] = (out[point] if axis else 0.0) + (xs[point] - x) ** 2 + (ys[point] - y) ** 2
            for point in range(0 if squared else count):
                out[point] = np.sqrt(out[point])
