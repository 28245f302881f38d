"""From named blocks to an editable Pyomo model, and from any linear model back to arrays.

`to_pyomo` goes the first way, and `solve(model=...)` the second.
"""

import math
from itertools import chain
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException
from pyomo.core.expr.numeric_expr import LinearExpression
from pyomo.core.expr.visitor import identify_variables, replace_expressions
from pyomo.repn import generate_standard_repn
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import InfeasibleError, InputError
from polyopt.formulations.blocks import Formulation, Rows, Variables
from polyopt.formulations.highs import Program

_LINEAR_COMPONENTS = {
    *(pyo.Block, pyo.Var, pyo.Constraint, pyo.Objective, pyo.Expression, pyo.Param, pyo.Suffix),
    *(pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.BuildAction, pyo.BuildCheck),
}


def as_pyomo(formulation: Formulation) -> pyo.ConcreteModel:
    """A plain ConcreteModel with one component per block, and the objective `cost`."""
    program = formulation.program()
    model = pyo.ConcreteModel(name=formulation.name)
    columns: list[Any] = []
    for variables in formulation.variables:
        component = _add(model, pyo.Var, variables)
        span = formulation.columns_of(variables.name)
        for key, lower, upper in zip(_keys(variables), program.lower[span].tolist(), program.upper[span].tolist()):
            variable = component[key]
            if variables.integer:
                variable.domain = pyo.Binary if (lower, upper) == (0, 1) else pyo.Integers
            variable.bounds = (lower, upper)
            columns.append(variable)

    def linear(indices: Array, factors: Array) -> Any:
        terms = [columns[index] for index in indices.tolist()]
        return LinearExpression(constant=0, linear_coefs=factors.tolist(), linear_vars=terms)

    matrix = program.matrix
    for rows in formulation.rows:
        component = _add(model, pyo.Constraint, rows)
        for row, key in enumerate(_keys(rows), formulation.rows_of(rows.name).start):
            entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
            body = linear(matrix.indices[entries], matrix.data[entries])
            lower, upper = float(program.row_lower[row]), float(program.row_upper[row])
            if entries.start == entries.stop and lower <= 0 <= upper:
                continue
            component[key] = (body, lower) if lower == upper else (lower, body, upper)
    priced = np.flatnonzero(program.cost)
    model.cost = pyo.Objective(expr=linear(priced, program.cost[priced]))
    return model


def as_program(model: pyo.ConcreteModel, clock: Clock) -> tuple[Program, list[Any], list[Any]] | None:
    """The arrays of a linear model that minimises, each column's variable and each row's constraint.

    It is None if time runs out, which is why Pyomo's own compiler is not used. Two last columns, fixed at 1, hold the
    whole part and the rest of each large constant.
    """
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1 or objectives[0].sense != pyo.minimize:
        raise InputError(
            f"The model needs exactly one active objective, which it minimises; it has {len(objectives)}. "
            "Deactivate the others, and negate one that is maximised."
        )
    for component in model.component_objects(active=True):
        if component.ctype not in _LINEAR_COMPONENTS:
            raise InputError(f"{component.name} is a {component.ctype.__name__}. Write it as linear constraints.")
    _require_fixed_values_allowed(model)
    column_of: dict[int, int] = {}
    variables: list[Any] = []
    sides: list[tuple[float, float, float]] = []
    constraints, entries, columns, starts = [], [], [], [0]
    large: dict[int, tuple[float, float]] = {}
    for row in chain(objectives, model.component_data_objects(pyo.Constraint, active=True)):
        if clock.expired:
            return None
        lower, body, upper = (0.0, row.expr, 0.0) if row is objectives[0] else row.to_bounded_expression(True)
        terms = _linear_terms(body, row)
        for variable in terms.linear_vars:
            if id(variable) not in column_of:
                column_of[id(variable)] = len(variables)
                variables.append(variable)
            columns.append(column_of[id(variable)])
        entries += terms.linear_coefs
        starts.append(len(columns))
        if is_large := abs(terms.constant) > 1e4:
            large[len(sides)] = _split_constant(body, terms)
        constant = 0.0 if is_large else terms.constant
        sides.append((-np.inf if lower is None else lower, np.inf if upper is None else upper, constant))
        constraints.append(row)
    matrix = sparse.csr_array((entries, columns, starts), shape=(len(sides), len(variables)), dtype=np.float64)
    parts = np.zeros((len(sides), 2))
    parts[list(large)] = np.reshape(list(large.values()), (-1, 2))
    matrix = sparse.hstack([matrix, sparse.csr_array(parts)], format="csr")
    row_lower, row_upper, constants = np.array(sides, dtype=np.float64).T
    bounds = np.array([variable.bounds for variable in variables] + [(1, 1)] * 2, dtype=np.float64)
    by_domain = {id(variable.domain): variable for variable in variables}
    whole = {domain: _is_integer(variable) for domain, variable in by_domain.items()}
    program = Program(
        cost=matrix[[0]].toarray()[0],
        lower=np.where(np.isnan(bounds[:, 0]), -np.inf, bounds[:, 0]),
        upper=np.where(np.isnan(bounds[:, 1]), np.inf, bounds[:, 1]),
        integer=np.array([whole[id(variable.domain)] for variable in variables] + [True] * 2),
        matrix=matrix[1:],
        row_lower=(row_lower - constants)[1:],
        row_upper=(row_upper - constants)[1:],
        offset=float(constants[0]),
    )
    return program, variables, constraints[1:]


