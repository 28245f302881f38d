"""Pairs of a site and a client that are close or cheap, a few sites at a time, and what is read off them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, kernel


class Piece(NamedTuple):
    """The site at `position[s]` of those asked for has the next `lengths[s]` entries, by ascending client."""

    position: Array
    lengths: Array
    client: Array
    value: Array


def piece_of(block: Array, position: Array, clients: Array, limits: Array) -> Piece:
    """The finite entries of a sites-by-`clients` block that are within their clients' `limits`."""
    return Piece(position, *_entries_within(block, clients, np.minimum(limits[clients], np.finfo(float).max)))


@kernel
def _entries_within(block: Array, clients: Array, limits: Array) -> tuple[Array, Array, Array]:
    lengths = np.empty(len(block), np.int64)
    for row in range(len(block)):
        values, length = block[row], 0
        for column in range(len(limits)):
            length += values[column] <= limits[column]
        lengths[row] = length
    # One spare entry lets the loop below write without branching.
    kept, entries, entry = np.empty(lengths.sum() + 1, np.uint32), np.empty(lengths.sum() + 1), np.uint64(0)
    for row in range(len(block)):
        values = block[row]
        for column in range(len(limits)):
            kept[entry], entries[entry] = clients[column], values[column]
            entry += np.uint64(values[column] <= limits[column])
    return lengths, kept[:-1], entries[:-1]


def joined(pieces: Iterable[Piece]) -> Piece:
    none = np.empty(0, np.int64)
    return Piece(*map(np.concatenate, zip(Piece(none, none, np.empty(0, np.uint32), np.empty(0)), *pieces)))


def as_matrix(pieces: Iterable[Piece], n_clients: int) -> sparse.csr_array:
    """With a row per site, in the order in which they were asked for. Zeros stay stored."""
    position, lengths, client, value = joined(pieces)
    starts = np.append(0, np.cumsum(lengths))
    kind = np.int32 if starts[-1] < 2**31 else np.int64
    matrix = sparse.csr_array((value, client.astype(kind), starts.astype(kind)), shape=(len(position), n_clients))
    return matrix if (np.diff(position) > 0).all() else matrix[np.argsort(position)]


def two_least(pieces: Iterable[Piece], n_clients: int) -> tuple[Array, Array, Array]:
    """For each client, the first position of its least value, that value and the next; inf where there is none."""
    position, values = np.zeros(n_clients, np.int64), np.full((2, n_clients), np.inf)
    for piece in pieces:
        _keep_two_least(piece, position, values[0], values[1])
    return position, values[0], values[1]


@kernel
def _keep_two_least(piece: Piece, position: Array, first: Array, second: Array) -> None:
    start = 0
    for site, length in zip(piece.position, piece.lengths):
        for entry in range(start, start + length):
            client, value = piece.client[entry], piece.value[entry]
            if value < first[client] or (value == first[client] and site < position[client]):
                position[client], first[client], second[client] = site, value, first[client]
            else:
                second[client] = min(second[client], value)
        start += length


def block_of(by_site: sparse.csr_array, sites: Array, clients: Array | None) -> Array:
    """Rows and columns of a sparse matrix, with inf where it has no entry."""
    rows = by_site.indptr, by_site.indices, by_site.data
    if clients is None:
        return _filled(rows, sites, np.empty(0, np.int64), by_site.shape[1])
    distinct, back = np.unique(clients, return_inverse=True)
    return _filled(rows, sites, distinct.astype(np.int64), len(distinct)).take(back, axis=1)


@kernel
def _filled(rows: tuple, sites: Array, clients: Array, width: int) -> Array:
    (starts, indices, values), block = rows, np.full((len(sites), width), np.inf)
    for row, site in enumerate(sites):
        listed = indices[starts[site] : starts[site + 1]]
        if 0 < len(clients) < len(listed):
            for column, client in enumerate(clients):
                at = np.searchsorted(listed, client)
                if at < len(listed) and listed[at] == client:
                    block[row, column] = values[starts[site] + at]
            continue
        for at in range(len(listed) if width else 0):
            column = np.searchsorted(clients, listed[at]) if len(clients) else listed[at]
            if not len(clients) or (column < width and clients[column] == listed[at]):
                block[row, column] = values[starts[site] + at]
    return block
