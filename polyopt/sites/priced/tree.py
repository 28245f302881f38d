"""Branch and bound on the priced bound. `sites.priced.plan` runs it on the whole problem, and `parts` on pieces.

Each node raises the bound by an ascent, or by an LP where that stalls, and drops the sites and options that the bound
rules out. `steering` runs the ascents, `assistance` the LPs, and `branching` splits what is left.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.cuts import with_cuts
from polyopt.core.location import Options, Solution
from polyopt.engine import volume
from polyopt.engine.choice import FREE, OPEN
from polyopt.engine.tree import Child, Visit, explore
from polyopt.proofs import AssignmentDecision, CapacityCut, Cut, Priced, Prices, SiteDecision, Tree
from polyopt.sites.branching import Nearness
from polyopt.sites.priced.ascent import Dual
from polyopt.sites.priced.assistance import Assistance
from polyopt.sites.priced.branching import Brancher
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.endgame import Endgame
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import HELD_PAIRS, Blocks, Bound, held
from polyopt.sites.priced.pools import Pools
from polyopt.sites.priced.rounding import Rounding
from polyopt.sites.priced.separation import broken_cuts
from polyopt.sites.priced.sharpening import Sharpener
from polyopt.sites.priced.steering import MARGIN, STUCK, WIDE_MARGIN, Steering
from polyopt.sites.priced.values import selected

_MOST_OPTIONS = 40_000_000  # that the root leaves, at 12 bytes each
_NODE_PACE = volume.Pace(0, 0, step=0.2, memory=0.15, iterations=30)
_NODE_PATIENCE = 0.2  # a node's ascent goes on while each batch of steps closes this share of its gap
_LONG_PACE, _LONG_PATIENCE = volume.Pace(0, 0, step=0.1, memory=0.05, iterations=100), 0.05
_ROUNDING_PERIOD = 5  # nodes
_ROUNDING_WORK = 100  # per client and open site
_NODE_OPTIONS = 3_000_000  # read in one such ascent
_ENDGAME_SITES = 8  # with no more that are likely but not sure to open, those are decided before any assignment
_LARGE_CLUSTER = 60  # clients, from which the root does not wait for its ascents to stall
_LEAST_STEP = 1e-4
_REGROWTH = 4  # a node's first step is about this many times those that earlier nodes ended with


class _OutOfTimeError(Exception):
    """A pass over all options was given up. It has changed no bound."""


class _Node(NamedTuple):
    """The parent's findings, and the decision that is still to be applied. `kept` has a bit for each root option."""

    domain: Domain
    kept: Array
    dual: Dual
    decision: Any = None
    parent_bound: float = 0.0
    is_root: bool = False