def _linear_terms(expression: Any, owner: Any) -> Any:
    try:
        terms = generate_standard_repn(expression, quadratic=False)
    except (ValueError, PyomoException) as error:
        raise InputError(f"The model cannot be solved as a linear program, because of {owner.name}: {error}") from error
    if not terms.is_linear():
        raise InputError(f"The model cannot be solved as a linear program: {owner.name} has nonlinear terms.")
    if not all(map(math.isfinite, (terms.constant, *terms.linear_coefs))):
        raise InputError(f"{owner.name} has a coefficient that is NaN or infinite. Use finite numbers.")
    return terms


def _split_constant(expression: Any, terms: Any) -> tuple[float, float]:
    """Multiplying out 5 − 1e20 (1 − z) loses the 5. It is read from the expression, at a point where the Ms cancel."""
    whole, point, cancelled = float(round(terms.constant)), {}, [float(round(terms.constant))]
    for variable, factor in sorted(zip(terms.linear_vars, terms.linear_coefs), key=lambda term: -abs(term[1])):
        left = math.fsum(cancelled)
        helps = abs(left) > 1e-3 * abs(whole) and abs(left + factor) < abs(left)
        point[id(variable)] = int(helps)
        cancelled += [factor] * helps
    if abs(left := math.fsum(cancelled)) > 1e-3 * abs(whole):
        return whole, terms.constant - whole
    # Variables whose terms cancel are not among the linear ones.
    point = {id(variable): 0 for variable in identify_variables(expression, include_fixed=False)} | point
    return whole, pyo.value(replace_expressions(expression, point)) - left


def _is_integer(variable: Any) -> bool:
    """Refuses a domain that is neither an interval nor a run of consecutive integers."""
    first, last, step = variable.domain.get_interval()
    if step != 0 and not (step == 1 and all(end is None or end == round(end) for end in (first, last))):
        raise InputError(
            f"The domain of {variable.name} is neither an interval nor consecutive integers. "
            "Write it as a step times an integer variable, or with one binary variable for each value."
        )
    return step == 1


def _require_fixed_values_allowed(model: pyo.ConcreteModel) -> None:
    for variable in model.component_data_objects(pyo.Var):
        if variable.fixed and (value := variable.value) is not None:
            lower, upper = variable.bounds
            too_low, too_high = lower is not None and value < lower, upper is not None and value > upper
            if too_low or too_high or value not in variable.domain:
                raise InfeasibleError(f"{variable.name} is fixed at {value}, outside its bounds or its domain.")


def _keys(block: Variables | Rows) -> list[Any]:
    if block.index is None:
        return [None]
    keys = block.index.tolist()
    return keys if block.index.ndim == 1 else [tuple(key) for key in keys]


def _add(model: pyo.ConcreteModel, kind: Any, block: Variables | Rows) -> Any:
    model.add_component(block.name, kind() if block.index is None else kind(_keys(block)))
    return model.component(block.name)
