"""A bound for groups that lie apart, at any size: a dual solution of the semidefinite bound that has a closed form.

For clusters a ≠ b let u_ab(x) = max(|x − c_b|² − |x − c_a|² − τ_ab, 0) on cluster a, and 0 elsewhere, with τ_ab = z (1
/ W_a + 1 / W_b). N = Σ ν_ab u_ab u_baᵀ has no negative entry, so with s = √w and J the projection off s,

    cost ≥ |JX|² − sᵀNs / W − the k − 1 largest positive eigenvalues of J (XXᵀ + N) J

(after Iguchi, Mixon, Peterson and Villar, "Probably certifiably correct k-means clustering"). The eigenvalues come
from the Gram matrix of [u, X], so nothing n x n is formed. `plan` calls it.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from polyopt._runtime.kernels import EPSILON, Array, blocks
from polyopt.core.evaluation import groups_of
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.proofs import Separated

_FIRST_LEVEL = 1.25  # z, over the largest eigenvalue of the scatter within the clusters
_CHUNK = 2048  # points; short sums keep the rounding small


class _Certifier:
    def __init__(self, points: Points, centres: Array) -> None:
        self._points, self._centres = points, centres
        self._groups = groups_of(labels := points.nearest(centres)[0], points.k)
        self._masses = np.maximum(np.bincount(labels, points.weights, points.k), 1e-300)
        self._mean = self._masses @ centres / self._masses.sum()
        some = slice(None, None, 1 + points.n // 200_000)
        offsets = (points.rows[some] - centres[labels[some]]) * np.sqrt(points.weights[some])[:, None]
        self.spread = float(np.linalg.eigvalsh(offsets.T @ offsets)[-1]) * points.n / len(offsets)

    def certify(self, z: float) -> tuple[float, Separated]:
        points, k = self._points, self._points.k
        margins = z * np.add.outer(1 / self._masses, 1 / self._masses)
        gram = self._gram(margins)
        sums, mass, gram = gram[:-1, -1], gram[-1, -1], gram[:-1, :-1]
        means = sums[: k * k].reshape(k, k) / self._masses[:, None]
        factors = np.divide(0.5, np.sqrt(means * means.T), out=np.zeros((k, k)), where=means * means.T > 1e-250)
        mixing, pairs = np.diag(1.0 * (np.arange(len(gram)) >= k * k)), np.arange(k * k)
        mixing[pairs, pairs.reshape(k, k).T.ravel()] = factors.ravel()
        used = np.flatnonzero(mixing.any(axis=1) & (gram.diagonal() > 0))
        sizes, by_pairs = np.sqrt(gram.diagonal()[used]), sums[: k * k] @ (mixing @ sums)[: k * k] / mass
        centred, mixing = gram - np.outer(sums, sums / mass), mixing[np.ix_(used, used)] * np.outer(sizes, sizes)
        # A larger Gram matrix has larger eigenvalues, so adding to its diagonal covers its rounding.
        doubt = 3 * (_CHUNK + points.n // _CHUNK + k + len(used)) * len(used) * EPSILON
        values, vectors = np.linalg.eigh(centred[np.ix_(used, used)] / np.outer(sizes, sizes))
        root = vectors * np.sqrt(np.maximum(values, 0.0) + doubt)
        largest = np.maximum(np.linalg.eigvalsh(root.T @ mixing @ root)[::-1][: k - 1], 0.0).sum()
        bound = (
            centred.diagonal()[k * k :].sum()
            - by_pairs
            - largest
            - doubt * np.abs(mixing).sum() / max(len(used), 1) * k
        )
        return points.for_the_data(bound), Separated(self._centres, margins, factors)

    def _gram(self, margins: Array) -> Array:
        """Of the columns u_ab, then X, then 1, under the weights."""
        points, centres, (k, d) = self._points, self._centres, self._centres.shape
        gram = np.zeros((k * k + d + 1,) * 2)
        for cluster, members in enumerate(self._groups):
            steps, own = centres - centres[cluster], np.zeros((k + d + 1,) * 2)
            leads = np.square(steps).sum(axis=1) + 2 * steps @ (centres[cluster] - self._mean) - margins[cluster]
            for part in blocks(len(members), 1, _CHUNK):
                rows = points.rows.take(members[part], axis=0) - self._mean
                columns = np.column_stack([np.maximum(leads - 2 * rows @ steps.T, 0.0), rows, np.ones(len(rows))])
                columns *= np.sqrt(points.weights[members[part]])[:, None]
                own += columns.T @ columns
            places = np.append(cluster * k + np.arange(k), k * k + np.arange(d + 1))
            gram[np.ix_(places, places)] += own
        return gram


def bound_by_separation(points: Points, state: SearchState, trials: int) -> None:
    """With the usual z, and then with up to so many others. `points` has no size bounds."""
    certifier = _Certifier(points, points.means(state.answer))

    def loss(level: float) -> float:
        if state.finished:
            return 0.0
        bound, record = certifier.certify(level * certifier.spread)
        state.raise_bound(bound, record)
        return -bound

    if loss(_FIRST_LEVEL) < -0.5 * state.bound and not state.finished:
        minimize_scalar(loss, bounds=(0.3, 2.0), options={"maxiter": trials, "xatol": 0.01})
