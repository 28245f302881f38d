"""The plan for connected clusters. The problem is solved without that rule, again and again with more separators.

Each round's bound holds for the whole. Its answer is joined up, and where it was in pieces it gives the next cuts.
"""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.layouts import Graph
from polyopt.core.separators import separator_rows
from polyopt.engine.strategy import log
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.layouts import with_flows
from polyopt.proofs import Separator, WithSeparators
from polyopt.territories.joining import joined
from polyopt.territories.wrapping import Answer, WrappingPlan

_FIRST_SECONDS, _GROWTH = 3.0, 1.5  # of the rounds; they grow only while their answers give no cut or stop early
_UNITS_PER_CUT, _POINTS_PER_CUT = 12, 4


class ConnectedPlan(WrappingPlan):
    dropped = ("connected",)

    @property
    def _graph(self) -> Graph:
        assert self.problem.shapes.graph is not None
        return self.problem.shapes.graph

    def prove(self) -> None:
        state, cuts, seconds, problem = self.state, list[Separator](), _FIRST_SECONDS, self.problem
        prices = None
        while not state.finished or (state.answer is None and not (cuts or state.closed)):
            rows = [separator_rows(cuts, problem.units[0], problem.n_points)] if cuts else []
            share = seconds / state.clock.remaining if 2 * seconds < state.clock.remaining else 0.95
            inner = self.plan_of(self.relaxed.with_shapes(rows), share if state.clock.remaining < np.inf else 1)
            if state.answer is not None and not len(problem.shapes.variables):  # an offer has no values for those
                inner.offer(*state.answer[:2])
            inner.resume_prices(prices)
            inner.prove()
            prices = inner.root_prices or prices
            found = [] if inner.state.answer is None else self._join(self.answer_of(inner))
            self.take_bound(inner, WithSeparators(tuple(cuts), inner.state.certificate))
            log.info("With %d separators, and %d more found: %s", len(cuts), len(found), state.describe())
            if not found and (state.clock.expired or not inner.state.clock.expired):
                state.note = inner.state.note
                return
            cuts, seconds = cuts + found, seconds * (_GROWTH if found else 4) ** (not inner.state.closed)

    def search_locally(self) -> None:
        inner = self.plan_of(self.relaxed, 0.5)
        inner.search_locally()
        if inner.state.answer is not None:
            self._join(self.answer_of(inner))
        self.ensure_answer()

    def repair(self, labels: Array, sites: Array | None) -> None:
        self._join(Answer(labels, sites, self.problem.shapes.variables.lower))

    def formulation(self) -> Formulation:
        return with_flows(self.plan_of(self.relaxed).formulation(), self._graph)

    def _join(self, answer: Answer) -> list[Separator]:
        """Offer the answer, or connected ones near it. Returns the separators that it breaks."""
        if self.keep(answer) < np.inf:
            return []
        n, clock = self.problem.n_points, self.state.clock
        for heat in (0.05, 0.2, 0.5, 0.1)[: 1 + 3 * (n > 30)]:
            (labels, sites, values), best = answer, np.inf
            for turn in range(20):
                centres = sites if self.problem.own_candidates and sites is not None else labels[:0]
                effort = min(30 * n, 3_000_000 // n + 100), heat / (1 + turn)
                labels, is_met = joined(self._graph, *self.at_centres(labels, sites), labels, centres, effort, self.rng)
                cost = self.keep(Answer(labels, sites, values)) if is_met else np.inf
                sites = self.recentred(labels, sites)
                cost = min(cost, self.keep(Answer(labels, sites, values))) if is_met else np.inf
                if (
                    (cost >= best * (1 - 1e-6) and turn)
                    or clock.expired
                    or len(np.unique(labels[labels >= 0])) < (self.problem.k or 1) * (sites is None)
                ):
                    break
                best = cost
        return self._separators(*answer[:2])

    def _separators(self, labels: Array, sites: Array | None) -> list[Separator]:
        """For each stray piece, those of its neighbours that can be reached from its cluster's main piece."""
        graph, problem, found = self._graph, self.problem, []
        pieces, is_own = graph.pieces(labels), sites is not None and problem.own_candidates
        for cluster in range(labels.max() + 1):
            members = np.flatnonzero(labels == cluster)
            if len(np.unique(pieces[members])) < 2:
                continue
            root = (
                sites[cluster]
                if is_own and sites is not None
                else members[np.bincount(pieces)[pieces[members]].argmax()]
            )
            for piece in np.setdiff1d(pieces[members], pieces[root]):
                stray = np.flatnonzero(pieces == piece)
                ring = np.setdiff1d(graph.links[stray].indices, stray)
                sides = graph.pieces(np.isin(np.arange(len(labels)), ring))
                beyond = np.flatnonzero(sides == sides[root])
                between = np.intersect1d(ring, graph.links[beyond].indices).astype(np.int64)
                firsts = self.rng.permutation(stray)[:_POINTS_PER_CUT]
                found.append(Separator(firsts, between, *self._likely_units(root, beyond, cluster, sites)))
        return found

    def _likely_units(self, root: int, beyond: Array, cluster: int, sites: Array | None) -> tuple[Array, Array]:
        """Points on the root's side, each with a unit that could serve it and the stray piece in the next round."""
        if sites is None:
            return np.full(self.problem.units[0], root), np.arange(self.problem.units[0])
        pool = beyond if self.problem.own_candidates else np.arange(self.problem.n_sites)
        near = pool[np.argsort(self.problem.distances.block(pool, np.array([root]))[:, 0])[:_UNITS_PER_CUT]]
        units = np.union1d(near, sites[cluster])
        return units if self.problem.own_candidates else np.full(len(units), root), units
