"""Answers under any rules, from a set of sites or from the ascent's averages: assign, recentre, and repeat.

The priced tree calls it at its nodes, and the plans call it for first answers.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.assignment.assigner import Hints, assign
from polyopt.core.location import Location, Options, Solution
from polyopt.engine.choice import CLOSED, OPEN
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed
from polyopt.sites.priced.ascent import Dual
from polyopt.sites.priced.completion import cheapest_values
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.swaps import SiteRows, pair_prices, swapped, with_more_room
from polyopt.sites.recentring import recentred
from polyopt.sites.sums.search import Sites

_POOL = 60  # sites for swaps, beside two for each that is open


def answer_of(location: Location, solution: Solution) -> Sites:
    """In terms of points and real sites, with −1 for a point that is left out."""
    sites, slots = solution.sites[solution.sites < location.siting.n_sites], np.full(location.n_sites, -1)
    slots[sites] = np.arange(len(sites))
    return Sites(sites, slots[solution.site_of][location.constraints.groups], solution.values)


def solution_of(location: Location, answer: Sites) -> Solution:
    """The reverse. Of points that should be together but are not, the last one decides."""
    constraints, site_of = location.constraints, np.empty(location.n_clients, np.int64)
    assert answer.labels is not None
    site_of[constraints.groups] = np.append(answer.sites, location.n_sites - 1)[answer.labels]
    sites = np.union1d(answer.sites, np.arange(location.siting.n_sites, location.n_sites))
    return Solution(sites, site_of, constraints.variables.lower if answer.values is None else answer.values)


@dataclass
class Rounding:
    """Offers its answers to `state`. `effort` is the number of descents that each assignment gets."""

    location: Location
    state: SearchState
    rng: np.random.Generator
    _seen: set[bytes] = field(default_factory=set)
    _row_prices: Array | None = None  # of the last node, for the rows that variables can relieve
    _ranges: tuple[Array, Array] | None = None

    def offer(self, solution: Solution) -> float:
        """Returns its cost, which is inf if it breaks a rule. The variables get their best values."""
        if len(solution.values):
            constraints = self.location.constraints
            values = cheapest_values(
                constraints, constraints.row_room(solution.site_of, solution.sites), self.state.clock
            )
            solution = solution if values is None else solution._replace(values=values)
        if (cost := self.location.cost(solution)) < self.state.cost:
            self.state.offer(cost, answer_of(self.location, solution))
        return cost

    def completed(self, sites: Array, sparing: bool = False) -> Array:
        """The fixed sites, then as many of `sites` as may open, then roomy ones until all resources fit.

        If it is `sparing`, it takes no more of `sites` than the resources need.
        """
        location, constraints, (fewest, most) = self.location, self.location.constraints, self.location.counts
        room = np.minimum(constraints.upper / np.maximum(constraints.uses.sum(axis=1), 1e-300)[:, None], 1.0)
        room[:, constraints.n_real :] = 0.0
        roomy = np.lexsort(
            (-room.min(axis=0, initial=1.0), location.opening / np.maximum(room.min(axis=0, initial=1.0), 1e-9))
        )
        order = np.concatenate([constraints.fixed, sites, roomy])
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        _, firsts = np.unique(
            np.where(constraints.own[order] >= 0, constraints.own[order], -1 - order), return_index=True
        )
        order = np.append(order[np.sort(firsts)], np.delete(order, firsts))  # one client is no centre twice
        needed = max((np.searchsorted(np.cumsum(shares[order]), 1 - 1e-12) + 1 for shares in room), default=1)
        sites = order[
            : np.clip(max(len(np.union1d(sites[: 0 if sparing else None], constraints.fixed)), needed), fewest, most)
        ]
        return np.sort(sites if needed <= most else with_more_room(location, sites, room.min(axis=0), self.rng))

    def descend(
        self, sites: Array, effort: int, site_of: Array | None = None, prices: Array | None = None, hope: float = np.inf
    ) -> float:
        """From `sites`, and from a site for each client or −1, and prices by resource and site. Returns the cost.

        It gives up if the first recentring leaves the cost above `hope`.
        """
        location, best = self.location, np.inf
        prices = np.zeros_like(location.constraints.lower) if (is_cold := prices is None) else prices.copy()
        for _ in range(100):
            solution = self._assigned(sites, effort, site_of, prices, is_cold)
            if solution is None and best == np.inf and effort and (location.constraints.own >= 0).any():
                # Centres that must be in their clusters can make a colouring impossible, so they follow it instead.
                solution = self._assigned(sites, effort, site_of, prices, is_cold, pinned=False)
                if solution is not None:
                    moved = self._recentred(solution, prices)
                    solution = self._assigned(moved.sites, effort, moved.site_of, prices, False)
            if solution is None or (cost := self.offer(solution)) >= best * (1 - 1e-4):
                break
            moved, best = self._recentred(solution, prices), cost
            if np.array_equal(moved.sites, solution.sites) or self.state.clock.expired:
                break
            best, sites, site_of, is_cold = min(best, self.offer(moved)), moved.sites, moved.site_of, False
            if best > hope:
                break
            best *= 1 + 2e-4 * (best < cost)
        return best

    def prices_at(self, solution: Solution) -> Array:
        """By resource and site, those that about balance its clusters."""
        prices = np.zeros_like(self.location.constraints.lower)
        self._assigned(solution.sites, 0, solution.site_of, prices, True)
        return prices

    def _assigned(
        self, sites: Array, effort: int, site_of: Array | None, prices: Array, is_cold: bool, pinned: bool = True
    ) -> Solution | None:
        location, constraints = self.location, self.location.constraints
        costs = location.costs(sites) + (
            0 if self._row_prices is None else pair_prices(location, sites, self._row_prices)
        )
        slots, own = np.full(location.n_sites + 1, -1), constraints.own[sites]
        costs[np.ix_(sites < constraints.n_real, constraints.stranded)], slots[sites] = np.inf, np.arange(len(sites))
        if pinned and ((centres := np.flatnonzero(own >= 0)).size or constraints.n_rows):
            costs[constraints.barred(sites)] = np.inf
            held = costs[centres, own[centres]]
            costs[:, own[centres]] = np.inf
            costs[centres, own[centres]] = held
        hints = Hints(
            None if site_of is None else slots[site_of],
            None if is_cold else np.ascontiguousarray(prices[:, sites]),
            self._ranges,
        )
        if (found := assign(constraints, sites, costs, hints, effort, self.rng, self.state.clock)) is None:
            return None
        prices[:, sites] = found.prices
        return Solution(sites, sites[found.labels], constraints.variables.lower)

    def _recentred(self, solution: Solution, prices: Array) -> Solution:
        """Each cluster at its best site that can hold it. The prices move along."""
        constraints, (sites, site_of, _) = self.location.constraints, solution
        real, loads = sites[sites < constraints.n_real], constraints.loads(site_of)
        lower, upper, own = (
            each[..., : constraints.n_real] for each in (constraints.lower, constraints.upper, constraints.own)
        )
        labels = np.where(site_of < constraints.n_real, np.searchsorted(real, site_of), -1)

        def may_hold(slot: int, _: Array) -> Array:
            if real[slot] in constraints.fixed:
                return real[[slot]]
            load = loads[:, real[slot], None]
            return np.flatnonzero(((own < 0) | (labels[own] == slot)) & ((lower <= load) & (load <= upper)).all(axis=0))

        moved = np.append(recentred(self.location.siting, labels, real, may_hold, self.state.clock), sites[len(real) :])
        prices[:, moved] = prices[:, sites]
        return solution._replace(sites=np.sort(moved), site_of=moved[labels])

    def round(self, options: Options, flow: Array, dual: Dual, domain: Domain, effort: int) -> None:
        """Open the sites that the averages favour, and start each client where most of it flows."""
        location, share = self.location, np.where(domain.status == OPEN, 2.0, dual.share * (domain.status != CLOSED))
        fewest, most = location.counts
        count = int(np.clip(round(np.minimum(share, 1).sum()), max(fewest, int(np.count_nonzero(share == 2))), most))
        support = np.flatnonzero(share > 0)
        noisy = share[support] * (1 + 0.3 * self.rng.random(len(support)) * (share[support] < 0.9))
        sites = self.completed(
            _spread_out(options, flow, share, support[np.argsort(-noisy)], count, location.n_clients)
        )
        site_of = _likeliest(options, flow, sites, location.n_clients)
        if site_of.min() >= 0 and self.offer(Solution(sites, site_of, location.constraints.variables.lower)) < np.inf:
            effort = min(effort, 3)
        if (self._has_own_rows or self.swaps_well) and is_allowed("swaps"):
            moved = self._swapped(sites, dual, domain)
            sites, site_of = moved, site_of if np.array_equal(moved, sites) else np.full_like(site_of, -1)
            if not self._may_gain(sites, dual.multipliers[location.n_clients :][: location.constraints.n_rows]):
                return
            effort = effort if (share * (1 - share)).max() < 0.01 else min(effort, 1)
        if is_allowed("assign and recentre") and (
            (key := sites.tobytes()) not in self._seen or self.rng.random() < 0.2
        ):
            self._seen.add(key)
            self.descend(sites, effort, site_of, dual.prices)

    @property
    def swaps_well(self) -> bool:
        return self.location.constraints.is_loose and self.location.n_sites == self.location.siting.n_sites

    @cached_property
    def _has_own_rows(self) -> bool:
        """Whether any row holds more than the points left out."""
        constraints = self.location.constraints
        first_pair = constraints.pair_terms.column[:1]
        is_on_sites = len(constraints.unit_terms.row) or (first_pair < constraints.n_real * constraints.n_clients).any()
        return bool(is_on_sites or len(constraints.variable_terms.row))

    def _may_gain(self, sites: Array, row_prices: Array) -> bool:
        """Offer the assignments under a few multiples of the prices. False if one bounds `sites` above the best."""
        location, constraints, variables = self.location, self.location.constraints, self.location.constraints.variables
        if (key := b"priced" + sites.tobytes()) in self._seen and not len(constraints.uses):
            return self.rng.random() < 0.05
        self._seen.add(key)
        site_rows = SiteRows(constraints, sites, row_prices)
        (paid,), (missed,) = site_rows.judged(site_rows.factors.sum(axis=0, keepdims=True))
        if missed > 0:
            return False
        plain, prices = location.costs(sites), row_prices * constraints.is_over_pairs
        plain[constraints.barred(sites)], (column, row, factor) = np.inf, constraints.variable_terms
        shifts = pair_prices(location, sites, prices)
        for multiple in (0.0, 1.0, 0.5, 2.0, 8.0, 1000.0) if prices.any() else (0.0,):
            costs = plain + multiple * shifts
            self.offer(Solution(sites, sites[costs.argmin(axis=0)], variables.lower))
            by_variable = variables.cost + multiple * np.bincount(column, prices[row] * factor, len(variables))
            floor = np.minimum(by_variable * variables.lower, by_variable * variables.upper).sum() if multiple else paid
            floor += costs.min(axis=0).sum() + location.opening[sites].sum() + location.constant
            floor += multiple * (site_rows.opening.sum() - prices @ constraints.row_limits)
            if floor >= self.state.cost * (1 - 1e-7):
                return False
        return True

    def _swapped(self, sites: Array, dual: Dual, domain: Domain) -> Array:
        """Among the sites of the averages and of the best answer, and a few others."""
        location, constraints = self.location, self.location.constraints
        row_prices = dual.multipliers[location.n_clients :][: constraints.n_rows]
        self._row_prices = row_prices * (np.bincount(constraints.variable_terms.row, minlength=len(row_prices)) > 0)
        self._ranges = domain.low, domain.high
        if (key := b"swapped" + sites.tobytes()) in self._seen:
            return sites
        self._seen.add(key)
        liking = np.where(domain.status == CLOSED, -1.0, dual.share + 1e-5 * self.rng.random(location.n_sites))
        pool = np.argsort(-liking)[: min(_POOL + 2 * len(sites), np.count_nonzero(liking >= 0))]
        pool = np.unique(np.concatenate([pool, sites, sites if self.state.answer is None else self.state.answer.sites]))
        return swapped(location, sites, pool, row_prices, dual.prices, self.state.clock)


@kernel
def _spread_out(options: Options, flow: Array, share: Array, order: Array, count: int, n_clients: int) -> Array:
    """`count` sites of `order`. One whose clients are mostly taken by earlier ones has to wait for a later pass."""
    covered, is_chosen, chosen, found = (
        np.zeros(n_clients),
        np.zeros(len(share), np.bool_),
        np.empty(count, np.int64),
        0,
    )
    for tolerance in (0.25, 0.5, 0.75, 2.0):
        for site in order:
            if found == count or is_chosen[site] or (share[site] < 0.2 and tolerance < 0.3):
                continue
            served, overlap = 1e-9, 0.0
            for entry in range(options.start[site], options.start[site + 1]):
                served, overlap = served + flow[entry], overlap + flow[entry] * min(covered[options.client[entry]], 1.0)
            if overlap <= tolerance * served or share[site] > 0.9:
                is_chosen[site], chosen[found], found = True, site, found + 1
                for entry in range(options.start[site], options.start[site + 1]):
                    covered[options.client[entry]] += flow[entry] / min(share[site], 1.0)
    return chosen[:found]


@kernel
def _likeliest(options: Options, flow: Array, sites: Array, n_clients: int) -> Array:
    site_of, most = np.full(n_clients, -1), np.full(n_clients, 0.3)
    for site in sites:
        for entry in range(options.start[site], options.start[site + 1]):
            if flow[entry] > most[options.client[entry]]:
                site_of[options.client[entry]], most[options.client[entry]] = site, flow[entry]
    return site_of
