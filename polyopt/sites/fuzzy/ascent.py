"""The Lagrangian bound on discrete fuzzy k-means, with the rows "a client's memberships add up to 1" relaxed.

Site j is then worth ρ_j = Σ_i min (c_ij r² − λ_i r) over 0 ≤ r ≤ 1, which is reached at r = min(1, λ_i / 2c_ij).
The bound is Σ λ_i plus the k least values, and averaged subgradients raise it. The fuzzy plan calls it.
"""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, summing_kernel
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.proofs import FuzzyMultipliers
from polyopt.sites.neighbourhood import closeness

_STEPS = 600


def bound_by_memberships(siting: Siting, table: Array, state: SearchState) -> None:
    """Raise the bound of `state`, which has an answer. `table` holds the costs of `siting`."""
    multipliers = best = 2 / closeness(siting, state.answer.sites).sum(axis=0)  # the answer's own marginal costs
    scales, values = np.maximum(best / best.mean(), 0.3), np.empty(siting.n_sites)
    best_bound, step, direction = -np.inf, 0.5, np.zeros(len(best))
    for iteration in range(_STEPS):
        if state.finished or step < 1e-4:
            return
        _value_sites(table, multipliers, values)
        opened = np.lexsort((values, ~np.isin(siting.all_sites, siting.fixed)))[: siting.most]
        offered, worth = multipliers.sum(), values[opened].sum()
        bound = offered + worth - 2 * (len(best) + len(opened) + 16) * EPSILON * (offered - worth)
        step *= 1.1 if bound > best_bound else 0.97
        if bound > best_bound:
            best_bound, best = bound, multipliers
            state.raise_bound(bound, FuzzyMultipliers(best))
        costs = table[opened]
        shares = np.divide(multipliers / 2, costs, out=np.ones_like(costs), where=costs > multipliers / 2)
        direction += (0.1 if iteration else 1.0) * (1 - shares.sum(axis=0) - direction)
        if (length := direction @ (scales * direction)) < 1e-20:
            return
        multipliers = np.maximum(best + min(step, 4) * (state.cost - best_bound) / length * scales * direction, 0)


@summing_kernel
def _value_sites(table: Array, multipliers: Array, values: Array) -> None:
    for site in range(len(table)):
        row, total = table[site], 0.0
        for client in range(len(row)):
            cost, offer = row[client], multipliers[client]
            total += cost - offer if 2 * cost <= offer else -0.25 * offer * (offer / cost)
        values[site] = total
