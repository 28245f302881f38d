"""The Benders form of location without size bounds, which has no assignment variables.

For any level D, client i pays at least cut_i(D) = D − Σ_j max(D − c_ij, 0) open[j]. Each client's cut
at a base level λ_i goes into the objective, and `extra[i]` is what it pays beyond that. With good
multipliers as base levels, most clients never need a row.

The LP bound for sums over candidates builds it.
"""

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, kernel
from polyopt.formulations.blocks import Formulation, Rows, Variables, sums_by
from polyopt.formulations.highs import SMALLEST_ENTRY


def radius_master(site_values: Array, n_clients: int, fewest: int, most: int) -> Formulation:
    """Minimise Σ ρ_j(λ) open[j] + Σ extra[i] subject to `open_count`; Σ λ_i is left out."""
    each_site = np.arange(len(site_values))
    variables = (Variables("open", each_site, site_values, upper=1.0), Variables("extra", np.arange(n_clients), 1.0))
    count = Rows("open_count", None, {"open": sums_by(0 * each_site, 1)}, fewest, most)
    return Formulation("radius", variables, (count,))


def radius_rows(costs: sparse.csr_array, clients: Array, levels: Array, bases: Array) -> tuple[sparse.csr_array, Array]:
    """The rows extra[i] ≥ cut_i(level) − cut_i(base), and their lower bounds; `costs` has a row per client."""
    n_clients, n_sites = costs.shape
    arrays = _row_entries(costs.indptr, costs.indices, costs.data, n_sites, clients, levels, bases)
    return sparse.csr_array(arrays, shape=(len(clients), n_sites + n_clients)), levels - bases[clients]


@kernel
def _row_entries(
    starts: Array, site: Array, cost: Array, n_sites: int, clients: Array, levels: Array, bases: Array
) -> tuple[Array, Array, Array]:
    capacity = len(clients)
    for client in clients:
        capacity += starts[client + 1] - starts[client]
    values, columns = np.empty(capacity), np.empty(capacity, np.int32)
    row_starts, count = np.zeros(len(clients) + 1, np.int32), 0
    for row, client in enumerate(clients):
        for entry in range(starts[client], starts[client + 1]):
            value = max(levels[row] - cost[entry], 0.0) - max(bases[client] - cost[entry], 0.0)
            if abs(value) >= SMALLEST_ENTRY:
                values[count], columns[count] = value, site[entry]
                count += 1
        values[count], columns[count] = 1.0, n_sites + client
        count += 1
        row_starts[row + 1] = count
    return values[:count], columns[:count], row_starts


@kernel
def deepest_cuts(
    starts: Array, site: Array, cost: Array, opens: Array, bases: Array, caps: Array
) -> tuple[Array, Array]:
    """Per client, the level of the highest cut at `opens`, and how far it is above the base cut.

    Each client's costs are ascending and below its cap.
    """
    levels, heights = caps.copy(), np.empty(len(caps))
    for client in range(len(caps)):
        covered, height = 0.0, 0.0
        for entry in range(starts[client], starts[client + 1]):
            covered += opens[site[entry]]
            if covered >= 1 - 1e-9:
                levels[client] = cost[entry]
                break
        level, base = levels[client], bases[client]
        for entry in range(starts[client], starts[client + 1]):
            if cost[entry] >= max(level, base):
                break
            height -= (max(level - cost[entry], 0.0) - max(base - cost[entry], 0.0)) * opens[site[entry]]
        heights[client] = height + level - base
    return levels, heights
