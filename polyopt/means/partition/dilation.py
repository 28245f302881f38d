"""Raising the set-partitioning bound by Shor's r-algorithm, which suits few, large clusters.

Plain subgradient steps stall on this dual. The r-algorithm shrinks the space along the difference of
successive subgradients, and so learns its narrow valleys (Shor, "Minimization Methods for
Non-Differentiable Functions"). Most steps price only a pool of centres that follow the local optima.
`MeansPlan` runs it before `branch_and_price`, and for the bound with outliers.
"""

from collections import deque

import numpy as np
from scipy.linalg.blas import dsymv, dsyr

from polyopt._runtime.kernels import Array
from polyopt.means.partition.bound import Columns, PartitionBound

_DILATION = 3.0
_STEPS_PER_PROOF = 15


class Dilation:
    """`multipliers` holds the best ones found, and `recent` the clusters that the last steps met."""

    def __init__(self, bound: PartitionBound, multipliers: Array, scales: Array, rng: np.random.Generator) -> None:
        self._bound, self._scales, self._rng = bound, scales, rng
        self.multipliers, self._best = multipliers, -np.inf
        self.recent: deque[Columns] = deque(maxlen=2 * bound.points.n)
        centres = bound.incumbent_centres()
        self._pools = [centres.copy() for _ in bound.whole]
        self._pool_size = 8 * bound.points.k + 20

    def run(self) -> None:
        """Step until the state is finished, or the bound has nearly stopped rising."""
        state, n = self._bound.state, self._bound.points.n
        metric = np.asfortranarray(np.diag(self._scales / self._scales.mean()))
        position, length = self.multipliers.copy(), 0.1 * self._scales.mean() * np.sqrt(n)
        value, slope = self._price(position, exactly=True)
        stretched, history, window = dsymv(1.0, metric, slope), [], 150 + 2 * n // 5
        for step in range(1, 1000 * window):
            if state.finished or not (norm := slope @ stretched) > 0:
                return
            direction, previous = stretched / np.sqrt(norm), slope
            for trial in range(1, 100):
                position = position + length * direction
                value, slope = self._price(position, exactly=False)
                if slope @ direction <= 0 or value >= state.cutoff:
                    break
                length *= 1.2 if trial % 3 == 0 else 1.0
            length *= 0.95 if trial == 1 else 1.0
            if step % _STEPS_PER_PROOF == 0 or value >= state.cutoff:
                value, slope = self._price(position, exactly=True)
            following = dsymv(1.0, metric, slope)
            change = following - stretched
            if (size := (slope - previous) @ change) > 0:
                factor = (1 / _DILATION**2 - 1) / size
                metric = dsyr(factor, change, a=metric, overwrite_a=True)
                following += factor * (change @ slope) * change
            stretched = following
            history.append(self._best)
            if step > 2 * window and self._best - history[-window] < 0.15 * (state.cutoff - self._best):
                return

    def _price(self, multipliers: Array, exactly: bool) -> tuple[float, Array]:
        """The bound's value and a subgradient, from the pools or, `exactly`, from all centres."""
        bound = self._bound
        found = [bound.descend(cell, multipliers, self._pools[cell.kind], 1) for cell in bound.whole]
        if exactly:
            accuracy = 0.03 * (1 - max(self._best, 0.0) / bound.state.cost)
            least = np.array([columns.values.min() for columns in found])
            accuracy *= multipliers @ bound.counted(multipliers) + bound.counts @ least < bound.state.cutoff
            proven, better = bound.certify(multipliers, least, accuracy)
            if proven > self._best:
                self._best, self.multipliers = proven, multipliers
            found = [self._renewed(columns, centres, multipliers) for columns, centres in zip(found, better)]
        slope = bound.counted(multipliers)
        value = float(multipliers @ slope)
        for columns, count in zip(found, bound.counts):
            cheapest = columns.values.argmin()
            self._pools[columns.kind] = columns.centres
            self.recent.append(columns.subset(np.array([cheapest])))
            value, slope = value + count * columns.values[cheapest], slope - count * columns.members[cheapest]
        return value, slope

    def _renewed(self, pool: Columns, better: Array, multipliers: Array) -> Columns:
        """The best distinct local optima from the pool, from `better`, and from random points."""
        bound = self._bound
        fresh = bound.points.rows[self._rng.integers(bound.points.n, size=bound.points.k)]
        starts = np.concatenate([better, pool.centres, fresh, bound.incumbent_centres()])
        columns = bound.descend(bound.whole[pool.kind], multipliers, starts, 2)
        return columns.subset(np.unique(columns.values, return_index=True)[1][: self._pool_size])
