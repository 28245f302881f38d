"""The plan for shared points: branch and bound on sites, with multipliers from an LP, which also gives the shares."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.shares import labels_of, shared_cost, shared_violations
from polyopt.engine.ascent import certify_values
from polyopt.engine.choice import CLOSED, FREE, OPEN, restrictions
from polyopt.engine.strategy import run
from polyopt.engine.tree import Child, Visit, explore
from polyopt.errors import InfeasibleError, TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Solution
from polyopt.proofs import RegionDecision, SharedMultipliers, SiteDecision
from polyopt.sites.branching import PseudoCosts
from polyopt.sites.plan import CandidatePlan
from polyopt.sites.split.program import SharedProgram
from polyopt.sites.sums.plan import SumPlan

_SEEDED_PAIRS = 20_000  # above this, LPs are too slow to find good sites by rounding
_MOST_PAIRS = 50_000_000  # each step of pricing holds a few numbers for every one


class Shares(NamedTuple):
    sites: Array
    shares: Array


class _Node(NamedTuple):
    """`last` holds the site that was just decided, its share before, and the parent's bound."""

    status: Array
    last: tuple[int, float, float] | None = None


class _Bound(NamedTuple):
    bound: float
    prices: SharedMultipliers | None
    solution: Solution | None
    opens: Array
    flipped: Array


