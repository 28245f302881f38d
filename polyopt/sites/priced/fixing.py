"""The priced bound on all of a node's options, its record, and the sites and options that it rules out.

This is the only place where the priced tree derives a bound. `certificates.priced` derives it again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel
from polyopt.core.constraints import Limits
from polyopt.core.location import Location, Options
from polyopt.engine import strategy
from polyopt.engine.choice import CLOSED, FREE, OPEN, choose, flip_costs
from polyopt.proofs import Prices
from polyopt.sites.priced.ascent import Dual, price_side
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.kinks import Side
from polyopt.sites.priced.sieve import sieved
from polyopt.sites.priced.values import Cover, Scratch, Valuation, best_sites, reduce_costs, selected, value_sites

# The options of a node, a block of sites at a time. It may leave out the sites that the mask calls closed.
Blocks = Callable[[Array], Iterable[Options]]
HELD_PAIRS = 10_000_000  # up to which the root's options stay in memory between its rounds


@dataclass(frozen=True)
class SieveLimits:
    sieved_options: float = 400_000  # from this many in a block, the sites are valued on those that matter


def held(options: Options) -> Blocks:
    return lambda _: [options]


def side_of(location: Location, domain: Domain) -> Side:
    constraints = location.constraints
    rows = constraints.row_limits, location.opening, constraints.unit_terms
    return Side(
        *rows, constraints.variables.cost, constraints.variable_terms, domain.low, domain.high, location.constant
    )


def cover_of(location: Location) -> Cover:
    """By the first resource, where the number of sites is free."""
    limits, (fewest, most) = location.constraints.limits, location.counts
    if fewest == most or not len(limits.uses):
        return Cover(np.zeros(location.n_sites), 0.0)
    demand = float(limits.uses[0].sum()) * (1 - 1e-12)
    return Cover(np.minimum(limits.upper[0], demand), demand)


class Bound:
    """The bound under `dual`, and the `short` lists: the options whose reduced cost is below their client's `margin`.

    The sites' prices are set anew, unless those of the rivals are given, as rows of a site, a pair and a price.
    Prices on further resources swing widely, so under those the margin is wider by `stretch`.
    """

    def __init__(
        self,
        location: Location,
        blocks: Blocks,
        domain: Domain,
        dual: Dual,
        margin: Array,
        steps: int,
        rivalries: Array | None = None,
        stretch: float = 3.0,
    ) -> None:
        self._location, self._blocks, self._domain, self._dual = location, blocks, domain.copy(), dual
        self._multipliers, n, m = dual.multipliers.copy(), location.n_clients, location.n_sites
        self._values, self._priced, self._losses = np.full(m, np.inf), np.full(m, np.inf), np.zeros(n)
        self._steps, self._shortfall, self._is_sieved = steps, np.zeros(m), False
        offset = self._price_side()
        short, found, self._kept = [], [], []
        for options, valuation, rivals in self._valued(rivalries, margin):
            limits = location.constraints.limits
            listed = _survey(options, limits, valuation, domain.status, (margin, stretch), self._losses)
            short.append(selected(options, listed))
            found.append(rivals)
            self._kept = [(options, valuation)] if len(short) == 1 and not self._is_sieved else []
        self._is_one_block = len(short) == 1
        self.short, self._rivalries = Options.joined(short), np.concatenate(found)
        self._prices = dual.prices.copy()
        self._choose(offset)

    def _price_side(self) -> float:
        """Price the sites' opening. Returns what the bound holds beside the sites, rounded down."""
        side, n = side_of(self._location, self._domain), self._location.n_clients
        offers, prices = self._multipliers[:n], self._multipliers[n:]
        self._opening, terms = side.opening, [offers, np.array([side.constant])]
        if len(prices) or len(side.low):
            self._opening, costs, sizes = np.empty(len(side.opening)), np.empty(len(side.low)), []
            price_side(side, prices, self._opening, costs)
            for plain, (column, row, factor) in (
                (side.opening, side.site_terms),
                (side.variable_cost, side.variable_terms),
            ):
                counts = np.bincount(column, None, len(plain)) + 4
                sizes.append(
                    counts * EPSILON * (np.abs(plain) + np.bincount(column, prices[row] * np.abs(factor), len(plain)))
                )
            self._opening -= sizes[0]
            ends = [costs * end - sizes[1] * np.abs(end) for end in (side.low, side.high)]
            terms += [-prices * side.limits, np.minimum(*ends)]
        every = np.concatenate(terms)
        return float(every.sum() - (np.count_nonzero(every) + 16) * EPSILON * np.abs(every).sum())

    def _valued(
        self, rivalries: Array | None, margin: Array | None = None
    ) -> Iterator[tuple[Options, Valuation, Array]]:
        """With a `margin`, large blocks shrink to the options that matter."""
        is_alive, limits, is_first = self._domain.status != CLOSED, self._location.constraints.limits, True
        for options in self._blocks(is_alive):
            # A site without options may still open, so the first block takes those too.
            is_listed = options.start[1:] > options.start[:-1]
            sites, is_first = np.flatnonzero(is_alive & (is_listed | is_first)), False
            if rivalries is not None:
                yield (
                    options,
                    self._value(sites, rivalries, options)[0],
                    rivalries[is_listed[rivalries[:, 0].astype(int)]],
                )
            elif margin is None or len(options.cost) < strategy.limits_in_force(SieveLimits()).sieved_options:
                yield options, *self._value(sites, None, options)
            else:
                self._value(sites[~is_listed[sites]], None, Options.none(len(is_alive)))
                self._is_sieved, room, sites = True, self._valuation(len(options.cost)), sites[is_listed[sites]]
                yield sieved(options, limits, room, self._multipliers, margin, sites, partial(self._value, sites, None))

    def _valuation(self, count: int) -> Valuation:
        by_site, by_option = (
            (self._opening, self._values, self._priced, self._dual.prices),
            (np.empty(count), np.empty(count, np.bool_)),
        )
        return Valuation(*by_site, *by_option, self._domain.forced, self._shortfall, self._steps)

    def _value(self, sites: Array, rivalries: Array | None, options: Options) -> tuple[Valuation, Array]:
        """Also the prices that it has put on rivals."""
        location, limits, valuation, room = (
            self._location,
            self._location.constraints.limits,
            self._valuation(len(options.cost)),
            0,
        )
        reduce_costs(options, self._multipliers, location.n_clients, valuation.reduced)
        if rivalries is None and len(limits.rival):
            room = int(np.diff(limits.rival_start)[options.client].sum()) // 2 + 1
        elif rivalries is not None and len(rivalries):
            opening = _charge_rivals(location, options, rivalries, valuation.reduced, self._opening)
            valuation = valuation._replace(opening=opening)
        scratch = Scratch.of(location.n_clients, location.n_sites, room)
        value_sites(options, limits, valuation, sites, scratch, rivalries is None)
        return valuation, scratch.rivalries[1 : 1 + int(scratch.rivalries[0, 0])]

    def _choose(self, offset: float) -> None:
        """The bound, and by site the bound if it opens and if it closes."""
        location, choice, cover = self._location, self._domain.choice(self._location), cover_of(self._location)
        values, decided, limits = self._values[choice.sites], choice.status.copy(), np.empty((len(choice.most), 2))
        scratch = Scratch.of(0, location.n_sites)
        packing = best_sites(choice, cover, values, decided, limits, scratch)
        self.value, self._cover_price = offset + packing.bound, packing.price
        self.value -= 2 * EPSILON * abs(offset)
        self.if_open, self.if_closed = np.full(location.n_sites, np.inf), np.full(location.n_sites, self.value)
        self.chosen = choice.sites[decided == OPEN]
        self.shortfall = float(self._shortfall[self.chosen].sum())
        if self.value == np.inf:
            return
        choose(choice, values, decided, limits, scratch.reals[0])
        is_in = decided == OPEN
        counted = (
            offset + values[is_in].sum() - (len(values) + 16) * EPSILON * (np.abs(values[is_in]).sum() + abs(offset))
        )
        flipped = counted + flip_costs(choice, values, decided, limits) * (1 - 8 * EPSILON)
        if_open, if_closed = np.where(is_in, counted, flipped), np.where(is_in, flipped, counted)
        if packing.price:
            shift = packing.price * cover.capacity[choice.sites]
            reduced, doubt = (
                values + shift,
                8 * EPSILON * (np.abs(shift) + np.minimum(np.abs(values), 1e300) + abs(offset)),
            )
            if_open = np.maximum(if_open, offset + packing.priced + np.maximum(reduced, 0) - doubt)
            if_closed = np.maximum(if_closed, offset + packing.priced + np.maximum(-reduced, 0) - doubt)
        is_free = choice.status == FREE
        # Not lifted to the node's bound: options add to it, and the checker, which may have fewer of them and so a
        # higher value for the site, reaches the same sum only if that value is a term of it.
        self.if_open[choice.sites] = np.where(is_free, if_open, self.value)
        self.if_closed[choice.sites] = np.where(is_free, np.maximum(if_closed, self.value), self.value)

    @property
    def valued(self) -> tuple[Options, Valuation]:
        """Below the root, where all options are in one block."""
        return self._kept[0] if self._kept else next(self._valued(self._rivalries))[:2]

    @property
    def record(self) -> Prices:
        n, alive = self._location.n_clients, self._prices * (self._domain.status != CLOSED)
        rows, places, pairs = np.flatnonzero(self._multipliers[n:]), np.flatnonzero(alive), self._rivalries
        by_row, by_resource = (rows, self._multipliers[n:][rows]), (places, alive.ravel()[places])
        by_pair = pairs[:, :2].astype(np.int64), pairs[:, 2].copy()
        return Prices(self._multipliers[:n], *by_row, *by_resource, *by_pair, self._cover_price)

    def fix(self, domain: Domain, cutoff: float, most: float = np.inf) -> tuple[list[tuple[Options, Array]], float]:
        """Decide the sites, and mark the options that are kept, block by block. Also gives a bound on what is cut.

        There are no blocks if more than `most` options would be kept.
        """
        is_free = domain.status == FREE
        closes, opens = is_free & (self.if_open >= cutoff), is_free & (self.if_closed >= cutoff)
        least = min(self.if_open[closes].min(initial=np.inf), self.if_closed[opens].min(initial=np.inf))
        domain.status[closes], domain.status[opens & ~closes] = CLOSED, OPEN
        marked, limits = [], self._location.constraints.limits
        self._dual.prices[:] = self._prices
        for options, valuation in self._kept or (each[:2] for each in self._valued(self._rivalries)):
            kept = np.empty(len(options.cost), np.bool_)
            flips = _Flips(self.if_open, self._losses, self._domain.status, cutoff)
            least = min(least, _keep_options(options, limits, valuation, flips, kept))
            if (most := most - np.count_nonzero(kept)) < 0:
                return [], float(least)
            marked.append(
                (options, kept)
                if self._is_one_block
                else (some := selected(options, kept), np.ones(len(some.cost), np.bool_))
            )
        return marked, float(least)


