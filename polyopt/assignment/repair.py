"""Local search for an assignment under resources, rivals and rows, by cost plus penalties. `assigner` calls it.

A client moves alone, or pushes another on to a third place, which includes an exchange. At a local optimum the
penalty of each broken cluster, pair or row rises; once none is broken, all fall, so that the search keeps crossing the
border of the feasible (Yagiura, Ibaraki and Glover, "An Ejection Chain Approach for the Generalized Assignment
Problem"). With only rivals, this colours their graph.

Options carry the prices of what they use, and each priced bound charges for the room that is left under it. That
changes no feasible cost, but leaves few moves that look promising.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Limits

_SLIVER = 0.02  # of a usual amount; any miss costs this much more, so that the last bit is worth removing
_BORDER = 24  # members of each cluster, those nearest to leaving it, that push and are pushed
_SWEEPS = 12  # over all clients, in one descent
_WORK_PER_CALL = 20_000_000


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
    """Each client's present and best option; the penalties by cluster, pair of rivals and row; and the fixed prices."""

    option: Array
    best_option: Array
    by_cluster: Array
    by_pair: Array
    by_row: Array
    prices: Array
    row_prices: Array


@kernel
def oscillate(menu: Menu, limits: Limits, search: Search, best: float, rounds: int, seed: int) -> tuple[float, int]:
    """Descend up to `rounds` times, and only to the first success if `best` is inf. `menu` has priced costs.

    Returns the best feasible cost, and the rounds done.
    """
    start, cluster, cost, term_start, term_row, term_factor, row_limits, units = menu
    uses, lower, upper, _, rival_start, rival, rival_pair, n_real = limits
    option, best_option, by_cluster, by_pair, by_row, prices, row_prices = search
    n, k, had_none = len(option), len(by_cluster), best == np.inf
    label, border, n_border = np.empty(n, np.int64), np.empty((k, _BORDER), np.int64), np.empty(k, np.int64)
    margins = np.empty((k, _BORDER))
    loads, charges, totals, regret = np.empty((len(uses), k)), np.empty(k), np.empty(len(by_row)), np.empty(n)
    changed, seen = np.ones(k, np.int64), np.zeros(n, np.int64)
    clock, work, random = 1, 0, np.uint64(2 * seed + 1)

    def charge(place: int, client: int, sign: float) -> float:
        """A cluster's penalties and idle room, with a client added (+1), taken out (−1), or as it is (0)."""
        total = 0.0
        for resource in range(len(uses)):
            load, price = loads[resource, place] + sign * uses[resource, client], prices[resource, place]
            under, over = lower[resource, place] - load, load - upper[resource, place]
            total += by_cluster[place] * (max(under, over) * units[resource] + _SLIVER) if max(under, over) > 0 else 0.0
            total += max(-price * over, 0.0) if price > 0 else max(price * under, 0.0) if price < 0 else 0.0
        return total

    def row_charge(row: int, added: float) -> float:
        over = totals[row] + added - row_limits[row]
        return by_row[row] * (over + _SLIVER) if over > 0 else -row_prices[row] * over if row_prices[row] else 0.0

    def clashes(client: int, place: int) -> float:
        total = 0.0
        for entry in range(rival_start[client], rival_start[client + 1] if place < n_real else 0):
            total += by_pair[rival_pair[entry]] if label[rival[entry]] == place else 0.0
        return total

    def change(client: int, chosen: int, sign: float) -> float:
        """Of cost and charges, if the client takes (+1) or gives up (−1) an option."""
        place = cluster[chosen]
        total = sign * (cost[chosen] + clashes(client, place)) + charge(place, client, sign) - charges[place]
        for term in range(term_start[chosen], term_start[chosen + 1]):
            total += row_charge(term_row[term], sign * term_factor[term]) - row_charge(term_row[term], 0.0)
        return total

    def apply(client: int, chosen: int, sign: float) -> None:
        place = cluster[chosen]
        charges[place], label[client] = charge(place, client, sign), place if sign > 0 else -1
        for resource in range(len(uses)):
            loads[resource, place] += sign * uses[resource, client]
        for term in range(term_start[chosen], term_start[chosen + 1]):
            totals[term_row[term]] += sign * term_factor[term]

    def relief(chosen: int) -> float:
        """The most that taking an option, or giving it up, can save in charges."""
        total = charges[cluster[chosen]]
        for term in range(term_start[chosen], term_start[chosen + 1]):
            total += row_charge(term_row[term], 0.0)
        return total

    for round_ in range(rounds):
        for sweep in range(_SWEEPS + 1):
            # Adding all up again keeps rounding from building up.
            loads[:], totals[:], n_border[:], paid = 0.0, 0.0, 0, 0.0
            for client in range(n):
                apply(client, option[client], 1.0)
                paid += cost[option[client]]
            for place in range(k):
                charges[place] = charge(place, 0, 0.0)
            if sweep == _SWEEPS or (sweep > 0 and changed.max() <= seen.min()):
                break
            for client in range(n):
                home, least, nearest = label[client], np.inf, np.inf
                for chosen in range(start[client], start[client + 1]):
                    if chosen != option[client]:
                        least, nearest = min(least, cost[chosen] - relief(chosen)), min(nearest, cost[chosen])
                present = cost[option[client]] + clashes(client, home)
                regret[client], margin, at = least - present, nearest - present, min(n_border[home], _BORDER - 1)
                if n_border[home] < _BORDER or margin < margins[home, at]:
                    while at > 0 and margins[home, at - 1] > margin:
                        margins[home, at], border[home, at], at = margins[home, at - 1], border[home, at - 1], at - 1
                    margins[home, at], border[home, at], n_border[home] = (
                        margin,
                        client,
                        min(n_border[home] + 1, _BORDER),
                    )
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            offset, work = int(np.int64(random >> np.uint64(33))), work + 2 * len(cost)
            for turn in range(n):
                client = (turn + offset) % n
                held, home, is_stale = option[client], label[client], False
                for chosen in range(start[client], start[client + 1]):
                    is_stale |= changed[cluster[chosen]] > seen[client]
                seen[client] = clock
                if not is_stale or (regret[client] >= relief(held) and sweep > 0):
                    continue
                leaving, hope = change(client, held, -1.0), -cost[held] - relief(held) - clashes(client, home)
                gain, move, pushed, push = -1e-11 * (abs(leaving) + abs(cost[held])), -1, -1, -1
                promise, widest = (
                    hope + relief(held),
                    margins[home, _BORDER - 1] if n_border[home] == _BORDER else np.inf,
                )
                for chosen in range(start[client], start[client + 1]):
                    floor = hope + cost[chosen] - relief(chosen)
                    if chosen == held or floor >= gain:
                        continue
                    apply(client, held, -1.0)
                    place, moved = cluster[chosen], leaving + change(client, chosen, 1.0)
                    if moved < gain:
                        gain, move, pushed = moved, chosen, -1
                    if promise + cost[chosen] < min(moved, widest):  # it strains a bound, which a second move may ease
                        apply(client, chosen, 1.0)
                        for position in range(n_border[place]):
                            other = border[place, position]
                            if floor + regret[other] >= gain or label[other] != place or other == client:
                                continue
                            own, work = option[other], work + 20
                            freed = moved + change(other, own, -1.0)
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
                    apply(client, held, 1.0)
                for mover, onward in ((client, move), (pushed, push)):
                    if move >= 0 and mover >= 0:
                        clock += 1
                        changed[label[mover]], changed[cluster[onward]] = clock, clock
                        apply(mover, option[mover], -1.0)
                        apply(mover, onward, 1.0)
                        option[mover] = onward
        is_feasible, clock, rise = True, clock + 1, 1.6 if had_none else 1.25
        for place in range(k):
            paid, is_broken = paid + charges[place], False
            for resource in range(len(uses)):
                is_broken |= not lower[resource, place] <= loads[resource, place] <= upper[resource, place]
            if is_broken:
                by_cluster[place], changed[place], is_feasible = by_cluster[place] * rise, clock, False
        for client in range(n):
            for entry in range(rival_start[client], rival_start[client + 1]):
                if client < rival[entry] and label[rival[entry]] == label[client] < n_real:
                    by_pair[rival_pair[entry]] *= rise
                    changed[label[client]], is_feasible = clock, False
        for row in range(len(totals)):
            paid += row_charge(row, 0.0)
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
        if work > _WORK_PER_CALL or (is_feasible and had_none):
            return best, round_ + 1
    return best, rounds


