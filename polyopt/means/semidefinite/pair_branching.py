"""Branch and bound on the semidefinite bound: two points either share a cluster or do not.

`MeansPlan` runs it in many dimensions, and `blocks` runs it on each block.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.paired_points import PairedPoints
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.engine.tree import Child, Visit, explore
from polyopt.means import lloyd
from polyopt.means.limits import MeansLimits
from polyopt.means.search import Search
from polyopt.means.semidefinite.cuts import Loads
from polyopt.means.semidefinite.leaving import Leaving
from polyopt.means.semidefinite.relaxation import Grouping, Iterate, Relaxation, matrix_of
from polyopt.proofs import MatrixMultipliers, PairDecision

_STEPS_PER_CHECK = 25


def _eigen_seconds(size: int) -> float:
    """About how long the eigenvectors of a matrix take. No clock can interrupt that."""
    return (size / 1_700) ** 3


def has_time_for(size: int, state: SearchState, limits: MeansLimits) -> bool:
    """Whether the bound on so many points is likely to beat that of blocks."""
    needed = limits.semidefinite_effort * _eigen_seconds(size)
    return size <= limits.semidefinite_points and (needed <= state.clock.remaining or size <= limits.starting_block)


def why_not_by_pairs(size: int, limits: MeansLimits, ignored: str) -> str:
    """A note for the result, where blocks have taken the place of this bound."""
    note = f" It ignores {ignored}." * bool(ignored)
    if size > limits.semidefinite_points:
        return f"This input is too large to branch on, so the bound stops here.{note}"
    limit = float(f"{3 * limits.semidefinite_effort * _eigen_seconds(size) + 1:.1g}")
    return (
        f"The bound is that of small blocks.{note} For a better one, set a time limit of about {limit:,.0f} s or more."
    )


class _Node(NamedTuple):
    """`start` belongs to the parent, whose groups have become `renumbered`. The `kept` points are no outliers."""

    groups: Array
    apart: Array
    start: Iterate
    kept: tuple[int, ...] = ()
    renumbered: Array | None = None
    masses: Array | None = None


class PairBranching:
    """Proves the state of `search`. Without `paired`, it knows no rules but the sizes."""

    def __init__(self, search: Search, paired: PairedPoints | None = None) -> None:
        self._search, self._state, self._paired = search, search.state, paired or PairedPoints.of(search.points)
        self._points, self._outliers, self._visits = self._paired.points, self._paired.outliers, 0
        self._loads = Loads(self._paired.amounts, self._paired.least, self._paired.most)

    def run(self, checks: float = np.inf) -> None:
        """With a finite number of `checks`, only the root is bounded."""
        groups, self._checks = self._paired.groups, checks
        if not self._paired.is_relaxation:
            return
        apart = np.zeros((groups.max() + 1,) * 2, np.bool_)
        apart[tuple(groups[self._paired.apart].T)] = True
        np.fill_diagonal(apart, False)  # such a group is left out in every answer, which the bound need not know
        root = _Node(groups, apart | apart.T, Iterate(self._incumbent_matrix(groups), np.zeros(apart.shape)))
        explore(self._state, root, self._visit, (lambda: self._visits > 0) if checks < np.inf else None)

    def _incumbent_matrix(self, groups: Array) -> Array:
        labels = np.empty(groups.max() + 1, np.int64)
        labels[groups] = self._state.answer[self._paired.rows]
        return matrix_of(labels, np.bincount(groups, self._points.weights))

    def _visit(self, node: _Node) -> Visit:
        points, state = self._points, self._state
        self._visits += 1
        loads, counts = self._loads.by_groups(node.groups), 1.0 * np.bincount(node.groups)
        is_heavy = (loads.amounts > loads.most[:, None]).any() or counts.max() > points.upper.max()
        if is_heavy and not self._outliers:
            return Visit(np.inf)
        if len(node.apart) == points.k:
            return Visit(self._offer_groups(node.groups))
        start = (
            node.start
            if node.renumbered is None or node.masses is None
            else node.start.merged(node.renumbered, node.masses)
        )
        counts[node.groups[list(node.kept)]] = self._outliers + 1
        grouping = Grouping(node.groups, node.apart, loads, Leaving(counts, self._outliers))
        relaxation = Relaxation(points, grouping, state.cost, start)
        bound, proof = self._converge(relaxation, node.groups)
        is_late = state.clock.remaining < 2 * _eigen_seconds(len(node.apart))
        children = [] if bound >= state.cutoff or is_late else self._branch(node, relaxation)
        return Visit(bound, proof, children, size=8 * node.apart.size + 32 * len(start.cuts))

    def _converge(self, relaxation: Relaxation, groups: Array) -> tuple[float, list[MatrixMultipliers]]:
        state, clock = self._state, self._state.clock
        history, restarted, needed = [-np.inf], 0, _eigen_seconds(len(relaxation.masses))
        proof: list[MatrixMultipliers] = []
        while history[-1] < state.cutoff and len(history) <= self._checks:
            for step in range(1, _STEPS_PER_CHECK + 1):
                residuals = relaxation.step(exactly=step == _STEPS_PER_CHECK)
                if clock.expired or (step == _STEPS_PER_CHECK - 1 and clock.remaining < needed):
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
        shares = relaxation.together * relaxation.masses
        kept = shares.sum(axis=1).clip(1e-6) if self._outliers else np.ones(len(shares))
        denoised: Points = points.free(
            (shares @ relaxation.means / kept[:, None])[groups], points.weights * kept[groups]
        )
        centres = lloyd.lloyd(
            denoised, lloyd.plus_plus(denoised, search.rng, self._state.clock), self._state.clock
        ).centres
        search.descend(lloyd.in_order_of_size(search.points, centres))

    def _offer_groups(self, groups: Array) -> float:
        """The cost of exactly these clusters; inf if no matching with the size bounds exists."""
        points = self._points
        is_light = (self._loads.by_groups(groups).amounts < self._loads.least[:, None]).any()
        if is_light or not points.match_sizes(np.bincount(groups))[1]:
            return np.inf
        if self._paired.is_whole:
            self._search.offer(groups)
        else:
            self._search.descend(points.means(groups))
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
            Child(PairDecision(*pair, False), _Node(node.groups, parted, iterate, node.kept)),
            Child(
                PairDecision(*pair, True),
                _Node(renumbered[node.groups], joined, iterate, (*node.kept, pair[0]), renumbered, masses),
            ),
        ]
