"""What follows at a node of the priced tree from its rules alone, for `certificates.priced`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.certificates.regions import Region
from polyopt.core.constraints import Constraints, Terms


class Pairs(NamedTuple):
    """The pairs of a site and a client still allowed, by site and then client. `terms` has a column for each."""

    site: Array
    client: Array
    cost: Array
    terms: Terms

    def where(self, kept: Array) -> "Pairs":
        column, row, factor = terms = self.terms
        if len(row):
            terms = Terms((np.cumsum(kept) - 1)[column[kept[column]]], row[kept[column]], factor[kept[column]])
        return Pairs(self.site[kept], self.client[kept], self.cost[kept], terms)

    @classmethod
    def joined(cls, blocks: Iterable["Pairs"]) -> "Pairs":
        blocks = list(blocks)
        firsts = np.cumsum([0, *(len(block.site) for block in blocks)])
        terms = [block.terms._replace(column=block.terms.column + first) for block, first in zip(blocks, firsts)]
        site, client, cost = (np.concatenate(arrays) for arrays in zip(*(block[:3] for block in blocks)))
        return cls(site, client, cost, Terms(*map(np.concatenate, zip(*terms))))


@dataclass(frozen=True)
class Node:
    """`status` is 1 for open, −1 for closed and 0 for free. `pairs` is None while all are allowed."""

    status: Array
    pairs: Pairs | None
    low: Array
    high: Array
    regions: list[Region]


def narrowed(constraints: Constraints, node: Node | None) -> Node | None:
    """The node without the sites and pairs that no solution of it can use; None if it has no solution."""
    while node is not None and node.pairs is not None:
        before, node = node, _by_clusters(constraints, node, node.pairs)
        if node is not None and node.pairs is not None and constraints.n_rows:
            node = _by_rows(constraints, node, node.pairs)
        if node is not None and _size(node) == _size(before):
            break
    return node


def _size(node: Node) -> tuple[int, int, bytes]:
    return (
        len(node.pairs.site) if node.pairs else 0,
        int(np.count_nonzero(node.status)),
        (node.high - node.low).tobytes(),
    )


def _by_clusters(constraints: Constraints, node: Node, pairs: Pairs) -> Node | None:
    limits, n, m, status = constraints.limits, constraints.n_clients, constraints.n_units, node.status.copy()
    pairs = pairs.where(status[pairs.site] >= 0) if (status[pairs.site] < 0).any() else pairs
    site, client, counts = pairs.site, pairs.client, np.bincount(pairs.client, minlength=n)
    is_own, lacks_own = client == limits.own[site], limits.own >= 0
    lacks_own[site[is_own]] = False
    # A client is bound to its last option, and to an open site of its own. If to two, one will lack it next time.
    is_bound, site_of = (counts[client] == 1) | (is_own & (status[site] == 1)), np.full(n, -1)
    site_of[client[is_bound]], status[site[is_bound]] = site[is_bound], 1
    if not counts.all() or (lacks_own & (status == 1)).any():
        return None
    status[lacks_own], placed, is_loose = -1, np.flatnonzero(site_of >= 0), site_of[client] < 0
    kept = is_loose | (site_of[client] == site)
    for uses, upper in zip(limits.uses, limits.upper):
        kept &= np.bincount(site_of[placed], uses[placed], m)[site] + uses[client] * is_loose <= upper[site]
    for near, far in (constraints.apart.T, constraints.apart.T[::-1]) if len(constraints.apart) else ():
        is_real = (site_of[far] >= 0) & (site_of[far] < constraints.n_real)
        kept &= ~np.isin(site * n + client, (site_of[far] * n + near)[is_real])
    return replace(node, status=status, pairs=pairs if kept.all() else pairs.where(kept))


def _by_rows(constraints: Constraints, node: Node, pairs: Pairs) -> Node | None:
    """No column may move so far from its best end that a row breaks even with all others at theirs."""
    is_last = np.bincount(pairs.client, minlength=constraints.n_clients)[pairs.client] == 1
    lows = [1.0 * (node.status == 1), 1.0 * is_last, node.low.copy()]
    highs = [1.0 * (node.status >= 0), np.ones(len(is_last)), node.high.copy()]
    kinds, slack = (constraints.unit_terms, pairs.terms, constraints.variable_terms), constraints.row_limits
    slack = slack + 5e-14 * np.abs(slack)
    for (column, row, factor), low, high in zip(kinds, lows, highs):
        least = np.minimum(factor * low[column], factor * high[column])
        slack = slack + np.bincount(row, 5e-13 * np.abs(least) - least, len(slack))
    if (slack < 0).any():
        return None
    wholes = lows[0] >= 0, lows[1] >= 0, constraints.variables.integer
    for (column, row, factor), low, high, is_whole in zip(kinds, lows, highs, wholes):
        reach = np.floor(slack[row] / np.abs(factor))
        is_tight = (reach < (high - low)[column]) & is_whole[column]
        up, down, tops, bottoms = (
            is_tight & (factor > 0),
            is_tight & (factor < 0),
            low[column] + reach,
            high[column] - reach,
        )
        np.minimum.at(high, column[up], tops[up])
        np.maximum.at(low, column[down], bottoms[down])
    if any((low > high).any() for low, high in zip(lows, highs)):
        return None
    status = (lows[0] + highs[0] - 1).astype(np.int64)
    return replace(node, status=status, pairs=pairs.where(highs[1] > 0), low=lows[2], high=highs[2])
