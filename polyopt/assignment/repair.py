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

from polyopt._runtime.kernels import Array, inlined_kernel, kernel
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


class _Books(NamedTuple):
    """Each client's cluster, the clusters' loads and their charges, and the rows' totals."""

    menu: Menu
    limits: Limits
    search: Search
    label: Array
    loads: Array
    charges: Array
    totals: Array


class _Borders(NamedTuple):
    """Each cluster's `counts` members that are nearest to leaving it, and how near; and each client's least regret."""

    members: Array
    margins: Array
    counts: Array
    regret: Array


def oscillate(
    menu: Menu, limits: Limits, search: Search, best: float, rounds: int, rng: np.random.Generator
) -> tuple[float, int]:
    """Descend up to `rounds` times, and only to the first success if `best` is inf. `menu` has priced costs.

    Returns the best feasible cost, and the rounds done.
    """
    n, k = len(search.option), len(search.by_cluster)
    sums = np.empty(limits.lower.shape), np.empty(k), np.empty(len(search.by_row))
    borders = _Borders(np.empty((k, _BORDER), np.int64), np.empty((k, _BORDER)), np.empty(k, np.int64), np.empty(n))
    times, random = (np.ones(k, np.int64), np.zeros(n, np.int64)), rng.integers(2**31, size=1, dtype=np.uint64)
    return _oscillate(_Books(menu, limits, search, np.empty(n, np.int64), *sums), borders, times, best, rounds, random)


@kernel
def _oscillate(
    books: _Books, borders: _Borders, times: tuple[Array, Array], best: float, rounds: int, random: Array
) -> tuple[float, int]:
    """`times` says when each cluster last changed, and when each client was last looked at."""
    (changed, seen), start, cluster, option = times, books.menu.start, books.menu.cluster, books.search.option
    n, had_none, now, work, paid = len(option), best == np.inf, 1, 0, 0.0
    for round_ in range(rounds):
        for sweep in range(_SWEEPS + 1):
            paid, before = _add_up(books), now
            if sweep == _SWEEPS:
                break
            _mark_borders(books, borders)
            offset, work = int(_uniform(random) * n), work + 2 * len(cluster)
            for turn in range(n):
                client, is_stale = (turn + offset) % n, False
                for chosen in range(start[client], start[client + 1]):
                    is_stale |= changed[cluster[chosen]] > seen[client]
                seen[client] = now
                if not is_stale or (borders.regret[client] >= _relief(books, option[client]) and sweep > 0):
                    continue
                move, pushed, push, tries = _best_move(books, borders, client)
                work += 20 * tries
                for mover, onward in ((client, move), (pushed, push)):
                    if move >= 0 and mover >= 0:
                        now += 1
                        changed[books.label[mover]], changed[cluster[onward]] = now, now
                        _apply(books, mover, option[mover], -1.0)
                        _apply(books, mover, onward, 1.0)
                        option[mover] = onward
            if now == before:
                break
        now += 1
        if _penalise(books, 1.6 if had_none else 1.25, changed, now):
            if paid < best:
                best = paid
                for client in range(n):
                    books.search.best_option[client] = option[client]
            for penalties in (books.search.by_cluster, books.search.by_pair, books.search.by_row):
                for position in range(len(penalties)):
                    penalties[position] *= 0.2 + 0.7 * _uniform(random)
            for place in range(len(changed)):
                changed[place] = now
            if had_none:
                return best, round_ + 1
        if work > _WORK_PER_CALL:
            return best, round_ + 1
    return best, rounds


@inlined_kernel
def _uniform(random: Array) -> float:
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(random[0] >> np.uint64(33)) / 2**31


