"""The size-bounded assignment polytope.

The location and k-means models build on its blocks.
"""

from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation, Rows, Variables, sums_by


def assignment_blocks(costs: Array, integer: bool) -> tuple[Variables, Rows, Array, Array]:
    """`assign[i, c]` for each finite entry of points-by-clusters `costs`, and `assigned_once[i]`.

    Also returns each variable's point and cluster.
    """
    points, clusters = np.nonzero(costs < np.inf)
    pairs = np.column_stack([points, clusters])
    assign = Variables("assign", pairs, costs[points, clusters], upper=1.0, integer=integer)
    once = Rows("assigned_once", np.arange(len(costs)), {"assign": sums_by(points, len(costs))}, 1.0, 1.0)
    return assign, once, points, clusters


def assignment_polytope(costs: Any, size_min: Any = None, size_max: Any = None) -> Formulation:
    """Assign points to clusters at least cost; `costs` has a row per point, and inf forbids a pair.

        minimise       Σ costs[i, c] assign[i, c]
        assigned_once  Σ_c assign[i, c] = 1
        size_min       Σ_i assign[i, c] ≥ size_min[c]
        size_max       Σ_i assign[i, c] ≤ size_max[c]

    The matrix is totally unimodular, so every vertex is a clustering (Borgwardt and Happach, "Good
    Clusterings Have Large Volume", Section 1).
    """
    costs = validation.as_floats(costs, "costs")
    if costs.ndim != 2:
        raise InputError(f"costs needs a row per point and a column per cluster, not the shape {costs.shape}.")
    validation.refuse_where(~(costs > -np.inf), costs, "costs", "undefined", "Use numbers, or inf to forbid.")
    n_points, k = costs.shape
    lower, upper = validation.size_vectors(size_min, size_max, k, "cluster", n_points)
    validation.require_sizes_add_up(lower, upper, k, n_points)
    return assignment_rows(costs, lower, upper)


def assignment_rows(costs: Array, lower: Array, upper: Array, integer: bool = False) -> Formulation:
    """`assignment_polytope` for input that has been checked."""
    k = len(lower)
    assign, once, _, clusters = assignment_blocks(costs, integer)
    sizes = {"assign": sums_by(clusters, k)}
    bounds = (Rows("size_min", np.arange(k), sizes, lower=lower), Rows("size_max", np.arange(k), sizes, upper=upper))
    return Formulation("assignment", (assign,), (once, *bounds))
