"""The sites of largest margin by interior points, for many columns, where cutting planes need thousands of rounds.

    maximise ε    subject to    (a_i − a_j)·x + α_i − α_j ≥ ε ‖a_i − a_j‖    for each point x of cluster i, and each j

For a fixed ε ≥ 0 the rows are convex, so a local optimum is the global one. `power.widest` measures what it proposes.
"""

import itertools

import numpy as np
from scipy.linalg import lapack

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.geometry.graph import MoveGraph

_MOST_STEPS = 150
_TO_BOUNDARY = 0.95


class _Rows:
    """The rows, linearised at `position`. That holds each cluster's site and offset, and then ε."""

    def __init__(self, lifted: list[Array], position: Array) -> None:
        self._lifted, self._margin, self._cells = lifted, position[-1], position[:-1].reshape(len(lifted), -1)
        self._pairs = list(itertools.permutations(range(len(lifted)), 2))
        self._ends = np.cumsum([len(lifted[i]) for i, _ in self._pairs])[:-1]
        apart = np.array([self._cells[i] - self._cells[j] for i, j in self._pairs])
        apart[:, -1] = 0.0
        self._lengths = np.linalg.norm(apart, axis=1) + 1e-300
        self._normals = apart / self._lengths[:, None]
        self.values = self.times(np.append(self._cells, 0.0))

    def times(self, move: Array) -> Array:
        cells = move[:-1].reshape(self._cells.shape)
        return np.concatenate(
            [
                self._lifted[i] @ (cells[i] - cells[j])
                - (self._margin * normal @ (cells[i] - cells[j]) + length * move[-1])
                for (i, j), normal, length in zip(self._pairs, self._normals, self._lengths)
            ]
        )

    def weighted_sum(self, weights: Array) -> Array:
        cells, by_margin = np.zeros(self._cells.shape), 0.0
        for (i, j), normal, length, some in zip(
            self._pairs, self._normals, self._lengths, np.split(weights, self._ends)
        ):
            pull = some @ self._lifted[i] - self._margin * some.sum() * normal
            cells[i], cells[j], by_margin = cells[i] + pull, cells[j] - pull, by_margin - length * some.sum()
        return np.append(cells, by_margin)

    def system(self, prices: Array, slack: Array) -> Array:
        """Newton's matrix: the rows' products, weighted by price over slack, and their curvature."""
        width, size = self._cells.shape[1], self._cells.size + 1
        system, flat = np.zeros((size, size)), np.diag(np.append(np.ones(width - 1), 0.0))
        parts = np.split(prices, self._ends), np.split(prices / slack, self._ends)
        for (i, j), normal, length, some, weights in zip(self._pairs, self._normals, self._lengths, *parts):
            rows = (self._lifted[i] - self._margin * normal) * np.sqrt(weights)[:, None]
            block = rows.T @ rows + some.sum() * max(self._margin, 0.0) / length * (flat - np.outer(normal, normal))
            cross = some.sum() * normal - length * np.sqrt(weights) @ rows
            spans = (slice(i * width, (i + 1) * width), 1), (slice(j * width, (j + 1) * width), -1)
            for first, sign in spans:
                system[first, -1] += sign * cross
                for second, other in spans:
                    system[first, second] += sign * other * block
            system[-1, -1] += length**2 * weights.sum()
        system[-1, :-1] = system[:-1, -1]
        return system


@one_blas_thread()
def widened(graph: MoveGraph, sites: Array, offsets: Array, clock: Clock) -> tuple[Array, float]:
    """From a diagram with a positive margin: better sites, and the largest margin, or inf if it is not known."""
    k, d = graph.shape
    lifted = np.split(np.column_stack([graph.points[:-1], np.ones(len(graph.points) - 1)]), graph.starts[1:-1])
    position = np.append(
        np.column_stack([sites - sites[0], offsets - offsets[0]]) / np.abs(sites - sites[0]).max(), 0.0
    )
    rows = _Rows(lifted, position)
    slack, scale = (
        rows.values + 0.1 * rows.values.mean(),
        np.append(rows.weighted_sum(np.ones(len(rows.values)))[:-1], 0.0),
    )
    prices = 1 / slack / -rows.weighted_sum(1 / slack)[-1]
    free, goal = slice(d + 1, None), np.eye(1, len(position), len(position) - 1)[0]  # the first cluster's stay at 0
    for _ in range(_MOST_STEPS):
        gap, missing = prices @ slack, rows.values - slack
        if gap + np.abs(missing) @ prices < 1e-9:
            return position[:-1].reshape(k, -1)[:, :d], position[-1]
        if clock.expired or not np.isfinite(gap):
            break
        border = scale[free, None] / np.linalg.norm(scale)  # holds the sum of the rows, since any multiple is as good
        factors = lapack.dgetrf(np.block([[rows.system(prices, slack)[free, free], border], [border.T, 0.0]]))[:2]
        targets, move = -prices * slack, np.zeros(len(position))
        for _ in ("predictor", "corrector"):
            right = goal + rows.weighted_sum(prices + (targets - prices * missing) / slack)
            move[free] = lapack.dgetrs(*factors, np.append(right[free], 0.0))[0][:-1]
            slack_move = rows.times(move) + missing
            price_move = (targets - prices * slack_move) / slack
            length = 1 / max(
                -(slack_move / slack).min() / _TO_BOUNDARY, -(price_move / prices).min() / _TO_BOUNDARY, 1.0
            )
            centring = max((1 - length) ** 3, 0.02) * gap / len(slack)
            targets = centring - prices * slack - length * slack_move * price_move
        position, slack, prices = position + length * move, slack + length * slack_move, prices + length * price_move
        rows = _Rows(lifted, position)
    return position[:-1].reshape(k, -1)[:, :d] if np.isfinite(position).all() else sites, np.inf
