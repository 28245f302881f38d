"""Clusterings that users bring: their labels as numbers, and `solve(start=)`, which repairs them for the rules."""

from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation, frames
from polyopt.engine.plan import Plan
from polyopt.errors import InputError
from polyopt.result import Result


def start_from(plan: Plan, start: Any) -> None:
    """Offer a `Result` or labels if they follow the rules, and otherwise the answer that a repair reaches."""
    problem, given = plan.problem, start
    if isinstance(start, Result):
        given = start.labels if start.index is None else start.to_series()
    given = frames.aligned(given, "start", problem.index)
    groups = number_groups(given, problem.n_points)[0]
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
    try:
        values = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        distinct = dict.fromkeys(values)
    except TypeError as error:
        raise InputError(f"labels must be a flat sequence with one label per point ({error}).") from error
    if len(values) != n_points:
        raise InputError(f"There are {len(values)} labels for {n_points} points. Give one label per point.")
    for value in distinct:
        if value is None or str(value) in ("nan", "<NA>", "NaT"):
            raise InputError(f"The label in row {values.index(value)} is missing. Give it one, or −1 for no cluster.")
    named = [value for value in distinct if value not in (-1, "-1")]
    if not named:
        raise InputError("All labels are −1, so there is no cluster. Give at least one point a label.")
    named.sort(key=lambda value: (0, value) if isinstance(value, int | float | np.number) else (1, str(value)))
    numbers = {value: number for number, value in enumerate(named)}
    return np.array([numbers.get(value, -1) for value in values]), [str(value) for value in named]
