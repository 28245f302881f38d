"""Column generation for the set-partitioning bound, branching on how many centres lie in a box.

The boxes form a k-d tree per kind of cluster. Pricing stays the same in each of its cells, with the
centre clipped to the cell, which branching on pairs of points would not allow. `MeansPlan` runs it in few dimensions.
"""

from collections.abc import Iterable
from itertools import count, product
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.engine.tree import Child, Visit, explore
from polyopt.errors import SolverError
from polyopt.means.partition.bound import Cell, Columns, PartitionBound
from polyopt.means.partition.master import Master, MasterSolution, holding
from polyopt.means.search import MeansSearch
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
    def __init__(self, bound: PartitionBound, search: MeansSearch, scales: Array) -> None:
        self._bound, self._search, self._scales, self._state = bound, search, scales, bound.state
        self._master = Master(bound.points, bound.state.cost, bound.state.clock)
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
        costs = (self._bound.points.costs(centres) * members).sum(axis=1)
        useful = costs < 2 * self._state.cost
        self._master.add(Columns(kind, centres[useful], members[useful], costs[useful]), costs[useful])

    def _add_incumbent(self) -> None:
        if self._incumbent is not self._state.answer:
            self._incumbent, centres = self._state.answer, self._bound.incumbent_centres()
            for index, kind in enumerate(self._bound.points.kinds):
                self._add(index, centres[kind.clusters], self._state.answer == kind.clusters[:, None])

    def _visit(self, node: _Node) -> Visit:
        """Generate columns, pricing between the master's duals and the best ones so far, which `node` holds."""
        state, master = self._state, self._master
        master.restrict(node.boxes)
        cells = _open_cells(node)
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
                self._round(solution)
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

    def _round(self, solution: MasterSolution) -> None:
        """Gather each kind's fractional centres into whole ones, and descend from there."""
        points, centres = self._bound.points, self._bound.incumbent_centres()
        for index, kind in enumerate(points.kinds):
            of_kind = solution.kinds == index
            places, shares = solution.centres[of_kind], solution.shares[of_kind].copy()
            for cluster in kind.clusters[: len(places)]:
                centres[cluster] = places[np.argmax(shares)]
                nearest_first = np.argsort(np.square(places - centres[cluster]).sum(axis=1))
                shares[nearest_first] = np.clip(np.cumsum(shares[nearest_first]) - 1, 0, shares[nearest_first])
        self._search.descend(np.ascontiguousarray(centres @ self._bound.axes.T))

    def _branch(self, node: _Node, solution: MasterSolution) -> list[Child]:
        """Cut a cell where centres must move farthest, in both children, to make one side's count whole."""
        best_score, best = 0.0, None
        for cell in node.cells:
            inside = holding([cell], solution.kinds, solution.centres)[:, 0]
            centres, shares = solution.centres[inside], solution.shares[inside]
            if best is None and abs(shares.sum() - round(shares.sum())) > 1e-6:
                best = cell, [cell], cell, shares.sum()
            for axis, sign in product(range(len(cell.low) if len(shares) > 1 else 0), (1, -1)):
                score, cut, below = _best_cut(sign * centres[:, axis], shares)
                if score > best_score:
                    along = np.arange(len(cell.low)) == axis
                    halves = [
                        cell._replace(high=np.where(along, sign * cut, cell.high)),
                        cell._replace(low=np.where(along, sign * cut, cell.low)),
                    ]
                    best_score, best = score, (cell, halves, halves[sign < 0], below)
        if best is None or solution.uses_artificials:
            return []
        cell, halves, counted, below = best
        cells = [other for other in node.cells if other is not cell] + halves
        sides = BoxDecision(*counted, 0, int(below)), BoxDecision(*counted, int(below) + 1, self._bound.points.k)
        prices, reach = np.append(node.box_prices, 0.0), min(node.reach, 0.02)
        return [Child(box, _Node(cells, [*node.boxes, box], node.multipliers, prices, reach)) for box in sides]


def _best_cut(places: Array, shares: Array) -> tuple[float, float, float]:
    """The score and place of the best cut between centres on a line, and the count below it."""
    order = np.argsort(places)
    places, after = places[order], np.cumsum(shares[order])
    before, counts, cuts = np.append(0.0, after[:-1]), after[:-1, None], (places[:-1] + places[1:])[:, None] / 2
    away = np.abs(places - cuts)
    leaving = np.maximum(np.minimum(after, counts) - np.maximum(before, np.floor(counts)), 0)
    entering = np.maximum(np.minimum(after, np.ceil(counts)) - np.maximum(before, counts), 0)
    scores = np.sqrt((leaving * away).sum(axis=1)) * np.sqrt((entering * away).sum(axis=1))
    scores *= (np.abs(counts - np.round(counts))[:, 0] > 1e-6) & (places[:-1] < cuts[:, 0]) & (cuts[:, 0] < places[1:])
    at = np.argmax(scores)
    return scores[at], cuts[at, 0], counts[at, 0]


def _open_cells(node: _Node) -> list[tuple[Cell, Array]]:
    """The cells that may hold a centre, each with the boxes that it lies in."""
    barred = np.array([box.most == 0 for box in node.boxes])
    cells = [(cell, holding(node.boxes, cell.kind, cell.low[None])[0]) for cell in node.cells]
    return [(cell, inside) for cell, inside in cells if not barred[inside].any()]
