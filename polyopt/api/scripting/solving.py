"""`solve(problem, model=...)`: the edits become shapes, the problem's plan runs, and the model gets the solution."""

from dataclasses import replace
from typing import Any

from polyopt._runtime.kernels import EPSILON
from polyopt.api.scripting.by_mip import solve_by_mip
from polyopt.api.scripting.diagnosis import explained, require_bounded
from polyopt.api.scripting.loading import checked_values, fill_duals, load, row_prices
from polyopt.api.solve import conclude
from polyopt.api.start import start_from
from polyopt.engine.plan import Plan
from polyopt.engine.strategy import log
from polyopt.errors import InfeasibleError, NoSolutionError, TooLargeError
from polyopt.modelling.edits import Edits, NeedsMipError
from polyopt.modelling.origin import origin_of
from polyopt.modelling.reading import read_edits
from polyopt.result import Result

_NO_DUALS = "The dual suffix is empty, since only sums over candidates price their rows."


def solve_model(plain: Plan, model: Any, start: Any) -> Result:
    """`plain` is the plan for the problem without the edits."""
    edits, found = None, None
    try:
        edits = read_edits(plain.problem, model, plain.state.clock)
        found = _by_own_methods(plain, edits, model, start)
        if found.stopped_by != "stalled" or edits.problem is plain.problem or found.center_indices is None:
            return found
        reason = "floating point kept polyopt's own bound from closing"
    except NeedsMipError as error:
        reason = str(error)
        if edits is not None:
            require_bounded(plain, edits)
    log.info("MIP solver: %s", reason)
    if found is None:
        return solve_by_mip(plain, model, reason)
    try:
        return solve_by_mip(plain, model, reason, found)
    except (TooLargeError, NoSolutionError):
        return found


def _by_own_methods(plain: Plan, edits: Edits, model: Any, start: Any) -> Result:
    origin = origin_of(model)
    try:
        plan = plain.with_problem(edits.problem)
        if start is not None:
            start_from(plan, start)
        elif origin.last is not None:
            plan.resume_prices(origin.prices)
            plan.resume(origin.last)
        plan.prove()
        if plan.state.answer is None and not plan.state.finished and plan.problem.criterion.has_sites:
            raise NeedsMipError("floating point kept polyopt's own search from an answer")
        result = conclude(plan, "stalled", (lambda _: "") if len(edits.lower) else None)
    except InfeasibleError as error:
        raise explained(plain, edits, error) from None
    if edits.problem is not plain.problem:
        result = replace(result, model_hash=edits.problem.fingerprint)
    if result.cost and EPSILON * abs(edits.linear.constants[0]) > 1e-9 * abs(result.cost):
        raise NeedsMipError("the objective has a constant that swallows its last digits")
    load(model, result, checked_values(model, edits, result))
    origin.prices = plan.root_prices
    owners = [edits.linear.owners[row] for row in edits.numbers]
    if not fill_duals(model, owners, row_prices(edits, result, origin.prices)):
        result = replace(result, note=f"{result.note} {_NO_DUALS}".lstrip())
    return result
