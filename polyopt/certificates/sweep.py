"""That so many sites cannot cover the clients, by listing the partial covers again, for `sites` and `covering`.

Every cover has a site for its first uncovered client, so each is reached by adding such sites, or is no better than one
that is. A partial cover needs at least the prices of its uncovered clients in further sites.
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


def _unbeaten(bits: Array, counts: Array, bounds: Array) -> Array:
    """Rows such that every row has no more clients and no fewer sites than one of them."""
    order = np.argsort(bounds)
    better = order[supersets(bits[order], counts[order], len(bits))]
    if (bits[order] & ~bits[better]).any() or (counts[better] > counts[order]).any():
        raise AssertionError("a partial cover was said to lie within one that it does not")
    return np.unique(better)


def _first_missing(bits: Array) -> Array:
    word = (~bits != 0).argmax(axis=1)
    found = bits[np.arange(len(bits)), word]
    return 64 * word + np.bitwise_count(found & ~(found + np.uint64(1)))


def require_no_cover(matrix: sparse.csr_array, proof: proofs.Swept) -> None:
    """`matrix` has a row per site, with a 1 for each client that it covers."""
    require(n := matrix.shape[1], "The record has no clients.")
    order, prices = indices(proof.order, n, length=n), numbers(proof.prices, n)
    require(len(np.unique(order)) == n and (prices >= 0).all(), "The record's order or prices do not fit the clients.")
    prices = prices[order] / (matrix @ prices).max(initial=1.0)
    if prices.sum() > proof.count + _MARGIN or not matrix.sum(axis=0).all():
        return
    require(matrix.shape[0] * n <= _MOST_PAIRS, "There are too many sites and clients to list the partial covers.")
    covers = (matrix[matrix.sum(axis=1) > 0][:, order] > 0).toarray()
    covers = covers[[prices.sum() + 1 - prices[row].sum() <= proof.count + _MARGIN for row in covers]]
    if not covers.any(axis=0).all():
        return
    words = int((n - covers[:, ::-1].argmax(axis=1) - covers.argmax(axis=1)).max()) // 64 + 3
    sites, prices = np.pad(packed(covers), ((0, 0), (0, words))), np.pad(prices, (0, 64 * (words + 1)))
    members = np.unpackbits(np.arange(1 << 8, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    worths = prices[: len(prices) // 8 * 8].reshape(-1, 8) @ members.T
    waiting, listed = defaultdict(list), 0
    waiting[0].append((np.zeros((1, words), np.uint64), np.zeros(1, np.int64), prices.sum(keepdims=True)))
    for client in range(n):
        if client not in waiting:
            continue
        bits, counts, bounds = map(np.concatenate, zip(*waiting.pop(client)))
        require((listed := listed + bits.size) < _MOST_LISTED, "Listing the partial covers again takes too long.")
        kept, start = _unbeaten(bits, counts, bounds), client // 64
        options = sites[covers[:, client], start : start + words] | np.bitwise_and.reduce(bits)
        sizes = np.bitwise_count(options).sum(axis=1, dtype=np.int64)
        options = options[_unbeaten(options, 0 * sizes, -sizes)]
        for part in blocks(len(kept), options.size, 1 << 18):
            some = kept[part]
            gained = (options & ~bits[some, None]).view(np.uint8)
            varying = np.flatnonzero(np.bitwise_or.reduce(gained.reshape(-1, 8 * words)))
            raised = bounds[some, None] + 1 - worths[8 * start + varying, gained[:, :, varying]].sum(axis=2)
            parent, option = np.nonzero((raised <= proof.count + _MARGIN) & (counts[some, None] < proof.count))
            grown = bits[some[parent]] | options[option]
            missing = _first_missing(grown)
            require((64 * start + missing < n).all(), "So many sites do cover the clients.")
            for place in np.unique(missing).tolist():
                rows = np.flatnonzero(missing == place)
                moved = np.zeros((len(rows), words), np.uint64)
                moved[:, : words - place // 64] = grown[rows, place // 64 :]
                waiting[64 * start + place].append(
                    (moved, counts[some[parent[rows]]] + 1, raised[parent[rows], option[rows]])
                )
