"""The polyhedral side of the semidefinite bound: signs, the diagonal's range, and two families of cuts.

A cut (i, j, h) is Y_ij + Y_ih ≤ Y_ii + Y_jh: if i is with j and with h, then j is with h. With h = −1 it
is Y_ij ≤ Y_ii (Piccialli, Sudoso and Wiegele, "SOS-SDP: an Exact Solver for Minimum Sum-of-Squares
Clustering"). `relaxation` finds the cuts and projects onto them here.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt._runtime.ranking import partition_smallest


class Polyhedron(NamedTuple):
    """Which entries are 0, the range of the diagonal, and the cuts' `terms`."""

    apart: Array
    low: Array
    high: Array
    places: Array
    factors: Array


def terms(cuts: Array, scale: Array) -> tuple[Array, Array]:
    """Each cut's four places in the upper triangle of Z = scale ∘ Y, the diagonal one first, and its factors."""
    i, j, h = cuts.T
    third, h = h >= 0, np.where(h >= 0, h, j)
    first, second = np.column_stack([i, i, i, j]), np.column_stack([i, j, h, h])
    places = np.minimum(first, second) * len(scale) + np.maximum(first, second)
    signs = np.column_stack([-np.ones(len(i)), np.ones(len(i)), 1.0 * third, -1.0 * third])
    return places.astype(np.uint32), signs / scale.ravel()[places]


@summing_kernel
def project(matrix: Array, entries: Array, polyhedron: Polyhedron, multipliers: Array, sweeps: int) -> None:
    """Hildreth's sweeps towards the nearest feasible matrix, updating it and the multipliers in place."""
    apart, low, high, places, factors = polyhedron
    size, flat = len(matrix), matrix.reshape(-1)
    for _ in range(sweeps):
        for cut in range(len(multipliers)):
            excess, norm = 0.0, factors[cut, 0] ** 2 / 2  # an entry off the diagonal stands twice in the matrix
            for term in range(4):
                excess += factors[cut, term] * flat[places[cut, term]]
                norm += factors[cut, term] ** 2 / 2
            change = max(excess / norm, -multipliers[cut])
            multipliers[cut] += change
            for term in range(4):
                flat[places[cut, term]] -= change * factors[cut, term] * (0.5 if term else 1.0)
        for row in range(size):
            free = matrix[row, row] - entries[row, row]
            matrix[row, row] = min(max(free, low[row]), high[row])
            entries[row, row] = matrix[row, row] - free
            values, prices, barred = matrix[row, row + 1 :], entries[row, row + 1 :], apart[row, row + 1 :]
            for column in range(len(values)):
                free = values[column] - prices[column]
                values[column] = 0.0 if barred[column] else max(free, 0.0)
                prices[column] = values[column] - free
    for row in range(size):
        for column in range(row):
            matrix[row, column], entries[row, column] = matrix[column, row], entries[column, row]


@kernel
def most_violated(together: Array, per_row: int) -> Array:
    """For each i, up to `per_row` violated cuts, each with another j."""
    size = len(together)
    cuts, count = np.empty((size * per_row, 3), np.int64), 0
    slacks, thirds, scratch = np.empty(size), np.empty(size, np.int64), np.empty(size)
    for i in range(size):
        row, own = together[i], together[i, i]
        for j in range(size):
            gain, third = 0.0, -1
            if row[j] > 0.1 * own and j != i:
                other = together[j]
                for h in range(size):
                    if row[h] - other[h] > gain and h != i and h != j:
                        gain, third = row[h] - other[h], h
            slacks[j] = scratch[j] = own - row[j] - gain
            thirds[j] = third
        threshold, limit = min(partition_smallest(scratch, size, min(per_row, size)), -1e-5 * abs(own)), count + per_row
        for j in range(size):
            if slacks[j] <= threshold and j != i and count < limit:
                pair = (j, thirds[j]) if thirds[j] < 0 or j < thirds[j] else (thirds[j], j)
                cuts[count, 0], cuts[count, 1], cuts[count, 2] = i, pair[0], pair[1]
                count += 1
    return cuts[:count]