@kernel
def choose_by_prices(menu: Menu, uses: Array, prices: Array, row_prices: Array, priced: Array, option: Array) -> None:
    """Fill in each option's cost with the prices of what it uses, and each client's cheapest option."""
    start, cluster, cost, term_start, term_row, term_factor = menu[:6]
    for client in range(len(option)):
        least = np.inf
        for chosen in range(start[client], start[client + 1]):
            value = cost[chosen]
            for resource in range(len(uses)):
                value += prices[resource, cluster[chosen]] * uses[resource, client]
            for term in range(term_start[chosen], term_start[chosen + 1]):
                value += row_prices[term_row[term]] * term_factor[term]
            priced[chosen] = value
            if value < least:
                least, option[client] = value, chosen


@kernel
def balance(menu: Menu, limits: Limits, prices: Array, steps: Array, rounds: int) -> bool:
    """Put each client where cost plus prices is least, and move each price against its miss. True once all fit.

    `prices` holds one for each resource and cluster, and then one for each row. Steps grow until they overshoot.
    """
    _, cluster, cost, term_start, term_row, term_factor, row_limits, units = menu
    uses, k = limits.uses, limits.lower.shape[1]
    lower, upper, n_loads = limits.lower.ravel(), limits.upper.ravel(), limits.lower.size
    totals, priced, option = np.empty(len(prices)), np.empty(len(cost)), np.zeros(uses.shape[1], np.int64)
    for _ in range(rounds):
        choose_by_prices(menu, uses, prices[:n_loads].reshape(len(uses), k), prices[n_loads:], priced, option)
        totals[:] = 0.0
        for client, chosen in enumerate(option):
            for resource in range(len(uses)):
                totals[resource * k + cluster[chosen]] += uses[resource, client]
            for term in range(term_start[chosen], term_start[chosen + 1]):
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
        for first in range(0, n_loads, k):  # a price that all clusters share moves nobody
            some = prices[first : first + k]
            common = max(some.min(), 0.0) + min(some.max(), 0.0)
            for at in range(k):
                some[at] -= common
        if is_settled:
            return True
    return False


@kernel
def breaks_a_row(menu: Menu) -> bool:
    """Whether some row fails even if each client takes the option that suits it best."""
    start, _, _, term_start, term_row, term_factor, row_limits, _ = menu
    totals, least, counts = np.zeros(len(row_limits)), np.full(len(row_limits), np.inf), np.zeros(len(row_limits))
    for client in range(len(start) - 1):
        terms = range(term_start[start[client]], term_start[start[client + 1]])
        for term in terms:
            least[term_row[term]] = min(least[term_row[term]], term_factor[term])
            counts[term_row[term]] += 1
        for term in terms:
            row = term_row[term]
            if counts[row] > 0:
                totals[row] += least[row] if counts[row] == start[client + 1] - start[client] else min(least[row], 0.0)
                least[row], counts[row] = np.inf, 0
    return bool((totals > row_limits + 1e-9 * np.abs(totals)).any())
