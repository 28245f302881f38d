"""Multipliers for the bound under rules, by the volume algorithm on a pool of centres. `tree` runs it at each node.

Each centre of the pool may be chosen twice, which smooths the dual and still evens out the clusters' values. Nothing
here needs to be a valid bound.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, summing_kernel
from polyopt.core.cluster_prices import best_fractions, improve_prices
from polyopt.engine import volume
from polyopt.engine.choice import OPEN, Choice, choose
from polyopt.means.ruled import pricing
from polyopt.means.ruled.bound import RuledBound
from polyopt.means.ruled.start import valleys

_STEPS = 40
_PACKING_TOLERANCE = 1e-4
_VALLEY_WEIGHT = 5.0  # of a valley's coordinate, against what its clients' own steps would do together
_REACH = 0.5  # of a client's unit; one that is this near to joining a cluster is on its short list


class Pool(NamedTuple):
    """Centres with their kinds, their resources' prices, and their averaged shares."""

    centres: Array
    kinds: Array
    prices: Array
    shares: Array

    def at(self, rows: Array) -> "Pool":
        return Pool(*(array[rows] for array in self))


class _Market(NamedTuple):
    """The pool's costs by centre and client, the clients' uses and reaches, and the kinds' bounds."""

    costs: Array
    uses: Array
    reaches: Array
    bounds: Array
    choice: Choice


@summing_kernel
def _value(rules: pricing.Rules, market: _Market, values: Array, prices: Array, taken: Array) -> float:
    """One centre's best set. Without rivals it is sought among the near clients, unless its prices then draw others."""
    n, uses, listed, charged = len(values), market.uses, np.empty(len(values) + 1, np.int64), np.empty(len(values))
    some, packed, value, has_rivals = np.empty(n), np.empty(n, np.bool_), np.inf, len(rules.graph.rival) > 0
    pricing.charge(values, uses, rules.bounds, prices, 0, charged)
    for is_short in (True, False):
        count, drawn = 0, 0
        for client in range(n):
            listed[count] = client
            count += charged[client] < market.reaches[client] or not is_short or has_rivals
        for at in range(count):
            some[at] = values[listed[at]]
            for resource in range(len(uses)):
                rules.uses[resource, at] = uses[resource, listed[at]]
        taken[:] = 0.0
        if len(uses) > 1 and not has_rivals:  # whole clients would miss the bounds, and so bias the slope
            parts = best_fractions(some[:count], rules.uses, rules.bounds, prices)
            value = pricing.best_set(rules, some[:count], prices, 0.0, packed)[1]
            if is_short and not len(parts):
                continue
            for at in range(len(parts)):
                taken[listed[at]] = parts[at]
        else:
            improve_prices(some[:count], rules.uses, rules.bounds, prices, rules.reals)
            value = pricing.best_set(rules, some[:count], prices, _PACKING_TOLERANCE, packed)[1]
            for at in range(count):
                taken[listed[at]] = packed[at]
        pricing.charge(values, uses, rules.bounds, prices, 0, charged)
        for client in range(n):
            drawn += charged[client] < 0
        for at in range(count):
            drawn -= charged[listed[at]] < 0
        if count == n or (value < np.inf and not drawn):
            break
    return min(value, 1e300)


@summing_kernel
def _choose(rules: pricing.Rules, market: _Market, offers: Array, pool: Pool, chosen: Array, served: Array) -> float:
    """The best clusters, and what each kind serves.

    A centre is valued only once its quick bound would have it chosen.
    """
    (size, n), choice = market.costs.shape, market.choice
    floors, is_exact, decided = np.empty(2 * size), np.zeros(size, np.bool_), choice.status.copy()
    values, taken, limits = np.empty(n), np.empty((size, n), np.float32), np.empty((len(choice.most), 2))
    for centre, kind in enumerate(pool.kinds):
        floor = pricing.charge(market.costs[centre], market.uses, market.bounds[kind], pool.prices[centre], 0, values)
        for client in range(n):
            floor += min(values[client] - offers[kind, client], 0.0)
        floors[centre] = floors[size + centre] = floor
    total, is_settled, scratch = 0.0, False, np.empty(2 * size + 1)
    while not is_settled:
        if not choose(choice, floors, decided, limits, scratch):
            return np.inf
        is_settled = True
        for centre, kind in enumerate(pool.kinds):
            chosen[centre] = (decided[centre] == OPEN) + (decided[size + centre] == OPEN)
            if chosen[centre] and not is_exact[centre]:
                for client in range(n):
                    values[client] = market.costs[centre, client] - offers[kind, client]
                for resource in range(len(market.uses)):
                    rules.bounds[0, resource], rules.bounds[1, resource] = market.bounds[kind, :, resource]
                floors[centre] = floors[size + centre] = _value(
                    rules, market, values, pool.prices[centre], taken[centre]
                )
                is_exact[centre], is_settled = True, False
    for centre, kind in enumerate(pool.kinds):
        if chosen[centre]:
            total += chosen[centre] * floors[centre]
            for client in range(n):
                served[kind, client] += chosen[centre] * taken[centre, client]
    return total


