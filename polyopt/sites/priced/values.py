"""The kernels that value the sites under multipliers, and choose among them. `ascent` and `fixing` call them."""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel, summing_kernel
from polyopt.assignment import knapsack
from polyopt.core.cluster_prices import best_fractions, break_price
from polyopt.core.constraints import Limits
from polyopt.core.location import Options
from polyopt.engine.choice import FREE, OPEN, Choice, choose

FEWEST_STEPS, MOST_STEPS = 10_000, 160_000  # of one knapsack; the checker allows many times as many


class Valuation(NamedTuple):
    """What is known of each site and option under one set of multipliers.

    By site: `opening` with the rows' prices; the lower bound `value` on ρ; the same with every resource `priced`; and
    `prices`, by resource and site. By option: its `reduced` cost, and whether the site has `taken` it. `forced` holds
    each client's site, where it has only one left. Knapsacks end within the share `tolerance` of their best, or after
    so many `steps`, which leaves the site's value up to `shortfall` too low.
    """

    opening: Array
    value: Array
    priced: Array
    prices: Array
    reduced: Array
    taken: Array
    forced: Array
    shortfall: Array
    steps: int
    tolerance: float = 0.0


class Scratch(NamedTuple):
    """Room for one site's items. `rivalries` takes rows of a site, a pair and a price, after one that counts them."""

    reals: Array
    entries: Array
    item_of: Array
    packed: Array
    work: tuple[Array, Array]
    rivalries: Array

    @classmethod
    def of(cls, n_clients: int, n_sites: int, n_rivalries: int = 0) -> "Scratch":
        size = max(n_clients, n_sites) + 1
        items = np.empty((3, size)), np.empty(size, np.int64), np.full(size, -1), np.empty(size, np.bool_)
        return cls(*items, knapsack.workspace(size), np.zeros((n_rivalries + 1, 3)))


@summing_kernel
def reduce_costs(options: Options, multipliers: Array, n_clients: int, reduced: Array) -> None:
    """c + μ·terms − λ for each option, less what rounding can have added. `multipliers` holds λ and then μ."""
    client, cost, (column, row, factor) = options.client, options.cost, options.terms
    doubt = (8 + min(len(multipliers) - n_clients, 1000)) * EPSILON
    for entry in range(len(cost)):
        offer = multipliers[client[entry]]
        reduced[entry] = cost[entry] - offer - doubt * (abs(cost[entry]) + abs(offer))
    for term in range(len(row)):
        shift = multipliers[n_clients + row[term]] * factor[term]
        reduced[column[term]] += shift - doubt * abs(shift)


@summing_kernel
def floor_sites(options: Options, limits: Limits, found: Valuation, sites: Array) -> None:
    """A quick bound on each site's value, from the prices that its first three resources last had."""
    start, client, reduced, count = options.start, options.client, found.reduced, len(limits.uses)
    uses, rates = limits.uses.ravel(), np.zeros(3)
    second, third = np.uint64(limits.uses.shape[1] * (count > 1)), np.uint64(2 * limits.uses.shape[1] * (count > 2))
    for site in sites:
        total = found.opening[site]
        for resource in range(min(count, 3)):
            price = rates[resource] = found.prices[resource, site]
            if price != 0:
                total -= price * (limits.upper[resource, site] if price > 0 else limits.lower[resource, site])
        price, entries = rates[0], range(np.uint64(start[site]), np.uint64(start[site + 1]))
        if rates[1] != 0 or rates[2] != 0:
            for entry in entries:
                shift = rates[1] * uses[second + client[entry]] + rates[2] * uses[third + client[entry]]
                total += min(reduced[entry] + price * uses[client[entry]] + shift, 0.0)
        elif price != 0:
            for entry in entries:
                total += min(reduced[entry] + price * uses[client[entry]], 0.0)
        else:
            for entry in entries:
                total += min(reduced[entry], 0.0)
        found.value[site] = total


