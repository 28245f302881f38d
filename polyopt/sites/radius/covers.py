"""Exact k-center: bisect the radius, asking whether k sites cover a growing subset of the clients.

A subset that cannot be covered proves a bound for all clients. A cover of the subset either serves
everyone or shows which clients to add. Covers come from local search, so the branching tree runs in
full only just below the best radius. The k-center plan calls it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, blocks, summing_kernel
from polyopt.core.evaluation import groups_of
from polyopt.core.siting import Siting
from polyopt.core.subsets import undominated
from polyopt.engine import strategy
from polyopt.engine.state import SearchState
from polyopt.proofs import NoCover
from polyopt.sites.cover.least import LeastCover
from polyopt.sites.cover.reduction import reduced
from polyopt.sites.radius import search as center
from polyopt.sites.radius.bisection import bisect_radius
from polyopt.sites.sums.search import Sites

_FRACTIONAL_ROUNDS, _THIN = 12, 0.9  # of adding clients that a fractional cover serves less than this
_PROMISING = 1.03  # of the best radius, for a cover to be polished
_RIM, _REACH = 0.88, 1.04  # of a cover's radius: its clients from there on count, and sites that serve them within this
_POLISHED_GAP = 3e-4
_NEAR = 0.005  # of the best radius; so close to it, no fractional cover is too dear


@dataclass(frozen=True)
class CoverLimits:
    sampled_sites: int = 5_000  # that join a round's pool
    # A subset that barely lacks a cover is hard to rule out, so trees get all clients up to so many pairs, and so many
    # points in a cluster.
    full_pairs: float = 25_000_000
    full_cluster: float = 60
    large_cluster: float = 1000  # points, from which it pays to recentre covers and to add clients by fractional ones


class _Finding(NamedTuple):
    """The search for a cover of these clients by these sites, and the sites' shares in a fractional one."""

    state: SearchState
    sites: Array
    clients: Array
    shares: Array


class _CoverTable:
    """Which clients each of `sites` covers, and in `next_radius` the least cost that is not below the threshold."""

    def __init__(self, siting: Siting, sites: Array, threshold: float) -> None:
        self.sites, self.next_radius, self._siting, self.threshold = sites, math.inf, siting, threshold
        self._covers = np.empty((len(sites), 0), np.bool_)

    def for_clients(self, clients: Array) -> Array:
        """They start with those of the last call."""
        added = clients[self._covers.shape[1] :]
        more = np.empty((len(self.sites), len(added)), np.bool_)
        for part in blocks(len(self.sites), len(added), 1 << 17):
            least = _mark_below(self._siting.costs(self.sites[part], added), self.threshold, more[part])
            self.next_radius = min(self.next_radius, least)
        self._covers = np.concatenate([self._covers, more], axis=1)
        return self._covers


