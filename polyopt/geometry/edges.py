"""The edges at a vertex: the extreme rays among the movements' vectors, found output-sensitively.

A movement whose vector the known edges do not generate gives a direction in which a ray meets a new
facet (Clarkson, "More Output-Sensitive Geometric Algorithms"). The known facets also enclose the cone,
which rules out most arcs and routes without a look at them.

The normal cone calls it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.formulations.highs import Program, Solver
from polyopt.geometry.faces import farthest_on_face
from polyopt.geometry.graph import TOLERANCE, Arcs, MoveGraph
from polyopt.geometry.movements import Movement, Route, difference_routes, movement_of, theorem_8_case
from polyopt.geometry.rounding import Frame
from polyopt.geometry.routes import RouteSearch

_OUTSIDE = 1e-8  # how far a unit vector must be from the known edges' cone


@dataclass(frozen=True, eq=False)
class Edge(Movement):
    """A movement along an edge. Under `sites`, the best clusterings are those on this edge."""

    sites: Array = field(repr=False)
    _graph: MoveGraph = field(repr=False)

    @cached_property
    def neighbour(self) -> Array:
        """The vertex at the other end. With collinear points it can lie several movements away."""
        return farthest_on_face(self._graph, self.sites, self.vector / np.abs(self.vector).max())

    @property
    def case(self) -> str:
        """The case of Theorem 8, or "not in general position"."""
        graph = self._graph
        routes = difference_routes(graph.labels, self.neighbour, graph.k)
        return theorem_8_case([movement_of(route, graph.X, graph.k) for route in routes])


@dataclass(frozen=True)
class Edges(Sequence[Edge]):
    """Edges, each of them irredundant. `complete` says whether these are all."""

    found: tuple[Edge, ...]
    complete: bool
    reason: str = ""

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, index: Any) -> Any:
        return self.found[index]


class EdgeSearch:
    """Works in coordinates that make the cone round: a vector's slack at the axis, then its spread across."""

    def __init__(self, graph: MoveGraph, frame: Frame, limit: int, clock: Clock) -> None:
        self._graph, self._frame, self._limit, self._clock = graph, frame, limit, clock
        self._basis = np.column_stack([frame.axis, frame.spread * np.sqrt(len(frame.spread.T))])
        self._edges: list[Edge] = []
        self._known = np.empty((0, self._basis.shape[1]))

    def run(self) -> Edges:
        size, rng, before = self._basis.shape[1], np.random.default_rng(0), -1
        while len(self._edges) > 1.1 * before and not self._stopped:
            before = len(self._edges)
            self._shoot(rng.normal(size=(10 * size + 2 * before, size)) @ self._basis.T)
        complete = size == 1 and len(self._edges) > 0
        if not complete and not self._stopped:
            search = RouteSearch(self._graph, self._useful_arcs(), self._radius(), 1.0)
            complete = all(map(self._account_for, search.routes(self._clock, best_only=False))) and search.complete
        reason = (
            ""
            if complete
            else "The limit on edges was reached."
            if len(self._edges) > self._limit
            else "There were too many movements to rule out."
        )
        return Edges(tuple(self._edges[: self._limit]), complete and len(self._edges) <= self._limit, reason)

    @property
    def _stopped(self) -> bool:
        return len(self._edges) > self._limit or self._clock.expired

    def _rounded(self, vectors: Array) -> Array:
        rounded = vectors @ self._basis
        return rounded / np.linalg.norm(rounded, axis=-1, keepdims=True)

    def _shoot(self, directions: Array) -> int:
        """Keep the new facets that these rays meet, and count them. A generic ray meets a facet's interior."""
        graph, before = self._graph, len(self._edges)
        for part in np.array_split(directions, 1 + len(directions) // 2000):
            gauges, routes = self._frame.shooter.shoot(part)
            for route, ray in {route: ray for ray, route in enumerate(routes)}.items():
                if self._stopped or np.abs(vector := graph.vector(route)).max() <= TOLERANCE:
                    continue
                rounded = self._rounded(vector)
                if not (
                    np.abs(self._known[self._known @ rounded > 1 - 1e-9] - rounded).max(axis=1) <= _OUTSIDE / 10
                ).any():
                    sites, movement = gauges[ray] * self._frame.axis + part[ray], graph.movement(route)
                    sites = sites if self._basis.shape[1] > 1 else 0 * sites
                    self._known = np.vstack([self._known, rounded])
                    self._edges.append(
                        Edge(movement.clusters, movement.points, movement.vector, sites.reshape(graph.shape), graph)
                    )
        return len(self._edges) - before

    def _account_for(self, route: Route) -> bool:
        """Add edges until they generate this movement's vector. False if that had to stop."""
        rounded = self._rounded(self._graph.vector(route))
        if len(self._known) > 4 * (few := 5 * len(rounded)):  # the nearest edges often do, and are far quicker to try
            nearest = self._known[np.argpartition(self._known @ rounded, -few)[-few:]]
            if nnls(nearest.T, rounded, maxiter=50 * few)[1] <= _OUTSIDE:
                return True
        while not self._stopped:
            shares, distance = nnls(self._known.T, rounded, maxiter=50 * len(self._known) + 500)
            if distance <= _OUTSIDE:
                return True
            # The rest is orthogonal to the edges in use, so it aims at a lower face; a nudge makes it generic.
            rest = (rounded - shares @ self._known) / distance
            nudge = np.random.default_rng(len(self._edges)).normal(size=len(rest)) * distance / (10 * len(rest))
            if not self._shoot((self._basis @ (rest + nudge))[None]):
                return False
        return False

    def _useful_arcs(self) -> Arcs:
        """Without the arcs that, for all sites within the known facets, a parallel arc values as highly."""
        graph, arcs = self._graph, self._frame.shooter.arcs
        kept, blocks = np.ones(len(arcs.slack), np.bool_), self._basis.reshape(*graph.shape, -1)
        pairs = arcs.source * (graph.k + 1) + arcs.target
        for group in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(pairs)) + 1):
            if len(group) < 2:
                continue
            values = graph.points[arcs.point[group]] @ (blocks[arcs.target[group[0]]] - blocks[arcs.source[group[0]]])
            for position in range(len(group) - 1, 0, -1):  # the first is best at the axis
                if self._clock.expired:
                    return arcs
                kept[group[position]] = False
                others = values[kept[group]] - values[position]
                others /= np.maximum(np.linalg.norm(others, axis=1, keepdims=True), 1e-300)
                system = np.block([[others.T, self._known.T], [np.ones(len(others)), np.zeros(len(self._known))]])
                distance = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * system.shape[1])[1]
                kept[group[position]] = distance > _OUTSIDE / 1000
        return arcs.subset(kept)

    def _radius(self) -> float:
        """A bound on |a − axis|_∞ within the known facets, where a has the coordinate 1 along the axis."""
        known, across = self._known, self._basis[:, 1:]
        free = np.full(across.shape[1], np.inf)
        matrix = sparse.csr_array(np.where(np.abs(known[:, 1:]) < 1e-10, 0.0, known[:, 1:]))
        program = Program(0 * across[0], -free, free, free < 0, matrix, np.full(len(known), -np.inf), -known[:, 0])
        solver, radius = Solver(program, self._clock, 1e4, presolve="off"), 0.0
        for row in np.concatenate([across, -across]):
            if row.any():
                solver.set_costs(np.arange(len(row)), row / np.abs(row).max())
                solution = solver.solve()
                radius = max(radius, -solution.cost * np.abs(row).max() if solution.found else 1e30)
            if radius >= 1e30:
                break
        return 1.01 * radius
