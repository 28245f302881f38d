"""Assigning clients to given centres under all rules. That is NP-hard, so this is a heuristic, for every family.

Prices on resources and rows first bring the clusters near their bounds, and `repair` mends the rest. Each client is
offered only its cheapest clusters, and more of them if that fails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel
from polyopt.assignment import repair
from polyopt.assignment.exact_prices import share_out
from polyopt.core.constraints import Constraints, Limits
from polyopt.engine.alternation import alternate
from polyopt.engine.strategy import limits_in_force

_FIRST_OPTIONS = 7  # clusters per client
_PRICING_PASSES, _LP_ROUNDS = 6, 12
_DRIFT_GAIN = 3e-4
_MENDING_ROUNDS = 60  # of rising penalties, for one width of the menus


@dataclass(frozen=True)
class AssignerLimits:
    """When prices come from an LP. It needs several resources or rows, and more clusters than a menu holds."""

    lp_cluster: float = 20  # clients in a cluster, above which prices say much
    lp_rows: float = 600  # bounds and rows, each a side of its dense system


class Hints(NamedTuple):
    """What is known of a similar assignment: each client's cluster or −1, and prices by resource and cluster."""

    labels: Array | None = None
    prices: Array | None = None
    ranges: tuple[Array, Array] | None = None  # of the rows' variables; each row counts on the ends that suit it
    row_prices: Array | None = None


class Assigned(NamedTuple):
    """Each client's position among the units, and the prices that led there. Those of rows are for a usual term."""

    labels: Array
    prices: Array
    row_prices: Array

    @property
    def hints(self) -> Hints:
        """Only the prices carry over: they rebalance moved centres with less repair than the old labels need."""
        return Hints(prices=self.prices, row_prices=self.row_prices)


def assign(
    constraints: Constraints,
    units: Array,
    costs: Array,
    hints: Hints,
    effort: int,
    rng: np.random.Generator,
    clock: Clock,
) -> Assigned | None:
    """A cheap assignment for `costs`, with a row per unit and inf where a pair is barred; None if none was found.

    The unit for points left out, if any, comes last. `effort` is the number of descents after the first success.
    """
    (k, n), market, width = costs.shape, _Market(constraints, units, costs, hints, clock), _FIRST_OPTIONS
    held = np.full(n, -1) if hints.labels is None else hints.labels
    while True:
        if (menu := market.priced_menu(held, width)) is None:
            if width >= k:
                return None
            width = k
            continue
        option, priced, usual = np.zeros(n, np.int64), np.empty(len(menu.cost)), _usual_cost(menu)
        prices, by_row = market.split()
        repair.choose_by_prices(menu, market.limits.uses, prices, by_row, priced, option)
        kept = np.flatnonzero(menu.cluster == np.repeat(market.held, np.diff(menu.start)))
        option[np.searchsorted(menu.start, kept, "right") - 1] = kept
        first = 0.3 * usual * min(1.0, 10 * k / n)  # in large clusters, some client is always near the border
        penalties = np.full(k, first), np.full(len(constraints.apart), usual), np.full(len(by_row), first)
        search = repair.Search(option, option.copy(), *penalties, prices, by_row)
        if _mend(menu._replace(cost=priced), market.limits, search, effort, rng, clock):
            return Assigned(menu.cluster[search.best_option], prices, by_row)
        if width >= k or clock.expired or not effort:
            return None
        width, held = 5 * width, menu.cluster[option]


def drift(
    constraints: Constraints,
    units: Array,
    costs: Array,
    hints: Hints,
    recentred: Callable[[Array], Array],
    clock: Clock,
) -> Hints:
    """Where prices come from an LP, alternate that with `recentred`, which moves the centres and returns their costs.

    Its labels may miss the bounds a little. Mending them would take long, and its noise would hide the slow gains.
    """

    def shared_out(costs: Array, hints: Hints) -> _Rough | None:
        market = _Market(constraints, units, costs, hints, clock)
        if not market.by_lp or market.priced_menu(np.full(costs.shape[1], -1), _FIRST_OPTIONS) is None:
            return None
        return _Rough(market.cost, Assigned(market.held, *market.split()))

    if (first := shared_out(costs, hints)) is None:
        return hints
    last = alternate(first, lambda at: shared_out(recentred(at.found.labels), at.found.hints), clock, 60, _DRIFT_GAIN)
    return last.found.hints


class _Rough(NamedTuple):
    cost: float
    found: Assigned


