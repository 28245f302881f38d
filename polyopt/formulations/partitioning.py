"""The set-partitioning form of clustering, whose columns are whole clusters."""

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.formulations.blocks import Formulation, Rows, Variables


def partitioning_master(copies: Array) -> Formulation:
    """The rows `assigned_once`, before any cluster is added; row i stands for `copies[i]` equal points.

    `short[i]` and `over[i]` let a row be missed. Their costs confine its dual to an interval, which keeps
    column generation steady (du Merle, Villeneuve, Desrosiers and Hansen, "Stabilized column generation").
    """
    each, identity = np.arange(len(copies)), sparse.eye_array(len(copies))
    rows = Rows("assigned_once", each, {"short": identity, "over": -identity}, copies, copies)
    return Formulation("partitioning", (Variables("short", each), Variables("over", each)), (rows,))


def cluster_columns(members: Array, row_of: Array, in_boxes: Array) -> sparse.csc_array:
    """A column per row of `members`, which counts its points in their rows, and then itself in its boxes."""
    cluster, position = np.nonzero(np.concatenate([members, in_boxes], axis=1))
    rows = np.append(row_of, row_of.max() + 1 + np.arange(in_boxes.shape[1]))
    return sparse.csc_array((np.ones(len(cluster)), (rows[position], cluster)), shape=(rows[-1] + 1, len(members)))
