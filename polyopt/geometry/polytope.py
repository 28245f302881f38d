"""Bounded-shape partition polytopes (Section 2.3).

`PartitionPolytope` is the user's way into this folder.
"""

from functools import partial
from typing import Any, Literal

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import running
from polyopt._runtime.threads import one_blas_thread
from polyopt.assignment import transport
from polyopt.core.points import Points
from polyopt.errors import InputError
from polyopt.geometry import movements, power
from polyopt.geometry.assignment_faces import SmallestFace
from polyopt.geometry.cone import NormalCone
from polyopt.geometry.faces import expose
from polyopt.geometry.graph import TOLERANCE, MoveGraph
from polyopt.geometry.movements import Movement
from polyopt.geometry.power import PowerDiagram
from polyopt.geometry.separator import Separator
from polyopt.geometry.verdicts import AdjacencyVerdict, VertexVerdict, witness

Space = Literal["partition", "assignment"]


class PartitionPolytope:
    """The convex hull of the clustering vectors w(C) = (Σ_{x in C_1} x, …, Σ_{x in C_k} x).

    Size bounds are numbers or one per cluster, and clusters may be empty; without bounds this is the
    all-shape polytope. Labels run from 0 to k − 1. Coordinates are taken as given: unless all sizes are
    fixed, the polytope's geometry changes when the points are translated.

    Examples
    --------
    >>> polytope = PartitionPolytope.single_shape([[0], [1], [5], [6]], [0, 0, 1, 1])
    >>> bool(polytope.is_vertex([0, 0, 1, 1])), bool(polytope.is_vertex([0, 1, 0, 1]))
    (True, False)
    >>> round(polytope.normal_cone([0, 0, 1, 1]).volume().value, 9)
    0.5
    """

    def __init__(self, X: Any, k: int, size_min: Any = None, size_max: Any = None) -> None:
        self.X, self.k = validation.as_points(X, "X"), validation.as_count(k, "k")
        self.size_min, self.size_max = validation.size_vectors(size_min, size_max, self.k, "cluster", len(self.X))
        validation.require_sizes_add_up(self.size_min, self.size_max, self.k, len(self.X))

    @classmethod
    def single_shape(cls, X: Any, labels: Any) -> "PartitionPolytope":
        """The polytope of the clusterings with the sizes of `labels`."""
        sizes = np.bincount(validation.as_labels(labels, len(validation.as_points(X, "X"))))
        return cls(X, len(sizes), sizes, sizes)

    def __repr__(self) -> str:
        return f"PartitionPolytope({len(self.X)} points, k={self.k}, sizes {self.size_min} to {self.size_max})"

    def vector(self, labels: Any) -> Array:
        """The clustering vector: k blocks of d numbers."""
        labels = self._labels(labels)
        return np.column_stack([np.bincount(labels, column, self.k) for column in self.X.T]).ravel()

    def maximize(self, sites: Any) -> Array:
        """The labels of a clustering with the largest sites·w(C). Only for fixed sizes is it least-squares."""
        sites = validation.as_sites(sites, (self.k, self.X.shape[1]))
        sites = sites - sites[0]
        X = self.X - self.X[0] if (self.size_min == self.size_max).all() else self.X
        return self._assign(lambda part: -sites @ X[part].T, self.size_min, self.size_max)

    def least_squares(self, sites: Any, sizes: Any = None) -> Array:
        """The labels with the least Σ |x − site|²: within the size bounds, or with exactly these `sizes`.

        These are the paper's general and constrained least-squares assignments.
        """
        sites, lower, upper = validation.as_sites(sites, (self.k, self.X.shape[1])), self.size_min, self.size_max
        if sizes is not None:
            lower, upper = validation.size_vectors(sizes, sizes, self.k, "cluster", len(self.X))
            validation.require_sizes_add_up(lower, upper, self.k, len(self.X))
        points = Points(self.X - self.X[0], np.ones(len(self.X)), lower, upper, True, self.X[0])
        return self._assign(points.quick_costs(sites - points.origin), lower, upper)

    @one_blas_thread()
    def power_diagram(self, labels: Any, sites: Any = None, time_limit: float | Clock | None = 60) -> PowerDiagram:
        """The separating power diagram of largest margin with these sites or, without them, with any sites.

        Its margin is negative if none separates the clusters. At the time limit, it is the best one found.
        """
        labels = self._labels(labels)
        sizes = np.bincount(labels, minlength=self.k)
        graph = MoveGraph(self.X, labels, sizes, sizes)
        if sites is not None:
            return power.widest_for_sites(graph, validation.as_sites(sites, graph.shape))
        with running(time_limit, "Widening the margin") as clock:
            return power.widest(graph, self.vector(labels).reshape(graph.shape) / np.maximum(sizes, 1)[:, None], clock)

    def difference_graph(self, labels: Any, other: Any) -> Any:
        """A networkx MultiDiGraph on the clusters that differ; each moved row is an edge, with the row as its key."""
        import networkx

        labels, other, graph = self._labels(labels), self._labels(other), networkx.MultiDiGraph()
        for row in np.flatnonzero(labels != other).tolist():
            graph.add_edge(int(labels[row]), int(other[row]), row, point=row)
        return graph

    def movements(self, labels: Any, other: Any) -> list[Movement]:
        """Paths and cycles that turn one clustering into the other. Applied in any order, all stay feasible."""
        routes = movements.difference_routes(self._labels(labels), self._labels(other), self.k)
        return [movements.movement_of(route, self.X, self.k) for route in routes]

    def normal_cone(self, labels: Any) -> NormalCone:
        return NormalCone(self._graph(labels))

    def is_vertex(self, labels: Any) -> VertexVerdict:
        """Whether w(C) is a vertex (Proposition 2). The LP's witness is checked again before it is returned."""
        return self.normal_cone(labels).is_vertex()

    @one_blas_thread()
    def are_adjacent(self, labels: Any, other: Any, space: Space = "partition") -> AdjacencyVerdict:
        """Whether two clusterings span an edge of this polytope, or of the assignment polytope above it."""
        graph, other = self._graph(labels), self._feasible(other)
        answer = partial(AdjacencyVerdict, labels=graph.labels, other=other, space=space)
        case = movements.theorem_8_case(self.movements(labels, other))
        if self._is_assignment(space):
            if (graph.labels == other).all():
                return answer(False, "The clusterings are the same.")
            face = SmallestFace(graph.labels, other, self.size_min, self.size_max)
            if (third := face.third_clustering(Clock())) is not None:
                return answer(False, "Their smallest face holds a third clustering.", third=third)
            return answer(True, "", case=case, costs=face.costs())
        for name, each in (("first", labels), ("second", other)):
            if not (verdict := self.is_vertex(each)):
                reason = f"The {name} clustering is no vertex."
                return AdjacencyVerdict(
                    False, reason, movements=verdict.movements, weights=verdict.weights, labels=verdict.labels
                )
        if (direction := self._direction(graph, other)) is None:
            return answer(False, "The clusterings have the same vector, so they are the same vertex.")
        with running(None, "Testing for an edge") as clock:
            found = witness(graph, expose(graph, clock, direction))
        if "sites" in found:
            return answer(True, "", case=case, **found)
        third = found["movements"][0].apply(graph.labels)
        return answer(False, "Their smallest face holds a clustering off their line.", third=third, **found)

    def vertex_model(self, labels: Any) -> Any:
        """The vertex LP as a Pyomo model. The clustering is a vertex exactly if `margin` ends above 0."""
        return self._separation_model(self._graph(labels), None)

    def adjacency_model(self, labels: Any, other: Any, space: Space = "partition") -> Any:
        """The adjacency LP of two vertices as a Pyomo model.

        They are adjacent exactly if `margin` ends above 0 or, in the assignment polytope, if `cost` ends at 0.
        """
        from polyopt.formulations.pyomo_view import as_pyomo

        graph, other = self._graph(labels), self._feasible(other)
        if self._is_assignment(space):
            return as_pyomo(SmallestFace(graph.labels, other, self.size_min, self.size_max).formulation())
        if (direction := self._direction(graph, other)) is None:
            raise InputError("The clusterings have the same vector, so there is no edge to test.")
        return self._separation_model(graph, direction)

    def _separation_model(self, graph: MoveGraph, direction: Array | None) -> Any:
        from polyopt.formulations.pyomo_view import as_pyomo

        exposure = expose(graph, Clock(), direction)
        tied = set(map(tuple, exposure.tied.tolist())) - set(exposure.cancelling[0][0] if exposure.cancelling else ())
        arcs = np.ascontiguousarray(graph.arc_list.T)
        strict = np.array([tuple(arc) not in tied for arc in arcs.tolist()])
        return as_pyomo(Separator(graph, arcs[:0], direction, Clock()).formulation(arcs, strict))

    def _direction(self, graph: MoveGraph, other: Array) -> Array | None:
        moved = np.flatnonzero(graph.labels != other)
        arcs = zip(graph.labels[moved], other[moved], range(len(moved)))
        direction = movements.route_vector(arcs, (self.X[moved] - graph.origin) / graph.unit, self.k)
        return direction if np.abs(direction).max() > TOLERANCE else None

    @staticmethod
    def _is_assignment(space: Space) -> bool:
        if space not in ("partition", "assignment"):
            raise InputError(f"space must be 'partition' or 'assignment', not {space!r}.")
        return space == "assignment"

    def _assign(self, costs: transport.PointCosts, lower: Array, upper: Array) -> Array:
        found = transport.assign(costs, len(self.X), lower, upper)
        assert found is not None, "the sizes add up, and no pair is forbidden"
        return found.labels

    def _labels(self, labels: Any) -> Array:
        return validation.as_labels(labels, len(self.X), self.k)

    def _feasible(self, labels: Any) -> Array:
        labels = self._labels(labels)
        sizes = np.bincount(labels, minlength=self.k)
        for cluster in np.flatnonzero((sizes < self.size_min) | (sizes > self.size_max)):
            raise InputError(
                f"Cluster {cluster} has {sizes[cluster]} points, outside the polytope's {self.size_min[cluster]} to "
                f"{self.size_max[cluster]}. Widen the bounds, or use PartitionPolytope.single_shape(X, labels)."
            )
        return labels

    def _graph(self, labels: Any) -> MoveGraph:
        return MoveGraph(self.X, self._feasible(labels), self.size_min, self.size_max)
