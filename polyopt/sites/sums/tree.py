"""Branch and bound for sums over candidates. The plan for sums runs it, and k-center decides its covers with it.

Each node raises the Lagrangian bound by subgradient steps, fixes the sites that the bound decides, and branches on a
site or a region. Where the caller's `LpUse` says so, LP duals supply the multipliers instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.engine.ascent import Dual, ascend, certify
from polyopt.engine.choice import CLOSED, FREE, OPEN, Choice, restrictions
from polyopt.engine.site_values import list_costs
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed
from polyopt.engine.tree import Child, Visit, explore
from polyopt.engine.volume import Pace
from polyopt.errors import SolverError
from polyopt.proofs import RegionDecision, SiteDecision, SiteMultipliers
from polyopt.sites.branching import Nearness, PseudoCosts, split_region
from polyopt.sites.sums.lp import RadiusProgram
from polyopt.sites.sums.search import SiteSearch

_COSTS_PER_CALL = 100_000_000  # between two looks at the clock
_LONG_LISTS, _ROUNDINGS = 300_000, 25  # with so many costs left, the root is rounded until so many tries in a row fail
_SHORT_ROWS, _FEW_COSTS = 80, 1_500_000  # an LP pays up to so many clients per open site, or so many costs left
_FIRST_LP_TRIAL = 30  # the node at which an LP is first compared with the steps; then at four times as many


class LpUse(NamedTuple):
    """LPs take over with this many open sites, or after this many nodes within this gap or without an answer.

    They are also tried now and then, once there has been a node for every `costs_per_node` listed costs.
    """

    open_sites: float
    nodes: float = math.inf
    gap: float = 0.0
    costs_per_node: float = 0.0


class _Node(NamedTuple):
    status: Array
    dual: Dual
    decisions: tuple[SiteDecision | RegionDecision, ...] = ()
    parent_bound: float = 0.0


@dataclass
class _Findings:
    """What is known of the node being visited."""

    status: Array
    dual: Dual
    regions: list[RegionDecision] = field(default_factory=list)
    bound: float = -math.inf
    discarded: float = math.inf
    evidence: list[SiteMultipliers] = field(default_factory=list)
    best: Array | None = None  # multipliers of `bound`, unless they are in `evidence` already
    opens: Array = field(default_factory=lambda: np.empty(0))
    flipped: Array = field(default_factory=lambda: np.empty(0))


class Head(NamedTuple):
    """What is known at the root beforehand: the sites' status, its evidence, and the bounds on the rest and the cut."""

    status: Array
    evidence: tuple[SiteMultipliers, ...] = ()
    bound: float = -math.inf
    discarded: float = math.inf


class Start(NamedTuple):
    """First multipliers, their natural units, and caps on them, which keep the cost lists short.

    Caps rise when they bind, unless they `are_final`.
    """

    multipliers: Array
    scales: Array
    caps: Array
    are_final: bool = False

    @classmethod
    def near(cls, search: SiteSearch, sites: Array) -> "Start":
        """An optimal multiplier usually lies between its client's two lowest costs in a good solution."""
        labels, first, second = search.two_cheapest(sites)
        # A huge stand-in for a forbidden pair must not set the scale: no cluster needs to offer so much.
        total = first.sum() + search.siting.opening[sites].sum()
        second = np.minimum(second, first + 10 * (total or np.inf) / np.bincount(labels)[labels])
        usual = float(np.median(second[second > 0])) if second.any() else 1.0
        scales = np.maximum(second, 0.1 * usual)
        caps = np.full(len(first), np.inf) if search.siting.sized else 1.05 * scales
        if search.siting.is_indexed and not search.siting.sized:  # a light client would list far too many sites
            caps = 1.05 * np.maximum(second, scales * search.siting.lightness)
        return cls(first + 0.2 * (second - first), scales, caps)


