"""k-means on a line, where clusters are intervals: a dynamic programme over the sorted values.

The best start of the last interval moves right with its end, so each of the k layers takes n log n steps
by halving (Grønlund, Larsen, Mathiasen, Nielsen, Schneider and Song, "Fast Exact k-Means, k-Medians and
Bregman Divergence Clustering in 1D"). `MeansPlan` calls it when only one column varies.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.proofs import OnLine, WithoutSizes

_LEAST_CELL = 8  # points; with smaller cells, narrowing the search saves nothing


class _Layer(NamedTuple):
    """An interval starts in low..high, ends in first..last, and has fewest..most points."""

    low: int
    high: int
    first: int
    last: int
    fewest: int
    most: int


def solve_on_line(points: Points, values: Array, column: int, state: SearchState) -> Array | None:
    """Bound `state`, and return the best intervals as labels, in order; None if time ran out.

    `values` is the data's own column. With size bounds, only equal weights make intervals optimal, and the
    programme takes the loosest bounds of any cluster.
    """
    keeps_sizes = points.sized and np.ptp(points.weights) == 0
    fewest, most = (min(kind.fewest for kind in points.kinds), max(kind.most for kind in points.kinds))
    fewest, most = (max(fewest, 1), most) if keeps_sizes else (1, points.n)
    order = np.argsort(values)
    values, weights, labels = values[order], points.weights[order], None
    centred = values - values[len(values) // 2]
    for _ in range(4):
        found = _best_intervals(centred, weights, points.k, fewest, most, state)
        if found is None:
            break
        ends, bound, doubt = found
        proof = OnLine(column)
        state.raise_bound(bound - doubt, proof if keeps_sizes or not points.sized else WithoutSizes(proof))
        labels = np.empty(points.n, np.int64)
        labels[order] = np.repeat(np.arange(points.k), np.diff(ends))
        if doubt <= 0.1 * state.tolerance * bound or not weights.all():
            break
        # Far-apart groups drown the digits. Narrowing the gaps that no good cluster spans changes no optimum.
        widest = np.sqrt(4 * points.cost(labels) * (1 / weights[1:] + 1 / weights[:-1]))
        gaps = np.minimum(np.diff(values), widest)
        places = _running_sums(gaps, gaps)[:, :2]
        centred = (places - places[len(places) // 2]).sum(axis=1)
    return labels


def _best_intervals(
    values: Array, weights: Array, k: int, fewest: int, most: int, state: SearchState
) -> tuple[Array, float, float] | None:
    """The intervals' ends, their cost, and how far rounding can have put it above the optimum."""
    n, layers = len(values), np.arange(k + 1)
    squares = weights * values**2
    total = float(squares.sum())
    # The second term covers the running sums, which are exact to about ε² of their size.
    doubt = 8 * EPSILON * total + 8 * n * EPSILON**2 * float(weights.sum()) * max(-values[0], values[-1]) ** 2
    doubt *= (k + 2) * (np.log2(n) + 2)
    sums = _running_sums(weights, weights * values)
    firsts, lasts = (
        np.maximum(layers * fewest, n - layers[::-1] * most),
        np.minimum(layers * most, n - layers[::-1] * fewest),
    )
    if most == n and fewest == 1 and k > 1 and (width := int(np.sqrt(n / k) / 2)) >= _LEAST_CELL:
        firsts, lasts = _possible_ends(sums, squares, k, width, 4 * doubt + width * EPSILON * total)
    # An interval explains (Σ w x)² / Σ w of the sum of squares; the programme maximises the total.
    explained, following, starts = np.zeros(n + 1), np.zeros(n + 1), np.empty((k, n + 1), np.int32)
    for layer in range(k):
        if state.clock.expired:
            return None
        ranges = firsts[layer], lasts[layer], firsts[layer + 1], lasts[layer + 1]
        _fill_layer(sums, explained, _Layer(*map(int, (*ranges, fewest, most))), following, starts[layer])
        explained, following = following, explained
    ends = [n]
    for layer in reversed(range(k)):
        ends.insert(0, int(starts[layer, ends[0]]))
    return np.array(ends), total - explained[n], doubt


