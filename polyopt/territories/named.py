"""The plan for clusters that keep today's names while their sites may shift.

Assigning and recentring find the answer, and prices by name bound it. Where that leaves a gap and the problem is small
enough, a copy of each candidate for each name makes it an ordinary problem, which the priced tree proves.
"""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment.assigner import Hints, assign, drift
from polyopt.core.constraints import Constraints
from polyopt.core.layouts import Named, names_by_overlap
from polyopt.core.renumbering import by_name
from polyopt.engine.plan import Plan
from polyopt.engine.strategy import limits_in_force, run
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.layouts import with_names
from polyopt.proofs import ByName
from polyopt.territories.name_prices import bound_by_names
from polyopt.territories.wrapping import Answer, WrappingPlan

_FRESH_PERIOD = 8


@dataclass(frozen=True)
class NamedLimits:
    copied_pairs: float = 3_000_000  # points times candidates times names, up to which the priced tree takes copies


class NamedPlan(WrappingPlan):
    dropped = ("current", "max_moves", "move_cost")
    _unnamed_cost = np.inf  # of the best answer without the names, which no bound without them can pass

    @property
    def _named(self) -> Named:
        assert self.problem.shapes.named is not None
        return self.problem.shapes.named

    def prove(self) -> None:
        state, problem, named = self.state, self.problem, self._named
        if not named.cost.any() and named.most >= (named.current >= 0).sum():
            run(state, "without names", "moves are free, so the names follow afterwards", partial(self._unnamed, 1.0))
            return
        fits = problem.n_points * problem.n_sites * (problem.k or 1) <= limits_in_force(NamedLimits()).copied_pairs
        run(state, "from today", "the plan is to change little", partial(self._search, 5, 0.15))
        if state.answer is not None and not (problem.criterion.is_largest or problem.is_edited):
            prices = partial(bound_by_names, problem, self.siting, state, self._descend, 0.2 if fits else 0.7)
            run(state, "prices by name", "each name needs just its best site", prices)
        if fits:
            run(state, "copies", "each name can have its own candidates", self._prove_on_copies)
            return
        if state.bound < 0.9 * min(state.cost, self._unnamed_cost):
            run(state, "without names", "the prices leave a wide gap", partial(self._unnamed, 0.7))
        run(state, "from today", "the bound has stopped", partial(self._search, 200, 1.0))
        state.note = "With so many points, candidates and names, there is no branching, so the bound stops here."

    def search_locally(self) -> None:
        self._search(2, 0.5)
        self.ensure_answer()

    def search_quickly(self) -> None:
        self._search(0, 0.5)

    def repair(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._descend(sites, labels)

    def formulation(self) -> Formulation:
        return with_names(self.plan_of(self.relaxed).formulation(), self._named, self.problem.k or 1)

    def renamed(self, labels: Array, sites: Array, values: Array | None = None) -> Answer:
        """With the names that move the least, or else that cost the least."""
        named, k = self._named, len(sites)
        worth = named.cost + 1e-9 * (named.cost.max() or 1.0)
        options = [names_by_overlap(labels, named.current, k, each) for each in (worth, None)]
        names = next((each for each in options if not named.broken(np.append(each, -1)[labels])), options[1])
        return Answer(np.append(names, -1)[labels], sites[np.argsort(names)], values)

    def _unnamed(self, share: float) -> None:
        (inner := self.plan_of(self.relaxed, share)).prove()
        self._take_unnamed(inner)
        self.take_bound(inner, ByName(False, inner.state.certificate))
        self.state.note = inner.state.note

    def _take_unnamed(self, inner: Plan) -> None:
        self._unnamed_cost = min(self._unnamed_cost, inner.state.cost)
        if inner.state.answer is not None:
            labels, sites, values = self.answer_of(inner)
            assert sites is not None
            if self.keep(answer := self.renamed(labels, sites, values)) == np.inf or self._named.cost.any():
                self.repair(*answer[:2])

    def _prove_on_copies(self) -> None:
        state, m, inner = self.state, self.problem.n_sites, self.plan_of(by_name(self.problem))
        if state.answer is not None and not len(self.problem.shapes.variables):  # an offer has no values for those
            inner.offer(state.answer.labels, m * np.arange(self.problem.k or 1) + state.answer.sites)
        inner.prove()
        if inner.state.answer is not None:  # its sites ascend, and so do their names
            labels, sites, values = self.answer_of(inner)
            assert sites is not None
            self.keep(Answer(labels, sites % m, values))
        self.take_bound(inner, ByName(True, inner.state.certificate))
        state.note = inner.state.note

    def _search(self, patience: int, share: float) -> None:
        """From today's best sites, and then from others, until so many tries in a row bring nothing.

        Where today's plan is far from the rules, sites are slow to leave it. So some tries start without the names.
        """
        state, quiet = self.state, 0
        clock = state.clock.within(share * state.clock.remaining)
        if state.answer is None:
            self.repair(*self.best_centres(self._named.current))
        elif patience:
            self._descend(state.answer.sites, state.answer.labels, clock)
        for turn in itertools.count():
            if state.answer is None or quiet >= patience or clock.expired or state.closed:
                return
            before = state.cost
            if turn % _FRESH_PERIOD == 0:
                inner = self.plan_of(self.relaxed)
                inner.state.clock = clock.within(max(state.clock.elapsed / 4, 1.0))
                inner.search_quickly()
                self._take_unnamed(inner)
            else:
                self._shift_one_site(clock)
            quiet = 0 if state.cost < before * (1 - 1e-6) else quiet + 1

    def _shift_one_site(self, clock: Clock) -> None:
        """To any of its cluster's points, to one that has moved there, or to any that has moved."""
        (labels, sites, _), slot = self.state.answer, self.rng.integers(self.problem.k or 1)
        own, moved, sites = labels == slot, self._named.moved(labels), sites.copy()
        near = (own, own, own & moved, moved)[self.rng.integers(4)]
        point = self.rng.choice(np.flatnonzero(near | (not near.any())))
        site = self.problem.distances.block(self.siting.all_sites, np.array([point])).argmin()
        if site not in sites and sites[slot] not in self.problem.shapes.fixed:
            sites[slot] = site
            self._descend(sites, labels, clock)

    def _descend(self, sites: Array, labels: Array, clock: Clock | None = None) -> None:
        clock, has_drifted = clock or self.state.clock, False
        hints, best, k, values = Hints(), np.inf, len(sites), self.problem.shapes.variables.lower
        while len(np.unique(sites)) == k == self.problem.k:
            if self.state.answer is not None and not has_drifted:
                (sites, hints), best, has_drifted = self._drifted(sites, labels, hints, clock), np.inf, True
            constraints, table = self._assignment(labels, sites)
            found = assign(
                constraints, np.arange(len(table)), table, hints, 10 if len(labels) < 20 * k else 2, self.rng, clock
            )
            if found is None:
                if self.state.answer is None or best < np.inf or self.keep(Answer(labels, sites, values)) == np.inf:
                    return
            else:
                labels, hints = np.where(found.labels < k, found.labels, -1)[constraints.groups], found.hints
            cost, moved = self.keep(Answer(labels, sites, values)), self.recentred(labels, sites)
            assert moved is not None
            cost = min(cost, self.keep(Answer(labels, moved, values)))
            if cost >= best * (1 - 1e-5) or np.array_equal(moved, sites) or clock.expired:
                return
            sites, best = moved, cost

    def _drifted(self, sites: Array, labels: Array, hints: Hints, clock: Clock) -> tuple[Array, Hints]:
        (constraints, table), sites = self._assignment(labels, sites), sites.copy()

        def recentred(by_client: Array) -> Array:
            rough = np.where(by_client < len(sites), by_client, -1)[constraints.groups]
            sites[:] = self.recentred(rough, sites)
            return self._assignment(rough, sites)[1]

        return sites, drift(constraints, np.arange(len(table)), table, hints, recentred, clock)

    def _assignment(self, labels: Array, sites: Array) -> tuple[Constraints, Array]:
        """The rules and the clients' costs with the sites held still. A last row is for those left out, if any."""
        (shapes, table), k = self.at_centres(labels, sites), len(sites)
        if self.problem.own_candidates:
            table[:, sites] = np.where(np.eye(k, dtype=np.bool_), table[:, sites], np.inf)
        if shapes.most_left_out:
            charges = shapes.charges
            leaving = np.zeros(len(labels)) if charges is None else charges.left_out - charges.least_by_point
            leaving[sites[: k * self.problem.own_candidates]] = np.inf
            table = np.vstack([table, leaving])
        return Constraints.of(shapes, own=False), np.array([np.bincount(shapes.groups, row) for row in table])