@kernel
def value_sites(options: Options, limits: Limits, found: Valuation, sites: Array, scratch: Scratch, tune: bool) -> None:
    """Value each of `sites` in full.

    With `tune`, it sets the prices of the other resources and of the rivals; otherwise it takes those of the
    resources as they are, and expects those of the rivals in `reduced` and `opening`. Either way `reduced` holds
    both afterwards.
    """
    start, client, reduced, taken, prices = options.start, options.client, found.reduced, found.taken, found.prices
    uses, lower, upper, own, rival_start, rival, rival_pair, n_real = limits
    (values, weights, trial), entries, item_of, packed = _rows_of(scratch.reals), *scratch[1:4]
    forced, work, rivalries, n_resources = found.forced, scratch.work, scratch.rivalries, len(uses)
    held, rates, room = np.empty(n_resources), np.empty(n_resources), np.empty((2, n_resources))
    amounts = np.empty((n_resources, len(values) if tune and n_resources > 1 else 0))
    for site in sites:
        base, size, count, lacks_own, needs_all = (
            found.opening[site],
            abs(found.opening[site]),
            0,
            own[site] >= 0,
            False,
        )
        for resource in range(n_resources):
            held[resource], needs_all = 0.0, needs_all or lower[resource, site] > 0
        for entry in range(start[site], start[site + 1]):
            who = np.int64(client[entry])
            taken[entry] = is_bound = forced[who] == site or who == own[site]
            values[count], entries[count] = reduced[entry], entry
            count += (needs_all | (reduced[entry] < 0)) & (not is_bound)
            if is_bound:
                base, size, lacks_own = (
                    base + reduced[entry],
                    size + abs(reduced[entry]),
                    lacks_own and who != own[site],
                )
                for resource in range(n_resources):
                    held[resource] += uses[resource, who]
        first_price, fits = prices[0, site] if n_resources else 0.0, not lacks_own
        for item in range(count):
            weights[item] = uses[0, client[entries[item]]] if n_resources else 0.0
        is_tuned = not tune or n_resources < 2
        if not is_tuned:
            for resource in range(n_resources):
                room[0, resource], room[1, resource] = (
                    lower[resource, site] - held[resource],
                    upper[resource, site] - held[resource],
                )
                rates[resource] = prices[resource, site]
                for item in range(count):
                    amounts[resource, item] = uses[resource, client[entries[item]]]
            is_tuned = len(best_fractions(values[:count], amounts, room, rates)) > 0
            for resource in range(n_resources * is_tuned):
                prices[resource, site], first_price = rates[resource], rates[0]
        for sweep in range(0 if is_tuned else 3):  # nothing fits, which one resource may show, or else rising prices
            for resource in range(n_resources):
                for item in range(count):
                    trial[item], weights[item] = values[item], uses[resource, client[entries[item]]]
                    for other in range(n_resources):
                        trial[item] += prices[other, site] * uses[other, client[entries[item]]] * (other != resource)
                least, most = lower[resource, site] - held[resource], upper[resource, site] - held[resource]
                price = break_price(trial[:count], weights[:count], least, most, work[0])
                prices[resource, site], fits = price if price < np.inf else 0.0, fits and price < np.inf
            if sweep == 2:
                first_price = prices[0, site]
                for item in range(count):
                    weights[item] = uses[0, client[entries[item]]]
        for resource in range(1, n_resources):
            price = prices[resource, site]
            if price != 0:
                bound = upper[resource, site] if price > 0 else lower[resource, site]
                base, size = base + price * (held[resource] - bound), size + abs(price) * (held[resource] + bound)
                for item in range(count):
                    shift = price * uses[resource, client[entries[item]]]
                    values[item] += shift - 4 * EPSILON * (abs(shift) + abs(values[item]))
        has_rivals = tune and len(rival) > 0 and site < n_real
        if has_rivals:  # each pair that would both be taken is priced until one of the two is indifferent
            for item in range(count):
                item_of[client[entries[item]]] = item
            for item in range(count):
                who = client[entries[item]]
                for link in range(rival_start[who], rival_start[who + 1]):
                    other = item_of[rival[link]]
                    if other > item:
                        price = -max(
                            values[item] + first_price * weights[item], values[other] + first_price * weights[other]
                        )
                        if price > 0:
                            values[item], values[other] = values[item] + price, values[other] + price
                            base, size = base - price, size + 4 * (price + abs(values[item]) + abs(values[other]))
                            if len(rivalries) > 1:
                                at = rivalries[0, 0] = rivalries[0, 0] + 1
                                rivalries[int(at), 0], rivalries[int(at), 1], rivalries[int(at), 2] = (
                                    site,
                                    rival_pair[link],
                                    price,
                                )
        least, most = (lower[0, site] - held[0], upper[0, site] - held[0]) if n_resources else (0.0, np.inf)
        packing = knapsack.pack(
            values[:count], weights[:count], (least, most), (found.steps, found.tolerance), packed, work
        )
        load, found.shortfall[site] = 0.0, packing.value - packing.bound if packing.value < np.inf else 0.0
        for item in range(count):
            reduced[entries[item]], taken[entries[item]] = values[item], packed[item] and packing.value < np.inf
            load += weights[item] if packed[item] else 0.0
        for item in range(count if has_rivals else 0):  # an indifferent client goes in where no rival is
            who = client[entries[item]]
            is_wanted = values[item] == 0 and not packed[item] and load + weights[item] <= most
            for link in range(rival_start[who], rival_start[who + 1] if is_wanted else 0):
                is_wanted &= item_of[rival[link]] < 0 or not packed[item_of[rival[link]]]
            if is_wanted:
                packed[item], taken[entries[item]], load = True, True, load + weights[item]
        for item in range(count if has_rivals else 0):
            item_of[client[entries[item]]] = -1
        if n_resources:
            prices[0, site], size = packing.price, size + abs(packing.price) * held[0]
        base -= (start[site + 1] - start[site] + 32) * EPSILON * size
        found.priced[site] = base + packing.priced if fits else np.inf
        found.value[site] = base + packing.bound if fits else np.inf


