"""How far sites can be perturbed without changing the clustering (Section 3.3).

For unit sites a, τ^p(a) is the least (−v·a) / ‖v‖_q over the movements, with 1/p + 1/q = 1. The most
stable sites solve program (3), min |z|² subject to v·z ≤ −‖v‖_q, whose rows are added as they are violated.

The normal cone and `summary` call it.
"""

from dataclasses import dataclass

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords
from polyopt.geometry import cycles
from polyopt.geometry.graph import TOLERANCE, MoveGraph
from polyopt.geometry.movements import Route
from polyopt.geometry.rays import Shooter
from polyopt.geometry.routes import ARC_LIMIT, RouteSearch, arc_lengths

_ACCURACY = 1e-9


@dataclass(frozen=True, eq=False)
class Stability(ShownInWords):
    """`sites` (k x d, of Euclidean norm 1) may move by `value` in the p-norm, and keep the clustering.

    `upper_bound` limits what was asked for: the stability of all sites, or of the given ones. For a
    clustering that is no vertex both are 0, and `reason` says why.
    """

    value: float
    upper_bound: float
    sites: Array | None
    p: float
    reason: str = ""

    def __str__(self) -> str:
        upper = "" if self.exact else f" to {self.upper_bound:.6g}"
        return f"Stability {self.value:.6g}{upper} in the {self.p:g}-norm. {self.reason}".rstrip()

    @property
    def exact(self) -> bool:
        return self.value >= self.upper_bound * (1 - 1e-6)

    @property
    def site_radius(self) -> float:
        """The p-norm radius within which all sites may move at once. One alone may move by `value`."""
        return 0.0 if self.sites is None else self.value * len(self.sites) ** (-1 / self.p)


def conjugate(p: float) -> float:
    return np.inf if p == 1 else 1.0 if p == np.inf else p / (p - 1)


def norms(vectors: Array, q: float) -> Array:
    largest = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True), 1e-300)
    return largest[..., 0] * np.linalg.norm(vectors / largest, q, axis=-1)


def _rows(graph: MoveGraph, routes: list[Route], q: float) -> Array:
    """−v / ‖v‖_q for each route whose vector is not 0."""
    vectors = np.array([graph.vector(route) for route in routes]).reshape(len(routes), graph.k * graph.shape[1])
    lengths = norms(vectors, q)
    return -vectors[lengths > TOLERANCE] / lengths[lengths > TOLERANCE, None]


def _violated_rows(graph: MoveGraph, sites: Array, level: float, q: float, clock: Clock) -> tuple[Array, bool]:
    """Rows on which `sites`, which are in the cone, fall short of `level`; and whether finding none is final."""
    arcs, size = graph.arcs(sites), graph.k + 1
    level = level * (1 - _ACCURACY) - graph.noise(sites)
    stages = [
        (40 * size, 3, 2e3),
        (40 * size, size, 2e4),
        (ARC_LIMIT, 3, 2e4),
        (ARC_LIMIT, size, 1e5),
        (ARC_LIMIT, size, np.inf),
    ]
    for arc_limit, longest, patience in stages:
        search = RouteSearch(graph, arcs, level, q, min(arc_limit, ARC_LIMIT))
        routes = []
        for route in search.routes(clock, True, longest, patience):
            routes.append(route)
            if patience > 2e4 and len(routes) > 5 * size:
                break
        rows = _rows(graph, routes, q)
        rows = rows[rows @ sites < level]
        if len(rows) or search.complete or clock.expired:
            break
    return rows, search.complete


def _guaranteed(graph: MoveGraph, sites: Array, q: float) -> float:
    """A quick lower bound on τ, from ‖v‖ ≤ Σ over arcs of the point's distances to its two clusters' middles."""
    arcs, size = graph.arcs(sites), graph.k + 1
    middles = np.zeros((size, graph.shape[1]))
    for cluster in np.flatnonzero(np.diff(graph.starts)):
        middles[cluster] = graph.points[graph.starts[cluster] : graph.starts[cluster + 1]].mean(axis=0)
    lengths, pairs = arc_lengths(graph, arcs, middles, q), arcs.source * size + arcs.target
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    low, high = 0.0, 2.0 * np.sqrt(sites.size)
    for _ in range(30):
        level, weights = np.sqrt(max(low, 1e-14) * high), np.full(size * size, -np.inf)
        weights[pairs[firsts]] = np.maximum.reduceat(level * lengths - arcs.slack, firsts)
        low, high = (low, level) if cycles.cycle_or_offsets(weights.reshape(size, size), 0.0)[0] else (level, high)
    return max(low - graph.noise(sites), 0.0)