class PricedTree:
    """Proves the state of `rounding`, from the multipliers of `dual`, which the root improves.

    With `nearness` it also branches on regions. `work` counts the options that ascents have read.
    """

    def __init__(self, rounding: Rounding, dual: Dual, nearness: Nearness | None, cuts: tuple[Cut, ...] = ()) -> None:
        self._location = location = with_cuts(rounding.location, cuts)
        self._state, self._rounding, self.dual, self.cuts = rounding.state, rounding, dual, cuts
        self._steering, self._nearness = Steering(location, self._state, dual), nearness
        self._brancher, self.assistance = Brancher(location, nearness), Assistance(location, self._steering, rounding)
        self._sharpener = Sharpener(location, self._steering, self._state)
        self._endgame = Endgame(location, rounding, self._steering)
        self._root: tuple[Bound, Dual] | None = None
        self._options: Options
        self._first_evidence: Prices
        self._discarded = math.inf
        self._averages: tuple[Options, Array] | None = None
        self.visits, self._root_work, self.effort, self._step = 0, 0.0, 10, _NODE_PACE.step
        self.between_nodes: Callable[[], None] = lambda: None
        self._blocks: Blocks = self._streamed
        if location.n_sites * location.n_clients <= HELD_PAIRS:
            self._blocks = held(Options.joined(list(location.options())))

    @property
    def work(self) -> float:
        return self._steering.work

    @property
    def root_prices(self) -> Prices | None:
        """Those of the best bound that `bound_root` has reached."""
        return None if self._root is None else self._root[0].record

    def bound_root(
        self, rounds: int, iterations: int, tolerance: float, should_pause: Callable[[], bool] = bool
    ) -> None:
        """Raise the bound on all options, until a round closes less than `tolerance` of the gap twice in a row."""
        found = Findings(Domain.whole(self._location), self.dual, self._blocks)
        with suppress(_OutOfTimeError):
            self._raise_root(found, rounds, iterations, tolerance, should_pause)
        self.dual = found.dual

    def _streamed(self, is_alive: Array) -> Iterator[Options]:
        for options in self._location.options(is_alive):
            if self._state.clock.expired:
                raise _OutOfTimeError
            yield options

    def bound_root_on_pools(self, clock: Clock) -> None:
        """The same for large clusters, from the state's answer."""
        found = Findings(Domain.whole(self._location), self.dual, self._blocks)
        with suppress(_OutOfTimeError):
            Pools(self._location, self._rounding, self._steering, self._sharpener, clock).raise_bound(
                found, self._keep_root
            )
        self.dual = found.dual

    def _keep_root(self, found: Findings, bound: Bound) -> None:
        if bound.value > found.bound:
            found.bound, self._root = bound.value, (bound, found.dual.copy())
            self._state.raise_bound(bound.value, Priced(Tree.unbranched(bound.record), self.cuts))

    def _raise_root(
        self, found: Findings, rounds: int, iterations: int, tolerance: float, should_pause: Callable[[], bool]
    ) -> None:
        state, steering, found.bound = (
            self._state,
            self._steering,
            -math.inf if self._root is None else self._root[0].value,
        )
        bound, step, memory, stalls = steering.derive(found), 0.1, 0.2, 0
        for round_ in range(rounds + 1):
            self._keep_root(found, bound)
            if state.finished or stalls >= 2 or round_ == rounds or should_pause():
                return
            before, capped = (
                found.bound,
                found.dual.multipliers[: len(steering.scales)] + steering.margin * steering.scales,
            )
            step = steering.ascend(found, bound, volume.Pace(0, 0, max(step, 0.01), memory, iterations))[0]
            capped_share = np.mean(found.dual.multipliers[: len(capped)] >= capped)
            is_capped, steering.margin = capped_share > 0.02, WIDE_MARGIN if capped_share > 0.2 else MARGIN
            self._averages = found.short, found.flow
            if not state.clock.expired:
                self._round(found, self.effort)
            steering.rescale(found.dual)
            bound = steering.derive(found)
            progress = (bound.value - before) / max(min(state.cutoff, steering.target(before)) - bound.value, 1e-300)
            memory = max(memory * 0.6, 0.02) if progress < 0.2 else memory
            stalls = stalls + 1 if progress < tolerance and not is_capped else 0
            is_crawling = round_ > 0 and self._location.n_clients >= _LARGE_CLUSTER * found.dual.share.sum()
            if (is_crawling or stalls >= 2) and self.assistance.is_enabled and 0 < bound.value < state.cutoff:
                bound, stalled = self._sharpener.sharpened(found, bound, 0.0), bound
                if bound.value - max(stalled.value, before) > tolerance * steering.gap(bound.value):
                    stalls, self._averages = 1 + found.is_sharp * is_crawling, (found.short, found.flow)
                    self._round(found, self.effort)

    def tightened(self) -> "PricedTree | None":
        """A new tree with the cuts that have a price, and those that the root breaks. None if it breaks none."""
        plain, (multipliers, prices, *_) = self._rounding.location, self.dual
        if self._averages is None or self._root is None:
            return None
        known = set(self.cuts)
        if not (
            new := [
                cut for cut in broken_cuts(plain, *self._averages, self.dual, self._root[0].if_open) if cut not in known
            ]
        ):
            return None
        own, by_cut = np.split(multipliers, [len(multipliers) - len(self.cuts)])
        kept = (by_cut > 0) | np.array([not isinstance(cut, CapacityCut) for cut in self.cuts], np.bool_)
        cuts = (*compress(self.cuts, kept), *new)
        multipliers = np.concatenate([own, by_cut[kept], np.zeros(len(new))])
        dual = Dual.at(plain, multipliers, prices.copy())._replace(
            share=self.dual.share.copy(), values=self.dual.values.copy()
        )
        tighter = PricedTree(self._rounding, dual, self._nearness, cuts)
        tighter.assistance.is_enabled, tighter.effort = self.assistance.is_enabled, self.effort
        return tighter

    def run(self, should_pause: Callable[[], bool] | None = None) -> None:
        """Branch, after `bound_root`, unless that leaves too many options to hold."""
        state, before = self._state, self._state.bound
        if self._root is None or state.finished:
            return
        (bound, dual), domain, self._steering.margin = self._root, Domain.whole(self._location), MARGIN
        try:
            marked, self._discarded = bound.fix(domain, state.cutoff, _MOST_OPTIONS)
        except _OutOfTimeError:
            return
        if not marked:
            return
        self._options = Options.joined([selected(*each) for each in marked])
        self._first_evidence, self._root, self._root_work = bound.record, None, self.work
        kept = np.packbits(np.ones(len(self._options.cost), np.bool_))
        explore(state, _Node(domain, kept, dual, None, bound.value, True), self._visit, should_pause)
        if state.bound > before and isinstance(state.certificate, Tree):
            state.certificate = Priced(state.certificate, self.cuts)

    def _pace(self, options: Options) -> volume.Pace:
        """Without knapsacks, steps cost little beside the node, and more of them give clearer averages to branch on."""
        if not self._rounding.swaps_well or len(self._location.constraints.uses):
            return _NODE_PACE._replace(step=self._step)
        length = np.clip(_NODE_OPTIONS / (len(options.cost) + 1), _NODE_PACE.iterations, 5 * _NODE_PACE.iterations)
        memory = _NODE_PACE.memory * (_NODE_PACE.iterations / length) ** 0.7
        return _NODE_PACE._replace(step=self._step, memory=float(memory), iterations=int(length))

    def _round(self, found: Findings, effort: int) -> None:
        self._steering.work += _ROUNDING_WORK * self._location.n_clients * found.dual.share.sum()
        self._rounding.round(found.short, found.flow, found.dual, found.domain, effort)

    def _visit(self, node: _Node) -> Visit:
        self.visits += 1
        self.between_nodes()
        state, domain = self._state, node.domain.copy()
        kept = np.unpackbits(node.kept, count=len(self._options.cost)).view(np.bool_)
        found = Findings(domain, node.dual.copy(), self._blocks)
        found.dual.direction[:] = 0.0
        if node.is_root:
            found.evidence, found.discarded, found.bound = [self._first_evidence], self._discarded, node.parent_bound
        domain.decide(node.decision, self._options, kept)
        children = self._settle(found, kept, node)
        if isinstance(last := node.decision, SiteDecision):
            rise = min(found.bound, state.cost) - node.parent_bound
            self._brancher.pseudo_costs.note(last.site, last.is_open, node.dual.share[last.site], rise)
        size = 8 * sum(array.size for array in node.dual) + len(node.kept)
        return Visit(found.bound, found.evidence, children, found.discarded, size)

    def _exhausts(self, found: Findings, options: Options) -> bool:
        """The search shrinks steeply with the gap, so a long ascent goes first unless that is small enough."""
        found.blocks = held(options)
        bound = self._steering.derive(found)
        if bound.value < self._state.cutoff and not self._endgame.is_within_reach(bound.value):
            self._steering.ascend(found, bound, _LONG_PACE, _LONG_PATIENCE)
            bound = self._steering.derive(found)
        record = bound.record if bound.value >= self._state.cutoff else self._endgame.exhaust(bound, found.domain)
        if record is None:
            return False
        found.evidence.append(record)
        found.bound = max(bound.value, self._state.cutoff)
        return True

    def _settle(self, found: Findings, kept: Array, node: _Node) -> list[Child]:
        """Bound the node and narrow `kept`. Returns its children, unless it is closed."""
        state, constraints = self._state, self._location.constraints
        if not found.domain.propagate(constraints, self._options, kept):
            found.bound = math.inf
            return []
        options, undecided = selected(self._options, kept), found.domain.undecided
        found.blocks = held(options)
        best = bound = self._steering.derive(found)
        for _ in range(4):
            if best.value >= state.cutoff or state.clock.expired:
                break
            step, hoped = self._steering.ascend(found, bound, self._pace(bound.short), _NODE_PATIENCE)
            # Where even the shortest steps fail, it is not for their length.
            self._step = min(
                math.sqrt(self._step * _REGROWTH * (step if step > _LEAST_STEP else _NODE_PACE.step)), _NODE_PACE.step
            )
            bound = self._steering.derive(found)
            best = bound if bound.value > best.value else best
            if min(hoped, state.cutoff) - bound.value <= 0.1 * (state.cutoff - bound.value):
                break
        if best.value < state.cutoff and found.short is not None and self.assistance.is_enabled:
            best = self._sharpener.sharpened(found, best, best.value - node.parent_bound)
        if best.value < state.cutoff and found.short is not None:
            best = self.assistance.bound_by_lp(found, options, best, (self.work - self._root_work) / self.visits)
        if (found.domain.forced >= 0).all():
            sites = np.flatnonzero(
                (found.domain.status == OPEN) | (found.dual.share > 0.5) & (found.domain.status == FREE)
            )
            self._rounding.offer(Solution(sites, found.domain.forced.copy(), found.domain.low))
        if best.value < state.cutoff and found.short is not None:
            is_integral = (found.flow * (1 - found.flow)).max(initial=0.0) < 0.1
            is_integral |= found.is_sharp and (found.dual.share * (1 - found.dual.share)).max() < 0.05
            if is_integral or self.visits % _ROUNDING_PERIOD == 1 or state.answer is None:
                self._round(found, self.effort)
            self.assistance.propose(found, options, self._options)
        found.bound = max(found.bound, best.value)
        found.evidence.append(best.record)
        if found.bound >= state.cutoff:
            return []
        ((_, survivors),), least = best.fix(found.domain, state.cutoff)
        kept[kept], found.discarded = survivors, min(found.discarded, least)
        if not found.domain.propagate(constraints, self._options, kept):
            found.bound = math.inf
            return []
        if self._endgame.is_due(found.domain, best.value) and self._exhausts(found, selected(self._options, kept)):
            return []
        is_stuck = found.bound - node.parent_bound < STUCK * (state.cutoff - found.bound)
        is_stuck &= isinstance(node.decision, AssignmentDecision | SiteDecision)
        likely = int(np.count_nonzero(found.dual.share[found.domain.status == FREE] > 0.5))
        is_stuck |= likely <= _ENDGAME_SITES and self._endgame.is_near(found.bound)
        decisions: list[Any] = [None]
        if found.short is not None:
            decisions = self._brancher.decisions(found, selected(self._options, kept), self._steering.scales, is_stuck)
        if not decisions and (len(options.cost), undecided) != (kept.sum(), found.domain.undecided):
            decisions = [None]  # the one solution that is left has not been bounded as such
        packed = np.packbits(kept)
        return [Child(each, _Node(found.domain, packed, found.dual, each, found.bound)) for each in decisions]
