"""That no clustering follows the rules, shown without a record by trying every placement of the points.

Of the rows it knows only the fixed sites and how many points may be left out. Ignoring the others only adds placements.
"""

import itertools
import math

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.problem import Problem

_STEP_LIMIT = 300_000


def has_no_placement(problem: Problem) -> bool:
    """True only if the search ends without one. It gives up after a few seconds' worth of steps."""
    search, fewest = _Search(problem), max(len(problem.shapes.fixed), 1)
    return all(
        _fails_with(problem, k, search) for k in ([problem.k] if problem.k else range(fewest, problem.n_sites + 1))
    )


def _fails_with(problem: Problem, k: int, search: "_Search") -> bool:
    shapes = problem.shapes
    resources = shapes.sizes, *shapes.loads
    # A little wider than an answer is held to, since the amounts are added in another order here.
    lower = np.column_stack([each.least * (1 - 1.001 * each.allowance) for each in resources])
    upper = np.column_stack([each.most * (1 + 1.001 * each.allowance) for each in resources])
    anywhere = np.ones((problem.n_points, k + 1), np.bool_)
    if not problem.criterion.has_sites:
        return search.fails(lower, upper, anywhere)
    if search.fails(np.tile(lower.min(axis=0), (k, 1)), np.tile(upper.max(axis=0), (k, 1)), anywhere):
        return True
    free, left = np.setdiff1d(np.arange(problem.n_sites), shapes.fixed), k - len(shapes.fixed)
    if math.comb(len(free), left) > _STEP_LIMIT:
        return False
    for chosen in itertools.combinations(free, left):
        sites = np.array([*shapes.fixed, *chosen])
        reaches = np.column_stack([np.isfinite(problem.distances.block(sites).T), anywhere[:, k]])
        if problem.own_candidates:
            reaches[sites] = np.eye(k, k + 1)
        if not search.fails(lower[sites], upper[sites], reaches):
            return False
    return True


class _Search:
    """Points that stay together move as a group. The hardest groups go first."""

    def __init__(self, problem: Problem) -> None:
        shapes, self._steps = problem.shapes, 0
        self._groups, self._outliers = shapes.groups, shapes.most_left_out
        self._uses = np.column_stack(
            [np.bincount(shapes.groups, each.amounts) for each in (shapes.sizes, *shapes.loads)]
        )
        self._rivals: list[list[int]] = [[] for _ in self._uses]
        for first, second in shapes.groups[shapes.apart].tolist():
            self._rivals[first].append(second)
            self._rivals[second].append(first)

    def fails(self, lower: Array, upper: Array, reaches: Array) -> bool:
        """`lower` and `upper` hold each cluster's size and loads, and `reaches` the clusters that a point may join.

        Cluster k takes the outliers.
        """
        k, uses = len(lower), self._uses
        allowed = np.ones((len(uses), k + 1), np.bool_)
        np.logical_and.at(allowed, self._groups, reaches)
        order = np.lexsort(
            (-uses[:, 1:].sum(axis=1), np.array([-len(rivals) for rivals in self._rivals]), allowed.sum(axis=1))
        )
        unplaced = np.vstack([np.cumsum(uses[order][::-1], axis=0)[::-1], 0 * uses[0]])
        kinds = np.unique(np.hstack([lower, upper, allowed.T[:k]]), axis=0, return_inverse=True)[1].ravel()
        labels, waiting = np.full(len(uses), -1), [(0, k, np.zeros((k + 1, uses.shape[1])))]
        while waiting:
            depth, cluster, used = waiting.pop()
            labels[order[depth:]], self._steps = -1, self._steps + 1 + len(uses) // 2000
            if depth:
                labels[order[depth - 1]] = cluster
            if (np.maximum(lower - used[:k], 0).sum(axis=0) > unplaced[depth]).any():
                continue
            if depth == len(uses) or self._steps > _STEP_LIMIT:
                return False
            group = order[depth]
            fits = (
                allowed[group, :k] & (used[:k] + uses[group] <= upper).all(axis=1) & (group not in self._rivals[group])
            )
            barred, tried = set(labels[self._rivals[group]].tolist()), set()
            options = [k] * bool(allowed[group, k] and used[k, 0] + uses[group, 0] <= self._outliers)
            for option in np.flatnonzero(fits).tolist():
                twin = -1 - kinds[option] if used[option, 0] == 0 else option  # empty clusters of a kind are alike
                options += [option] * (option not in barred and twin not in tried)
                tried.add(twin)
            for option in options:
                grown = used.copy()
                grown[option] += uses[group]
                waiting.append((depth + 1, option, grown))
        return True
