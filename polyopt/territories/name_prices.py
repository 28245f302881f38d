"""A bound for named clusters over candidates, with every resource and the moves priced. `NamedPlan` calls it.

Each name opens the site that is worth the least to it. The ascent looks at a pool of sites per name, and a pass over
all sites then gives the bound and renews the pools. `proofs.NamePrices` has the formula.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import EPSILON, Array, blocks, summing_kernel
from polyopt.core.shapes import loosest_resources
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.engine.volume import Pace, Range, adapted, advance, blend
from polyopt.problem import Problem
from polyopt.proofs import NamePrices

_POOL = 12  # sites per name
_STEPS = 150  # between two passes


class _Data(NamedTuple):
    """A position holds the multipliers, the upper and lower bounds' prices by resource and name, and the move's."""

    current: Array
    move_cost: Array
    most_moves: float
    uses: Array
    lower: Array
    upper: Array


@summing_kernel
def _offers(data: _Data, position: Array, name: int, k: int, offers: Array) -> float:
    """What each point offers to a name's cluster. Returns what the cluster gets back for its bounds."""
    n, count, back = len(offers), len(data.uses), 0.0
    for point in range(n):
        has_moved = data.current[point] >= 0 and data.current[point] != name
        offers[point] = position[point] - has_moved * (data.move_cost[point] + position[-1])
    for resource in range(count):
        above, below = position[n + resource * k + name], position[n + (count + resource) * k + name]
        back += (above * data.upper[resource] if above else 0.0) - below * data.lower[resource]
        for point in range(n):
            offers[point] -= (above - below) * data.uses[resource, point]
    return back


@summing_kernel
def _values(costs: Array, offers: Array, values: Array) -> None:
    for site in range(len(costs)):
        row, total = costs[site], 0.0
        for point in range(len(offers)):
            total += row[point] - offers[point] if row[point] < offers[point] else 0.0
        values[site] = total


@summing_kernel
def _ascend(data: _Data, pool: tuple, dual: tuple, limits: Range, pace: Pace) -> float:
    (costs, opening), (best, direction, shares), (target, _, step, memory, iterations) = pool, dual, pace
    (k, width, n), count = costs.shape, len(data.uses)
    trial, slope, offers, values = best.copy(), np.empty(len(best)), np.empty(n), np.empty(width)
    best_bound, failures, chosen = -np.inf, 0, np.empty(k, np.int64)
    for iteration in range(iterations):
        bound, slope[:n], slope[-1] = trial[:n].sum() - trial[-1] * data.most_moves, 1.0, -data.most_moves
        for name in range(k):
            bound -= _offers(data, trial, name, k, offers)
            _values(costs[name], offers, values)
            chosen[name] = site = (values + opening[name]).argmin()
            bound += values[site] + opening[name, site]
            for resource in range(count):
                slope[n + resource * k + name] = -min(data.upper[resource], 1e9)
                slope[n + (count + resource) * k + name] = data.lower[resource]
            for point in range(n):
                if costs[name, site, point] < offers[point]:
                    slope[point] -= 1
                    slope[-1] += data.current[point] >= 0 and data.current[point] != name
                    for resource in range(count):
                        slope[n + resource * k + name] += data.uses[resource, point]
                        slope[n + (count + resource) * k + name] -= data.uses[resource, point]
        improved = bound > best_bound
        if improved:
            best_bound, best[:] = bound, trial
        weight, agreed, norm = blend(direction, slope, best, limits, memory)
        for name in range(k):
            shares[name] *= 1 - weight
            shares[name, chosen[name]] += weight
        if norm <= 1e-300 or best_bound >= target:
            break
        if iteration > 0:
            step, failures = adapted(step, failures, improved, agreed)
        advance(best, direction, limits, step * (target - best_bound) / norm, trial)
    return step


def bound_by_names(
    problem: Problem, siting: Siting, state: SearchState, descend: Callable[[Array, Array, Clock], None], share: float
) -> None:
    """Raise the bound of `state`, which has an answer, within a share of the time. Promising sites go to `descend`."""
    named, sites, n, m = problem.shapes.named, state.answer.sites, problem.n_points, problem.n_sites
    if named is None or problem.shapes.most_left_out:
        return
    uses, lower, upper = loosest_resources(problem.shapes)
    units, k = uses.mean(axis=1) + (uses.sum(axis=1) == 0), len(sites)
    data = _Data(
        named.current, named.cost, float(min(named.most, n)), uses / units[:, None], lower / units, upper / units
    )
    first, second = np.partition(
        np.vstack([siting.costs(sites) + named.cost * named.moved(np.arange(k)[:, None]), np.full(n, np.inf)]),
        1,
        axis=0,
    )[:2]
    usual = state.cost / n
    position = np.append(first + 0.3 * np.minimum(second - first, 2 * first + usual), np.zeros(2 * len(uses) * k + 1))
    scales = np.concatenate([position[:n] / usual + 0.3, np.full(2 * len(uses) * k, k / n), [3 / n]])
    caps = np.concatenate(
        [
            np.full(n, np.inf),
            np.repeat(np.where(upper < np.inf, np.inf, 0), k),
            np.repeat(np.where(lower > 0, np.inf, 0), k),
            [np.inf if named.most < n else 0],
        ]
    )
    limits = Range(scales * (caps > 0), np.append(np.full(n, -np.inf), np.zeros(len(caps) - n)), caps)
    clock, width = state.clock.within(share * state.clock.remaining), min(_POOL, m)
    pool, shares, direction = np.tile(sites[:, None], width), np.zeros((k, width)), np.zeros(len(caps))
    step, memory, bounds = 0.05, 0.2, [-np.inf] * 12
    while not (clock.expired or state.closed):
        values, offers = np.empty((k, m)), np.empty((k, n))
        back = np.array([_offers(data, position, name, k, offers[name]) for name in range(k)])
        for part in blocks(m, n, 1 << 17):
            costs = siting.costs(siting.all_sites[part])
            for name in range(k):
                _values(costs, offers[name], values[name, part])
        terms = np.concatenate(
            [position[:n], (values := values + siting.opening).min(axis=1), -back, [-position[-1] * data.most_moves]]
        )
        size = np.abs(terms).sum() + np.abs(offers).sum() + k * np.abs(position[:n]).sum()
        prices = np.subtract(*position[n:-1].reshape(2, -1, k)) / units[:, None]
        bounds.append(terms.sum() - 8 * (n + 16) * EPSILON * size)
        state.raise_bound(bounds[-1], NamePrices(position[:n].copy(), prices, float(position[-1])))
        if max(bounds[-10:]) - max(bounds[:-10]) < 0.01 * (state.cost - state.bound):
            return
        if len(bounds) - 12 in (8, 16, 32, 64, 128):
            descend(pool[np.arange(k), shares.argmax(axis=1)], state.answer.labels, clock.within(clock.remaining / 4))
        for name in range(k):  # the least used sites make room for the best
            new = np.setdiff1d(np.argsort(values[name])[: 1 + width // 4], pool[name], assume_unique=True)
            leaving = np.argsort(shares[name], kind="stable")[: len(new)]
            pool[name, leaving], shares[name, leaving] = new, 0.0
        tables = siting.costs(pool.ravel()).reshape(k, width, n), siting.opening[pool]
        step = _ascend(
            data,
            tables,
            (position, direction, shares),
            limits,
            Pace(state.cost, state.cost, max(step, 0.003), memory, _STEPS),
        )
        memory = max(0.9 * memory, 0.01)
