"""The set-partitioning bound on k-means, with the best cluster bounded over boxes of centres."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.boxes import least_free
from polyopt.certificates.corners import least_ruled
from polyopt.certificates.replay import (
    ROUNDOFF,
    Grammar,
    indices,
    lowered_sum,
    numbers,
    require,
    taken_back,
    tree_bound,
)
from polyopt.core.points import Kind, Points
from polyopt.core.ruled_points import RuledPoints

_BOX_LIMIT = 5_000_000_000  # boxes times points, for one cell
_BOXES_PER_PAIR = 20_000  # of a point and a cluster, which is the lower limit on small inputs


def _chords(square: Array, linear: Array, constant: Array, half: Array) -> tuple[Array, Array, Array]:
    """Per box, a round quadratic a|z|² − 2b·z + c below Σ_i min(0, q_i) for these round quadratics q_i."""
    low = constant + _least(square[..., None], linear, half[:, None]).sum(axis=2)
    high = constant - _least(-square[..., None], linear, half[:, None]).sum(axis=2)
    share = np.divide(low, low - high, out=1.0 * (low < 0), where=(low < 0) & (high > 0))
    return (
        (share * square).sum(axis=1),
        np.einsum("bi,bia->ba", share, linear),
        (share * (constant - np.maximum(high, 0))).sum(axis=1),
    )


def _least(square: Array, linear: Array, half: Array) -> Array:
    """The least of a z² − 2 b z over |z| ≤ half."""
    size = np.abs(linear)
    step = np.divide(size, square, out=np.broadcast_to(half, size.shape).copy(), where=size < square * half)
    return step * (square * step - 2 * size)


def _least_sized(
    points: Points,
    kind: Kind,
    multipliers: Array,
    cell: tuple[Array, Array],
    wanted: tuple[float, float, float],
    limit: float,
) -> tuple[float, float]:
    """As `boxes.least_free`, for sets within the size bounds."""
    (n, d), (low, high), (useless, best, slack) = points.rows.shape, cell, wanted
    waiting, floor, work, batch = (
        [((low + high)[None] / 2, (high - low)[None] / 2)],
        math.inf,
        0,
        max(1, 100_000 // (n * d)),
    )
    while waiting:
        middle, half = waiting.pop()
        if (work := work + len(middle) * n) > limit:
            return math.nan, best
        offsets, boxes = points.rows - middle[:, None], np.arange(len(middle))
        square, linear = np.broadcast_to(points.weights, offsets.shape[:2]), points.weights[:, None] * offsets
        constant = np.einsum("bia,bia->bi", linear, offsets) - multipliers
        options = [[_chords(square, linear, constant, half)]]
        # For any τ, a set of M points is worth at least M τ + Σ min(0, g − τ).
        order = np.argsort(constant, axis=1)
        count = np.clip((constant < 0).sum(axis=1), kind.fewest, kind.most)
        at_middle = (np.take_along_axis(constant, order, 1) * (np.arange(n) < count[:, None])).sum(axis=1)
        # τ lies midway between the last point taken and the first one left, so that ties on either side do no harm.
        taken, left = (order[boxes, np.clip(count + shift, 0, n - 1)] for shift in (-1, 0))
        pivot = [(part[boxes, taken] + part[boxes, left]) / 2 for part in (square, linear, constant)]
        rest = _chords(square - pivot[0][:, None], linear - pivot[1][:, None], constant - pivot[2][:, None], half)
        # M τ and the sum cancel, so their rounding is not seen in what is left.
        rest = (*rest[:2], rest[2] - 2 * n * (n + d) * ROUNDOFF * _size_on_box(pivot[0], pivot[1], pivot[2], half))
        options.append([tuple(size * a + b for a, b in zip(pivot, rest)) for size in kind[:2]])  # type: ignore[misc]
        bounds = np.max([np.min([_on_box(*each, half, n) for each in option], axis=0) for option in options], axis=0)
        if (best := min(best, at_middle.min())) < useless:
            return -math.inf, best
        done = (bounds >= best - slack) | (half.max(axis=1) <= 16 * ROUNDOFF * np.abs(middle).max(axis=1))
        floor = min(floor, bounds[done].min(initial=math.inf))
        order = np.flatnonzero(~done)[np.argsort(-at_middle[~done])]
        middle, half = middle[order], half[order]
        step = half / 2 * (np.arange(d) == half.argmax(axis=1)[:, None])
        middles, halves = np.stack([middle - step, middle + step], 1).reshape(-1, d), np.repeat(half - step, 2, axis=0)
        waiting += [
            (middles[first : first + batch], halves[first : first + batch]) for first in range(0, len(middles), batch)
        ]
    return min(floor, best), best


def _size_on_box(square: Array, linear: Array, constant: Array, half: Array) -> Array:
    return np.abs(constant) + (np.abs(square)[:, None] * half**2 + 2 * np.abs(linear) * half).sum(axis=1)


def _on_box(square: Array, linear: Array, constant: Array, half: Array, n: int) -> Array:
    doubt = 2 * (n + half.shape[1]) * ROUNDOFF * _size_on_box(square, linear, constant, half)
    return constant + _least(square[:, None], linear, half).sum(axis=1) - doubt


def _cells(points: Points, boxes: list[proofs.BoxDecision]) -> list[tuple[Array, Array]]:
    """Parts of the data's extent that each lie wholly inside or outside every box."""
    low, high = points.rows.min(axis=0), points.rows.max(axis=0)
    cells = [(low, np.nextafter(high, np.inf))]
    for box in boxes:
        for axis in range(len(low)):
            for cut in (box.low[axis], box.high[axis]):
                along, split = np.arange(len(low)) == axis, []
                for start, end in cells:
                    if start[axis] < cut < end[axis] and (start < box.high).all() and (box.low < end).all():
                        split += [(start, np.where(along, cut, end)), (np.where(along, cut, start), end)]
                    else:
                        split.append((start, end))
                cells = split
    return cells


