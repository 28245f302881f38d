"""Local search for an assignment under resources, rivals and rows, by cost plus penalties. `assigner` calls it.

A client moves alone, or pushes another on to a third place, which includes an exchange. At a local optimum the
penalty of each broken cluster, pair or row rises; once none is broken, all fall, so that the search keeps crossing the
border of the feasible (Yagiura, Ibaraki and Glover, "An Ejection Chain Approach for the Generalized Assignment
Problem"). With only rivals, this colours their graph.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Limits

_SLIVER = 0.02  # of a usual amount; any miss costs this much more, so that the last bit is worth removing
_MOST_PUSHED = 300  # members of a cluster that are tried for one newcomer


class Menu(NamedTuple):
    """Client i chooses among the options start[i] to start[i + 1], each with its cluster, cost and terms in the rows.

    The rows are scaled so that a usual term is 1. `units` holds 1 over the usual amount of each resource.
    """

    start: Array
    cluster: Array
    cost: Array
    term_start: Array
    term_row: Array
    term_factor: Array
    row_limits: Array
    units: Array


class Search(NamedTuple):
    """Each client's present and best option; and the penalties by cluster, by pair of rivals and by row."""

    option: Array
    best_option: Array
    by_cluster: Array
    by_pair: Array
    by_row: Array


@kernel
def oscillate(menu: Menu, limits: Limits, search: Search, best: float, rounds: int, seed: int) -> tuple[float, int]:
    """Descend `rounds` times, or for a bounded amount of work. Returns the best feasible cost and the rounds done."""
    start, cluster, cost, term_start, term_row, term_factor, row_limits, units = menu
    uses, lower, upper, _, rival_start, rival, rival_pair, n_real = limits
    option, best_option, by_cluster, by_pair, by_row = search
    n, k = len(option), len(by_cluster)
    label, members, first = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(k + 2, np.int64)
    loads, misses, totals = np.empty((len(uses), k)), np.empty(k), np.empty(len(by_row))
    changed, seen = np.ones(k, np.int64), np.zeros(n, np.int64)
    clock, work, random = 1, 0, np.uint64(2 * seed + 1)

    def miss(place: int, client: int, sign: float) -> float:
        total = 0.0
        for resource in range(len(uses)):
            load = loads[resource, place] + sign * uses[resource, client]
            beyond = max(lower[resource, place] - load, load - upper[resource, place])
            total += beyond * units[resource] + _SLIVER if beyond > 0 else 0.0
        return total

    def clashes(client: int, place: int) -> float:
        total = 0.0
        for entry in range(rival_start[client], rival_start[client + 1] if place < n_real else 0):
            total += by_pair[rival_pair[entry]] if label[rival[entry]] == place else 0.0
        return total

    def change(client: int, chosen: int, sign: float) -> float:
        """Of cost and penalties, if the client takes (+1) or gives up (−1) an option."""
        place = cluster[chosen]
        total = sign * (cost[chosen] + clashes(client, place))
        total += by_cluster[place] * (miss(place, client, sign) - misses[place])
        for term in range(term_start[chosen], term_start[chosen + 1]):
            before = totals[term_row[term]] - row_limits[term_row[term]]
            after = before + sign * term_factor[term]
            total += by_row[term_row[term]] * ((after + _SLIVER) * (after > 0) - (before + _SLIVER) * (before > 0))
        return total

    def apply(client: int, chosen: int, sign: float) -> None:
        place = cluster[chosen]
        misses[place], label[client] = miss(place, client, sign), place if sign > 0 else -1
        for resource in range(len(uses)):
            loads[resource, place] += sign * uses[resource, client]
        for term in range(term_start[chosen], term_start[chosen + 1]):
            totals[term_row[term]] += sign * term_factor[term]

    def relief(chosen: int) -> float:
        """The most that taking an option can save in penalties."""
        total = by_cluster[cluster[chosen]] * misses[cluster[chosen]]
        for term in range(term_start[chosen], term_start[chosen + 1]):
            is_helped = term_factor[term] < 0 and totals[term_row[term]] > row_limits[term_row[term]]
            total += by_row[term_row[term]] * (_SLIVER - term_factor[term]) if is_helped else 0.0
        return total

    for round_ in range(rounds):
        for sweep in range(13):
            # Adding all up again keeps rounding from building up.
            loads[:], totals[:], first[:], paid = 0.0, 0.0, 0, 0.0
            for place in range(k):
                misses[place] = miss(place, 0, 0.0)
            for client in range(n):
                apply(client, option[client], 1.0)
                first[label[client] + 2] += 1
                paid += cost[option[client]]
            if sweep == 12 or (sweep > 0 and changed.max() <= seen.min()):
                break
            for place in range(k):
                first[place + 2] += first[place + 1]
            for client in range(n):
                members[first[label[client] + 1]] = client
                first[label[client] + 1] += 1
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            offset, work = int(np.int64(random >> np.uint64(33))), work + len(cost)
            for turn in range(n):
                client = (turn + offset) % n
                held, is_stale = option[client], False
                for chosen in range(start[client], start[client + 1]):
                    is_stale |= changed[cluster[chosen]] > seen[client]
                seen[client] = clock
                if not is_stale or start[client + 1] - start[client] == 1:
                    continue
                home, leaving = label[client], change(client, held, -1.0)
                hope = min(leaving, -cost[held] - by_cluster[home] * misses[home] - clashes(client, home))
                gain, move, pushed, push = -1e-11 * (abs(leaving) + abs(cost[held])), -1, -1, -1
                apply(client, held, -1.0)
                for chosen in range(start[client], start[client + 1]):
                    if chosen == held or hope + cost[chosen] - relief(chosen) >= gain:
                        continue
                    place, moved = cluster[chosen], leaving + change(client, chosen, 1.0)
                    if moved < gain:
                        gain, move, pushed = moved, chosen, -1
                    if moved <= hope + cost[chosen]:
                        continue
                    apply(client, chosen, 1.0)
                    size = first[place + 1] - first[place]
                    work += 4 * min(size, _MOST_PUSHED)
                    for position in range(min(size, _MOST_PUSHED)):
                        other = members[first[place] + (position + offset + turn) % size]
                        if label[other] != place or other == client:
                            continue
                        own, freed = option[other], moved + change(other, option[other], -1.0)
                        for onward in range(start[other], start[other + 1]):
                            if onward != own and (len(totals) or freed + cost[onward] - relief(onward) < gain):
                                if len(totals):  # only rows tie the two halves of a move together
                                    apply(other, own, -1.0)
                                total = freed + change(other, onward, 1.0)
                                if len(totals):
                                    apply(other, own, 1.0)
                                if total + 1e-11 * abs(moved) < gain:
                                    gain, move, pushed, push = total, chosen, other, onward
                    apply(client, chosen, -1.0)
                option[client] = held if move < 0 else move
                apply(client, option[client], 1.0)
                if move >= 0:
                    clock += 1
                    changed[home], changed[cluster[move]] = clock, clock
                if pushed >= 0:
                    apply(pushed, option[pushed], -1.0)
                    apply(pushed, push, 1.0)
                    option[pushed], changed[cluster[push]] = push, clock
        is_feasible, clock = True, clock + 1
        rise = 1.25 if best < np.inf else 1.6
        for place in range(k):
            if misses[place] > 0:
                by_cluster[place], changed[place], is_feasible = by_cluster[place] * rise, clock, False
        for client in range(n):
            for entry in range(rival_start[client], rival_start[client + 1]):
                if client < rival[entry] and label[rival[entry]] == label[client] < n_real:
                    by_pair[rival_pair[entry]] *= rise
                    changed[label[client]], is_feasible = clock, False
        for row in range(len(totals)):
            if totals[row] > row_limits[row]:
                by_row[row], changed[:], is_feasible = by_row[row] * rise, clock, False
        if is_feasible:
            if paid < best:
                best = paid
                for client in range(n):
                    best_option[client] = option[client]
            for penalties in (by_cluster, by_pair, by_row):
                for position in range(len(penalties)):
                    random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                    penalties[position] *= 0.2 + 0.7 * np.int64(random >> np.uint64(44)) / 2**20
            changed[:] = clock
        if work > 20_000_000:
            return best, round_ + 1
    return best, rounds


