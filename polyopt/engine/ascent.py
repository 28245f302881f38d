"""The Lagrangian bound of a location problem, with the rows "each client is served once" relaxed.

bound(λ) = Σ λ_i + the least sum of site values ρ_j(λ) over the allowed sets of open sites. It is
raised by the volume algorithm (Barahona and Anbil, "The volume algorithm: producing primal solutions
with a subgradient method"), whose running average of open sets estimates the LP solution.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel, summing_kernel
from polyopt.engine.choice import FREE, OPEN, Choice, choose, flip_costs
from polyopt.engine.site_values import CostLists, count_service, value_sites


class Dual(NamedTuple):
    """The state of an ascent: best multipliers, averaged subgradient, and averaged openings per site."""

    multipliers: Array
    direction: Array
    share: Array

    def copy(self) -> "Dual":
        return Dual(self.multipliers.copy(), self.direction.copy(), self.share.copy())


@kernel
def _total(values: Array, decided: Array, multipliers: Array) -> float:
    """Σ λ plus the open sites' values, less what rounding can have added."""
    total, magnitude = 0.0, 0.0
    for position in range(len(values)):
        if decided[position] == OPEN:
            total += values[position]
            magnitude += abs(values[position])
    for multiplier in multipliers:
        total += multiplier
        magnitude += abs(multiplier)
    return total if total == np.inf else total - (len(multipliers) + len(values) + 16) * EPSILON * magnitude


def certify(lists: CostLists, choice: Choice, multipliers: Array) -> tuple[float, Array, Array]:
    """The bound; which sites its best set opens; and per free site, the bound if it went the other way."""
    sites = choice.sites
    values, decided, limits = (np.empty(len(sites)), np.empty_like(choice.status), np.empty((len(choice.most), 2)))
    opens, flipped = np.zeros(len(lists.start), np.bool_), np.full(len(lists.start), -np.inf)
    value_sites(lists, sites, multipliers, values)
    feasible = choose(choice, values, decided, limits, np.empty(len(sites) + 1))
    bound = _total(values, decided, multipliers) if feasible else np.inf
    if bound < np.inf:
        opens[sites] = decided == OPEN
        rises = flip_costs(choice, values, decided, limits) * (1 - 8 * EPSILON)
        flipped[sites] = np.where(choice.status == FREE, bound + rises, -np.inf)
    return bound, opens, flipped


@summing_kernel
def ascend(
    lists: CostLists,
    choice: Choice,
    dual: Dual,
    scales: Array,
    target: float,
    cutoff: float,
    step: float,
    memory: float,
    iterations: int,
) -> float:
    """Improve `dual` in place with Polyak steps towards `target`, until the bound reaches `cutoff`.

    `scales` is each multiplier's natural unit, and `memory` the weight of a new subgradient in the
    averages. Returns the adapted `step` factor.
    """
    best, direction, share = dual
    n_clients, caps = len(best), lists.caps
    sites, limits = choice.sites, np.empty((len(choice.most), 2))
    values, scratch, decided = np.empty(len(sites)), np.empty(len(sites) + 1), choice.status.copy()
    trial, served, picked = best.copy(), np.empty(n_clients), np.empty(len(sites), np.int64)
    best_bound, failures = -np.inf, 0
    floor = -np.inf if lists.sized else 0.0
    for iteration in range(iterations):
        value_sites(lists, sites, trial, values)
        bound = _total(values, decided, trial) if choose(choice, values, decided, limits, scratch) else np.inf
        improved = bound > best_bound
        if improved:
            best_bound = bound
            for client in range(n_clients):
                best[client] = trial[client]
            if bound >= cutoff:
                break
        n_picked = 0
        for position in range(len(sites)):
            picked[n_picked] = sites[position]
            n_picked += decided[position] == OPEN
        for client in range(n_clients):
            served[client] = 0.0
        count_service(lists, picked[:n_picked], trial, served)
        old_old, old_new, new_new = 0.0, 0.0, 0.0
        for client in range(n_clients):
            slope = 1.0 - served[client]
            old_old += scales[client] * direction[client] * direction[client]
            old_new += scales[client] * direction[client] * slope
            new_new += scales[client] * slope * slope
        # The weight that makes the averaged direction shortest, within limits.
        weight = (old_old - old_new) / max(old_old - 2 * old_new + new_new, 1e-300)
        weight = 1.0 if old_old == 0 else min(max(weight, 0.1 * memory), memory)
        norm = 0.0
        for client in range(n_clients):
            direction[client] += weight * (1.0 - served[client] - direction[client])
            blocked = best[client] >= caps[client] if direction[client] > 0 else best[client] <= floor
            norm += 0.0 if blocked else scales[client] * direction[client] * direction[client]
        for position in range(len(sites)):
            share[sites[position]] += weight * ((decided[position] == OPEN) - share[sites[position]])
        if norm <= 1e-300 or new_new == 0:
            break
        if iteration > 0:
            failures = 0 if improved else failures + 1
            if improved and old_new >= 0:
                step = min(step * 1.1, 2.0)
            elif failures >= 10:
                step, failures = step * 0.66, 0
        length = step * (target - best_bound) / norm
        for client in range(n_clients):
            trial[client] = max(min(best[client] + length * scales[client] * direction[client], caps[client]), floor)
    return step
