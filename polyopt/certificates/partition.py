"""The set-partitioning bound on k-means, with the best cluster bounded over boxes of centres."""

import math
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array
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


def _least_value(
    points: Points, kind: Kind, multipliers: Array, cell: tuple[Array, Array], wanted: tuple[float, float], slack: float
) -> float:
    """A bound on min(best, Σ_{i in S} w_i |x_i − y|² − λ_i over allowed sets S and y in `cell`), tight to `slack`.

    `wanted` holds a value below which the bound is of no use, so that it may be −inf; and `best`.
    """
    (n, d), (low, high), (useless, best) = points.rows.shape, cell, wanted
    limit = min(_BOX_LIMIT, _BOXES_PER_PAIR * n * n * points.k)
    waiting, floor, work, batch = (
        [((low + high)[None] / 2, (high - low)[None] / 2)],
        math.inf,
        0,
        max(1, 100_000 // (n * d)),
    )
    while waiting:
        middle, half = waiting.pop()
        require((work := work + len(middle) * n) < limit, "Pricing the multipliers again takes too long.")
        offsets, boxes = points.rows - middle[:, None], np.arange(len(middle))
        square, linear = np.broadcast_to(points.weights, offsets.shape[:2]), points.weights[:, None] * offsets
        constant = np.einsum("bia,bia->bi", linear, offsets) - multipliers
        options = [[_chords(square, linear, constant, half)]]
        at_middle = np.minimum(constant, 0).sum(axis=1)
        if points.sized:  # for any τ, a set of M points is worth at least M τ + Σ min(0, g − τ)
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
            return -math.inf
        done = (bounds >= best - slack) | (half.max(axis=1) <= 16 * ROUNDOFF * np.abs(middle).max(axis=1))
        floor = min(floor, bounds[done].min(initial=math.inf))
        order = np.flatnonzero(~done)[np.argsort(-at_middle[~done])]
        middle, half = middle[order], half[order]
        step = half / 2 * (np.arange(d) == half.argmax(axis=1)[:, None])
        middles, halves = np.stack([middle - step, middle + step], 1).reshape(-1, d), np.repeat(half - step, 2, axis=0)
        waiting += [
            (middles[first : first + batch], halves[first : first + batch]) for first in range(0, len(middles), batch)
        ]
    return min(floor, best)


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


def partition_tree_bound(points: Points, tree: Any, goal: float, outliers: int = 0) -> float:
    """With `outliers`, that many points need no cluster. There must then be no size bounds."""
    kinds, (n, d) = points.kinds, points.rows.shape

    def node_bound(boxes: list[proofs.BoxDecision], evidence: proofs.CentreMultipliers) -> float:
        """Each further digit takes many more boxes, so it prices only as finely as it takes to settle the goal."""
        for accuracy in (1e-5, 1e-7, 1e-8, 1e-9, 1e-10) if goal < math.inf else (1e-10,):
            bound = priced(boxes, evidence, accuracy)
            if not goal - 2 * accuracy * abs(goal) <= bound < goal:
                break
        return bound

    def priced(boxes: list[proofs.BoxDecision], evidence: proofs.CentreMultipliers, accuracy: float) -> float:
        multipliers, given = numbers(evidence.multipliers, n), np.asarray(evidence.box_prices)
        prices = numbers(
            given[max(len(given) - len(boxes), 0) :], len(boxes)
        )  # a price on all centres of a kind cancels
        terms = [min(price * box.fewest, price * box.most) for price, box in zip(prices, boxes)]
        terms += taken_back(multipliers, outliers).tolist()
        known, magnitude = lowered_sum(multipliers, terms), np.abs(multipliers).sum() + np.abs(prices).sum()
        doubt = (n + d + 8) * ROUNDOFF * points.k * magnitude
        if doubt > goal:
            return 0.0
        # Below the size of the rounding, no box would ever be settled.
        slack = max(accuracy * abs(goal if goal < math.inf else multipliers.sum()), 4 * doubt) / points.k
        useless = (goal * (1 - 1e-4) - known) / points.k if len(kinds) == 1 and goal < math.inf else -math.inf
        for index, kind in enumerate(kinds):
            own = [(price, box) for price, box in zip(prices, boxes) if box.kind == index]
            least = (1.001 * goal - known) / points.k if len(kinds) == 1 else math.inf
            for low, high in _cells(points, [box for _, box in own]):
                inside = [(price, box) for price, box in own if (box.low <= low).all() and (high <= box.high).all()]
                if all(box.most > 0 for _, box in inside):
                    price = math.fsum(price for price, _ in inside)
                    wanted = useless + price, least + price + slack  # or each cell would lose the slack once more
                    least = min(least, _least_value(points, kind, multipliers, (low, high), wanted, slack) - price)
            terms.append(len(kind.clusters) * least)
        return points.for_the_data(lowered_sum(multipliers, terms) - doubt)

    def visit(boxes: list[proofs.BoxDecision], node: proofs.TreeNode) -> tuple[float, float, Any]:
        if (box := node.decision) is not None:
            indices(box.kind, len(kinds)), numbers(box.low, d), numbers(box.high, d)
            boxes = [*boxes, box]
        return max((node_bound(boxes, evidence) for evidence in node.evidence), default=0.0), math.inf, boxes

    return tree_bound(tree, [], visit, Grammar((proofs.BoxDecision,), (proofs.CentreMultipliers,), points.k), goal)
