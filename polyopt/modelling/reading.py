"""What a user has added to a model from `to_pyomo`, as `Edits`. `solve` and `verify` both start here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.charges import Charges, Variables
from polyopt.core.siting import Siting
from polyopt.errors import InfeasibleError, InputError, TooLargeError
from polyopt.modelling.compact import RULES, BuiltInRules, table_of
from polyopt.modelling.edits import Edits, NeedsMipError
from polyopt.modelling.linear import LinearModel, domains, read_linear
from polyopt.modelling.origin import BINARIES, SUMS, Origin, members, origin_of
from polyopt.problem import Problem

_MOST_TERMS = 100_000_000  # on `assign`, at about 80 bytes each in the search
_BIG_M = 1e9  # a constant this many times a row's smallest factor has swallowed the row's last digits
_OBJECTIVES = ("_built_in", "radius", "share")


def read_edits(problem: Problem, model: Any, clock: Clock) -> Edits:
    """Raises `NeedsMipError` if the built-in parts were changed, or an edit has no shape."""
    origin = origin_of(model)
    if problem.split:
        raise InputError(
            "With split, solve takes no model. The model is plain, so pass it to any MIP solver of Pyomo's."
        )
    if helpers := [name for name in ("flow", "named") if name in origin.variables]:
        raise NeedsMipError(f"a full model has the variable {helpers[0]}, which a compact one does without")
    _require_untouched(problem, model, origin)
    linear = read_linear(model, clock, {RULES, *origin.rows}, list(_bounded(model, origin)))
    _refuse_big_constants(linear)
    columns = _Columns(model, origin, linear)
    own = [linear.variables[column] for column in columns.of("variables")[0]]
    variables = Variables(columns.factors("variables", slice(1)).toarray()[0], *domains(own))
    for at in np.flatnonzero(np.where(variables.integer, np.ceil(variables.lower), variables.lower) > variables.upper):
        raise InfeasibleError(f"No value of {own[at].name} lies within its bounds. Widen them.")
    lower, upper = (side[1:] - linear.constants[1:] for side in (linear.lower, linear.upper))
    matrices = columns.rows() | {"variables": columns.factors("variables", slice(1, None))}
    return Edits(
        problem, linear, np.arange(1, len(linear.owners)), matrices, lower, upper, own, variables, columns.charges()
    )


def _require_untouched(problem: Problem, model: Any, origin: Origin) -> None:
    made_for = origin.problem
    if made_for is not problem and (made_for.k, made_for.fingerprint) != (problem.k, problem.fingerprint):
        if origin.is_compact or made_for.n_points != problem.n_points:
            raise InputError(f"The model was made for another problem, {made_for!r}. Call to_pyomo(problem).")
        raise NeedsMipError("the model was made for another problem")
    for name in origin.variables:
        if model.component(name) is None and (origin.is_compact or name in ("assign", "open")):
            raise InputError(f"The model has lost its variable {name}. Call to_pyomo(problem), and keep it.")
    if origin.is_compact and not (isinstance(model.component(RULES), BuiltInRules) and model.component(RULES).active):
        raise InputError(f"A compact model needs {RULES}. To drop a rule, change the problem, or expand the model.")
    for name, made in origin.rows.items():
        if (component := model.component(name)) is None or not component.active:
            raise NeedsMipError(f"the built-in constraint {name} was removed or deactivated")
        rows = members(component).values()
        if len(rows) != len(made):
            raise NeedsMipError(f"the built-in constraint {name} has gained or lost rows")
        for row, expression in zip(rows, made):
            if row.expr is not expression or not row.active:
                raise NeedsMipError(f"the built-in constraint {row.name} was changed or deactivated")


def _bounded(model: Any, origin: Origin) -> Iterator[tuple[Any, float, float]]:
    """The built-in variables that were fixed or given tighter bounds."""
    fixed = set(origin.problem.shapes.fixed.tolist())
    for name in origin.variables:
        if model.component(name) is None:
            raise NeedsMipError(f"the built-in variable {name} was removed")
        keys, variables = (list(each) for each in _unzipped(members(model.component(name))))
        lower, upper, integer = domains(variables)
        least = 1.0 * np.array([key in fixed for key in keys]) if name == "open" else 0.0
        least, most = (least, 1.0) if name in (*BINARIES, "share") else (0.0 if name == "radius" else -np.inf, np.inf)
        for at in np.flatnonzero((lower < least) | (upper > most) | (integer != (name in BINARIES)))[:1]:
            raise NeedsMipError(f"the domain of {variables[at].name} was changed")
        is_fixed = np.array([variable.fixed for variable in variables], np.bool_)
        for at in np.flatnonzero(is_fixed | (lower > least) | (upper < most)).tolist():
            if is_fixed[at] and variables[at].value is None:
                raise InputError(f"{variables[at].name} is fixed, but has no value. Give it one.")
            yield variables[at], *((variables[at].value,) * 2 if is_fixed[at] else (lower[at], upper[at]))


def _unzipped(mapping: dict[Any, Any]) -> tuple[Any, Any]:
    return mapping.keys(), mapping.values()


def _refuse_big_constants(linear: LinearModel) -> None:
    for row in np.flatnonzero(linear.constants[1:]) + 1:
        sizes, constant = (
            np.abs(linear.matrix.data[slice(*linear.matrix.indptr[row : row + 2])]),
            abs(linear.constants[row]),
        )
        if len(sizes) and constant > _BIG_M * sizes.min() and np.isclose(sizes, constant, rtol=1e-3).any():
            raise NeedsMipError(f"the big M in {linear.owners[row].name} is over {_BIG_M:g} times its other factors")


class _Columns:
    """The columns of a linear model by built-in variable, and its rows with the sums over `assign` written out."""

    def __init__(self, model: Any, origin: Origin, linear: LinearModel) -> None:
        self._origin, self._problem, self._linear, self._terms = origin, origin.problem, linear, 0
        self._m, self._n = origin.problem.units[0], origin.problem.n_points
        column_of = {id(variable): column for column, variable in enumerate(linear.variables)}
        self._found: dict[str, tuple[Array, Array]] = {}
        for name in origin.variables:
            keys, variables = _unzipped(members(model.component(name)))
            columns = np.array([column_of.pop(id(variable), -1) for variable in variables], np.int64)
            places = np.array([key or 0 for key in keys], np.int64)
            places = places[:, 1] * self._n + places[:, 0] if places.ndim == 2 else places
            self._found[name] = columns[columns >= 0], places[columns >= 0]
        self._found["variables"] = np.array(sorted(column_of.values()), np.int64), np.arange(len(column_of))

    def of(self, name: str) -> tuple[Array, Array]:
        """The columns, and their places among the variable's members. A pair's is unit · n + point."""
        return self._found.get(name, (np.empty(0, np.int64),) * 2)

    def factors(self, name: str, rows: slice) -> sparse.csr_array:
        (columns, places), m, n = self.of(name), self._m, self._n
        widths = {"open": m, "load": m, "assign": m * n, "left_out": n, "distance": n, "share": n * n}
        block = self._linear.matrix[rows][:, columns]
        width = widths.get(name, places.max(initial=-(name == "variables")) + 1)
        matrix = sparse.csr_array((block.data, places[block.indices], block.indptr), shape=(block.shape[0], width))
        matrix.sort_indices()
        return matrix

    def rows(self) -> dict[str, sparse.csr_array]:
        """The factors of all rows but the objective on `open`, `assign` and `left_out`."""
        rows, is_sum = slice(1, None), self._is_sum
        for name in _OBJECTIVES[is_sum:]:
            for row in np.flatnonzero(np.diff(self.factors(name, rows).indptr))[:1]:
                raise NeedsMipError(f"{self._linear.owners[row + 1].name} uses the cost of {self._problem.objective}")
        return self._written_out(rows, with_cost=is_sum)

    @property
    def _is_sum(self) -> bool:
        return self._problem.criterion.has_sites and not getattr(self._problem.criterion, "is_largest", False)

    def _written_out(self, rows: slice, with_cost: bool) -> dict[str, sparse.csr_array]:
        matrices = {name: self.factors(name, rows) for name in BINARIES}
        for name in (*SUMS, *["_built_in"] * with_cost):
            if not (factors := self.factors(name, rows)).nnz:
                continue
            counts, used = np.zeros(factors.shape[0] + 1, np.int64), np.flatnonzero(np.diff(factors.indptr))
            tables = [self._flat(name, factors, row) for row in used.tolist()]
            counts[used + 1] = [len(places) for places, _ in tables]
            places, data = map(np.concatenate, zip(*tables))
            added = sparse.csr_array((data, places, np.cumsum(counts)), shape=matrices["assign"].shape)
            matrices["assign"] = matrices["assign"] + added if matrices["assign"].nnz else added
            if name == "_built_in":
                matrices["open"] = matrices["open"] + factors @ sparse.csr_array(self._siting.opening[None])
                matrices["left_out"] = matrices["left_out"] + factors @ sparse.csr_array(self._leaving[None])
        return matrices

    def _flat(self, name: str, factors: sparse.csr_array, row: int) -> tuple[Array, Array]:
        """One row's terms on a sum, as places and factors on `assign`."""
        keys, values = (part[slice(*factors.indptr[row : row + 2])] for part in (factors.indices, factors.data))
        sizes = {"distance": self._m * len(keys), "load": self._n * len(keys), "_built_in": self._m * self._n}
        self._terms += sizes[name] if name in sizes else sum(self._origin.tables[key].nnz for key in keys)
        if self._terms > _MOST_TERMS:
            raise TooLargeError(
                f"The model's sums over assign have more than {_MOST_TERMS:,} terms, which would take over 8 GB. "
                "Use fewer candidates, or a sparse table in assign_sum."
            )
        table = self._costs() * values[0] if name == "_built_in" else table_of(self._origin, name, keys, values)
        table.sort_indices()
        return np.repeat(np.arange(self._m) * self._n, np.diff(table.indptr)) + table.indices, table.data

    @property
    def _siting(self) -> Siting:
        return Siting.from_problem(self._problem)

    def _costs(self) -> sparse.csr_array:
        if self._problem.shapes.named is not None and self._problem.move_cost is not None:
            raise NeedsMipError("a row uses the cost of the moves")
        charges = self._problem.shapes.charges
        siting = self._siting if charges is None else self._siting.charged(charges)
        return sparse.csr_array(np.nan_to_num(siting.costs(np.arange(self._m)), posinf=0.0))

    @property
    def _leaving(self) -> Array:
        """What the problem itself charges for leaving each point out, if it may be."""
        charges, may_leave = self._problem.shapes.charges, "left_out" in self._origin.variables
        return charges.left_out - charges.least_by_point if charges and may_leave else np.zeros(self._n)

    def charges(self) -> Charges | None:
        """None if the objective is the problem's own."""
        first, name = slice(1), self._linear.owners[0].name
        weight = sum(self._weight(each) for each in _OBJECTIVES)
        if weight < 0 and not self._is_sum:
            raise NeedsMipError(f"{name} rewards the cost of {self._problem.objective}")
        matrices, weight = self._written_out(first, with_cost=weight < 0), max(weight, 0.0)
        on_sites, flat = matrices["open"].toarray()[0], matrices["assign"]
        on_pairs = sparse.csr_array((flat.data, np.divmod(flat.indices, self._n)), shape=(self._m, self._n))
        is_spelt_out = self._is_sum and not weight and not self._origin.is_compact
        left_out, constant = matrices["left_out"].toarray()[0], float(self._linear.constants[0])
        if is_spelt_out and (on_pairs != self._costs()).nnz == 0:
            left_out = left_out - self._leaving
            weight, on_pairs, on_sites = 1.0, sparse.csr_array(on_pairs.shape), on_sites - self._siting.opening
        charges = Charges(name, on_sites, on_pairs, left_out, constant, weight)
        return charges if weight != 1 or charges.numbers[:-1].any() else None

    def _weight(self, name: str) -> float:
        factors, given = self.factors(name, slice(1)), self._origin.objective
        if name == "_built_in" or not factors.nnz:
            return float(factors.sum())
        if name == "share" and not np.array_equal(np.sort(factors.data), np.sort(given[given != 0])):
            raise NeedsMipError("the costs of share were changed")
        return 1.0 if name == "share" else float(factors.sum() / given[0])
