"""The tree of priced bounds, for candidates under any rules, replayed for `certificates.sites`.

A record holds only prices and decisions. At each node the checker derives the bound, drops every site and option that
would lift it to the goal, and draws the conclusions. It drops at least what the solver did, so its bounds are no lower.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array, kernel
from polyopt.certificates.cuts import confirm_cuts
from polyopt.certificates.exhaustion import Remainder, least_assignment
from polyopt.certificates.knapsack import least_packing
from polyopt.certificates.narrowing import Node, Pairs, narrowed
from polyopt.certificates.regions import best_choice, kinds_of, with_region
from polyopt.certificates.replay import ROUNDOFF, Grammar, indices, lowered_sum, numbers, require, tree_bound
from polyopt.core.cuts import with_cuts
from polyopt.core.location import Location

_DECISIONS = proofs.SiteDecision, proofs.RegionDecision, proofs.AssignmentDecision, proofs.VariableDecision


def priced_bound(location: Location, proof: proofs.Priced, goal: float) -> float:
    confirm_cuts(location, proof.cuts)
    location = with_cuts(location, proof.cuts)
    constraints, m = location.constraints, location.n_sites

    def visit(parent: Node, record: proofs.TreeNode) -> tuple[float, float, Node | None]:
        node, bound, cut_away = narrowed(constraints, _decided(location, parent, record.decision)), 0.0, math.inf
        for prices in record.evidence:
            if node is None or bound >= goal:
                break
            valued = _Valuation(location, node, prices.prices if isinstance(prices, proofs.Exhausted) else prices)
            if isinstance(prices, proofs.Exhausted) and valued.bound < goal:
                bound = max(bound, valued.exhausted(prices.clients, goal))
            elif (bound := max(bound, valued.bound)) < goal:
                node, least = valued.without_hopeless(goal)
                node, cut_away = narrowed(constraints, node), min(cut_away, least)
        return math.inf if node is None else bound, cut_away, node

    status, variables = 1 * np.isin(np.arange(m), constraints.fixed), constraints.variables
    root = Node(status, None, variables.lower, variables.upper, [(np.arange(m), *location.counts)])
    return tree_bound(
        proof.tree, root, visit, Grammar(_DECISIONS, (proofs.Prices, proofs.Exhausted), location.counts[1]), goal
    )


def _blocks(location: Location, node: Node) -> Iterable[Pairs]:
    """The root's pairs may be too many to hold, so they come a block of sites at a time."""
    if node.pairs is not None:
        return [node.pairs]
    return (Pairs(each.site, each.client.astype(np.int64), each.cost, each.terms) for each in location.options())


def _decided(location: Location, node: Node, decision: Any) -> Node | None:
    if decision is None:
        return node
    if isinstance(decision, proofs.RegionDecision):
        return replace(node, regions=with_region(node.regions, decision, location.n_sites))
    if isinstance(decision, proofs.VariableDecision):
        at, low, high = int(indices(decision.variable, len(node.low))), node.low.copy(), node.high.copy()
        require(location.constraints.variables.integer[at], "The record branches on a variable that is no integer.")
        if decision.is_above:
            low[at] = max(low[at], decision.value + 1)
        else:
            high[at] = min(high[at], decision.value)
        return replace(node, low=low, high=high) if low[at] <= high[at] else None
    site = int(indices(decision.site, location.n_sites))
    if isinstance(decision, proofs.SiteDecision):
        side, status = 1 if decision.is_open else -1, node.status.copy()
        status[site] = side
        return None if node.status[site] == -side else replace(node, status=status)
    pairs, client = Pairs.joined(_blocks(location, node)), indices(decision.client, location.n_clients)
    return replace(node, pairs=pairs.where((pairs.client != client) | ((pairs.site == site) == decision.is_served)))


class _Priced(NamedTuple):
    """Pairs with their `reduced` costs; the same with the first resource's price; and which must be taken."""

    pairs: Pairs
    reduced: Array
    charged: Array
    is_bound: Array


