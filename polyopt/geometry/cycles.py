"""Cycles and potentials on the small graph of the clusters. A missing arc weighs −inf.

Bellman–Ford finds them, for the vertex test, power diagrams, rays and stability.
"""

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.paths import shortest_paths


@kernel
def positive_cycle(weights: Array, tolerance: float, heights: Array, parent: Array) -> int:
    """Bellman–Ford. Returns a node on a positive cycle, which `parent` leads round; or −1 if there is none.

    Without one, `heights` ends with heights[j] ≥ heights[i] + weights[i, j] − tolerance.
    """
    size = len(weights)
    for node in range(size):
        heights[node], parent[node] = 0.0, -1
    while True:
        changed = -1
        for source in range(size):
            for target in range(size):
                if heights[source] + weights[source, target] > heights[target] + tolerance:
                    heights[target], parent[target], changed = heights[source] + weights[source, target], source, target
        if changed < 0:
            return -1
        for _ in range(size):
            changed = parent[changed] if changed >= 0 else -1
        if changed >= 0:
            return changed


def cycle_or_offsets(weights: Array, tolerance: float) -> tuple[list[tuple[int, int]], Array]:
    """The arcs of a positive cycle; or none, and α with weights[i, j] ≤ α_i − α_j + tolerance."""
    heights, parent = np.empty(len(weights)), np.empty(len(weights), np.int64)
    node = last = positive_cycle(weights, tolerance, heights, parent)
    arcs: list[tuple[int, int]] = []
    while last >= 0 and (not arcs or node != last):
        arcs.insert(0, (int(parent[node]), node))
        node = arcs[0][0]
    return arcs, -heights


def widest_offsets(weights: Array, lengths: Array, tolerance: float, cap: float) -> tuple[float, Array]:
    """The largest t ≤ `cap`, and α, with weights[i, j] + t lengths[i, j] ≤ α_i − α_j; −inf if no t will do."""
    width = cap
    while True:
        arcs, offsets = cycle_or_offsets(weights + width * lengths, tolerance)
        if not arcs:
            return width, offsets
        where = tuple(np.transpose(arcs))
        if lengths[where].sum() <= 0:
            return -np.inf, offsets
        width = min(-weights[where].sum() / lengths[where].sum(), width - tolerance / lengths[where].sum())


def central_offsets(weights: Array) -> Array:
    """α for a strongly connected graph without positive cycles, leaving slack on every arc that can have it."""
    longest = -shortest_paths(-weights)
    return (longest.mean(axis=1) - longest.mean(axis=0)) / 2
