"""`choose_k`: the k at which the optimal cost falls by the largest factor.

`curve` bounds each k's optimum until one k is left, and `structure` tests for any groups at all.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.progress import running
from polyopt.api.choice import Choice
from polyopt.api.curve import Curve, elbow_of
from polyopt.api.solve import conclude, plan_for
from polyopt.api.structure import Structure, find_structure
from polyopt.engine.plan import no_solution
from polyopt.engine.state import SearchState
from polyopt.errors import InfeasibleError, InputError
from polyopt.problem import Problem, require_problem
from polyopt.result import DEFAULT_GAP


def choose_k(
    problem: Problem,
    k_max: int | None = None,
    time_limit: float | None = 60,
    random_state: Any = 0,
    *,
    heuristic_costs: Mapping[int, float] | Sequence[float] | None = None,
    progress: bool | None = None,
) -> Choice:
    """Find the k from 2 to `k_max` at which the optimal cost falls by the largest factor. `problem.k` is ignored.

    `k_max` is min(10, n // 2) by default, and at least 2. The paper's rule has n − 1, where one close pair of
    points captures the elbow. `heuristic_costs`, by k or in a list from k = 1, is a curve to compare with;
    by default, that of a quick local search.

    Examples
    --------
    >>> choice = choose_k(Problem([[0], [1], [2], [20], [21], [22], [40], [41], [42]]))
    >>> choice.k, choice.proven
    (3, True)
    """
    require_problem(problem)
    if problem.objective == "set-cover" or problem.current is not None:
        reason = "current names the clusters" if problem.current is not None else "set cover finds it"
        raise InputError(f"There is no k to choose, since {reason}. Call solve.")
    k_max = _checked_range(problem, k_max)
    if heuristic_costs is not None and not isinstance(heuristic_costs, Mapping):
        heuristic_costs = dict(enumerate(validation.as_floats(heuristic_costs, "heuristic_costs").ravel().tolist(), 1))
    base = plan_for(problem, time_limit, DEFAULT_GAP, random_state, needs_k=False)
    curve, structure = Curve(base, k_max), None
    with running(base.state.clock, curve.describe, progress):
        if problem.metric != "precomputed":
            structure = find_structure(problem.coordinates, k_max, base.rng.spawn(1)[0])
        curve.settle()
        return _choice(curve, structure, elbow_of(heuristic_costs or curve.first_costs), base.state)


def _checked_range(problem: Problem, k_max: int | None) -> int:
    if not problem.criterion.has_sites and any(
        np.ndim(getattr(problem, name)) for name in ("size_min", "size_max", "load_min", "load_max")
    ):
        raise InputError("Bounds per cluster fix k, so it cannot be chosen. Give each bound as one number.")
    largest = min(problem.n_points - 1, problem.n_sites)
    if largest < 2:
        raise InputError(
            f"Choosing k needs at least 3 points and 2 candidates, not {problem.n_points} and {problem.n_sites}."
        )
    k_max = (
        min(max(min(10, problem.n_points // 2), 2), largest)
        if k_max is None
        else validation.as_count(k_max, "k_max", 2)
    )
    if k_max > largest:
        raise InputError(
            f"k_max is {k_max}, but with {problem.n_points} points and {problem.n_sites} candidates "
            f"it can be at most {largest}."
        )
    return k_max


def _choice(curve: Curve, structure: Structure | None, heuristic_k: int | None, state: SearchState) -> Choice:
    every_k, (lower, upper), ratios, possible = (
        range(1, curve.k_max + 1),
        curve.ends(),
        curve.ratios(),
        curve.possible(),
    )
    if len(curve.infeasible) == curve.k_max:
        raise InfeasibleError(f"No k up to {curve.k_max} is feasible. {curve.infeasible[curve.k_max]}")
    for plan in curve.plans.values():
        plan.state.gap = DEFAULT_GAP
    results = {k: conclude(plan, "stalled") for k, plan in sorted(curve.plans.items()) if plan.state.answer is not None}
    if not results:
        raise no_solution(state)
    skipped = {k: "skipped: the cost is 0 already" for k in every_k[1:] if k not in ratios}
    skipped |= {k + 1: f"skipped: k = {k} is infeasible" for k in curve.infeasible if k < curve.k_max}
    skipped |= {k: f"infeasible: {reason}" for k, reason in curve.infeasible.items()}
    proven = len(possible) == 1 or curve.is_tie(possible)
    k = possible[0] if proven and possible and possible[0] in results else elbow_of(curve.costs()) or min(results)
    proven = proven and (not possible or (k == possible[0] and upper[k - 1] < math.inf))
    costs, bounds = ({k: float(ends[k]) for k in every_k} for ends in (upper, lower))
    records = {k: curve.plans[k].state.certificate for k in curve.infeasible if k in curve.plans}
    findings = costs, bounds, ratios, tuple(possible), skipped, structure, heuristic_k
    return Choice(k, bool(proven), curve.k_max, *findings, results, records)
