"""Outliers in the semidefinite bound. Group i is left out to the degree o_i, and its row of Z shrinks with that:

    Σ_j w_j Y_ij = 1 − o_i,    0 ≤ o_i ≤ 1,    Σ_i count_i · o_i ≤ outliers.

With a multiplier λ_i on each row, the bound gains Σ λ_i less the most that any o takes back. `relaxation` calls this.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel


class Leaving(NamedTuple):
    """How much of the `most` points that can be left out each group would use up."""

    counts: Array
    most: int

    def taken_back(self, gains: Array) -> float:
        """The greatest Σ gain_i · o_i."""
        gains = np.maximum(gains, 0.0) * (self.counts <= self.most)
        order = np.argsort(-gains / self.counts)
        room = self.most - np.cumsum(self.counts[order]) + self.counts[order]
        return float(gains[order] @ np.clip(room / self.counts[order], 0.0, 1.0))

    def project(self, matrix: Array, roots: Array, savings: Array, prices: Array, shares: Array) -> None:
        """Move Z to the nearest matrix that keeps the rows, and update their `prices` and the o in `shares`.

        `savings` holds each group's own scatter, which it does not pay if it is left out.
        """
        masses, sums = roots**2, matrix @ roots
        # The step is (change · s' + s · change') / 2. Its part along s depends only on the weight left out.
        missing = roots - sums - roots * (masses @ (1 - shares) - roots @ sums) / (2 * masses.sum())
        slopes = 2 * masses / masses.sum()
        gains = (roots * prices + savings + slopes * missing / roots) * (self.counts <= self.most)
        shares[:] = np.clip(gains / slopes, 0.0, 1.0)
        if shares @ self.counts > self.most:
            shares[:] = capped_shares(gains / slopes, self.counts / slopes, self.counts, float(self.most))
        change = 2 * (missing - roots * shares) / masses.sum()
        prices += change
        matrix += np.outer(change / 2, roots) + np.outer(roots, change / 2)


@kernel
def capped_shares(values: Array, rates: Array, counts: Array, total: float) -> Array:
    """The numbers values − shift · rates, clipped to [0, 1], at the shift where counts · numbers is `total`."""
    low, high, shares = np.inf, -np.inf, np.empty(len(values))
    for index in range(len(values)):
        low, high = min(low, (values[index] - 1) / rates[index]), max(high, values[index] / rates[index])
    for _ in range(60):
        shift, reached = (low + high) / 2, 0.0
        for index in range(len(values)):
            shares[index] = min(max(values[index] - shift * rates[index], 0.0), 1.0)
            reached += counts[index] * shares[index]
        low, high = (shift, high) if reached > total else (low, shift)
    return shares
