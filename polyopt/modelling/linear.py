"""A linear Pyomo model as arrays. Pyomo's own compiler is not used, since it cannot stop at a time limit."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException
from pyomo.core.expr.numeric_expr import LinearExpression
from pyomo.repn import generate_standard_repn
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import InfeasibleError, InputError, NoSolutionError
from polyopt.modelling.origin import members

_LINEAR_COMPONENTS = {
    *(pyo.Block, pyo.Var, pyo.Constraint, pyo.Objective, pyo.Expression, pyo.Param, pyo.Suffix),
    *(pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.BuildAction, pyo.BuildCheck),
}


@dataclass(frozen=True, eq=False)
class LinearModel:
    """lower ≤ matrix @ variables + constants ≤ upper, where the first row is the objective and has no sides.

    Each row's owner is the objective, a constraint, or a variable whose bounds it states.
    """

    variables: list[Any]
    owners: list[Any]
    matrix: sparse.csr_array
    constants: Array
    lower: Array
    upper: Array


def read_linear(
    model: Any, clock: Clock, skipped: Collection[str] = (), bounded: Sequence[tuple[Any, float, float]] = ()
) -> LinearModel:
    """Without the `skipped` constraints of the top block, and with a row for each variable that is `bounded`."""
    column_of: dict[int, int] = {}
    variables: list[Any] = []
    owners: list[Any] = []
    sides, entries, columns, starts = [], [], [], [0]
    for owner, lower, (terms, factors, constant), upper in _rows(model, skipped, bounded):
        if len(owners) % 64 == 0 and clock.expired:
            raise NoSolutionError(f"The time ran out after {clock.elapsed:.1f} s, while the model was being read.")
        for variable in terms:
            if (column := column_of.setdefault(id(variable), len(variables))) == len(variables):
                variables.append(variable)
            columns.append(column)
        entries += factors
        starts.append(len(columns))
        sides.append((constant, -np.inf if lower is None else lower, np.inf if upper is None else upper))
        owners.append(owner)
    matrix = sparse.csr_array((entries, columns, starts), shape=(len(owners), len(variables)), dtype=np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return LinearModel(variables, owners, matrix, *np.array(sides, dtype=np.float64).T)


def _rows(model: Any, skipped: Collection[str], bounded: Sequence[tuple[Any, float, float]]) -> Iterator[Any]:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1 or objectives[0].sense != pyo.minimize:
        raise InputError(
            f"The model needs exactly one active objective, which it minimises; it has {len(objectives)}. "
            "Deactivate the others, and negate one that is maximised."
        )
    for kind in model.collect_ctypes(active=True) - _LINEAR_COMPONENTS:
        name = next(model.component_objects(kind, active=True)).name
        raise InputError(f"{name} is a {kind.__name__}. Write it as linear constraints.")
    _require_fixed_values_allowed(model)
    yield objectives[0], None, _terms(objectives[0].expr, objectives[0]), None
    for component in model.component_objects(pyo.Constraint, active=True):
        for row in () if component.name in skipped else component.values():
            if row.active:
                lower, body, upper = row.to_bounded_expression(True)
                yield row, lower, _terms(body, row), upper
    for variable, lower, upper in bounded:
        yield variable, lower, ([variable], [1.0], 0.0), upper


def _terms(expression: Any, owner: Any) -> tuple[Sequence[Any], Sequence[float], float]:
    """The variables, their factors and the constant. Fixed variables count as constants."""
    if type(expression) is LinearExpression and expression.nargs() <= 8:  # the short rows that come in millions
        parts = expression.args
        if all(type(part) not in (int, float) and part.is_variable_type() and not part.fixed for part in parts):
            return parts, [1.0] * len(parts), 0.0
    try:
        terms = generate_standard_repn(expression, quadratic=False)
    except (ValueError, PyomoException) as error:
        raise InputError(f"The model cannot be solved as a linear program, because of {owner.name}: {error}") from error
    if not terms.is_linear():
        raise InputError(f"The model cannot be solved as a linear program: {owner.name} has nonlinear terms.")
    if not all(map(math.isfinite, (terms.constant, *terms.linear_coefs))):
        raise InputError(f"{owner.name} has a coefficient that is NaN or infinite. Use finite numbers.")
    return terms.linear_vars, terms.linear_coefs, terms.constant


def domains(variables: Sequence[Any]) -> tuple[Array, Array, Array]:
    """The lower and upper bounds, and which variables are integers."""
    lower, upper = np.array([variable.bounds for variable in variables], np.float64).reshape(-1, 2).T
    by_domain = {id(variable.domain): variable for variable in variables}
    is_whole = {domain: _is_integer(variable) for domain, variable in by_domain.items()}
    integer = np.array([is_whole[id(variable.domain)] for variable in variables], np.bool_)
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper), integer


def _is_integer(variable: Any) -> bool:
    """Refuses a domain that is neither an interval nor a run of consecutive integers."""
    first, last, step = variable.domain.get_interval()
    if step != 0 and not (step == 1 and all(end is None or end == round(end) for end in (first, last))):
        raise InputError(
            f"The domain of {variable.name} is neither an interval nor consecutive integers. "
            "Write it as a step times an integer variable, or with one binary variable for each value."
        )
    return step == 1


def _require_fixed_values_allowed(model: Any) -> None:
    for component in model.component_objects(pyo.Var):
        for variable in members(component).values():
            if variable.fixed and (value := variable.value) is not None:
                lower, upper = variable.bounds
                too_low, too_high = lower is not None and value < lower, upper is not None and value > upper
                if too_low or too_high or value not in variable.domain:
                    raise InfeasibleError(f"{variable.name} is fixed at {value}, outside its bounds or its domain.")