class CoverBisection:
    """Proves `state` for a k-center problem without size bounds, listing at most `pair_limit` pairs."""

    def __init__(
        self,
        siting: Siting,
        state: SearchState,
        sites: Array,
        clients: Array,
        rng: np.random.Generator,
        pair_limit: float,
    ) -> None:
        self._siting, self._state, self._rng, self._pair_limit = siting, state, rng, pair_limit
        self._sites, self._clients, self._lively = sites, clients, sites
        self._newest: tuple[float, Array] | None = None  # the best cover of the last question, recentred
        self._polished = 0.0  # seconds
        limits, n = strategy.limits_in_force(CoverLimits()), siting.n_clients
        self._sampled_sites, self._has_large_clusters = limits.sampled_sites, n >= limits.large_cluster * siting.most
        self._takes_all = siting.n_sites * n <= limits.full_pairs and n <= limits.full_cluster * siting.most

    def run(self) -> None:
        bisect_radius(self._state, self._decide_and_polish if self._has_large_clusters else self._decide)

    def _decide_and_polish(self, threshold: float, nodes: int) -> bool:
        """The covers of some clients wander among many arrangements, and seldom stay long enough to perfect one."""
        state, self._newest = self._state, None
        is_decided, started = self._decide(threshold, nodes), state.clock.elapsed
        if self._newest is not None and self._newest[0] < _PROMISING * state.cost and self._polished < 0.3 * started:
            self._polish(self._newest[1])
            self._polished += state.clock.elapsed - started
        return is_decided

    def _polish(self, sites: Array) -> None:
        """Solve the problem on the sites near these and on the clients near their rims, for as long as that gains."""
        siting, state, radius = self._siting, self._state, math.inf
        while True:
            (labels, paid), before = siting.nearest(sites), radius
            state.offer(radius := paid.max(), Sites(sites))
            if radius > before * (1 - _POLISHED_GAP) or state.finished:
                return
            rim = np.flatnonzero(paid >= _RIM * radius)
            groups = [(group, site) for group, site in zip(groups_of(labels, len(sites)), sites) if len(group)]
            near = [center.near_centres(siting, *each, _REACH * radius, self._rng) for each in groups]
            pool = np.unique(np.concatenate([sites, *near]))
            start = np.searchsorted(pool, np.sort(sites))
            turn = state.clock.within(max(0.05 * state.clock.elapsed, 0.3))
            inner = SearchState(turn, _POLISHED_GAP, cost=radius, answer=Sites(start))
            worst = np.argsort(-paid[rim])[:1]
            part = CoverBisection(siting.part(pool, rim), inner, start, worst, self._rng, self._pair_limit)
            part._has_large_clusters = False
            part.run()
            sites = pool[inner.answer.sites]

    def _decide(self, threshold: float, nodes: int) -> bool:
        """Among very many sites, most rounds take only those that mattered lately and a sample. Proofs take all.

        A quick question ends with its turn, and counts as progress, since it has added clients.
        """
        siting, state, is_whole, may_search = self._siting, self._state, False, True
        turn = state.clock.within(max(0.2 * state.clock.elapsed, 0.5))
        rounds = _FRACTIONAL_ROUNDS * (self._has_large_clusters and threshold < (1 - _NEAR) * state.cost)
        table = _CoverTable(siting, siting.all_sites, threshold)
        while state.cost >= threshold and not state.clock.expired:
            if siting.n_sites * len(self._clients) > self._pair_limit:
                state.note = "The clients that decide the radius are too many to list against all sites."
                return False
            is_whole |= siting.n_sites < 3 * (self._sampled_sites + len(self._lively))
            pool, clients = table if is_whole else _CoverTable(siting, self._sample(), threshold), self._clients
            covers = pool.for_clients(clients)
            kept = np.union1d(undominated(covers), np.searchsorted(pool.sites, self._sites))
            self._lively = sites = pool.sites[kept]
            start = np.searchsorted(sites, self._sites)
            verdict = self._cover(covers[kept], start, 0)[0] if may_search else SearchState(state.clock)
            found, may_search = _Finding(verdict, sites, clients, np.empty(0)), verdict.answer is not None or not rounds
            if verdict.answer is None and not verdict.closed:
                if nodes > 1 and self._takes_all:
                    return self._decide_on_all(threshold, nodes)
                found = self._by_tree(covers[kept], sites, clients, nodes if is_whole and not rounds else 1)
            if self._takes_up(found, table, is_whole):
                if found.state.answer is None:
                    return True
                is_whole = False
            elif rounds and not found.state.closed:
                rounds, is_whole = (rounds - 1) * self._add_thinly_covered(found, threshold), False
                if not rounds and nodes == 1:
                    break
            elif is_whole or (nodes == 1 and not found.state.closed):
                break
            else:
                is_whole = True
                continue
            if nodes == 1 and turn.expired:
                return True
        return state.cost < threshold

    def _decide_on_all(self, threshold: float, nodes: int) -> bool:
        table, clients = _CoverTable(self._siting, self._siting.all_sites, threshold), np.arange(self._siting.n_clients)
        return self._takes_up(self._by_tree(table.for_clients(clients), table.sites, clients, nodes), table, True)

    def _by_tree(self, covers: Array, sites: Array, clients: Array, nodes: int) -> _Finding:
        """A tree is worth a smaller problem."""
        small = reduced(sparse.csr_array(covers), clients >= 0, 0.0 * sites, True, self._state.clock)
        start = np.searchsorted(small.sites, small.site_of[np.searchsorted(sites, self._sites)])
        start = np.append(np.unique(start), np.setdiff1d(np.arange(len(small.sites)), start))[: self._siting.most]
        verdict, shares = self._cover(small.covers, start, nodes)
        return _Finding(verdict, sites[small.sites], clients[small.clients], shares)

    def _takes_up(self, found: _Finding, table: _CoverTable, is_whole: bool) -> bool:
        """Offer a cover, or raise the bound if all sites have none. False if neither was found."""
        if found.state.answer is not None:
            self._sites = center.filled_up(self._siting, found.sites[found.state.answer.sites])
            self._offer_and_add_clients(table.threshold)
            return True
        if found.state.closed and is_whole:
            proof = NoCover(table.threshold, found.clients, found.sites, found.state.certificate)
            self._state.raise_bound(table.next_radius, proof)
        return found.state.closed and is_whole

    def _sample(self) -> Array:
        drawn = self._rng.integers(self._siting.n_sites, size=self._sampled_sites)
        return np.unique(np.concatenate([self._lively, self._sites, drawn]))

    def _cover(self, covers: Array | sparse.csr_array, start: Array, nodes: int) -> tuple[SearchState, Array]:
        """A state that has a cover by k rows, is closed without one, or is undecided; and a fractional cover."""
        verdict = SearchState(self._state.clock, whole_costs=True, cost=self._siting.most + 1)
        if not covers.sum(axis=0).all():
            verdict.raise_bound(math.inf, None)
            return verdict, np.empty(0)
        solver = LeastCover(sparse.csr_array(covers), np.ones(covers.shape[0]), verdict, self._rng, start)
        solver.prove(nodes) if nodes else solver.search()
        return verdict, solver.shares

    def _add_thinly_covered(self, found: _Finding, threshold: float) -> bool:
        """Add clients that a fractional cover misses, far apart. False if there are none worth adding."""
        _, sites, _, shares = found
        siting, used, totals = self._siting, np.flatnonzero(shares > 1e-3), np.zeros(self._siting.n_clients)
        for part in blocks(len(used), siting.n_clients):
            totals += shares[used[part]] @ (siting.costs(sites[used[part]]) < threshold)
        totals[self._clients] = np.inf
        thin = np.flatnonzero(totals < _THIN)
        thin = thin[np.argsort(totals[thin], kind="stable")]
        homes = (
            siting.costs(sites[used], thin[: 20_000_000 // (len(used) + 1)]).argmin(axis=0) if len(used) else thin[:0]
        )
        worst = thin[np.unique(homes, return_index=True)[1]]
        self._clients = np.concatenate([self._clients, worst])
        return bool((1 - totals[worst]).sum() > siting.most - shares.sum() and len(worst))

    def _offer_and_add_clients(self, threshold: float) -> None:
        """Offer the present cover, and add each cluster's worst client that it misses."""
        siting, state = self._siting, self._state
        labels, paid = siting.nearest(self._sites)
        state.offer(paid.max(), Sites(self._sites))
        missed = np.flatnonzero(paid >= threshold)
        missed = missed[np.argsort(-paid[missed], kind="stable")]
        worst = missed[np.unique(labels[missed], return_index=True)[1]]
        self._clients = np.concatenate([self._clients, worst])
        if self._has_large_clusters:
            sites, radius = center.recentre(siting, self._sites, state.clock, rounds=2)
            state.offer(radius, Sites(sites))
            if self._newest is None or radius < self._newest[0]:
                self._newest = radius, sites


@summing_kernel
def _mark_below(costs: Array, threshold: float, is_below: Array) -> float:
    least = np.inf
    for row in range(len(costs)):
        for column in range(costs.shape[1]):
            is_below[row, column] = costs[row, column] < threshold
            least = min(least, np.inf if costs[row, column] < threshold else costs[row, column])
    return least
