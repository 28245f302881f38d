"""Writes a problem's shapes as rows of any formulation that has `assign[i, j]`.

The plans call `with_rules` for `to_pyomo` and for the models that they hand to HiGHS.
"""

from dataclasses import replace
from itertools import count

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core import charges
from polyopt.core import shapes as compiled
from polyopt.core.shapes import Pairs, Resource, Shape, Shapes
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by
from polyopt.formulations.highs import power_of_two

# The components of the models without rules.
_TAKEN = (
    *("cost", "open", "assign", "left_out", "radius", "share", "reals", "integers", "assigned_once", "only_if_open"),
    *("open_count", "serves_itself", "within_radius", "whole_centroid", "by_weight", "at_most_own", "if_together"),
    *("if_apart", "cluster_count", "transitive"),
)


def with_rules(formulation: Formulation, shapes: Shapes, units: Array) -> Formulation:
    """`units[j]` is the cluster or candidate that j stands for. Without `open`, every cluster is open.

        assigned_once  Σ_j assign[i, j] = 1 − left_out[i]           if points may be left out
        {name}_min     Σ_i amounts[i] assign[i, j] ≥ lower[j] open[j]  for each resource, such as size and load
        {name}_max     Σ_i amounts[i] assign[i, j] ≤ upper[j] open[j]
        together       assign[a, j] = assign[b, j]
        apart          assign[a, j] + assign[b, j] ≤ open[j]
        {name}         any other rows, such as outliers: Σ_i left_out[i] ≤ outliers

    A resource counts in the power of two nearest to its mean amount, which changes no digit. A fixed site's `open` has
    the lower bound 1. The assignment polytope keeps its own rows for sizes.
    """
    model, names = _Model(formulation, units, shapes.n_points), block_names(shapes)
    if any("left_out" in rows.matrices for rows in shapes.rows):
        model.allow_leaving_out()
    model.add_variables(shapes.variables)
    if shapes.charges is not None:
        model.add_charges(shapes.charges)
    has_sizes = any(block.name == "size_min" for block in formulation.rows)
    for resource in shapes.loads if has_sizes else shapes.resources:
        model.add_resource(names[resource], resource, resource is shapes.sizes or bool(resource.least.any()))
    for pairs in shapes.pairs:
        model.add_pairs(names[pairs], pairs)
    for rows in shapes.open_rows if np.isin(shapes.fixed, units).all() else shapes.rows:
        model.add_rows(names[rows], rows)
    if len(shapes.fixed) and "open" in model.variables:
        model.variables["open"] = replace(model.variables["open"], lower=1.0 * np.isin(units, shapes.fixed))
    return Formulation(formulation.name, tuple(model.variables.values()), tuple(model.rows))


def block_names(shapes: Shapes) -> dict[Shape, str]:
    """Each shape's name in a formulation: its own, with a number if that is taken."""
    names: dict[Shape, str] = {}
    taken = set(_TAKEN)
    every: list[Shape] = [shapes.sizes, *shapes.loads, *shapes.pairs, *shapes.rows]
    for shape in every:
        endings = ("_min", "_max") if isinstance(shape, Resource) else ("",)
        tries = (shape.name if number == 1 else f"{shape.name}_{number}" for number in count(1))
        names[shape] = next(name for name in tries if not any(name + ending in taken for ending in endings))
        taken.update(names[shape] + ending for ending in endings)
    return names


