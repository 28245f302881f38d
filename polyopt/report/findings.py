"""Everything that a report says, found within one time limit.

`polyopt report` calls `find_out`, which shares the time among `choose_k`, `solve` and the geometry.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.progress import running
from polyopt.api.alternatives import alternatives
from polyopt.api.audit import compare
from polyopt.api.choice import Choice
from polyopt.api.choose_k import choose_k
from polyopt.api.explain import Explanation, explain
from polyopt.api.findings import Comparison
from polyopt.api.solve import solve
from polyopt.api.tables import cluster_names, require_fitting
from polyopt.errors import InfeasibleError, InputError, NoSolutionError
from polyopt.geometry.summary import Geometry, summarise
from polyopt.problem import Problem
from polyopt.result import Result

_GEOMETRY_SECONDS = 10


class Findings(NamedTuple):
    """`problem` has the k that was used. `choice` is None if other numbers were not examined."""

    problem: Problem
    best: Result
    comparison: Comparison | None
    choice: Choice | None
    geometry: Geometry | None
    explanation: Explanation | None = None
    others: Sequence[Result] = ()


def find_out(problem: Problem, given: Mapping[str, Any], time_limit: float, random_state: int) -> Findings:
    """Without a k, the elbow is used. `given` holds the user's own clusterings by name."""
    clock = Clock(validation.as_seconds(time_limit))
    choice = _choose(problem, clock.remaining / 4, random_state)
    if isinstance(choice, Choice) and problem.k is None and not problem.criterion.pays_to_open:
        problem = problem.with_k(choice.k)
    seconds, comparison, geometry = 0.7 * clock.remaining, None, None
    if given:
        comparison = compare(problem, given, seconds, random_state=random_state, geometry=False)
    best = comparison.best if comparison else solve(problem, seconds, random_state=random_state)
    if problem.metric == "euclidean" and best.sizes.all():
        names, rng = list(map(str, cluster_names(problem, best))), np.random.default_rng(random_state)
        with running(clock.within(_GEOMETRY_SECONDS), "Measuring stability") as share:
            geometry = summarise(problem.X, best.labels, names, rng, share)
    others: Sequence[Result] = ()
    if best.status == "optimal" and problem.criterion.has_sites and "rules" not in problem.criterion.refuses:
        with suppress(NoSolutionError):
            others = alternatives(problem, 4, min(clock.remaining / 2, 1 + 10 * best.seconds), random_state)
    rest = [each for each in others if set(each.center_indices) != set(best.center_indices)][:3]  # type: ignore[arg-type]
    others = [best, *rest] if rest and min(each.cost for each in rest) >= best.cost else ()
    return Findings(problem, best, comparison, choice, geometry, _explained(problem, best, clock.remaining), others)


def about_saved(problem: Problem, claim: Result | Choice, given: Mapping[str, Any], time_limit: float) -> Findings:
    """The saved plan as it is. Nothing is solved again."""
    choice = claim if isinstance(claim, Choice) else None
    best = claim.result if isinstance(claim, Choice) else claim
    problem = problem if choice is None else problem.with_k(choice.k)
    if given:
        raise InputError("--labels needs a search, and --result shows a plan without one. Leave one of them out.")
    require_fitting(problem, best)
    return Findings(problem, best, None, choice, None, _explained(problem, best, time_limit))


def _explained(problem: Problem, best: Result, seconds: float) -> Explanation | None:
    if problem.shapes.beyond_sizes or problem.sized:
        with suppress(InputError):
            return explain(problem, best, max(seconds, 5))
    return None


def _choose(problem: Problem, seconds: float, random_state: int) -> Choice | None:
    if (problem.k is None and problem.criterion.pays_to_open) or problem.current is not None:
        return None
    k_max = min(max(10, (problem.k or 0) + 3), max(problem.n_points // 2, 2), problem.n_sites)
    try:
        return choose_k(replace(problem, k=None), k_max, seconds, random_state)
    except (InputError, InfeasibleError, NoSolutionError):
        if problem.k is None:
            raise
        return None
