"""Kinds of data, from friendly to awkward. Each takes a generator, the number of points and of groups."""

import numpy as np
from common import grouped


def _unequal(rng, n, k):
    shares = 0.5 ** np.arange(k)
    group = rng.choice(k, n, p=shares / shares.sum())
    return rng.normal(size=(n, 3)) * rng.uniform(0.1, 2, k)[group, None] + 4 * rng.normal(size=(k, 3))[group]


def _elongated(rng, n, k):
    group = rng.integers(k, size=n)
    along = 6 * rng.normal(size=(n, 1)) * rng.normal(size=(k, 3))[group]
    return along + 0.2 * rng.normal(size=(n, 3)) + 5 * rng.normal(size=(k, 3))[group]


def _grid(rng, n, _):
    side = int(np.ceil(np.sqrt(n)))
    return np.column_stack(np.divmod(rng.permutation(n), side)).astype(float)


KINDS = {
    "groups": lambda rng, n, k: grouped(rng, n, 3, k, spread=2),
    "heavy tails": lambda rng, n, k: rng.standard_t(1.5, (n, 3)),
    "elongated": _elongated,
    "unequal": _unequal,
    "grid": _grid,
    "repeats": lambda rng, n, k: rng.normal(size=(n // 20 + k, 2))[rng.integers(n // 20 + k, size=n)],
    "100 columns": lambda rng, n, k: grouped(rng, n, 100, k, spread=0.3),
    "large k": lambda rng, n, k: rng.random((n, 2)),
}


def draw(kind, n, k, seed):
    """The points, and the k to use."""
    k = min(n // 5, 15 * k) if kind == "large k" else k
    return KINDS[kind](np.random.default_rng([seed, n]), n, k), k