class LocationTree:
    """Proves `state` for the problem of `search`, which also turns sets of sites into incumbents.

    With `nearness` it also branches on regions, and with `lp` it may solve LPs, unless there are size bounds.
    """

    def __init__(
        self,
        search: SiteSearch,
        state: SearchState,
        start: Start,
        nearness: Nearness | None = None,
        lp: LpUse | None = None,
        head: Head | None = None,
    ) -> None:
        self._search, self._state, self._siting = search, state, search.siting
        self._head = head or Head(np.where(self._siting.movable(self._siting.all_sites), FREE, OPEN).astype(np.int8))
        self._alive, self._may_widen = np.flatnonzero(self._head.status != CLOSED), not start.are_final
        self._first_target = float(start.scales.sum())
        self._scales, self._caps = start.scales / start.scales.max(), start.caps
        self.root = Dual(start.multipliers.copy(), np.zeros(len(start.caps)), np.zeros(self._siting.n_sites))
        self._program: RadiusProgram | None = None
        self._lp = lp if is_allowed("LP") and not self._siting.sized else None
        self._nearness, self._may_round = nearness, is_allowed("rounding")
        self.visits, self._next_trial = 0, _FIRST_LP_TRIAL
        self._may_fix, self._pseudo_costs = True, PseudoCosts(self._siting.n_sites)

    def run(
        self, should_pause: Callable[[], bool] | None = None, after_root: Callable[[Dual], None] | None = None
    ) -> None:
        """`after_root` may raise the bound in another way, whose record stays unless the tree gets further."""
        state, rival = self._state, (-math.inf, None)

        def visit(node: _Node) -> Visit:
            nonlocal rival
            found = self._visit(node)
            if after_root is not None and found.children and not node.decisions:
                before = state.bound
                after_root(self.root)
                rival = (state.bound, state.certificate) if state.bound > before else rival
            return found

        if not state.finished and self._list_costs():
            explore(state, _Node(self._head.status, self.root), visit, should_pause)
            state.certificate = rival[1] if state.bound == rival[0] else state.certificate

    def estimate(self) -> Array:
        """Good multipliers, from the root's ascent alone."""
        if self._list_costs():
            self._ascend_at_root(_Findings(self._head.status.copy(), self.root))
        return self.root.multipliers

    def ascend_briefly(self, step: float) -> float:
        """Improve `root` a little and round it, but fix no site. Returns the step factor to go on with."""
        found, self._may_widen = _Findings(self._head.status, self.root), False
        if self._list_costs():
            self._may_fix = False
            for memory in (0.2, 0.1, 0.05):
                step = self._ascend(found, step, memory, 30)
            if not self._state.clock.expired:
                self._search_from(found, thorough=True)
        return max(step, 0.005)

    def _list_costs(self) -> bool:
        lists = list_costs(self._siting, self._alive, self._caps, lambda: self._state.clock.expired)
        if lists is not None:
            self._lists = lists
        return lists is not None

    def _visit(self, node: _Node) -> Visit:
        self.visits += 1
        regions = [decision for decision in node.decisions if isinstance(decision, RegionDecision)]
        found = _Findings(node.status.copy(), node.dual.copy() if node.decisions else node.dual, regions)
        if not node.decisions:
            _, evidence, found.bound, found.discarded = self._head
            found.evidence = list(evidence)
            self._bound_root(found)
        else:
            self._bound_node(found)
            if isinstance(last := node.decisions[-1], SiteDecision):
                rise = min(found.bound, self._state.cost) - node.parent_bound
                self._pseudo_costs.note(last.site, last.is_open, node.dual.share[last.site], rise)
        if not self._pruned(found) and self._decided(found.status):
            self._bound_leaf(found)
        children = [] if self._pruned(found) or not (found.status == FREE).any() else self._branch(found, node)
        if found.best is not None:
            found.evidence.append(SiteMultipliers(found.best))
        size = 8 * (2 * self._siting.n_clients + self._siting.n_sites)
        return Visit(found.bound, found.evidence, children, found.discarded, size)

    def _pruned(self, found: _Findings) -> bool:
        return found.bound >= self._state.cutoff

    def _settled(self, found: _Findings) -> bool:
        return self._pruned(found) or self._state.clock.expired or self._decided(found.status)

    def _decided(self, status: Array) -> bool:
        """Whether at most one set of open sites is left."""
        n_open, n_closed = int(np.count_nonzero(status == OPEN)), int(np.count_nonzero(status == CLOSED))
        return n_open >= self._siting.most or len(status) - n_closed <= max(self._siting.fewest, n_open)

    def _bound_root(self, found: _Findings) -> None:
        self._ascend_at_root(found)
        if self._n_listed(found.status) > _LONG_LISTS:
            self._round_at_random(found)
        if not self._settled(found) and self._wants_program():
            self._solve_program(found)
            if not self._settled(found) and len(found.opens):
                self._search_from(found, thorough=True)
                self._certify(found)
        self._alive = np.flatnonzero(found.status != CLOSED)

    def _n_listed(self, status: Array) -> int:
        return int((self._lists.stop - self._lists.start) @ (status != CLOSED))

    @property
    def _n_alive_costs(self) -> int:
        return int((self._lists.stop - self._lists.start)[self._alive].sum())

    def _round_at_random(self, found: _Findings) -> None:
        """Nodes will be slow, and a better answer rules out more sites. Crossover keeps the best of each rounding."""
        rng, quiet = np.random.default_rng(0), 0
        while quiet < _ROUNDINGS and self._may_round and not self._settled(found):
            before = self._state.cost
            self._search_from(found, True, rng.exponential(size=len(found.status)) ** -0.7)
            quiet = 0 if self._state.cost < before else quiet + 1
            if not quiet:
                self._certify(found)

    def _ascend_at_root(self, found: _Findings) -> None:
        state, step, memory, stalls = self._state, 0.05, 0.3, 0
        for _ in range(200):
            before = found.bound
            step = self._ascend(found, step, memory, 50)
            if not self._settled(found):
                self._search_from(found, thorough=True)
                self._certify(found)
            self._alive = np.flatnonzero(found.status != CLOSED)
            progress = (found.bound - before) / max(state.cutoff - found.bound, 1e-300)
            if progress < 0.1:
                memory = max(memory * 0.7, 0.01)
            stalls = stalls + 1 if progress < 0.02 else 0
            if stalls >= 3 or self._settled(found):
                break

    def _bound_node(self, found: _Findings) -> None:
        if self._decided(found.status):
            return
        if self._wants_program():
            self._solve_program(found)
        if not len(found.opens):
            step = 0.15
            found.dual.direction[:] = 0.0
            for round_ in range(30):
                before = found.bound
                step = self._ascend(found, step, 0.2, 30)
                slow = found.bound - before <= 0.3 * (self._state.cutoff - found.bound)
                if self._settled(found) or (slow and (round_ >= 2 or self._state.answer is not None)):
                    break
            if not self._settled(found) and self.visits >= self._next_trial:
                self._try_program(found)
        if not self._settled(found):
            self._search_from(found, thorough=self._program is not None or self.visits % 4 == 0)

    def _try_program(self, found: _Findings) -> None:
        """Steps can stall far from the LP's bound, as on widely different costs. If so, LPs take over."""
        self._next_trial, before = 4 * self.visits, found.bound
        if (
            self._program is None
            and self._lp is not None
            and self._n_alive_costs < self._lp.costs_per_node * self.visits
        ):
            self._solve_program(found)
            if found.bound - before < 0.5 * (self._state.cutoff - min(before, self._state.bound)):
                self._program = None

    def _wants_program(self) -> bool:
        """An LP pays where its rows are short (many open sites), or where only the last digits are missing."""
        lp, state = self._lp, self._state
        if lp is None:
            return False
        is_stuck = self.visits > lp.nodes and (state.answer is None or state.bound > (1 - lp.gap) * state.cost)
        is_short = self._siting.n_clients <= _SHORT_ROWS * self.root.share.sum() or self._n_alive_costs <= _FEW_COSTS
        has_many_sites = self.root.share.sum() >= lp.open_sites and (is_short or not lp.open_sites)
        return self._program is not None or is_stuck or has_many_sites

    def _ascend(self, found: _Findings, step: float, memory: float, iterations: int) -> float:
        state, siting, lists = self._state, self._siting, self._lists
        n_listed = self._n_listed(found.status) + 10 * siting.n_clients
        batch = max(3, _COSTS_PER_CALL // (n_listed * (8 if siting.sized else 1)))
        target = state.cost
        if state.answer is None:  # the cost may be a distant ceiling
            target = min(target, 2 * max(found.bound, 0.0) + self._first_target)
        choice = self._choice(found)
        for done in range(0, iterations, batch):
            pace = Pace(float(target), float(state.cutoff), step, memory, min(batch, iterations - done))
            step = ascend(lists, choice, found.dual, self._scales, pace)
            if state.clock.expired:
                break
        self._certify(found)
        if not self._pruned(found):
            self._widen_caps(found.dual)
        return step

    def _widen_caps(self, dual: Dual) -> bool:
        """Raise the caps that hold multipliers back, and those about to."""
        if not self._may_widen or not ((dual.multipliers >= self._caps) & (self._caps > 0)).any():
            return False
        near = dual.multipliers >= 0.9 * self._caps
        caps, self._caps = self._caps, np.where(near, 1.3 * self._caps, self._caps)
        if not self._list_costs():
            self._caps = caps
            return False
        if self._program is not None:
            self._program.set_caps(self._caps)
        return True

    def _choice(self, found: _Findings) -> Choice:
        return restrictions(found.status, found.regions, self._siting.fewest, self._siting.most)

    def _certify(self, found: _Findings) -> None:
        """Take the bound of the present multipliers, and fix the sites that it decides."""
        cutoff, multipliers = self._state.cutoff, found.dual.multipliers
        bound, found.opens, found.flipped = certify(self._lists, self._choice(found), multipliers)
        if bound > found.bound:
            found.bound, found.best = bound, multipliers.copy()
        if self.visits == 1:
            self._state.raise_bound(min(found.bound, found.discarded), None)
        decided = np.flatnonzero(found.flipped >= cutoff)
        if bound < cutoff and len(decided) and self._may_fix:
            opened, closed = decided[found.opens[decided]], decided[~found.opens[decided]]
            found.status[opened], found.status[closed] = OPEN, CLOSED
            found.discarded = min(found.discarded, float(found.flipped[decided].min()))
            found.evidence.append(SiteMultipliers(multipliers.copy(), closed, opened))
            found.best = None if bound >= found.bound else found.best

    def _solve_program(self, found: _Findings) -> None:
        state, siting = self._state, self._siting
        try:
            if self._program is None:
                self._program = RadiusProgram(siting, self._lists, self._alive, self.root, self._caps, state.clock)
            while self._program.solve(found.status, found.regions, found.dual, state.cutoff):
                self._certify(found)
                if self._pruned(found) or not self._widen_caps(found.dual):
                    break
        except SolverError:  # subgradient steps and branching finish the proof alone
            self._program = self._lp = None

    def _search_from(self, found: _Findings, thorough: bool, noise: Array | float = 1.0) -> None:
        """Round the averaged openings to an incumbent, and improve it among the sites still in play."""
        if not self._may_round:
            return
        siting, status = self._siting, found.status
        share = np.where(status == FREE, found.dual.share, 2.0 * status)
        count = min(max(round(float(np.clip(share, 0, 1).sum())), siting.fewest), siting.most)
        sites = np.argsort(-np.where(status == FREE, share * noise, 1e300 * status), kind="stable")[:count]
        if not thorough:
            self._search.offer(sites, self._state)
            return
        order = np.lexsort((np.where(status == CLOSED, np.inf, found.flipped), -np.maximum(share, 0.01)))
        candidates = order[: 3 * count + 30]
        self._search.offer_improved(sites, self._state, candidates)

    def _bound_leaf(self, found: _Findings) -> None:
        siting, status = self._siting, found.status
        n_open = np.count_nonzero(status == OPEN)
        sites = np.flatnonzero(status == OPEN if n_open >= siting.most else status != CLOSED)
        if not siting.fewest <= len(sites) <= siting.most:
            found.bound, found.best = math.inf, np.zeros(siting.n_clients)
            return
        self._search.offer(sites, self._state)
        status[:] = CLOSED
        status[sites] = OPEN
        if self._pruned(found):
            return
        multipliers = self._search.exact_multipliers(sites)
        lists = list_costs(siting, sites, None if siting.sized else multipliers)
        assert lists is not None
        bound = certify(lists, self._choice(found), multipliers)[0]
        if bound > found.bound:
            found.bound, found.best = bound, multipliers

    def _branch(self, found: _Findings, node: _Node) -> list[Child]:
        status, share = found.status, found.dual.share
        decisions: Sequence[SiteDecision | RegionDecision] = []
        if self._nearness is not None:
            decisions = split_region(self._nearness, status, share, found.regions)
        if not decisions:
            site = self._pseudo_costs.best_site(status, share)
            decisions = [SiteDecision(site, False), SiteDecision(site, True)]
        children = []
        for decision in decisions:
            child = status.copy()
            if isinstance(decision, SiteDecision):
                child[decision.site] = OPEN if decision.is_open else CLOSED
            elif decision.most == 0:
                child[decision.sites[status[decision.sites] == FREE]] = CLOSED
            children.append(Child(decision, _Node(child, found.dual, (*node.decisions, decision), found.bound)))
        return children
