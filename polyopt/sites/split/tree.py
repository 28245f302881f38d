"""Branch and bound on the sites of shared points. Multipliers come from ascents or an LP, and shares from the LP."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.shares import shared_cost, shared_violations
from polyopt.engine.ascent import Dual, certify_values
from polyopt.engine.choice import CLOSED, FREE, OPEN, Choice, restrictions
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force
from polyopt.engine.tree import Child, Visit, explore
from polyopt.engine.volume import Pace, Range
from polyopt.problem import Problem
from polyopt.proofs import RegionDecision, SharedMultipliers, SiteDecision
from polyopt.sites.branching import Nearness, PseudoCosts, split_region
from polyopt.sites.split.ascent import Market, ascend
from polyopt.sites.split.program import SharedProgram
from polyopt.sites.split.values import site_values

_MARGIN = 0.25  # by which a multiplier may grow in one ascent
_ROUNDS = 30  # of ascents, at the most


class _Effort(NamedTuple):
    """Ascents of so many `steps` go on while each closes this share of the gap."""

    step: float
    memory: float
    steps: int
    patience: float


_AT_NODES, _AT_LEAVES = _Effort(0.15, 0.2, 30, 0.2), _Effort(0.15, 0.2, 30, 0.1)
_AT_ROOT = tuple(_Effort(0.05, memory, 100, 0.01) for memory in (0.3, 0.1, 0.05, 0.02))


@dataclass(frozen=True)
class SplitLimits:
    shared_lp_pairs: float = 5_000  # of a point and a candidate; with more, LPs are too slow for every node


class Shares(NamedTuple):
    sites: Array
    shares: Array


class _Climb(NamedTuple):
    """Where an ascent stands, with its prices by site and resource."""

    dual: Dual
    prices: Array


class _Node(NamedTuple):
    """`last` holds the site that was just decided, its share before, and the parent's bound."""

    status: Array
    climb: _Climb | None = None
    regions: tuple[RegionDecision, ...] = ()
    last: tuple[int, float, float] | None = None


class _Bound(NamedTuple):
    """`share` is empty if there is no fractional solution."""

    bound: float
    prices: SharedMultipliers | None
    share: Array
    opens: Array
    flipped: Array


