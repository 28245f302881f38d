"""The LP of sites that separate a clustering: Proposition 2 of "Good Clusterings Have Large Volume".

`geometry.separator` solves it.
"""

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks
from polyopt.formulations.highs import SMALLEST_ENTRY


def separation(k: int, arcs: Array, points: Array, strict: Array, level_with: Array | None = None) -> Formulation:
    """Row r of `arcs` is (i, j, key), and `points[r]` is a point of cluster i.

        maximise    margin ≤ 1, over −1 ≤ site ≤ 1
        stays       (site[j] − site[i])·x + offset[j] − offset[i] + strict · margin ≤ 0
        level       site · level_with = 0

    Node k has offset 0. Its arcs, with x = 0, give the offsets the signs that slack size bounds ask for.
    """
    d = points.shape[1]
    keys = np.indices((k, d)).reshape(2, -1).T
    variables = (
        Variables("site", keys, lower=-1.0, upper=1.0),
        Variables("offset", np.arange(k), lower=-np.inf),
        Variables("margin", None, -1.0, lower=-np.inf, upper=1.0),
    )
    ends = (picks(arcs[:, 1], k + 1) - picks(arcs[:, 0], k + 1)).tocsr()[:, :k].tocoo()
    entries = ends.data[:, None] * _without_dust(points)[ends.row]
    places = np.repeat(ends.row, d), (ends.col[:, None] * d + np.arange(d)).ravel()
    by_site = sparse.coo_array((entries.ravel(), places), shape=(len(arcs), k * d))
    terms = {"site": by_site, "offset": ends, "margin": sparse.coo_array(1.0 * strict[:, None])}
    rows = [Rows("stays", arcs, terms, upper=0.0)]
    if level_with is not None:
        rows.append(Rows("level", None, {"site": sparse.coo_array(_without_dust(level_with)[None])}, 0.0, 0.0))
    return Formulation("separation", variables, tuple(rows))


def _without_dust(values: Array) -> Array:
    return np.where(np.abs(values) < SMALLEST_ENTRY, 0.0, values)


def stable_sites(edges: Array, k: int, q: float) -> Formulation:
    """The rows `clears` of program (3), v·site ≤ −‖v‖_q for each edge v. Its objective, |site|², is not linear."""
    keys = np.indices((k, edges.shape[1] // k)).reshape(2, -1).T
    units = _without_dust(edges / np.linalg.norm(edges, q, axis=1, keepdims=True))
    rows = Rows("clears", np.arange(len(edges)), {"site": sparse.coo_array(units)}, upper=-1.0)
    return Formulation("stable_sites", (Variables("site", keys, lower=-np.inf),), (rows,))
