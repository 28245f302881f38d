"""The semidefinite bound on k-means, in a tree of decisions on pairs of points."""

import math
from typing import Any

import numpy as np
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import ROUNDOFF, Grammar, indices, lowered_sum, numbers, require, tree_bound
from polyopt.core.points import Points
from polyopt.core.shapes import Shapes, loosest_loads

_MOST_POINTS = 5_000


def _matrix_bound(
    points: Points, groups: Array, apart: Array, loads: tuple[Array, ...], evidence: proofs.MatrixMultipliers
) -> float:
    """s'Ms + the k − 1 least eigenvalues of M off s, where M is the cost matrix with the multipliers added."""
    masses = np.bincount(groups, points.weights)
    m, means = len(masses), points.means(groups, len(masses))
    entries, cuts = numbers(evidence.entries, m, m), indices(evidence.cuts, m, -1)
    require(cuts.shape[1] == 3 and evidence.ceiling >= 0, "The record has cuts or a ceiling of the wrong form.")
    multipliers, (i, j, h) = numbers(evidence.cut_multipliers, len(cuts)), cuts.T
    require((multipliers >= 0).all() and (cuts[:, :2] >= 0).all(), "A cut's multiplier has the wrong sign.")
    # All is in terms of Y. Capping a cost is safe, since Y is not negative.
    priced = np.outer(masses, masses) * cdist(means, means, "sqeuclidean") / 2
    priced = np.where(apart, 0.0, np.minimum(priced, 2 * evidence.ceiling * np.add.outer(masses, masses)))
    entries = np.where(apart | np.eye(m, dtype=np.bool_), entries, np.maximum(entries, 0.0))
    sizes, priced = np.abs(priced) + np.abs(entries), priced - entries
    for rows, columns, sign, kept in ((i, j, 1, i >= 0), (i, i, -1, i >= 0), (i, h, 1, h >= 0), (j, h, -1, h >= 0)):
        np.add.at(priced, (rows[kept], columns[kept]), sign * multipliers[kept])
        np.add.at(sizes, (rows[kept], columns[kept]), multipliers[kept])
    load_prices = numbers(evidence.load_prices, len(loads[0]), m) if evidence.load_prices.size else ()
    for prices, amounts, least, most in zip(load_prices, *loads):
        given_back = np.diag(prices * np.where(prices > 0, most, least))
        priced, sizes = (
            priced + np.outer(prices, amounts) - given_back,
            sizes + np.outer(np.abs(prices), amounts) + np.abs(given_back),
        )
    roots = np.sqrt(masses)
    matrix, axis = (priced + priced.T) / 2 / np.outer(roots, roots), roots / np.linalg.norm(roots)
    require(np.isfinite(matrix).all(), "The record has multipliers of the wrong shape or size.")
    across = null_space(axis[None])
    lowest = np.linalg.eigvalsh(across.T @ matrix @ across)[: points.k - 1]
    weights = np.sort(points.weights)
    lightest = weights[: min(kind.fewest for kind in points.kinds)].sum() * (1 - 1e-13)
    heaviest = weights[-max(kind.most for kind in points.kinds) :].sum() * (1 + 1e-13)
    diagonal = np.minimum(entries.diagonal() / heaviest, entries.diagonal() / np.maximum(lightest, masses))
    doubt = 8 * points.k * (m + means.shape[1]) * ROUNDOFF * np.linalg.norm(sizes / np.outer(roots, roots))
    return lowered_sum(axis @ matrix @ axis, lowest, diagonal, points.paid(groups, means), -doubt)


def pair_tree_bound(points: Points, tree: Any, goal: float, shapes: Shapes | None = None) -> float:
    """With `shapes`, their pairs and loads hold. No point may be left out."""
    amounts, least, most = loosest_loads(shapes) if shapes else (np.empty((0, points.n)), np.empty(0), np.empty(0))
    require(points.weights.all(), "The semidefinite bound needs positive weights.")

    def visit(parent: tuple[Array, list], node: proofs.TreeNode) -> tuple[float, float, Any]:
        (groups, parted), pair = parent, node.decision
        if pair is not None:
            first, second = indices([pair.first, pair.second], points.n)
            if pair.together:
                low, high = sorted(groups[[first, second]])
                groups = np.unique(np.where(groups == high, low, groups), return_inverse=True)[1]
            else:
                parted = [*parted, (first, second)]
        m = int(groups.max()) + 1
        require(m <= _MOST_POINTS, "There are too many points for the semidefinite bound.")
        apart = np.zeros((m, m), np.bool_)
        for first, second in parted:
            apart[groups[first], groups[second]] = apart[groups[second], groups[first]] = True
        sizes, bound = np.bincount(groups), 0.0
        held = np.reshape([np.bincount(groups, row) for row in amounts], (-1, m))
        if (
            m < points.k
            or apart.trace()
            or (held > most[:, None]).any()
            or (m == points.k and (held < least[:, None]).any())
            or sizes.max() > points.upper.max()
            or (m > points.k and apart.sum() == m * (m - 1))
        ):
            return math.inf, math.inf, None
        if m == points.k:
            bound = points.cost(groups) * (1 - 1e-13) if points.match_sizes(sizes)[1] else math.inf
        for evidence in node.evidence:
            bound = max(bound, _matrix_bound(points, groups, apart, (held, least, most), evidence))
        return points.for_the_data(bound), math.inf, (groups, parted)

    grammar = Grammar((proofs.PairDecision,), (proofs.MatrixMultipliers,), points.k)
    root = (shapes.groups, shapes.apart.tolist()) if shapes else (np.arange(points.n), [])
    return tree_bound(tree, root, visit, grammar, goal)
