"""All assignments of a node with decided sites whose priced cost is below the goal, for `certificates.priced`.

A solution costs at least the offers, plus each site's opening and the reduced costs of its clients. Partial assignments
grow a client at a time, many at once. One is dropped when that sum, with each site's best packing of the clients still
to come, reaches the goal. Those that get to the end are costed from the problem itself.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.certificates.narrowing import Pairs
from polyopt.certificates.replay import ROUNDOFF, lowered_sum, require
from polyopt.core.location import Location, Solution

_MOST_STEPS, _LEAF_STEPS, _BATCH = 200_000_000, 1_000, 5_000
_GRAINS = 150  # in the gap
_TOO_LONG = "The record leaves too many assignments to list."


class Remainder(NamedTuple):
    """The pairs with their `reduced` costs, the sites' `prices` on the first resource, and their priced `opening`."""

    pairs: Pairs
    reduced: Array
    is_bound: Array
    prices: Array
    opening: Array
    offered: float
    order: Array


class _Batch(NamedTuple):
    """A row for each assignment of the first `depth` clients: by site, the room left and the value so far; and its
    picks.

    A site's `totals` add the best packing of its room to that value.
    """

    depth: int
    rooms: Array
    values: Array
    totals: Array
    picks: tuple[tuple[Array, Array], ...]


def least_assignment(
    location: Location, sites: Array, remainder: Remainder, floors: tuple[float, Array, Array], goal: float
) -> float:
    """`floors` holds the node's bound, and each site's value with its first resource packed and with it priced."""
    (pairs, reduced, is_bound, prices, opening, offered, order), (bound, exact, loose) = remainder, floors
    limits, n, slot = location.constraints.limits, location.n_clients, np.searchsorted(sites, remainder.pairs.site)
    # A site is held to the one bound that its price is on. Negated, a lower bound is an upper one.
    uses, prices, signs = limits.uses[0], np.abs(prices[sites]), np.where(prices[sites] < 0, -1.0, 1.0)
    weights, roundoff = signs[slot] * uses[pairs.client], 2 * (n + len(sites) + 16) * ROUNDOFF
    rooms = np.where(signs > 0, limits.upper[0, sites], -limits.lower[0, sites]) + 2 * roundoff * uses.sum()
    rooms -= np.bincount(slot, weights * is_bound, len(sites))
    values = opening[sites] + np.bincount(slot, reduced * is_bound, len(sites))
    doubt = roundoff * (np.abs(reduced).sum() + np.abs(opening[sites]).sum() + 2 * prices.sum() * uses.sum() + goal)
    budgets, level = goal - bound + exact[sites] - loose[sites] + doubt, -lowered_sum(offered, -goal, -doubt)

    free, rank = np.flatnonzero(~is_bound), np.full(n, n)
    rank[order] = np.arange(len(order))
    free = free[np.lexsort((pairs.client[free], rank[pairs.client[free]]))]
    turns = np.split(free, np.flatnonzero(np.diff(pairs.client[free])) + 1) if len(free) else []
    after, fronts, steps = {}, [(np.zeros(1), np.array([np.inf, 0.0]))] * len(sites), 0
    (least_charged, usual), grain = np.zeros((2, len(sites))), (goal - bound) / _GRAINS
    for pair, at in zip(free[::-1].tolist(), slot[free[::-1]].tolist()):
        least_charged[at] += min(reduced[pair] + prices[at] * weights[pair], 0.0)
        usual[at] += reduced[pair] * (reduced[pair] + prices[at] * weights[pair] < 0)
        after[pair] = fronts[at]
        grown = _with_item(fronts[at], weights[pair], reduced[pair], prices[at], least_charged[at] + budgets[at])
        fronts[at] = _coarsened(grown, usual[at], grain)
        require((steps := steps + len(fronts[at][0])) < _MOST_STEPS, _TOO_LONG)

    totals = values + [_best(front, room) for front, room in zip(fronts, rooms)]
    site_of, least, waiting = np.zeros(n, np.int64), goal, [_Batch(0, rooms[None], values[None], totals[None], ())]
    site_of[pairs.client[is_bound]] = pairs.site[is_bound]
    while waiting:
        depth, rooms, values, totals, picks = waiting.pop()
        require((steps := steps + len(rooms) * (_LEAF_STEPS if depth == len(turns) else 1)) < _MOST_STEPS, _TOO_LONG)
        if depth == len(turns):
            for row in range(len(rooms)):
                for parents, chosen in reversed(picks):
                    site_of[pairs.client[chosen[row]]], row = pairs.site[chosen[row]], parents[row]  # noqa: PLW2901
                cost = location.cost(Solution(sites, site_of, location.constraints.variables.lower))
                least = min(least, cost * (1 - roundoff))
            continue
        turn, totals = turns[depth], totals.copy()
        within = np.empty((len(rooms), len(turn)))
        for column, (pair, at) in enumerate(zip(turn.tolist(), slot[turn].tolist())):
            totals[:, at] = values[:, at] + _best(after[pair], rooms[:, at])
            within[:, column] = values[:, at] + reduced[pair] + _best(after[pair], rooms[:, at] - weights[pair])
        others = [totals.sum(axis=1, where=np.arange(len(sites)) != at) for at in slot[turn]]
        parents, columns = np.nonzero(within + np.transpose(others) < level)
        for first in range(0, len(parents), _BATCH):
            rows, sides = parents[first : first + _BATCH], columns[first : first + _BATCH]
            batch = _Batch(depth + 1, rooms[rows], values[rows], totals[rows], (*picks, (rows, turn[sides])))
            places = np.arange(len(rows)), slot[turn[sides]]
            batch.rooms[places] -= weights[turn[sides]]
            batch.values[places] += reduced[turn[sides]]
            batch.totals[places] = within[rows, sides]
            waiting.append(batch)
    return least


def _with_item(
    front: tuple[Array, Array], weight: float, value: float, price: float, most: float
) -> tuple[Array, Array]:
    """A front holds the packings that no lighter one beats, by weight. Its values start with inf, for no packing.

    Those that cost `most` or more with their weight priced are left out, since they alone would lift the bound to the
    goal.
    """
    weights, values = np.append(front[0], front[0] + weight), np.append(front[1][1:], front[1][1:] + value)
    order = np.argsort(weights, kind="stable")
    weights, values = weights[order], np.append(np.inf, values[order])
    kept = (values[1:] < np.minimum.accumulate(values)[:-1]) & (values[1:] + price * weights < most)
    return weights[kept], values[np.append(True, kept)]


def _coarsened(front: tuple[Array, Array], origin: float, grain: float) -> tuple[Array, Array]:
    """Packings within one grain of value count as the lightest of them, at the least value. That only lowers bounds."""
    edges = np.diff(np.floor((front[1][1:] - origin) / grain), prepend=np.inf, append=-np.inf) != 0
    return front[0][edges[:-1]], front[1][edges]


def _best(front: tuple[Array, Array], rooms: Array) -> Array:
    return front[1][np.searchsorted(front[0], rooms, "right")]
