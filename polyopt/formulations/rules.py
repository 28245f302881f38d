"""Loads, pairs, outliers and fixed sites, added to any formulation that has `assign[i, j]`."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.plain_rules import LOAD_TOLERANCE, Rules
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by
from polyopt.formulations.highs import power_of_two


def with_rules(formulation: Formulation, rules: Rules, units: Array) -> Formulation:
    """`units[j]` is the cluster or candidate that j stands for. Without `open`, every cluster is open.

        assigned_once  Σ_j assign[i, j] = 1 − left_out[i]
        outliers       Σ_i left_out[i] ≤ outliers
        load_min       Σ_i demand[i] assign[i, j] ≥ (1 − 1e-9) load_min[j] open[j]
        load_max       Σ_i demand[i] assign[i, j] ≤ (1 + 1e-9) load_max[j] open[j]
        together       assign[a, j] = assign[b, j]
        apart          assign[a, j] + assign[b, j] ≤ open[j]

    Loads count in the power of two nearest to the mean demand, which changes no digit. A fixed site's `open` has the
    lower bound 1.
    """
    variables = {block.name: block for block in formulation.variables}
    rows, n, m, index = list(formulation.rows), len(rules.demand), len(units), variables["assign"].index
    assert index is not None
    point, unit = index.T

    def add(name: str, keys: Array, terms: sparse.sparray, limit: Array, of: Array, side: str) -> None:
        if "open" in variables:
            rows.append(Rows(name, keys, {"assign": terms, "open": picks(of, m, -limit)}, **{side: 0.0}))
        else:
            rows.append(Rows(name, keys, {"assign": terms}, **{side: limit}))

    def ends(pairs: Array) -> tuple[Array, sparse.sparray, sparse.sparray]:
        keys = np.column_stack(
            [np.repeat(np.unique(pairs, axis=0), m, axis=0), np.tile(np.arange(m), len(np.unique(pairs, axis=0)))]
        )
        by_place = sums_by(point * m + unit, n * m).tocsr()
        return keys, by_place[keys[:, 0] * m + keys[:, 2]], by_place[keys[:, 1] * m + keys[:, 2]]

    if rules.outliers:
        variables["left_out"] = Variables("left_out", np.arange(n), upper=1.0, integer=True)
        for position, block in enumerate(rows):
            if block.name in ("assigned_once", "whole_centroid") and block.index is not None:
                rows[position] = replace(block, terms=block.terms | {"left_out": picks(block.index, n)})
        rows.append(Rows("outliers", None, {"left_out": sums_by(np.zeros(n, int), 1)}, upper=rules.outliers))
    if rules.has_loads:
        scale, each = power_of_two(rules.demand.mean()), np.arange(m)
        loads = sums_by(unit, m, rules.demand[point] / scale)
        least, most = rules.load_min[units] * (1 - LOAD_TOLERANCE), rules.load_max[units] * (1 + LOAD_TOLERANCE)
        if rules.load_min.any():
            add("load_min", each, loads, np.minimum(least / scale, 2 * n), each, "lower")
        add("load_max", each, loads, np.minimum(most / scale, 2 * n), each, "upper")
    if len(rules.together):
        keys, first, second = ends(rules.together)
        rows.append(Rows("together", keys, {"assign": first - second}, 0.0, 0.0))
    if len(rules.apart):
        keys, first, second = ends(rules.apart)
        add("apart", keys, first + second, np.ones(len(keys)), keys[:, 2], "upper")
    if len(rules.fixed):
        variables["open"] = replace(variables["open"], lower=1.0 * np.isin(units, rules.fixed))
    return Formulation(formulation.name, tuple(variables.values()), tuple(rows))


def labels_of(formulation: Formulation, values: Array, n_points: int) -> Array:
    """Each point's j in a solution, or −1."""
    index = next(block.index for block in formulation.variables if block.name == "assign")
    assert index is not None
    labels, (point, unit) = np.full(n_points, -1), index[values[formulation.columns_of("assign")] > 0.5].T
    labels[point] = unit
    return labels