@kernel
def balance(menu: Menu, limits: Limits, prices: Array, steps: Array, option: Array, rounds: int) -> bool:
    """Put each client where cost plus prices is least, and move each price against its miss. True once all fit.

    `prices` holds one for each resource and cluster, and then one for each row. Steps grow until they overshoot.
    """
    start, cluster, cost, term_start, term_row, term_factor, row_limits, units = menu
    uses, k = limits.uses, limits.lower.shape[1]
    lower, upper, n_loads = limits.lower.ravel(), limits.upper.ravel(), limits.lower.size
    totals = np.empty(len(prices))
    for _ in range(rounds):
        totals[:] = 0.0
        for client in range(len(option)):
            least = np.inf
            for chosen in range(start[client], start[client + 1]):
                value = cost[chosen]
                for resource in range(len(uses)):
                    value += prices[resource * k + cluster[chosen]] * uses[resource, client]
                for term in range(term_start[chosen], term_start[chosen + 1]):
                    value += prices[n_loads + term_row[term]] * term_factor[term]
                if value < least:
                    least, option[client] = value, chosen
            for resource in range(len(uses)):
                totals[resource * k + cluster[option[client]]] += uses[resource, client]
            for term in range(term_start[option[client]], term_start[option[client] + 1]):
                totals[n_loads + term_row[term]] += term_factor[term]
        is_settled = True
        for at, price in enumerate(prices):
            low, high = (lower[at], upper[at]) if at < n_loads else (-np.inf, row_limits[at - n_loads])
            margin = min(1.5 / units[at // k] if at < n_loads else 0.5, 0.75 * (high - low))
            sign = int(totals[at] > high) - int(totals[at] < low)
            if sign == 0:  # what has a price should sit just inside that bound
                sign = int(price < 0 and totals[at] > low + margin) - int(price > 0 and totals[at] < high - margin)
            if sign != 0:
                is_settled = False
                steps[at] *= 1.2 if sign * steps[at] > 0 else -0.6
                prices[at] = 0.0 if (price + steps[at]) * price < 0 else price + steps[at]
        if is_settled:
            return True
    return False
