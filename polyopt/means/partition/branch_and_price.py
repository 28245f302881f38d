"""Column generation for the set-partitioning bound, branching on how many centres lie in a box.

The boxes form a k-d tree per kind of cluster. Pricing stays the same in each of its cells, with the
centre clipped to the cell, which branching on pairs of points would not allow. `MeansPlan` runs it in few dimensions.
"""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.engine.tree import Child, Visit, explore
from polyopt.errors import SolverError
from polyopt.means.partition.bound import Cell, Columns, PartitionBound
from polyopt.means.partition.branching import gathered, open_cells, split_cell
from polyopt.means.partition.master import Master, MasterSolution
from polyopt.means.search import Search
from polyopt.proofs import BoxDecision, CentreMultipliers

_SMOOTHING = 0.65  # the weight of the best duals so far against the master's


class _Node(NamedTuple):
    """`boxes` starts with one per kind that holds all its centres. `reach` is in units of the scales."""

    cells: list[Cell]
    boxes: list[BoxDecision]
    multipliers: Array
    box_prices: Array
    reach: float


class BranchAndPrice:
    def __init__(self, bound: PartitionBound, search: Search, scales: Array) -> None:
        self._bound, self._search, self._scales, self._state = bound, search, scales, bound.state
        self._master = Master(bound.points, bound.state.cost, bound.state.clock, bound.merges_repeats)
        self._incumbent: Array | None = None
        self._branchings = 0
        self._missed = bound.points.rows[:0]  # centres that only exact pricing found

    def run(self, multipliers: Array, reach: float, known: Iterable[Columns] = ()) -> None:
        bound, state = self._bound, self._state
        boxes = [BoxDecision(*cell, count, count) for cell, count in zip(bound.whole, bound.counts.tolist())]
        self._master.restrict(boxes)
        prices = np.empty(len(boxes))
        for cell in bound.whole:
            found = bound.descend(cell, multipliers, bound.incumbent_centres())
            prices[cell.kind] = found.values.min()
            same_kind = [found, *(columns for columns in known if columns.kind == cell.kind)]
            centres, members = (
                np.concatenate([getattr(c, name) for c in same_kind]) for name in ("centres", "members")
            )
            self._add(cell.kind, centres, members)
        before = state.bound
        explore(state, _Node(bound.whole, boxes, multipliers, prices, reach), self._visit)
        if state.bound > before:
            state.certificate = bound.in_axes(state.certificate)

    def _add(self, kind: int, centres: Array, members: Array) -> None:
        distinct = list({row.tobytes(): index for index, row in enumerate(np.packbits(members, axis=1))}.values())
        centres, members = centres[distinct], members[distinct]
        costs = ((self._bound.points.costs(centres) + self._bound.extras[kind]) * members).sum(axis=1)
        useful = costs < 2 * self._state.cost
        self._master.add(Columns(kind, centres[useful], members[useful], costs[useful]), costs[useful])

    def _add_incumbent(self) -> None:
        if self._incumbent is not self._state.answer:
            self._incumbent, centres = self._state.answer, self._bound.incumbent_centres()
            for index, kind in enumerate(self._bound.points.kinds):
                self._add(index, centres[kind.clusters], self._bound.incumbent() == kind.clusters[:, None])

    def _visit(self, node: _Node) -> Visit:
        """Generate columns, pricing between the master's duals and the best ones so far, which `node` holds."""
        state, master = self._state, self._master
        master.restrict(node.boxes)
        cells = open_cells(node.cells, node.boxes)
        if len({cell.kind for cell, _ in cells}) < len(self._bound.whole):
            return Visit(np.inf, [CentreMultipliers(node.multipliers, 0 * node.box_prices)])
        best, smoothing = -np.inf, _SMOOTHING
        evidence: list[CentreMultipliers] = []
        for round_ in count(1):
            self._add_incumbent()
            master.confine(node.multipliers, node.reach * self._scales)
            try:
                solution = None if state.clock.expired else master.solve()
            except SolverError as error:  # the answer and the bound so far still hold
                state.note = f"A part of the tree keeps its bound, since its LP failed. {error}"
                return Visit(best, evidence)
            if solution is None:
                return Visit(best, evidence, [Child(None, node)])
            trial = node._replace(
                multipliers=smoothing * node.multipliers + (1 - smoothing) * solution.multipliers,
                box_prices=smoothing * node.box_prices + (1 - smoothing) * solution.box_prices,
            )
            value, added = self._price(trial, cells, solution, best)
            if value > best:
                best, node, evidence = value, trial, [CentreMultipliers(trial.multipliers, trial.box_prices)]
                if len(node.boxes) == len(self._bound.whole):
                    state.raise_bound(best, None)
            if solution.cost < state.cutoff and (round_ % 10 == 0 or not solution.uses_artificials):
                self._search.descend(gathered(self._bound, solution.kinds, solution.centres, solution.shares))
            settled, left = not added and smoothing == 0, solution.cost - best
            if best >= state.cutoff:
                return Visit(best, evidence, size=8 * len(node.multipliers))
            if not solution.uses_artificials and (settled or left < 0.3 * (state.cutoff - solution.cost)):
                break
            if solution.uses_artificials and (settled or left < 0.2 * (state.cutoff - best)):
                if node.reach > 1e6:
                    break
                node = node._replace(reach=2 * node.reach)
            smoothing = _SMOOTHING if added else 0.0
        assert solution is not None
        self._branchings += 1
        if self._branchings in (16, 128):
            self._search.persevere(self._branchings // 32 + 1)
        return Visit(best, evidence, self._branch(node, solution), size=8 * len(node.multipliers))

    def _price(
        self, node: _Node, cells: list[tuple[Cell, Array]], solution: MasterSolution, best: float
    ) -> tuple[float, int]:
        """The bound under the node's duals, if it may beat `best`; and how many clusters the master gained."""
        bound, state, points = self._bound, self._state, self._bound.points
        multipliers, prices = node.multipliers, node.box_prices
        fresh = points.rows[self._search.rng.integers(points.n, size=2 * points.k)]
        starts = np.concatenate(
            [solution.centres[np.argsort(-solution.shares)[: 8 * points.k + 20]], fresh, self._missed]
        )
        least, found = np.full(len(bound.whole), np.inf), []
        for cell, inside in cells:
            near = starts[((cell.low <= starts) & (starts <= cell.high)).all(axis=1)]
            first = bound.descend(cell, multipliers, np.concatenate([near, [(cell.low + cell.high) / 2]]), 0)
            columns = first.joined(bound.descend(cell, multipliers, first.centres, 3))
            least[cell.kind] = min(least[cell.kind], columns.values.min() - prices[inside].sum())
            found.append((columns, inside))
        added = self._add_improving(found, multipliers, solution)
        by_boxes = [min(price * box.fewest, price * box.most) for price, box in zip(prices, node.boxes)]
        hope = multipliers.sum() + sum(by_boxes) + bound.counts @ least
        if added and hope <= best:
            return -np.inf, added
        accuracy = 0.05 * min(solution.cost - hope, abs(state.cutoff - hope)) / state.cost if added else 0.0
        floors, found = least.copy(), []
        for cell, inside in cells:
            price = prices[inside].sum()
            floor, better = bound.least_value(cell, multipliers, least[cell.kind] + price, accuracy, wanted=price)
            floors[cell.kind] = min(floors[cell.kind], floor - price)
            if len(better):
                columns = bound.descend(cell, multipliers, better, 1)
                least[cell.kind] = min(least[cell.kind], columns.values.min() - price)
                self._missed = np.concatenate([columns.centres[np.argsort(columns.values)[:2]], self._missed])[
                    : 4 * points.k
                ]
                found.append((columns, inside))
        added += self._add_improving(found, multipliers, solution)
        return bound.total(multipliers, np.concatenate([by_boxes, bound.counts * floors])), added

    def _add_improving(self, found: list[tuple[Columns, Array]], multipliers: Array, solution: MasterSolution) -> int:
        """Give the master the clusters that would improve `solution`, and count them."""
        state, k, added = self._state, self._bound.points.k, 0
        for kind in {columns.kind for columns, _ in found}:
            parts = [(columns, inside) for columns, inside in found if columns.kind == kind]
            columns = Columns(kind, *(np.concatenate(arrays) for arrays in zip(*(part[1:] for part, _ in parts))))
            prices = np.concatenate(
                [np.full(len(part.values), solution.box_prices[inside].sum()) for part, inside in parts]
            )
            costs = columns.values + columns.members @ multipliers
            reduced = costs - columns.members @ solution.multipliers - prices
            useful = np.flatnonzero(reduced < -0.01 * state.tolerance * state.cost / k)
            useful = useful[np.unique(reduced[useful], return_index=True)[1]][: 5 * k + 20]
            if len(useful):
                self._master.add(columns.subset(useful), costs[useful])
                added += len(useful)
        return added

    def _branch(self, node: _Node, solution: MasterSolution) -> list[Child]:
        if solution.uses_artificials:
            return []
        cells, sides = split_cell(node.cells, solution.kinds, solution.centres, solution.shares, self._bound.points.k)
        prices, reach = np.append(node.box_prices, 0.0), min(node.reach, 0.02)
        return [Child(box, _Node(cells, [*node.boxes, box], node.multipliers, prices, reach)) for box in sides]