def _charge_rivals(location: Location, options: Options, rivalries: Array, reduced: Array, opening: Array) -> Array:
    """Add the rivals' prices to their options. Returns the opening costs, which get each price back once."""
    (site, pair), price, n = rivalries[:, :2].astype(np.int64).T, rivalries[:, 2], location.n_clients
    keys = np.append(options.site * n + options.client, np.iinfo(np.int64).max)
    for end in location.constraints.apart[pair].T:
        entry = np.searchsorted(keys, site * n + end)
        is_listed = keys[entry] == site * n + end
        entry = entry[is_listed]
        np.add.at(reduced, entry, price[is_listed] * (1 - 1e-13) - 1e-14 * np.abs(reduced[entry]))
    return opening - np.bincount(site, price, len(opening)) * (1 + 1e-13) - 4 * EPSILON * np.abs(opening)


@kernel
def _survey(options: Options, limits: Limits, found: Valuation, status: Array, margins: tuple, losses: Array) -> Array:
    """Which options are near to being taken. Adds to `losses` what the open sites lose without each client."""
    start, client, reduced, uses = options.start, options.client, found.reduced, limits.uses
    listed, (margin, stretch) = np.zeros(len(client), np.bool_), margins
    for site in range(len(status)):
        if status[site] == CLOSED or found.value[site] == np.inf:
            continue
        price, is_priced = found.prices[0, site] if len(uses) else 0.0, False
        for resource in range(1, len(uses)):
            is_priced |= found.prices[resource, site] != 0
        for entry in range(start[site], start[site + 1]):
            who = np.int64(client[entry])
            shift = price * uses[0, who] if price != 0 else 0.0
            is_bound = found.forced[who] == site or who == limits.own[site]
            near = reduced[entry] + min(0.5 * shift, 1.5 * shift) < margin[who] * (stretch if is_priced else 1)
            listed[entry] = near or is_bound or found.taken[entry]
            if status[site] == OPEN and not is_bound:
                losses[who] += _loss(reduced[entry], shift, found.value[site] - found.priced[site])
    return listed


