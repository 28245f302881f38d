"""From named blocks to an editable Pyomo model, and from any linear model to a program for HiGHS.

`to_pyomo` and `polyopt.expand` go the first way, and models that only a MIP solver can take go the second.
"""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.numeric_expr import LinearExpression
from pyomo.core.expr.visitor import identify_variables, replace_expressions
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation, Rows, Variables
from polyopt.formulations.highs import Program
from polyopt.modelling.compact import DEFINITIONS, RULES, define
from polyopt.modelling.linear import LinearModel, domains
from polyopt.modelling.origin import ATTRIBUTE, SUMS, Origin, members, origin_of
from polyopt.problem import Problem


def as_pyomo(formulation: Formulation, problem: Problem | None = None) -> pyo.ConcreteModel:
    """A plain ConcreteModel with one component per block, and the objective `cost`."""
    model = pyo.ConcreteModel(name=formulation.name)
    for variables in formulation.variables:
        _add(model, pyo.Var, variables)
    model.cost = pyo.Objective(expr=_fill(model, formulation, fresh={block.name for block in formulation.variables}))
    if problem is not None:
        setattr(model, ATTRIBUTE, Origin(problem, ()))
        _remember(model, formulation)
    return model


def expand(model: Any, formulation: Formulation) -> None:
    """Write out the built-in rows and costs of a compact model, in place."""
    origin = origin_of(model)
    fresh = [block for block in formulation.variables if block.name not in origin.variables]
    for name in [block.name for block in fresh] + [block.name for block in formulation.rows] + [DEFINITIONS]:
        if model.component(name) is not None:
            raise InputError(f"The expanded model needs the name {name} for a built-in part. Rename your {name}.")
    used, last, origin.last = set(members(model.assign)), origin.last, None
    for block in fresh:
        _add(model, pyo.Var, block)
    cost = _fill(model, formulation, {block.name for block in fresh})
    pairs = next(block for block in formulation.variables if block.name == "assign")
    for forbidden in used.difference(_keys(pairs)):
        model.assign[forbidden].setub(0)
    model.del_component(RULES)
    model.built_in_cost.expr = replace_expressions(model.built_in_cost.expr, {id(model._built_in): cost})
    model.add_component(DEFINITIONS, pyo.ConstraintList())
    origin.is_compact, origin.rows[DEFINITIONS], origin.last = False, [], last
    _remember(model, formulation)
    for name in set(SUMS) & set(origin.variables):
        for key in list(members(model.component(name))):
            define(model, name, key)


def _fill(model: Any, formulation: Formulation, fresh: set[str]) -> Any:
    """Add the rows, give the `fresh` variables their domains, and return the cost."""
    program, columns = formulation.program(), []
    for variables in formulation.variables:
        component, span = model.component(variables.name), formulation.columns_of(variables.name)
        for key, lower, upper in zip(_keys(variables), program.lower[span].tolist(), program.upper[span].tolist()):
            columns.append(variable := component[key])
            if variables.name in fresh:
                if variables.integer:
                    variable.domain = pyo.Binary if (lower, upper) == (0, 1) else pyo.Integers
                variable.bounds = (lower, upper)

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
    return linear(priced, program.cost[priced])


def _remember(model: Any, formulation: Formulation) -> None:
    origin = origin_of(model)
    origin.variables = tuple(dict.fromkeys([*origin.variables, *(block.name for block in formulation.variables)]))
    for rows in formulation.rows:
        origin.rows[rows.name] = [row.expr for row in members(model.component(rows.name)).values()]
    for block in formulation.variables:
        if block.name in ("radius", "share"):
            origin.objective = np.atleast_1d(block.cost)


def as_program(linear: LinearModel) -> Program:
    """Two last columns, fixed at 1, hold the whole part and the rest of each large constant."""
    is_large, parts = np.abs(linear.constants) > 1e4, np.zeros((len(linear.owners), 2))
    for row in np.flatnonzero(is_large).tolist():
        parts[row] = _split_constant(linear, row)
    matrix, constants = (
        sparse.hstack([linear.matrix, sparse.csr_array(parts)], format="csr"),
        linear.constants * ~is_large,
    )
    lower, upper, integer = (np.append(each, np.ones(2, each.dtype)) for each in domains(linear.variables))
    least, most = ((side - constants)[1:] for side in (linear.lower, linear.upper))
    return Program(matrix[[0]].toarray()[0], lower, upper, integer, matrix[1:], least, most, float(constants[0]))


def _split_constant(linear: LinearModel, row: int) -> tuple[float, float]:
    """Multiplying out 5 − 1e20 (1 − z) loses the 5. It is read from the expression, at a point where the Ms cancel."""
    owner, constant, span = linear.owners[row], linear.constants[row], slice(*linear.matrix.indptr[row : row + 2])
    expression = owner.to_bounded_expression(True)[1] if row else owner.expr
    whole, point, cancelled = float(round(constant)), {}, [float(round(constant))]
    for column, factor in sorted(
        zip(linear.matrix.indices[span], linear.matrix.data[span]), key=lambda term: -abs(term[1])
    ):
        left = math.fsum(cancelled)
        helps = bool(abs(left) > 1e-3 * abs(whole) and abs(left + factor) < abs(left))
        point[id(linear.variables[column])] = int(helps)
        cancelled += [factor] * helps
    if abs(left := math.fsum(cancelled)) > 1e-3 * abs(whole):
        return whole, constant - whole
    # Variables whose terms cancel are not among the linear ones.
    point = {id(variable): 0 for variable in identify_variables(expression, include_fixed=False)} | point
    return whole, pyo.value(replace_expressions(expression, point)) - left


def _keys(block: Variables | Rows) -> list[Any]:
    if block.index is None:
        return [None]
    keys = block.index.tolist()
    return keys if block.index.ndim == 1 else [tuple(key) for key in keys]


def _add(model: pyo.ConcreteModel, kind: Any, block: Variables | Rows) -> Any:
    model.add_component(block.name, kind() if block.index is None else kind(_keys(block)))
    return model.component(block.name)
