"""Assigning clients to given centres under all rules. That is NP-hard, so this is a heuristic, for every family.

Prices on resources and rows first bring the clusters near their bounds, and `repair` mends the rest. Each client is
offered only its cheapest clusters, and more of them if that fails.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel
from polyopt.assignment import repair
from polyopt.core.constraints import Constraints, Limits

_FIRST_OPTIONS = 7  # clusters per client
_PRICING_PASSES = 6
_MENDING_ROUNDS = 60  # of rising penalties, for one width of the menus


class Hints(NamedTuple):
    """What is known of a similar assignment: each client's cluster or −1, and prices by resource and cluster."""

    labels: Array | None = None
    prices: Array | None = None
    ranges: tuple[Array, Array] | None = None  # of the rows' variables; each row counts on the ends that suit it


class Assigned(NamedTuple):
    """Each client's position among the units, and the prices that led there."""

    labels: Array
    prices: Array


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
    k, n = costs.shape
    limits = _limits_of(constraints, units)
    is_warm, prices = hints.prices is not None, np.zeros_like(limits.lower) if hints.prices is None else hints.prices
    prices = np.where(np.isfinite(np.where(prices > 0, limits.upper, limits.lower)), prices, 0.0)
    held, width = np.full(n, -1) if hints.labels is None else hints.labels, _FIRST_OPTIONS
    by_row, keys = np.zeros(constraints.n_rows), costs
    # In large clusters, prices for several things at once go far, so the menus must follow them.
    passes = (
        _PRICING_PASSES
        if n > 20 * k and k > _FIRST_OPTIONS and len(limits.uses) + bool(len(by_row)) > 1 + _has_idle_sizes(constraints)
        else 1
    )
    while True:
        if by_row.any():
            column, row, factor = constraints.pair_terms.at((units[:, None] * n + np.arange(n)).ravel())
            keys = costs + np.bincount(column, by_row[row] * factor / constraints.usual_terms[row], k * n).reshape(k, n)
        start, cluster, _ = _cheapest_options(keys, limits, prices, held, width)
        cost = costs[cluster, np.repeat(np.arange(n), np.diff(start))]
        if (start[1:] == start[:-1]).any():
            return None
        menu = _menu(constraints, units, (start, cluster, cost), hints.ranges)
        if constraints.n_rows and repair.breaks_a_row(menu):
            if width >= k:
                return None
            width, passes = k, min(passes, 3)
            continue
        usual, all_prices = _usual_cost(menu), np.append(prices, by_row)
        steps = np.append(np.repeat(menu.units, k), np.ones(constraints.n_rows)) * (0.03 if is_warm else 0.1) * usual
        # Prices say little about clusters of a few clients, unless they are good already.
        for _ in range(min(1 + n // (8 * k), 8) if len(all_prices) and (n > 20 * k or not is_warm) else 0):
            if repair.balance(menu, limits, all_prices, steps, 15) or clock.expired:
                break
        prices, by_row = all_prices[: prices.size].reshape(prices.shape), all_prices[prices.size :]
        if (passes := passes - 1) > 0 and not clock.expired:
            continue
        option, priced = np.zeros(n, np.int64), np.empty(len(cost))
        repair.choose_by_prices(menu, limits.uses, prices, by_row, priced, option)
        kept = np.flatnonzero(cluster == np.repeat(held, np.diff(start)))
        option[np.searchsorted(start, kept, "right") - 1] = kept
        first = 0.3 * usual * min(1.0, 10 * k / n)  # in large clusters, some client is always near the border
        penalties = np.full(k, first), np.full(len(constraints.apart), usual), np.full(len(by_row), first)
        search = repair.Search(option, option.copy(), *penalties, prices, by_row)
        if _mend(menu._replace(cost=priced), limits, search, effort, rng, clock):
            return Assigned(cluster[search.best_option], prices)
        if width >= k or clock.expired or not effort:
            return None
        width, held = 5 * width, cluster[option]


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
        best, done = repair.oscillate(menu, limits, search, best, patience, int(rng.integers(2**31)))
        patience -= done
    while best < np.inf and effort > 0 and not clock.expired:
        best, done = repair.oscillate(menu, limits, search, best, effort, int(rng.integers(2**31)))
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
def _cheapest_options(
    costs: Array, limits: Limits, prices: Array, held: Array, width: int
) -> tuple[Array, Array, Array]:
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
    clusters, values = np.empty(start[n], np.int64), np.empty(start[n])
    for client in range(n):
        for at in range(counts[client]):
            clusters[start[client] + at] = chosen[client, at]
            values[start[client] + at] = costs[chosen[client, at], client]
    return start, clusters, values
