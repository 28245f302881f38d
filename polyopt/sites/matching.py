"""The best sites for groups that are already given, by matching each group to one of its few cheapest sites.

`audit` costs a user's labels with it, and the alternating k-medoids search recentres with it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from polyopt._runtime.kernels import Array, blocks
from polyopt.core.evaluation import groups_of
from polyopt.core.objectives import OverSites
from polyopt.core.siting import Siting
from polyopt.problem import Problem


def best_sites_for_groups(
    problem: Problem, siting: Siting, labels: Array, should_stop: Callable[[], bool] = bool
) -> Array:
    """A distinct site per group, and idle ones up to k, at least cost and within the rules if possible.

    Once told to stop, it chooses among the sites that it has read.
    """
    cheapest = partial(_cheapest, problem, siting, should_stop)
    objective = problem.criterion
    assert isinstance(objective, OverSites)
    bottleneck, shapes, fixed = objective.is_largest, problem.shapes, problem.shapes.fixed
    # On a metric, most sites can go unread.
    triangle = not bottleneck and objective.power is not None and problem.distances.triangle_slack == 0
    required = fixed
    if len(fixed) and problem.k is None:  # fixed sites are paid for anyway, and may stay idle
        siting = replace(siting, opening=np.where(np.isin(siting.all_sites, fixed), 0.0, siting.opening))
        required = fixed[np.any([each.least[fixed] > 0 for each in (shapes.sizes, *shapes.loads)], axis=0)]
    groups = groups_of(labels, int(labels.max()) + 1)
    if not siting.own:
        groups += [np.empty(0, np.int64)] * (siting.fewest - len(groups))
    choices = []
    for rows in groups:
        pool = rows if siting.own else siting.all_sites
        fitting = pool
        for resource in shapes.resources:
            fitting = fitting[resource.misses(resource.amounts[rows].sum(), fitting) == 0]
        needed = 1 if siting.own else len(groups)  # the other groups can take no more than these
        for_sizes = cheapest(rows, fitting, needed, triangle)
        if (forced := np.intersect1d(fitting, required)).size:
            by_force = cheapest(rows, forced, len(forced), False)
            for_sizes = np.append(for_sizes[0], by_force[0]), np.append(for_sizes[1], by_force[1])
        if len(fitting) < len(pool) and (for_sizes[1] < np.inf).sum() < needed:
            choices.append((for_sizes, cheapest(rows, pool, needed, triangle)))
        else:
            choices.append((for_sizes, for_sizes))
    sites = np.unique(np.concatenate([pool for both in choices for pool, _ in both]))
    costs, allowed = np.full((len(groups), len(sites)), np.inf), np.zeros((len(groups), len(sites)), np.bool_)
    for group, ((fitting, fitting_costs), (pool, pool_costs)) in enumerate(choices):
        costs[group, np.searchsorted(sites, pool)] = pool_costs
        costs[group, np.searchsorted(sites, fitting)] = fitting_costs
        allowed[group, np.searchsorted(sites, fitting)] = True
    within_rules, wanted = np.where(allowed, costs, np.inf), np.isin(sites, required)
    for table, columns in ((within_rules, wanted), (within_rules, None), (costs, None)):
        if (chosen := _match(table, bottleneck, columns)) is not None:
            idle = np.setdiff1d(fixed, sites[chosen]) if problem.k is None and not siting.own else sites[:0]
            return np.append(sites[chosen], idle)
    if siting.own or len(groups) > len(sites):
        return np.array([both[0][0][0] if len(both[0][0]) else both[1][0][0] for both in choices])
    return sites[_match(1.0 * np.isinf(costs), bottleneck=False)]


def _cheapest(
    problem: Problem,
    siting: Siting,
    should_stop: Callable[[], bool],
    rows: Array,
    pool: Array,
    count: int,
    triangle: bool,
) -> tuple[Array, Array]:
    """The `count` sites of `pool` that serve `rows` most cheaply, and what they cost."""
    totals, floors = np.full(len(pool), np.inf), np.zeros(len(pool))
    unread = np.ones(len(pool), np.bool_)
    objective = problem.criterion
    assert isinstance(objective, OverSites)
    squared = objective.power == 2
    weight = len(rows) if problem.weights is None else problem.weights[rows].sum()
    step = blocks(len(pool), len(rows), 1 << 19)[0].stop if len(pool) else 1
    while unread.any() and not (len(pool) - unread.sum() >= count and should_stop()):
        some = np.flatnonzero(unread)
        some = some[np.argpartition(floors[some], min(step, len(some)) - 1)[:step]]
        block = siting.costs(pool[some], rows)
        service = block.max(axis=1, initial=0.0) if objective.is_largest else block.sum(axis=1)
        totals[some], unread[some] = service + siting.opening[pool[some]], False
        if triangle and unread.any():
            # The p-norm of a site's distances changes by at most the distance that the site moves.
            rest = np.flatnonzero(unread)
            moved = problem.distances.between_sites(pool[some[:8]], pool[rest])
            norms = np.sqrt(service[:8, None]) if squared else service[:8, None]
            least = np.maximum(norms - moved * (np.sqrt(weight) if squared else weight), 0).max(axis=0)
            floors[rest] = np.maximum(floors[rest], least ** (1 + squared) * (1 - 1e-9) + siting.opening[pool[rest]])
            unread &= floors < np.partition(totals, min(count, len(pool)) - 1)[min(count, len(pool)) - 1]
    best = np.argsort(totals, kind="stable")[:count]
    return pool[best], totals[best]


def _match(costs: Array, bottleneck: bool, required: Array | None = None) -> Array | None:
    """A distinct column per row with the least sum, or the least maximum; None if inf cannot be avoided,
    or a `required` column cannot be used.
    """
    from scipy.optimize import linear_sum_assignment

    def cheapest_within(limit: float) -> Array | None:
        table = np.where(costs <= limit, costs, np.inf)
        if required is not None and required.any():  # spare rows take up the other columns
            table = np.vstack([table, np.tile(np.where(required, np.inf, 0.0), (table.shape[1] - len(table), 1))])
        try:
            return linear_sum_assignment(table)[1][: len(costs)]
        except ValueError:
            return None

    if costs.shape[0] > costs.shape[1]:
        return None
    limits = np.unique(costs[costs < np.inf]) if bottleneck else np.array([np.inf])
    low, high = 0, len(limits) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cheapest_within(limits[middle]) is None else (low, middle)
    return cheapest_within(limits[low]) if len(limits) else None
