"""Assignment prices, and the witnesses of the vertex and adjacency tests.

As in those tests, lengths below 1e-9 of the data's extent count as 0.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import Array
from polyopt.certificates.replay import ROUNDOFF, indices, lowered_sum, numbers, require

_ZERO = 1e-9


def _feasible(labels: Any, n: int, lower: Array, upper: Array) -> tuple[Array, Array]:
    labels = indices(labels, len(lower), length=n)
    sizes = np.bincount(labels, minlength=len(lower))
    require(((lower <= sizes) & (sizes <= upper)).all(), "A clustering breaks the size bounds.")
    return labels, sizes


def check_prices(costs: Array, labels: Any, prices: Any, lower: Array, upper: Array) -> float:
    """The bound Σ_i min_c (costs[i, c] + price_c) − Σ_c price_c · its size bound, which must meet the cost."""
    labels, prices = _feasible(labels, len(costs), lower, upper)[0], numbers(prices, len(lower))
    paid = costs[np.arange(len(costs)), labels]
    require(np.isfinite(paid).all(), "The assignment uses a forbidden pair.")
    # No price needs to be larger than a chain of k costs, so larger ones earn no more room for rounding.
    largest = min(np.abs(prices).max(), 2 * len(lower) * np.abs(costs[np.isfinite(costs)]).max())
    bound = lowered_sum((costs + prices).min(axis=1), -np.maximum(prices * lower, prices * upper))
    require(
        paid.sum() - bound <= _ZERO * np.abs(paid).sum() + 16 * ROUNDOFF * len(costs) * largest,
        "The prices do not show the assignment to be best.",
    )
    return bound


def check_verdict(X: Array, lower: Array, upper: Array, verdict: Any) -> None:
    k, (labels, sizes) = len(lower), _feasible(verdict.labels, len(X), lower, upper)
    origin = (
        X.min(axis=0) / 2 + X.max(axis=0) / 2 if not ((sizes > lower).any() and (sizes < upper).any()) else 0 * X[0]
    )
    extent = np.abs(X - origin).max() or 1.0
    points = (X - origin) / extent

    def moved(to: Array) -> Array:
        return ((to[:, None] == np.arange(k)) * 1.0 - (labels[:, None] == np.arange(k))).T @ points

    other = None if verdict.other is None else _feasible(verdict.other, len(X), lower, upper)[0]
    if other is not None and verdict.space == "assignment":
        _check_assignment_edge(labels, other, lower, upper, verdict)
        return
    along = np.zeros((k, X.shape[1])) if other is None else moved(other)
    if other is not None and np.abs(along).max() <= 2 * _ZERO:
        require(not verdict, "The two clusterings have the same vector.")
        return

    def across(vector: Array) -> float:
        return float(np.abs(vector - along * np.vdot(along, vector) / (np.vdot(along, along) or 1.0)).max())

    if not verdict:
        vectors = [moved(_feasible(movement.apply(labels), len(X), lower, upper)[0]) for movement in verdict.movements]
        weights = numbers(verdict.weights, len(vectors))
        require(
            len(vectors) and (weights > 0).all() and across(vectors[0]) > _ZERO / 2,
            "The witness has no movement that counts.",
        )
        require(
            across(np.tensordot(weights, vectors, 1)) <= 200 * _ZERO * weights.sum(), "The movements do not cancel."
        )
        return
    sites = numbers(verdict.sites, k, X.shape[1])
    alpha = numbers(verdict.alpha, k) / extent
    scores, scale = (
        points @ sites.T + (alpha + sites @ origin / extent),
        np.abs(sites * np.abs(points).max(axis=0)).max() or 1.0,
    )
    slack, noise = (
        scores[np.arange(len(X)), labels][:, None] - scores,
        8 * ROUNDOFF * np.abs(alpha).max() + _ZERO / 20 * scale,
    )
    signs = np.append(np.where(sizes > lower, -alpha, np.inf), np.where(sizes < upper, alpha, np.inf))
    require(min(slack.min(), signs.min()) >= -20 * noise, "The sites do not separate the clustering.")
    require(
        abs(np.vdot(sites, along)) <= 20 * noise * max(np.abs(along).sum(), 1),
        "The sites favour one of the clusterings.",
    )
    # Every cycle of tight arcs is a movement that ties, so its vector must be 0 or along the edge.
    tight = noise - (k + 1) * min(slack.min(), signs.min(), 0.0)  # arcs below 0 could make up for a looser one
    rows, targets = np.nonzero((slack <= tight) & (labels[:, None] != np.arange(k)))
    arcs: list[Any] = [(labels[row], target, points[row]) for row, target in zip(rows, targets)]
    arcs += [(k, end, 0 * origin) if end < k else (end - k, k, 0 * origin) for end in np.flatnonzero(signs <= tight)]
    ends = np.array([arc[:2] for arc in arcs], np.int64).reshape(-1, 2)
    part = connected_components(
        sparse.coo_array((np.ones(len(arcs)), tuple(ends.T)), shape=(k + 1, k + 1)), connection="strong"
    )[1]
    arcs, reached = [arc for arc in arcs if part[arc[0]] == part[arc[1]]], {}
    for start in np.unique(part, return_index=True)[1]:
        reached[start], waiting = np.zeros((k + 1, X.shape[1])), [start]
        for node in waiting:
            for source, target, point in (arc for arc in arcs if arc[0] == node):
                vector = reached[node] + np.outer(np.eye(k + 1)[target] - np.eye(k + 1)[source], point)
                waiting += [target] * (target not in reached)
                require(
                    across((vector - reached.setdefault(target, vector))[:k]) <= 20 * _ZERO,
                    "Another clustering ties under the sites.",
                )


def _check_assignment_edge(labels: Array, other: Array, lower: Array, upper: Array, verdict: Any) -> None:
    """The smallest face is an edge exactly if the differences, with a hub at the loose clusters, form one cycle."""
    k, rows = len(lower), np.flatnonzero(labels != other)
    sizes, other_sizes = np.bincount(labels, minlength=k), np.bincount(other, minlength=k)
    loose = np.flatnonzero((sizes != other_sizes) | ((lower < sizes) & (sizes < upper)))
    ends = np.append(labels[rows], loose), np.append(other[rows], 0 * loose + k)
    parts = connected_components(sparse.coo_array((np.ones(len(ends[0])), ends), shape=(k + 1, k + 1)), directed=False)[
        0
    ]
    require(
        (len(ends[0]) - (k + 1) + parts == 1) == bool(verdict), "The face of the two clusterings has another dimension."
    )
