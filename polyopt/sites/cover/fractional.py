"""The LP of set cover where every site counts 1, by a first-order method. `LeastCover` calls it before it sweeps.

The steps are primal-dual ones, drawn back towards the last restart (Lu and Yang, "Restarted Halpern PDHG for Linear
Programming"). They come much nearer to the LP than the volume algorithm does in the same time.
"""

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel, summing_kernel

_STEPS = 150  # between restarts
_BALANCE = 2.0  # of the sites' steps against the clients'
_GAIN = 0.03  # of a site; a round that gains less is the last


def fractional_cover(covers: sparse.csr_array, enough: float, rounds: int, clock: Clock) -> tuple[Array, Array]:
    """The clients' prices, which give no site more than 1, and the sites' shares.

    It ends once the prices add up to more than `enough`.
    """
    lists = _lists_of(covers)
    (prices, best), shares = np.zeros((2, covers.shape[1])), np.zeros(covers.shape[0])
    for _ in range(rounds):
        _take_steps(lists, prices, shares)
        gain = (fitted := _fitted(lists, prices.copy())).sum() - best.sum()
        best = fitted if gain > 0 else best
        if best.sum() > enough or abs(gain) < _GAIN or clock.expired:
            break
    return best, shares


def fitted_prices(covers: sparse.csr_array, prices: Array) -> Array:
    """Prices near these that give no site more than 1."""
    return _fitted(_lists_of(covers), prices.clip(0))


def _lists_of(covers: sparse.csr_array) -> tuple:
    by_client = covers.T.tocsr()
    return tuple(
        each for by in (covers, by_client) for each in (by.indptr.astype(np.int64), by.indices.astype(np.uint32))
    )


@summing_kernel
def _take_steps(lists: tuple, prices: Array, shares: Array) -> None:
    site_starts, clients, client_starts, sites = lists
    first_prices, first_shares, ahead = prices.copy(), shares.copy(), shares.copy()
    for step in range(_STEPS):
        pull, is_last = 1 / (step + 2), step == _STEPS - 1
        for site in range(len(shares)):
            own, offered = clients[site_starts[site] : site_starts[site + 1]], 0.0
            for client in own:
                offered += prices[client]
            share = max(shares[site] + _BALANCE * (offered - 1) / max(len(own), 1), 0.0)
            ahead[site] = 2 * share - shares[site]
            shares[site] = share if is_last else ahead[site] + pull * (first_shares[site] - ahead[site])
        for client in range(len(prices)):
            own, covered = sites[client_starts[client] : client_starts[client + 1]], 0.0
            for site in own:
                covered += ahead[site]
            price = max(prices[client] + (1 - covered) / (_BALANCE * len(own)), 0.0)
            beyond = 2 * price - prices[client]
            prices[client] = price if is_last else beyond + pull * (first_prices[client] - beyond)


@kernel
def _fitted(lists: tuple, prices: Array) -> Array:
    """Lower the prices until no site's clients offer more than 1, and then raise each as far as that allows."""
    site_starts, clients, client_starts, sites = lists
    room = np.empty(len(site_starts) - 1)
    for is_lowering in (True, False):
        for site in range(len(room)):
            own, total = clients[site_starts[site] : site_starts[site + 1]], 0.0
            for client in own:
                total += prices[client]
            for client in own[: len(own) * (is_lowering and total > 1)]:
                prices[client] /= total
            room[site] = 1 - total
    for share in (0.1, 0.2, 0.4, 1.0):
        for client in range(len(prices)):
            own, step = sites[client_starts[client] : client_starts[client + 1]], 1.0
            for site in own:
                step = min(step, share * room[site])
            for site in own:
                room[site] -= step
            prices[client] = max(prices[client] + step, 0.0)
    return prices
