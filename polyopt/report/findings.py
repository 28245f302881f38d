"""Everything that a report says, found within one time limit.

`polyopt report` calls `find_out`, which shares the time among `choose_k`, `solve` and the geometry.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.progress import running
from polyopt.api.audit import compare
from polyopt.api.choice import Choice
from polyopt.api.choose_k import choose_k
from polyopt.api.findings import Comparison
from polyopt.api.solve import solve
from polyopt.errors import InfeasibleError, InputError, NoSolutionError
from polyopt.geometry.summary import Geometry, summarise
from polyopt.problem import Problem
from polyopt.result import Result

_GEOMETRY_SECONDS = 10


class Findings(NamedTuple):
    """`problem` has the k that was used. `choice` may be the reason why there is none."""

    problem: Problem
    best: Result
    comparison: Comparison | None
    choice: Choice | str
    geometry: Geometry | None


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
        names, rng = list(map(str, range(len(best.sizes)))), np.random.default_rng(random_state)
        with running(clock.within(_GEOMETRY_SECONDS), "Measuring stability") as share:
            geometry = summarise(problem.X, best.labels, names, rng, share)
    return Findings(problem, best, comparison, choice, geometry)


def _choose(problem: Problem, seconds: float, random_state: int) -> Choice | str:
    if problem.k is None and problem.criterion.pays_to_open:
        return "The number of centres was free, so the opening costs chose it."
    k_max = min(max(10, (problem.k or 0) + 3), max(problem.n_points // 2, 2), problem.n_sites)
    try:
        return choose_k(replace(problem, k=None), k_max, seconds, random_state)
    except (InputError, InfeasibleError, NoSolutionError) as error:
        if problem.k is None:
            raise
        return f"Other numbers were not examined. {error}"
