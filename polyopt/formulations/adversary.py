"""Can a consistent change of the distances let another k-partition beat a given one?

Against a fixed rival, the best change sets to 0 each of the rival's service edges that lies inside a given
part, and nothing else: the rival saves the whole edge, and the given partition at most that.

`axioms.adversary` solves it.
"""

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by
from polyopt.formulations.location import location


def adversary(costs: Array, labels: Array, bottleneck: bool) -> Formulation:
    """The location model chooses the rival, which pays only across parts. The optimum is minus its lead.

        minimise   Σ_{i, j in different parts} costs[i, j] assign[i, j] − Σ_p part_cost[p]
        by_centre  part_cost[p] ≤ Σ_{i in p} costs[i, j] (1 − assign[i, j] − assign[j, i])    for j in p

    With `bottleneck` it minimises radius − worst, where for one part (`blamed`) each centre j has a `far`
    point i whose edge survives:

        one_part   Σ_p blamed[p] = 1
        one_far    Σ_i far[i, j] = blamed[part of j]
        survives   far[i, j] ≤ 1 − assign[i, j] − assign[j, i]
        by_centre  worst ≤ Σ_i costs[i, j] far[i, j] + max(costs) (1 − blamed[part of j])
    """
    n, k, together = len(labels), int(labels.max()) + 1, labels[:, None] == labels
    siting = Siting.from_table(np.where(together, 0.0, costs), np.zeros(n), k, k)
    rival = location(siting.as_own(), siting.all_sites, siting.costs(siting.all_sites), bottleneck)
    i, j = np.nonzero(together)
    inside, each = costs[i, j], np.arange(n)
    zeroed = sparse.diags_array(1.0 * (i != j)) @ (picks(i * n + j, n * n) + picks(j * n + i, n * n))
    if not bottleneck:
        terms = {"part_cost": picks(labels, k), "assign": sums_by(j, n, inside) @ zeroed}
        rows = Rows("by_centre", each, terms, upper=np.bincount(j, inside, n))
        return Formulation(
            "adversary", (*rival.variables, Variables("part_cost", np.arange(k), -1.0)), (*rival.rows, rows)
        )
    pairs, top = np.column_stack([i, j]), float(inside.max())
    variables = (
        Variables("blamed", np.arange(k), upper=1.0, integer=True),
        Variables("far", pairs, upper=1.0, integer=True),
        Variables("worst", None, -1.0),
    )
    by_centre = {"worst": picks(0 * each, 1), "far": sums_by(j, n, -inside), "blamed": picks(labels, k, top)}
    more = (
        Rows("one_part", None, {"blamed": sums_by(np.zeros(k, int), 1)}, 1.0, 1.0),
        Rows("one_far", each, {"far": sums_by(j, n), "blamed": picks(labels, k, -1.0)}, 0.0, 0.0),
        Rows("survives", pairs, {"far": sparse.eye_array(len(i)), "assign": zeroed}, upper=1.0),
        Rows("by_centre", each, by_centre, upper=top),
    )
    return Formulation("adversary", (*rival.variables, *variables), (*rival.rows, *more))
