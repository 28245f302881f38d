"""Branch and bound on the priced bound. `sites.priced.plan` runs it on the whole problem, and `parts` on pieces.

Each node raises the bound by an ascent, or by an LP where that stalls, and drops the sites and options that the bound
rules out. It branches on regions or single sites while those are in doubt, then on integer variables and assignments.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress, cycle
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.cuts import with_cuts
from polyopt.core.location import Options, Solution
from polyopt.engine import volume
from polyopt.engine.choice import CLOSED, FREE, OPEN
from polyopt.engine.strategy import is_allowed
from polyopt.engine.tree import Child, Visit, explore
from polyopt.proofs import AssignmentDecision, CapacityCut, Priced, Prices, SiteDecision, Tree, VariableDecision
from polyopt.sites.branching import Nearness, PseudoCosts, split_region
from polyopt.sites.priced.ascent import Dual, Subproblem, ascend
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.fixing import Blocks, Bound, cover_of, side_of
from polyopt.sites.priced.program import NodeProgram
from polyopt.sites.priced.rounding import Rounding, solution_of
from polyopt.sites.priced.separation import broken_cuts
from polyopt.sites.priced.values import Scratch, Valuation, selected

_HELD_PAIRS = 10_000_000  # up to which the root's options stay in memory between its rounds
_MARGIN, _WIDE_MARGIN = 0.25, 1.0  # by which a multiplier may grow in one ascent: usually, and while most want to
_LP_OPTIONS = 10_000  # beyond, one LP takes seconds
_LP_WORK = 15_000  # per option, in the unit of `work`
_LP_SHARE = 0.1  # of the ascents' work may go to LPs that gain little
_LP_NODES = 20  # an LP that gains much is taken to save the work of this many nodes
_LP_RESCUE = 0.3  # one that gains this share of the whole gap has rescued a stalled ascent, and earns two more
_LP_CREDIT = 3e7  # and this much more where rules are priced, which ascents do less well
_MIP_OPTIONS, _MIP_SITES, _MIP_NODES = 10_000, 40, 500  # of one call; with more sites, parts do better
_MIP_WORK, _MIP_ITERATION_WORK = 1e8, 1e5  # for a call, and for each of its simplex iterations
_MIP_SHARE = 0.5  # of the ascents' work may go to the MIP solver
_WORK_PER_CALL = 100_000_000  # options times iterations, which keeps a call under a second
_NODE_PACE = volume.Pace(0, 0, step=0.2, memory=0.15, iterations=30)
_NODE_PATIENCE = 0.2  # a node's ascent goes on while each batch of steps closes this share of its gap
# Of a resource's own coordinate in the ascent, against a row's. No one weight suits every node, so they take turns.
_VALLEY_WEIGHTS = 0.001, 0.01, 0.0001
_VALLEY_CLUSTERS = 40  # with more, those weights fade
_ROUNDING_PERIOD = 5  # nodes
_ROUNDING_WORK = 100  # per client and open site
_RETRIES = 3  # with shorter steps, of an ascent whose steps were too long to gain anything
_REGROWTH = 4  # a node's first step is about this many times those that earlier nodes ended with
_STUCK = 0.01  # a branch that closes less than this share of the gap has failed
_CLEAR_DOUBT = 0.1  # share · (1 − share); a site in this much doubt is branched on before any assignment


class _Node(NamedTuple):
    """The parent's findings, and the decision that is still to be applied. `kept` has a bit for each root option."""

    domain: Domain
    kept: Array
    dual: Dual
    decision: Any = None
    parent_bound: float = 0.0
    is_root: bool = False


@dataclass
class _Findings:
    """What is known of the node being visited. `flow` holds the averaged values of the `short` options."""

    domain: Domain
    dual: Dual
    blocks: Blocks
    bound: float = -math.inf
    discarded: float = math.inf
    evidence: list[Prices] = field(default_factory=list)
    short: Any = None
    flow: Any = None


