"""An exact mixed-integer linear model of k-means, for small inputs."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import Array
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by

TRIANGLE_LIMIT = 40


def kmeans(X: Array, weights: Array, lower: Array, upper: Array) -> Formulation:
    """The assignment polytope with binary `assign`, plus `share[i, j]`: point j's part in the centroid of
    i's cluster, w_j / (cluster weight), or 0 if j is elsewhere. Points of weight 0 have no shares.

        minimise        Σ w_i |x_i − x_j|² share[i, j] / 2
        whole_centroid  Σ_j share[i, j] = 1
        by_weight       w_i share[i, j] = w_j share[j, i]
        at_most_own     share[i, j] ≤ share[j, j]
        if_together     share[i, j] ≥ share[j, j] − (2 − assign[i, c] − assign[j, c])
        if_apart        share[i, j] ≤ 1 − assign[i, c] + assign[j, c]
        cluster_count   Σ_j share[j, j] ≤ k
        transitive      share[j, i] + share[h, i] ≤ share[i, i] + share[j, h] w_i / w_h    up to 40 points
    """
    k, counted = len(lower), np.flatnonzero(weights > 0)
    polytope = assignment_rows(np.zeros((len(X), k)), lower, upper, integer=True)
    assign = polytope.variables[0]
    m, w = len(counted), weights[counted]
    i, j = np.indices((m, m)).reshape(2, -1)
    costs = (w[:, None] * cdist(X[counted], X[counted], "sqeuclidean") / 2).ravel()
    share = Variables("share", counted[np.column_stack([i, j])], costs, upper=1.0)

    def of(first: Array, second: Array, factors: Array | float = 1.0) -> sparse.sparray:
        return picks(first * m + second, m * m, factors)

    def placed(point: Array, cluster: Array) -> sparse.sparray:
        return picks(counted[point] * k + cluster, len(assign))

    def keys(*indices: Array) -> Array:
        return counted[np.column_stack(indices)]

    a, b = i[i < j], j[i < j]
    heavier = np.maximum(w[a], w[b])
    by_weight = of(a, b, w[a] / heavier) - of(b, a, w[b] / heavier)
    i, j, own = i[i != j], j[i != j], np.arange(m)
    p, q, c = np.repeat(i, k), np.repeat(j, k), np.tile(np.arange(k), len(i))
    triples = np.column_stack([keys(p, q), c])
    rows = [
        Rows("whole_centroid", counted, {"share": sums_by(np.repeat(own, m), m)}, 1.0, 1.0),
        Rows("by_weight", keys(a, b), {"share": by_weight}, 0.0, 0.0),
        Rows("at_most_own", keys(i, j), {"share": of(i, j) - of(j, j)}, upper=0.0),
        Rows("if_together", triples, {"share": of(q, q) - of(p, q), "assign": placed(p, c) + placed(q, c)}, upper=2.0),
        Rows("if_apart", triples, {"share": of(p, q), "assign": placed(p, c) - placed(q, c)}, upper=1.0),
        Rows("cluster_count", None, {"share": sums_by(0 * own, 1) @ of(own, own)}, upper=k),
    ]
    if 3 <= m <= TRIANGLE_LIMIT:
        i, j, h = np.array([(i, *pair) for i in range(m) for pair in combinations(np.delete(own, i), 2)]).T
        i, j, h = (
            index[(w[i] < 1e4 * w[h]) & (w[h] < 1e4 * w[i])] for index in (i, j, h)
        )  # HiGHS needs a narrow range
        terms = of(j, i) + of(h, i) - of(i, i) - of(j, h, w[i] / w[h])
        rows.append(Rows("transitive", keys(i, j, h), {"share": terms}, upper=0.0))
    return Formulation("kmeans", (assign, share), (*polytope.rows, *rows))
