"""What a model from `to_pyomo` remembers: its problem, its built-in rows, and its last solution."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.errors import InputError
from polyopt.problem import Problem
from polyopt.proofs import Prices
from polyopt.result import Result

ATTRIBUTE = "_polyopt"
BINARIES = ("open", "assign", "left_out")
SUMS = ("distance", "load", "assign_sum")  # variables of a compact model that stand for sums over `assign`


@dataclass(eq=False)
class Origin:
    """`variables` names the built-in ones. `rows` holds each built-in constraint's expressions, as they were made.

    `tables` are those of `assign_sum`, with a row per unit. `objective` holds the costs of `radius` or `share`.
    `last` is the solution in the model, and `prices` are those of its first bound.
    """

    problem: Problem
    variables: tuple[str, ...]
    is_compact: bool = False
    rows: dict[str, list[Any]] = field(default_factory=dict)
    tables: list[sparse.csr_array] = field(default_factory=list)
    objective: Array = field(default_factory=lambda: np.ones(1))
    last: Result | None = None
    prices: Prices | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        """A clone of the model shares the data."""
        twin = copy.copy(self)
        twin.rows, twin.tables = copy.deepcopy(self.rows, memo), list(self.tables)
        return twin

    @property
    def amounts(self) -> Array:
        """What `load` adds up: the demand, or else the weights, or else the points."""
        problem = self.problem
        given = problem.weights if problem.demand is None else problem.demand
        return np.broadcast_to(np.asarray(1.0 if given is None else given, np.float64), problem.n_points)

    def values(self, name: str, keys: list[Any], result: Result) -> Array:
        """The values in `result` of these members of a built-in variable."""
        problem, labels, sites = self.problem, result.labels, result.center_indices
        units = np.arange(problem.units[0]) if sites is None else sites
        if name == "_built_in":
            return np.array([problem.total_cost(labels, sites)])
        if name == "radius":
            return problem.criterion.cost(problem, labels, sites) / self.objective
        at = np.array(keys, np.int64)
        if name == "open":
            return 1.0 * np.isin(at, units)
        if name == "left_out":
            return 1.0 * (labels[at] < 0)
        if name == "assign":
            return 1.0 * ((labels[at[:, 0]] >= 0) & (units[labels[at[:, 0]]] == at[:, 1]))
        if name == "distance":
            return evaluation.by_cluster(labels[at], units, lambda site, some: problem.distances.block(site, at[some]))
        served = np.flatnonzero(labels >= 0)
        if name == "load":
            return np.bincount(units[labels[served]], self.amounts[served], problem.units[0])[at]
        if name == "assign_sum":
            return np.array([self.tables[table][units[labels[served]], served].sum() for table in keys])
        weights, (first, second) = problem.point_weights, labels[at].T
        masses = np.bincount(labels[served], weights[served], len(units))
        is_shared = (first == second) & (first >= 0)
        return np.divide(weights[at[:, 1]], masses[first], out=np.zeros(len(at)), where=is_shared)


def origin_of(model: Any) -> Origin:
    if not isinstance(origin := getattr(model, ATTRIBUTE, None), Origin):
        raise InputError("model must come from polyopt.to_pyomo(problem).")
    return origin


def members(component: Any) -> dict[Any, Any]:
    """Those that exist, by key. It creates none, unlike iteration over a compact model's variables."""
    return component._data
