"""Solves a user's Pyomo model, for `solve(problem, model=...)`.

The model becomes arrays for HiGHS's MIP solver, and the clustering is read from its variables.
"""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.engine.plan import Plan, no_solution, stop_reason
from polyopt.engine.strategy import log
from polyopt.errors import InfeasibleError, InputError, SolverError
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.pyomo_view import as_program
from polyopt.proofs import Unrecorded
from polyopt.result import Result, relative_gap


def solve_model(plan: Plan, model: Any) -> Result:
    """Solve `model`, load the solution into it, and read the clustering from `assign` and `open`."""
    problem, state = plan.problem, plan.state
    names = ("assign", "open") if problem.criterion.has_sites else ("assign",)
    if not isinstance(model, pyo.ConcreteModel) or any(model.component(name) is None for name in names):
        raise InputError(f"model must come from to_pyomo(problem) and keep its variables {' and '.join(names)}.")
    if hasattr(model, "assigned_once") and len(model.assigned_once) != problem.n_points:
        raise InputError(f"The model was not made for these {problem.n_points} points. Call to_pyomo(problem).")
    if (compiled := as_program(model, state.clock)) is None:
        raise no_solution(state)
    program, variables, constraints = compiled
    log.info("MIP solver: a model was given, with %d variables and %d rows", len(variables), len(constraints))
    started, solution = state.clock.elapsed, solve_mip(program, state.clock, state.gap)
    seconds = state.clock.elapsed - started
    log.info("MIP solver ended after %.2f s: cost %.8g   bound %.8g", seconds, solution.cost, solution.bound)
    if solution.outcome == "infeasible":
        raise InfeasibleError("HiGHS finds that the model has no solution. Loosen or remove the added constraints.")
    if solution.outcome == "unbounded":
        raise InputError("The model's objective can fall without end. Bound the added variables.")
    if not solution.found:
        if solution.unsettled_row is not None:
            raise SolverError(f"No answer passed its check. {_unsettled(constraints[solution.unsettled_row])}")
        raise no_solution(state)
    for variable, value in zip(variables, solution.values.tolist()):
        variable.set_value(value, skip_validation=True)
    labels, sites = _clustering(model, problem.n_points, "open" in names)
    centers = problem.criterion.centres(problem, labels, sites)
    cost, bound, unsettled = solution.cost, solution.bound, solution.unsettled_row
    # Unless the objective was edited, the two differ by rounding alone.
    if (labels >= 0).any() and math.isclose(of_labels := plan.cost(labels, sites), cost, rel_tol=1e-10):
        cost = of_labels
    bound = min(bound, cost)
    proven = relative_gap(cost, bound) <= state.tolerance
    note = "The bound is the word of HiGHS's MIP solver and cannot be replayed."
    if not proven and unsettled is not None:
        note += f" {_unsettled(constraints[unsettled])}"
    if broken := evaluation.violations(problem, labels, sites):
        note += f" The edited model departs from the problem's rules: {'; '.join(broken)}."
    return Result(
        labels,
        centers,
        sites,
        cost,
        bound,
        "optimal" if proven else "feasible",
        stop_reason(state.clock, proven, "stalled"),
        Unrecorded("HiGHS's MIP solver leaves no record."),
        state.clock.elapsed,
        note,
        tolerance=state.tolerance,
        index=plan.problem.index,
    )


def _unsettled(constraint: Any) -> str:
    return f"Floating point cannot settle the row {constraint.name}. Narrow the range of its coefficients."


def _clustering(model: Any, n_points: int, has_sites: bool) -> tuple[Array, Array | None]:
    if any(1e-6 < (variable.value or 0) < 1 - 1e-6 for variable in model.assign.values()):
        raise InputError("The model's solution splits a point among clusters. Keep `assign` binary.")
    labels = np.full(n_points, -1)
    for (point, cluster), variable in model.assign.items():
        if (variable.value or 0) > 0.5:
            labels[point] = cluster
    if not has_sites:
        return labels, None
    sites = np.union1d(
        [site for site, variable in model.open.items() if (variable.value or 0) > 0.5], labels[labels >= 0]
    )
    return np.where(labels >= 0, np.searchsorted(sites, labels), -1), sites.astype(np.int64)
