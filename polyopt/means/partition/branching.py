"""Boxes of centres in a fractional solution of the set-partitioning bound: where to branch, and how to round.

Such a solution is a list of centres, each with its kind of cluster and its share. Both trees over boxes call this.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.means.partition.bound import Cell, PartitionBound
from polyopt.proofs import BoxDecision


def holding(boxes: Sequence[BoxDecision | Cell], kinds: Array | int, centres: Array) -> Array:
    """Which boxes (columns) hold which centres (rows)."""
    low, high = np.array([box.low for box in boxes]), np.array([box.high for box in boxes])
    same_kind = np.reshape(kinds, (-1, 1)) == [box.kind for box in boxes]
    return same_kind & ((low <= centres[:, None]) & (centres[:, None] < high)).all(axis=2)


def open_cells(cells: list[Cell], boxes: list[BoxDecision]) -> list[tuple[Cell, Array]]:
    """The cells that may hold a centre, each with the boxes that it lies in."""
    barred = np.array([box.most == 0 for box in boxes])
    placed = [(cell, holding(boxes, cell.kind, cell.low[None])[0]) for cell in cells]
    return [(cell, inside) for cell, inside in placed if not barred[inside].any()]


def gathered(bound: PartitionBound, kinds: Array, all_places: Array, all_shares: Array) -> Array:
    """Each kind's fractional centres as whole ones, in the axes of the data."""
    centres = bound.incumbent_centres()
    for index, kind in enumerate(bound.points.kinds):
        places, shares = all_places[kinds == index], all_shares[kinds == index]
        for cluster in kind.clusters[: len(places)]:
            centres[cluster] = places[np.argmax(shares)]
            nearest_first = np.argsort(np.square(places - centres[cluster]).sum(axis=1))
            shares[nearest_first] = np.clip(np.cumsum(shares[nearest_first]) - 1, 0, shares[nearest_first])
    return np.ascontiguousarray(centres @ bound.axes.T)


def split_cell(
    cells: list[Cell], kinds: Array, all_centres: Array, all_shares: Array, k: int, noise: float = 1e-6
) -> tuple[list[Cell], list[BoxDecision]]:
    """Cut a cell where centres must move farthest, in both children, to make one side's count whole.

    Returns the new cells and both sides of the branch, or no sides if all counts are whole up to `noise`.
    """
    best_score, best = 0.0, None
    for cell in cells:
        inside = holding([cell], kinds, all_centres)[:, 0]
        centres, shares = all_centres[inside], all_shares[inside]
        if best is None and abs(shares.sum() - round(shares.sum())) > noise:
            best = cell, [cell], cell, shares.sum()
        for axis, sign in product(range(len(cell.low) if len(shares) > 1 else 0), (1, -1)):
            score, cut, below = _best_cut(sign * centres[:, axis], shares, noise)
            if score > best_score:
                along = np.arange(len(cell.low)) == axis
                halves = [
                    cell._replace(high=np.where(along, sign * cut, cell.high)),
                    cell._replace(low=np.where(along, sign * cut, cell.low)),
                ]
                best_score, best = score, (cell, halves, halves[sign < 0], below)
    if best is None:
        return cells, []
    cell, halves, counted, below = best
    sides = [BoxDecision(*counted, 0, int(below)), BoxDecision(*counted, int(below) + 1, k)]
    return [other for other in cells if other is not cell] + halves, sides


def _best_cut(places: Array, shares: Array, noise: float) -> tuple[float, float, float]:
    """The score and place of the best cut between centres on a line, and the count below it."""
    order = np.argsort(places)
    places, after = places[order], np.cumsum(shares[order])
    before, counts, cuts = np.append(0.0, after[:-1]), after[:-1, None], (places[:-1] + places[1:])[:, None] / 2
    away = np.abs(places - cuts)
    leaving = np.maximum(np.minimum(after, counts) - np.maximum(before, np.floor(counts)), 0)
    entering = np.maximum(np.minimum(after, np.ceil(counts)) - np.maximum(before, counts), 0)
    scores = np.sqrt((leaving * away).sum(axis=1)) * np.sqrt((entering * away).sum(axis=1))
    scores *= (np.abs(counts - np.round(counts))[:, 0] > noise) & (places[:-1] < cuts[:, 0]) & (cuts[:, 0] < places[1:])
    at = np.argmax(scores)
    return scores[at], cuts[at, 0], counts[at, 0]
