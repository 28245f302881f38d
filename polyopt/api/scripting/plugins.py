"""`SolverFactory("polyopt")` and `TransformationFactory("polyopt.expand")`. Importing this module registers both.

That happens as soon as a program has imported both polyopt and Pyomo, so their classes import what they need later.
"""

import sys
from importlib.metadata import version
from typing import Any, Self

from pyomo.common.collections import Bunch
from pyomo.core import Constraint, SymbolMap, Transformation, TransformationFactory, Var
from pyomo.opt import Solution, SolutionStatus, SolverFactory, SolverResults, SolverStatus, TerminationCondition

from polyopt.api.solve import plan_for, solve
from polyopt.engine.strategy import showing_log
from polyopt.errors import InfeasibleError, InputError, NoSolutionError, UnboundedError
from polyopt.modelling.origin import members, origin_of
from polyopt.result import Result

_OPTIONS = {"timelimit": "time_limit", "mip_rel_gap": "gap", "mipgap": "gap", "rel_gap": "gap", "seed": "random_state"}
_OPTIONS |= {name: name for name in ("time_limit", "gap", "random_state")}
_WITHOUT_EFFECT = ("keepfiles", "symbolic_solver_labels", "warmstart", "suffixes", "report_timing")
_ENDINGS = {
    "proof": (SolverStatus.ok, TerminationCondition.optimal),
    "time_limit": (SolverStatus.aborted, TerminationCondition.maxTimeLimit),
    "interrupt": (SolverStatus.aborted, TerminationCondition.userInterrupt),
    "stalled": (SolverStatus.ok, TerminationCondition.feasible),
    InfeasibleError: (SolverStatus.warning, TerminationCondition.infeasible),
    UnboundedError: (SolverStatus.warning, TerminationCondition.unbounded),
    NoSolutionError: (SolverStatus.aborted, TerminationCondition.maxTimeLimit),
}


@TransformationFactory.register("polyopt.expand", doc="Write out a compact polyopt model, for any solver.")
class Expand(Transformation):
    def _apply_to(self, model: Any, **_: Any) -> None:
        from polyopt.formulations.pyomo_view import expand

        if (origin := origin_of(model)).is_compact:
            expand(model, plan_for(origin.problem, None, 0.0, 0).formulation())


@SolverFactory.register("polyopt", doc="polyopt's own solver, for models from polyopt.to_pyomo.")
class PolyoptSolver:
    """`options` takes time_limit, gap and random_state. After `solve`, `result` holds polyopt's `Result` or None."""

    name = "polyopt"

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self.options, self.result = Bunch(**(options or {})), None  # type: Any, Result | None

    def solve(
        self, model: Any, tee: bool = False, load_solutions: bool = True, options: Any = None, **more: Any
    ) -> SolverResults:
        settings = dict(self.options) | dict(options or {}) | {k: v for k, v in more.items() if v is not None}
        for name in settings.keys() - _OPTIONS.keys() - set(_WITHOUT_EFFECT):
            raise InputError(f"polyopt has no option {name!r}. It takes time_limit, gap and random_state.")
        settings = {_OPTIONS[name]: value for name, value in settings.items() if name in _OPTIONS}
        origin, results, self.result = origin_of(model), SolverResults(), None
        results.solver.name, results.problem.name, results.problem.sense = self.name, model.name, "minimize"
        before = [] if load_solutions else [(each, each.value) for each in _variables(model)]
        try:
            with showing_log(tee, sys.stdout):
                self.result = result = solve(origin.problem, model=model, **settings)
        except (InfeasibleError, UnboundedError, NoSolutionError) as error:
            results.solver.status, results.solver.termination_condition = _ENDINGS[type(error)]
            results.solver.message = results.solver.termination_message = str(error)
            return results
        results.solver.status, results.solver.termination_condition = _ENDINGS[result.stopped_by]
        results.solver.message = results.solver.termination_message = str(result)
        results.problem.lower_bound, results.problem.upper_bound = result.lower_bound, result.cost
        results.solver.wallclock_time = results.solver.time = result.seconds
        if not load_solutions:
            _move_solution(model, result, results)
        for variable, value in before:
            variable.set_value(value, skip_validation=True)
        return results

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def warm_start_capable(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in version("polyopt").split(".")[:3])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def _variables(model: Any) -> list[Any]:
    return [each for component in model.component_objects(Var) for each in members(component).values()]


def _move_solution(model: Any, result: Result, results: SolverResults) -> None:
    """Into `results`, for `model.solutions.load_from`."""
    solution, symbols = Solution(), SymbolMap()
    solution.status = SolutionStatus.optimal if result.status == "optimal" else SolutionStatus.feasible
    solution.gap, duals = result.gap, model.component("dual") or {}
    for number, variable in enumerate(_variables(model)):
        if variable.value is not None:
            symbols.addSymbol(variable, symbol := f"x{number}")
            solution.variable[symbol] = {"Value": variable.value}
    for number, (row, price) in enumerate(duals.items()):
        if row.ctype is Constraint:
            symbols.addSymbol(row, symbol := f"c{number}")
            solution.constraint[symbol] = {"Dual": price}
    results.solution.insert(solution)
    results._smap = symbols
