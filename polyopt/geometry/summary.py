"""The geometry of one clustering at a glance, for audits and comparisons.

`audit` and the report call `summarise`, which shares its time among the figures.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords
from polyopt.errors import NoSolutionError, SolverError
from polyopt.geometry.cone import SITE_LIMIT
from polyopt.geometry.polytope import PartitionPolytope
from polyopt.geometry.stability import Stability
from polyopt.geometry.verdicts import VertexVerdict
from polyopt.geometry.volume import Volume

_BORDERLINE = 10
_PAIR_LIMIT = 20_000_000  # points times clusters


class Borderline(NamedTuple):
    """A point, its distance to the nearest border (negative on the wrong side), and the cluster beyond."""

    row: int
    distance: float
    towards: str


@dataclass(frozen=True, eq=False)
class Geometry(ShownInWords):
    """Figures in the clustering's single-shape polytope, which translations do not change; weights play no part.

    `margin` is the largest found for a separating power diagram. A figure that was not reached is None, and
    `note` says why.
    """

    vertex: VertexVerdict | None = None
    stability: Stability | None = None
    volume: Volume | None = None
    margin: float | None = None
    borderline: tuple[Borderline, ...] = ()
    note: str = ""

    def __str__(self) -> str:
        lines = (
            []
            if self.vertex is None
            else [self.vertex.reason or "A power diagram separates it strictly: it is a vertex."]
        )
        if self.vertex and self.stability is not None and self.volume is not None:
            upper = "" if self.stability.exact else f" to {self.stability.upper_bound:.3g}"
            lines.append(
                f"Stability {self.stability.value:.3g}{upper}, volume {self.volume}, margin {self.margin:.3g}. "
                "The margin is how far every point stays from the borders, and stability how far the sites may move. "
                "The volume is the share of all sites that give this clustering, so restarts rarely find a small one."
            )
        if self.borderline:
            nearest = ", ".join(f"{row} (to {towards})" for row, _, towards in self.borderline[:5])
            lines.append(f"Rows closest to changing sides, counted from 0: {nearest}.")
        return "\n".join(lines + [self.note] * bool(self.note))


def summarise(X: Array, labels: Array, names: list[str], rng: np.random.Generator, clock: Clock) -> Geometry:
    """As much as fits in the clock's time. `labels` run from 0 without gaps, and −1 leaves a row out."""
    rows, k = np.flatnonzero(labels >= 0), len(names)
    X, labels = X[rows], labels[rows]
    # Each figure has a fixed cost of about one second per million pairs of a point and a cluster.
    if k * X.shape[1] > SITE_LIMIT or len(X) * k > min(_PAIR_LIMIT, 3e5 * clock.remaining) or k > 100:
        return Geometry(note="The geometry was left out: the input is too large for the time given.")
    polytope = PartitionPolytope.single_shape(X, labels)
    cone = polytope.normal_cone(labels)
    try:
        vertex = cone.is_vertex(clock.within(clock.remaining / 2))
    except (NoSolutionError, SolverError) as error:
        return Geometry(note=f"The geometry was left out. {error}")
    diagram = polytope.power_diagram(labels, polytope.vector(labels).reshape(k, -1) / np.bincount(labels)[:, None])
    widest = polytope.power_diagram(labels, time_limit=clock.within(clock.remaining / 4)) if vertex else diagram
    if vertex and widest.margin <= 0:
        widest = polytope.power_diagram(labels, vertex.sites)
    distances, beyond = (diagram if diagram.margin > 0 else widest).clearances(X, labels)
    nearest = np.argsort(distances, kind="stable")[: _BORDERLINE * (k > 1)]
    borderline = tuple(Borderline(int(rows[i]), float(distances[i]), names[beyond[i]]) for i in nearest)
    stability = cone.stability(time_limit=clock.within(clock.remaining / 2))
    return Geometry(vertex, stability, cone.volume(random_state=rng, time_limit=clock), widest.margin, borderline)
