"""The compact model: `open`, variables that exist once they are used, and one component for all built-in rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.constraint import ScalarConstraint
from pyomo.core.base.var import IndexedVar
from pyomo.core.expr.numeric_expr import LinearExpression, SumExpression
from scipy import sparse

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.modelling.origin import ATTRIBUTE, SUMS, Origin, members, origin_of
from polyopt.problem import Problem

RULES, DEFINITIONS = "built_in_rules", "sums_over_assign"
_ALL = object()


class CompactModel(pyo.ConcreteModel):
    """Its `load` is a variable, where Pyomo has a method that only abstract models need."""

    _Block_reserved_words = pyo.ConcreteModel._Block_reserved_words - {"load"}


class OnDemand(IndexedVar):
    """A member exists once it is used. Slices and iteration cover all members, so that no sum misses any."""

    def __getitem__(self, index: Any) -> Any:
        parts = index if type(index) is tuple else (index,)
        if any(type(part) is slice or part is ... for part in parts):
            sets = list(self.index_set().subsets())
            parts = (slice(None),) * len(sets) if ... in parts else parts
            for key in _matching(parts, sets):
                super().__getitem__(key)
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.index_set())

    # Pyomo's own walks over a model name an order, and get the members that exist.

    def keys(self, sort: Any = _ALL, ordered: Any = None) -> Iterator[Any]:
        return iter(self) if sort is _ALL else iter(sorted(members(self)))

    def values(self, sort: Any = _ALL, ordered: Any = None) -> Iterator[Any]:
        return map(self.__getitem__, self.keys(sort))

    def items(self, sort: Any = _ALL, ordered: Any = None) -> Iterator[tuple[Any, Any]]:
        return ((key, self[key]) for key in self.keys(sort))

    def _getitem_when_not_present(self, index: Any) -> Any:
        variable, model = super()._getitem_when_not_present(index), self.parent_block()
        origin, name = origin_of(model), self.local_name
        if origin.last is not None:
            variable.set_value(float(origin.values(name, [index], origin.last)[0]), skip_validation=True)
        if not origin.is_compact and name in SUMS:
            define(model, name, index)
        elif not origin.is_compact and name == "assign" and DEFINITIONS in origin.rows:
            variable.setub(0)  # expanding has made all pairs that are allowed
        return variable


def _matching(parts: tuple[Any, ...], sets: list[Any]) -> Iterator[Any]:
    choices = [each if type(part) is slice else [part] for part, each in zip(parts, sets)]
    return iter(choices[0]) if len(choices) == 1 else ((i, j) for i in choices[0] for j in choices[1])


class BuiltInRules(ScalarConstraint):
    """Stands for all built-in rows. Any solver that reads it gets an error."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            "Only polyopt can solve a compact model. For another solver, first call "
            'pyo.TransformationFactory("polyopt.expand").apply_to(model).'
        )

    to_bounded_expression = _refuse
    expr = body = lower = upper = lb = ub = property(_refuse)

    def _pprint(self) -> tuple[Any, ...]:
        return [("Active", self.active)], [(None, self)], ("Holds",), lambda *_: ["the rules of the problem"]

    def display(self, prefix: str = "", ostream: Any = None) -> None:
        self.pprint(ostream, prefix=prefix)


def compact_model(problem: Problem) -> CompactModel:
    model, has_sites = CompactModel(name=problem.objective), problem.criterion.has_sites
    points, units = pyo.RangeSet(0, problem.n_points - 1), pyo.RangeSet(0, problem.units[0] - 1)
    variables = {
        "assign": OnDemand(points, units, domain=pyo.Binary, dense=False),
        "load": OnDemand(units, dense=False),
        "assign_sum": pyo.Var(pyo.NonNegativeIntegers, dense=False),
        "_built_in": pyo.Var(),
    }
    if has_sites:
        variables |= {"open": pyo.Var(units, domain=pyo.Binary), "distance": OnDemand(points, dense=False)}
    if any("left_out" in rows.matrices for rows in problem.shapes.rows):
        variables["left_out"] = OnDemand(points, domain=pyo.Binary, dense=False)
    setattr(model, ATTRIBUTE, Origin(problem, tuple(variables), is_compact=True))
    for name, variable in variables.items():
        model.add_component(name, variable)
    for site in problem.shapes.fixed.tolist():
        model.open[site].setlb(1)
    model.built_in_cost = pyo.Expression(expr=model._built_in)
    model.add_component(RULES, BuiltInRules(expr=model._built_in >= 0))
    model.cost = pyo.Objective(expr=SumExpression([model.built_in_cost]))  # or += would change the named expression
    return model