@inlined_kernel
def _charge(books: _Books, place: int, client: int, sign: float) -> float:
    """A cluster's penalties and idle room, with a client added (+1), taken out (−1), or as it is (0)."""
    limits, total = books.limits, 0.0
    for resource in range(len(limits.uses)):
        load, price = (
            books.loads[resource, place] + sign * limits.uses[resource, client],
            books.search.prices[resource, place],
        )
        under, over = limits.lower[resource, place] - load, load - limits.upper[resource, place]
        if max(under, over) > 0:
            total += books.search.by_cluster[place] * (max(under, over) * books.menu.units[resource] + _SLIVER)
        total += max(-price * over, 0.0) if price > 0 else max(price * under, 0.0) if price < 0 else 0.0
    return total


@inlined_kernel
def _row_charge(books: _Books, row: int, added: float) -> float:
    over, price = books.totals[row] + added - books.menu.row_limits[row], books.search.row_prices[row]
    return books.search.by_row[row] * (over + _SLIVER) if over > 0 else -price * over if price else 0.0


@inlined_kernel
def _clashes(books: _Books, client: int, place: int) -> float:
    limits, total = books.limits, 0.0
    for entry in range(limits.rival_start[client], limits.rival_start[client + 1] if place < limits.n_real else 0):
        total += books.search.by_pair[limits.rival_pair[entry]] if books.label[limits.rival[entry]] == place else 0.0
    return total


@inlined_kernel
def _change(books: _Books, client: int, chosen: int, sign: float) -> float:
    """Of cost and charges, if the client takes (+1) or gives up (−1) an option."""
    menu, place = books.menu, books.menu.cluster[chosen]
    total = sign * (menu.cost[chosen] + _clashes(books, client, place))
    total += _charge(books, place, client, sign) - books.charges[place]
    for term in range(menu.term_start[chosen], menu.term_start[chosen + 1]):
        row = menu.term_row[term]
        total += _row_charge(books, row, sign * menu.term_factor[term]) - _row_charge(books, row, 0.0)
    return total


@inlined_kernel
def _apply(books: _Books, client: int, chosen: int, sign: float) -> None:
    menu, place = books.menu, books.menu.cluster[chosen]
    books.charges[place], books.label[client] = _charge(books, place, client, sign), place if sign > 0 else -1
    for resource in range(len(books.loads)):
        books.loads[resource, place] += sign * books.limits.uses[resource, client]
    for term in range(menu.term_start[chosen], menu.term_start[chosen + 1]):
        books.totals[menu.term_row[term]] += sign * menu.term_factor[term]


@inlined_kernel
def _relief(books: _Books, chosen: int) -> float:
    """The most that taking an option, or giving it up, can save in charges."""
    menu, total = books.menu, books.charges[books.menu.cluster[chosen]]
    for term in range(menu.term_start[chosen], menu.term_start[chosen + 1]):
        total += _row_charge(books, menu.term_row[term], 0.0)
    return total


@inlined_kernel
def _add_up(books: _Books) -> float:
    """The cost with all charges but those of rivals. Adding all up again keeps rounding from building up."""
    option, paid = books.search.option, 0.0
    for place in range(len(books.charges)):
        for resource in range(len(books.loads)):
            books.loads[resource, place] = 0.0
    for row in range(len(books.totals)):
        books.totals[row] = 0.0
    for client in range(len(option)):
        _apply(books, client, option[client], 1.0)
        paid += books.menu.cost[option[client]]
    for place in range(len(books.charges)):
        books.charges[place] = _charge(books, place, 0, 0.0)
        paid += books.charges[place]
    for row in range(len(books.totals)):
        paid += _row_charge(books, row, 0.0)
    return paid


@inlined_kernel
def _mark_borders(books: _Books, borders: _Borders) -> None:
    (members, margins, count, regret), start, cost, option = (
        borders,
        books.menu.start,
        books.menu.cost,
        books.search.option,
    )
    for place in range(len(count)):
        count[place] = 0
    for client in range(len(option)):
        home, least, nearest = books.label[client], np.inf, np.inf
        for chosen in range(start[client], start[client + 1]):
            if chosen != option[client]:
                least, nearest = min(least, cost[chosen] - _relief(books, chosen)), min(nearest, cost[chosen])
        present = cost[option[client]] + _clashes(books, client, home)
        regret[client], margin, at = least - present, nearest - present, min(count[home], _BORDER - 1)
        if count[home] < _BORDER or margin < margins[home, at]:
            while at > 0 and margins[home, at - 1] > margin:
                margins[home, at], members[home, at], at = margins[home, at - 1], members[home, at - 1], at - 1
            margins[home, at], members[home, at], count[home] = margin, client, min(count[home] + 1, _BORDER)


