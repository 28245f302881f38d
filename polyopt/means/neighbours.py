"""A bound for many clusters in many dimensions, from each point's nearest neighbours.

A cluster of weight W costs Σ_i w_i Σ_j w_j d_ij² / 2W. If Σ_j w_j max(t_i − d_ij², 0) ≤ 2z for each point i, then its
inner sum is at least W t_i − 2z. Adding up over k clusters gives cost ≥ Σ w_i t_i / 2 − k z. `plan` calls it.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from polyopt._runtime.kernels import EPSILON, Array, blocks, summing_kernel
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.proofs import Neighbours

_SAMPLE = 300


def bound_by_neighbours(points: Points, state: SearchState, rng: np.random.Generator) -> None:
    """A sample chooses z, and shows whether the pass over all pairs would pay. `points` has no size bounds."""
    mass, k = points.weights.sum(), points.k
    sample = _squares(points, rng.choice(points.n, min(_SAMPLE, 1 + 10**7 // points.n), p=points.weights / mass))
    unit = state.cost / k

    def loss(level: float) -> float:
        return k * level * unit - mass * _reaches(sample, points.weights, 2 * level * unit).mean() / 2

    best = minimize_scalar(loss, bounds=(0.01, 1.0), options={"xatol": 0.01})
    if -best.fun < state.bound:
        return
    z, reaches = best.x * unit, np.zeros(points.n)
    for part in blocks(points.n, points.n, 1 << 19):
        if state.clock.expired:
            return
        reaches[part] = _reaches(_squares(points, np.arange(part.start, part.stop)), points.weights, 2 * z)
    # A product's error in d² is within this share of the two squared lengths, and only near points count.
    reaches -= 40 * (points.rows.shape[1] + 4) * EPSILON * (points.norms + reaches)
    bound = points.weights @ reaches / 2 * (1 - 4 * points.n * EPSILON) - k * z * (1 + 8 * points.n * EPSILON)
    state.raise_bound(points.for_the_data(bound), Neighbours(reaches))


def _squares(points: Points, some: Array) -> Array:
    squares = -2 * points.rows[some] @ points.rows.T
    squares += points.norms
    squares += points.norms[some, None]
    return squares


@summing_kernel
def _reaches(squares: Array, weights: Array, volume: float) -> Array:
    """For each row, the t at which Σ w max(t − d², 0) is `volume`, by Newton's steps from above."""
    reaches, near, masses = np.empty(len(squares)), np.empty(len(weights)), np.empty(len(weights))
    for row in range(len(squares)):
        line, count = squares[row], 0
        reach = reaches[row - 1] if row else 0.0
        for _ in range(2):  # the sum is convex, so one step from anywhere lands above
            total, mass = 0.0, 0.0
            for other in range(len(line)):
                total += weights[other] * line[other] if line[other] <= reach else 0.0
                mass += weights[other] if line[other] <= reach else 0.0
            reach = (volume + total) / mass if mass > 0 else np.inf
        for other in range(len(line)):
            near[count], masses[count] = line[other], weights[other]
            count += line[other] <= reach
        while True:
            total, mass, kept = 0.0, 0.0, 0
            for at in range(count):
                total, mass = total + masses[at] * near[at], mass + masses[at]
            reach = (volume + total) / mass
            for at in range(count):
                near[kept], masses[kept] = near[at], masses[at]
                kept += near[at] <= reach
            if kept == count:
                break
            count = kept
        reaches[row] = reach
    return reaches
