"""The swap neighbourhood under any pivot rule, objective and arithmetic.

A landscape gives quick lower bounds on the cost after each move, and the true cost of a set of sites. Only
moves that their bound leaves open are costed. `swap` is the compiled form of the default rules here.
`local_search` with options, `is_local_optimum`, `audit` and the fuzzy plan walk it.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt.core.siting import Siting
from polyopt.engine.state import LEAST_GAIN
from polyopt.errors import TooLargeError
from polyopt.result import Step
from polyopt.sites.sums.swap import UNSERVED

_BASE_LIMIT = 1_000_000
_SAFELY_BELOW = 1 - 1e-11


class Landscape(NamedTuple):
    """`floors(sites, newcomers)[j, s]` bounds the cost with newcomer j in place of site s, or added (last s)."""

    siting: Siting
    floors: Callable[[Array, Array], Array]
    cost: Callable[[Array], Any]


@dataclass(frozen=True)
class SwapRules:
    """With `exact`, any gain counts; otherwise gains within rounding error do not."""

    pivot: str = "first"
    min_improvement: Any = 0.0
    swaps: int = 1
    exact: bool = False


def nearest_floors(siting: Siting, bottleneck: bool, sites: Array, newcomers: Array) -> Array:
    """The costs after each move when every client takes its nearest site: their sum, or their maximum."""
    held = np.vstack([np.minimum(siting.costs(sites), UNSERVED), np.full(siting.n_clients, UNSERVED)])
    labels, (first, second) = held[:-1].argmin(axis=0), np.partition(held, 1, axis=0)[:2]
    order = np.argsort(labels, kind="stable")
    slots, starts = np.unique(labels[order], return_index=True)
    costs, combine = siting.costs(newcomers, order), np.maximum if bottleneck else np.add
    staying = np.minimum(costs, first[order])
    floors = np.repeat(combine.reduce(staying, axis=1)[:, None], len(sites) + 1, axis=1)
    moving = np.minimum(costs, second[order]) - (0.0 if bottleneck else staying)
    floors[:, slots] = combine(floors[:, slots], combine.reduceat(moving, starts, axis=1))
    opening = siting.opening[sites]
    others = np.append(0.0, np.cumsum(opening)) + np.append(np.cumsum(opening[::-1])[::-1][1:], [0.0, 0.0])
    return (floors + others + siting.opening[newcomers, None]) * _SAFELY_BELOW


def closeness(siting: Siting, sites: Array) -> Array:
    """1 / cost for each of `sites` and each client. A client's fuzzy cost is 1 over the sum of these."""
    return 1 / np.clip(siting.costs(sites), 1 / UNSERVED, UNSERVED)


def fuzzy_floors(siting: Siting, sites: Array, newcomers: Array) -> Array:
    held, added = closeness(siting, sites), closeness(siting, newcomers)
    without = [np.delete(held, slot, axis=0).sum(axis=0) for slot in range(len(sites))] + [held.sum(axis=0)]
    return np.column_stack([(1 / (added + rest)).sum(axis=1) for rest in without]) * _SAFELY_BELOW - 1e-280


class Descent:
    """Walks downhill from `sites`. `finished` says that it ended in a local optimum."""

    def __init__(self, landscape: Landscape, sites: Array, rules: SwapRules, clock: Clock) -> None:
        self._landscape, self._rules, self._clock, self._turn = landscape, rules, clock, 0
        self.sites, self.cost, self.finished = sites, landscape.cost(sites), False

    def steps(self) -> Iterator[Step]:
        while (found := self._best_move()) is not None:
            before, (self.cost, self.sites) = set(self.sites.tolist()), found
            after = set(self.sites.tolist())
            yield Step(tuple(sorted(before - after)), tuple(sorted(after - before)), self.cost)
        self.finished = not self._clock.expired

    def _best_move(self) -> tuple[Any, Array] | None:
        rules, best = self._rules, None
        target = self.cost * (1 - (rules.min_improvement if rules.exact else max(rules.min_improvement, LEAST_GAIN)))
        for base in self._bases():
            for group in self._groups(base, lambda: target):  # noqa: B023
                for floor, sites in group:
                    if self._clock.expired:
                        return None
                    if (
                        floor <= float(target)
                        and np.isin(self._landscape.siting.fixed, sites).all()
                        and (cost := self._landscape.cost(sites)) < target
                    ):
                        target, best = cost, (cost, sites)
                if best is not None and rules.pivot == "first":
                    return best
        return best

    def _bases(self) -> Iterator[Array]:
        """The sets within `swaps` − 1 exchanges, from which one more single move is made."""
        siting, sites, depth = self._landscape.siting, self.sites, self._rules.swaps - 1
        yield sites
        others = np.setdiff1d(siting.all_sites, sites)
        shapes = [
            pair
            for pair in itertools.product(range(depth + 1), repeat=2)
            if siting.fewest <= len(sites) - pair[0] + pair[1] <= siting.most
        ]
        if (
            count := sum(math.comb(len(sites), out) * math.comb(len(others), added) for out, added in shapes)
        ) > _BASE_LIMIT:
            raise TooLargeError(
                f"swaps={depth + 1} needs {count:,} scans per step; the limit is {_BASE_LIMIT:,}. Lower swaps."
            )
        for out, added in sorted(shapes, key=max)[1:]:
            for gone, new in itertools.product(
                itertools.combinations(range(len(sites)), out), itertools.combinations(others, added)
            ):
                if self._clock.expired:
                    return
                yield np.append(np.delete(sites, list(gone)), new).astype(np.int64)

    def _groups(self, sites: Array, target: Callable[[], Any]) -> Iterator[list[tuple[float, Array]]]:
        """The closings, then each newcomer's hopeful moves in a ring. The first pivot takes the best of one group."""
        siting = self._landscape.siting
        if len(sites) > siting.fewest:
            without = [np.delete(sites, slot) for slot in range(len(sites))]
            # Swapping a site for one that is open already closes it.
            floors = self._landscape.floors(sites, sites[:2])[[1] + [0] * (len(sites) - 1), np.arange(len(sites))]
            yield [(floor - siting.opening[rest[0]], rest) for floor, rest in zip(floors, without)]
        ring = np.roll(siting.all_sites, -self._turn)
        ring = ring[~np.isin(ring, sites)]
        for part in blocks(len(ring), siting.n_clients, 1 << 18):
            if self._clock.expired:
                return
            floors = self._landscape.floors(sites, ring[part])[:, : len(sites) + (len(sites) < siting.most)]
            rows = np.flatnonzero(floors.min(axis=1) <= float(target()))
            for row in (
                rows if self._rules.pivot == "first" else rows[np.argsort(floors[rows].min(axis=1), kind="stable")]
            ):
                newcomer, hopeful = ring[part][row], np.flatnonzero(floors[row] <= float(target()))
                self._turn = int(newcomer) + 1
                moves = [
                    (floors[row, slot], np.append(sites[:slot], [newcomer, *sites[slot + 1 :]])) for slot in hopeful
                ]
                yield sorted(moves, key=lambda move: move[0])
