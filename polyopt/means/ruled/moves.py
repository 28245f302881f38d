"""Iterated local search for k-means under resources and rivals, in one kernel. `RuledSearch` calls it.

A trial moves a centre, or pushes a client into another cluster. Clients then move one at a time, priced with the shift
of the means, and only around the clusters that have changed. Rivals in one cluster pay a penalty that doubles until
they part. Resources get an augmented Lagrangian: a price per cluster, and a quadratic penalty that stiffens.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, kernel, summing_kernel
from polyopt.core.constraints import Limits

_ROUNDS = 25  # of rising penalties in a trial
_SWEEPS = 30
_WAKING = 6  # prices keep all clusters changing, so clients deep inside one are looked at only in every so many sweeps


class Layout(NamedTuple):
    """A clustering of the clients. `prices` are by resource and cluster, in units of a usual amount."""

    labels: Array
    centres: Array
    masses: Array
    counts: Array
    loads: Array
    prices: Array


class Terrain(NamedTuple):
    """The clients, with resources in units of their usual amounts. `penalties` are by pair, and start at `usual`."""

    rows: Array
    weights: Array
    limits: Limits
    apart: Array
    penalties: Array
    usual: float


def layout_of(terrain: Terrain, labels: Array, k: int) -> Layout:
    by_resource = np.zeros((2, len(terrain.limits.uses), k))
    layout = Layout(labels.copy(), np.zeros((k, terrain.rows.shape[1])), np.zeros(k), np.zeros(k), *by_resource)
    add_up(terrain, layout)
    return layout


@summing_kernel
def add_up(terrain: Terrain, layout: Layout) -> float:
    """The means, masses, counts and loads from the labels. Returns the cost."""
    rows, weights, uses, (labels, centres, masses, counts, loads, _) = (
        terrain.rows,
        terrain.weights,
        terrain.limits.uses,
        layout,
    )
    centres[:], masses[:], counts[:], loads[:], cost = 0.0, 0.0, 0.0, 0.0, 0.0
    for client, home in enumerate(labels):
        masses[home], counts[home] = masses[home] + weights[client], counts[home] + 1
        for axis in range(rows.shape[1]):
            centres[home, axis] += weights[client] * rows[client, axis]
        for resource in range(len(uses)):
            loads[resource, home] += uses[resource, client]
    for cluster in range(len(masses)):
        for axis in range(rows.shape[1]):
            centres[cluster, axis] /= max(masses[cluster], 1e-300)
    for client, home in enumerate(labels):
        for axis in range(rows.shape[1]):
            cost += weights[client] * (rows[client, axis] - centres[home, axis]) ** 2
    return cost


@summing_kernel
def mend(terrain: Terrain, layout: Layout, changed: Array, pushed: int, hopeless: float, rounds: int) -> float:
    """Descend around the `changed` clusters until the rules hold. Returns the cost, or inf if that stays `hopeless`."""
    rows, weights, (uses, lower, upper, _, rival_start, rival, rival_pair, _), apart, penalties, usual = terrain
    (labels, centres, masses, counts, loads, prices), (n, d), k = layout, rows.shape, len(layout.masses)
    against, every, listed = np.zeros(k), np.arange(k), np.empty(k, np.int64)
    is_fresh, clashes, stiffness = changed.copy(), np.zeros(n, np.bool_), usual * min(1.0, 4 * k / n)

    is_deep = np.zeros(n, np.bool_)

    def square(client: int, cluster: int) -> float:
        total = 0.0
        for axis in range(d):
            total += (rows[client, axis] - centres[cluster, axis]) ** 2
        return total

    def miss(resource: int, cluster: int, added: float) -> float:
        load = loads[resource, cluster] + added + prices[resource, cluster] / stiffness
        return max(load - upper[resource, cluster], 0.0) + min(load - lower[resource, cluster], 0.0)

    def strain(client: int, cluster: int, sign: float) -> float:
        total = 0.0
        for resource in range(len(uses)):
            total += miss(resource, cluster, sign * uses[resource, client]) ** 2 - miss(resource, cluster, 0.0) ** 2
        return total * stiffness / 2

    def shift(client: int, cluster: int, sign: float) -> None:
        masses[cluster], counts[cluster], changed[cluster] = (
            masses[cluster] + sign * weights[client],
            counts[cluster] + sign,
            True,
        )
        for axis in range(d if masses[cluster] > 0 else 0):
            centres[cluster, axis] += (
                sign * weights[client] / masses[cluster] * (rows[client, axis] - centres[cluster, axis])
            )
        for resource in range(len(uses)):
            loads[resource, cluster] += sign * uses[resource, client]

    for round_ in range(rounds):
        for sweep in range(_SWEEPS):
            count = 0
            for cluster in range(k):
                is_fresh[cluster], listed[count] = changed[cluster], cluster
                count, changed[cluster] = count + changed[cluster], False
            for client in range(n if count or round_ else 0):
                home, weight = labels[client], weights[client]
                if counts[home] < 2 or (client == pushed and round_ < 3) or (sweep % _WAKING and is_deep[client]):
                    continue
                rest, is_near = masses[home] - weight, is_fresh[home] or clashes[client]
                saving = weight * masses[home] / rest * square(client, home) if rest > 1e-9 * weight else 0.0
                own, nearest = saving, np.inf
                saving, target = saving * (1 - 1e-9) - strain(client, home, -1.0), -1
                for link in range(rival_start[client], rival_start[client + 1] if is_near else 0):
                    against[labels[rival[link]]] += penalties[rival_pair[link]]
                saving += against[home] - 1e-9 * usual
                for cluster in every if is_near else listed[:count]:
                    added = against[cluster] + weight * masses[cluster] * square(client, cluster) / (
                        masses[cluster] + weight + 1e-300
                    )
                    if len(uses):
                        added += strain(client, cluster, 1.0)
                    nearest = min(nearest, added) if cluster != home else nearest
                    if added < saving and cluster != home:
                        for link in range(rival_start[client], 0 if is_near else rival_start[client + 1]):
                            added += penalties[rival_pair[link]] * (labels[rival[link]] == cluster)
                        saving, target = (added, cluster) if added < saving else (saving, target)
                for link in range(rival_start[client], rival_start[client + 1] if is_near else 0):
                    against[labels[rival[link]]] = 0.0
                clashes[client] = False
                if is_near and len(uses):
                    is_deep[client] = nearest - saving > 0.3 * own
                if target >= 0:
                    shift(client, home, -1.0)
                    shift(client, target, 1.0)
                    labels[client] = target
            if not changed.any():
                break
        cost, is_feasible = add_up(terrain, layout), True
        for pair in range(len(apart)):
            if labels[apart[pair, 0]] == labels[apart[pair, 1]]:
                penalties[pair] = (
                    2 * penalties[pair] if rounds <= _ROUNDS or round_ < 12 else penalties[pair] * 1.05 + usual
                )
                clashes[apart[pair, 0]], clashes[apart[pair, 1]], is_feasible = True, True, False
        for resource in range(len(uses)):
            for cluster in range(k):
                price, load = stiffness * miss(resource, cluster, 0.0), loads[resource, cluster]
                changed[cluster] |= price != prices[resource, cluster]
                prices[resource, cluster] = price
                is_feasible &= lower[resource, cluster] <= load <= upper[resource, cluster]
        if is_feasible:
            return cost
        if cost > hopeless and round_ >= 3 * (len(uses) > 0):
            break
        stiffness = min(stiffness * 1.3, 1e6 * usual)
    return np.inf


@kernel
def _copy(source: Layout, target: Layout) -> None:
    for client in range(len(source.labels)):
        target.labels[client] = source.labels[client]
    for resource in range(len(source.prices)):
        for cluster in range(len(source.masses)):
            target.prices[resource, cluster] = source.prices[resource, cluster]


@kernel
def run_trials(
    terrain: Terrain, layouts: tuple[Layout, Layout, Layout], costs: Array, draws: Array, heat: float
) -> None:
    """The layouts are a spare one, the present one and the best, and `costs` has the last two's.

    Each row of `draws` holds five uniform numbers for a trial. One that costs up to about `heat` more is accepted.
    """
    (trial, present, best), rows, k, n = layouts, terrain.rows, len(layouts[0].masses), len(terrain.rows)
    labels, changed = trial.labels, np.zeros(k, np.bool_)

    def nearest_other(client: int, home: int) -> int:
        least, found = np.inf, home
        for cluster in range(k):
            total = 0.0
            for axis in range(rows.shape[1]):
                total += (rows[client, axis] - trial.centres[cluster, axis]) ** 2
            if total < least and cluster != home:
                least, found = total, cluster
        return found

    for kind, place, other, luck, reach in draws:
        _copy(present, trial)
        add_up(terrain, trial)
        pushed, changed[:] = int(place * n), False
        home, target = labels[pushed], int(other * k)
        if kind < 0.6:  # a neighbour, which is pushed into or moves over
            target = nearest_other(pushed if reach < 0.7 else int(other * n), home)
        if target == home or trial.counts[home] < 2:
            continue
        for client in range(n if kind > 0.35 else 0):
            if labels[client] == target:
                labels[client] = nearest_other(client, target)
                changed[labels[client]] = True
        labels[pushed], changed[home], changed[target] = target, True, True
        add_up(terrain, trial)
        for pair in range(len(terrain.penalties)):
            terrain.penalties[pair] = max(0.9 * terrain.penalties[pair], terrain.usual)
        allowed = costs[0] - heat * np.log(1 - luck)
        cost = mend(terrain, trial, changed, pushed, allowed + 0.02 * costs[0] / k, _ROUNDS)
        if cost < allowed:
            costs[0] = cost
            _copy(trial, present)
            if cost < costs[1]:
                costs[1] = cost
                _copy(trial, best)
