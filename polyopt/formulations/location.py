"""The assignment formulation of k-median, discrete k-means, facility location and k-center.

The plans over candidates build it, and `with_rules` adds the sizes and all other rules.
"""

from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.formulations.assignment import assignment_blocks
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks, sums_by
from polyopt.formulations.highs import power_of_two


def location(siting: Siting, sites: Array, costs: Array, bottleneck: bool = False) -> Formulation:
    """Choose among `sites`, whose rows of service costs are `costs`; j counts positions in `sites`.

        minimise       Σ opening[j] open[j] + Σ costs[j, i] assign[i, j]
        assigned_once  Σ_j assign[i, j] = 1
        only_if_open   assign[i, j] ≤ open[j]
        open_count     Σ_j open[j] = k
        serves_itself  assign[j, j] = open[j]                    where points are their own candidates

    With `bottleneck` it minimises `radius`, subject to

        within_radius  Σ_j costs[j, i] assign[i, j] ≤ radius

    Solvers' tolerances are absolute, so where the usual cost is below 0.1 or above 1e6, `radius` counts in
    a unit near that cost, which is its coefficient in the objective.
    """
    n_clients, n_sites = siting.n_clients, len(sites)
    each_site = np.arange(n_sites)
    assign, once, client, site = assignment_blocks(costs.T, integer=True)
    n_pairs = len(assign)

    def linked(pairs: Array) -> dict:
        return {"assign": picks(pairs, n_pairs), "open": picks(site[pairs], n_sites, -1.0)}

    variables = [Variables("open", each_site, siting.opening[sites], upper=1.0, integer=True), assign]
    rows = [
        once,
        Rows("only_if_open", assign.index, linked(np.arange(n_pairs)), upper=0.0),
        Rows("open_count", None, {"open": sums_by(0 * each_site, 1)}, siting.fewest, siting.most),
    ]
    if siting.own:
        own = np.flatnonzero(client == sites[site])
        terms = {"assign": sums_by(site[own], n_sites) @ picks(own, n_pairs), "open": picks(each_site, n_sites, -1.0)}
        rows.append(Rows("serves_itself", each_site, terms, 0.0, 0.0))
    if bottleneck:
        usual = float(np.median(positive)) if (positive := costs[(costs > 0) & (costs < np.inf)]).size else 1.0
        unit = 1.0 if 0.1 <= usual <= 1e6 else power_of_two(usual / 100)
        paid = sums_by(client, n_clients, costs[site, client] / unit)
        terms = {"assign": paid, "radius": picks(np.zeros(n_clients, int), 1, -1.0)}
        rows.append(Rows("within_radius", np.arange(n_clients), terms, upper=0.0))
        variables[1:] = [replace(assign, cost=0.0), Variables("radius", None, unit)]
    return Formulation("location", tuple(variables), tuple(rows))
