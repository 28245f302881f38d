"""The normal cone at a clustering: all the sites under which it is best.

`PartitionPolytope.normal_cone` makes one, which hands its questions to `edges`, `volume` and `stability`.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import running
from polyopt._runtime.threads import one_blas_thread
from polyopt.errors import InputError, TooLargeError
from polyopt.geometry import stability, volume
from polyopt.geometry.edges import Edges, EdgeSearch
from polyopt.geometry.faces import expose
from polyopt.geometry.graph import MoveGraph
from polyopt.geometry.movements import Movement
from polyopt.geometry.rounding import fit_frame
from polyopt.geometry.stability import Stability
from polyopt.geometry.verdicts import VertexVerdict, vertex_verdict
from polyopt.geometry.volume import Volume

SITE_LIMIT = 1_000  # k times d
RAY_LIMIT = 8  # dimensions up to which extreme rays are listed


class NormalCone:
    """Made by `PartitionPolytope.normal_cone`. Sites are k x d arrays, or the same numbers in a vector.

    Time limits are in seconds, and Ctrl-C acts like one.
    """

    def __init__(self, graph: MoveGraph) -> None:
        self._graph = graph
        self._verdict: VertexVerdict | None = None

    @property
    def labels(self) -> Array:
        return self._graph.labels.copy()

    @property
    def dimension(self) -> int:
        """That of the polytope: the cone's, without the directions in which sites do not matter."""
        return self._span.shape[1]

    def contains(self, sites: Any) -> bool:
        """Whether the clustering is best under these sites."""
        return self.violated_movement(sites) is None

    def violated_movement(self, sites: Any) -> Movement | None:
        """A feasible movement that improves the clustering under these sites; None if they are in the cone."""
        sites = validation.as_sites(sites, self._graph.shape)
        route = self._graph.violated(sites - sites[0])
        return None if route is None else self._graph.movement(route)

    @one_blas_thread()
    def is_vertex(self, time_limit: float | Clock | None = None) -> VertexVerdict:
        """Whether the cone has an interior, with a witness either way."""
        if self._verdict is None:
            with running(time_limit, "Testing for a vertex") as clock:
                self._verdict = vertex_verdict(self._graph, expose(self._graph, clock))
        return self._verdict

    @one_blas_thread()
    def edges(self, limit: int = 10_000, time_limit: float | Clock | None = 60) -> Edges:
        """Up to `limit` edges of the polytope at this vertex, which are the normals of the cone's facets."""
        limit = validation.as_count(limit, "limit")
        with running(time_limit, "Listing the edges") as clock:
            if not self.is_vertex(clock) or self.dimension == 0:
                return Edges((), True, self.is_vertex().reason)
            frame = fit_frame(self._graph, self._interior, np.random.default_rng(0), clock.within(clock.remaining / 4))
            return EdgeSearch(self._graph, frame, limit, clock).run()

    def extreme_rays(self) -> Array:
        """Unit sites, rays x k x d, that generate the cone together with the directions that do not matter."""
        if self.dimension > RAY_LIMIT:
            raise TooLargeError(
                f"Extreme rays are listed in up to {RAY_LIMIT} dimensions, not {self.dimension}. Use edges()."
            )
        if not self.is_vertex():
            raise InputError(f"The cone has no interior, so it has no rays to list. {self.is_vertex().reason}")
        if self.dimension <= 1:
            return self._interior.reshape(1, *self._graph.shape)[: self.dimension]
        if not (edges := self.edges(time_limit=None)).complete:
            raise TooLargeError(f"The edges are not all known, so the rays cannot be. {edges.reason}")
        vectors = np.array([edge.vector for edge in edges]) @ self._span
        # The facets of this hull that pass through the origin are those of the cone of edges.
        tips, sizes, axes = np.linalg.svd(
            vectors / -(vectors @ (self._interior @ self._span))[:, None], full_matrices=False
        )
        hull = ConvexHull(np.vstack([tips, np.zeros(self.dimension)]))
        normals = hull.equations[(hull.simplices == len(tips)).any(axis=1), :-1]
        rays = normals[np.unique(normals.round(8) + 0.0, axis=0, return_index=True)[1]] / sizes @ axes @ self._span.T
        return (rays / np.linalg.norm(rays, axis=1, keepdims=True)).reshape(-1, *self._graph.shape)

    def site_regions(self, norm: float = 4.0) -> list[Array]:
        """Per site, the corners of the hull of its places in the extreme rays of this norm (Figures 9 and 10)."""
        regions = []
        for places in np.swapaxes(norm * self.extreme_rays(), 0, 1):
            try:
                regions.append(places[ConvexHull(places).vertices])
            except (QhullError, ValueError):  # the region is flat
                regions.append(np.unique(places, axis=0))
        return regions

    @one_blas_thread()
    def stability(self, p: float = 2, sites: Any = None, time_limit: float | Clock | None = 60) -> Stability:
        """The most stable sites (Theorem 11) or, given `sites`, their stability τ^p (Definition 10).

        `p` runs from 1 to inf. Sites outside the cone have stability 0.
        """
        if not isinstance(p, int | float | np.number) or not p >= 1:
            raise InputError(f"p must be a number from 1 to inf, not {p!r}.")
        graph, p = self._graph, float(p)
        if sites is not None:
            sites = validation.as_sites(sites, graph.shape)
            if not sites.any():
                raise InputError("All sites are 0, so they have no direction. Give other sites.")
            sites = sites / np.linalg.norm(sites)
        with running(time_limit, "Finding the most stable sites") as clock:
            if not self.is_vertex(clock):
                return Stability(0.0, 0.0, sites, p, self.is_vertex().reason)
            if self.dimension == 0:
                return Stability(np.inf, np.inf, sites, p, "The polytope is a single point, so any sites will do.")
            if sites is None:
                return stability.most_stable(graph, self._interior, p, clock)
            if not self.contains(sites):
                return Stability(0.0, 0.0, sites, p, "The sites are outside the cone.")
            return replace(stability.of_sites(graph, (sites - sites.mean(axis=0)).ravel(), p, clock), sites=sites)

    def approximate_stability(self, p: float, time_limit: float | Clock | None = 60) -> Stability:
        """Theorem 12: the most stable sites for p = 2, with the value that they guarantee for this p."""
        if not p >= 1:
            raise InputError(f"p must be a number from 1 to inf, not {p!r}.")
        found, size = self.stability(2, time_limit=time_limit), int(np.prod(self._graph.shape))
        value, upper = (
            found.value / stability.norm_factor(2, p, size),
            found.upper_bound * stability.norm_factor(p, 2, size),
        )
        return replace(found, value=value, upper_bound=upper, p=float(p))

    @one_blas_thread()
    def volume(self, rel_error: float = 0.05, random_state: Any = 0, time_limit: float | Clock | None = 60) -> Volume:
        """The share of all sites that lie in the cone: μ_= for a single shape, else μ_± (Definition 6).

        Exact in up to three dimensions; otherwise estimated until one standard error is `rel_error` of it.
        """
        if validation.as_fraction(rel_error, "rel_error") == 0:
            raise InputError("rel_error must be above 0.")
        rng = validation.as_generator(random_state)
        with running(time_limit, "Estimating the volume") as clock:
            if not self.is_vertex(clock):
                return Volume(-np.inf, 0.0, self.is_vertex().reason)
            if self.dimension == 0:
                return Volume(0.0, 0.0)
            if self.dimension <= 3 and (edges := self.edges(time_limit=clock.within(clock.remaining / 2))).complete:
                found = volume.closed_form(np.array([edge.vector for edge in edges]) / self._graph.unit, self._interior)
                if found.log10 > -9:  # below this, the closed form cancels its digits
                    return found
            if self.dimension == 1:
                return Volume(float(np.log10(0.5)), 0.0)
            return volume.estimate(
                fit_frame(self._graph, self._interior, rng, clock.within(clock.remaining / 3)), rel_error, rng, clock
            )

    @property
    def _span(self) -> Array:
        if (size := int(np.prod(self._graph.shape))) > SITE_LIMIT:
            raise TooLargeError(f"k times d is {size}; cones are measured up to {SITE_LIMIT:,}. Use fewer columns.")
        return self._graph.span

    @cached_property
    def _interior(self) -> Array:
        sites = self.is_vertex().sites
        assert sites is not None
        projected = self._span @ (sites.ravel() @ self._span)
        return projected / (np.linalg.norm(projected) or 1.0)