def assign_sum(model: Any, table: Any) -> Any:
    """Σ table[i, j] · assign[i, j], for a constraint or the objective. In a compact model it creates no `assign`.

    `table` is dense or sparse, with a row per point and a column per candidate, or per cluster in k-means.

    Examples
    --------
    >>> import polyopt
    >>> model = polyopt.to_pyomo(Problem([[0], [1], [9]], k=2, objective="kmedian"), compact=True)
    >>> model.one_away = pyo.Constraint(expr=assign_sum(model, [[0, 0, 1], [0, 0, 1], [0, 0, 0]]) >= 1)
    """
    origin = origin_of(model)
    table = sparse.csr_array(table if sparse.issparse(table) else np.atleast_2d(validation.as_floats(table, "table")))
    if table.shape != (shape := (origin.problem.n_points, origin.problem.units[0])):
        raise InputError(
            f"table has the shape {table.shape}, but needs {shape}: a row per point and a column per "
            f"{origin.problem.units[1]}."
        )
    if not np.isfinite(table.data).all():
        raise InputError("table holds NaN or inf. Use finite numbers; a forbidden pair counts as 0 anyway.")
    by_unit = sparse.csr_array(table.T, dtype=np.float64)
    by_unit.sum_duplicates()
    if "assign_sum" not in origin.variables:
        return _written_out(model, by_unit)
    origin.tables.append(by_unit)
    variable = model.assign_sum[key := len(origin.tables) - 1]
    if origin.last is not None:
        variable.set_value(float(origin.values("assign_sum", [key], origin.last)[0]))
    if not origin.is_compact:
        define(model, "assign_sum", key)
    return variable


def table_of(origin: Origin, name: str, keys: Array, factors: Array) -> sparse.csr_array:
    """Σ factors · the members of a variable in `SUMS`, as factors on `assign` with a row per unit."""
    problem, order = origin.problem, np.argsort(keys)
    keys, factors, (m, n) = keys[order], factors[order], (problem.units[0], problem.n_points)
    if name == "assign_sum":
        return sum((factor * origin.tables[key] for key, factor in zip(keys, factors)), sparse.csr_array((m, n)))
    if name == "load":
        starts = n * np.searchsorted(keys, np.arange(m + 1))
        entries = np.outer(factors, origin.amounts).ravel(), np.tile(np.arange(n), len(keys)), starts
    else:
        distances = problem.distances.block(np.arange(m), keys)
        distances[distances == np.inf] = 0.0
        entries = (distances * factors).ravel(), np.tile(keys, m), len(keys) * np.arange(m + 1)
    table = sparse.csr_array(entries, shape=(m, n))
    table.eliminate_zeros()
    return table


def define(model: Any, name: str, key: int) -> None:
    """In an expanded model, add the row that ties a variable in `SUMS` to `assign`."""
    origin, table = origin_of(model), table_of(origin_of(model), name, np.array([key]), np.ones(1))
    row = model.component(DEFINITIONS).add(model.component(name)[key] == _written_out(model, table))
    origin.rows[DEFINITIONS].append(row.expr)


def _written_out(model: Any, by_unit: sparse.csr_array) -> Any:
    entries, allowed = by_unit.tocoo(), members(model.assign)
    terms = zip(zip(entries.col.tolist(), entries.row.tolist()), entries.data.tolist())
    return LinearExpression([factor * allowed[key] for key, factor in terms if key in allowed])
