"""The best single cluster that follows the rules, where client i adds g_i(y) = w_i |x_i − y|² − λ_i at the centre y.

At one centre, the resources are priced. The first is then packed exactly, and the rivals are kept apart exactly. Over a
box, g_i(y) − w_i |y − middle|² is linear and no higher, so the best set's value is least at a corner. Boxes are halved
until their corners show that they hold nothing better. `RuledBound` calls these kernels.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel, summing_kernel
from polyopt.assignment import knapsack
from polyopt.core.cluster_prices import improve_prices
from polyopt.core.points import fill_costs
from polyopt.means.partition.pricing import Targets
from polyopt.means.ruled.rivals import Rivalry, best_independent

_DEPTH = 200
_FEW_CLIENTS = 600  # with fewer, exact sets are cheap, and gain much on priced ones
_KNAPSACK_STEPS, _KNAPSACK_ITEMS = 10_000, 63  # each item that a knapsack takes in also costs a step per client


class Rules(NamedTuple):
    """One kind of cluster: the clients, their `uses` by resource, and the lower and upper `bounds`.

    The rest is room.
    """

    columns: Array
    weights: Array
    uses: Array
    bounds: Array
    graph: Rivalry
    reals: Array
    clients: Array
    packed: Array
    work: tuple[Array, Array]

    @classmethod
    def of(cls, columns: Array, weights: Array, uses: Array, bounds: Array, graph: Rivalry) -> "Rules":
        n = len(weights)
        room = np.empty((5, n)), np.empty(n + 1, np.int64), np.empty(n, np.bool_), knapsack.workspace(n)
        return cls(columns, weights, uses, bounds, graph, *room)


@summing_kernel
def charge(values: Array, uses: Array, bounds: Array, prices: Array, first: int, charged: Array) -> float:
    """Add the prices of the resources from `first` on to `values`. Returns what their bounds give back."""
    back = 0.0
    for client in range(len(values)):
        charged[client] = values[client]
    for resource in range(first, len(prices)):
        price = prices[resource]
        if price != 0:
            back -= price * bounds[int(price > 0), resource]
            for client in range(len(values)):
                charged[client] += price * uses[resource, client]
    return back


@kernel
def best_set(rules: Rules, values: Array, prices: Array, tolerance: float, taken: Array) -> tuple[float, float]:
    """A lower bound on the least sum of `values`, and the value of `taken`, which may miss a priced bound."""
    uses, bounds, graph, charged, clients = (
        rules.uses,
        rules.bounds,
        rules.graph,
        rules.reals[3, : len(values)],
        rules.clients,
    )
    bound, value = -np.inf, -np.inf
    if len(uses) == 1:  # with several, a packing would rest on prices that the checker cannot find again
        back = charge(values, uses, bounds, prices, 1, charged)
        packing = knapsack.pack(
            charged,
            uses[0, : len(values)],
            (bounds[0, 0], bounds[1, 0]),
            (_KNAPSACK_STEPS + _KNAPSACK_ITEMS * len(values), tolerance),
            taken,
            rules.work,
        )
        bound, value = back + packing.bound, back + packing.value
        if not len(graph.rival):
            return bound, value
    back, count = charge(values, uses, bounds, prices, 0, charged), 0
    for client in range(len(values)):
        clients[count], rules.packed[client] = client, False
        count += charged[client] < 0
    for client in clients[:count]:
        graph.gain[client] = -charged[client]
    apart = back - best_independent(graph, clients[:count], rules.packed)
    if apart >= value:
        for client in range(len(values)):
            taken[client] = rules.packed[client]
    return max(bound, apart), max(value, apart)


@summing_kernel
def values_at(rules: Rules, offers: Array, centre: Array, values: Array) -> None:
    fill_costs(rules.columns, rules.weights, centre.reshape(1, -1), 0, values.reshape(1, -1))
    for client in range(len(values)):
        values[client] -= offers[client]


@summing_kernel
def descend(rules: Rules, offers: Array, centres: Array, box: tuple[Array, Array], steps: int, members: Array) -> Array:
    """Alternate between each centre's best set and the set's mean, clipped to a box. Returns the values.

    `centres` moves in place, and `members` gets the sets, a row each.
    """
    found, values, prices = np.empty(len(centres)), np.empty(len(offers)), np.zeros(len(rules.uses))
    for index in range(len(centres)):
        centre, chosen, value, prices[:] = centres[index], members[index], np.inf, 0.0
        for step in range(steps + 1):
            values_at(rules, offers, centre, values)
            if len(prices) + (len(rules.graph.rival) > 0) > 1:
                improve_prices(values, rules.uses, rules.bounds, prices, rules.reals)
            before, value, mass = value, best_set(rules, values, prices, 0.0, chosen)[1], 0.0
            for client in range(len(values)):
                values[client] = rules.weights[client] * chosen[client]
                mass += values[client]
            if step == steps or value >= before or mass == 0:
                break
            for axis in range(len(centre)):
                moment = 0.0
                for client in range(len(values)):
                    moment += values[client] * rules.columns[axis, client]
                centre[axis] = min(max(moment / mass, box[0][axis]), box[1][axis])
        found[index] = value
    return found


@kernel
def level(rules: Rules, offers: Array, units: Array, centres: Array, box: tuple[Array, Array], wanted: float) -> bool:
    """Lower the offers of the best sets near `centres` until they are worth `wanted`. False if one resists.

    The bound counts the least value k times, but a lowered offer only once.
    """
    taken, is_level = np.empty((1, len(offers)), np.bool_), True
    for index in range(len(centres)):
        missing = 1.0
        for attempt in range(30):
            missing, total = wanted - descend(rules, offers, centres[index : index + 1], box, 1, taken)[0], 0.0
            for client in range(len(offers)):
                total += units[client] * taken[0, client]
            if not missing > 0 or total == 0:
                break
            for client in range(len(offers)):
                offers[client] -= (1.05 + 0.1 * attempt) * missing / total * units[client] * taken[0, client]
        is_level &= not missing > 0
    return is_level


@summing_kernel
def _priced_corners(rules: Rules, central: Array, tilts: Array, prices: Array, corners: Array) -> float:
    """Each corner's value with every resource priced and no rivals. Returns the weight of the set at the middle."""
    charged, reach, clients, count, mass = rules.reals[3], rules.reals[4], rules.clients, 0, 0.0
    corners[:] = charge(central, rules.uses, rules.bounds, prices, 0, charged)
    for client in range(len(central)):
        clients[count] = client
        count += charged[client] < reach[client]
    for client in clients[:count]:
        mass += rules.weights[client] * (charged[client] < 0)
        for corner in range(len(corners)):
            value = charged[client]
            for axis in range(len(tilts)):
                value += tilts[axis, client] * (2 * (corner >> axis & 1) - 1)
            corners[corner] += min(value, 0.0)
    return mass


