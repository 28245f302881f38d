"""Branch and bound on the semidefinite bound: two points either share a cluster or do not.

`MeansPlan` runs it in many dimensions, and `blocks` runs it on each block.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.points import Points
from polyopt.core.shapes import Shapes, loosest_loads
from polyopt.engine.tree import Child, Visit, explore
from polyopt.means import lloyd
from polyopt.means.search import Search
from polyopt.means.semidefinite.cuts import Loads
from polyopt.means.semidefinite.relaxation import Iterate, Relaxation, matrix_of
from polyopt.proofs import MatrixMultipliers, PairDecision

_STEPS_PER_CHECK = 25


class _Node(NamedTuple):
    """`start` belongs to the parent, whose groups have become `renumbered`."""

    groups: Array
    apart: Array
    start: Iterate
    renumbered: Array | None = None
    masses: Array | None = None


class PairBranching:
    """Proves the state of `search`, whose points all have positive weight.

    Of `shapes`, it takes the pairs and loads.
    """

    def __init__(self, search: Search, shapes: Shapes | None = None) -> None:
        self._search, self._points, self._state, self._shapes = search, search.points, search.state, shapes
        self._visits, self._loads = 0, Loads.none(search.points.n)
        if shapes is not None and shapes.loads:
            self._loads = Loads(*loosest_loads(shapes))

    def run(self, checks: float = np.inf) -> None:
        """With a finite number of `checks`, only the root is bounded."""
        shapes, self._checks = self._shapes, checks
        groups = np.arange(self._points.n) if shapes is None else shapes.groups
        apart = np.zeros((groups.max() + 1,) * 2, np.bool_)
        if shapes is not None:
            apart[tuple(groups[shapes.apart].T)] = True
        root = _Node(groups, apart | apart.T, Iterate(self._incumbent_matrix(groups), np.zeros(apart.shape)))
        explore(self._state, root, self._visit, (lambda: self._visits > 0) if checks < np.inf else None)

    def _incumbent_matrix(self, groups: Array) -> Array:
        labels = np.empty(groups.max() + 1, np.int64)
        labels[groups] = self._state.answer
        return matrix_of(labels, np.bincount(groups, self._points.weights))

    def _visit(self, node: _Node) -> Visit:
        points, state = self._points, self._state
        self._visits += 1
        is_heavy = (self._loads.by_groups(node.groups).amounts > self._loads.most[:, None]).any()
        if is_heavy or np.bincount(node.groups).max() > points.upper.max():
            return Visit(np.inf)
        if len(node.apart) == points.k:
            return Visit(self._offer_groups(node.groups))
        start = (
            node.start
            if node.renumbered is None or node.masses is None
            else node.start.merged(node.renumbered, node.masses)
        )
        relaxation = Relaxation(points, node.groups, node.apart, self._loads, state.cost, start)
        bound, proof = self._converge(relaxation, node.groups)
        children = [] if bound >= state.cutoff else self._branch(node, relaxation)
        return Visit(bound, proof, children, size=8 * node.apart.size + 32 * len(start.cuts))

    def _converge(self, relaxation: Relaxation, groups: Array) -> tuple[float, list[MatrixMultipliers]]:
        state, clock = self._state, self._state.clock
        history, restarted = [-np.inf], 0
        proof: list[MatrixMultipliers] = []
        while history[-1] < state.cutoff and len(history) <= self._checks:
            for step in range(1, _STEPS_PER_CHECK + 1):
                residuals = relaxation.step(exactly=step == _STEPS_PER_CHECK)
                if clock.expired:
                    return history[-1], proof
            if (bound := relaxation.bound()) > history[-1]:
                proof = [relaxation.proof()]
                if self._visits == 1:
                    state.raise_bound(bound, None)
            history.append(max(bound, history[-1]))
            left, checks = state.cutoff - history[-1], len(history) - 1
            if left <= 0:
                break
            if checks % 8 == 2:
                self._round(relaxation, groups)
            slow = checks > 8 and history[-1] - history[-9] < 0.15 * left
            if slow and (relaxation.estimate < state.cutoff - 0.3 * left or checks > 200):
                break
            if self._visits == 1 and relaxation.estimate >= state.cutoff and checks >= 3 * restarted + 4:
                relaxation.restart_at(self._incumbent_matrix(groups))
                restarted = checks
            relaxation.rebalance(*residuals)
            relaxation.renew_cuts()
        return history[-1], proof

    def _round(self, relaxation: Relaxation, groups: Array) -> None:
        """Each row of Y averages its own cluster, so centres are seeded among those averages."""
        points, search = self._points, self._search
        averages = (relaxation.together * relaxation.masses) @ relaxation.means
        denoised: Points = points.free(averages[groups], points.weights)
        centres = lloyd.lloyd(
            denoised, lloyd.plus_plus(denoised, search.rng, self._state.clock), self._state.clock
        ).centres
        search.descend(lloyd.in_order_of_size(points, centres))

    def _offer_groups(self, groups: Array) -> float:
        """The cost of exactly these clusters; inf if no matching with the size bounds exists."""
        points = self._points
        is_light = (self._loads.by_groups(groups).amounts < self._loads.least[:, None]).any()
        if is_light or not points.match_sizes(np.bincount(groups))[1]:
            return np.inf
        self._search.offer(groups)
        return points.for_the_data(points.cost(groups) * (1 - 1e-12))

    def _branch(self, node: _Node, relaxation: Relaxation) -> list[Child]:
        """Branch on the pair that is most clearly neither together nor apart."""
        iterate, masses = relaxation.iterate(), relaxation.masses
        together = iterate.together
        products = (together * masses) @ together
        unlike = products.diagonal()[:, None] + products.diagonal() - 2 * products
        doubt = np.minimum(together, unlike)
        doubt[node.apart | np.tri(len(masses), dtype=np.bool_)] = -np.inf
        if doubt.max() == -np.inf:  # more than k groups, all kept apart
            return []
        first, second = np.unravel_index(np.argmax(doubt), doubt.shape)
        renumbered = np.arange(len(masses)) - (np.arange(len(masses)) > second)
        renumbered[second] = first
        parted, joined = node.apart.copy(), np.zeros((len(masses) - 1,) * 2, np.bool_)
        parted[first, second] = parted[second, first] = True
        joined[tuple(renumbered[np.array(np.nonzero(node.apart))])] = True
        pair = int(np.argmax(node.groups == first)), int(np.argmax(node.groups == second))
        return [
            Child(PairDecision(*pair, False), _Node(node.groups, parted, iterate)),
            Child(PairDecision(*pair, True), _Node(renumbered[node.groups], joined, iterate, renumbered, masses)),
        ]
