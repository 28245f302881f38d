"""The paper's instances, and counterexamples to two of its claims. Each is a matrix and a consistent change.

Users and tests pass them to the checks.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import squareform

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError, TooLargeError
from polyopt.problem import Problem


@dataclass(frozen=True, eq=False)
class Instance:
    """Points come in types: `counts[t]` interchangeable points of type t, which lie in part `parts[t]`.

    The tables give the distance between two distinct points by their types, before and after the change.
    """

    counts: Array
    parts: Array
    before: Array = field(repr=False)
    after: Array = field(repr=False)

    @property
    def labels(self) -> Array:
        return np.repeat(self.parts, self.counts)

    @property
    def matrix(self) -> Array:
        return _expanded(self.before, self.counts)

    @property
    def changed(self) -> Array:
        return _expanded(self.after, self.counts)

    def problem(self, k: int, objective: str, changed: bool = False) -> Problem:
        """A small problem with the same optimum, for the sum objectives: k points per type, and one for the rest."""
        kept = np.minimum(self.counts, k + 1)
        weights = np.ones(kept.sum())
        weights[np.cumsum(kept) - 1] += self.counts - kept
        matrix = _expanded(self.after if changed else self.before, kept)
        return Problem(matrix[:, weights == 1], k, objective, metric="precomputed", weights=weights)


def _expanded(table: Array, counts: Array) -> Array:
    if counts.sum() > 20_000:
        raise TooLargeError(
            f"The matrix of {counts.sum()} points would take {8e-9 * counts.sum() ** 2:.0f} GB. Use problem()."
        )
    types = np.repeat(np.arange(len(counts)), counts)
    matrix = table[np.ix_(types, types)].astype(np.float64)
    np.fill_diagonal(matrix, 0)
    return matrix


def _with(table: Array, *entries: tuple) -> Array:
    """A copy with entries (types, other types, distance) set on both sides of the diagonal."""
    table = table.astype(np.float64)
    for first, second, distance in entries:
        table[np.ix_(first, second)] = table[np.ix_(second, first)] = distance
    return table


def figure_1(n: int = 8, gamma: float = 15, epsilon: float = 1, unit: float = 10) -> Instance:
    """Theorem 4.1: the elbow stays at 2, but u2 changes sides. The defaults are the paper's values times 10."""
    if n < 6 or n % 2:
        raise InputError(f"Figure 1 needs an even n of at least 6, not {n}.")
    g, e, u = gamma, epsilon, unit
    # The types are u1, u2, u3, u4, L and R.
    upper = [g - e, 2 * g - 3 * e, 2 * g - 3 * e + u, u, 3 * g - 5 * e]
    upper += [g - 2 * e, g - 2 * e + u, g - e + u, 2 * g - 4 * e]
    upper += [u, 2 * g - 3 * e + u, g + e, 2 * g - 3 * e + 2 * u, g, 3 * g - 5 * e + u]
    table = _with(squareform(upper), ([4], [4], 2 * u), ([5], [5], g))
    counts = np.array([1, 1, 1, 1, n // 2 - 2, n // 2 - 2])
    return Instance(counts, np.array([0, 0, 1, 1, 0, 1]), table, _with(table, ([2], [5], g - 2 * e)))


def figure_3(x: float = 6, near: float = 0) -> Instance:
    """Theorem 4.2, for k = 3: with x-centre proximity, the optimum changes. `near` replaces the paper's zeros."""
    y = 2 * x
    # The types are u1, S1, u2, S2, u3, and the two and the three other points of the third group.
    table = _with(
        np.full((7, 7), x * y), ([0, 1], [2, 3], x), ([0], [1], 1), ([2], [3], 1), ([1], [1], 2), ([3], [3], 2)
    )
    table = _with(table, ([4], [5, 6], y), ([5, 6], [5, 6], 2 * y))
    changed = _with(table, ([1], [1], near), ([4, 5], [4, 5], near), ([6], [6], near), ([4, 5], [6], y))
    return Instance(np.array([1, 5, 1, 5, 1, 2, 3]), np.array([0, 0, 1, 1, 2, 2, 2]), table, changed)


def five_points() -> Instance:
    """The smallest known case of Theorem 4.1 for discrete k-means."""
    table = squareform([5, 7, 6, 7, 4, 6, 7, 6, 3, 3])
    return Instance(np.ones(5, int), np.array([0, 0, 1, 1, 1]), table, _with(table, ([2], [3], 3)))


def remark_3_2() -> Instance:
    """Against Remark 3.2: moving a point away makes single linkage coarsen its partition."""
    before, after = (np.abs(np.subtract.outer(line, line)) for line in ([0, 1, 10, 30], [0, 1, 10, 1000]))
    return Instance(np.ones(4, int), np.array([0, 0, 1, 2]), before, after)


def theorem_3_4(objective: str = "kmedian") -> Instance:
    """Against Theorem 3.4: α = 6 and δ = 0, yet after a consistent change a rival wins at the same elbow.

    It has 1,000 points for k-median and 80,000 for discrete k-means. The changed matrix is no metric.
    """
    numbers = {
        "kmedian": (200, 700, 102, [1400, 2800]),
        "discrete-kmeans": (10_000, 200, 33, [280, 390, 550, 770, 800]),
    }
    if objective not in numbers:
        raise InputError(f"Theorem 3.4 speaks of {' and '.join(numbers)}, not {objective!r}.")
    m, radius, u, xs = numbers[objective]
    hub, a1, a2, l1, l2, b1, b2, b_rest, q, c_rest = ([index] for index in range(10))
    leaves, b, outside = a1 + a2 + l1 + l2, b1 + b2 + b_rest, list(range(5, 10 + len(xs)))
    table = _with(np.ones((10 + len(xs),) * 2), (hub, leaves, radius), (leaves, leaves, 2 * radius), (q, c_rest, u))
    table = _with(table, (hub, outside, 5 * radius), (leaves, outside, 6 * radius), (b, q, 6 * u), (b, c_rest, 7 * u))
    table = _with(table, *(([10 + i], list(range(5, 10 + i)), x) for i, x in enumerate(xs)))
    parts = np.array([0] * 5 + [1] * 3 + [2] * 2 + list(range(3, 3 + len(xs))))
    changed = _with(np.where(parts[:, None] == parts, table, 1e12), (a1, l1, 1), (a2, l2, 1), (q, c_rest, 1))
    changed = _with(changed, (a1, b1, 6 * radius), (a2, b2, 6 * radius), (q, b_rest, 6 * u))
    return Instance(
        np.array([1, 1, 1, m // 2 - 1, m // 2 - 2, 1, 1, m - 2, 1, m - 1] + [m] * len(xs)), parts, table, changed
    )
