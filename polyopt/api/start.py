"""Clusterings that users bring: their labels as numbers, and `solve(start=)`, which repairs them for the rules."""

from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation, frames
from polyopt.core.layouts import names_by_overlap
from polyopt.core.territories import numbered
from polyopt.engine.plan import Plan
from polyopt.problem import Problem
from polyopt.result import Result


def start_from(plan: Plan, start: Any) -> None:
    """Offer a `Result` or labels if they follow the rules, and otherwise the answer that a repair reaches."""
    problem = plan.problem
    if isinstance(start, Result):
        given = start.labels[frames.order_of(start.index, "start", problem.index)]
    else:
        given = frames.aligned(start, "start", problem.index)
    groups, names = number_groups(given, problem.n_points)
    groups = groups if isinstance(start, Result) else in_todays_order(problem, groups, names)[0]
    count = problem.k or min(groups.max() + 1, problem.n_sites)
    labels, sites = plan.best_centres(_with_count(groups, count, plan.rng))
    if not _offer_if_feasible(plan, labels, sites) or len(problem.shapes.variables):
        plan.repair(labels, sites)
    # Sites that serve nobody, and the best sites of soft clusters, do not follow from the labels.
    earlier = start.center_indices if isinstance(start, Result) and sites is not None else None
    if earlier is not None and earlier.max() < problem.n_sites:
        _offer_if_feasible(plan, np.asarray(given), earlier)


def _offer_if_feasible(plan: Plan, labels: Array, sites: Array | None) -> bool:
    is_feasible = not evaluation.violations(plan.problem, labels, sites) and plan.cost(labels, sites) < np.inf
    if is_feasible:
        plan.offer(labels, sites)
    return is_feasible


def _with_count(groups: Array, count: int, rng: np.random.Generator) -> Array:
    """The points of the smallest groups are set free, or single points found new groups, until there are `count`."""
    sizes = np.bincount(groups[groups >= 0])
    numbers = np.full(len(sizes) + 1, -1)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:count])
    numbers[kept] = np.arange(len(kept))
    groups = numbers[groups]
    spare = np.setdiff1d(np.arange(len(groups)), np.unique(groups, return_index=True)[1][-len(kept) :])
    groups[rng.choice(spare, count - len(kept), replace=False)] = np.arange(len(kept), count)
    return groups


def number_groups(labels: Any, n_points: int) -> tuple[Array, list[str]]:
    """Labels of any kind as numbers from 0, with −1 kept; and the label behind each number."""
    numbers, names = numbered(labels, "labels", n_points)
    return numbers, [str(name) for name in names]


def in_todays_order(problem: Problem, groups: Array, names: list[str]) -> tuple[Array, list[str]]:
    """Groups that do not have today's names get those that move the fewest points."""
    if len(names) != len(problem.names) or names == [str(name) for name in problem.names]:
        return groups, names
    places = names_by_overlap(groups, problem.today, len(names))
    return np.append(places, -1)[groups], [names[at] for at in np.argsort(places)]
