"""A k-means problem as the semidefinite tree and its checker see it: groups, pairs kept apart, loads and outliers."""

from dataclasses import dataclass

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.evaluation import groups_of
from polyopt.core.points import Points
from polyopt.core.shapes import Shapes, loosest_loads


@dataclass(frozen=True, eq=False)
class PairedPoints:
    """The `points` are these `rows` of the problem, and `apart` has pairs of them. `amounts` has a row per resource.

    Groups that weigh nothing are dropped, and may fill up any cluster. Where points are dropped or can be left out, the
    sizes are one more resource. Its optimum is no higher than the problem's if it `is_relaxation`.
    """

    points: Points
    rows: Array
    groups: Array
    apart: Array
    amounts: Array
    least: Array
    most: Array
    outliers: int = 0
    is_whole: bool = True

    @classmethod
    def of(cls, points: Points, shapes: Shapes | None = None) -> "PairedPoints":
        n, groups, outliers = points.n, np.arange(points.n), 0
        apart, (amounts, least, most) = np.empty((0, 2), np.int64), (np.empty((0, n)), np.empty(0), np.empty(0))
        if shapes is not None:
            groups, apart, outliers = shapes.groups, shapes.apart, shapes.most_left_out
            amounts, least, most = loosest_loads(shapes)
        is_kept = np.bincount(groups, points.weights)[groups] > 0
        if is_kept.all() and not outliers:
            return cls(points, np.arange(n), groups, apart, amounts, least, most)
        if points.sized:
            amounts = np.vstack([amounts, np.ones(n)])
            least, most = np.append(least, points.lower.min()), np.append(most, points.upper.max())
        rows = np.flatnonzero(is_kept)
        return cls(
            points.free(points.rows[rows], points.weights[rows], None if points.given is None else points.given[rows]),
            rows,
            np.unique(groups[rows], return_inverse=True)[1],
            np.searchsorted(rows, apart[is_kept[apart].all(axis=1)]),
            amounts[:, rows],
            np.maximum(least - amounts[:, ~is_kept].sum(axis=1) * (1 + 1e-12), 0.0),
            most,
            outliers,
            len(rows) == n,
        )

    @property
    def is_relaxation(self) -> bool:
        """A cluster of dropped points alone is replaced by splitting another, which takes enough groups."""
        return self.is_whole or self.groups.max(initial=-1) + 1 >= self.points.k + self.outliers

    def merged(self) -> tuple[Points, float]:
        """A point at the mean of each group, without size bounds; and no more than the scatter within the groups."""
        points, groups = self.points, self.groups
        means = points.means(groups, int(groups.max()) + 1)
        within = float(points.paid(groups, means).sum()) * (1 - 2 * points.n * EPSILON)
        return points.free(means, np.bincount(groups, points.weights)), within


def pairs_by_block(pairs: Array, blocks: Array, count: int) -> list[Array]:
    """For each of `count` blocks, the pairs that lie within it. A point with the block −1 is in none."""
    inside = pairs[(blocks[pairs[:, 0]] == blocks[pairs[:, 1]]) & (blocks[pairs[:, 0]] >= 0)]
    return [inside[rows] for rows in groups_of(blocks[inside[:, 0]], count)]
