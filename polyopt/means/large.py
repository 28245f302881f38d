"""Which bounds run on points that are too many to branch on. They have no size bounds and no weight 0.

`MeansPlan` calls them on the data, and `RuledMeans` on its clients.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force, run
from polyopt.means.blocks import bound_by_blocks
from polyopt.means.cells import bound_by_cells
from polyopt.means.limits import MeansLimits
from polyopt.means.neighbours import bound_by_neighbours
from polyopt.means.partition.bound import quick_partition_bound
from polyopt.means.separated import bound_by_separation


@dataclass
class LargeBounds:
    """Blocks also keep the pairs in `apart` apart. The state's answer must do so too."""

    points: Points
    state: SearchState
    rng: np.random.Generator
    apart: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))

    def by_any(self) -> None:
        self.by_separation()
        if (bound := quick_partition_bound(self.points, self.state, self.rng)) is None:
            self.by_blocks()
        else:
            on_cells = partial(bound_by_cells, bound, self.rng, limits_in_force(MeansLimits()).most_cells)
            run(self.state, "cells", "many points in few dimensions", on_cells)

    def by_separation(self) -> None:
        limits, (n, d) = limits_in_force(MeansLimits()), self.points.rows.shape
        if n > limits.separated_points and self.points.k**2 + d <= limits.separated_side:
            work = partial(bound_by_separation, self.points, self.state, 6 if d > limits.few_dimensions else 1)
            run(self.state, "separated groups", "it takes a few passes", work)

    def by_blocks(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """`meanwhile` runs once there is a first bound."""
        limits = limits_in_force(MeansLimits())
        self._by_neighbours(limits)
        meanwhile()
        self._by_blocks(limits.largest_block, "many points in many dimensions")

    def by_small_blocks(self) -> None:
        limits = limits_in_force(MeansLimits())
        self._by_neighbours(limits)
        self._by_blocks(limits.starting_block, "small ones give a first bound soon")

    def _by_neighbours(self, limits: MeansLimits) -> None:
        if self.points.n <= limits.neighbour_points:
            work = partial(bound_by_neighbours, self.points, self.state, self.rng)
            run(self.state, "neighbours", "small clusters may leave blocks no bound", work)

    def _by_blocks(self, size: int, why: str) -> None:
        run(self.state, "blocks", why, partial(bound_by_blocks, self.points, self.state, self.rng, size, self.apart))
