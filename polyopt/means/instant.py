"""Two bounds on k-means that take one pass over the data: from the principal axes, and from k + 1 far-apart points.

`MeansPlan` starts with them, so that even a search that is cut short has a bound.
"""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.proofs import Spectral, SpreadClients


def spectral_bound(rows: Array, weights: Array, k: int) -> float:
    """The scatter outside the top k − 1 principal axes."""
    if not weights.any() or k > min(rows.shape):
        return 0.0
    scaled = (rows - weights @ rows / weights.sum()) * np.sqrt(weights)[:, None]
    total = float(np.square(scaled).sum())
    gram = scaled.T @ scaled if len(rows) >= rows.shape[1] else scaled @ scaled.T
    explained = np.linalg.eigvalsh(gram)[len(gram) - k + 1 :].sum() if k > 1 else 0.0
    return max(total * (1 - 4 * k * (sum(rows.shape) + 8) * EPSILON) - explained, 0.0)


def bound_at_once(points: Points, state: SearchState, spectral: bool = True) -> None:
    if spectral:
        state.raise_bound(points.for_the_data(spectral_bound(points.rows, points.weights, points.k)), Spectral())
    if state.bound > 0:
        return
    # Two of k + 1 points share a cluster, and then pay w w' / (w + w') times their squared distance.
    weights, chosen = points.weights, [int(np.argmax(points.weights))]
    together, bound = np.full(points.n, np.inf), np.inf
    while len(chosen) <= points.k and weights[chosen[-1]] > 0 and not state.clock.expired:
        shares = weights[chosen[-1]] / (weights + weights[chosen[-1]])
        np.minimum(together, shares * points.costs(points.rows[chosen[-1:]])[0], out=together)
        chosen.append(int(np.argmax(together)))
        bound = min(bound, together[chosen[-1]])
    if len(chosen) > points.k:
        state.raise_bound(points.for_the_data(bound), SpreadClients(np.array(chosen)))
