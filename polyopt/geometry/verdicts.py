"""The answers of the vertex and adjacency tests. Each is truthy for yes, and has a witness either way.

`PartitionPolytope` returns them.
"""

from dataclasses import dataclass, field

from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords
from polyopt.geometry.faces import Exposure
from polyopt.geometry.graph import MoveGraph
from polyopt.geometry.movements import Movement


@dataclass(frozen=True, eq=False)
class VertexVerdict(ShownInWords):
    """For a vertex, the `sites` and `alpha` of Proposition 2: only points that coincide across clusters, or
    lie at the origin, can be on a border. Otherwise, `movements` whose vectors cancel under `weights`.
    """

    holds: bool
    reason: str
    sites: Array | None = field(default=None, repr=False)
    alpha: Array | None = field(default=None, repr=False)
    movements: tuple[Movement, ...] = field(default=(), repr=False)
    weights: tuple[float, ...] = field(default=(), repr=False)
    # What the witness speaks of: one clustering, or the edge from it to another.
    labels: Array | None = field(default=None, repr=False)
    other: Array | None = field(default=None, repr=False)
    space: str = field(default="partition", repr=False)

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        return f"{'Yes' if self.holds else 'No'}. {self.reason}".rstrip()


@dataclass(frozen=True, eq=False)
class AdjacencyVerdict(VertexVerdict):
    """For an edge, the `case` of Theorem 8, and `sites` with `alpha` (in the assignment polytope, `costs`)
    under which only that edge is best.

    Otherwise `third` is a clustering off their line on the smallest face that holds both. In the partition
    polytope, `movements` then add up under `weights` to a vector along that line; or, if one clustering is
    no vertex, they are the witness of that.
    """

    case: str = ""
    costs: Array | None = field(default=None, repr=False)
    third: Array | None = field(default=None, repr=False)


def witness(graph: MoveGraph, exposure: Exposure) -> dict:
    """The fields of a verdict, in the user's rows and coordinates."""
    if exposure.sites is None or exposure.offsets is None:
        routes, weights = zip(*exposure.cancelling)
        return {"movements": tuple(map(graph.movement, routes)), "weights": tuple(map(float, weights))}
    alpha = exposure.offsets[: graph.k] * graph.unit - exposure.sites @ graph.origin
    sizes, (lower, upper) = graph.sizes, (graph.lower, graph.upper)
    if graph.k not in graph.nodes:  # no size can change, so a common shift gives α the signs that are asked for
        alpha -= alpha.max() if (sizes > lower).any() else alpha.min()
    alpha[(lower < sizes) & (sizes < upper)] = 0.0
    return {"sites": exposure.sites, "alpha": alpha}


def vertex_verdict(graph: MoveGraph, exposure: Exposure) -> VertexVerdict:
    if exposure.sites is not None:
        return VertexVerdict(True, "", labels=graph.labels, **witness(graph, exposure))
    through_origin = " Where sizes can change, borders must also pass through the origin." * (graph.k in graph.nodes)
    reason = (
        f"The clustering is no vertex: no power diagram separates it strictly, as {len(exposure.cancelling)} "
        f"movements whose vectors cancel show.{through_origin}"
    )
    return VertexVerdict(False, reason, labels=graph.labels, **witness(graph, exposure))
