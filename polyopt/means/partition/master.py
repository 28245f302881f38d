"""The restricted master problem of `branch_and_price`: an LP over the clusters generated so far, solved by HiGHS.

It only proposes multipliers and fractional solutions. Artificial columns keep its duals near the best ones so far.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.points import Points
from polyopt.errors import SolverError
from polyopt.formulations.highs import Solver
from polyopt.formulations.partitioning import cluster_columns, partitioning_master
from polyopt.means.partition.bound import Columns
from polyopt.means.partition.branching import holding
from polyopt.proofs import BoxDecision

_PRIMAL_SIMPLEX, _DUAL_SIMPLEX = 4, 1


class MasterSolution(NamedTuple):
    """An LP solution. If it `uses_artificials`, it misses a row, and `cost` is no upper bound on the LP."""

    cost: float
    uses_artificials: bool
    multipliers: Array
    box_prices: Array
    kinds: Array
    centres: Array
    shares: Array


class Master:
    """One LP serves the whole tree: the rows of other nodes' boxes are freed, which keeps the basis."""

    def __init__(self, points: Points, typical_cost: float, clock: Clock, merges_repeats: bool) -> None:
        # Equal points share a row, or every way of exchanging them would need its own column.
        alike = np.column_stack([points.rows, points.weights]) if merges_repeats else np.arange(points.n)[:, None]
        _, self._row_of, self._copies = np.unique(alike, axis=0, return_inverse=True, return_counts=True)
        self._n, self._penalty, n_axes = len(self._copies), 2 * typical_cost, points.rows.shape[1]
        self._solver = Solver(partitioning_master(self._copies).program(), clock, typical_cost, presolve="off")
        self._boxes: list[BoxDecision] = []
        self._active: list[int] = []
        self._simplex = _DUAL_SIMPLEX
        # Per column after the first 2n. Kind −1 marks one that lets a box's count be missed.
        self._kinds, self._centres, self._idle = np.empty(0, np.int64), np.empty((0, n_axes)), np.empty(0, np.int64)

    def confine(self, multipliers: Array, reach: Array) -> None:
        """Keep the duals within `reach` of `multipliers`."""
        elastic = 2 * self._n + np.flatnonzero(self._kinds < 0)
        penalty = np.full(len(elastic), self._penalty + 2 * (np.abs(multipliers) + reach).sum())  # keeps the LP bounded
        multipliers, reach = (np.bincount(self._row_of, values) / self._copies for values in (multipliers, reach))
        costs = np.concatenate([multipliers + reach, reach - multipliers, penalty])
        self._solver.set_costs(np.append(np.arange(2 * self._n), elastic), costs)

    def restrict(self, boxes: Sequence[BoxDecision]) -> None:
        if len(self._boxes) > 40 + len(boxes):
            self._solver.delete_rows(self._n + np.arange(len(self._boxes)))
            self._delete(self._kinds < 0)
            self._boxes = []
        for box in boxes:
            if box not in self._boxes:
                row = np.concatenate([np.zeros(2 * self._n), holding([box], self._kinds, self._centres)[:, 0]])
                self._solver.add_rows(sparse.csr_array([row]), np.zeros(1), np.zeros(1))
                self._boxes.append(box)
                height = self._n + len(self._boxes)
                elastic = sparse.csc_array(([1.0, -1.0], ([height - 1] * 2, [0, 1])), shape=(height, 2))
                self._append(np.full(2, self._penalty), elastic, -1, np.zeros((2, self._centres.shape[1])))
        bounds = [(box.fewest, box.most) if box in boxes else (-np.inf, np.inf) for box in self._boxes]
        self._solver.set_row_bounds(self._n + np.arange(len(bounds)), *np.transpose(bounds))
        self._active, self._simplex = [self._boxes.index(box) for box in boxes], _DUAL_SIMPLEX

    def add(self, columns: Columns, costs: Array) -> None:
        in_boxes = holding(self._boxes, columns.kind, columns.centres)
        self._append(costs, cluster_columns(columns.members, self._row_of, in_boxes), columns.kind, columns.centres)

    def solve(self) -> MasterSolution | None:
        """None if time ran out. Raises SolverError if HiGHS cannot solve it."""
        if (clusters := np.flatnonzero(self._kinds >= 0)).size > 4 * self._n + 200:
            self._delete((self._kinds >= 0) & (self._idle > max(np.median(self._idle[clusters]), 2)))
        self._solver.set_options(simplex_strategy=self._simplex)
        solution, self._simplex = self._solver.solve(), _PRIMAL_SIMPLEX
        if solution.outcome == "stopped":
            return None
        if solution.outcome != "optimal":
            raise SolverError(f"HiGHS calls an LP {solution.outcome} that is not.")
        shares, duals = solution.values[2 * self._n :], solution.row_duals
        self._idle = np.where(solution.reduced_costs[2 * self._n :] <= 1e-9 * self._penalty, 0, self._idle + 1)
        used = (shares > 1e-7) & (self._kinds >= 0)
        uses_artificials = bool(solution.values[: 2 * self._n].sum() + shares[self._kinds < 0].sum() > 1e-7)
        prices = duals[self._n :][self._active]
        return MasterSolution(
            solution.cost,
            uses_artificials,
            duals[self._row_of],
            prices,
            self._kinds[used],
            self._centres[used],
            shares[used],
        )

    def _append(self, costs: Array, matrix: sparse.csc_array, kind: int, centres: Array) -> None:
        self._solver.add_columns(costs, 0 * costs, np.full(len(costs), np.inf), matrix)
        self._kinds = np.append(self._kinds, [kind] * len(costs))
        self._centres = np.concatenate([self._centres, centres])
        self._idle = np.append(self._idle, [0] * len(costs))

    def _delete(self, gone: Array) -> None:
        self._solver.delete_columns(2 * self._n + np.flatnonzero(gone))
        self._kinds, self._centres, self._idle = self._kinds[~gone], self._centres[~gone], self._idle[~gone]
