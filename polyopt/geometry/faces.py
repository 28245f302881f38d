"""Is a clustering a vertex, and is a direction an edge? One LP answers both, with a witness either way.

The LP looks for sites under which every arc has slack. If there are none, its dual is a circulation,
which splits into movements that cancel. Movements whose vector is 0, or along the edge, are harmless:
their arcs are then allowed to be tight, and the LP runs again.

The polytope, the cone and `edges` call it.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment import transport
from polyopt.core.points import cluster_means
from polyopt.errors import SolverError
from polyopt.geometry import cycles
from polyopt.geometry.graph import TOLERANCE, MoveGraph
from polyopt.geometry.movements import Arc, Route, simple_cycles
from polyopt.geometry.separator import Separator, arcs_where


@dataclass
class Exposure:
    """Either `sites` and `offsets` under which only the `tied` arcs are tight, or `cancelling` routes.

    Weighted, those routes' vectors add up to 0 or along the edge, though the first one's does not lie there.
    """

    tied: Array
    sites: Array | None = None
    offsets: Array | None = None
    cancelling: list[tuple[Route, float]] = field(default_factory=list)


def expose(graph: MoveGraph, clock: Clock, edge: Array | None = None) -> Exposure:
    """Find sites whose best face is just the vertex, or with `edge` just the edge in that direction."""

    def across(vector: Array) -> Array:
        return vector if edge is None else vector - edge * (edge @ vector) / (edge @ edge)

    def is_harmless(route: Route) -> bool:
        return bool(np.abs(across(graph.vector(route))).max() <= TOLERANCE)

    centroids = cluster_means((graph.X - graph.origin) / graph.unit, np.ones(len(graph.X)), graph.labels, graph.k)[0]
    free = np.flatnonzero(graph.allowed[graph.k] & graph.allowed[:, graph.k]).tolist()
    harmless: Counter[Arc] = Counter(arc for c in free for arc in ((graph.k, c, -1), (c, graph.k, -1)))
    weights, choice = graph.best_moves(centroids)
    known = arcs_where(weights > -np.inf, choice)
    while True:
        tied = np.array(list(harmless), np.int64).reshape(-1, 3)
        stray = _stray_cycle(graph, tied, across(np.random.default_rng(0).normal(size=centroids.size)))
        if stray is not None and not is_harmless(stray):
            found = [(stray, 1.0), *simple_cycles((harmless - Counter(stray)).items())]
        else:
            if edge is None and not harmless and (exposed := _by_sites(graph, centroids, tied)):
                return exposed
            separator = Separator(graph, tied, edge, clock)
            separator.add(known[[tuple(arc) not in harmless for arc in known.tolist()]])
            exposed, flows = _separate(graph, separator, tied)
            if exposed is not None:
                return exposed
            known = separator.arcs
            found = simple_cycles(zip(map(tuple, known.tolist()), flows), 1e-12)
        if any(amount > 1e-7 and not is_harmless(route) for route, amount in found):
            found = [pair for pair in found if np.abs(graph.vector(pair[0])).max() > TOLERANCE]
            found.sort(key=lambda pair: (is_harmless(pair[0]), -pair[1]))
            if (
                np.abs(across(np.sum([amount * graph.vector(route) for route, amount in found], axis=0))).max()
                > 100 * TOLERANCE
            ):
                raise SolverError("The LP's movements do not cancel. The data may be too ill-scaled: standardise it.")
            return Exposure(tied, cancelling=found)
        count = len(harmless)
        harmless.update(arc for route, _ in found if is_harmless(route) for arc in route)
        if len(harmless) == count:
            raise SolverError(
                "The LP gave neither sites nor movements. The data may be too ill-scaled: standardise it."
            )


def _by_sites(graph: MoveGraph, sites: Array, tied: Array) -> Exposure | None:
    """These sites, if they leave slack on every arc. A k-means clustering's centroids usually do."""
    weights = graph.best_moves(sites)[0]
    width, offsets = cycles.widest_offsets(weights, np.ones_like(weights), graph.noise(sites), 1.0)
    return Exposure(tied, sites, offsets - offsets[-1]) if width > TOLERANCE * np.abs(sites).max() + 1e-100 else None


def _separate(graph: MoveGraph, separator: Separator, tied: Array) -> tuple[Exposure | None, Array]:
    """Add rows until the LP's sites pass a check on all points, or its margin is gone."""
    while True:
        margin, sites, offsets, flows = separator.solve()
        if margin <= TOLERANCE:
            return None, flows
        weights, choice = graph.best_moves(sites, tied)
        slack = offsets[:, None] - offsets - weights
        if slack.min() > max(margin / 4, TOLERANCE / 2):
            if (graph.best_moves(sites)[0] - offsets[:, None] + offsets).max() > TOLERANCE:
                raise SolverError("The LP's sites fail their check. The data may be too ill-scaled: standardise it.")
            return Exposure(tied, sites, offsets), flows
        separator.add(arcs_where(slack < 0.9 * margin, choice))


def _stray_cycle(graph: MoveGraph, arcs: Array, direction: Array) -> Route | None:
    """A cycle of these arcs whose vector is not orthogonal to `direction`."""
    for sign in (1, -1) if len(arcs) else ():
        sites = np.append(sign * direction.reshape(graph.shape), np.zeros((1, graph.shape[1])), axis=0)
        values = ((sites[arcs[:, 1]] - sites[arcs[:, 0]]) * graph.points[arcs[:, 2]]).sum(axis=1)
        weights, choice = np.full(graph.allowed.shape, -np.inf), np.zeros(graph.allowed.shape, np.int64)
        for (source, target, point), value in sorted(zip(arcs.tolist(), values), key=lambda pair: pair[1]):
            weights[source, target], choice[source, target] = value, point
        if cycle := cycles.cycle_or_offsets(weights, 10 * TOLERANCE)[0]:
            return tuple((i, j, int(choice[i, j])) for i, j in cycle)
    return None


def farthest_on_face(graph: MoveGraph, sites: Array, direction: Array) -> Array:
    """Among the clusterings that `sites` value as highly as the graph's, the one farthest in `direction`."""
    X, labels, k, everyone = (graph.X - graph.origin) / graph.unit, graph.labels, graph.k, np.arange(len(graph.X))
    sites = sites.reshape(graph.shape) / (np.abs(sites).max() or 1.0)
    offsets = cycles.cycle_or_offsets(graph.best_moves(sites)[0], 10 * graph.noise(sites))[1]
    offsets = offsets[:k] - offsets[k]
    heights = sites @ X.T + offsets[:, None]
    costs = np.where(
        heights >= heights[labels, everyone] - TOLERANCE / 100, -direction.reshape(graph.shape) @ X.T, np.inf
    )
    costs[labels, everyone] -= TOLERANCE * np.abs(direction).max()  # points stay unless moving gains something
    sizes, priced = np.bincount(labels, minlength=k), np.abs(offsets) > TOLERANCE / 100
    found = transport.assign_table(costs, np.where(priced, sizes, graph.lower), np.where(priced, sizes, graph.upper))
    assert found is not None, "the graph's own clustering is allowed"
    return found.labels
