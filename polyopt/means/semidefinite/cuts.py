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


class Loads(NamedTuple):
    """Each group's `amounts` by resource, and the least and most that any cluster may hold of each."""

    amounts: Array
    least: Array
    most: Array

    def by_groups(self, groups: Array) -> "Loads":
        amounts = [np.bincount(groups, row) for row in self.amounts]
        return self._replace(amounts=np.reshape(amounts, (len(amounts), groups.max() + 1)))


@summing_kernel
def project_loads(matrix: Array, roots: Array, loads: Loads, prices: Array) -> None:
    """One of Hildreth's sweeps over least · Y_ii ≤ Σ_j amount_j Y_ij ≤ most · Y_ii, on the upper triangle of Z."""
    size = len(matrix)
    for resource in range(len(prices)):
        factors = loads.amounts[resource] / roots
        squares = np.square(factors).sum()
        for row in range(size):
            for bound in (loads.most[resource], loads.least[resource]):
                sign = 1.0 if bound == loads.most[resource] else -1.0
                held = prices[resource, row]
                if bound == np.inf or bound == 0 or (held * sign < 0 and loads.most[resource] > loads.least[resource]):
                    continue
                own = factors[row] - bound / roots[row]
                total = own * matrix[row, row]
                for column in range(size):
                    total += factors[column] * matrix[min(row, column), max(row, column)] * (column != row)
                change = total / ((squares - factors[row] ** 2) / 2 + own**2 + 1e-300)
                if loads.most[resource] > loads.least[resource]:
                    change = sign * max(sign * change, -sign * held)
                prices[resource, row], diagonal = held + change, matrix[row, row] - change * own
                for column in range(size if change else 0):
                    matrix[min(row, column), max(row, column)] -= change * factors[column] / 2
                matrix[row, row] = diagonal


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
    slacks, scratch = np.empty(size), np.empty(size)
    # Floats above 0 are ordered as their bits are, and only the maximum of integers vectorises.
    rough, gains = together.astype(np.float32), np.empty(size, np.float32)
    bits = gains.view(np.int32)
    for i in range(size):
        row, own, others = together[i], together[i, i], rough[i].copy()
        others[i] = -np.inf
        for j in range(size):
            most = np.int32(0)
            if row[j] > 0.1 * own and j != i:
                other = rough[j]
                for h in range(size):
                    gains[h] = others[h] - other[h]
                gains[j] = 0.0
                for h in range(size):
                    most = max(most, bits[h])
            bits[0] = most
            slacks[j] = scratch[j] = own - row[j] - gains[0]
        threshold, limit = min(partition_smallest(scratch, size, min(per_row, size)), -1e-5 * abs(own)), count + per_row
        for j in range(size):
            if slacks[j] <= threshold and j != i and count < limit:
                gain, third = 0.0, -1
                for h in range(size):
                    if row[h] - together[j, h] > gain and h != i and h != j:
                        gain, third = row[h] - together[j, h], h
                pair = (j, third) if third < 0 or j < third else (third, j)
                cuts[count, 0], cuts[count, 1], cuts[count, 2] = i, pair[0], pair[1]
                count += 1
    return cuts[:count]