class _Market:
    """The prices, and the menus that follow them. `held` has the cluster in which each client is to start, or −1."""

    def __init__(self, constraints: Constraints, units: Array, costs: Array, hints: Hints, clock: Clock) -> None:
        self._constraints, self._units, self._costs, self._ranges, self._clock = (
            constraints,
            units,
            costs,
            hints.ranges,
            clock,
        )
        self.limits = limits = _limits_of(constraints, units)
        prices = np.zeros_like(limits.lower) if hints.prices is None else hints.prices
        by_row = np.zeros(constraints.n_rows)
        if hints.row_prices is not None and len(hints.row_prices) == len(by_row):  # other units may have other rows
            by_row = hints.row_prices
        self._prices, self._is_warm = np.append(prices, by_row), hints.prices is not None
        self._drop_idle_prices()
        (k, n), when = costs.shape, limits_in_force(AssignerLimits())
        several = len(limits.uses) + bool(len(by_row)) > 1 + _has_idle_sizes(constraints)
        # In large clusters, prices for several things at once go far, so the menus must follow them.
        self._has_large_clusters = n > when.lp_cluster * k
        self._passes = _PRICING_PASSES if self._has_large_clusters and k > _FIRST_OPTIONS and several else 1
        self.by_lp = self._passes > 1 and len(self._prices) - k * _has_idle_sizes(constraints) <= when.lp_rows

    def split(self) -> tuple[Array, Array]:
        """The prices by resource and cluster, and those by row."""
        size = self.limits.lower.size
        return self._prices[:size].reshape(self.limits.lower.shape), self._prices[size:]

    def priced_menu(self, held: Array, width: int) -> repair.Menu | None:
        """Set the prices, on about `width` options for each client. None if those cannot follow the rules."""
        self.held = held
        if (menu := self._menu(width)) is None:
            return None
        if self.by_lp:
            self.by_lp, self._passes = False, 0
            return self._price_by_lps(menu, width)
        while self._passes:
            self._balance(menu)
            if (passes := self._passes - 1) == 0 or self._clock.expired:
                self._passes = 1
                break
            if (menu := self._menu(width)) is None:
                return None
            self._passes = passes
        return menu

    def _balance(self, menu: repair.Menu) -> None:
        (k, n), first = self._costs.shape, (0.03 if self._is_warm else 0.1) * _usual_cost(menu)
        steps = first * np.append(np.repeat(menu.units, k), np.ones(self._constraints.n_rows))
        # Prices say little about clusters of a few clients, unless they are good already.
        for _ in range(
            min(1 + n // (8 * k), 8) if len(steps) and (self._has_large_clusters or not self._is_warm) else 0
        ):
            if repair.balance(menu, self.limits, self._prices, steps, 15) or self._clock.expired:
                break

    def _price_by_lps(self, menu: repair.Menu, width: int) -> repair.Menu:
        """Until the prices lead no client off its menu. Clients then start where most of them flows."""
        usual, hinted = _usual_cost(menu), self.held
        leeway = usual * (1 if self._is_warm else 10)
        for _ in range(_LP_ROUNDS):
            self._prices, shares, held_back = share_out(
                menu, self.limits, self._prices, leeway, 0.3 * usual, self._clock
            )
            self._drop_idle_prices()
            self.cost = float(menu.cost @ shares)
            client, is_listed = (
                np.repeat(np.arange(len(hinted)), np.diff(menu.start)),
                np.zeros(self._costs.shape, np.bool_),
            )
            largest = shares == np.maximum.reduceat(shares, menu.start[:-1])[client]
            self.held, is_listed[menu.cluster, client] = hinted.copy(), True
            self.held[client[largest]] = menu.cluster[largest]
            keys = (by_rows := self._keys()) + self.split()[0].T @ self.limits.uses
            gains = np.where(is_listed, keys, np.inf).min(axis=0) - keys.min(axis=0)
            menu, leeway = self._menu(width, by_rows) or menu, leeway * (5 if held_back else 1)
            if self._clock.expired or not (held_back or gains.sum() > 3 * usual):
                break
        return menu

    def _drop_idle_prices(self) -> None:
        prices, by_row = self.split()
        prices[~np.isfinite(np.where(prices > 0, self.limits.upper, self.limits.lower))], by_row[by_row < 0] = 0.0, 0.0

    def _keys(self) -> Array:
        """The costs with the rows' prices."""
        constraints, (k, n), by_row = self._constraints, self._costs.shape, self.split()[1]
        if not by_row.any():
            return self._costs
        column, row, factor = constraints.pair_terms.in_spans(self._units * n, n)
        return self._costs + np.bincount(column, (by_row / constraints.usual_terms)[row] * factor, k * n).reshape(k, n)

    def _menu(self, width: int, keys: Array | None = None) -> repair.Menu | None:
        keys = self._keys() if keys is None else keys
        start, cluster = _cheapest_options(keys, self.limits, self.split()[0], self.held, width)
        if (start[1:] == start[:-1]).any():
            return None
        cost = self._costs[cluster, np.repeat(np.arange(len(self.held)), np.diff(start))]
        menu = _menu(self._constraints, self._units, (start, cluster, cost), self._ranges)
        return None if self._constraints.n_rows and repair.breaks_a_row(menu) else menu


def _has_idle_sizes(constraints: Constraints) -> bool:
    """Whether the last resource only keeps the clusters from being empty."""
    return bool(
        len(constraints.uses)
        and constraints.lower[-1].max() <= 1
        and constraints.upper[-1].min() >= constraints.uses[-1].sum()
    )


def _mend(
    menu: repair.Menu, limits: Limits, search: repair.Search, effort: int, rng: np.random.Generator, clock: Clock
) -> bool:
    best, patience = np.inf, _MENDING_ROUNDS + 2 * effort
    grace = min(30, 60_000 // len(menu.cost))  # rounds after the time limit, since any answer beats none
    while best == np.inf and patience > 0 and not (clock.expired and patience < _MENDING_ROUNDS - grace):
        best, done = repair.oscillate(menu, limits, search, best, patience, rng)
        patience -= done
    while best < np.inf and effort > 0 and not clock.expired:
        best, done = repair.oscillate(menu, limits, search, best, effort, rng)
        effort -= done
    return best < np.inf


def _limits_of(constraints: Constraints, units: Array) -> Limits:
    """With the bounds that an answer is held to, and cluster c in the place of unit `units[c]`."""
    lower, upper = (np.ascontiguousarray(side[:, units]) for side in (constraints.lower, constraints.upper))
    lower[lower <= 0] = -np.inf
    return constraints.limits._replace(lower=lower, upper=upper, n_real=int((units < constraints.n_real).sum()))


def _menu(
    constraints: Constraints, units: Array, options: tuple[Array, Array, Array], ranges: tuple[Array, Array] | None
) -> repair.Menu:
    (start, cluster, cost), n, n_rows = options, constraints.n_clients, constraints.n_rows
    amounts = constraints.uses.sum(axis=1) / np.maximum((constraints.uses > 0).sum(axis=1), 1)
    scales = 1 / np.where(amounts > 0, amounts, 1.0)
    if not n_rows:
        none = np.empty(0, np.int64)
        return repair.Menu(*options, np.zeros(len(cost) + 1, np.int64), none, np.empty(0), np.empty(0), scales)
    terms = constraints.pair_terms.at(units[cluster] * n + np.repeat(np.arange(n), np.diff(start)))
    limits = constraints.row_limits - constraints.unit_terms.at(units).totals(n_rows)
    (column, row, factor), variables = constraints.variable_terms, constraints.variables
    low, high = ranges or (variables.lower, variables.upper)
    limits = limits - np.bincount(row, np.minimum(factor * low[column], factor * high[column]), n_rows)
    usual = np.bincount(terms.row, np.abs(terms.factor), n_rows) / np.maximum(np.bincount(terms.row, None, n_rows), 1)
    # A power of two keeps whole sums exact. No assignment can mend a row without terms, so those are left out.
    powers = 2.0 ** -np.round(np.log2(np.where(usual > 0, usual, 1.0)))
    term_start = np.searchsorted(terms.column, np.arange(len(cost) + 1))
    limits = np.where(usual > 0, limits * powers, np.inf)
    return repair.Menu(*options, term_start, terms.row, terms.factor * powers[terms.row], limits, scales)


def _usual_cost(menu: repair.Menu) -> float:
    """What a client pays more at a usual other option. A few huge costs must not set the scale."""
    more = menu.cost - np.repeat(np.minimum.reduceat(menu.cost, menu.start[:-1]), np.diff(menu.start))
    positive = more[:: 1 + len(more) // 500]
    positive = positive[positive > 0]
    return float(np.partition(positive, len(positive) // 4)[len(positive) // 4]) if len(positive) else 1.0


@kernel
def _cheapest_options(costs: Array, limits: Limits, prices: Array, held: Array, width: int) -> tuple[Array, Array]:
    """Per client, its `width` cheapest clusters under the prices, the one that it holds, and being left out."""
    (k, n), uses, width = costs.shape, limits.uses, min(width, len(costs)) + 2
    keys, chosen, counts = np.empty((n, width)), np.empty((n, width), np.int64), np.zeros(n, np.int64)
    worst = np.full(n, np.inf)
    for cluster in range(k):
        for client in range(n):
            key = costs[cluster, client]
            for resource in range(len(uses)):
                key += prices[resource, cluster] * uses[resource, client]
            if key < np.inf and (cluster == held[client] or cluster >= limits.n_real):
                key = -np.inf
            if key < worst[client]:
                at = counts[client] - (counts[client] == width)
                counts[client] = at + 1
                while at > 0 and keys[client, at - 1] > key:
                    keys[client, at], chosen[client, at], at = keys[client, at - 1], chosen[client, at - 1], at - 1
                keys[client, at], chosen[client, at] = key, cluster
                worst[client] = keys[client, width - 1] if counts[client] == width else np.inf
    start = np.zeros(n + 1, np.int64)
    for client in range(n):
        start[client + 1] = start[client] + counts[client]
    clusters = np.empty(start[n], np.int64)
    for client in range(n):
        for at in range(counts[client]):
            clusters[start[client] + at] = chosen[client, at]
    return start, clusters
