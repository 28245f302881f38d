"""Connected clusters and clusters' names as variables and rows of a formulation that has `assign[i, j]`."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.layouts import Graph, Named
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by


def _pairs(formulation: Formulation) -> tuple[Array, Array, bool]:
    """The points and units of `assign`, and whether points may be left out."""
    blocks = {block.name: block.index for block in formulation.variables}
    assert (index := blocks["assign"]) is not None
    return index[:, 0], index[:, 1], "left_out" in blocks


def with_flows(formulation: Formulation, graph: Graph) -> Formulation:
    """Each cluster has one root, which sends a unit of flow to each of its other points along edges inside it.

    one_root      Σ_i root[i, j] ≤ 1,  with root[i, j] ≤ assign[i, j]
    flow_inside   flow[a, b] ≤ n (1 − assign[a, j] + assign[b, j])  for each j, and flow[a, b] ≤ n Σ_j assign[a, j]
    flow_arrives  Σ flow[·, i] − Σ flow[i, ·] ≥ Σ_j assign[i, j] − n Σ_j root[i, j]
    """
    (point, unit, _), n = _pairs(formulation), graph.n_points
    arcs = np.concatenate([graph.pairs, graph.pairs[:, ::-1]])[np.tile(graph.pairs[:, 0] != graph.pairs[:, 1], 2)]
    m, count, keys = unit.max() + 1, len(arcs), np.column_stack([point, unit])
    by_place, by_point = sums_by(point * m + unit, n * m).tocsr(), sums_by(point, n).tocsr()
    arc, each = np.divmod(np.arange(count * m), m)
    parting = by_place[arcs[arc, 0] * m + each] - by_place[arcs[arc, 1] * m + each]
    same, net = sparse.eye_array(len(keys)), sums_by(arcs[:, 1], n) - sums_by(arcs[:, 0], n)
    rows = (
        Rows("one_root", np.arange(m), {"root": sums_by(unit, m)}, upper=1.0),
        Rows("root_inside", keys, {"root": same, "assign": -same}, upper=0.0),
        Rows(
            "flow_inside",
            np.column_stack([arcs[arc], each]),
            {"flow": picks(arc, count), "assign": n * parting},
            upper=n,
        ),
        Rows(
            "flow_from_served", arcs, {"flow": sparse.eye_array(count), "assign": -n * by_point[arcs[:, 0]]}, upper=0.0
        ),
        Rows("flow_arrives", np.arange(n), {"flow": net, "assign": -by_point, "root": n * by_point}, lower=0.0),
    )
    added = Variables("root", keys, upper=1.0, integer=True), Variables("flow", arcs, upper=float(n))
    return replace(formulation, variables=(*formulation.variables, *added), rows=(*formulation.rows, *rows))


def with_names(formulation: Formulation, named: Named, k: int) -> Formulation:
    """`named[j, c]` is 1 if site j is the centre of the c-th name, and `moved[i]` if point i loses today's.

    one_name   Σ_c named[j, c] = open[j]
    one_site   Σ_j named[j, c] = 1
    has_moved  moved[i] ≥ assign[i, j] − named[j, current[i]],  and moved[i] ≥ left_out[i]
    max_moves  Σ_i moved[i] ≤ max_moves
    """
    (point, unit, may_leave), n = _pairs(formulation), len(named.current)
    m = len(next(block for block in formulation.variables if block.name == "open"))
    (site, name), old = np.divmod(np.arange(m * k), k), np.flatnonzero(named.current[point] >= 0)
    terms = {"moved": picks(point[old], n), "assign": picks(old, len(point), -1.0)}
    terms["named"] = picks(unit[old] * k + named.current[point[old]], m * k)
    rows = [
        Rows("one_name", np.arange(m), {"named": sums_by(site, m), "open": -sparse.eye_array(m)}, 0.0, 0.0),
        Rows("one_site", np.arange(k), {"named": sums_by(name, k)}, 1.0, 1.0),
        Rows("has_moved", np.column_stack([point[old], unit[old]]), terms, lower=0.0),
        Rows("max_moves", None, {"moved": sums_by(np.zeros(n, np.int64), 1)}, upper=min(named.most, n)),
    ]
    if may_leave:
        kept = np.flatnonzero(named.current >= 0)
        rows.append(Rows("has_left", kept, {"moved": picks(kept, n), "left_out": picks(kept, n, -1.0)}, lower=0.0))
    added = (
        Variables("named", np.column_stack([site, name]), upper=1.0, integer=True),
        Variables("moved", np.arange(n), named.cost, upper=1.0),
    )
    return replace(formulation, variables=(*formulation.variables, *added), rows=(*formulation.rows, *rows))
