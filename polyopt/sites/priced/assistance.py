"""When the priced tree asks HiGHS for prices or for an answer. Each gets a share of the work that ascents have done."""

import math

import numpy as np

from polyopt.core.location import Location, Options
from polyopt.engine.choice import CLOSED, FREE
from polyopt.engine.strategy import is_allowed
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import Bound
from polyopt.sites.priced.program import NodeProgram
from polyopt.sites.priced.rounding import Rounding, solution_of
from polyopt.sites.priced.steering import Steering
from polyopt.sites.priced.values import selected

_LP_OPTIONS = 10_000  # beyond, one LP takes seconds
_LP_WORK = 15_000  # per option, in the unit of `work`
_LP_SHARE = 0.1  # of the ascents' work may go to LPs that gain little
_LP_CREDIT = 3e7  # and this much more where rules are priced, which ascents do less well
_LP_NODES = 20  # an LP that gains much is taken to save the work of this many nodes
_LP_RESCUE = 0.3  # one that gains this share of the whole gap has rescued a stalled ascent, and earns two more
_MIP_OPTIONS, _MIP_SITES, _MIP_NODES = 10_000, 40, 500  # of one call; with more sites, parts do better
_MIP_WORK, _MIP_ITERATION_WORK = 1e8, 1e5  # for a call, and for each of its simplex iterations
_MIP_SHARE = 0.5  # of the ascents' work may go to the MIP solver


class Assistance:
    """While not `is_enabled`, only nodes with one solution left get an LP."""

    def __init__(self, location: Location, steering: Steering, rounding: Rounding) -> None:
        self._location, self._steering, self._rounding, self._state = location, steering, rounding, rounding.state
        constraints = rounding.location.constraints
        is_priced = constraints.n_rows or len(constraints.apart) or len(constraints.uses) > 1
        self._lp_work = -_LP_CREDIT if is_priced else 0.0  # of those that gained little, less that of the others
        self.is_enabled, self._mip_work = True, 0.0
        self._nodes: dict[bytes, int] = {}  # by set of sites, how many the last call had
        self._exhausted: set[bytes] = set()

    def bound_by_lp(self, found: Findings, options: Options, bound: Bound, node_work: float) -> Bound:
        """An LP gives the prices that ascents only approach."""
        state, is_decided = self._state, bool((found.domain.forced >= 0).all())
        work = _LP_WORK * (len(options.cost) + 300) * max(1.0, len(options.cost) / 3000)
        if not is_decided and (
            len(options.cost) > _LP_OPTIONS
            or self._lp_work + work > _LP_SHARE * self._steering.work
            or not self.is_enabled
        ):
            return bound
        typical, dual = min(state.cost, self._steering.target(bound.value)), found.dual.copy()
        solved = NodeProgram(self._location, options, found.domain, 20 * typical).relax(dual, typical, state.clock)
        by_program = (
            bound if solved is None else self._steering.derive(Findings(found.domain, dual, found.blocks), solved[1])
        )
        is_useful = by_program.value - bound.value > 0.25 * (min(state.cutoff, 2 * typical) - bound.value)
        saved = _LP_NODES * node_work
        if by_program.value - bound.value > _LP_RESCUE * (state.cutoff - state.bound):
            saved = math.inf
        self._lp_work += work - is_useful * min(2 * work, saved)
        if solved is None or by_program.value < bound.value:
            return bound
        found.dual, found.short, found.flow = dual, options, solved[0]
        return by_program

    def propose(self, found: Findings, options: Options, at_root: Options) -> None:
        """Let the MIP solver look among the options in use, or once the sites are decided, among all that they had."""
        state, location, domain = self._state, self._location, found.domain.copy()
        if (
            not self.is_enabled
            or self._mip_work + _MIP_WORK > _MIP_SHARE * self._steering.work
            or not is_allowed("MIP")
        ):
            return
        if self._steering.cover.demand and state.answer is not None:  # the solver's bound is far weaker than ours there
            return
        is_decided = (found.dual.share * (1 - found.dual.share))[domain.status == FREE].max(initial=0.0) < 0.05
        used = found.flow_on(options, location.n_clients) > 0.01
        if is_decided:
            is_chosen = found.dual.share > 0.5
            options = at_root if np.diff(at_root.start)[is_chosen].sum() <= _MIP_OPTIONS else options
            used = np.repeat(is_chosen, np.diff(options.start))
        elif state.answer is not None:
            used |= solution_of(location, state.answer).site_of[options.client] == options.site
        sites = np.unique(options.site[used])
        if used.sum() > _MIP_OPTIONS or len(sites) > _MIP_SITES or (key := sites.tobytes()) in self._exhausted:
            return
        nodes = self._nodes[key] = 4 * self._nodes.get(key, _MIP_NODES // 4) if is_decided else 1
        domain.status[(domain.status == FREE) & ~np.isin(np.arange(location.n_sites), sites)] = CLOSED
        typical = min(state.cost, self._steering.target(found.bound))
        program = NodeProgram(location, selected(options, used), domain, 20 * typical)
        solution, iterations, is_unfinished = program.propose(typical, state.cutoff, nodes, state.clock)
        if not (is_decided and is_unfinished):
            self._exhausted.add(key)
        self._mip_work += _MIP_WORK + _MIP_ITERATION_WORK * iterations
        if solution is not None:
            self._rounding.offer(solution)
