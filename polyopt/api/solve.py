"""`solve` and `to_pyomo`, and the first and last step of every call.

`plan_for` makes the plan that the objective names, and `conclude` checks its answer and makes the `Result`.
"""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.progress import running
from polyopt.api.start import start_from
from polyopt.core.objectives import KCenter
from polyopt.core.territories import obstacle_to_split
from polyopt.engine.plan import Plan, no_solution, stop_reason
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import log
from polyopt.errors import InfeasibleError, InputError, SolverError
from polyopt.problem import Problem, require_problem
from polyopt.result import DEFAULT_GAP, Result, StoppedBy, relative_gap
from polyopt.sites.radius.plan import RadiusPlan
from polyopt.sites.rational import RationalProblem


def plan_for(
    problem: Problem | RationalProblem, time_limit: float | None, gap: float, random_state: Any, needs_k: bool = True
) -> Plan:
    """The plan for the problem's objective, with its clock started."""
    problem = problem.approximation if isinstance(problem, RationalProblem) else problem
    require_problem(problem)
    if needs_k and problem.k is None and not problem.criterion.pays_to_open:
        raise InputError(f"objective={problem.objective!r} needs k, the number of clusters. choose_k can find one.")
    state = SearchState(Clock(validation.as_seconds(time_limit)), validation.as_fraction(gap, "gap"))
    kind: type[Plan] = resolve_name(problem.plan)
    state.lift = problem.lift
    return kind(problem, state, validation.as_generator(random_state))


def solve(
    problem: Problem | RationalProblem,
    time_limit: float | None = 60,
    gap: float = DEFAULT_GAP,
    random_state: Any = 0,
    *,
    start: Any = None,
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
    start
        An earlier `Result`, or a label for each point. It is repaired if k or the rules have changed.
        If it follows them, the answer is no worse.
    model
        A model from `to_pyomo`, perhaps edited, to solve instead. It receives the solution, and the next solve
        starts from that.
    progress
        Whether to show a live line; by default, on a terminal only.

    Examples
    --------
    >>> result = solve(Problem([[0], [1], [2], [10], [11]], k=2, objective="kmedian"))
    >>> result.status, result.cost
    ('optimal', 3.0)
    """
    plan = plan_for(problem, time_limit, gap, random_state)
    with running(plan.state.clock, plan.state.describe, progress):
        log.info("Solving %r", plan.problem)
        if model is not None:
            from polyopt.api.scripting.solving import solve_model

            return solve_model(plan, model, start)
        if start is not None:
            start_from(plan, start)
        if plan.problem.max_moves is not None and plan.state.answer is None:
            from polyopt.territories.moves import start_within_moves

            start_within_moves(plan)
        plan.prove()
        return conclude(plan, "stalled")


def to_pyomo(problem: Problem, compact: bool = False) -> Any:
    """The problem as a Pyomo ConcreteModel, to edit and pass to `solve`.

    A full model is plain, and suits any MIP solver. A `compact` one is built at once at any size. It has `open`, and
    `assign`, `distance` and `load` as they are used; other solvers refuse it until it is expanded.
    """
    from polyopt.formulations.pyomo_view import as_pyomo
    from polyopt.modelling.compact import compact_model

    plan = plan_for(problem, None, DEFAULT_GAP, 0)
    if compact and "rules" not in plan.problem.criterion.refuses and not plan.problem.split:
        return compact_model(plan.problem)
    return as_pyomo(plan.formulation(), plan.problem)


def conclude(plan: Plan, otherwise: StoppedBy, why: Callable[[Plan], str] | None = None) -> Result:
    """Recompute the cost of the best answer, check it against the rules, and say what is proven.

    `why` words the finding that there is no answer, in place of `why_infeasible`.
    """
    problem, state = plan.problem, plan.state
    if state.answer is None and state.closed:
        (error := InfeasibleError((why or why_infeasible)(plan))).certificate = state.certificate
        raise error
    if state.answer is None:
        raise no_solution(state)
    labels, centers, sites = plan.answer()
    values = state.answer.values if len(problem.shapes.variables) else None
    memberships, bound = plan.memberships(sites), state.bound - state.lift
    cost, broken = plan.judged(labels, sites, values)
    if broken or state.bound > (cost + state.lift) * (1 + 1e-9) + 1e-12 * state.lift:
        reason = broken[0] if broken else f"its cost, {cost}, is below the bound, {bound}"
        raise SolverError(f"An answer failed its check: {reason}. This is a bug in polyopt; please report it.")
    bound = min(bound, cost)
    proven = relative_gap(cost, bound) <= state.tolerance
    stopped_by = stop_reason(state.clock, proven and otherwise != "local_optimum", otherwise)
    status: Any = "optimal" if proven else "feasible"
    note = state.note if stopped_by == "stalled" else ""
    if reason_unrecorded := proofs.why_unrecorded(state.certificate):
        note = f"{note} The bound cannot be replayed. {reason_unrecorded}".lstrip()
    labels = labels.astype(np.int64)
    return Result(
        labels,
        centers,
        sites,
        cost,
        bound,
        status,
        stopped_by,
        state.certificate,
        state.clock.elapsed,
        note,
        memberships,
        history=tuple(state.history),
        tolerance=state.tolerance,
        index=problem.index,
        values=values,
        total_weight=problem.criterion.total_weight(problem),
    )


def why_infeasible(plan: Plan) -> str:
    """The plan's reason and, where a radius is to blame, the smallest that works."""
    problem, reason = plan.problem, plan.why_infeasible()
    if problem.shapes.loads and not (problem.split or problem.is_edited or obstacle_to_split(problem)):
        shared = plan_for(replace(problem, split=True), min(plan.state.clock.remaining, 10), 0.999, plan.rng)
        shared.prove()
        if shared.state.answer is not None:
            return f"{reason} The loads fail only because no point may be shared among sites: with split=True they fit."
    if problem.max_distance is None or problem.k is None or problem.shapes.beyond_sizes:
        return reason
    widest = replace(problem, objective=KCenter.name, max_distance=None, weights=None, opening_cost=None)
    RadiusPlan(widest, radius := SearchState(plan.state.clock), plan.rng).prove()
    if radius.answer is None:
        return reason
    return f"{reason} The smallest radius {'' if radius.closed else 'found '}that works is {radius.cost!r}."
