"""Under a covering objective every assignment within the radius costs the same, so this picks the natural one."""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.problem import Problem


def nearest_labels(problem: Problem, sites: Array) -> Array:
    """−1 where no site is within the radius."""
    labels, least, _ = problem.distances.two_nearest(sites)
    if problem.own_candidates:
        labels[sites] = np.arange(len(sites))
    return np.where(least < np.inf, labels, -1)


def nearer(problem: Problem, labels: Array, sites: Array, values: Array | None) -> Array:
    """Labels that follow the rules and cost no more, with as many points at nearer sites as single moves allow."""
    cost = problem.total_cost(labels, sites, values)

    def will_do(trial: Array) -> bool:
        is_broken = evaluation.violations(problem, trial, sites, values=values)
        return not is_broken and problem.total_cost(trial, sites, values) <= cost

    if will_do(nearest := nearest_labels(problem, sites)):
        return nearest
    shapes, moved = problem.shapes, labels.copy()
    resources, is_free = (shapes.sizes, *shapes.loads), np.ones(problem.n_points, np.bool_)
    is_free[
        np.concatenate([shapes.together.ravel(), shapes.apart.ravel(), sites[: len(sites) * problem.own_candidates]])
    ] = False
    totals = [each.totals(labels, len(sites)) for each in resources]
    points = np.flatnonzero(is_free & (nearest != labels))
    away = problem.distances.block(sites, points).T
    while True:
        before = moved.copy()
        for point, distances in zip(points.tolist(), away):
            old = moved[point]
            fits = distances < (distances[old] if old >= 0 else np.inf)
            for each, total in zip(resources, totals):
                fits &= total + each.amounts[point] <= each.most[sites]
                fits &= old < 0 or total[old] - each.amounts[point] >= each.least[sites[old]]
            if fits.any():
                moved[point] = new = np.where(fits, distances, np.inf).argmin()
                for each, total in zip(resources, totals):
                    total[new] += each.amounts[point]
                    total[old] -= each.amounts[point] * (old >= 0)
        if np.array_equal(before, moved):
            return moved if will_do(moved) else labels