@kernel
def _loss(reduced: float, shift: float, surplus: float) -> float:
    """At least this much dearer is a site that may not take an option; its value is `surplus` above the priced one."""
    return max(-(reduced + shift) - surplus - 1e-13 * (abs(reduced) + abs(shift) + abs(surplus)), 0.0)


class _Flips(NamedTuple):
    if_open: Array
    losses: Array
    status: Array
    cutoff: float


@kernel
def _keep_options(options: Options, limits: Limits, found: Valuation, flips: _Flips, kept: Array) -> float:
    """An option goes if taking it lifts the bound to the cutoff: its site opens and takes it, and others lose it."""
    start, client, reduced, uses, least = options.start, options.client, found.reduced, limits.uses, np.inf
    for site in range(len(start) - 1):
        price, surplus = found.prices[0, site] if len(uses) else 0.0, found.value[site] - found.priced[site]
        may_drop = len(uses) == 0 or limits.lower[0, site] <= 0  # then a set stays allowed without any one client
        for entry in range(start[site], start[site + 1]):
            who, bound = np.int64(client[entry]), flips.if_open[site]
            if bound < flips.cutoff and found.forced[who] != site:
                rise = flips.losses[who]
                if who != limits.own[site]:
                    shift = price * uses[0, who] if price != 0 else 0.0
                    taking = max(reduced[entry] + shift - surplus, reduced[entry] if may_drop else 0.0, 0.0)
                    rise += taking - 1e-13 * (abs(reduced[entry]) + abs(shift) + abs(surplus) + rise)
                    rise -= _loss(reduced[entry], shift, surplus) if flips.status[site] == OPEN else 0.0
                bound += max(rise, 0.0) * (1 - 1e-13)
            kept[entry] = bound < flips.cutoff
            least = least if kept[entry] else min(least, bound)
    return least
