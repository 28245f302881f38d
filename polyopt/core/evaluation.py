"""The cost of a clustering and the rules that it breaks, computed from the data alone.

The objectives call it for their costs, and `solve`, `audit` and `verify` for violations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.core.points import cluster_means, scatter

if TYPE_CHECKING:
    from polyopt.problem import Problem


def groups_of(labels: Array, k: int) -> list[Array]:
    """The rows of each cluster."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(k + 1)))[1:-1]


def centroids(problem: Problem, labels: Array) -> Array:
    """Each cluster's weighted mean, from the data as given."""
    rows, weights, labels = _clustered(problem, labels)
    means = cluster_means(rows, weights, labels, int(labels.max()) + 1)[0]
    return sphere.in_degrees(means) if problem.metric == "haversine" else means


def cost_with_centroids(problem: Problem, labels: Array) -> float:
    """The k-means objective."""
    return scatter(*_clustered(problem, labels))


def _clustered(problem: Problem, labels: Array) -> tuple[Array, Array, Array]:
    kept = labels >= 0
    return (
        problem.coordinates.compress(kept, axis=0),
        problem.point_weights[kept],
        labels[kept],
    )


def service_distances(problem: Problem, labels: Array, sites: Array, squared: bool = False) -> Array:
    """Each point's distance to the site of its cluster; 0 for a point without one."""
    if problem.metric == "precomputed":
        return np.where(labels >= 0, problem.distances.paired(sites[labels]), 0.0) ** (1 + squared)
    return by_cluster(labels, sites, lambda site, rows: problem.distances.block(site, rows, squared))


def by_cluster(labels: Array, sites: Array, block: Callable[[Array, Array], Array]) -> Array:
    """For each point, `block(sites, points)` at the site of its cluster; 0 for a point without one."""
    values = np.zeros(len(labels))
    for slot, rows in enumerate(groups_of(labels, len(sites))):
        values[rows] = block(sites[[slot]], rows)[0]
    return values


def spanning_lengths(problem: Problem, rows: Array) -> Array:
    """The edges of a minimum spanning tree on these points, shortest first, by Prim's algorithm."""
    least, outside, lengths, newest = np.full(len(rows) - 1, np.inf), rows[1:], [], rows[:1]
    while len(outside):
        least = np.minimum(least, problem.distances.block(newest, outside)[0])
        nearest = np.argmin(least)
        lengths.append(least[nearest])
        newest, outside, least = outside[[nearest]], np.delete(outside, nearest), np.delete(least, nearest)
    return np.sort(lengths)


def memberships(problem: Problem, sites: Array) -> Array:
    """The best fuzzy memberships, points by sites: in proportion to 1 / d², or shared among the sites at 0."""
    squares = problem.distances.block(sites, squared=True).T
    least = np.minimum(squares.min(axis=1, keepdims=True), 1e300)
    shares = np.divide(least, squares, out=np.ones_like(squares), where=squares > least)
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)


def fuzzy_cost(problem: Problem, sites: Array) -> float:
    """Σ w r² d² at the best memberships r, which is Σ w / Σ (1 / d²) (Lemma 22 of Brauer's paper)."""
    least = problem.distances.block(sites, squared=True).min(axis=0)
    if least.max() == np.inf:
        return np.inf
    paid = least * memberships(problem, sites).max(axis=1)
    return float(paid.sum() if problem.weights is None else paid @ problem.weights)


def violations(
    problem: Problem, labels: Array, sites: Array | None, names: list[str] | None = None, values: Array | None = None
) -> list[str]:
    """Every rule that a clustering breaks, in words. Each answer passes through here before it is returned.

    `sites` is None for k-means, and `names` says what to call the clusters. `values` are a model's own variables.
    """
    k = int(labels.max()) + 1 if sites is None else len(sites)
    names = [str(cluster) for cluster in range(k)] if names is None else names
    found = []
    if (left_out := np.flatnonzero(labels < 0)).size and not problem.shapes.most_left_out:
        found.append(f"{len(left_out)} point(s) are in no cluster, the first in row {left_out[0]}")
    if problem.k is not None and k != problem.k:
        found.append(f"there are {k} clusters, but k is {problem.k}")
    units = np.arange(k) % problem.shapes.n_units if sites is None else sites
    found += problem.shapes.broken(labels, units, names, values)
    if sites is None:
        return found
    if len(np.unique(sites)) < k:
        found.append("two clusters share a site")
    if problem.own_candidates:
        strays = np.flatnonzero(labels[sites] != np.arange(k))
        found += [f"the centre of cluster {names[cluster]} is not one of its points" for cluster in strays]
    if problem.can_forbid:
        fault = "needs a forbidden pair" if problem.max_distance is None else "has a point beyond max_distance"
        forbidden = labels[np.isinf(service_distances(problem, labels, sites))]
        found += [f"cluster {names[cluster]} {fault}" for cluster in np.unique(forbidden)]
    return found
