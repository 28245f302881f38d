"""The Lagrangian bound of a location problem, with the rows "each client is served once" relaxed.

bound(λ) = Σ λ_i + the least sum of site values ρ_j(λ) over the allowed sets of open sites. `ascend` raises it with
the steps of `volume`, and `certify` evaluates it. The location tree calls both, and k-means ascends on trial centres.
"""

from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel, summing_kernel
from polyopt.engine.choice import FREE, OPEN, Choice, choose, flip_costs
from polyopt.engine.site_values import CostLists, count_service, value_sites
from polyopt.engine.volume import Pace, Range, adapted, advance, blend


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
    values = np.empty(len(choice.sites))
    value_sites(lists, choice.sites, multipliers, values)
    return certify_values(values, choice, multipliers, len(lists.start))


def certify_values(values: Array, choice: Choice, multipliers: Array, n_sites: int) -> tuple[float, Array, Array]:
    """The same from the `values` of the choice's sites."""
    sites, decided, limits = choice.sites, np.empty_like(choice.status), np.empty((len(choice.most), 2))
    opens, flipped = np.zeros(n_sites, np.bool_), np.full(n_sites, -np.inf)
    feasible = choose(choice, values, decided, limits, np.empty(len(sites) + 1))
    bound = _total(values, decided, multipliers) if feasible else np.inf
    if bound < np.inf:
        opens[sites] = decided == OPEN
        rises = flip_costs(choice, values, decided, limits) * (1 - 8 * EPSILON)
        flipped[sites] = np.where(choice.status == FREE, bound + rises, -np.inf)
    return bound, opens, flipped


@summing_kernel
def ascend(lists: CostLists, choice: Choice, dual: Dual, scales: Array, pace: Pace) -> float:
    """Improve `dual` in place. `scales` is each multiplier's natural unit. Returns the adapted step factor."""
    best, direction, share = dual
    target, cutoff, step, memory, iterations = pace
    n_clients = len(best)
    allowed = Range(scales, np.full(n_clients, -np.inf if lists.sized else 0.0), lists.caps)
    sites, limits = choice.sites, np.empty((len(choice.most), 2))
    values, scratch, decided = np.empty(len(sites)), np.empty(len(sites) + 1), choice.status.copy()
    trial, slope, picked = best.copy(), np.empty(n_clients), np.empty(len(sites), np.int64)
    best_bound, failures = -np.inf, 0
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
            slope[client] = 0.0
        count_service(lists, picked[:n_picked], trial, slope)
        for client in range(n_clients):
            slope[client] = 1.0 - slope[client]
        weight, agreed, norm = blend(direction, slope, best, allowed, memory)
        for position in range(len(sites)):
            share[sites[position]] += weight * ((decided[position] == OPEN) - share[sites[position]])
        if norm <= 1e-300:
            break
        if iteration > 0:
            step, failures = adapted(step, failures, improved, agreed)
        advance(best, direction, allowed, step * (target - best_bound) / norm, trial)
    return step
