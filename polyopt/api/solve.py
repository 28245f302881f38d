"""`solve` and `to_pyomo`, and the first and last step of every call."""

from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.progress import running
from polyopt.core import evaluation
from polyopt.engine.plan import Method, no_solution, stop_reason
from polyopt.engine.state import DEFAULT_GAP, Standing
from polyopt.errors import InfeasibleError, InputError, SolverError
from polyopt.linkage.plan import LinkageMethod
from polyopt.means.plan import MeansMethod
from polyopt.means.ruled_plan import RuledMeansMethod
from polyopt.problem import Problem, require_problem
from polyopt.result import Result, StoppedBy, relative_gap
from polyopt.sites.fuzzy.plan import FuzzyMethod
from polyopt.sites.radius.plan import CenterMethod
from polyopt.sites.rational import RationalProblem
from polyopt.sites.ruled_plan import RuledSitesMethod
from polyopt.sites.sums.plan import SumMethod

_METHODS: dict[str, type[Method]] = {
    "kmeans": MeansMethod,
    "kmedian": SumMethod,
    "discrete-kmeans": SumMethod,
    "facility-location": SumMethod,
    "fuzzy-kmeans": FuzzyMethod,
    "kcenter": CenterMethod,
    "single-linkage": LinkageMethod,
}


def method_for(
    problem: Problem | RationalProblem, time_limit: float | None, gap: float, random_state: Any, needs_k: bool = True
) -> Method:
    """The method for the problem's objective, with its clock started."""
    problem = problem.approximation if isinstance(problem, RationalProblem) else problem
    require_problem(problem)
    if needs_k and problem.k is None and problem.objective != "facility-location":
        raise InputError(f"objective={problem.objective!r} needs k, the number of clusters. choose_k can find one.")
    standing = Standing(Clock(validation.as_seconds(time_limit)), validation.as_fraction(gap, "gap"))
    kind = _METHODS[problem.objective]
    if problem.rules and kind is not FuzzyMethod:
        kind = RuledMeansMethod if kind is MeansMethod else RuledSitesMethod
    return kind(problem, standing, validation.as_generator(random_state))


def solve(
    problem: Problem | RationalProblem,
    time_limit: float | None = 60,
    gap: float = DEFAULT_GAP,
    random_state: Any = 0,
    *,
    model: Any = None,
    progress: bool | None = None,
) -> Result:
    """Find the best clustering, and prove how good it is.

    Parameters
    ----------
    time_limit
        Seconds for the whole call, or None. At the limit, or on Ctrl-C, the best answer so far is
        returned with its true gap.
    gap
        Stop once 1 − bound / cost is at most this. Integer costs close exactly unless it is above 1e-6.
    random_state
        Seeds the heuristics. A run that no limit stops is reproducible.
    model
        A model from `to_pyomo`, perhaps edited, to solve instead. It receives the solution.
    progress
        Whether to show a live line; by default, on a terminal only.

    Examples
    --------
    >>> result = solve(Problem([[0], [1], [2], [10], [11]], k=2, objective="kmedian"))
    >>> result.status, result.cost
    ('optimal', 3.0)
    """
    method = method_for(problem, time_limit, gap, random_state)
    with running(method.standing.clock, method.standing.describe, progress):
        if model is not None:
            from polyopt.api.edited import solve_model

            return solve_model(method, model)
        method.prove()
        return conclude(method, "stalled")


def to_pyomo(problem: Problem) -> Any:
    """The problem as a plain Pyomo ConcreteModel, to edit and pass to `solve` or to any MIP solver."""
    from polyopt.formulations.pyomo_view import as_pyomo

    return as_pyomo(method_for(problem, None, DEFAULT_GAP, 0).formulation())


def conclude(method: Method, otherwise: StoppedBy) -> Result:
    """Recompute the cost of the standing's answer, check it against the rules, and say what is proven."""
    problem, standing = method.problem, method.standing
    if standing.answer is None:
        raise InfeasibleError(why_infeasible(method)) if standing.closed else no_solution(standing)
    labels, centers, sites = method.answer()
    cost = method.cost(labels, sites)
    if (broken := evaluation.violations(problem, labels, sites)) or standing.bound > cost * (1 + 1e-9):
        reason = broken[0] if broken else f"its cost, {cost}, is below the bound, {standing.bound}"
        raise SolverError(f"An answer failed its check: {reason}. This is a bug in polyopt; please report it.")
    bound = min(standing.bound, cost)
    proven = relative_gap(cost, bound) <= standing.tolerance
    stopped_by = stop_reason(standing.clock, proven and otherwise != "local_optimum", otherwise)
    status: Any = "optimal" if proven else "feasible"
    note = standing.note if stopped_by == "stalled" else ""
    if reason_unrecorded := proofs.why_unrecorded(standing.certificate):
        note = f"{note} The bound cannot be replayed. {reason_unrecorded}".lstrip()
    labels = labels.astype(np.int64)
    shares = (
        evaluation.memberships(problem, sites) if problem.objective == "fuzzy-kmeans" and sites is not None else None
    )
    return Result(
        labels,
        centers,
        sites,
        cost,
        bound,
        status,
        stopped_by,
        standing.certificate,
        standing.clock.elapsed,
        note,
        shares,
        history=tuple(standing.history),
        tolerance=standing.tolerance,
        index=problem.index,
    )


def why_infeasible(method: Method) -> str:
    """The method's reason and, where a radius is to blame, the smallest that works."""
    problem, reason = method.problem, method.why_infeasible()
    if problem.max_distance is None or problem.k is None or problem.rules:
        return reason
    widest = replace(problem, objective="kcenter", max_distance=None, weights=None, opening_cost=None)
    CenterMethod(widest, radius := Standing(method.standing.clock), method.rng).prove()
    if radius.answer is None:
        return reason
    return f"{reason} The smallest radius {'' if radius.closed else 'found '}that works is {radius.cost!r}."
