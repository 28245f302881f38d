"""Once a node's sites are decided, a search through all its assignments that the bound does not rule out.

The multipliers stay as they are. The clients are placed one by one, the most indifferent first, and a table gives each
site's best packing of the clients still to come for any room. So a step costs a few look-ups, where a node of the tree
costs an ascent. The priced tree calls it, and `certificates.exhaustion` searches again.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, inlined_kernel, kernel
from polyopt.core.location import Location, Solution
from polyopt.engine.choice import FREE, OPEN
from polyopt.engine.strategy import is_allowed
from polyopt.proofs import Exhausted
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.fixing import Bound
from polyopt.sites.priced.rounding import Rounding
from polyopt.sites.priced.steering import Steering

_MOST_PACKINGS, _MOST_STEPS = 5_000_000, 20_000_000  # of one search; the checker allows many times as many
_FEWEST_STEPS, _STEPS_PER_CALL = 20_000, 1_000_000
_LEAF_STEPS = 1_000  # what it takes to check one whole assignment
_PACKING_WORK, _STEP_WORK = 2, 25
_GRAINS = 100  # packings whose values differ by less than this part of the gap are merged
_SEARCH_SHARE, _WASTED_SHARE = 0.3, 0.3  # of all work so far may go to one search, and to those that close no node


class _Items(NamedTuple):
    """The undecided options, by client: client t has those from start[t] on. `later` is the site's next one, or the
    count.

    Where a site's lower bound binds, its weights and its room are negated. `price` is then positive too.
    """

    start: Array
    site: Array
    value: Array
    weight: Array
    price: Array
    later: Array


class _Tables(NamedTuple):
    """Row e of `spans` delimits the packings of option e and its site's later ones, each heavier and cheaper than the
    last.
    """

    weights: Array
    values: Array
    spans: Array


class _Path(NamedTuple):
    """By client, the option `picked` and the bound before it. By site, its `room` and its `best` packing of that.

    By option, its site's best packing before the client was placed, the same afterwards without the client and with it,
    and the room before.
    """

    picked: Array
    bounds: Array
    room: Array
    best: Array
    outlooks: Array


class Endgame:
    """It learns how wide a gap it can search. At nodes with a wider one, it looks for answers in that much of it."""

    def __init__(self, location: Location, rounding: Rounding, steering: Steering) -> None:
        self._location, self._rounding, self._steering, self._state = location, rounding, steering, rounding.state
        constraints, self._width, self._wasted = location.constraints, 0.0, 0.0
        self._applies = len(constraints.uses) > 0 and not len(constraints.variables) and is_allowed("endgame")

    def is_near(self, bound: float) -> bool:
        """Whether a node with this bound could soon be closed, if its sites were decided."""
        return self._applies and self._state.answer is not None and not 0 < 2 * self._width < self._state.cutoff - bound

    def is_within_reach(self, bound: float) -> bool:
        return self._state.cutoff - bound <= self._width

    def is_due(self, domain: Domain, bound: float) -> bool:
        is_affordable = self._wasted <= _WASTED_SHARE * self._steering.work
        is_hopeful = is_affordable or self.is_within_reach(bound)
        return self._applies and is_hopeful and not (domain.status == FREE).any() and domain.forced.min() < 0

    def exhaust(self, bound: Bound, domain: Domain) -> Exhausted | None:
        """Offer the better answers, searching ever more of the gap.

        Returns a record if none is left below the cutoff.
        """
        state, steering, order = self._state, self._steering, self._order(bound, domain)
        limit = int(np.clip(_SEARCH_SHARE * steering.work / _STEP_WORK, _FEWEST_STEPS, _MOST_STEPS))
        top, before = min(state.cutoff, steering.target(bound.value)), steering.work
        width, record = self._width or 0.2 * (top - bound.value), None
        while bound.value < state.cutoff:
            reach = min(top, state.cutoff, bound.value + width)
            most = limit if reach >= state.cutoff else limit // 3
            has_ended, packings, steps = self._search(bound, domain, order, reach, most)
            steering.work += _PACKING_WORK * packings + _STEP_WORK * steps + 100_000
            effort, width = max(packings / _MOST_PACKINGS / 4, steps / most), reach - bound.value
            width *= 0.75 if not has_ended else 2.0 if effort < 0.01 else 1.4 if effort < 0.15 else 1.1
            self._width = max(self._width, width) if has_ended else width
            if has_ended and reach >= state.cutoff:
                record = Exhausted(bound.record, order)
            if record or not has_ended or effort > 0.15 or reach >= top:
                break
        self._wasted += (steering.work - before) * (-1 if record else 1)
        return record

    def _order(self, bound: Bound, domain: Domain) -> Array:
        """The undecided clients, by what their second choice costs more per weight. The last ones have small tables."""
        (options, valuation), uses = bound.valued, self._location.constraints.uses[0]
        charged = valuation.reduced + valuation.prices[0, options.site] * uses[options.client]
        clients, ranked = np.flatnonzero(domain.forced < 0), np.lexsort((charged, options.client))
        first = np.searchsorted(options.client[ranked], clients)
        regrets = charged[ranked[first + 1]] - charged[ranked[first]]
        regrets = (regrets + np.median(regrets)) / (regrets.max() or 1.0)
        return clients[np.argsort(-uses[clients] / (regrets + 1e-12), kind="stable")]

    def _search(self, bound: Bound, domain: Domain, order: Array, reach: float, most: int) -> tuple[bool, int, int]:
        """Whether it has seen all assignments below `reach`, and how many packings and steps that took."""
        (options, valuation), limits, m = bound.valued, self._location.constraints.limits, self._location.n_sites
        uses, prices, site_of, sites = (
            limits.uses[0],
            valuation.prices[0],
            domain.forced.copy(),
            np.flatnonzero(domain.status == OPEN),
        )
        free, turn = np.flatnonzero(site_of[options.client] < 0), np.empty(len(uses), np.int64)
        turn[order] = np.arange(len(order))
        free = free[np.argsort(turn[options.client[free]], kind="stable")]
        client, site, signs = options.client[free], options.site[free], np.where(prices < 0, -1.0, 1.0)
        start, by_site = (
            np.flatnonzero(np.diff(client.astype(np.int64), prepend=-1, append=-1)),
            np.argsort(site, kind="stable"),
        )
        later, follows = np.full(len(free), len(free)), np.diff(site[by_site]) == 0
        later[by_site[:-1][follows]] = by_site[1:][follows]
        items = _Items(start, site, valuation.reduced[free], signs[site] * uses[client], np.abs(prices[site]), later)

        placed, roundoff = np.flatnonzero(site_of >= 0), 4 * (len(uses) + len(free) + 32) * EPSILON
        limit, held = (
            np.where(prices < 0, limits.lower[0], limits.upper[0]),
            np.bincount(site_of[placed], uses[placed], m),
        )
        room = np.minimum(signs * (limit - held), 2 * uses.sum()) + roundoff * uses.sum()
        (used, firsts), surplus = np.unique(site, return_index=True), np.zeros(m)
        surplus[used] = valuation.value[used] - valuation.priced[used]
        # What the bound holds beside the packings: each site's priced value, less its undecided options' part in that.
        gains, rates = np.minimum(items.value + items.price * items.weight, 0.0).sum(), np.abs(prices[used])
        size = (
            abs(bound.value)
            + np.abs(items.value).sum()
            + np.abs(valuation.value[used]).sum()
            + 3 * rates.sum() * uses.sum()
        )
        rest, doubt = bound.value - surplus.sum() - gains + rates @ room[used], roundoff * size

        tables = _Tables(np.empty(_MOST_PACKINGS), np.empty(_MOST_PACKINGS), np.zeros((len(free) + 1, 2), np.int64))
        if (
            packings := _tabulate(
                items, surplus[site] + reach - bound.value + doubt, (reach - bound.value) / _GRAINS, tables
            )
        ) >= _MOST_PACKINGS:
            return False, packings, 0
        path = _Path(np.empty(len(start), np.int64), np.empty(len(start)), room, np.zeros(m), np.empty((len(free), 4)))
        _pack_each(tables, used, firsts, room, path.best)
        path.bounds[0], depth, steps = rest + path.best.sum() - doubt, 0, 0
        while steps < most and not self._state.clock.expired:
            depth, steps = _walk(
                items, tables, path, depth, min(reach, self._state.cutoff), steps, min(steps + _STEPS_PER_CALL, most)
            )
            if depth < 0:
                return True, packings, steps
            if depth == len(start) - 1:
                site_of[order], steps = site[path.picked[:-1]], steps + _LEAF_STEPS
                self._rounding.offer(Solution(sites, site_of.copy(), domain.low))
        return False, packings, steps


@kernel
def _tabulate(items: _Items, budgets: Array, grain: float, tables: _Tables) -> int:
    """Packings whose priced cost is more than their site's budget above the least are left out. Returns their count.

    Those within one `grain` of value merge, into the least weight with the least value.
    """
    (weights, values, spans), least, usual = tables, np.zeros(len(items.site) + 1), np.zeros(len(items.site) + 1)
    weights[0], values[0], spans[-1, 1], count = 0.0, 0.0, 1, 1
    for item in range(len(items.site) - 1, -1, -1):
        later, weight, value, price = items.later[item], items.weight[item], items.value[item], items.price[item]
        without, within, end, lowest = spans[later, 0], spans[later, 0], spans[later, 1], np.inf
        if count + 2 * (end - without) >= len(weights):
            return len(weights)
        spans[item, 0], least[item] = count, least[later] + min(value + price * weight, 0.0)
        usual[item], cell = usual[later] + value * (value + price * weight < 0), np.inf  # the grains move with it
        while without < end or within < end:
            if within == end or (without < end and weights[without] <= weights[within] + weight):
                weights[count], values[count], without = weights[without], values[without], without + 1
            else:
                weights[count], values[count], within = weights[within] + weight, values[within] + value, within + 1
            if values[count] < lowest:
                lowest = values[count]
                if lowest + price * weights[count] - least[item] < budgets[item]:
                    before, cell = cell, np.floor((lowest - usual[item]) / grain)
                    count += cell != before
                    values[count - 1] = lowest
        spans[item, 1] = count
    return count


@kernel
def _pack_each(tables: _Tables, sites: Array, firsts: Array, room: Array, best: Array) -> None:
    for at, site in enumerate(sites):
        best[site] = _best_packing(tables, firsts[at], room[site])


@inlined_kernel
def _best_packing(tables: _Tables, item: int, room: float) -> float:
    low, high = tables.spans[item, 0], tables.spans[item, 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if tables.weights[middle] <= room else (low, middle)
    return tables.values[low - 1] if low > tables.spans[item, 0] else np.inf


@kernel
def _walk(
    items: _Items, tables: _Tables, path: _Path, depth: int, goal: float, steps: int, most: int
) -> tuple[int, int]:
    """Go on, depth first, to the next whole assignment below `goal`.

    Returns the depth, which is −1 at the end, and the steps.
    """
    (start, site, value, weight, _, later), (picked, bounds, room, best, outlooks) = items, path
    is_new = depth < len(start) - 1
    depth -= not is_new
    while 0 <= depth < len(start) - 1 and (steps < most or not is_new):
        first, end = start[depth], start[depth + 1]
        if is_new:
            picked[depth], steps = first - 1, steps + 1
            for item in range(first, end):
                outlooks[item, 0], outlooks[item, 3] = best[site[item]], room[site[item]]
                outlooks[item, 1] = _best_packing(tables, later[item], room[site[item]])
                outlooks[item, 2] = _best_packing(tables, later[item], room[site[item]] - weight[item])
        is_new = False
        while not is_new and picked[depth] + 1 < end:
            picked[depth] += 1
            bound = bounds[depth] + value[picked[depth]]
            for item in range(first, end):
                bound += outlooks[item, 1 + (item == picked[depth])] - outlooks[item, 0]
            bounds[depth + 1], is_new = bound, bound < goal
        for item in range(first, end):
            best[site[item]] = outlooks[item, 1 + (item == picked[depth]) if is_new else 0]
            room[site[item]] = outlooks[item, 3] - weight[item] * (is_new and item == picked[depth])
        depth += 1 if is_new else -1
    return depth, steps