@inlined_kernel
def _best_move(books: _Books, borders: _Borders, client: int) -> tuple[int, int, int, int]:
    """The client's new option or −1; the one that it pushes on or −1, with its option; and the pushes tried."""
    start, cost, option, has_rows = books.menu.start, books.menu.cost, books.search.option, len(books.totals) > 0
    held, home = option[client], books.label[client]
    leaving, promise = _change(books, client, held, -1.0), -cost[held] - _clashes(books, client, home)
    hope, widest = (
        promise - _relief(books, held),
        borders.margins[home, -1] if borders.counts[home] == _BORDER else np.inf,
    )
    gain, move, pushed, push, tries = -1e-11 * (abs(leaving) + abs(cost[held])), -1, -1, -1, 0
    for chosen in range(start[client], start[client + 1]):
        floor = hope + cost[chosen] - _relief(books, chosen)
        if chosen == held or floor >= gain:
            continue
        _apply(books, client, held, -1.0)
        place, moved = books.menu.cluster[chosen], leaving + _change(books, client, chosen, 1.0)
        if moved < gain:
            gain, move, pushed = moved, chosen, -1
        if promise + cost[chosen] < min(moved, widest):  # it strains a bound, which a second move may ease
            _apply(books, client, chosen, 1.0)
            for position in range(borders.counts[place]):
                other = borders.members[place, position]
                if floor + borders.regret[other] >= gain or books.label[other] != place or other == client:
                    continue
                own, tries = option[other], tries + 1
                freed = moved + _change(books, other, own, -1.0)
                if has_rows:  # only rows tie the two halves of a move together
                    _apply(books, other, own, -1.0)
                for onward in range(start[other], start[other + 1]):
                    if onward != own and freed + cost[onward] - _relief(books, onward) < gain:
                        total = freed + _change(books, other, onward, 1.0)
                        if total + 1e-11 * abs(moved) < gain:
                            gain, move, pushed, push = total, chosen, other, onward
                if has_rows:
                    _apply(books, other, own, 1.0)
            _apply(books, client, chosen, -1.0)
        _apply(books, client, held, 1.0)
    return move, pushed, push, tries


@inlined_kernel
def _penalise(books: _Books, rise: float, changed: Array, now: int) -> bool:
    """Raise the penalty of all that is broken. True if nothing is."""
    limits, search, label, is_feasible, breaks_a_row = books.limits, books.search, books.label, True, False
    for row in range(len(books.totals)):
        if books.totals[row] > books.menu.row_limits[row]:
            search.by_row[row], breaks_a_row = search.by_row[row] * rise, True
    for place in range(len(changed)):
        is_broken = False
        for resource in range(len(books.loads)):
            is_broken |= (
                not limits.lower[resource, place] <= books.loads[resource, place] <= limits.upper[resource, place]
            )
        search.by_cluster[place] *= rise if is_broken else 1.0
        if is_broken or breaks_a_row:
            changed[place], is_feasible = now, False
    for client in range(len(label)):
        for entry in range(limits.rival_start[client], limits.rival_start[client + 1]):
            if client < limits.rival[entry] and label[limits.rival[entry]] == label[client] < limits.n_real:
                search.by_pair[limits.rival_pair[entry]] *= rise
                changed[label[client]], is_feasible = now, False
    return is_feasible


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
            lowest, highest = np.inf, -np.inf
            for at in range(first, first + k):
                lowest, highest = min(lowest, prices[at]), max(highest, prices[at])
            for at in range(first, first + k):
                prices[at] -= max(lowest, 0.0) + min(highest, 0.0)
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
