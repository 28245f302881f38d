"""The bound by patches over candidates: the clients outside them are priced, and each patch's tree is replayed."""

import numpy as np

from polyopt import proofs
from polyopt.certificates.lagrangian import lagrangian_tree
from polyopt.certificates.replay import ROUNDOFF, indices, lowered_sum, numbers, require
from polyopt.core.evaluation import groups_of
from polyopt.core.siting import Siting


def patches_bound(siting: Siting, proof: proofs.Patches) -> float:
    """It drops any size bounds. A site that pays to open, or is fixed, is paid for here and is free in its patch."""
    count, price, offers = len(proof.trees), float(numbers(proof.price)), numbers(proof.multipliers, siting.n_clients)
    of_client, claims = indices(proof.patch_of, count, -1, length=siting.n_clients), numbers(proof.bounds, count)
    require((offers >= 0).all(), "A multiplier is negative.")
    gains, of_site = np.zeros(siting.n_sites), np.full(siting.n_sites, -1)
    for position, lengths, clients, costs in siting.pairs(siting.all_sites, offers):
        row, surplus = np.repeat(np.arange(len(position)), lengths), np.maximum(offers[clients] - costs, 0.0)
        is_inside = (of_client[clients] >= 0) & (surplus > 0)
        gains[position] = np.bincount(row, surplus * ~is_inside, len(position))
        of_site[position[row[is_inside]]] = of_client[clients[is_inside]]
        require((of_site[position[row[is_inside]]] == of_client[clients[is_inside]]).all(), "Two patches share a site.")
    values = siting.opening + price - gains - (siting.n_clients + 8) * ROUNDOFF * gains
    values -= 4 * ROUNDOFF * (siting.opening + abs(price))
    is_paid, bounds = (values < 0) | ~siting.movable(siting.all_sites), []
    for sites, clients, tree, claim in zip(groups_of(of_site, count), groups_of(of_client, count), proof.trees, claims):
        require(len(sites) and len(clients), "A patch is empty.")
        table = np.vstack([np.minimum(siting.costs(sites, clients), offers[clients]), offers[clients]])
        patch = Siting.from_table(table, np.append(np.where(is_paid[sites], 0.0, values[sites]), 0.0), 1, len(table))
        bounds.append(0.0 if tree is None else lagrangian_tree(patch, tree, claim * (1 - 4e-10)))
    by_count = min(-price * siting.most, -price * siting.fewest)
    return lowered_sum(offers[of_client < 0], values[is_paid], bounds, by_count)
