"""The plan for maximal coverage and set cover. Without further rules it solves a reduced covering problem.

With them, that gives a first bound and first sites, and the priced tree takes over as for any other sum.
"""

from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core import cover, evaluation
from polyopt.core.objectives import Covering as CoveringObjective
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import run
from polyopt.proofs import Covering
from polyopt.sites.cover.least import LeastCover
from polyopt.sites.cover.most import MostCovered
from polyopt.sites.cover.nearest import nearer, nearest_labels
from polyopt.sites.cover.reduction import Reduced, reduced
from polyopt.sites.sums.plan import SumPlan
from polyopt.sites.sums.search import Sites

_FIRST_NODES = 20  # for each part of a set cover, before the hard ones share the time


class CoverPlan(SumPlan):
    @property
    def _is_bare(self) -> bool:
        """Whether the open sites decide all, so that the covering problem is the whole problem."""
        shapes, problem = self.problem.shapes, self.problem
        by_share = self._goal.pays_to_open and problem.service_level is not None and problem.max_distance is None
        own_rows = (by_share or not self._goal.pays_to_open) + bool(len(shapes.fixed))
        is_ruled = shapes.resources or shapes.pairs or problem.is_edited or problem.move_cost is not None
        return not is_ruled and len(shapes.rows) == own_rows

    @property
    def _goal(self) -> CoveringObjective:
        assert isinstance(self.problem.criterion, CoveringObjective)
        return self.problem.criterion

    @cached_property
    def _opening(self) -> Array:
        return np.zeros(self.problem.n_sites) if self.problem.opening_cost is None else self.problem.opening_cost

    @cached_property
    def _small(self) -> Reduced:
        covers, needs_all = cover.within(self.problem), not self.problem.shapes.most_left_out
        wanted = (covers[self.problem.shapes.fixed].sum(axis=0) == 0) & (needs_all or self.problem.point_weights > 0)
        return reduced(covers, wanted, self._opening, needs_all, self.state.fresh(0.3).clock)

    def with_k(self, k: int) -> Self:
        other = type(self)(self.problem.with_k(k), SearchState(self.state.clock), self.rng)
        vars(other)["_small"] = self._small
        return other

    def grow_from(self, smaller: Self) -> None:
        self.search_locally()

    def prove(self) -> None:
        state = self.state
        is_whole = self._is_bare and not (self.problem.shapes.most_left_out and np.ptp(self._opening))
        if not self.problem.is_edited:
            run(state, "covering", "sites that others dominate can go", partial(self._cover, 1 if is_whole else 0.2))
        if not (state.finished or (is_whole and state.answer is not None)):
            super().prove()

    def search_locally(self) -> None:
        if not self.problem.is_edited:
            self._cover(0.0)
        if self.state.answer is None:
            super().search_locally()

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        values = self.problem.shapes.variables.lower
        self.state.offer(self.problem.total_cost(labels, sites, values) + self.state.lift, Sites(sites, labels, values))

    def repair(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._offer_cover(np.unique(sites))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        sites, labels, values = self.state.answer
        if labels is None or self._is_bare:
            return nearest_labels(self.problem, sites := np.sort(sites)), self.problem.coordinates_of(sites), sites
        labels, centres, ordered = super().answer()
        assert ordered is not None
        return nearer(self.problem, labels, ordered, values if len(values) else None), centres, ordered

    def _offer_cover(self, sites: Array) -> None:
        """With the fixed sites, and with any others that k asks for."""
        problem, fixed = self.problem, self.problem.shapes.fixed
        sites = np.concatenate([fixed, sites, np.arange(problem.k or (not len(fixed) + len(sites)))])
        sites = np.sort(sites[np.sort(np.unique(sites, return_index=True)[1])][: problem.k])
        if not evaluation.violations(problem, labels := nearest_labels(problem, sites), sites):
            self.offer(labels, sites)
        elif not self._is_bare:
            self._descend(sites)

    def _cover(self, share: float) -> None:
        """Solve the problem without its further rules in this share of the time. With 0, search but do not prove."""
        problem, state = self.problem, self.state
        state.whole_costs = self._goal.has_whole_costs(problem)
        if not self._goal.pays_to_open:
            self._cover_most(state.fresh(share or 1), share > 0)
        elif not problem.shapes.most_left_out:
            self._cover_all(state.fresh(share or 1), share > 0)
        elif problem.service_level is not None and problem.max_distance is None:
            self._cover_share(state.fresh(share or 1), share > 0)

    def _most(self, count: int, state: SearchState) -> MostCovered:
        most, small = MostCovered(self._small, self.problem.point_weights, count, state, self.rng), self._small
        answer = self.state.answer
        most.search(None if answer is None else np.unique(np.searchsorted(small.sites, small.site_of[answer.sites])))
        return most

    def _prove_most(self, most: MostCovered, is_enough: float = np.inf) -> None:
        nearness, sites = self.nearness, self._small.sites
        most.prove(nearness and (lambda site: nearness(sites[min(site, len(sites) - 1)])[sites]), is_enough)

    def _sites_of(self, state: SearchState) -> Array:
        return self._small.sites[state.answer.sites[state.answer.sites < len(self._small.sites)]]

    def _record(self, count: int, parts: list[SearchState], part_of: Array) -> Covering:
        trees, bounds = tuple(part.certificate for part in parts), np.array([part.bound for part in parts], np.float64)
        return Covering(self._small.site_of, self._small.client_of, count, part_of, trees, bounds)

    def _cover_most(self, inner: SearchState, proves: bool) -> None:
        most = self._most(count := (self.problem.k or 1) - len(self.problem.shapes.fixed), inner)
        self._offer_cover(self._sites_of(inner))
        if proves:
            self._prove_most(most)
            self._offer_cover(self._sites_of(inner))
            self.state.raise_bound(inner.bound, self._record(count, [inner], 0 * self._small.sites))

    def _cover_share(self, outer: SearchState, proves: bool) -> None:
        """The fewest sites that leave little enough uncovered: by bisection for the answer, then one less by proof."""
        problem, weights, fixed = self.problem, self.problem.point_weights, self.problem.shapes.fixed
        allowed, prices = self._goal.may_be_left(problem), np.sort(np.delete(self._opening, fixed))

        def trial(count: int, clock: Clock) -> tuple[SearchState, MostCovered]:
            inner = SearchState(clock, whole_costs=not (weights % 1).any())
            most = self._most(count, inner)
            if inner.cost <= allowed:
                self._offer_cover(self._sites_of(inner))
            return inner, most

        too_few, enough = -1, len(self._small.sites) + 1
        while enough - too_few > 1:
            count = min(2 * too_few + 2, (too_few + enough) // 2)
            too_few, enough = (too_few, count) if trial(count, outer.clock)[0].cost <= allowed else (count, enough)
        self.state.raise_bound(self._opening[fixed].sum(), self._record(-1, [], fixed[:0]))
        for count in range(min(too_few, len(prices) - 1), -1, -1) if proves else ():
            inner, most = trial(count, self.state.fresh(0.8 if self._is_bare else 0.1).clock)
            self._prove_most(most, allowed * (1 + 1e-8))
            if inner.cost <= allowed:
                self._offer_cover(self._sites_of(inner))
            elif inner.bound > allowed * (1 + 1e-8):
                bound = (self._opening[fixed].sum() + prices[: count + 1].sum()) * (1 - 1e-14)
                self.state.raise_bound(bound, self._record(count, [inner], 0 * self._small.sites))
                return
            if self.state.finished:
                return

    def _cover_all(self, outer: SearchState, proves: bool) -> None:
        """Parts that share no site are problems of their own. Those of one site each go together."""
        small, opening = self._small, self._opening[self._small.sites]
        links = sparse.block_array([[None, small.covers], [small.covers.T, None]]) if len(small.clients) else None
        part_of = np.zeros(1, np.int64) if links is None else connected_components(links, directed=False)[1]
        part_of = np.where(np.bincount(part_of[: len(opening)])[part_of] > 1, part_of, -1)
        part_of, solvers, states = np.unique(part_of, return_inverse=True)[1], [], []
        rows = evaluation.groups_of(part_of[: len(opening)], count := (part_of.max() + 1) * (links is not None))
        for sites, clients in zip(rows, evaluation.groups_of(part_of[len(opening) :], count)):
            states.append(outer.fresh())
            solvers.append(LeastCover(small.covers[sites][:, clients], opening[sites], states[-1], self.rng))
            solvers[-1].search()

        def report() -> None:
            chosen = [sites[each.answer.sites] for sites, each in zip(rows, states)]
            self._offer_cover(small.sites[np.concatenate([small.sites[:0], *chosen])])
            if proves:
                bound = self._opening[self.problem.shapes.fixed].sum() + sum(each.bound for each in states)
                self.state.raise_bound(bound * (1 - 1e-14), self._record(0, states, part_of[: len(opening)]))

        order = sorted(range(count), key=lambda part: len(rows[part]))
        for nodes in (_FIRST_NODES, np.inf) if proves else ():
            report()
            hard = [part for part in order if not states[part].closed]
            for done, part in enumerate(hard):
                states[part].clock = outer.clock.within(outer.clock.remaining / (len(hard) - done))
                solvers[part].prove(nodes)
        report()