def _possible_ends(sums: Array, squares: Array, k: int, width: int, doubt: float) -> tuple[Array, Array]:
    """For 0 to k intervals, the first and last place where they can end in an optimum, from cells of `width` points.

    Cutting between cells only gives a feasible total. Counting each cell with a cut in it as fully explained gives
    an upper one, for the part before a cut and for the part after it.
    """
    n, layers = len(squares), np.arange(k + 1)
    edges = np.append(np.arange(0, n, width), n)
    coarse, whole = sums[edges], np.add.reduceat(squares, edges[:-1])
    feasible = _explained_by_cells(coarse, np.full_like(whole, -np.inf), k)[k, -1]
    before, after = _explained_by_cells(coarse, whole, k), _explained_by_cells(-coarse[::-1], whole[::-1], k)
    possible = before[1:k, :-1] + whole + after[k - 1 : 0 : -1, -2::-1] >= feasible - doubt
    firsts = np.concatenate([[0], edges[possible.argmax(axis=1)], [n]])
    lasts = np.concatenate([[0], edges[::-1][possible[:, ::-1].argmax(axis=1)], [n]])
    # No interval is empty.
    return np.maximum.accumulate(firsts - layers) + layers, np.minimum(lasts, n - layers[::-1])


def _explained_by_cells(sums: Array, if_cut: Array, k: int) -> Array:
    """By number of intervals, perhaps empty, and of cells. A cell between two intervals explains `if_cut`."""
    m = len(if_cut)
    explained, starts = np.zeros((k + 1, m + 1)), np.empty(m + 1, np.int32)
    for layer in range(k):
        before = np.maximum(explained[layer], np.append(0.0, explained[layer, :-1] + if_cut))
        latest = m if layer else 0  # the first interval starts at the first cell
        _fill_layer(sums, before, _Layer(0, latest, 0, m, 0, m), explained[layer + 1], starts)
    return explained


@kernel
def _running_sums(weights: Array, moments: Array) -> Array:
    """Columns 0 and 2 add up the two vectors, and columns 1 and 3 what rounding took from them."""
    sums = np.zeros((len(weights) + 1, 4))
    for point in range(len(weights)):
        for column, term in ((0, weights[point]), (2, moments[point])):
            before = sums[point, column]
            after = sums[point + 1, column] = before + term
            kept = after - before
            sums[point + 1, column + 1] = sums[point, column + 1] + ((before - (after - kept)) + (term - kept))
    return sums


@kernel
def _fill_layer(sums: Array, before: Array, layer: _Layer, after: Array, starts: Array) -> None:
    """For each end in first..last, the best start in low..high. Solved ends bracket those between them."""
    low, high, first, last, fewest, most = layer
    # Ends are taken in pre-order, so that each small range is finished while it is in the cache.
    pending = np.empty((64, 4), np.int64)
    count, left, right, earliest, latest = 0, first, last, low, high
    while True:
        if left > right:
            if count == 0:
                return
            count -= 1
            left, right, earliest, latest = pending[count, 0], pending[count, 1], pending[count, 2], pending[count, 3]
        end = (left + right) // 2
        mass, mass_error, moment, moment_error = sums[end, 0], sums[end, 1], sums[end, 2], sums[end, 3]
        best, chosen = -1.0, np.uint64(0)
        for start in range(np.uint64(max(earliest, end - most)), np.uint64(min(latest, end - fewest) + 1)):
            pull = (moment - sums[start, 2]) + (moment_error - sums[start, 3])
            value = before[start] + pull * pull / max((mass - sums[start, 0]) + (mass_error - sums[start, 1]), 1e-300)
            chosen = np.uint64(start) if value > best else chosen
            best = value if value > best else best
        after[end], starts[end] = best, chosen
        if end < right:
            pending[count, 0], pending[count, 1], pending[count, 2], pending[count, 3] = end + 1, right, chosen, latest
            count += 1
        right, latest = end - 1, int(np.int64(chosen))
