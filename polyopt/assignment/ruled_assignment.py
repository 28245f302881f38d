"""Assigning points to given centres under loads, sizes, pairs and outliers. That is NP-hard, so this is a heuristic.

Prices on load and size first bring all clusters near their bounds. Moves and exchanges then repair the rest,
with a penalty that doubles wherever a rule stays broken. Points that must stay together move as one unit,
and the outliers form one more cluster, which costs nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel
from polyopt.core.plain_rules import LOAD_TOLERANCE, Rules

_EXCHANGE_LIMIT = 2_500  # units, up to which all pairs are tried


class _Task(NamedTuple):
    """`uses[u]` is a unit's size and load, and `bounds[c]` a cluster's least and most of each."""

    costs: Array
    uses: Array
    bounds: Array
    rival_starts: Array
    rivals: Array
    n_real: int


class RuledAssigner:
    """It keeps its prices from call to call, which suits centres that move a little."""

    def __init__(self, rules: Rules, size_bounds: tuple[Array, Array], clock: Clock) -> None:
        self._rules, self._size_bounds, self._clock = rules, size_bounds, clock
        groups, self._load_unit = rules.groups, rules.demand.mean() or 1.0
        self._members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        self._uses = np.column_stack([np.bincount(groups), np.bincount(groups, rules.demand) / self._load_unit])
        ends = groups[np.concatenate([rules.apart, rules.apart[:, ::-1]])]
        self._rivals = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self._uses),) * 2)
        self._prices = np.empty((0, 2))

    def assign(self, costs: Array, units: Array, pinned: Array | None = None, warm: bool = False) -> Array | None:
        """Labels for clusters-by-points `costs`, whose bounds are those of `units`; None if none were found.

        Point `pinned[c]` must be in cluster c.
        """
        rules, k, has_bin = self._rules, len(units), int(self._rules.outliers > 0)
        table = np.zeros((len(self._uses), k + has_bin))
        table[:, :k] = self._members @ costs.T if len(rules.together) else costs.T
        table[self._rivals.diagonal() > 0, :k] = np.inf
        for cluster, unit in enumerate(() if pinned is None else rules.groups[pinned]):
            table[unit, np.arange(k + has_bin) != cluster] = np.inf
        if (least := table.min(axis=1)).max() == np.inf:
            return None
        slack = 1 + LOAD_TOLERANCE / 2
        loads = rules.load_min[units] / slack / self._load_unit, rules.load_max[units] * slack / self._load_unit
        bounds = np.stack(
            [np.column_stack([side[units] for side in self._size_bounds]), np.column_stack(loads)], axis=1
        )
        bounds = np.concatenate([bounds, np.array([[[0, rules.outliers], [0, np.inf]]])[:has_bin]])
        task = _Task(
            table, self._uses, bounds, self._rivals.indptr.astype(np.int64), self._rivals.indices.astype(np.int64), k
        )
        served = table[:, :k].min(axis=1)
        usual = float(served[served < np.inf].sum()) / len(least) or float(table[table < np.inf].max()) or 1.0
        if not warm or len(self._prices) != len(bounds):
            self._prices = np.zeros((len(bounds), 2))
        labels, steps = np.zeros(len(table), np.int64), np.full_like(self._prices, 0.1 * usual)
        for _ in range(8 if len(table) > 300 else 1):
            if _adjust_prices(task, self._prices, steps, labels, 15) or self._clock.expired:
                break
        penalties = np.full(len(bounds), 0.3 * usual + np.ptp(self._prices, axis=0).sum())
        for round_ in range(150):
            broken = _repair(
                task, labels, penalties, len(table) <= _EXCHANGE_LIMIT and (round_ > 5 or len(table) < 300)
            )
            if not broken.any():
                _repair(task, labels, np.full(len(bounds), 1e100 * usual), len(table) <= _EXCHANGE_LIMIT)
                return np.where(labels < k, labels, -1)[rules.groups]
            if self._clock.expired and round_ > 30:
                break
            penalties[broken] *= 2
        return None


@kernel
def _miss(bounds: Array, cluster: int, size: float, load: float) -> float:
    by_size = max(bounds[cluster, 0, 0] - size, size - bounds[cluster, 0, 1], 0.0)
    by_load = max(bounds[cluster, 1, 0] - load, load - bounds[cluster, 1, 1], 0.0)
    return by_size + by_load + (0.01 if by_load > 0 else 0.0)  # so that the last sliver is worth removing


@kernel
def _adjust_prices(task: _Task, prices: Array, steps: Array, labels: Array, rounds: int) -> bool:
    """Move each price against its cluster's miss, by steps that grow until they overshoot. True once all fit."""
    costs, uses, bounds = task.costs, task.uses, task.bounds
    used, by_size, by_load = np.empty((len(bounds), 2)), np.empty(len(bounds)), np.empty(len(bounds))
    for _ in range(rounds):
        for cluster in range(len(bounds)):
            used[cluster, 0], used[cluster, 1] = 0.0, 0.0
            by_size[cluster], by_load[cluster] = prices[cluster, 0], prices[cluster, 1]
        for unit in range(len(costs)):
            chosen, size, load, n_better = labels[unit], uses[unit, 0], uses[unit, 1], 0
            best = costs[unit, chosen] + size * by_size[chosen] + load * by_load[chosen]
            for cluster in range(len(bounds)):  # counting vectorises, and most units stay where they are
                n_better += costs[unit, cluster] + size * by_size[cluster] + load * by_load[cluster] < best
            for cluster in range(len(bounds) if n_better else 0):
                value = costs[unit, cluster] + size * by_size[cluster] + load * by_load[cluster]
                if value < best:
                    best, chosen = value, cluster
            labels[unit], used[chosen, 0], used[chosen, 1] = chosen, used[chosen, 0] + size, used[chosen, 1] + load
        settled = True
        for cluster in range(len(bounds)):
            for kind in range(2):
                price, low, high = prices[cluster, kind], bounds[cluster, kind, 0], bounds[cluster, kind, 1]
                # A cluster with a price should sit just inside that bound.
                margin = min(1.0, (high - low) / 4)
                sign = int(used[cluster, kind] > high) - int(used[cluster, kind] < low)
                if sign == 0:
                    sign = int(price < 0 and used[cluster, kind] > low + 3 * margin) - int(
                        price > 0 and used[cluster, kind] < high - 3 * margin
                    )
                if sign != 0:
                    settled = False
                    steps[cluster, kind] *= 1.2 if sign * steps[cluster, kind] > 0 else -0.6
                    moved = price + steps[cluster, kind]
                    prices[cluster, kind] = 0.0 if moved * price < 0 else moved
        if settled:
            return True
    return False


