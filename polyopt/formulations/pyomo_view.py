"""From named blocks to an editable Pyomo model, and from any linear model back to arrays."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException
from pyomo.core.expr.numeric_expr import LinearExpression
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler
from scipy import sparse

from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation, Rows, Variables
from polyopt.highs import Program
from polyopt.kernels import Array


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


def as_program(model: pyo.ConcreteModel) -> tuple[Program, list[Any]]:
    """The arrays of a linear model that minimises, and the Pyomo variable of each column."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1 or objectives[0].sense != pyo.minimize:
        raise InputError(
            f"The model needs exactly one active objective, which it minimises; it has {len(objectives)}. "
            "Deactivate the others, and negate one that is maximised."
        )
    try:
        form = LinearStandardFormCompiler().write(model, format="MIXED_STANDARD_FORM")
    except (ValueError, PyomoException) as error:
        raise InputError(f"The model cannot be solved as a linear program: {error}") from error
    sense = np.array([row.bound_type for row in form.rows])
    right = np.asarray(form.rhs, dtype=np.float64)
    bounds = np.array([variable.bounds for variable in form.columns], dtype=np.float64).reshape(-1, 2)
    program = Program(
        cost=form.c.toarray()[0].astype(np.float64),
        lower=np.where(np.isnan(bounds[:, 0]), -np.inf, bounds[:, 0]),
        upper=np.where(np.isnan(bounds[:, 1]), np.inf, bounds[:, 1]),
        integer=np.array([not variable.is_continuous() for variable in form.columns]),
        matrix=sparse.csr_array(form.A, dtype=np.float64),
        row_lower=np.where(sense <= 0, right, -np.inf),
        row_upper=np.where(sense >= 0, right, np.inf),
        offset=float(form.c_offset[0]),
    )
    return program, list(form.columns)


def _keys(block: Variables | Rows) -> list[Any]:
    if block.index is None:
        return [None]
    keys = block.index.tolist()
    return keys if block.index.ndim == 1 else [tuple(key) for key in keys]


def _add(model: pyo.ConcreteModel, kind: Any, block: Variables | Rows) -> Any:
    model.add_component(block.name, kind() if block.index is None else kind(_keys(block)))
    return model.component(block.name)
