"""The semidefinite bound on k-means, in a tree of decisions on pairs of points."""

import math
from typing import Any

import numpy as np
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import ROUNDOFF, Grammar, indices, lowered_sum, numbers, require, tree_bound
from polyopt.core.paired_points import PairedPoints
from polyopt.core.points import Points

_MOST_POINTS = 5_000


def _matrix_bound(
    points: Points,
    groups: Array,
    apart: Array,
    loads: tuple[Array, ...],
    leaving: tuple[Array, int],
    evidence: proofs.MatrixMultipliers,
) -> float:
    """s'Ms + the k − 1 least eigenvalues of M off s, where M is the cost matrix with the multipliers added.

    `leaving` holds each group's number of points, and how many can be left out. If any can, the k least count.
    """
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
    roots, scatters = np.sqrt(masses), np.bincount(groups, points.paid(groups, means))
    if leaving[1]:
        offers = numbers(evidence.offers, m)
        priced, sizes = priced - np.outer(offers, masses), sizes + np.outer(np.abs(offers), masses)
    matrix, axis = (priced + priced.T) / 2 / np.outer(roots, roots), roots / np.linalg.norm(roots)
    require(np.isfinite(matrix).all(), "The record has multipliers of the wrong shape or size.")
    if leaving[1]:
        lowest = np.append(np.linalg.eigvalsh(matrix)[: points.k], _paid_by_those_kept(offers + scatters, *leaving))
    else:
        across = null_space(axis[None])
        lowest = np.linalg.eigvalsh(across.T @ matrix @ across)[: points.k - 1]
        lowest = np.concatenate([lowest, [axis @ matrix @ axis], scatters])
    weights = np.sort(points.weights)
    lightest = weights[: min(kind.fewest for kind in points.kinds)].sum() * (1 - 1e-13)
    heaviest = weights[-max(kind.most for kind in points.kinds) :].sum() * (1 + 1e-13)
    heaviest = np.inf if leaving[1] else heaviest
    diagonal = np.minimum(entries.diagonal() / heaviest, entries.diagonal() / np.maximum(lightest, masses))
    doubt = 8 * points.k * (m + means.shape[1]) * ROUNDOFF * np.linalg.norm(sizes / np.outer(roots, roots))
    return lowered_sum(lowest, diagonal, -doubt, -points.n * ROUNDOFF * scatters.sum())


def _paid_by_those_kept(payments: Array, counts: Array, outliers: int) -> float:
    """At any price τ ≥ 0 on a point left out, each group pays at least min(its payment, τ · its count)."""
    may_leave = counts <= outliers
    rates = np.repeat(payments[may_leave] / counts[may_leave], counts[may_leave])
    price = max(np.sort(rates)[-outliers], 0.0) if len(rates) >= outliers else 0.0
    return lowered_sum(np.where(may_leave, np.minimum(payments, price * counts), payments), -price * outliers)


def pair_tree_bound(paired: PairedPoints, tree: Any, goal: float) -> float:
    points, amounts, least, most, outliers = paired.points, paired.amounts, paired.least, paired.most, paired.outliers
    require(paired.is_relaxation, "Too few points have any weight for the semidefinite bound.")

    def visit(parent: tuple[Array, list, list], node: proofs.TreeNode) -> tuple[float, float, Any]:
        (groups, parted, kept), pair = parent, node.decision
        if pair is not None:
            first, second = indices([pair.first, pair.second], points.n)
            if pair.together:
                low, high = sorted(groups[[first, second]])
                groups = np.unique(np.where(groups == high, low, groups), return_inverse=True)[1]
                kept = [*kept, first]
            else:
                parted = [*parted, (first, second)]
        m = int(groups.max()) + 1
        require(m <= _MOST_POINTS, "There are too many points for the semidefinite bound.")
        apart = np.zeros((m, m), np.bool_)
        for first, second in parted:
            apart[groups[first], groups[second]] = apart[groups[second], groups[first]] = True
        sizes, bound = np.bincount(groups), 0.0
        held = np.reshape([np.bincount(groups, row) for row in amounts], (-1, m))
        must_leave_out = (
            apart.trace()
            or (held > most[:, None]).any()
            or sizes.max() > points.upper.max()
            or (m > points.k and apart.sum() == m * (m - 1))
        )
        if m < points.k or (m == points.k and (held < least[:, None]).any()) or (must_leave_out and not outliers):
            return math.inf, math.inf, None
        if m == points.k:
            bound = points.cost(groups) * (1 - 1e-13) if points.match_sizes(sizes)[1] else math.inf
        sizes[groups[kept]] = outliers + 1
        for evidence in node.evidence:
            bound = max(bound, _matrix_bound(points, groups, apart, (held, least, most), (sizes, outliers), evidence))
        return points.for_the_data(bound), math.inf, (groups, parted, kept)

    grammar = Grammar((proofs.PairDecision,), (proofs.MatrixMultipliers,), points.k)
    return tree_bound(tree, (paired.groups, paired.apart.tolist(), []), visit, grammar, goal)