def of_sites(graph: MoveGraph, sites: Array, p: float, clock: Clock, upper: float = np.inf) -> Stability:
    """τ of unit sites in the cone, or bounds on it when time runs out. `upper` is a known bound."""
    q, first_try = conjugate(p), clock.within(0.6 * clock.remaining)
    level, rows, complete = min(upper, 2.0 * np.sqrt(sites.size)), np.empty((1, 0)), False
    while len(rows) and level > 0 and not first_try.expired:
        rows, complete = _violated_rows(graph, sites, level, q, first_try)
        level = max(min(level, (rows @ sites).min(initial=np.inf)), 0.0)
    if level == 0 or (complete and not len(rows)):
        return Stability(level, level, sites.reshape(graph.shape), p)
    # A lower level prunes far more, so it can still be shown.
    low, high = min(_guaranteed(graph, sites, q), level), level
    while high > 1.01 * low and high > 1e-14 and not clock.expired:
        middle = np.sqrt(max(low, high / 16) * high)
        rows, complete = _violated_rows(graph, sites, middle, q, clock.within(clock.remaining / 3))
        level = min(level, (rows @ sites).min(initial=np.inf))
        low, high = (middle, high) if complete and not len(rows) else (low, min(middle, level))
    return Stability(low, level, sites.reshape(graph.shape), p)


def most_stable(graph: MoveGraph, interior: Array, p: float, clock: Clock) -> Stability:
    """Theorem 11, from unit sites inside the cone."""
    q, main = conjugate(p), clock.within(0.7 * clock.remaining)
    shooter, best, best_level = Shooter(graph, interior), interior, 0.0
    rows, upper = _rows(graph, shooter.shoot(np.array([graph.span[:, 0], -graph.span[:, 0]]))[1], q), np.inf
    while not main.expired:
        sites, shares = _deepest_point(rows)
        upper = min(upper, float(np.linalg.norm(shares @ rows)))
        level, query = float((rows @ sites).min()), sites
        found: list[Route] = []
        if graph.violated(sites) is not None:  # routes are searched from just inside the cone
            (gauge,), found = shooter.shoot(sites[None])
            query = sites + (1.02 * max(gauge, 0.0) + TOLERANCE) * interior
        more, complete = _violated_rows(graph, query, level, q, main)
        if not found and not len(more) and not main.expired:
            if complete:
                return Stability(min(level, upper), upper, sites.reshape(graph.shape), p)
            best = sites
            break
        more = np.concatenate([more, _rows(graph, found, q)])
        if (reached := (np.concatenate([rows, more]) @ query).min() / np.linalg.norm(query)) > best_level:
            best, best_level = query / np.linalg.norm(query), reached
        nearest = np.argsort(rows @ sites - shares)[: 6 * graph.span.shape[1] + 50]
        rows = np.concatenate([rows[nearest], more[np.argsort(more @ sites)[: 3 * graph.span.shape[1] + 20]]])
    attained = of_sites(graph, best, p, clock, (rows @ best).min())
    return Stability(
        attained.value, max(min(upper, np.linalg.norm(rows, axis=1).min()), attained.value), attained.sites, p
    )


def _deepest_point(rows: Array) -> tuple[Array, Array]:
    """The unit z of largest least row·z, and the convex combination of rows that bounds that value."""
    from scipy.optimize import nnls

    system = np.vstack([rows.T, np.ones(len(rows))])
    shares = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * len(rows) + 500)[0]
    shares /= shares.sum()
    # In a thin cone the combination nearly cancels, and solving the active rows is far more accurate.
    options = shares @ rows, np.linalg.lstsq(rows[shares > 0], np.ones(np.count_nonzero(shares)))[0]
    return max((z / max(np.linalg.norm(z), 1e-300) for z in options), key=lambda z: (rows @ z).min()), shares


def norm_factor(p: float, q: float, size: int) -> float:
    """c_{p,q} of Theorem 12: the least c with ‖x‖_p ≤ c ‖x‖_q in this many dimensions."""
    return size ** max(1 / p - 1 / q, 0.0)
