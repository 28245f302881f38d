"""The fallback for a user's model: it becomes arrays for HiGHS's MIP solver, and the clustering is read from it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from polyopt._runtime.kernels import Array
from polyopt.api.scripting.diagnosis import conflict
from polyopt.api.scripting.loading import fill_duals, load, wants_duals
from polyopt.core import evaluation
from polyopt.engine.conflicts import fails_without
from polyopt.engine.plan import Plan, no_solution, stop_reason
from polyopt.engine.strategy import log
from polyopt.errors import InfeasibleError, InputError, SolverError, TooLargeError, UnboundedError
from polyopt.formulations.highs import Program, Solver
from polyopt.formulations.mip import CheckedSolution, solve_mip
from polyopt.formulations.pyomo_view import as_program, expand
from polyopt.modelling.linear import read_linear
from polyopt.modelling.origin import members, origin_of
from polyopt.proofs import Unrecorded
from polyopt.result import Result, relative_gap


def solve_by_mip(plan: Plan, model: Any, reason: str, known: Result | None = None) -> Result:
    """Solve `model` and load the solution. A `known` result stands unless this one is proven or cheaper."""
    problem, state, plain = plan.problem, plan.state, _expanded(plan, model, reason)
    linear = read_linear(plain, state.clock)
    program, rows, started = as_program(linear), linear.owners[1:], state.clock.elapsed
    solution = solve_mip(program, state.clock, state.gap)
    seconds, cost, bound = state.clock.elapsed - started, solution.cost, solution.bound
    log.info("MIP solver ended after %.2f s: cost %.8g   bound %.8g", seconds, cost, bound)
    if known is not None and not (cost < known.cost - 1e-9 * abs(cost) or solution.outcome == "optimal"):
        return known
    _require_found(plan, plain, program, rows, solution)
    values = list(zip(linear.variables, solution.values.tolist()))
    labels, sites = _clustering(plain, {id(variable): value for variable, value in values}, problem.n_points)
    # Unless the objective was edited, the two differ by rounding alone.
    if (labels >= 0).any() and math.isclose(of_labels := plan.cost(labels, sites), cost, rel_tol=1e-10):
        cost = of_labels
    bound = min(bound, cost)
    proven = relative_gap(cost, bound) <= state.tolerance
    note = f"HiGHS's MIP solver took over, because {reason}. The bound is its word and cannot be replayed."
    if not proven and solution.unsettled_row is not None:
        note += f" {_unsettled(rows[solution.unsettled_row])}"
    if broken := evaluation.violations(problem, labels, sites):
        note += f" The edited model departs from the problem's rules: {'; '.join(broken)}."
    if wants_duals(model):
        prices, owners = _lp_duals(plan, program, cost), rows if plain is model else _twins(model, rows)
        kept = [at for at, owner in enumerate(owners) if owner is not None]
        if not fill_duals(model, [owners[at] for at in kept], None if prices is None else prices[kept]):
            note += " The dual suffix is empty, since the linear relaxation was not solved in time."
    result = Result(
        labels,
        problem.criterion.centres(problem, labels, sites),
        sites,
        cost,
        bound,
        "optimal" if proven else "feasible",
        stop_reason(state.clock, proven, "stalled"),
        Unrecorded("HiGHS's MIP solver leaves no record."),
        state.clock.elapsed,
        note,
        tolerance=state.tolerance,
        index=problem.index,
        total_weight=problem.criterion.total_weight(problem),
    )
    if plain is not model:
        twins = _twins(model, linear.variables)
        values = [(twin, value) for twin, (_, value) in zip(twins, values) if twin is not None]
        values.append((model._built_in, plan.cost(labels, sites)))
    load(model, result, values)
    return result


def _expanded(plan: Plan, model: Any, reason: str) -> Any:
    """The model itself if it is plain, and otherwise an expanded copy."""
    if not origin_of(model).is_compact:
        return model
    try:
        formulation = plan.formulation()
    except TooLargeError as error:
        raise TooLargeError(f"Only a MIP solver can take this model, because {reason}. {error}") from None
    expand(plain := model.clone(), formulation)
    return plain


def _twins(model: Any, parts: list[Any]) -> list[Any]:
    """What stands in `model` for each variable or constraint of its expanded copy, or None."""
    components = {id(part.parent_component()): part.parent_component() for part in parts}
    found = {key: model.find_component(component) for key, component in components.items()}
    twins = (found[id(part.parent_component())] for part in parts)
    return [None if twin is None else members(twin).get(part.index()) for twin, part in zip(twins, parts)]


def _require_found(plan: Plan, model: Any, program: Program, rows: list[Any], solution: CheckedSolution) -> None:
    if solution.outcome == "infeasible":
        raise InfeasibleError(_why_infeasible(plan, model, program, rows))
    if solution.outcome == "unbounded":
        raise UnboundedError("The model's objective can fall without end. Bound the added variables.")
    if not solution.found and solution.unsettled_row is not None:
        raise SolverError(f"No answer passed its check. {_unsettled(rows[solution.unsettled_row])}")
    if not solution.found:
        raise no_solution(plan.state)


def _why_infeasible(plan: Plan, model: Any, program: Program, rows: list[Any]) -> str:
    built_in = {id(model.component(name)) for name in origin_of(model).rows}
    added = np.flatnonzero([id(row.parent_component()) not in built_in for row in rows])

    def is_infeasible(kept: Array) -> bool:
        return fails_without(program, np.delete(added, kept), plan.state.clock)

    return conflict([rows[at] for at in added], is_infeasible) or (
        "HiGHS finds that the model has no solution, even without the added constraints. Loosen the built-in ones, "
        "or free the fixed variables."
    )


def _lp_duals(plan: Plan, program: Program, cost: float) -> Array | None:
    try:
        solution = Solver(replace(program, integer=program.integer & False), plan.state.clock, cost).solve()
    except SolverError:
        return None
    return solution.row_duals if solution.outcome == "optimal" else None


def _unsettled(constraint: Any) -> str:
    return f"Floating point cannot settle the row {constraint.name}. Narrow the range of its coefficients."


def _clustering(model: Any, values: dict[int, float], n_points: int) -> tuple[Array, Array | None]:
    def taken(component: pyo.Var) -> dict[Any, float]:
        found = {key: values.get(id(each), each.value if each.fixed else 0) for key, each in members(component).items()}
        return {key: value for key, value in found.items() if value > 1e-6}

    labels = np.full(n_points, -1)
    for (point, cluster), value in taken(model.assign).items():
        if value < 1 - 1e-6:
            raise InputError("The model's solution splits a point among clusters. Keep `assign` binary.")
        labels[point] = cluster
    if "open" not in origin_of(model).variables:
        return labels, None
    sites = np.union1d([site for site, value in taken(model.open).items() if value > 0.5], labels[labels >= 0])
    if "named" in origin_of(model).variables:
        sites = np.array(
            [
                site
                for site, _ in sorted(
                    (key for key, value in taken(model.named).items() if value > 0.5), key=lambda key: key[1]
                )
            ]
        )
    order = np.argsort(sites)
    return np.where(labels >= 0, order[np.searchsorted(sites, labels, sorter=order)], -1), sites.astype(np.int64)