@dataclass
class _Valuation:
    """Each site's `exact` value, and the `loose` one in which its first resource is priced too."""

    location: Location
    node: Node
    record: proofs.Prices

    def __post_init__(self) -> None:
        self._read_prices()
        limits, m, status = self.location.constraints.limits, self.location.n_sites, self.node.status
        # A site without pairs can still open, if it may serve nobody.
        is_idle = (limits.own < 0) & (limits.lower <= 0).all(axis=0)
        self.exact, self.loose = np.where(is_idle, 0.0, np.inf), np.zeros(m)
        self._held = list(self._priced_blocks()) if self.node.pairs is not None else None
        for pairs, reduced, charged, is_bound in self._held or self._priced_blocks():
            starts = np.searchsorted(pairs.site, np.arange(m + 1))
            _pack_sites(starts, pairs.client, reduced, is_bound, limits, self.exact)
            terms = np.where(is_bound, charged, np.minimum(charged, 0.0))
            sizes = np.bincount(pairs.site, np.abs(terms), m) * (np.diff(starts) + 8) * ROUNDOFF
            self.loose += np.bincount(pairs.site, terms, m) - sizes
        self.exact = np.where(status >= 0, _down(self.exact, self._opening), np.inf)
        self.loose = np.minimum(_down(self.loose, self._opening, -self._at_bounds[:1].sum(axis=0)), self.exact)
        self.bound = lowered_sum(
            self._offered, max(best_choice(self.exact, status, self.node.regions), self._by_capacity())
        )

    def _read_prices(self) -> None:
        constraints, record, node = self.location.constraints, self.record, self.node
        limits, m = constraints.limits, self.location.n_sites
        self._offers = numbers(record.multipliers, constraints.n_clients)
        self._by_row, self._by_place = np.zeros(constraints.n_rows), np.zeros(limits.lower.shape)
        self._by_row[indices(record.rows, constraints.n_rows)] = numbers(record.row_prices, len(record.rows))
        self._by_place.flat[indices(record.places, limits.lower.size)] = numbers(
            record.place_prices, len(record.places)
        )
        require(record.rivalries.shape[1] == 2, "The record has multipliers of the wrong shape or size.")
        self._rivalries = (
            indices(record.rivalries[:, 0], constraints.n_real),
            indices(record.rivalries[:, 1], len(constraints.apart)),
        )
        self._by_rivalry = numbers(record.rivalry_prices, len(record.rivalries))
        self._at_bounds = self._by_place * np.where(self._by_place > 0, limits.upper, limits.lower)
        self._at_bounds[self._by_place == 0] = 0.0
        signs = (self._by_row >= 0).all() and (self._by_rivalry >= 0).all() and -1e280 < record.cover_price <= 0
        require(signs and np.isfinite(self._at_bounds).all(), "A price has the wrong sign.")
        given_back = np.bincount(self._rivalries[0], self._by_rivalry, m) * (
            1 + (len(constraints.apart) + 8) * ROUNDOFF
        )
        opening = _down(self.location.opening, *self._shift(constraints.unit_terms, m))
        self._opening = _down(opening, *-self._at_bounds[1:], -given_back)
        self._offered = lowered_sum(self._offers, -self._by_row * constraints.row_limits, self.location.constant)
        if len(node.low):
            shift, doubt = self._shift(constraints.variable_terms, len(node.low))
            cost, doubt = constraints.variables.cost + shift, doubt - 2 * ROUNDOFF * np.abs(constraints.variables.cost)
            ends = [cost * end + doubt * np.abs(end) for end in (node.low, node.high)]
            self._offered = lowered_sum(self._offered, np.minimum(*ends))

    def _shift(self, terms: Any, count: int) -> tuple[Array, Array]:
        """What the rows' prices add to each column, and a negative allowance for its rounding."""
        amounts = self._by_row[terms.row] * terms.factor
        sizes = np.bincount(terms.column, np.abs(amounts), count) * (np.bincount(terms.column, None, count) + 2)
        return np.bincount(terms.column, amounts, count), -ROUNDOFF * sizes

    def _priced_blocks(self) -> Iterator[_Priced]:
        constraints, n = self.location.constraints, self.location.n_clients
        for pairs in _blocks(self.location, self.node):
            parts = [pairs.cost, -self._offers[pairs.client]]
            parts += self._shift(pairs.terms, len(pairs.cost)) if len(pairs.terms.row) else []
            parts += [prices[pairs.site] * uses[pairs.client] for prices, uses in zip(self._by_place, constraints.uses)]
            first = parts.pop(-len(constraints.uses)) if len(constraints.uses) else 0.0
            if len(self._by_rivalry):
                keys, charges = np.append(pairs.site * n + pairs.client, 2**62), np.zeros(len(pairs.cost) + 1)
                for end in constraints.apart[self._rivalries[1]].T:
                    at = np.searchsorted(keys, wanted := self._rivalries[0] * n + end)
                    np.add.at(charges, at, self._by_rivalry * (keys[at] == wanted))
                parts.append(charges[:-1] * (1 - (len(constraints.apart) + 2) * ROUNDOFF))
            is_bound = pairs.client == constraints.own[pairs.site]
            if self.node.pairs is not None:  # a client with one option left has an open site
                is_bound |= np.bincount(pairs.client, minlength=n)[pairs.client] == 1
            yield _Priced(pairs, reduced := _down(*parts), _down(reduced, first), is_bound)

    def _by_capacity(self) -> float:
        """The least value of sites that can hold the whole first resource, whatever their number."""
        limits, (fewest, most), status = self.location.constraints.limits, self.location.counts, self.node.status
        self._capacity, self._demand = np.zeros(len(status)), 0.0
        if fewest == most or not len(limits.uses):
            return -math.inf
        self._demand = float(limits.uses[0].sum()) * (1 - 0.5e-12)
        self._capacity, free = np.minimum(limits.upper[0], self._demand), (status == 0) & (self.exact < np.inf)
        needed = self._demand * (1 - 1e-13) - self._capacity[status == 1].sum()
        return lowered_sum(
            self.exact[status == 1], least_packing(self.exact[free], self._capacity[free], needed, np.inf)
        )

    def exhausted(self, clients: Array, goal: float) -> float:
        """The least cost of the node's solutions, or `goal` if none is cheaper."""
        is_decided = self._held is not None and self.node.status.all() and not len(self.node.low)
        require(is_decided and len(self._by_place), "The record lists assignments while more than those is undecided.")
        assert self._held is not None
        (pairs, reduced, _, is_bound), sites = self._held[0], np.flatnonzero(self.node.status == 1)
        floors = lowered_sum(self._offered, self.exact[sites]), self.exact, self.loose
        remainder = Remainder(
            pairs,
            reduced,
            is_bound,
            self._by_place[0],
            self._opening,
            self._offered,
            indices(clients, self.location.n_clients),
        )
        return least_assignment(self.location, sites, remainder, floors, goal)

    def _flipped(self) -> tuple[Array, Array]:
        """By site, bounds for the case that it opens, and that it closes."""
        status, regions, values = self.node.status, self.node.regions, self.exact
        kinds, is_free = kinds_of(regions, len(status)), (status == 0) & (values < np.inf)
        flipped = np.full((2, len(status)), -np.inf)
        for kind in np.unique(kinds[is_free]):
            # A set with the site is that site and a set with one less in its regions. A set without is the reverse.
            sites = np.flatnonzero(is_free & (kinds == kind))
            holds = [sites[0] in members for members, _, _ in regions]
            for side, sign in enumerate((1, -1)):
                moved = [(each, low - sign * has, high - sign * has) for (each, low, high), has in zip(regions, holds)]
                flipped[side, sites] = _down(sign * values[sites], best_choice(values, status, moved), self._offered)
        if price := self.record.cover_price * bool(self._demand):
            reduced = _down(values, price * self._capacity)
            chosen = reduced[(status == 1) | (is_free & (reduced < 0))]
            base = lowered_sum(self._offered, chosen, -price * self._demand * (1 - 1e-13))
            for side, sign in enumerate((1, -1)):
                flipped[side, is_free] = np.maximum(
                    flipped[side, is_free], _down(np.maximum(sign * reduced[is_free], 0), base)
                )
        flipped[0, values == np.inf] = np.inf
        return np.maximum(flipped[0], self.bound), np.maximum(flipped[1], self.bound)

    def without_hopeless(self, goal: float) -> tuple[Node, float]:
        """The node without the sites and pairs that lift its bound to `goal`, and the least that any does."""
        (if_open, if_closed), status, limits = self._flipped(), self.node.status, self.location.constraints.limits
        closes, opens = (status == 0) & (if_open >= goal), (status == 0) & (if_closed >= goal)
        least = min(if_open[closes].min(initial=np.inf), if_closed[opens].min(initial=np.inf))
        surplus = np.where(self.exact < np.inf, self.exact - self.loose, 0.0) * (1 + 4 * ROUNDOFF)
        may_drop, losses, kept = limits.lower[:1].sum(axis=0) <= 0, np.zeros(self.location.n_clients), []

        def lost(block: _Priced) -> Array:
            """What an open site loses if it may not take the pair."""
            counts = (status[block.pairs.site] == 1) & ~block.is_bound
            return np.where(counts, np.maximum(_down(-block.charged, -surplus[block.pairs.site]), 0.0), 0.0)

        for block in (self._held or self._priced_blocks()) if (status == 1).any() else ():
            losses += np.bincount(block.pairs.client, lost(block), len(losses))
        for block in self._held or self._priced_blocks():
            site, client = block.pairs.site, block.pairs.client
            # Where a set stays allowed without any one client, that client adds at least its reduced cost.
            taking = np.maximum(_down(block.charged, -surplus[site]), block.reduced * may_drop[site])
            others = np.maximum(losses[client] * (1 - (len(status) + 4) * ROUNDOFF) - lost(block), 0.0)
            bounds = _down(if_open[site], np.where(block.is_bound, 0.0, np.maximum(taking, 0.0)), others)
            least = min(least, bounds.min(where=bounds >= goal, initial=np.inf))
            kept.append(block.pairs.where(~(bounds >= goal)))
        return replace(
            self.node, status=np.where(closes, -1, np.where(opens, 1, status)), pairs=Pairs.joined(kept)
        ), least


