"""Single swaps among a pool of sites under linear rows. `rounding` calls it before it assigns the clients.

Rows over sites and variables count exactly, with a rising penalty while any is broken. Each client takes its cheapest
site at the prices of the other rows and of the resources. A few of those rows are then counted exactly too.
"""

from dataclasses import replace

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Constraints
from polyopt.core.location import Location
from polyopt.core.siting import Siting
from polyopt.sites.neighbourhood import nearest_floors
from polyopt.sites.priced.completion import ranges

_MOST_MOVES = 60
_MOST_HARD_ROWS = 3
POOL_PAIRS = 1_000_000
_SPARE_ROOM = 1.05  # whole clients rarely fill all sites to the brim
_JUDGED_ENTRIES = 200_000  # moves times rows, of the moves that look best without the rows


def pair_prices(location: Location, sites: Array, row_prices: Array) -> Array:
    """For the pairs of `sites`, what they use of the rows at these prices."""
    n, (column, row, factor) = location.n_clients, location.constraints.pair_terms
    costs = np.zeros((len(sites), n))
    if len(row) and row_prices.any():
        for position, (first, last) in enumerate(np.searchsorted(column, (sites[:, None] + [0, 1]) * n).tolist()):
            prices = row_prices[row[first:last]] * factor[first:last]
            costs[position] += np.bincount(column[first:last] - sites[position] * n, prices, n)
    return costs


class SiteRows:
    """The rows without assignments that a choice among the `pool` can break, and the variables in them."""

    def __init__(self, constraints: Constraints, pool: Array, row_prices: Array) -> None:
        terms, (column, row, factor), count = (
            constraints.unit_terms.at(pool),
            constraints.variable_terms,
            constraints.n_rows,
        )
        is_priced, variables = constraints.is_over_pairs, constraints.variables
        worst = np.maximum(factor * variables.lower[column], factor * variables.upper[column])
        most = np.bincount(terms.row, np.maximum(terms.factor, 0), count) + np.bincount(row, worst, count)
        rows = np.flatnonzero(~is_priced & (most > constraints.row_limits))
        place, prices = np.full(count, -1), row_prices * is_priced
        place[rows] = np.arange(len(rows))
        self.opening = np.bincount(terms.column, prices[terms.row] * terms.factor, len(pool))
        self.factors, kept = np.zeros((len(pool) + 1, len(rows))), place[terms.row] >= 0  # a last line for no site
        self.factors[terms.column[kept], place[terms.row[kept]]] = terms.factor[kept]
        terms, self._units = constraints.variable_terms.in_rows(place), constraints.usual_terms[rows]
        self._rows = replace(constraints, row_limits=constraints.row_limits[rows], variable_terms=terms)
        self._matrix = np.zeros((len(variables), len(rows)))
        self._matrix[terms.column, terms.row] = terms.factor

    def judged(self, totals: Array) -> tuple[Array, Array]:
        """For each line of totals, what the variables cost and by how much the rows are missed."""
        variables, rooms, costs = self._rows.variables, self._rows.row_limits - totals, np.zeros(len(totals))
        if self._matrix.any():
            low, high = ranges(self._rows, rooms)
            low, high = np.minimum(low, variables.upper), np.maximum(high, variables.lower)
            costs = np.where(variables.cost < 0, high, low) @ variables.cost
            rooms = rooms - low @ np.maximum(self._matrix, 0) - high @ np.minimum(self._matrix, 0)
        return costs, np.maximum(-rooms, 0.0) @ (1 / self._units)


