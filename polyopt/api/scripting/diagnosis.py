"""Why a user's model has no best solution: a small set of its constraints, or variables that gain without end."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.visitor import identify_variables

from polyopt._runtime.kernels import Array
from polyopt.api.solve import why_infeasible
from polyopt.engine.conflicts import irreducible
from polyopt.engine.plan import Plan
from polyopt.engine.state import SearchState
from polyopt.errors import InfeasibleError, UnboundedError
from polyopt.formulations.highs import Program
from polyopt.formulations.mip import solve_mip
from polyopt.modelling.edits import Edits, NeedsMipError

_LISTED = 25
_TRIAL_SHARE = 0.1  # of the time that is left, for one question whether some rows can be met


def explained(plain: Plan, edits: Edits, error: InfeasibleError) -> InfeasibleError:
    """With the same record."""
    if not len(edits.lower):
        return error
    owners = [edits.linear.owners[row] for row in edits.numbers]
    message = conflict(owners, lambda rows: _is_infeasible(plain, edits.only(rows)))
    (named := InfeasibleError(message or _without_edits(plain))).certificate = error.certificate
    return named


def conflict(owners: list[Any], is_infeasible: Callable[[Array], bool]) -> str:
    """The message that names a few rows which cannot hold together. Empty if the problem needs none to fail."""
    by_component: dict[int, list[int]] = {}
    for row, owner in enumerate(owners):
        by_component.setdefault(id(owner.parent_component()), []).append(row)
    groups = list(by_component.values())

    def rows_of(chosen: list[int]) -> Array:
        return np.array(sorted(row for group in chosen for row in groups[group]), np.int64)

    if is_infeasible(rows_of([])):
        return ""
    suspects = rows_of(irreducible(len(groups), lambda chosen: is_infeasible(rows_of(chosen))))
    rows = suspects[irreducible(len(suspects), lambda chosen: is_infeasible(suspects[chosen]))]
    named = [owners[row] for row in rows]
    for owner in named[:_LISTED]:  # fixed variables were read as constants
        named += (
            [each for each in identify_variables(owner.body) if each.fixed] if owner.ctype is pyo.Constraint else []
        )
    names = list(dict.fromkeys(map(_name, named[: _LISTED + 1])))
    listed = ", ".join(names[:_LISTED]) + ", …" * (len(names) > _LISTED)
    what = "this constraint" if len(names) == 1 else "all of these at once"
    return f"Under the problem's own rules, no solution meets {what}: {listed}. Loosen or drop one."


def _name(owner: Any) -> str:
    if owner.ctype is not pyo.Var:
        return owner.name
    return f"{owner.name} fixed at {owner.value:g}" if owner.fixed else f"the bounds of {owner.name}"


def _without_edits(plain: Plan) -> str:
    return f"The problem has no solution even without the model's edits. {why_infeasible(plain)}"


def _is_infeasible(plain: Plan, edits: Edits) -> bool:
    """False also if that cannot be shown soon."""
    clock = plain.state.clock
    if clock.expired:
        return False
    trial = replace(plain, state=SearchState(clock.within(min(_TRIAL_SHARE * clock.remaining, 30)), gap=0.999))
    try:
        plan = trial.with_problem(edits.problem)
        plan.prove()
    except InfeasibleError:
        return True
    except NeedsMipError:
        return False
    return plan.state.answer is None and plan.state.closed


def require_bounded(plain: Plan, edits: Edits) -> None:
    """Raise if the user's variables can move without end in a direction that lowers the cost."""
    variables, matrix = edits.variables, edits.matrices["variables"]
    if not len(variables):
        return
    least, most = (np.where(np.isinf(side), side, 0.0) for side in (edits.lower, edits.upper))
    lower, upper = -1.0 * np.isinf(variables.lower), 1.0 * np.isinf(variables.upper)
    ray = solve_mip(
        Program(variables.cost, lower, upper, np.zeros(len(variables), np.bool_), matrix, least, most),
        plain.state.clock,
        0.0,
    )
    if not ray.found or ray.cost >= -1e-7 * np.abs(variables.cost * ray.values).sum():
        return
    if _is_infeasible(plain, everything := edits.only(np.arange(len(edits.lower)))):
        raise explained(plain, everything, InfeasibleError("The problem has no solution."))
    names = [edits.own[at].name for at in np.flatnonzero(variables.cost * ray.values < 0)[:_LISTED]]
    raise UnboundedError(
        f"The model's objective can fall without end, through {', '.join(names)}. Bound those variables."
    )