class PoolAscent:
    """A position holds the clients' own multipliers, the rows' prices, and a coordinate for each valley."""

    def __init__(self, bound: RuledBound, scales: Array) -> None:
        self._bound, self._valleys, constraints, n = bound, valleys(bound), bound.ruled.constraints, bound.points.n
        self.step, self.memory, self._scales = 0.05, 0.2, scales
        strides = np.sqrt(scales) * (scales.sum() / np.sqrt(scales).sum())
        sizes = np.bincount(constraints.pair_terms.row, None, constraints.n_rows).clip(1, n)
        by_row = strides.mean() / (constraints.usual_terms**2 * sizes)
        by_valley = _VALLEY_WEIGHT * strides.mean() / np.maximum(np.square(self._valleys).sum(axis=1), 1e-300)
        floors = np.concatenate([np.full(n, -np.inf), np.zeros(len(by_row)), np.full(len(by_valley), -np.inf)])
        self._range = volume.Range(np.concatenate([strides, by_row, by_valley]), floors, np.full(len(floors), np.inf))
        self.direction, first = np.zeros(len(floors)), bound.rules[0]
        self._rules = first._replace(uses=first.uses.copy(), bounds=first.bounds.copy())  # to be overwritten

    def split(self, position: Array) -> tuple[Array, Array]:
        """The multipliers and the rows' prices."""
        n, first = self._bound.points.n, len(position) - len(self._valleys)
        return position[:n] + position[first:] @ self._valleys, position[n:first]

    def ascend(self, position: Array, pool: Pool, choice: Choice, holds_rows: bool) -> float:
        """Improve `position` and the pool's averages in place. Returns the best value."""
        bound, state, best, failures, trial = self._bound, self._bound.state, -np.inf, 0, position.copy()
        bounds, chosen = np.array([rules.bounds for rules in bound.rules]), np.empty(len(pool.kinds))
        market = _Market(bound.points.costs(pool.centres), bound.rules[0].uses, _REACH * self._scales, bounds, choice)
        for iteration in range(_STEPS):
            value, slope = self._evaluate(trial, market, pool, chosen, holds_rows)
            if value > 1e299:
                return np.inf
            if improved := value > best:
                best, position[:] = value, trial
            weight, agreed, length = volume.blend(self.direction, slope, position, self._range, self.memory)
            pool.shares[:] += weight * (chosen - pool.shares)
            if length <= 1e-300 or state.clock.expired or best > state.cost * 1.01:
                break
            if iteration:
                self.step, failures = volume.adapted(self.step, failures, improved, agreed)
            hope = max(state.cost - best, 0.0) + 0.2 * (state.cost - state.bound) + 1e-5 * state.cost
            volume.advance(position, self.direction, self._range, self.step * hope / length, trial)
        self.step = max(self.step, 0.002)
        return best

    def _evaluate(
        self, trial: Array, market: _Market, pool: Pool, chosen: Array, holds_rows: bool
    ) -> tuple[float, Array]:
        bound, constraints, (multipliers, row_prices) = self._bound, self._bound.ruled.constraints, self.split(trial)
        if constraints.n_rows and not holds_rows:
            bound.price_rows(row_prices)
        counted, served, by_rows = (
            bound.counted(multipliers),
            np.zeros(bound.extras.shape),
            np.zeros(constraints.n_rows),
        )
        value = multipliers @ counted + bound.leaving @ (1 - counted) + bound.constant
        value += _choose(self._rules, market, multipliers - bound.extras, pool, chosen, served)
        if constraints.n_rows and not holds_rows:
            by_cluster = np.zeros(bound.ruled.extras.shape)
            by_cluster[bound.firsts], by_cluster[-1] = served, 1 - counted
            by_rows = constraints.pair_terms.totals(len(by_rows), by_cluster.ravel()) - constraints.row_limits
            by_rows += constraints.unit_terms.totals(len(by_rows))
        slope = counted - served.sum(axis=0)
        return value, np.concatenate([slope, by_rows, self._valleys @ slope])