@dataclass(frozen=True)
class _Pricer:
    """Bounds one cluster's value, for plain `points` or for the clients of `ruled`."""

    points: Points
    ruled: RuledPoints | None

    def least(
        self, index: int, multipliers: Array, cell: tuple[Array, Array], wanted: tuple[float, float, float]
    ) -> tuple[float, float]:
        points, kind = self.points, self.points.kinds[index]
        limit = float(min(_BOX_LIMIT, _BOXES_PER_PAIR * max(points.n, 30) ** 2 * points.k))
        if self.ruled is not None:
            limits, first = self.ruled.constraints.limits, kind.clusters[0]
            clients = points.columns, points.weights, multipliers - self.ruled.extras[first]
            bounds = np.array([limits.lower[:, first], limits.upper[:, first]])
            found = least_ruled(
                clients, (limits.uses, bounds, limits.rival_start, limits.rival), cell, wanted, 4 * limit
            )
        elif points.sized:
            found = _least_sized(points, kind, multipliers, cell, wanted, limit)
        else:
            found = least_free(
                (np.ascontiguousarray(points.rows), points.weights, multipliers), cell, wanted, 4 * limit
            )
        require(not math.isnan(found[0]), "Pricing the multipliers again takes too long.")
        return found


def partition_tree_bound(
    points: Points, tree: Any, goal: float, outliers: int = 0, ruled: RuledPoints | None = None
) -> float:
    """With `outliers`, that many points need no cluster; plain points must then have no size bounds.

    With `ruled`, the points are its clients.
    """
    kinds, (n, d), pricer = points.kinds, points.rows.shape, _Pricer(points, ruled)
    leaving, constant, extras = (
        (ruled.extras[-1], ruled.constant, np.abs(ruled.extras).sum()) if ruled else (0.0, 0.0, 0.0)
    )

    def node_bound(boxes: list[proofs.BoxDecision], evidence: proofs.CentreMultipliers) -> float:
        """With one kind of cluster, the goal says what value it must have. Otherwise each further digit takes many more
        boxes, so pricing is only as fine as it takes to settle the goal.
        """
        met = [math.inf] * len(kinds)
        for accuracy in (
            (1e-10,) if len(kinds) == 1 and goal < math.inf else (1e-2, 1e-3, 1e-5, 1e-7, 1e-8, 1e-9, 1e-10)
        ):
            bound = priced(boxes, evidence, accuracy, met)
            if goal < math.inf and not goal * (1 - 2 * accuracy) <= bound < goal:
                break
        return bound

    def priced(
        boxes: list[proofs.BoxDecision], evidence: proofs.CentreMultipliers, accuracy: float, met: list[float]
    ) -> float:
        multipliers, given = numbers(evidence.multipliers, n), np.asarray(evidence.box_prices)
        # A price on all centres of a kind cancels.
        prices = numbers(given[max(len(given) - len(boxes), 0) :], len(boxes))
        terms = [constant, *(min(price * box.fewest, price * box.most) for price, box in zip(prices, boxes))]
        terms += taken_back(multipliers - leaving, outliers).tolist()
        known, magnitude = lowered_sum(multipliers, terms), np.abs(multipliers).sum() + np.abs(prices).sum()
        doubt = (n + d + 8) * ROUNDOFF * (points.k * magnitude + extras)
        if doubt > goal:
            return 0.0
        # Below the size of the rounding, no box would ever be settled.
        slack = max(accuracy * abs(goal if goal < math.inf else multipliers.sum()), 4 * doubt) / points.k
        useless = -math.inf
        if len(kinds) == 1 and goal < math.inf:
            useless = (goal - known + doubt + (goal - points.for_the_data(goal))) / points.k
            met[0] = useless + 2 * slack
        for index, kind in enumerate(kinds):
            own, least = [(price, box) for price, box in zip(prices, boxes) if box.kind == index], met[index]
            for cell in _cells(points, [box for _, box in own]):
                inside = [
                    (price, box) for price, box in own if (box.low <= cell[0]).all() and (cell[1] <= box.high).all()
                ]
                if all(box.most > 0 for _, box in inside) and least > -math.inf:
                    price = math.fsum(price for price, _ in inside)
                    floor, value = pricer.least(
                        index, multipliers, cell, (useless - 4 * slack + price, met[index] + price, slack)
                    )
                    least, met[index] = min(least, floor - price), min(met[index], value - price)
            terms.append(len(kind.clusters) * least)
        return points.for_the_data(lowered_sum(multipliers, terms) - doubt)

    def visit(boxes: list[proofs.BoxDecision], node: proofs.TreeNode) -> tuple[float, float, Any]:
        if (box := node.decision) is not None:
            indices(box.kind, len(kinds)), numbers(box.low, d), numbers(box.high, d)
            boxes = [*boxes, box]
        return max((node_bound(boxes, evidence) for evidence in node.evidence), default=0.0), math.inf, boxes

    return tree_bound(tree, [], visit, Grammar((proofs.BoxDecision,), (proofs.CentreMultipliers,), points.k), goal)