def _down(*terms: Any) -> Array:
    """A sum of arrays that is no higher than the true one, though each term may be off by a rounding."""
    total, size = sum(terms), sum(np.abs(term) for term in terms)
    return total - (len(terms) + 1) * ROUNDOFF * np.minimum(size, 1e300)


@kernel
def _pack_sites(starts: Array, client: Array, reduced: Array, is_bound: Array, limits: Any, values: Array) -> None:
    """For each site that has pairs, the least sum of reduced costs under its first resource; inf if any cannot fit."""
    uses, lower, upper, own = limits.uses, limits.lower, limits.upper, limits.own
    items, weights = np.empty(uses.shape[1]), np.zeros(uses.shape[1])
    for site in range(len(values)):
        if starts[site] == starts[site + 1]:
            continue
        total, size, count, fits = 0.0, 0.0, 0, own[site] < 0
        least, most = (lower[0, site], upper[0, site]) if len(uses) else (0.0, np.inf)
        needs_all = least > 0
        for pair in range(starts[site], starts[site + 1]):
            weight, fits = uses[0, client[pair]] if len(uses) else 0.0, fits or client[pair] == own[site]
            if is_bound[pair]:
                total, size, least, most = (
                    total + reduced[pair],
                    size + abs(reduced[pair]),
                    least - weight,
                    most - weight,
                )
            elif needs_all or reduced[pair] < 0:
                items[count], weights[count], count = reduced[pair], weight, count + 1
        for resource in range(1, len(uses)):
            held, offered = 0.0, 0.0
            for pair in range(starts[site], starts[site + 1]):
                held += uses[resource, client[pair]] if is_bound[pair] else 0.0
                offered += uses[resource, client[pair]]
            fits &= max(held, lower[resource, site]) <= upper[resource, site] and lower[resource, site] <= offered
        total -= (starts[site + 1] - starts[site] + 8) * ROUNDOFF * size
        values[site] = total + least_packing(items[:count], weights[:count], least, most) if fits else np.inf