def swapped(location: Location, sites: Array, pool: Array, row_prices: Array, prices: Array, clock: Clock) -> Array:
    """`pool` ascends and holds `sites`. `prices` are those of the resources, by site."""
    constraints, rows = location.constraints, SiteRows(location.constraints, pool, row_prices)
    table, opening = (
        location.costs(pool) + pair_prices(location, pool, row_prices),
        location.opening[pool] + rows.opening,
    )
    siting, none = priced_siting(location, pool, table, opening, prices[:, pool]), len(pool)
    hard = {
        row: pair_prices(location, pool, 1.0 * (np.arange(constraints.n_rows) == row))
        for row in _hard_rows(constraints)
    }
    chosen, is_fixed, penalty = np.searchsorted(pool, sites), np.isin(pool, constraints.fixed), 0.0
    for _ in range(_MOST_MOVES):
        if clock.expired:
            break
        present = (service := costs_after_moves(siting, chosen, is_fixed))[none, -1]
        totals = rows.factors[chosen].sum(axis=0)
        count = min(max(_JUDGED_ENTRIES // (len(totals) + 1), 50), int(np.count_nonzero(service < np.inf)))
        coming, going = np.divmod(np.argpartition(service.ravel(), count - 1)[:count], len(chosen) + 1)
        coming, going = np.append(none, coming), np.append(len(chosen), going)
        costs, misses = rows.judged(totals + rows.factors[coming] - rows.factors[np.append(chosen, none)[going]])
        costs += service[coming, going]
        for row, factors in hard.items():
            over = _totals_after(table, factors, chosen)[coming, going] - constraints.row_limits[row]
            costs, misses = (
                costs - row_prices[row] * over,
                misses + np.maximum(over, 0.0) / constraints.usual_terms[row],
            )
        penalty = penalty or 0.03 * abs(present) / len(chosen) or 1.0
        while (
            (best := _better(costs + penalty * misses)) == 0
            and misses.min() < misses[0] * (1 - 1e-9)
            and penalty < 1e250
        ):
            penalty *= 2
        if best == 0:
            break
        chosen = np.append(np.delete(chosen, going[best : best + 1][going[best] < len(chosen)]), coming[best])
        chosen = chosen[chosen < none]
    return np.sort(pool[chosen])


def priced_siting(location: Location, pool: Array, table: Array, opening: Array, prices: Array) -> Siting:
    """Adds the pool's `prices` on resources to its `table` and `opening` costs, in place."""
    constraints = location.constraints
    for uses, price, lower, upper in zip(
        constraints.uses, prices, constraints.lower[:, pool], constraints.upper[:, pool]
    ):
        table += price[:, None] * uses
        opening -= price * np.where(price > 0, np.minimum(upper, uses.sum()), lower)
    table[constraints.barred(pool)] = np.inf
    return Siting.from_table(table, opening, *location.counts)


def costs_after_moves(siting: Siting, chosen: Array, is_fixed: Array) -> Array:
    """A line for each newcomer and one for none; a column for each site that leaves and one for none."""
    costs = nearest_floors(siting, False, chosen, np.append(siting.all_sites, chosen[0]))
    costs[-1] = np.append(_without_each(siting, chosen), costs[-1, -1] - siting.opening[chosen[0]])
    costs[chosen], costs[:, np.flatnonzero(is_fixed[chosen])] = np.inf, np.inf
    costs[:-1, -1] += np.inf if len(chosen) >= siting.most else 0.0
    return costs


def with_more_room(location: Location, sites: Array, room: Array, rng: np.random.Generator) -> Array:
    """Swap in roomier sites, at the least cost for what each adds, until their shares of the whole load suffice."""
    pool = np.union1d(
        sites, np.lexsort((rng.random(len(room)), -room))[: max(POOL_PAIRS // location.n_clients, len(sites))]
    )
    siting = Siting.from_table(np.minimum(location.costs(pool), 1e290), location.opening[pool], len(sites), len(sites))
    chosen, is_fixed, room = np.searchsorted(pool, sites), np.isin(pool, location.constraints.fixed), room[pool]
    while room[chosen].sum() < _SPARE_ROOM:
        costs, gains = costs_after_moves(siting, chosen, is_fixed), room[:, None] - room[chosen]
        rates = np.divide(costs[:-1, :-1] - costs[-1, -1], gains, out=np.full(gains.shape, np.inf), where=gains > 1e-9)
        if rates.min() == np.inf:
            break
        coming, going = divmod(int(rates.argmin()), len(chosen))
        chosen[going] = coming
    return pool[chosen]


def _hard_rows(constraints: Constraints) -> list[int]:
    """The rows over pairs alone, if they are few."""
    others = np.append(constraints.unit_terms.row, constraints.variable_terms.row)
    rows = np.flatnonzero(constraints.is_over_pairs & (np.bincount(others, minlength=constraints.n_rows) == 0))
    return rows.tolist() if len(rows) <= _MOST_HARD_ROWS else []


def _totals_after(table: Array, factors: Array, chosen: Array) -> Array:
    """A row's total after each move, with every client at its cheapest site."""
    clients, none = np.arange(table.shape[1]), np.full((1, table.shape[1]), np.inf)
    table, factors = np.vstack([table, none]), np.vstack([factors, np.zeros_like(none)])
    slots = np.argsort(table[held := np.append(chosen, len(table) - 1)], axis=0)[:2]
    staying, moving = (np.where(table < table[site, clients], factors, factors[site, clients]) for site in held[slots])
    by_slot = (moving - staying) @ (slots[0][:, None] == np.arange(len(held)))
    by_slot[:, -1] = 0.0
    return staying.sum(axis=1)[:, None] + by_slot


def _without_each(siting: Siting, chosen: Array) -> Array:
    if len(chosen) <= siting.fewest:
        return np.full(len(chosen), np.inf)
    held = np.minimum(siting.costs(chosen), 1e290)
    first, second = np.partition(held, 1, axis=0)[:2]
    total = first.sum() + siting.opening[chosen].sum()
    return total + np.bincount(held.argmin(axis=0), second - first, len(chosen)) - siting.opening[chosen]


def _better(values: Array) -> int:
    """The least value's position, or 0 if the first is as good."""
    best = int(values.argmin())
    return best if values[best] < values[0] - 1e-9 * abs(values[0]) else 0