class SplitPlan(CandidatePlan):
    @cached_property
    def _location(self) -> Location:
        if (pairs := self.problem.n_points * self.problem.n_sites) > _MOST_PAIRS:
            raise TooLargeError(
                f"split takes {_MOST_PAIRS:,} pairs of a point and a candidate, not {pairs:,}. Use fewer candidates."
            )
        return Location.of(replace(self.siting, own=False), self.problem.shapes)

    def _has_whole_costs(self, siting: object) -> bool:
        return False

    @cached_property
    def _program(self) -> SharedProgram:
        location = self._location
        paid = self.siting.nearest(sites := self._seeds())[1]
        typical = paid.sum(where=paid < np.inf) + location.opening[sites].sum() or location.ceiling
        program = SharedProgram(location, self.state.clock, typical)
        program.add((sites[np.argsort(program.costs[sites], axis=0)[:2]] * len(paid) + np.arange(len(paid))).ravel())
        return program

    def prove(self) -> None:
        if self.state.answer is None:
            self.state.cost = self._location.ceiling
        if self._location.n_sites * self._location.n_clients > _SEEDED_PAIRS:
            run(self.state, "whole points", "good sites for them suit shared ones too", self._start_from_whole_points)
        self._pseudo_costs, self._visits = PseudoCosts(self._location.n_sites), 0
        run(
            self.state,
            "tree",
            "an LP shares the points",
            lambda: explore(self.state, _Node(self._first_status()), self._visit, bool),
        )
        self.state.note = "The bound has reached the limit of floating-point accuracy on this input."

    def _start_from_whole_points(self) -> None:
        with suppress(InfeasibleError):
            whole = SumPlan(self.problem.without("split"), self.state.fresh(0.2, 0.01), self.rng)
            whole.prove()
            if whole.state.answer is not None:
                self.offer(*whole.answer()[::2])
                self._descend(whole.state.answer.sites)

    def search_locally(self) -> None:
        if (root := self._bound(status := self._first_status())).solution is not None:
            self._round(status, root.solution.values[: len(status)])
        if self.state.answer is None:
            self.search_from(self._seeds())

    def _seeds(self) -> Array:
        return self._seeds_under_rules()

    def _descend(self, sites: Array) -> None:
        status = np.where(np.isin(np.arange(self._location.n_sites), sites), OPEN, CLOSED).astype(np.int8)
        self._bound(np.maximum(status, 2 * self._first_status() - 1))

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._keep(Shares(sites, 1.0 * (labels[:, None] == np.arange(len(sites)))))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        sites, shares = self.state.answer
        return labels_of(shares), self.problem.coordinates_of(sites), sites

    def memberships(self, sites: Array | None) -> Array | None:
        return self.state.answer.shares

    def judged(self, labels: Array, sites: Array | None, values: Array | None) -> tuple[float, list[str]]:
        opened, shares = self.state.answer
        return shared_cost(self.problem, shares, opened), shared_violations(self.problem, shares, opened)

    def formulation(self) -> Formulation:
        whole = super().formulation()
        variables = (replace(each, integer=each.name == "open") for each in whole.variables)
        return replace(
            whole, variables=tuple(variables), rows=tuple(each for each in whole.rows if each.name != "serves_itself")
        )

    def why_infeasible(self) -> str:
        return "No sites can hold the loads under the rules, even with the points shared. Loosen a bound, or add sites."

    def _keep(self, answer: Shares) -> None:
        if not shared_violations(self.problem, answer.shares, answer.sites):
            self.state.offer(shared_cost(self.problem, answer.shares, answer.sites), answer)

    def _first_status(self) -> Array:
        return np.where(
            np.isin(np.arange(self._location.n_sites), self._location.constraints.fixed), OPEN, FREE
        ).astype(np.int8)

    def _bound(self, status: Array) -> _Bound:
        """Solve the LP with all columns that matter. If its sites are whole, it is an answer."""
        program, state, m = self._program, self.state, len(status)
        choice, best = (
            restrictions(status, list[RegionDecision](), *self._location.counts),
            _Bound(-np.inf, None, None, status, status),
        )
        while (solution := program.solve(status)).outcome == "optimal":
            values, constant, reduced = program.values(prices := program.multipliers(solution))
            bound, opens, flipped = certify_values(values[choice.sites], choice, prices.multipliers, m)
            if bound + constant > best.bound:
                best = _Bound(bound + constant, prices, solution, opens, flipped + constant)
            best, share = best._replace(solution=solution), solution.values[:m]
            if (share * (1 - share)).max() < 1e-9 and not program.needs_slack(solution):
                sites = np.flatnonzero(share[: self.problem.n_sites] > 0.5)
                self._keep(Shares(sites, np.ascontiguousarray(program.shares(solution)[sites].T)))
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

    def _round(self, status: Array, share: Array) -> None:
        """The largest shares, and more of them while the loads need it."""
        (fewest, most), rules = self._location.counts, self._location.constraints
        order = np.argsort(-np.where(status == FREE, share, 2.0 * status), kind="stable")
        room = np.cumsum(rules.upper[:, order], axis=1) >= rules.uses.sum(axis=1, keepdims=True)
        count = max(round(share.sum()), int(room.all(axis=0).argmax()) + 1, np.count_nonzero(status == OPEN))
        self._descend(order[: min(max(count, fewest), most)])

    def _visit(self, node: _Node) -> Visit:
        status, state, self._visits = node.status.copy(), self.state, self._visits + 1
        found = self._bound(status)
        if found.prices is None:
            return Visit(-np.inf)
        if node.last is not None:
            site, share, before = node.last
            self._pseudo_costs.note(site, status[site] == OPEN, share, min(found.bound, state.cost) - before)
        if found.solution is None or found.bound >= state.cutoff:
            return Visit(found.bound, [found.prices])
        shares = found.solution.values[: len(status)]
        if self._visits & (self._visits - 1) == 0 or self._visits % 16 == 0:
            self._round(status, shares)
        decided = np.flatnonzero(found.flipped >= state.cutoff)[: len(status) * (found.bound < state.cutoff)]
        opened, closed = decided[found.opens[decided]], decided[~found.opens[decided]]
        status[opened], status[closed] = OPEN, CLOSED
        children = [Child(None, _Node(status))] if len(decided) and found.bound < state.cutoff else []
        if (status == FREE).any() and found.bound < state.cutoff:
            site, children = self._pseudo_costs.best_site(status, shares), []
            for side in (CLOSED, OPEN):
                child = np.where(np.arange(len(status)) == site, side, status).astype(np.int8)
                children.append(
                    Child(SiteDecision(site, side == OPEN), _Node(child, (site, shares[site], found.bound)))
                )
        evidence = replace(found.prices, closed=closed, opened=opened)
        return Visit(
            found.bound, [evidence], children, found.flipped[decided].min(initial=np.inf), 8 * self.problem.n_points
        )
