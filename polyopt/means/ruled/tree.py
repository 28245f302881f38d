"""Branch and bound on boxes of centres, with multipliers from ascents on a pool. `RuledMeans` runs it.

Between ascents the pool follows the best sets' means, and takes in the centres that exact pricing has found. A node's
bound is far cheaper than by column generation, but does not reach the last digits. The rows' prices are the root's.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.euclidean import euclidean
from polyopt.engine.choice import FREE, Choice, restrictions
from polyopt.engine.tree import Child, Visit, explore
from polyopt.formulations.highs import Program, Solver
from polyopt.means.partition.bound import Cell
from polyopt.means.partition.branching import gathered, holding, open_cells, split_cell
from polyopt.means.ruled.ascent import Pool, PoolAscent
from polyopt.means.ruled.bound import RuledBound
from polyopt.means.ruled.search import RuledSearch
from polyopt.means.ruled.start import first_multipliers
from polyopt.proofs import BoxDecision, CentreMultipliers, RegionDecision, Tree

_CENTRES_PER_CLUSTER, _CENTRES_PER_CELL = 12, 4
_ROOT_PATIENCE, _NODE_PATIENCE = 0.02, 0.1  # a node ends once a few pools close less than this share of its gap
_ACCURACY = 0.05  # of the gap, for exact pricing
_ROUNDED_GAP, _ROUNDING_SHARE = 0.01, 0.3  # above this gap, the root is rounded in this share of the time at most
_FIRST_DUE = 10  # ascents before the root is first priced exactly
_RESUMING_GAIN = 0.3  # of the gap
_NOISE = 0.01  # in the averaged counts of centres; a twentieth of a far cluster can make most of the gap


class _Node(NamedTuple):
    """`boxes` starts with one per kind that holds all its centres."""

    cells: list[Cell]
    boxes: list[BoxDecision]
    position: Array
    pool: Pool
    retries: int = 0


class PoolTree:
    """After `bound_root`, `multipliers` holds its best ones, and `scales` their natural units."""

    def __init__(self, bound: RuledBound, search: RuledSearch) -> None:
        self._bound, self._search, self._state, self._visits = bound, search, bound.state, 0
        prices, row_prices = search.prices()
        bound.price_rows(row_prices)
        self.multipliers, self.scales = first_multipliers(bound, prices)
        self._ascent, centres = PoolAscent(bound, self.scales), bound.incumbent_centres()
        position = np.append(self.multipliers, row_prices)
        position = np.pad(position, (0, len(self._ascent.direction) - len(position)))
        kinds = np.concatenate([np.full(count, kind) for kind, count in enumerate(bound.counts)])
        centres = np.concatenate([centres[kind.clusters] for kind in bound.points.kinds])
        boxes = [BoxDecision(*cell, count, count) for cell, count in zip(bound.whole, bound.counts.tolist())]
        self._root_rows = bound.row_prices
        self._root = _Node(bound.whole, boxes, position, self._pool(centres, kinds))
        self._first, self._may_be_empty = Visit(0.0), not bound.ruled.constraints.lower.any()

    def bound_root(self) -> None:
        """A better answer makes the ascent finer, so the root goes on while its roundings gain much."""
        state, before = self._state, np.inf
        while not state.finished and state.cost < before - _RESUMING_GAIN * (state.cost - state.bound):
            self._root, before = self._settle(self._root, _ROOT_PATIENCE, is_root=True)[1], state.cost
            self._round(self._root.pool)

    def _round(self, pool: Pool) -> None:
        """Descend from centres drawn by their shares. Named clusters are slow to find those places otherwise."""
        state, quiet, pool = self._state, 0, pool.at(pool.shares > 1e-4)
        clock, patience = state.clock.within(_ROUNDING_SHARE * state.clock.remaining), 2 + len(self._bound.counts) // 3
        while (
            quiet < patience and state.bound < (1 - _ROUNDED_GAP) * state.cost and not (clock.expired or state.closed)
        ):
            before, draws = state.cost, self._search.rng.exponential(size=len(pool.shares))
            self._search.descend(gathered(self._bound, pool.kinds, pool.centres, pool.shares * draws))
            quiet = 0 if state.cost < before else quiet + 1

    def run(self) -> None:
        before = self._state.bound
        if self._first.evidence:
            self._bound.price_rows(self._root_rows)
            explore(self._state, None, self._visit)
        if self._state.bound > before:
            self._state.certificate = self._bound.in_axes(self._state.certificate)

    def _visit(self, node: _Node | None) -> Visit:
        self._visits += 1
        found, node = (
            (self._first, self._root) if node is None else self._settle(node, _NODE_PATIENCE / 4**node.retries)
        )
        if found.bound >= self._state.cutoff:
            return found
        used = node.pool.at(node.pool.shares > 1e-4)
        if self._visits % 4 == 1:
            self._search.descend(gathered(self._bound, used.kinds, used.centres, used.shares))
        cells, sides = split_cell(node.cells, used.kinds, used.centres, used.shares, self._bound.points.k, _NOISE)
        children = [Child(box, node._replace(cells=cells, boxes=[*node.boxes, box], retries=0)) for box in sides]
        if not children and node.retries < 6:
            children = [Child(None, node._replace(retries=node.retries + 1))]
        return Visit(found.bound, found.evidence, children, size=8 * len(node.position))

    def _settle(self, node: _Node, patience: float, is_root: bool = False) -> tuple[Visit, _Node]:
        """Ascend until the pool's value has levelled off and exact pricing nearly agrees with it."""
        state, ascent, cells = self._state, self._ascent, open_cells(node.cells, node.boxes)
        position, pool, best, history = node.position.copy(), node.pool, Visit(-np.inf), [-np.inf] * 3
        missed, due = pool.at(np.empty(0, np.int64)), float(_FIRST_DUE * is_root)
        if self._box_prices(node.boxes, [inside for _, inside in cells], np.zeros(len(cells)), np.inf) is None:
            return self._without_solution(node), node
        ascent.direction[:], ascent.memory, ascent.step = 0.0, 0.2 if is_root else 0.1, max(ascent.step, 0.02)
        while not state.clock.expired:
            pool, missed = (
                self._renewed(pool, missed, cells, ascent.split(position)[0]),
                missed.at(np.empty(0, np.int64)),
            )
            history.append(value := ascent.ascend(position, pool, self._choice(node.boxes, pool), not is_root))
            ascent.memory, left = (
                max(0.93 * ascent.memory, 0.02),
                max(state.cutoff - value, 0.3 * (state.cutoff - state.bound)),
            )
            if is_root:
                self._bound.price_rows(ascent.split(position)[1])
            span = 2 + len(history) // 4
            is_level = len(history) > 5 and abs(max(history[-2:]) - max(history[-span - 1 : -2])) < patience * left
            is_closing = min(history[-2:]) >= state.cutoff
            is_long = len(history) > 20 / patience
            if is_long or (len(history) >= due and (is_level or is_closing or is_root)):
                if is_root and len(self._bound.counts) > 1 and len(history) > _FIRST_DUE:
                    self._round(pool)
                found, missed = self._certify(node.boxes, cells, position, pool, left, is_root)
                best, due = found if found.bound > best.bound else best, (2 if is_root else 1.4) * len(history)
                is_tight = value - best.bound < (3 * patience + len(history) / 200) * left
                if best.bound >= state.cutoff or (is_level and is_tight) or is_long:
                    break
        return best, node._replace(position=position, pool=pool)

    def _pool(self, centres: Array, kinds: Array) -> Pool:
        prices = np.zeros((len(centres), len(self._bound.ruled.constraints.uses)))
        return Pool(np.ascontiguousarray(centres), kinds, prices, np.zeros(len(centres)))

    def _choice(self, boxes: list[BoxDecision], pool: Pool) -> Choice:
        inside, k = np.tile(holding(boxes, pool.kinds, pool.centres), (2, 1)), self._bound.points.k
        regions = [RegionDecision(np.flatnonzero(column), box.fewest, box.most) for column, box in zip(inside.T, boxes)]
        return restrictions(np.full(len(inside), FREE, np.int8), regions[::-1], k, k)

    def _renewed(self, pool: Pool, missed: Pool, cells: list[tuple[Cell, Array]], multipliers: Array) -> Pool:
        """In each cell, the centres in use and the best that descents reach."""
        bound, rng, parts = self._bound, self._search.rng, []
        for cell, _ in cells:
            held, found = (each.at(holding([cell], each.kinds, each.centres)[:, 0]) for each in (pool, missed))
            order, count = np.argsort(-held.shares, kind="stable"), bound.counts[cell.kind]
            size = (
                int(_CENTRES_PER_CLUSTER * max(held.shares.sum(), len(cells) == len(bound.counts) and count))
                + _CENTRES_PER_CELL
            )
            used = order[: min(np.count_nonzero(held.shares > 0.005), size // 2)]
            rows = bound.points.rows[rng.integers(bound.points.n, size=size // 8 + 1)]
            starts = np.concatenate(
                [held.centres[used], found.centres, rows, held.centres[rng.permutation(order)[: size // 3]]]
            )
            moved = bound.descend(cell, multipliers, starts, 2)
            best = np.unique(moved.values, return_index=True)[1][: size // 2]
            spare = order[len(used) :][np.argsort(rng.random(len(order) - len(used)))][
                : max(size - len(used) - len(best), 0)
            ]
            # A cell can take all the clusters of its kind, so that the boxes' counts can always be met.
            best = np.resize(best, max(len(best), (count + 1) // 2 - len(used) - len(spare)))
            new = self._pool(moved.centres[best], np.full(len(best), cell.kind))
            new.prices[:] = (
                held.prices[np.square(new.centres[:, None] - held.centres).sum(axis=2).argmin(axis=1)]
                if len(order)
                else 0
            )
            kept, gone = (
                Pool(*map(np.concatenate, zip(held.at(used), held.at(spare), new))),
                held.at(np.setdiff1d(order, [*used, *spare])),
            )
            np.add.at(kept.shares, euclidean(gone.centres, kept.centres).argmin(axis=1), gone.shares)
            parts.append(kept)
        return Pool(*map(np.concatenate, zip(*parts)))

    def _box_prices(self, boxes: list[BoxDecision], insides: Any, values: Array, copies: float) -> Array | None:
        """The duals of the cheapest choice of places within the boxes' counts; None if there is none."""
        matrix, none = sparse.csr_array(1.0 * np.reshape(insides, (-1, len(boxes))).T), np.zeros(len(values))
        fewest, most = np.array([(box.fewest, box.most) for box in boxes], np.float64).T
        costs = np.clip(values, -1e6 * self._state.cost, 1e3 * self._state.cost)
        solution = Solver(
            Program(costs, none, none + copies, none > 0, matrix, fewest, most), Clock(), self._state.cost
        ).solve()
        return solution.row_duals if solution.outcome == "optimal" else None

    def _without_solution(self, node: _Node) -> Visit:
        """The boxes' counts contradict each other, which the averages' noise can bring about. Prices show it."""
        cells, boxes = open_cells(node.cells, node.boxes), node.boxes
        inside = 1.0 * np.reshape([each for _, each in cells], (-1, len(boxes))).T
        matrix = sparse.csr_array(np.hstack([inside, np.eye(len(boxes)), -np.eye(len(boxes))]))
        costs = np.append(np.zeros(len(cells)), np.ones(2 * len(boxes)))
        sides = np.array([(box.fewest, box.most) for box in boxes], np.float64).T
        duals = (
            Solver(Program(costs, 0 * costs, costs + np.inf, costs < 0, matrix, sides[0], sides[1]), Clock(), 1.0)
            .solve()
            .row_duals
        )
        shortage = np.minimum(duals * sides[0], duals * sides[1]).sum() - self._bound.points.k * (duals @ inside).max(
            initial=0.0
        )
        if not shortage > 0.25:
            return Visit(-np.inf)
        floor = min(self._bound.extras.clip(max=0).sum(axis=1).min() * self._bound.points.k + self._bound.constant, 0.0)
        prices = duals * 4 * (self._state.cost - floor - self._bound.leaving.clip(max=0).sum())
        return Visit(np.inf, [CentreMultipliers(np.zeros(self._bound.points.n), prices)])

    def _certify(
        self,
        boxes: list[BoxDecision],
        cells: list[tuple[Cell, Array]],
        position: Array,
        pool: Pool,
        left: float,
        is_root: bool,
    ) -> tuple[Visit, Pool]:
        """The bound by exact pricing, and the centres that it found."""
        bound, state, (multipliers, row_prices) = self._bound, self._state, self._ascent.split(position)
        places = [pool.at(holding([cell], pool.kinds, pool.centres)[:, 0]).centres for cell, _ in cells]
        values = [bound.descend(cell, multipliers, some, 0).values for (cell, _), some in zip(cells, places)]
        insides, kinds, floors, missed = [each for _, each in cells], np.array([cell.kind for cell, _ in cells]), [], []
        # Where the pool's clusters would be worth the same, were the few cheapest to give way.
        prices = self._box_prices(boxes, np.repeat(insides, list(map(len, places)), axis=0), np.concatenate(values), 2)
        assert prices is not None
        for (cell, inside), some, worth in zip(cells, places, values):
            wanted = min(prices[inside].sum(), 0.0) if self._may_be_empty else prices[inside].sum()
            low = some[np.argsort(worth)[: np.count_nonzero(worth < wanted)]]
            floor, centres = bound.level(cell, multipliers, self.scales, low, wanted, _ACCURACY * left / state.cost)
            floors.append(floor)
            missed.append(self._pool(centres := centres[:: 1 + len(centres) // 40], np.full(len(centres), cell.kind)))
        prices = self._box_prices(boxes, insides, np.array(floors), np.inf)
        assert prices is not None
        reduced = floors - np.array([prices[inside].sum() for _, inside in cells])
        by_boxes = [min(price * box.fewest, price * box.most) for price, box in zip(prices, boxes)]
        by_kinds = [count * reduced[kinds == kind].min() for kind, count in enumerate(bound.counts)]
        value, evidence = (
            bound.total(multipliers, np.array(by_boxes + by_kinds)),
            CentreMultipliers(multipliers, prices),
        )
        if is_root:
            state.raise_bound(value, bound.in_axes(Tree.unbranched(evidence)))
            if value > self._first.bound:
                self._first, self.multipliers, self._root_rows = (
                    Visit(value, [evidence]),
                    multipliers,
                    row_prices.copy(),
                )
        return Visit(value, [evidence]), Pool(*map(np.concatenate, zip(*missed)))
