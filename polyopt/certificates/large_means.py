"""The two bounds on k-means that need no search: from groups that lie apart, and from nearest neighbours."""

import numpy as np
from scipy.linalg import cholesky, eigvalsh
from scipy.spatial.distance import cdist

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks, summing_kernel
from polyopt.certificates.replay import ROUNDOFF, lowered_sum, numbers, require
from polyopt.core.points import Points

_MOST_COLUMNS = 6_000
_MOST_PAIRS = 1e11
_CHUNK = 2048


def separated_bound(points: Points, proof: proofs.Separated) -> float:
    """Every clustering's matrix Z has <N, Z> ≥ 0, fixes s, and has k − 1 further eigenvalues of 1."""
    (n, d), k = points.rows.shape, points.k
    centres, margins, factors = numbers(proof.centres, k, d), numbers(proof.margins, k, k), numbers(proof.factors, k, k)
    require(
        (factors >= 0).all() and k * k + d <= _MOST_COLUMNS, "A pair of clusters has a negative factor, or k is huge."
    )
    if not (mass := points.weights.sum()):
        return 0.0
    labels, mean = points.nearest(centres)[0], points.weights @ points.rows / mass
    gram, sums = np.zeros((k * k + d,) * 2), np.zeros(k * k + d)
    for cluster in range(k):
        members, places = np.flatnonzero(labels == cluster), np.r_[cluster * k : cluster * k + k, k * k : k * k + d]
        products = np.zeros((k + d, k + d))
        for part in blocks(len(members), 1, _CHUNK):
            rows, weights = points.rows[members[part]], points.weights[members[part]]
            squares = cdist(rows, centres, "sqeuclidean")
            columns = np.hstack([np.maximum(squares - squares[:, [cluster]] - margins[cluster], 0.0), rows - mean])
            products += (columns.T * weights) @ columns
            sums[places] += weights @ columns
        gram[np.ix_(places, places)] += products
    mixing = np.zeros_like(gram)
    first, second = np.indices((k, k)).reshape(2, -1)
    mixing[first * k + second, second * k + first] = ((factors + factors.T) / 2).ravel()
    along_axis = sums @ mixing @ sums / mass
    mixing[k * k :, k * k :] = np.eye(d)
    used = np.flatnonzero((gram.diagonal() > 0) & mixing.any(axis=1))
    off_axis, scale = gram - np.outer(sums, sums) / mass, np.outer(*[np.sqrt(gram.diagonal()[used])] * 2)
    mixing = mixing[np.ix_(used, used)] * scale
    require(np.isfinite(mixing).all() and np.isfinite(gram).all(), "The record gives no number.")
    if not len(used):
        return 0.0
    doubt = 4 * (_CHUNK + n // _CHUNK + k + len(used)) * len(used) * ROUNDOFF  # added to the diagonal, which is safe
    root = cholesky(off_axis[np.ix_(used, used)] / scale + doubt * np.eye(len(used)))
    largest = np.maximum(eigvalsh(root @ mixing @ root.T)[::-1][: k - 1], 0.0)
    rounding = doubt * k * np.abs(mixing).sum() / len(used)
    return points.for_the_data(lowered_sum(off_axis.diagonal()[k * k :], -along_axis, -largest, -rounding))


def neighbours_bound(points: Points, proof: proofs.Neighbours) -> float:
    """Σ w t / 2 − k z, where 2z is the largest Σ_j w_j max(t_i − d_ij², 0)."""
    (n, d), reaches = points.rows.shape, numbers(proof.reaches, points.n)
    require(n * n * d < _MOST_PAIRS * 16, "There are too many points to compare all pairs.")
    widened, volume = reaches + (d + 4) * 2 * ROUNDOFF * np.abs(reaches), 0.0
    for part in blocks(n, n, 1 << 18):
        volume = max(
            volume, _largest_volume(points.costs(points.rows[part], weighted=False), points.weights, widened[part])
        )
    return points.for_the_data(
        lowered_sum(points.weights * reaches / 2, -points.k * volume / 2 * (1 + (n + 4) * ROUNDOFF))
    )


@summing_kernel
def _largest_volume(squares: Array, weights: Array, reaches: Array) -> float:
    largest = 0.0
    for row in range(len(squares)):
        volume = 0.0
        for other in range(len(weights)):
            volume += weights[other] * max(reaches[row] - squares[row, other], 0.0)
        largest = max(largest, volume)
    return largest