@kernel
def _conflicts(task: _Task, labels: Array, unit: int, cluster: int, ignored: int) -> int:
    count = 0
    for entry in range(task.rival_starts[unit], task.rival_starts[unit + 1] if cluster < task.n_real else 0):
        count += labels[task.rivals[entry]] == cluster and task.rivals[entry] != ignored
    return count


@kernel
def _repair(task: _Task, labels: Array, penalties: Array, exchanging: bool) -> Array:
    """Descend on cost plus penalties. Returns which clusters still break a rule."""
    costs, uses, bounds = task.costs, task.uses, task.bounds
    k, n_units, has_rivals = len(bounds), len(costs), len(task.rivals) > 0
    sizes, loads, misses = np.zeros(k), np.zeros(k), np.empty(k)
    for unit in range(n_units):
        sizes[labels[unit]] += uses[unit, 0]
        loads[labels[unit]] += uses[unit, 1]
    for cluster in range(k):
        misses[cluster] = _miss(bounds, cluster, sizes[cluster], loads[cluster])
    for _ in range(12):
        moved = 0
        for unit in range(n_units):
            home, best, target, partner = labels[unit], 0.0, -1, -1
            clashes = _conflicts(task, labels, unit, home, -1) if has_rivals else 0
            limit, n_hopeful = costs[unit, home] + penalties[home] * (misses[home] + clashes), 0
            for away in range(k):
                n_hopeful += (costs[unit, away] - penalties[away] * misses[away] < limit) & (away != home)
            if not (n_hopeful or exchanging):
                continue
            # Options below k are moves to that cluster, and the others are exchanges with a later unit.
            for option in range(k + (n_units - unit - 1 if exchanging else 0)):
                other = option - k + unit + 1 if option >= k else -1
                away = labels[other] if other >= 0 else option
                change = costs[unit, away] - costs[unit, home]
                if other >= 0:
                    change += costs[other, home] - costs[other, away]
                hope = penalties[home] * (misses[home] + clashes) + penalties[away] * misses[away]
                if away == home or not change - hope < best - 1e-12 * costs[unit, home]:
                    continue
                size = uses[unit, 0] - (uses[other, 0] if other >= 0 else 0.0)
                load = uses[unit, 1] - (uses[other, 1] if other >= 0 else 0.0)
                at_home = _miss(bounds, home, sizes[home] - size, loads[home] - load) - misses[home] - clashes
                at_away = _miss(bounds, away, sizes[away] + size, loads[away] + load) - misses[away]
                if has_rivals:
                    at_away += _conflicts(task, labels, unit, away, other)
                    if other >= 0:
                        at_home += _conflicts(task, labels, other, home, unit)
                        at_away -= _conflicts(task, labels, other, away, -1)
                change += penalties[home] * at_home + penalties[away] * at_away
                if change < best - 1e-12 * costs[unit, home]:
                    best, target, partner = change, away, other
            for mover, source, sink in ((unit, home, target), (partner, target, home)):
                if mover >= 0 and target >= 0:
                    labels[mover], moved = sink, moved + 1
                    for cluster, sign in ((source, -1), (sink, 1)):
                        sizes[cluster] += sign * uses[mover, 0]
                        loads[cluster] = max(loads[cluster] + sign * uses[mover, 1], 0.0)
                        misses[cluster] = _miss(bounds, cluster, sizes[cluster], loads[cluster])
        if moved == 0:
            break
    broken = misses > 0
    for unit in range(n_units if has_rivals else 0):
        broken[labels[unit]] |= _conflicts(task, labels, unit, labels[unit], -1) > 0
    return broken