class SharedTree:
    """Ascents know no rows, and stall under lower bounds on the loads, so there every node takes an LP."""

    def __init__(
        self, problem: Problem, location: Location, state: SearchState, seeds: Array, nearness: Nearness | None
    ) -> None:
        self._problem, self._location, self._state, self._seeds, self._nearness = (
            problem,
            location,
            state,
            seeds,
            nearness,
        )
        rules, m = location.constraints, location.n_sites
        self._costs, self._first = (
            location.costs(np.arange(m)),
            np.where(np.isin(np.arange(m), rules.fixed), OPEN, FREE).astype(np.int8),
        )
        paid = self._costs[seeds].min(axis=0)
        self._typical = paid.sum(where=paid < np.inf) + location.opening[seeds].sum() or location.ceiling
        is_large = self._costs.size > limits_in_force(SplitLimits()).shared_lp_pairs
        self._ascends = is_large and not rules.n_rows and not rules.lower.any()
        self.has_slow_nodes = is_large and not self._ascends
        self._pseudo_costs, self._visits, self._tried = PseudoCosts(m), 0, set[bytes]()

    @cached_property
    def _program(self) -> SharedProgram:
        return SharedProgram(self._location, self._costs, self._state.clock, self._typical)

    @cached_property
    def _market(self) -> Market:
        rules = self._location.constraints
        bounds = np.ascontiguousarray(np.stack([rules.lower.T, rules.upper.T], axis=1))
        return Market(self._costs, self._location.opening, np.ascontiguousarray(rules.uses), bounds)

    def run(self) -> None:
        explore(self._state, _Node(self._first), self._visit, bool)

    def round_root(self) -> None:
        found, climb = self._bound(_Node(self._first))
        if len(found.share):
            self._round(self._first, found.share, climb)

    def share_among(self, sites: Array) -> None:
        """Offer the best shares among these sites and the fixed ones."""
        self._program.add_nearest(sites)
        self._bound_by_lp(self._with_open(sites))

    def keep(self, answer: Shares) -> None:
        if not shared_violations(self._problem, answer.shares, answer.sites):
            self._state.offer(shared_cost(self._problem, answer.shares, answer.sites), answer)

    def _with_open(self, sites: Array) -> Array:
        is_open = np.isin(np.arange(len(self._first)), sites) | (self._first == OPEN)
        return np.where(is_open, OPEN, CLOSED).astype(np.int8)

    def _bound(self, node: _Node) -> tuple[_Bound, _Climb | None]:
        if not self._ascends:
            for sites in (np.arange(len(node.status)), self._seeds)[: 2 * (node.status is self._first)]:
                self._program.add_nearest(sites)
            return self._bound_by_lp(node.status), None
        choice, climb = restrictions(node.status, node.regions, *self._location.counts), node.climb
        if climb is None:
            m, n = self._costs.shape
            nearest = self._costs[self._seeds].min(axis=0)
            first = np.minimum(nearest, self._typical) + 0.1 * self._typical / n
            climb = _Climb(Dual(first, np.zeros(n), np.zeros(m)), np.zeros((m, len(self._market.uses))))
        for effort in _AT_ROOT if node.climb is None else (_AT_NODES,):
            climb = self._climbed(choice, climb, effort)[0]
        prices = SharedMultipliers(climb.dual.multipliers, np.ascontiguousarray(climb.prices.T), np.empty(0))
        values = site_values(self._location, self._costs, prices, choice.sites)[0]
        bound, opens, flipped = certify_values(values, choice, prices.multipliers, len(node.status))
        found = _Bound(bound, prices, climb.dual.share, opens, flipped)
        if bound < self._state.cutoff and not (node.status == FREE).any():
            self._program.add_nearest(choice.sites)
            found = max(found, self._bound_by_lp(node.status), key=lambda each: each.bound)
        return found, climb

    def _climbed(self, choice: Choice, start: _Climb, effort: _Effort) -> tuple[_Climb, float]:
        """Also returns the value reached, which need not be a bound."""
        state, (dual, prices), step, value = (
            self._state,
            _Climb(start.dual.copy(), start.prices.copy()),
            effort.step,
            -np.inf,
        )
        dual.direction[:], dual.share[:] = 0.0, dual.share * np.isin(np.arange(len(dual.share)), choice.sites)
        for _ in range(_ROUNDS):
            sizes = np.abs(dual.multipliers)
            scales, before = np.maximum(sizes, 1e-3 * np.median(sizes) or self._typical / len(sizes)), value
            allowed = Range(scales, np.full(len(sizes), -np.inf), dual.multipliers + _MARGIN * scales)
            target = 1.001 * state.cost if state.answer is not None else max(1.1 * value, self._typical)
            pace = Pace(float(target), float(state.cutoff), step, effort.memory, effort.steps)
            step, value = ascend(self._market, choice, dual, prices, allowed, pace)
            if value >= state.cutoff or value - before < effort.patience * (target - value) or state.clock.expired:
                break
        return _Climb(dual, prices), value

    def _bound_by_lp(self, status: Array) -> _Bound:
        """Solve the LP with all columns that matter. If its sites are whole, it is an answer."""
        program, state, m = self._program, self._state, len(status)
        choice, best = (
            restrictions(status, (), *self._location.counts),
            _Bound(-np.inf, None, np.empty(0), status, status),
        )
        while (solution := program.solve(status)).outcome == "optimal":
            values, constant, reduced = site_values(
                self._location, self._costs, prices := program.multipliers(solution), np.arange(m)
            )
            bound, opens, flipped = certify_values(values[choice.sites], choice, prices.multipliers, m)
            if bound + constant > best.bound:
                best = _Bound(bound + constant, prices, best.share, opens, flipped + constant)
            best = best._replace(share=(share := solution.values[:m]))
            if (share * (1 - share)).max() < 1e-9 and not program.needs_slack(solution):
                sites = np.flatnonzero(share[: self._problem.n_sites] > 0.5)
                self.keep(Shares(sites, np.ascontiguousarray(program.shares(solution)[sites].T)))
            if best.bound >= state.cutoff:
                break
            site, client = np.nonzero((reduced < 0) & (opens | (share > 1e-9))[:, None])
            order = np.argsort(reduced[site, client])
            if bound + constant < solution.cost * (1 - 1e-8) and program.add(
                (site * reduced.shape[1] + client)[order], 2 * reduced.shape[1]
            ):
                continue
            if not (program.needs_slack(solution) and program.raise_penalty()):
                break
        if solution.outcome == "infeasible":  # only the count of sites has no slack
            nothing = program.multipliers(replace(solution, row_duals=np.zeros(program.n_rows)))
            return best._replace(
                bound=certify_values(np.zeros(len(choice.sites)), choice, nothing.multipliers, m)[0], prices=nothing
            )
        return best

    def _round(self, status: Array, share: Array, climb: _Climb | None) -> None:
        """The largest shares, and more of them while the loads need it. An ascent shows if they are worth an LP."""
        (fewest, most), rules = self._location.counts, self._location.constraints
        order = np.argsort(-np.where(status == FREE, share, 2.0 * status), kind="stable")
        room = np.cumsum(rules.upper[:, order], axis=1) >= rules.uses.sum(axis=1, keepdims=True)
        count = max(round(share.sum()), int(room.all(axis=0).argmax()) + 1, np.count_nonzero(status == OPEN))
        sites = np.sort(order[: min(max(count, fewest), most)])
        if sites.tobytes() in self._tried:
            return
        self._tried.add(sites.tobytes())
        choice = restrictions(self._with_open(sites), (), fewest, most)
        if (
            climb is None
            or self._state.answer is None
            or self._climbed(choice, climb, _AT_LEAVES)[1] < self._state.cutoff
        ):
            self.share_among(sites)

    def _visit(self, node: _Node) -> Visit:
        status, state, self._visits = node.status.copy(), self._state, self._visits + 1
        found, climb = self._bound(node)
        if found.prices is None:
            return Visit(-np.inf)
        if node.last is not None:
            site, share, before = node.last
            self._pseudo_costs.note(site, status[site] == OPEN, share, min(found.bound, state.cost) - before)
        if not len(found.share) or found.bound >= state.cutoff:
            return Visit(found.bound, [found.prices])
        if self._ascends or self._visits & (self._visits - 1) == 0 or self._visits % 16 == 0:
            self._round(status, found.share, climb)
        decided = np.flatnonzero(found.flipped >= state.cutoff)[: len(status) * (found.bound < state.cutoff)]
        opened, closed = decided[found.opens[decided]], decided[~found.opens[decided]]
        status[opened], status[closed], children = OPEN, CLOSED, []
        node = _Node(status, climb, node.regions)
        if found.bound < state.cutoff:
            children = self._branch(node, found) if (status == FREE).any() else [Child(None, node)] * bool(len(decided))
        evidence = replace(found.prices, closed=closed, opened=opened)
        return Visit(
            found.bound, [evidence], children, found.flipped[decided].min(initial=np.inf), 16 * self._problem.n_points
        )

    def _branch(self, node: _Node, found: _Bound) -> list[Child]:
        status, each = node.status, np.arange(len(node.status))
        if (
            self._ascends
            and self._nearness is not None
            and (sides := split_region(self._nearness, status, found.share, node.regions))
        ):
            return [Child(side, node._replace(regions=(*node.regions, side))) for side in sides]
        site = self._pseudo_costs.best_site(status, found.share)
        last = site, found.share[site], found.bound
        return [
            Child(
                SiteDecision(site, side == OPEN),
                node._replace(status=np.where(each == site, side, status).astype(np.int8), last=last),
            )
            for side in (CLOSED, OPEN)
        ]
