"""Single-swap local search under size bounds, where pricing a move takes an exact assignment.

The assignment's prices bound what each swap can gain, so few are tried. `SiteSearch` and sized k-center call it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment import transport
from polyopt.core.siting import Siting
from polyopt.engine.alternation import alternate
from polyopt.engine.site_values import exact_values, priced_values
from polyopt.engine.state import LEAST_GAIN
from polyopt.sites.recentring import recentred

LARGE_CLUSTER = 200  # points, from which the sites near a cluster's own are tried before all others
_NEARBY = 60  # how many those are


class Allocation(NamedTuple):
    """Open sites with their best assignment. `labels` is None where the sizes cannot add up."""

    cost: float
    sites: Array
    labels: Array | None
    prices: Array


@dataclass(frozen=True)
class SizedSearch:
    """Each forbidden pair used, and each point too many or too few, costs `penalty`.

    The penalty exceeds every feasible cost, so the search can start from an infeasible allocation.
    """

    siting: Siting
    penalty: float
    clock: Clock
    large_cluster: int = LARGE_CLUSTER

    def allocate(self, sites: Array, prices: Array | None = None) -> Allocation:
        """The best assignment to `sites`."""
        siting = self.siting
        lower, upper = siting.size_min[sites], siting.size_max[sites]
        costs = self.costs(sites)
        if siting.own:
            costs[:, sites] = np.where(np.eye(len(sites)), costs[:, sites], np.inf)
        found = transport.assign_table(costs, lower, upper, prices)
        if found is None:
            misfit = max(lower.sum() - siting.n_clients, siting.n_clients - upper.sum(), 0) + (lower > upper).sum()
            return Allocation(self.penalty * (siting.n_clients + 1 + misfit), sites, None, np.zeros(len(sites)))
        cost = costs[found.labels, np.arange(siting.n_clients)].sum() + siting.opening[sites].sum()
        return Allocation(float(cost), sites, found.labels, found.prices)

    def costs(self, sites: Array) -> Array:
        return np.minimum(self.siting.costs(sites), self.penalty)

    def start_from(self, sites: Array) -> Allocation:
        """An allocation on `sites`, with more opened if they cannot hold everyone, and then recentred."""
        siting = self.siting
        room = siting.size_max[sites].sum()
        if room < siting.n_clients and len(sites) < siting.most:
            others = np.setdiff1d(siting.all_sites, sites)
            others = others[np.argsort(siting.opening[others] / np.maximum(siting.size_max[others], 0.1))]
            needed = np.searchsorted(room + np.cumsum(siting.size_max[others]), siting.n_clients) + 1
            sites = np.concatenate([sites, others[: min(needed, siting.most - len(sites))]])
        return alternate(self.allocate(sites), self._recentred, self.clock)

    def _recentred(self, allocation: Allocation) -> Allocation | None:
        siting = self.siting

        def may_hold(_: int, members: Array) -> Array:
            pool = members if siting.own else siting.all_sites
            return pool[(siting.size_min[pool] <= len(members)) & (len(members) <= siting.size_max[pool])]

        if allocation.labels is None:
            return None
        sites = recentred(siting, allocation.labels, allocation.sites, may_hold, self.clock)
        return None if np.array_equal(sites, allocation.sites) else self.allocate(sites, allocation.prices)

    def improve(self, allocation: Allocation, tries: float = np.inf, below: float = np.inf) -> Allocation:
        """Apply improving moves until none is left, trying at most `tries` newcomers per open site.

        Only moves that end at a cost under `below` count.
        """
        quiet = slot = 0
        # In large clusters most moves are small shifts, and each would cost another pass over all candidates.
        is_near = are_large = self.siting.own and self.siting.n_sites >= self.large_cluster * len(allocation.sites)
        while allocation.cost > 0 and not self.clock.expired:
            if quiet > len(allocation.sites):
                if not is_near:
                    break
                is_near, quiet = False, 0
            slot = (slot + 1) % (len(allocation.sites) + 1)
            pool = self._nearby(allocation.sites[slot : slot + 1]) if is_near else self.siting.all_sites
            better = self._improve_slot(allocation, slot, pool, min(below, allocation.cost * (1 - LEAST_GAIN)), tries)
            allocation, quiet = (allocation, quiet + 1) if better is None else (better, 0)
            is_near = is_near or (are_large and better is not None)
        return allocation

    def _nearby(self, sites: Array) -> Array:
        return np.argpartition(self.siting.costs(self.siting.all_sites, sites).T, _NEARBY)[:, :_NEARBY].ravel()

    def _improve_slot(
        self, allocation: Allocation, slot: int, pool: Array, target: float, tries: float
    ) -> Allocation | None:
        """An allocation under `target` that closes the site at `slot`, or swaps it for one of `pool`.

        Past the last slot, it adds one.
        """
        siting, count = self.siting, len(allocation.sites)
        if slot == count == siting.most or not siting.movable(allocation.sites[slot : slot + 1]).all():
            return None
        kept = np.arange(count) != slot
        sites, prices = allocation.sites[kept], allocation.prices[kept]
        if slot < count and count > siting.fewest and (closed := self.allocate(sites, prices)).cost < target:
            return closed
        newcomers, price = np.setdiff1d(pool, allocation.sites), allocation.prices[slot] if slot < count else 0.0
        bounds = np.zeros(len(newcomers))
        if len(sites) and len(newcomers) and target <= self.penalty:
            bounds = self.bounds_with_one_more(sites, prices, newcomers, price, target)
        elif allocation.labels is None:  # sizes must add up first, so the closest fit goes first
            spare = siting.size_max[newcomers] + siting.size_max[sites].sum() - siting.n_clients
            surplus = siting.size_min[newcomers] + siting.size_min[sites].sum() - siting.n_clients
            bounds = self.penalty * np.maximum(-spare, surplus)
        prices = np.append(prices, price)
        for attempt, position in enumerate(np.argsort(bounds, kind="stable")):
            if bounds[position] >= target or attempt >= tries or self.clock.expired:
                break
            if (moved := self.allocate(np.append(sites, newcomers[position]), prices)).cost < target:
                return moved
        return None

    def bounds_with_one_more(
        self, sites: Array, prices: Array, newcomers: Array, likely_price: float = 0.0, target: float = np.inf
    ) -> Array:
        """For each newcomer, a Lagrangian bound on its feasible allocations with `sites`, from their prices.

        A quicker bound, from the newcomer's `likely_price`, stands wherever it reaches `target`.
        """
        siting, clock = self.siting, self.clock
        multipliers = (self.costs(sites) + prices[:, None]).min(axis=0)
        held = multipliers.sum() * (1 - 1e-12) + exact_values(siting, sites, multipliers, clock).sum()
        bounds = held + priced_values(siting, newcomers, multipliers, likely_price, clock)
        bounds[bounds < target] = held + exact_values(siting, newcomers[bounds < target], multipliers, clock)
        return bounds
