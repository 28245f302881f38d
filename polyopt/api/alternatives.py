"""`alternatives`: the cheapest distinct sets of sites.

Without rules, one tree keeps the best few and prunes by the last of them. Otherwise each set is ruled out by a row.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime import markup, validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import running
from polyopt.api.solve import conclude, plan_for
from polyopt.core.shapes import Rows
from polyopt.engine.plan import Plan, stop_reason
from polyopt.engine.state import SearchState
from polyopt.errors import InfeasibleError, InputError, NoSolutionError
from polyopt.problem import Problem
from polyopt.result import DEFAULT_GAP, Result
from polyopt.sites.sums.plan import SumPlan
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_TREE_PAIRS = 50_000_000


@dataclass
class _Ranking(SearchState):
    """Its cost is that of the last of the `count` best sets, so that a tree looks for all that beat it."""

    count: int = 1
    best: dict[tuple[int, ...], float] = field(default_factory=dict)

    def offer(self, cost: float, answer: Any) -> bool:
        if cost < self.cost:
            self.best[tuple(np.sort(answer.sites).tolist())] = cost
            self.best = dict(sorted(self.best.items(), key=lambda item: item[1])[: self.count])
            if len(self.best) == self.count:
                self.cost, self.answer = max(self.best.values()), answer
        return False

    def raise_bound(self, bound: float, certificate: Any) -> None:
        """The tree ends when no node is left."""


def alternatives(
    problem: Problem,
    count: int = 3,
    time_limit: float | None = 60,
    random_state: Any = 0,
    *,
    progress: bool | None = None,
) -> list[Result]:
    """Results for the `count` best distinct sets of sites, cheapest first; fewer if there are no more.

    Each has the lower bound and certificate of the first, so its `gap` is its distance from the optimum. Its `note`
    gives its extra cost, and says whether the search has shown that no other set comes before it.

    Examples
    --------
    >>> problem = Problem([[0], [1], [3], [10]], k=2, objective="kmedian")
    >>> [each.cost for each in alternatives(problem, 3)]
    [3.0, 4.0, 5.0]
    """
    plan, count = plan_for(problem, time_limit, DEFAULT_GAP, random_state), validation.as_count(count, "count")
    problem, whole = plan.problem, plan.state.clock
    if not problem.criterion.has_sites or "rules" in problem.criterion.refuses:
        raise InputError(
            f"alternatives does not take objective={problem.objective!r}. Use 'kmedian' or 'discrete-kmeans'."
        )
    with running(whole, plan.state.describe, progress):
        plan.state.clock = whole.within(
            whole.remaining * (1 + count) / (2 * count) / 1.5 if count > 1 else whole.remaining
        )
        plan.prove()
        first, plan.state.clock = conclude(plan, "stalled"), whole
        is_plain = type(plan) is SumPlan and plan.is_plain and not problem.sized
        ranked, is_complete = (
            (_by_one_tree(plan, first, count), not whole.expired)
            if is_plain and problem.n_points * problem.n_sites <= _TREE_PAIRS
            else _by_rows(plan, first, count)
        )
    ranked.sort(key=lambda each: each[0].cost)
    results, is_sure = [], True
    for rank, (result, is_proven) in enumerate(ranked, 1):
        is_sure &= is_proven
        extra = result.cost - ranked[0][0].cost
        note = f"It costs {markup.number(extra)} more than the first ({extra / (ranked[0][0].cost or 1):.3%}). " * (
            rank > 1
        )
        note += (
            "No other set of sites comes before it."
            if is_sure
            else "Its place is not proven: the search stopped early."
        )
        is_optimal = result.cost - first.lower_bound <= DEFAULT_GAP * result.cost
        claims = {"lower_bound": min(first.lower_bound, result.cost), "certificate": first.certificate, "history": ()}
        status: Any = ("optimal" if is_optimal else "feasible", stop_reason(whole, is_sure, "time_limit"))
        results.append(
            replace(result, **claims, status=status[0], stopped_by=status[1], note=note, seconds=whole.elapsed)
        )
    if len(results) < count and not is_complete:
        results[-1] = replace(results[-1], note=f"{results[-1].note} There may be more sets; the search stopped early.")
    return results


def _by_one_tree(plan: Any, first: Result, count: int) -> list[tuple[Result, bool]]:
    siting, clock, sites = plan.siting, plan.state.clock, np.asarray(first.center_indices)
    state = _Ranking(clock, DEFAULT_GAP, plan.state.whole_costs, count=count)
    search = SiteSearch(siting, clock)
    state.cost = search.ceiling
    state.offer(first.cost, Sites(sites))
    shifts = []
    for slot in np.flatnonzero(siting.movable(sites)).tolist():  # a site's next best places give a first cutoff
        totals = siting.costs(siting.all_sites, np.flatnonzero(first.labels == slot)).sum(axis=1) + siting.opening
        others = np.setdiff1d(np.argsort(totals)[: count + 1], sites)
        shifts += [(totals[site] - totals[sites[slot]], slot, site) for site in others.tolist()]
    for _, slot, site in sorted(shifts)[: 2 * count]:
        search.offer(np.where(np.arange(len(sites)) == slot, site, sites), state)
    tree = LocationTree(search, state, Start.near(search, sites))
    tree.run(bool)
    results = []
    for chosen, cost in state.best.items():
        plan.state = SearchState(clock, cost=cost, answer=Sites(np.array(chosen)))
        results.append((conclude(plan, "stalled"), not clock.expired))
    return results


def _by_rows(plan: Plan, first: Result, count: int) -> tuple[list[tuple[Result, bool]], bool]:
    """Also whether all further sets are ruled out."""
    problem, clock, ranked = plan.problem, plan.state.clock, [(first, first.status == "optimal")]
    while len(ranked) < count and not clock.expired:
        inside: Array = np.array(
            [np.isin(np.arange(problem.n_sites), np.asarray(each.center_indices)) for each, _ in ranked]
        )
        factors = 1.0 * inside if problem.k else 2.0 * inside - 1
        other = Rows("other_sites", np.full(len(inside), -np.inf), inside.sum(axis=1) - 1.0, sparse.csr_array(factors))
        inner = plan_for(problem.with_shapes([other]), None, DEFAULT_GAP, plan.rng)
        inner.state.clock = clock.within(clock.remaining / (count - len(ranked)))
        inner.resume_prices(plan.root_prices)
        inner.resume(first)
        inner.prove()
        try:
            result = conclude(inner, "stalled", lambda _: "")
        except (InfeasibleError, NoSolutionError) as error:
            return ranked, isinstance(error, InfeasibleError)
        ranked.append((result, result.status == "optimal"))
    return ranked, False


def in_columns(problem: Problem, results: list[Result]) -> dict[str, list[str]]:
    """How each differs from the first, as people read it."""

    def named(some: Any, others: Any) -> str:
        return "; ".join(str(problem.site_names[site]) for site in np.setdiff1d(some, others).tolist())

    best, sites = results[0].cost, results[0].center_indices
    return {
        "rank": [
            f"{rank}{'' if each.stopped_by == 'proof' else ' (not proven)'}" for rank, each in enumerate(results, 1)
        ],
        "cost": [markup.number(each.cost, 7) for each in results],
        "extra": [f"{markup.number(each.cost - best)} ({(each.cost - best) / (best or 1):.3%})" for each in results],
        "opens": [named(each.center_indices, sites) for each in results],
        "closes": [named(sites, each.center_indices) for each in results],
    }
