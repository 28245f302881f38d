"""That so many sites cannot cover the clients, by listing the partial covers again, for `sites` and `covering`.

Every cover has a site for its first uncovered client, so each is reached by adding such sites, or is no better than one
that is. A partial cover needs at least the prices of its uncovered clients in further sites and fines.
"""

from collections import defaultdict

import numpy as np
from scipy import sparse

from polyopt import proofs
from polyopt._runtime.kernels import Array, blocks
from polyopt.certificates.replay import indices, numbers, require
from polyopt.core.subsets import packed, supersets

_MARGIN = 1e-7  # of a site, for rounding
_MOST_PAIRS = 500_000_000
_MOST_LISTED = 10_000_000_000  # words of partial covers


def _unbeaten(bits: Array, counts: Array, fines: Array, bounds: Array) -> Array:
    """Rows such that every row has no more clients, no fewer sites and no lower fines than one of them."""
    order = np.lexsort((bounds, fines))
    better = order[supersets(bits[order], counts[order], len(bits))]
    if (
        (bits[order] & ~bits[better]).any()
        or (counts[better] > counts[order]).any()
        or (fines[better] > fines[order]).any()
    ):
        raise AssertionError("a partial cover was said to lie within one that it does not")
    return np.unique(better)


def _first_missing(bits: Array) -> Array:
    word = (~bits != 0).argmax(axis=1)
    found = bits[np.arange(len(bits)), word]
    return 64 * word + np.bitwise_count(found & ~(found + np.uint64(1)))


def require_no_cover(matrix: sparse.csr_array, proof: proofs.Swept, weights: Array | None = None) -> None:
    """`matrix` has a row per site, with a 1 for each client that it covers. Clients with `weights` can be left out."""
    require(n := matrix.shape[1], "The record has no clients.")
    order, prices = indices(proof.order, n, length=n), numbers(proof.prices, n)
    require(len(np.unique(order)) == n and (prices >= 0).all(), "The record's order or prices do not fit the clients.")
    fines, total = np.full(n, np.inf), 0.0
    if weights is not None:
        require(
            1e-280 < proof.site_price < 1e280 and 0 <= proof.uncovered / proof.site_price < 1e6,
            "A price is out of range.",
        )
        fines, total = weights[order] / proof.site_price, proof.uncovered / proof.site_price * (1 + 1e-11)
    prices = np.minimum(prices[order] / (matrix @ prices).max(initial=1.0), fines)
    if prices.sum() <= (limit := proof.count + total + _MARGIN) and proof.count >= 0:
        require(matrix.shape[0] * n <= _MOST_PAIRS, "There are too many sites and clients to list the partial covers.")
        covers = (matrix[:, order] > 0).toarray()
        is_useful = [row.any() and prices.sum() + 1 - prices[row].sum() <= limit for row in covers]
        _list_partial_covers(covers[np.array(is_useful, np.bool_)], prices, fines, (proof.count, total, limit))


def _list_partial_covers(covers: Array, prices: Array, fines: Array, limits: tuple[int, float, float]) -> None:
    """Each has its clients as bits, its number of sites, its fines and its bound, which stay within the `limits`."""
    n, (most, total, limit) = len(prices), limits
    words = int((n - covers[:, ::-1].argmax(axis=1) - covers.argmax(axis=1)).max(initial=0)) // 64 + 3
    sites, padded = np.pad(packed(covers), ((0, 0), (0, words))), np.pad(prices, (0, 64 * (words + 1)))
    members = np.unpackbits(np.arange(1 << 8, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    worths, waiting, listed = padded[: len(padded) // 8 * 8].reshape(-1, 8) @ members.T, defaultdict[int, list](list), 0
    waiting[0].append((np.zeros((1, words), np.uint64), np.zeros(1, np.int64), np.zeros(1), prices.sum(keepdims=True)))

    def put_off(start: int, bits: Array, *rest: Array) -> None:
        missing = _first_missing(bits)
        require((64 * start + missing < n).all(), "So many sites do cover the clients.")
        for place in np.unique(missing).tolist():
            rows = np.flatnonzero(missing == place)
            moved = np.zeros((len(rows), words), np.uint64)
            moved[:, : words - place // 64] = bits[rows, place // 64 :]
            waiting[64 * start + place].append((moved, *(each[rows] for each in rest)))

    for client in (client for client in range(n) if client in waiting):
        bits, counts, paid, bounds = map(np.concatenate, zip(*waiting.pop(client)))
        require((listed := listed + bits.size) < _MOST_LISTED, "Listing the partial covers again takes too long.")
        kept, start = _unbeaten(bits, counts, paid, bounds), client // 64
        raised, alone = bounds + fines[client] - prices[client], packed(np.arange(64 * words)[None] == client % 64)
        if len(some := kept[((raised <= limit) & (paid + fines[client] <= total))[kept]]):
            put_off(start, bits[some] | alone, counts[some], paid[some] + fines[client], raised[some])
        options = sites[covers[:, client], start : start + words] | np.bitwise_and.reduce(bits)
        sizes = np.bitwise_count(options).sum(axis=1, dtype=np.int64)
        options = options[_unbeaten(options, 0 * sizes, 0 * sizes, -sizes)]
        for part in blocks(len(kept) * bool(len(options)), options.size, 1 << 18):
            some = kept[part]
            gained = (options & ~bits[some, None]).view(np.uint8)
            varying = np.flatnonzero(np.bitwise_or.reduce(gained.reshape(-1, 8 * words)))
            raised = bounds[some, None] + 1 - worths[8 * start + varying, gained[:, :, varying]].sum(axis=2)
            row, option = np.nonzero((raised <= limit) & (counts[some, None] < most))
            put_off(
                start, bits[some[row]] | options[option], counts[some[row]] + 1, paid[some[row]], raised[row, option]
            )
