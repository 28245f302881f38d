"""Putting a solution into a user's model: its values, once every row has been checked, and the rows' prices."""

from typing import Any

import numpy as np
import pyomo.environ as pyo

from polyopt._runtime.kernels import Array
from polyopt.core.constraints import prices_by_shape
from polyopt.core.shapes import Resource
from polyopt.modelling.edits import Edits, NeedsMipError
from polyopt.modelling.linear import domains
from polyopt.modelling.origin import members, origin_of
from polyopt.proofs import Prices
from polyopt.result import Result

_TOLERANCE = 2e-9  # of the sizes of a row's terms


def checked_values(model: Any, edits: Edits, result: Result) -> list[tuple[Any, float]]:
    """All variables with their values. The rows are checked as the user wrote them, not as they were compiled."""
    origin, linear = origin_of(model), edits.linear
    values = list(zip(edits.own, () if result.values is None else result.values.tolist()))
    for name in origin.variables:
        if existing := members(model.component(name)):
            values += zip(existing.values(), origin.values(name, list(existing), result).tolist())
    by_id = {id(variable): value for variable, value in values}
    point = np.array([by_id[id(variable)] for variable in linear.variables])
    totals = linear.matrix @ point + linear.constants
    leeway = _TOLERANCE * (abs(linear.matrix) @ np.abs(point) + np.abs(linear.constants))
    for row in np.flatnonzero(~((linear.lower - leeway <= totals) & (totals <= linear.upper + leeway)))[:1]:
        raise NeedsMipError(f"rounding made polyopt's own answer miss {linear.owners[row].name}")
    return values


def load(model: Any, result: Result, values: list[tuple[Any, float]]) -> None:
    """Variables that a compact model creates later take their values from `result`."""
    origin_of(model).last = result
    for variable, value in values:
        if not variable.fixed:
            variable.set_value(value, skip_validation=True)
    for component in model.component_objects(pyo.Var):  # those whose factors are all 0 still need a value
        unused = [variable for variable in members(component).values() if variable.value is None]
        for variable, lower, upper, is_whole in zip(unused, *domains(unused)):
            ends = (np.ceil(lower), np.floor(upper)) if is_whole else (lower, upper)
            variable.set_value(float(np.clip(0.0, *ends)), skip_validation=True)


def row_prices(edits: Edits, result: Result, root: Prices | None) -> Array | None:
    """For each row, how the root's bound changes per unit by which its side rises. None without such a bound."""
    prices, n = np.zeros(len(edits.lower)), edits.plain.n_points
    if result.center_indices is None or edits.plain.criterion.is_largest:
        return None
    if root is None:
        return prices
    by_shape, assign = prices_by_shape(edits.problem.shapes, root), edits.matrices["assign"]
    for shape, rows in edits.blocks.items():
        if isinstance(shape, Resource) and shape in by_shape:
            site, sign = assign.indices[assign.indptr[rows]] // n, np.sign(assign.data[assign.indptr[rows]])
            price = -sign * by_shape[shape][site] * np.isin(site, result.center_indices)
            prices[rows] = price * np.isfinite(np.where(price < 0, edits.upper[rows], edits.lower[rows]))
        elif shape in by_shape:
            prices[rows] = -by_shape[shape]
    return prices + 0.0


def wants_duals(model: Any) -> bool:
    return isinstance(suffix := model.component("dual"), pyo.Suffix) and suffix.active and suffix.import_enabled()


def fill_duals(model: Any, owners: list[Any], prices: Array | None) -> bool:
    """False if the model has a `dual` suffix, and there are no prices for it."""
    if not wants_duals(model):
        return True
    model.dual.clear()
    for owner, price in zip(owners, () if prices is None else prices.tolist()):
        if owner.ctype is pyo.Constraint:
            model.dual[owner] = price
    return prices is not None