class PricedTree:
    """Proves the state of `rounding`, from the multipliers of `dual`, which the root improves in place.

    With `nearness` it also branches on regions. `work` counts the options that ascents have read.
    """

    def __init__(
        self, rounding: Rounding, dual: Dual, nearness: Nearness | None, cuts: tuple[CapacityCut, ...] = ()
    ) -> None:
        self._location = location = with_cuts(rounding.location, cuts)
        self._state, self._rounding, self.dual, self.cuts = rounding.state, rounding, dual, cuts
        self._cover, self._scratch = cover_of(location), Scratch.of(location.n_clients, location.n_sites)
        self._nearness = nearness
        self._pseudo_costs, self._margin = PseudoCosts(location.n_sites), _MARGIN
        self._root: tuple[Bound, Dual] | None = None
        self._options: Options
        self._first_evidence: Prices
        self._discarded = math.inf
        self._averages: tuple[Options, Array] | None = None
        constraints = rounding.location.constraints
        is_priced = constraints.n_rows or len(constraints.apart) or len(constraints.uses) > 1
        self._lp_work = -_LP_CREDIT if is_priced else 0.0  # of those that gained little, less that of the others
        self.visits, self.work, self.root_work, self.effort = 0, 0.0, 0.0, 10
        self.uses_programs, self._mip_work = True, 0.0
        self._valley_weights = cycle(_VALLEY_WEIGHTS)
        self._step = _NODE_PACE.step
        self._proposed: set[bytes] = set()
        self.between_nodes: Callable[[], None] = lambda: None
        self._blocks: Blocks = location.options
        if location.n_sites * location.n_clients <= _HELD_PAIRS:
            self._blocks = [Options.joined(list(location.options()))].copy
        self._rescale(dual)

    def bound_root(
        self, rounds: int, iterations: int, tolerance: float, should_pause: Callable[[], bool] = bool
    ) -> None:
        """Raise the bound on all options, until a round closes less than `tolerance` of the gap twice in a row."""
        state, found = self._state, _Findings(Domain.whole(self._location), self.dual, self._blocks)
        bound, step, memory, stalls = self._derive(found), 0.1, 0.2, 0
        for round_ in range(rounds + 1):
            if bound.value > found.bound:
                found.bound, self._root = bound.value, (bound, found.dual.copy())
                state.raise_bound(bound.value, Priced(Tree.unbranched(bound.record), self.cuts))
            if state.finished or stalls >= 2 or round_ == rounds or should_pause():
                return
            before, capped = found.bound, found.dual.multipliers[: len(self._scales)] + self._margin * self._scales
            step, hoped = self._ascend(found, bound, volume.Pace(0, 0, max(step, 0.01), memory, iterations))
            capped_share = np.mean(found.dual.multipliers[: len(capped)] >= capped)
            is_capped, self._margin = capped_share > 0.02, _WIDE_MARGIN if capped_share > 0.2 else _MARGIN
            self._averages = found.short, found.flow
            if not state.clock.expired:
                self._round(found, self.effort)
            self._rescale(found.dual)
            bound = self._derive(found)
            progress = (bound.value - before) / max(min(state.cutoff, self._target(before)) - bound.value, 1e-300)
            memory = max(memory * 0.6, 0.02) if progress < 0.2 else memory
            stalls = stalls + 1 if progress < tolerance and not is_capped else 0

    def tightened(self) -> "PricedTree | None":
        """A new tree with the cuts that have a price, and those that the root breaks. None if it breaks none."""
        plain, (multipliers, prices, *_) = self._rounding.location, self.dual
        if self._averages is None or not (new := broken_cuts(plain, *self._averages, self.dual.share)):
            return None
        own, by_cut = np.split(multipliers, [len(multipliers) - len(self.cuts)])
        cuts = (*compress(self.cuts, by_cut > 0), *new)
        multipliers = np.concatenate([own, by_cut[by_cut > 0], np.zeros(len(new))])
        dual = Dual.at(plain, multipliers, prices.copy())._replace(share=self.dual.share.copy())
        return PricedTree(self._rounding, dual, self._nearness, cuts)

    def run(self, should_pause: Callable[[], bool] | None = None) -> None:
        """Branch, after `bound_root`."""
        state, before = self._state, self._state.bound
        if self._root is None or state.finished:
            return
        (bound, dual), domain, self._margin = self._root, Domain.whole(self._location), _MARGIN
        marked, self._discarded = bound.fix(domain, state.cutoff)
        self._options = Options.joined([selected(*each) for each in marked])
        self._first_evidence, self._root, self.root_work = bound.record, None, self.work
        kept = np.packbits(np.ones(len(self._options.cost), np.bool_))
        explore(state, _Node(domain, kept, dual, None, bound.value, True), self._visit, should_pause)
        if state.bound > before and isinstance(state.certificate, Tree):
            state.certificate = Priced(state.certificate, self.cuts)

    def _rescale(self, dual: Dual) -> None:
        sizes = np.abs(dual.multipliers[: self._location.n_clients])
        usual = float(np.median(sizes[sizes > 0])) if sizes.any() else min(self._state.cost, 1e300) / len(sizes) or 1.0
        self._scales = np.maximum(sizes, 0.1 * usual)
        # In full proportion, the swings of a few heavy clients would keep everyone's steps short.
        self._strides = np.sqrt(self._scales) * (self._scales.sum() / np.sqrt(self._scales).sum())

    def _target(self, bound: float) -> float:
        """A little above what closes a node. Without an answer, that may be a distant ceiling."""
        state = self._state
        target = state.cost + 0.1 * max(state.cost - max(bound, 0.0), 1e-5 * state.cost)
        return target if state.answer is not None else min(target, 1.5 * max(bound, 0.0) + 0.2 * self._scales.sum())

    def _derive(self, found: _Findings, rivalries: Array | None = None) -> Bound:
        return Bound(self._location, found.blocks, found.domain, found.dual, self._margin * self._scales, rivalries)

    def _ascend(self, found: _Findings, bound: Bound, pace: volume.Pace, patience: float = 0.0) -> tuple[float, float]:
        """One ascent on the short lists of `bound`. With `patience`, more, while each closes that share of the gap."""
        location, state, dual, short = self._location, self._state, found.dual, bound.short
        n, m, count = location.n_clients, location.n_sites, len(short.cost)
        side, limits = side_of(location, found.domain), location.constraints.limits
        problem = Subproblem(short, limits, side, found.domain.choice(location), self._cover)
        values = Valuation(
            np.empty(m),
            np.empty(m),
            np.empty(m),
            dual.prices,
            np.empty(count),
            np.zeros(count, np.bool_),
            found.domain.forced,
        )
        caps = np.append(dual.multipliers[:n] + self._margin * self._scales, np.full(len(dual.scatter), np.inf))
        floors = np.full(len(caps), -np.inf)
        floors[n : len(dual.multipliers)] = 0.0
        found.short, found.flow = short, _carried_over(found, short, n)
        size, hoped, step = count + len(short.terms.row) + 10 * (n + m), bound.value, pace.step
        batch = min(max(3, _WORK_PER_CALL // (8 * size)), pace.iterations)
        wanted, retries = pace.iterations, _RETRIES
        for done in range(batch, 12 * wanted + 1, batch):
            ranges, before = volume.Range(np.append(self._strides, self._row_scales(dual)), floors, caps), hoped
            pace = volume.Pace(float(self._target(hoped)), state.cutoff * (1 + 1e-10), step, pace.memory, batch)
            step, hoped = ascend(problem, values, dual, found.flow, self._scratch, ranges, pace)
            self.work += batch * size + 20_000
            is_slow = not patience or hoped - before <= patience * (min(state.cutoff, pace.target) - hoped)
            overshot = step < 0.5 * pace.step and hoped - before < _STUCK * (state.cutoff - hoped)
            if is_slow and overshot and retries:
                step, is_slow, retries = step / 3, False, retries - 1
            if hoped >= state.cutoff or state.clock.expired or (done >= wanted and is_slow):
                break
        return step, hoped

    def _row_scales(self, dual: Dual) -> Array:
        """A row weighs as much as a cluster's clients together, per square of how far its subgradient scatters."""
        if not len(dual.scatter):
            return dual.scatter
        per_cluster = self._scales.sum() / max(dual.share.sum(), self._location.counts[0], 1)
        constraints = self._location.constraints
        usual = np.append(constraints.usual_terms, constraints.uses.mean(axis=1) + (constraints.uses.sum(axis=1) == 0))
        # Among many clusters, slides along a valley disturb the clients' own steps more than they gain.
        valley = next(self._valley_weights) * min(1.0, _VALLEY_CLUSTERS * per_cluster / self._scales.sum()) ** 3
        weights = np.where(np.arange(len(usual)) < constraints.n_rows, 1.0, valley)
        return weights * per_cluster / np.maximum(dual.scatter, usual**2)

    def _round(self, found: _Findings, effort: int) -> None:
        self.work += _ROUNDING_WORK * self._location.n_clients * found.dual.share.sum()
        self._rounding.round(found.short, found.flow, found.dual, found.domain, effort)

    def _visit(self, node: _Node) -> Visit:
        self.visits += 1
        self.between_nodes()
        state, domain, kept = (
            self._state,
            node.domain.copy(),
            np.unpackbits(node.kept, count=len(self._options.cost)).view(np.bool_),
        )
        found = _Findings(domain, node.dual.copy(), list)
        found.dual.direction[:] = 0.0
        if node.is_root:
            found.evidence, found.discarded, found.bound = [self._first_evidence], self._discarded, node.parent_bound
        domain.decide(node.decision, self._options, kept)
        children = self._settle(found, kept, node)
        if isinstance(last := node.decision, SiteDecision):
            rise = min(found.bound, state.cost) - node.parent_bound
            self._pseudo_costs.note(last.site, last.is_open, node.dual.share[last.site], rise)
        size = 8 * sum(array.size for array in node.dual) + len(node.kept)
        return Visit(found.bound, found.evidence, children, found.discarded, size)

    def _settle(self, found: _Findings, kept: Array, node: _Node) -> list[Child]:
        """Bound the node and narrow `kept`. Returns its children, unless it is closed."""
        state, constraints = self._state, self._location.constraints
        if not found.domain.propagate(constraints, self._options, kept):
            found.bound = math.inf
            return []
        options, undecided = selected(self._options, kept), found.domain.undecided
        found.blocks = [options].copy
        best = bound = self._derive(found)
        for _ in range(4):
            if best.value >= state.cutoff or state.clock.expired:
                break
            step, hoped = self._ascend(found, bound, _NODE_PACE._replace(step=self._step), _NODE_PATIENCE)
            self._step = min(math.sqrt(self._step * _REGROWTH * max(step, 1e-4)), _NODE_PACE.step)
            bound = self._derive(found)
            best = bound if bound.value > best.value else best
            if min(hoped, state.cutoff) - bound.value <= 0.1 * (state.cutoff - bound.value):
                break
        if best.value < state.cutoff and found.short is not None:
            best = self._try_program(found, options, best)
        if (found.domain.forced >= 0).all():
            sites = np.flatnonzero(
                (found.domain.status == OPEN) | (found.dual.share > 0.5) & (found.domain.status == FREE)
            )
            self._rounding.offer(Solution(sites, found.domain.forced.copy(), found.domain.low))
        if best.value < state.cutoff and found.short is not None:
            is_integral = (found.flow * (1 - found.flow)).max(initial=0.0) < 0.1
            if is_integral or self.visits % _ROUNDING_PERIOD == 1 or state.answer is None:
                self._round(found, self.effort)
            self._propose(found, options)
        found.bound = max(found.bound, best.value)
        found.evidence.append(best.record)
        if found.bound >= state.cutoff:
            return []
        ((_, survivors),), least = best.fix(found.domain, state.cutoff)
        kept[kept], found.discarded = survivors, min(found.discarded, least)
        if not found.domain.propagate(constraints, self._options, kept):
            found.bound = math.inf
            return []
        is_stuck = found.bound - node.parent_bound < _STUCK * (state.cutoff - found.bound)
        is_stuck &= isinstance(node.decision, AssignmentDecision | SiteDecision)
        decisions = self._branch(found, kept, is_stuck) if found.short is not None else [None]
        if not decisions and (len(options.cost), undecided) != (kept.sum(), found.domain.undecided):
            decisions = [None]  # the one solution that is left has not been bounded as such
        packed = np.packbits(kept)
        return [Child(each, _Node(found.domain, packed, found.dual, each, found.bound)) for each in decisions]

    def _try_program(self, found: _Findings, options: Options, bound: Bound) -> Bound:
        """An LP gives the prices that ascents only approach."""
        state, is_decided = self._state, bool((found.domain.forced >= 0).all())
        work = _LP_WORK * (len(options.cost) + 300) * max(1.0, len(options.cost) / 3000)
        if not is_decided and (
            len(options.cost) > _LP_OPTIONS or self._lp_work + work > _LP_SHARE * self.work or not self.uses_programs
        ):
            return bound
        typical, dual = min(state.cost, self._target(bound.value)), found.dual.copy()
        solved = NodeProgram(self._location, options, found.domain, 20 * typical).relax(dual, typical, state.clock)
        by_program = bound if solved is None else self._derive(_Findings(found.domain, dual, found.blocks), solved[1])
        is_useful = by_program.value - bound.value > 0.25 * (min(state.cutoff, 2 * typical) - bound.value)
        saved = _LP_NODES * (self.work - self.root_work) / self.visits
        if by_program.value - bound.value > _LP_RESCUE * (state.cutoff - state.bound):
            saved = math.inf
        self._lp_work += work - is_useful * min(2 * work, saved)
        if solved is None or by_program.value < bound.value:
            return bound
        found.dual, found.short, found.flow = dual, options, solved[0]
        return by_program

    def _propose(self, found: _Findings, options: Options) -> None:
        """Let the MIP solver look for an answer among the options in use, or among all once the sites are decided."""
        state, location, domain = self._state, self._location, found.domain.copy()
        if not self.uses_programs or self._mip_work + _MIP_WORK > _MIP_SHARE * self.work or not is_allowed("MIP"):
            return
        if self._cover.demand and state.answer is not None:  # the solver's bound is far weaker than ours there
            return
        is_decided = (found.dual.share * (1 - found.dual.share))[domain.status == FREE].max(initial=0.0) < 0.05
        used = _carried_over(found, options, location.n_clients) > 0.01
        if is_decided:
            used = found.dual.share[options.site] > 0.5
        elif state.answer is not None:
            used |= solution_of(location, state.answer).site_of[options.client] == options.site
        sites = np.unique(options.site[used])
        if used.sum() > _MIP_OPTIONS or len(sites) > _MIP_SITES or (key := sites.tobytes()) in self._proposed:
            return
        self._proposed.add(key)
        domain.status[(domain.status == FREE) & ~np.isin(np.arange(location.n_sites), sites)] = CLOSED
        typical = min(state.cost, self._target(found.bound))
        program = NodeProgram(location, selected(options, used), domain, 20 * typical)
        solution, iterations = program.propose(typical, state.cutoff, _MIP_NODES if is_decided else 1, state.clock)
        self._mip_work += _MIP_WORK + _MIP_ITERATION_WORK * iterations
        if solution is not None:
            self._rounding.offer(solution)

    def _branch(self, found: _Findings, kept: Array, is_stuck: bool) -> list[Any]:
        """Both sides of a decision; none if nothing is left to decide."""
        domain, share, values = found.domain, found.dual.share, found.dual.values
        site_doubt = (share * (1 - share))[domain.status == FREE].max(initial=-1.0)
        is_whole = self._location.constraints.variables.integer & (domain.low < domain.high)
        cuts = np.clip(np.floor(values), domain.low, domain.high - 1)
        variable_doubts = np.where(is_whole, np.maximum((values - cuts) * (1 + cuts - values), 0.0), -1.0)
        # Averages that look decided can come from a stalled ascent. With the sites fixed, an LP is small enough.
        if is_stuck and 0 <= site_doubt < _CLEAR_DOUBT and (likely := share * (domain.status == FREE)).max() > 0.5:
            return [SiteDecision(int(likely.argmax()), side) for side in (False, True)]
        option, option_doubt = self._most_doubtful_option(found, kept) if site_doubt < _CLEAR_DOUBT else (None, -1.0)
        if len(values) and variable_doubts.max() >= max(0.5 * site_doubt, 0.3 * option_doubt, 0.0):
            at = int(variable_doubts.argmax())
            return [VariableDecision(at, int(cuts[at]), side) for side in (False, True)]
        if option is not None and 0.3 * option_doubt > site_doubt:
            return [AssignmentDecision(*option, side) for side in (False, True)]
        if site_doubt < 0:
            return []
        # Only branches on sites are sure to end the search, so the regions on a path are limited.
        is_regional = self._nearness is not None and len(domain.regions) < 10 + 3 * share.sum()
        is_regional &= share @ self._cover.capacity >= 1.1 * self._cover.demand  # the knapsack over sites ignores them
        if is_regional and (regions := split_region(self._away_from, domain.status, share, domain.regions)):
            return regions
        site = self._pseudo_costs.best_site(domain.status, share)
        return [SiteDecision(site, False), SiteDecision(site, True)]

    def _away_from(self, site: int) -> Array:
        assert self._nearness is not None
        away = self._nearness(site)
        return np.append(away, np.full(self._location.n_sites - len(away), away.max()))

    def _most_doubtful_option(self, found: _Findings, kept: Array) -> tuple[tuple[int, int] | None, float]:
        """The client and site, and flow · (1 − flow). Clients that weigh more come first."""
        options, n = selected(self._options, kept), self._location.n_clients
        flow = _carried_over(found, options, n)
        doubts = np.where(
            found.domain.forced[options.client] < 0, np.maximum(flow * (1 - flow), 0.0) + 1e-6 * flow, -1.0
        )
        if doubts.max() < 0:
            return None, -1.0
        uses = self._location.constraints.uses
        weights = self._scales / self._scales.mean() if not len(uses) else uses[0] / (uses[0].mean() or 1.0) + 0.1
        best = int(np.argmax(doubts * weights[options.client]))
        return (int(options.client[best]), int(np.searchsorted(options.start, best, "right")) - 1), float(doubts.max())


def _carried_over(found: _Findings, options: Options, n_clients: int) -> Array:
    """The flow that is known, for other lists of options."""
    flow = np.zeros(len(options.cost))
    if found.short is not None and len(flow):
        used = np.flatnonzero(found.flow > 1e-3)
        keys = options.site * n_clients + options.client
        wanted = (np.searchsorted(found.short.start, used, "right") - 1) * n_clients + found.short.client[used]
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        flow[at[keys[at] == wanted]] = found.flow[used[keys[at] == wanted]]
    return flow
