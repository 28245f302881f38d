"""Schoenberg's test of whether a table holds squared Euclidean distances, and coordinates if it does.

Users call `embed` on the table of a reduction.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError


def _gram(squares: Any) -> Array:
    """Inner products with point 0 as the origin."""
    table = np.asarray(squares)
    if (
        table.ndim != 2
        or len(table) != table.shape[1]
        or not len(table)
        or (table != table.T).any()
        or table.diagonal().any()
    ):
        raise InputError("The table of squared distances must be square and symmetric, with a zero diagonal.")
    return (table[:, :1] + table[:1] - table) / 2


def is_squared_euclidean(squares: Any) -> bool:
    """Whether the Gram matrix is positive semidefinite: exactly for Fractions, otherwise up to rounding."""
    gram = _gram(squares)
    values = np.linalg.eigvalsh(gram[1:, 1:].astype(np.float64))
    least, noise = values.min(initial=np.inf), 1e-11 * np.abs(values).max(initial=0.0)
    if gram.dtype != object or abs(least) > noise:
        return bool(least >= -noise)
    gram = np.asarray(np.frompyfunc(Fraction, 1, 1)(gram))
    while len(gram):  # elimination, where floating point cannot tell
        if gram[0, 0] < 0 or (gram[0, 0] == 0 and gram[0].any()):
            return False
        gram = gram[1:, 1:] - np.outer(gram[1:, 0], gram[0, 1:]) / (gram[0, 0] or 1)
    return True


def embed(squares: Any) -> Array:
    """Coordinates with these squared distances. They need square roots, so the table stays the exact form."""
    if not is_squared_euclidean(squares):
        raise InputError("No points have these squared distances: the table fails Schoenberg's test.")
    values, vectors = np.linalg.eigh(_gram(squares).astype(np.float64))
    kept = values > 1e-11 * values.max()
    return vectors[:, kept] * np.sqrt(values[kept])
