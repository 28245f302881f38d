"""The LP relaxation of location without size bounds, solved by adding radius cuts. The location tree calls it.

It only proposes multipliers: `ascent.certify` computes the bound from those, so no proof rests on HiGHS.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.pieces import joined
from polyopt.core.siting import Siting
from polyopt.engine.ascent import Dual
from polyopt.engine.choice import CLOSED, OPEN
from polyopt.engine.site_values import CostLists, value_sites
from polyopt.formulations.highs import Solver, power_of_two
from polyopt.formulations.radius_cuts import deepest_cuts, radius_master, radius_rows
from polyopt.proofs import RegionDecision


class RadiusProgram:
    """Adds radius cuts as they are violated. Each row has a client and a level, or bounds a region.

    `price` is what one more site would save in the last solution.
    """

    def __init__(self, siting: Siting, lists: CostLists, sites: Array, dual: Dual, caps: Array, clock: Clock) -> None:
        self.sites, self._siting, self.price = sites, siting, 0.0
        total = float(np.abs(dual.multipliers).sum())
        self._unit = power_of_two(total / siting.n_clients / 16)
        self._bases = dual.multipliers / self._unit
        self._base_total = float(self._bases.sum())
        self.set_caps(caps)
        values = np.empty(len(sites))
        value_sites(lists, sites, dual.multipliers, values)
        master = radius_master(values / self._unit, siting.n_clients, siting.fewest, siting.most)
        self._solver = Solver(master.program(), clock, 1e4, presolve="off")
        self._clients, self._levels, self._idle = np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
        self._regions: list[RegionDecision | None] = []
        self._add_violated(np.clip(dual.share[sites], 0, 1), np.zeros(siting.n_clients))

    def set_caps(self, caps: Array) -> None:
        """List each client's costs below its cap, ascending."""
        self._caps = caps / self._unit
        position, lengths, client, cost = joined(self._siting.pairs(self.sites, caps))
        client, site, cost = (each[cost < caps[client]] for each in (client, np.repeat(position, lengths), cost))
        order = np.lexsort((cost, client))
        starts = np.searchsorted(client[order], np.arange(len(caps) + 1))
        arrays = cost[order] / self._unit, site[order].astype(np.int32), starts.astype(np.int32)
        self._costs = sparse.csr_array(arrays, shape=(len(caps), len(self.sites)))

    def set_counts(self, fewest: int, most: int) -> None:
        self._solver.set_row_bounds(np.zeros(1, np.int64), np.array([1.0 * fewest]), np.array([1.0 * most]))

    def solve(self, status: Array, regions: Sequence[RegionDecision], dual: Dual, cutoff: float) -> bool:
        """Put the node's LP solution into `dual`, or one that reaches `cutoff`. False if there is none."""
        n_sites, decided = len(self.sites), status[self.sites]
        self._drop_idle_rows()
        self._solver.set_bounds(np.arange(n_sites), 1.0 * (decided == OPEN), 1.0 * (decided != CLOSED))
        self._bound_regions(regions)
        for _ in range(200):
            solution = self._solver.solve()
            if solution.outcome != "optimal":
                return False
            weights = np.maximum(solution.row_duals[1:], 0.0)
            moves = np.bincount(self._clients, weights * (self._levels - self._bases[self._clients]), len(self._bases))
            self._idle = np.where(solution.row_duals[1:] != 0, 0, self._idle + 1)
            if (solution.cost + self._base_total) * self._unit > cutoff * (1 + 1e-9):
                break
            if not self._add_violated(solution.values[:n_sites], solution.values[n_sites:]):
                break
        dual.multipliers[:] = np.clip(self._bases + moves, 0, self._caps) * self._unit
        dual.share[:], self.price = 0.0, -solution.row_duals[0] * self._unit
        dual.share[self.sites] = solution.values[:n_sites]
        return True

    def _add_violated(self, opens: Array, extra: Array) -> bool:
        costs = self._costs
        levels, heights = deepest_cuts(costs.indptr, costs.indices, costs.data, opens, self._bases, self._caps)
        clients = np.flatnonzero(heights > extra + 1e-6 + 1e-9 * np.abs(heights))
        if len(clients):
            matrix, lower = radius_rows(costs, clients, levels[clients], self._bases)
            self._add_rows(matrix, lower, clients, levels[clients], [None] * len(clients))
        return len(clients) > 0

    def _bound_regions(self, regions: Sequence[RegionDecision]) -> None:
        """Rows of other nodes' regions are freed, not deleted, which keeps the basis."""
        for region in regions:
            if region not in self._regions:
                row = np.concatenate([np.isin(self.sites, region.sites), 0 * self._bases])
                self._add_rows(sparse.csr_array([row]), np.zeros(1), np.zeros(1, np.int64), self._bases[:1], [region])
        rows = [(row, region) for row, region in enumerate(self._regions, 1) if region is not None]
        if rows:
            bounds = [(region.fewest, region.most) if region in regions else (-np.inf, np.inf) for _, region in rows]
            self._solver.set_row_bounds(np.array([row for row, _ in rows]), *np.transpose(bounds))

    def _add_rows(self, matrix: sparse.csr_array, lower: Array, clients: Array, levels: Array, regions: list) -> None:
        self._solver.add_rows(matrix, lower, np.full(len(clients), np.inf))
        self._clients = np.concatenate([self._clients, clients])
        self._levels = np.concatenate([self._levels, levels])
        self._idle = np.concatenate([self._idle, 0 * clients])
        self._regions += regions

    def _drop_idle_rows(self) -> None:
        idle = self._idle > 25
        if idle.sum() > 0.25 * len(idle):
            self._solver.delete_rows(1 + np.flatnonzero(idle))
            self._clients, self._levels, self._idle = (self._clients[~idle], self._levels[~idle], self._idle[~idle])
            self._regions = [region for region, gone in zip(self._regions, idle) if not gone]
