"""The set-partitioning form of clustering, whose columns are whole clusters."""

import numpy as np
from scipy import sparse

from polyopt.formulations.blocks import Formulation, Rows, Variables
from polyopt.kernels import Array


def partitioning_master(n_points: int) -> Formulation:
    """The rows `assigned_once`, before any cluster is added.

    `short[i]` and `over[i]` let a row be missed. Their costs confine its dual to an interval, which keeps
    column generation steady (du Merle, Villeneuve, Desrosiers and Hansen, "Stabilized column generation").
    """
    each, identity = np.arange(n_points), sparse.eye_array(n_points)
    rows = Rows("assigned_once", each, {"short": identity, "over": -identity}, 1.0, 1.0)
    return Formulation("partitioning", (Variables("short", each), Variables("over", each)), (rows,))


def cluster_columns(members: Array, in_boxes: Array) -> sparse.csc_array:
    """A column per row of `members`, with 1 for each of its points and then for each box that counts it."""
    return sparse.csr_array(np.concatenate([members, in_boxes], axis=1), dtype=np.float64).T