class _Model:
    """A formulation while its rows are being added."""

    def __init__(self, formulation: Formulation, units: Array, n_points: int) -> None:
        self.variables = {block.name: block for block in formulation.variables}
        self.rows, self._units, self._n = list(formulation.rows), units, n_points
        index = self.variables["assign"].index
        assert index is not None
        self._point, self._position = index.T

    def allow_leaving_out(self) -> None:
        self.variables["left_out"] = Variables("left_out", np.arange(self._n), upper=1.0, integer=True)
        for position, block in enumerate(self.rows):
            if block.name in ("assigned_once", "whole_centroid") and block.index is not None:
                self.rows[position] = replace(block, terms=block.terms | {"left_out": picks(block.index, self._n)})

    def add_variables(self, given: charges.Variables) -> None:
        for name, integer in (("reals", False), ("integers", True)):
            if (each := np.flatnonzero(given.integer == integer)).size:
                sides = given.lower[each], given.upper[each]
                self.variables[name] = Variables(name, each, given.cost[each], *sides, integer)

    def add_charges(self, given: charges.Charges) -> None:
        """Each point's least charge is left out, as is the constant, which cancels those in a problem's own."""
        on_pairs = given.shifted(self._units, None)[self._position, self._point]
        for name, added in (("assign", on_pairs), ("left_out", given.left_out - given.least_by_point)):
            if name in self.variables:
                self.variables[name] = replace(self.variables[name], cost=self.variables[name].cost + added)

    def add_resource(self, name: str, resource: Resource, has_least: bool) -> None:
        scale, each = power_of_two(resource.amounts.mean()), np.arange(len(self._units))
        totals = sums_by(self._position, len(each), resource.amounts[self._point] / scale)
        least, most = (np.minimum(side[self._units] / scale, 2 * self._n) for side in (resource.lower, resource.upper))
        if has_least:
            self._add_if_open(Rows(f"{name}_min", each, {"assign": totals}, lower=least), each, "lower")
        self._add_if_open(Rows(f"{name}_max", each, {"assign": totals}, upper=most), each, "upper")

    def add_pairs(self, name: str, pairs: Pairs) -> None:
        distinct, m = np.unique(pairs.pairs, axis=0), len(self._units)
        keys = np.column_stack([np.repeat(distinct, m, axis=0), np.tile(np.arange(m), len(distinct))])
        by_place = sums_by(self._point * m + self._position, self._n * m).tocsr()
        first, second = (by_place[keys[:, end] * m + keys[:, 2]] for end in (0, 1))
        if pairs.together:
            self.rows.append(Rows(name, keys, {"assign": first - second}, 0.0, 0.0))
        else:
            self._add_if_open(Rows(name, keys, {"assign": first + second}, upper=1.0), keys[:, 2], "upper")

    def add_rows(self, name: str, rows: compiled.Rows) -> None:
        (lower, upper), terms = rows.allowed, {}
        for kind, matrix in rows.matrices.items():
            if kind == "assign":
                terms[kind] = _columns(matrix, self._units[self._position] * self._n + self._point)
            elif kind == "left_out":
                terms[kind] = matrix
            elif kind == "variables":
                blocks = [self.variables[each] for each in ("reals", "integers") if each in self.variables]
                terms |= {block.name: matrix[:, block.index] for block in blocks}
            elif "open" in self.variables:
                terms[kind] = matrix[:, self._units]
            else:
                constant = matrix[:, self._units].sum(axis=1)
                lower, upper = lower - constant, upper - constant
        self.rows.append(Rows(name, _index_of(rows), terms, lower, upper))

    def _add_if_open(self, rows: Rows, positions: Array, side: str) -> None:
        """Each row's bound is multiplied by the `open` at its position, if there is one."""
        if "open" in self.variables:
            terms = rows.terms | {"open": picks(positions, len(self._units), -getattr(rows, side))}
            rows = Rows(rows.name, rows.index, terms, **{side: 0.0})
        self.rows.append(rows)


def _columns(matrix: sparse.csr_array, wanted: Array) -> sparse.coo_array:
    """`matrix[:, wanted]` for distinct columns, without SciPy's array over all the columns, which may be billions."""
    entries, order = matrix.tocoo(), np.argsort(wanted)
    kept = np.isin(entries.col, wanted)
    columns = order[np.searchsorted(wanted, entries.col[kept], sorter=order)]
    return sparse.coo_array((entries.data[kept], (entries.row[kept], columns)), shape=(matrix.shape[0], len(wanted)))


def _index_of(rows: compiled.Rows) -> Array | None:
    """The keys if they are distinct integers, and otherwise positions. A single row without a key has no index."""
    if rows.keys is None:
        return None if len(rows.lower) == 1 else np.arange(len(rows.lower))
    are_numbers = all(isinstance(key, int | np.integer) for key in rows.keys) and len(set(rows.keys)) == len(rows.lower)
    return np.array(rows.keys) if are_numbers else np.arange(len(rows.lower))


def labels_of(formulation: Formulation, values: Array, n_points: int) -> Array:
    """Each point's j in a solution, or −1."""
    index = next(block.index for block in formulation.variables if block.name == "assign")
    assert index is not None
    labels, (point, unit) = np.full(n_points, -1), index[values[formulation.columns_of("assign")] > 0.5].T
    labels[point] = unit
    return labels
