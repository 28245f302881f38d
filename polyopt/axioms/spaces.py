"""Properties of dissimilarities, and consistent transformations of them.

The checks and the adversary read their matrices and partitions through it.
"""

from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.api.start import number_groups
from polyopt.axioms.verdict import Counterexample, Verdict
from polyopt.core.evaluation import groups_of
from polyopt.core.objectives import OverSites, objective_named
from polyopt.errors import InputError


def as_dissimilarity(values: Any) -> Array:
    matrix = validation.as_distance_matrix(values, "matrix")
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"The matrix must be square, not {matrix.shape}. For coordinates, use squareform(pdist(X)).")
    uneven = np.isinf(matrix) | ~np.isclose(matrix, matrix.T, rtol=1e-9, atol=0) | np.diag(matrix.diagonal() != 0)
    validation.refuse_where(
        uneven, matrix, "matrix", "unusable", "It must be finite and symmetric, with a zero diagonal."
    )
    return np.minimum(matrix, matrix.T)


def as_partition(labels: Any, n_points: int) -> Array:
    """Labels of any kind as numbers in order of first appearance, so that equal partitions are equal arrays.

    Each point labelled −1 is a part of its own.
    """
    groups = number_groups(labels, n_points)[0]
    groups = np.where(groups < 0, n_points + np.arange(n_points), groups)
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def refines(finer: Array, coarser: Array) -> bool:
    return len(set(zip(finer.tolist(), coarser.tolist()))) == finer.max() + 1


def form_of(objective: str) -> tuple[int, bool]:
    """The power of the distance that a point pays, and whether only the largest payment counts."""
    criterion = objective_named(objective)
    return (criterion.power or 1, criterion.is_largest) if isinstance(criterion, OverSites) else (1, False)


def best_centres(matrix: Array, labels: Array, objective: str) -> Array:
    """Each part's best centre among its own points."""
    power, is_largest = form_of(objective)
    costs, combine = matrix**power, np.max if is_largest else np.sum
    return np.array(
        [rows[np.argmin(combine(costs[np.ix_(rows, rows)], axis=0))] for rows in groups_of(labels, labels.max() + 1)]
    )


def triangle_inequality(matrix: Any) -> Verdict:
    """Whether d(a, c) ≤ d(a, b) + d(b, c) for all triples, up to rounding."""
    matrix = as_dissimilarity(matrix)
    shortened = matrix * (1 - 1e-12)
    for b in range(len(matrix)):
        if (broken := shortened > matrix[b, :, None] + matrix[b]).any():
            a, c = np.argwhere(broken)[0].tolist()
            reason = (
                f"d({a}, {c}) = {matrix[a, c]:g} exceeds d({a}, {b}) + d({b}, {c}) = {matrix[a, b] + matrix[b, c]:g}."
            )
            example = Counterexample(lambda: not triangle_inequality(matrix), matrix, points=(a, b, c))
            return Verdict("violated", reason, counterexample=example)
    return Verdict("proven", "All triples were checked.")


def center_proximity(matrix: Any, labels: Any, objective: str = "discrete-kmeans") -> float:
    """The largest α with d(p, other centre) ≥ α d(p, own centre) for every point (Definition 3.3)."""
    matrix = as_dissimilarity(matrix)
    labels, everyone = as_partition(labels, len(matrix)), np.arange(len(matrix))
    to_centres = matrix[:, best_centres(matrix, labels, objective)]
    own = to_centres[everyone, labels]
    to_centres[everyone, labels] = np.inf
    return float((to_centres.min(axis=1)[own > 0] / own[own > 0]).min(initial=np.inf))


def balance(labels: Any) -> float:
    """The least δ with |C_i| ≤ (1 + δ) |C_j| for all parts."""
    sizes = np.bincount(as_partition(labels, len(labels)))
    return float(sizes.max() / sizes.min() - 1)


def is_consistent(matrix: Any, changed: Any, labels: Any) -> bool:
    """Whether no distance has grown inside a part, and none has shrunk across parts."""
    matrix, changed = as_dissimilarity(matrix), as_dissimilarity(changed)
    if matrix.shape != changed.shape:
        raise InputError(f"The matrices have {len(matrix)} and {len(changed)} points. Give both the same points.")
    labels = as_partition(labels, len(matrix))
    return bool(np.where(labels[:, None] == labels, changed <= matrix, changed >= matrix).all())


def consistent_transformation(matrix: Any, labels: Any, metric: bool = False, random_state: Any = 0) -> Array:
    """A random consistent change, from slight to drastic. With `metric`, a metric stays one."""
    matrix, rng = as_dissimilarity(matrix), validation.as_generator(random_state)
    n, labels = len(matrix), as_partition(labels, len(matrix))
    together = labels[:, None] == labels
    # Changing whole blocks of pairs makes new groups, which changing pairs one by one rarely does.
    kinds = np.arange(n) if rng.random() < 0.5 else 2 * labels + rng.integers(2, size=n)
    size = kinds.max() + 1
    draws = np.triu(rng.random((size, size)) * (rng.random((size, size)) < rng.choice([1 / size, 0.3, 1.0])))
    draws = np.maximum(draws, draws.T)[np.ix_(kinds, kinds)]
    inward, outward = rng.choice([0.0, 0.3, 1.0, 5.0]), rng.choice([0.0, 0.3, 3.0])
    changed = matrix * np.exp(np.where(together, -inward, 0.0 if metric else outward) * draws)
    if not metric:
        return changed
    if not (verdict := triangle_inequality(matrix)):
        raise InputError(f"metric=True needs a metric to start from, but {verdict.reason}")
    for via in range(n):
        np.minimum(changed, changed[via, :, None] + changed[via], out=changed)
    # Shortcuts may have drawn parts together, so each part moves away from the others by at least as much.
    lost = (matrix - changed).max(where=~together, initial=0.0)
    apart = (lost / 2 + np.expm1(outward * rng.random(labels.max() + 1)) * matrix.mean())[labels]
    return np.where(together, changed, np.maximum(changed + np.add.outer(apart, apart), matrix))
