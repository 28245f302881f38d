"""Lloyd's algorithm with an exact size-bounded assignment step, and k-means++ starts.

`alternate` is the one loop that assigns and recentres. The searches of this folder and `ConstrainedKMeans` call it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, summing_kernel
from polyopt._runtime.ranking import outlier_threshold
from polyopt.assignment import transport
from polyopt.core.points import Points
from polyopt.engine.drawing import draw_in_proportion, draw_several

_ROUGH_COLUMNS, _ROUGH_SIZE = 40, 500_000  # from which reading the data is most of a step
_UPDATED_SIZE = 10_000  # numbers, from which means are updated instead of summed anew


class _Labelled(Protocol):
    @property
    def labels(self) -> Array: ...


_Found = TypeVar("_Found", bound=_Labelled)


class Fit(NamedTuple):
    """`labels` is the best assignment to `centres`, with the assignment's `prices`."""

    labels: Array
    centres: Array
    prices: Array
    steps: int


def plus_plus(points: Points, rng: np.random.Generator, clock: Clock, outliers: int = 0) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, "k-means++: The Advantages of Careful Seeding").

    The dearest `outliers` count no more than the next point, or they would attract the centres.
    """
    tries = 2 + int(np.log(points.k))
    uniforms = rng.random((points.k, tries))
    chosen = [draw_in_proportion(points.weights, uniforms[0, 0])]
    paid = points.costs(points.rows[chosen])[0]
    for draws in uniforms[1:]:
        if clock.expired:
            chosen.append(int(draws[0] * points.n))
            continue
        if outliers:
            paid = np.minimum(paid, outlier_threshold(paid, outliers))
        rivals = draw_several(paid, draws)
        costs = points.costs(points.rows[rivals])
        totals = np.minimum(costs, paid, out=costs).sum(axis=1)
        best = int(np.argmax(totals <= totals.min() * (1 + 1e-5)))  # near ties must not depend on the units
        chosen.append(int(rivals[best]))
        paid = costs[best]
    return points.rows[chosen]


def in_order_of_size(points: Points, centres: Array) -> Array:
    """The centres, ordered so that those which attract most points get the largest size bounds."""
    if len(points.kinds) == 1:
        return centres
    attracted = np.bincount(points.nearest(centres)[0], minlength=points.k)
    return centres[np.argsort(attracted, kind="stable")[np.argsort(np.argsort(points.lower + points.upper))]]


def assign(
    points: Points, centres: Array, last: transport.Assignment | None = None, is_rough: bool = False
) -> transport.Assignment:
    """The least-squares assignment within the size bounds, starting from the `last` one's prices."""
    if not points.sized:
        return transport.Assignment(
            _without_empty_clusters(points, *points.nearest(centres, is_rough)), np.zeros(points.k), 0.0
        )
    prices, shift = (None, 0.0) if last is None else last[1:]
    found = transport.assign(
        points.quick_costs(centres, is_rough=is_rough), points.n, points.lower, points.upper, prices, shift
    )
    assert found is not None, "the sizes add up, and no pair is forbidden"
    return found


def _without_empty_clusters(points: Points, labels: Array, distances: Array) -> Array:
    """Give each empty cluster the dearest point that another can spare."""
    sizes = np.bincount(labels, minlength=points.k)
    if not sizes.all():
        dearest_first = iter(np.argsort(-distances * points.weights, kind="stable"))
        for cluster in np.flatnonzero(sizes == 0):
            point = next(point for point in dearest_first if sizes[labels[point]] > 1)
            sizes[labels[point]] -= 1
            labels[point], sizes[cluster] = cluster, 1
    return labels


def alternate(
    points: Points, centres: Array, found: _Found, assign_to: Callable[[Array, _Found], _Found | None], updating: bool
) -> Iterator[tuple[_Found, Array, float]]:
    """From an assignment to `centres`, move them to the means and assign again, for as long as that succeeds.

    Yields each assignment, its centres, and their summed squared shifts. With `updating`, most means come from the
    points that moved, and no point may be left out.
    """
    masses: Array = np.empty(0)
    averaged = found.labels  # after the first step, `centres` are the means of these labels
    for step in count():
        previous, centres = centres, centres.copy()
        is_cheaper = updating and step % 32 > 0
        if not (is_cheaper and _update_means(points.rows, points.weights, averaged, found.labels, centres, masses)):
            centres = points.means(found.labels)
            masses = np.bincount(found.labels, points.weights, points.k) if updating else masses
        averaged, shift = found.labels, float(np.square(centres - previous).sum())
        if shift > 0:
            if (following := assign_to(centres, found)) is None:
                return
            found = following
        yield found, centres, shift


def lloyd(
    points: Points,
    centres: Array,
    clock: Clock,
    max_steps: int = 300,
    tolerance: float = 0.0,
    prices: Array | None = None,
) -> Fit:
    """Alternate assignments and means, until the centres' squared shifts add up to `tolerance` or less."""
    is_rough = points.rows.shape[1] >= _ROUGH_COLUMNS and points.rows.size >= _ROUGH_SIZE and max_steps > 3
    step = partial(assign, points, is_rough=is_rough)
    found = step(centres, None if prices is None else transport.Assignment(prices, prices, 0.0))
    found, centres, steps = _run_steps(points, centres, found._replace(shift=0.0), step, clock, max_steps, tolerance)
    if is_rough:  # single precision may have decided a near tie wrongly
        rough, found = found, assign(points, centres, found)
        if (found.labels != rough.labels).any():
            rest = partial(assign, points), clock, max_steps - steps, tolerance
            found, centres, more = _run_steps(points, centres, found, *rest)
            steps += more
    return Fit(found.labels, centres, found.prices, steps)


def _run_steps(
    points: Points,
    centres: Array,
    found: transport.Assignment,
    step: Callable[[Array, transport.Assignment], transport.Assignment],
    clock: Clock,
    max_steps: int,
    tolerance: float,
) -> tuple[transport.Assignment, Array, int]:
    rounds, steps, cost = alternate(points, centres, found, step, points.rows.size > _UPDATED_SIZE), 0, np.inf
    while steps < max_steps and not clock.expired:
        (found, centres, shift), steps = next(rounds), steps + 1
        if shift <= tolerance:
            break
        if steps % 32 == 0:  # tied assignments can take turns forever
            before, cost = cost, points.cost(found.labels)
            if cost >= before:
                break
    return found, centres, steps


@summing_kernel
def _update_means(rows: Array, weights: Array, before: Array, after: Array, means: Array, masses: Array) -> bool:
    """Change the means of `before` into those of `after`, from the points that moved. False if digits cancel."""
    k, d = means.shape
    least, pulls, sizes = masses / 2, np.zeros((k, d)), np.zeros(k)
    for point in range(len(rows)):
        if before[point] != after[point]:
            for cluster, weight in ((before[point], -weights[point]), (after[point], weights[point])):
                row, mean, pull, size = rows[point], means[cluster], pulls[cluster], 0.0
                for axis in range(d):
                    pull[axis] += weight * (row[axis] - mean[axis])
                    size += abs(weight) * (abs(row[axis]) + abs(mean[axis]))
                sizes[cluster] += size
                masses[cluster] += weight
    for cluster in range(k):
        length = 0.0
        for axis in range(d):
            means[cluster, axis] += pulls[cluster, axis] / masses[cluster]
            length += abs(means[cluster, axis])
        if not (masses[cluster] > least[cluster] and sizes[cluster] <= 100 * length * masses[cluster]):
            return False
    return True