@kernel
def _rows_of(table: Array) -> tuple[Array, Array, Array]:
    return table[0], table[1], table[2]


class Cover(NamedTuple):
    """The open sites' `capacity` must add up to `demand`. That strengthens the bound where their number is free."""

    capacity: Array
    demand: float


@kernel
def best_sites(
    choice: Choice, cover: Cover, values: Array, decided: Array, limits: Array, scratch: Scratch
) -> knapsack.Packing:
    """The least sum of `values`, which are by position in `choice`, with its sites marked OPEN in `decided`.

    Where the best set within the counts lacks capacity, the best one that has it is taken if that is dearer.
    `priced` and `price` are those of that knapsack, and −inf and 0 without one.
    """
    if not choose(choice, values, decided, limits, scratch.reals[0]):
        return knapsack.Packing(np.inf, np.inf, -np.inf, 0.0)
    total, size, room = 0.0, 0.0, 0.0
    for position in range(len(values)):
        if decided[position] == OPEN:
            total, size = total + values[position], size + abs(values[position])
            room += cover.capacity[choice.sites[position]]
    doubt = (len(values) + 16) * EPSILON
    if total == np.inf or room >= cover.demand:
        return knapsack.Packing(total - doubt * size if total < np.inf else total, total, -np.inf, 0.0)
    (items, weights, _), positions = _rows_of(scratch.reals), scratch.entries
    base, base_size, needed, count = 0.0, 0.0, cover.demand, 0
    for position in range(len(values)):
        if choice.status[position] == OPEN:
            base, base_size = base + values[position], base_size + abs(values[position])
            needed -= cover.capacity[choice.sites[position]]
        elif values[position] < np.inf:
            items[count], weights[count] = values[position], cover.capacity[choice.sites[position]]
            positions[count], count = position, count + 1
    packing = knapsack.pack(
        items[:count], weights[:count], (needed, np.inf), (FEWEST_STEPS, 0.0), scratch.packed, scratch.work
    )
    if base + packing.value > total and packing.value < np.inf:
        for item in range(count):
            decided[positions[item]] = OPEN if scratch.packed[item] else FREE
    base -= doubt * (base_size + abs(packing.price) * cover.demand)
    bound, value = max(total - doubt * size, base + packing.bound), max(total, base + packing.value)
    return knapsack.Packing(bound, value, base + packing.priced, packing.price)


@kernel
def select(options: Options, kept: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The fields of the options that are `kept`, with those of their terms."""
    start, client, cost, (column, row, factor) = options
    starts, count = np.zeros(len(start), np.int64), 0
    for entry in range(len(kept)):
        count += kept[entry]
    clients, costs = np.empty(count + 1, np.uint32), np.empty(count + 1)  # a spare entry saves a branch
    places, count = np.empty(len(kept) if len(row) else 0, np.int64), 0
    for site in range(len(start) - 1):
        for entry in range(start[site], start[site + 1]):
            clients[count], costs[count] = client[entry], cost[entry]
            if len(row):
                places[entry] = count
            count += kept[entry]
        starts[site + 1] = count
    n_terms = 0
    for term in range(len(row)):
        n_terms += kept[column[term]]
    columns, rows, factors, at = np.empty(n_terms, np.int64), np.empty(n_terms, np.int64), np.empty(n_terms), 0
    for term in range(len(row)):
        if kept[column[term]]:
            columns[at], rows[at], factors[at], at = places[column[term]], row[term], factor[term], at + 1
    return starts, clients[:count], costs[:count], columns, rows, factors


def selected(options: Options, kept: Array) -> Options:
    start, client, cost, *terms = select(options, kept)
    return Options(start, client, cost, type(options.terms)(*terms))
