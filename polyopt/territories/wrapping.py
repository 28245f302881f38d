"""What the plans share that solve a problem through others, which lack one of its rules or have rows in its place."""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.core.euclidean import euclidean
from polyopt.core.points import cluster_means
from polyopt.core.renumbering import on_units
from polyopt.core.shapes import Shapes
from polyopt.core.siting import Siting
from polyopt.engine.conflicts import explain
from polyopt.engine.plan import Plan
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.sites.recentring import recentred


class Answer(NamedTuple):
    labels: Array
    sites: Array | None
    values: Array | None = None


class WrappingPlan(Plan):
    """`dropped` are the keywords of the rule."""

    dropped: tuple[str, ...]

    @cached_property
    def relaxed(self) -> Problem:
        return self.problem.without(*self.dropped)

    def plan_of(self, problem: Problem, share: float = 1.0, gap: float = 0.0) -> Plan:
        """With a share of the time that is left."""
        state = SearchState(self.state.fresh(share).clock, max(self.state.gap, gap), lift=problem.lift)
        return resolve_name(problem.plan)(problem, state, self.rng)

    @staticmethod
    def answer_of(plan: Plan) -> Answer:
        labels, _, sites = plan.answer()
        return Answer(labels, sites, plan.state.answer.values if len(plan.problem.shapes.variables) else None)

    def keep(self, answer: Answer) -> float:
        """Offer it if it follows the rules. Returns its cost, or inf."""
        if evaluation.violations(self.problem, answer.labels, answer.sites, values=answer.values):
            return np.inf
        self.state.offer(cost := self.problem.total_cost(*answer) + self.state.lift, answer)
        return cost

    def ensure_answer(self) -> None:
        """The exact search finds something feasible, or rules it out."""
        if self.state.answer is None:
            gap, self.state.gap = self.state.gap, 0.999
            self.prove()
            self.state.gap = gap

    def take_bound(self, inner: Plan, record: Any) -> None:
        """An inner problem without any answer rules out all."""
        state = inner.state
        bound = np.inf if state.answer is None and state.closed else state.bound - state.lift + self.state.lift
        self.state.raise_bound(min(bound, self.state.cost) if bound < np.inf else bound, record)

    def offer(self, labels: Array, sites: Array | None) -> None:
        self.keep(Answer(labels, sites, self.problem.shapes.variables.lower))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        labels, sites, _ = self.state.answer
        return labels, self.problem.criterion.centres(self.problem, labels, sites), sites

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return self.plan_of(self.relaxed).best_centres(labels)

    def why_infeasible(self) -> str:
        shapes = self.problem.shapes
        names = [each.name for kind in (shapes.resources, shapes.pairs, shapes.general_rows) for each in kind]
        names += [name for name in ("connected", "max_moves") if getattr(self.problem, name) is not None]
        return explain(self.problem, list(dict.fromkeys(names)))

    @cached_property
    def siting(self) -> Siting:
        return Siting.from_problem(self.problem).tabulated(limit=1e7)

    def at_centres(self, labels: Array, sites: Array | None) -> tuple[Shapes, Array]:
        return at_centres(self.problem, None if sites is None else self.siting, labels, sites)

    def recentred(self, labels: Array, sites: Array | None) -> Array | None:
        if sites is None:
            return None
        shapes, siting = self.problem.shapes, self.siting
        resources = [  # where a cluster misses its bounds a little, any site that is as good as its own will do
            (each, np.clip(each.totals(labels, len(sites)), each.least[sites], each.most[sites]))
            for each in (shapes.sizes, *shapes.loads)
        ]

        def may_hold(slot: int, _: Array) -> Array:
            if sites[slot] in shapes.fixed:
                return sites[[slot]]
            return np.flatnonzero(sum(each.misses(totals[slot], siting.all_sites) for each, totals in resources) == 0)

        return recentred(siting, labels, sites, may_hold, self.state.clock)


def at_centres(problem: Problem, siting: Siting | None, labels: Array, sites: Array | None) -> tuple[Shapes, Array]:
    """The shapes with the clusters as their units, and a table with a row per cluster of what each point pays."""
    if sites is None or siting is None:
        weights, kept = problem.point_weights, labels >= 0
        centres = cluster_means(problem.coordinates[kept], weights[kept], labels[kept], problem.k or 1)[0]
        table = euclidean(centres, problem.coordinates, squared=True) * weights
    else:
        table = siting.costs(sites)
    if problem.criterion.is_largest:  # a high power stands in for the largest
        paid = table[labels, np.arange(len(labels))]
        largest = paid.max(where=paid < np.inf, initial=0.0) or 1.0
        table = largest * np.where(table < np.inf, np.minimum(table / largest, 30) ** 4, np.inf)
    clusters = np.arange(len(table))
    sizes, *others = on_units(problem.shapes, clusters if sites is None else sites, clusters)
    shapes = Shapes.of(sizes, [sizes, *others])
    if shapes.charges is not None:
        table = np.multiply(table, shapes.weight, out=table, where=table < np.inf) + shapes.charges.shifted(
            clusters, None
        )
    return shapes, table
