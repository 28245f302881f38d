"""The set-partitioning bound with clusters that follow the rules, as a `PartitionBound` over the clients."""

from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.ruled_points import RuledPoints
from polyopt.engine.state import SearchState
from polyopt.means.partition.bound import Cell, PartitionBound
from polyopt.means.partition.pricing import Targets
from polyopt.means.ruled import pricing
from polyopt.means.ruled.rivals import Rivalry
from polyopt.proofs import UnderRules


class RuledBound(PartitionBound):
    """The state's answers have a label per point. The rows count at `row_prices`."""

    merges_repeats = False

    def __init__(self, ruled: RuledPoints, state: SearchState) -> None:
        super().__init__(ruled.points, state, outliers=ruled.outliers)
        self.ruled, limits = ruled, ruled.constraints.limits
        shared = self.points.columns, self.points.weights, limits.uses
        graph, self.firsts = (
            Rivalry.of(limits.rival_start, limits.rival),
            [kind.clusters[0] for kind in self.points.kinds],
        )
        bounds = (np.array([limits.lower[:, first], limits.upper[:, first]]) for first in self.firsts)
        self.rules = [pricing.Rules.of(*shared, each, graph) for each in bounds]
        self._units = np.empty(0)
        self.price_rows(np.zeros(ruled.constraints.n_rows))

    @property
    def is_exact(self) -> bool:
        """Whether every cluster that pricing finds follows all the rules."""
        constraints = self.ruled.constraints
        return len(constraints.uses) + bool(len(constraints.apart)) <= 1 and not constraints.n_rows

    def price_rows(self, prices: Array) -> None:
        priced, self.row_prices = self.ruled.with_row_prices(prices), prices.copy()
        self.extras, self.leaving, self.constant = priced.extras[self.firsts], priced.extras[-1], priced.constant

    def incumbent(self) -> Array:
        return self.state.answer[self.ruled.firsts]

    def in_axes(self, proof: Any) -> Any:
        return UnderRules(super().in_axes(proof), self.row_prices)

    def _descend(self, cell: Cell, multipliers: Array, centres: Array, steps: int, members: Array) -> Array:
        offers = multipliers - self.extras[cell.kind]
        return pricing.descend(self.rules[cell.kind], offers, centres, (cell.low, cell.high), steps, members)

    def _least_value(self, cell: Cell, multipliers: Array, targets: Targets, found: Array) -> tuple[float, int, int]:
        offers = multipliers - self.extras[cell.kind]
        before, box = offers.copy(), (cell.low, cell.high)
        outcome = pricing.least_value(self.rules[cell.kind], offers, self._units, box, targets, found)
        if len(self._units):
            multipliers -= before - offers
        return outcome

    def level(
        self, cell: Cell, multipliers: Array, units: Array, centres: Array, wanted: float, accuracy: float
    ) -> tuple[float, Array]:
        """`least_value`, after lowering `multipliers` in place so that it comes near `wanted`, from `centres` on."""
        offers = multipliers - self.extras[cell.kind]
        before, tolerance = offers.copy(), accuracy * self.state.cost / self.points.k
        pricing.level(self.rules[cell.kind], offers, units, centres.copy(), (cell.low, cell.high), wanted + tolerance)
        multipliers -= before - offers
        self._units = units
        outcome = self.least_value(cell, multipliers, wanted, accuracy)
        self._units = units[:0]
        return outcome