@summing_kernel
def least_value(
    rules: Rules, offers: Array, units: Array, cell: tuple[Array, Array], targets: Targets, found: Array
) -> tuple[float, int, int]:
    """As `partition.pricing.least_value`, under the rules.

    With the clients' `units`, it lowers `offers` in place wherever a cluster is worth less than `best`.
    """
    (best, wanted, tolerance, budget), (d, n), (low, high) = targets, rules.columns.shape, cell
    middles, halves, bounds = np.empty((_DEPTH, d)), np.empty((_DEPTH, d)), np.full(_DEPTH, -np.inf)
    all_prices, corners, tilts = np.zeros((_DEPTH, len(rules.uses))), np.empty(1 << d), np.empty((d, n))
    central, values, taken, reach = np.empty(n), np.empty(n), np.empty((1, n), np.bool_), rules.reals[4]
    for axis in range(d):
        middles[0, axis], halves[0, axis] = (low[axis] + high[axis]) / 2, (high[axis] - low[axis]) / 2
    top, n_found, work, floor = 0, 0, 0, np.inf
    while top >= 0:
        if work > budget or top == _DEPTH - 1 or bounds[top] >= best - tolerance:
            floor, top = min(floor, bounds[top]), top - 1
            continue
        middle, half, prices, diagonal, widest = middles[top], halves[top], all_prices[top], 0.0, 0
        values_at(rules, offers, middle, central)
        reach[:] = 0.0
        for axis in range(d):
            diagonal, widest = diagonal + half[axis] ** 2, axis if half[axis] > half[widest] else widest
            for client in range(n):
                tilts[axis, client] = (
                    2 * half[axis] * rules.weights[client] * (middle[axis] - rules.columns[axis, client])
                )
                reach[client] += abs(tilts[axis, client])
        mass, work = _priced_corners(rules, central, tilts, prices, corners), work + n
        if corners.min() < best - tolerance:
            improve_prices(central, rules.uses, rules.bounds, prices, rules.reals)
            mass, work = _priced_corners(rules, central, tilts, prices, corners), work + 3 * n * len(prices)
        # A large box is halved anyway, unless its middle may beat the best. The corners' mean is a little below that.
        is_worth_a_look = (
            corners.mean() < best - 2 * mass * diagonal or mass * diagonal < 10 * tolerance or len(prices) == 0
        )
        if corners.min() < best - tolerance and (is_worth_a_look or n < _FEW_CLIENTS):
            (proven, value), work = best_set(rules, central, prices, 0.0, taken[0]), work + 3 * n
            if value < best:
                centre = middle.copy().reshape(1, d)
                value = min(value, descend(rules, offers, centre, (low, high), 10, taken)[0])
                found[n_found % len(found)], n_found = centre[0], n_found + 1
                if len(units) and level(rules, offers, units, centre, (low, high), best + tolerance):
                    work += 50 * n
                    continue
                best = value
            elif proven < best - tolerance:  # the packing gave up, and would do so in any smaller box
                best = proven
            elif value < wanted and mass * diagonal < value - best + tolerance:
                found[n_found % len(found)], n_found = middle, n_found + 1
            for _ in range(len(corners) if 0.5 * mass * diagonal < value - best + tolerance else 0):
                corner = corners.argmin()
                if corners[corner] >= best - tolerance:
                    break
                for client in range(n):
                    values[client] = central[client]
                for axis in range(d):
                    for client in range(n):
                        values[client] += tilts[axis, client] * (2 * (corner >> axis & 1) - 1)
                corners[corner], work = (
                    max(corners[corner], best_set(rules, values, prices, 0.0, taken[0])[0]),
                    work + 3 * n,
                )
                if corners[corner] < best - tolerance:
                    break
        size = 0.0
        for resource in range(len(prices)):
            size += (
                abs(prices[resource] * rules.bounds[int(prices[resource] > 0), resource]) if prices[resource] else 0.0
            )
        bound = corners.min() - 8 * (n + d) * EPSILON * (size + mass * diagonal)
        if corners.min() >= best - tolerance:
            floor, top = min(floor, bound), top - 1
            continue
        half[widest] /= 2
        for axis in range(d):
            middles[top + 1, axis], halves[top + 1, axis] = middle[axis], half[axis]
        for resource in range(len(prices)):
            all_prices[top + 1, resource] = prices[resource]
        middles[top + 1, widest] += half[widest]
        middle[widest] -= half[widest]
        bounds[top], bounds[top + 1], top = max(bound, bounds[top]), max(bound, bounds[top]), top + 1
    return min(floor, best), n_found, work
