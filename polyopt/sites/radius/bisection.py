"""Exact k-center: bisect the radius, asking whether k sites cover a growing subset of the clients.

A subset that cannot be covered proves a bound for all clients. A cover of the subset either serves
everyone or shows which clients to add. Covers come from local search, so the branching tree runs in
full only just below the best radius. The k-center plan calls it.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, blocks, summing_kernel
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from polyopt.engine.state import SearchState
from polyopt.proofs import NoCover
from polyopt.result import DEFAULT_GAP
from polyopt.sites.branching import Nearness
from polyopt.sites.cover.least import LeastCover
from polyopt.sites.cover.reduction import reduced, undominated
from polyopt.sites.radius import search as center
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_FRACTIONAL_ROUNDS, _THIN = 12, 0.9  # of adding clients that a fractional cover serves less than this
_NEAR = 0.005  # of the best radius; so close to it, no fractional cover is too dear


@dataclass(frozen=True)
class CoverLimits:
    sampled_sites: int = 5_000  # that join a round's pool
    large_cluster: float = 1000  # points, from which it pays to recentre covers and to add clients by fractional ones


def bisect_radius(state: SearchState, decide: Callable[[float, int], bool]) -> None:
    """Close `state` with `decide(threshold, nodes)`, which finds a smaller radius, rules one out, or gives up.

    Each round narrows both ends as far as its patience allows, and then tries hard just below the best radius.
    """
    patience, narrow, shares = 1, 0.002, itertools.cycle((0.3, 0.7))  # easy questions first, from both ends
    undecided: list[float] = []  # no answer was found below these, and none was ruled out
    while not state.finished and not state.note:
        final = state.cutoff if state.gap > DEFAULT_GAP else state.cost * center.JUST_BELOW
        undecided = [threshold for threshold in undecided if state.bound < threshold < final]
        least = max(narrow * final, state.whole_costs)
        above, below = final - max(undecided, default=state.bound), min(undecided, default=0.0) - state.bound
        if below > max(least, 0.4 * (final - state.bound), above):
            threshold = state.bound + below / 2
        elif above > least:
            threshold = final - above * (0.5 if undecided else next(shares))
        elif not decide(final, 100 * patience):
            patience, undecided, narrow = 20 * patience, [], 0.3 * (1 - state.bound / final)
            continue
        else:
            undecided = [0.997 * state.cost]
            continue
        if not decide(threshold, patience):
            undecided.append(threshold)


class _CoverTable:
    """Which clients each of `sites` covers, and in `next_radius` the least cost that is not below the threshold."""

    def __init__(self, siting: Siting, sites: Array, threshold: float) -> None:
        self.sites, self.next_radius, self._siting, self._threshold = sites, math.inf, siting, threshold
        self._covers = np.empty((len(sites), 0), np.bool_)

    def for_clients(self, clients: Array) -> Array:
        """They start with those of the last call."""
        added = clients[self._covers.shape[1] :]
        more = np.empty((len(self.sites), len(added)), np.bool_)
        for part in blocks(len(self.sites), len(added), 1 << 17):
            least = _mark_below(self._siting.costs(self.sites[part], added), self._threshold, more[part])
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
        self._sampled_sites = strategy.limits_in_force(CoverLimits()).sampled_sites
        self._has_large_clusters = (
            siting.n_clients >= strategy.limits_in_force(CoverLimits()).large_cluster * siting.most
        )

    def run(self) -> None:
        bisect_radius(self._state, self._decide)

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
            verdict = SearchState(state.clock)
            if may_search:
                verdict, shares = self._cover(covers[kept], np.searchsorted(sites, self._sites), 0)
            may_search = verdict.answer is not None or not rounds
            if verdict.answer is None and not verdict.closed:  # the tree is worth a smaller problem
                small = reduced(sparse.csr_array(covers[kept]), clients >= 0, 0.0 * sites, True, state.clock)
                start = np.searchsorted(small.sites, small.site_of[np.searchsorted(sites, self._sites)])
                start = np.append(np.unique(start), np.setdiff1d(np.arange(len(small.sites)), start))[: siting.most]
                sites, clients = sites[small.sites], clients[small.clients]
                verdict, shares = self._cover(small.covers, start, nodes if is_whole and not rounds else 1)
            if verdict.answer is not None:
                self._sites, is_whole = center.filled_up(siting, sites[verdict.answer.sites]), False
                self._offer_and_add_clients(threshold)
            elif verdict.closed and is_whole:
                state.raise_bound(table.next_radius, NoCover(threshold, clients, sites, verdict.certificate))
                return True
            elif rounds and not verdict.closed:
                rounds, is_whole = (rounds - 1) * self._add_thinly_covered(sites, shares, threshold), False
                if not rounds and nodes == 1:
                    break
            elif is_whole or (nodes == 1 and not verdict.closed):
                break
            else:
                is_whole = True
                continue
            if nodes == 1 and turn.expired:
                return True
        return state.cost < threshold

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

    def _add_thinly_covered(self, sites: Array, shares: Array, threshold: float) -> bool:
        """Add clients that a fractional cover misses, far apart. False if there are none worth adding."""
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


@summing_kernel
def _mark_below(costs: Array, threshold: float, is_below: Array) -> float:
    least = np.inf
    for row in range(len(costs)):
        for column in range(costs.shape[1]):
            is_below[row, column] = costs[row, column] < threshold
            least = min(least, np.inf if costs[row, column] < threshold else costs[row, column])
    return least


def guiding_costs(threshold: float, costs: Array) -> Array:
    """Costs below 1 for the pairs within a radius. Costs of 0 would decide the same, but guide no branching."""
    within = costs < threshold
    return np.divide(costs, threshold, out=np.full_like(costs, np.inf), where=within) ** 4


def prove_sized(siting: Siting, state: SearchState, nearness: Nearness | None) -> None:
    """Prove `state` for a k-center problem with size bounds, by ruling out the pairs within a radius."""
    table = siting.table
    assert table is not None
    zeros = np.zeros(siting.n_clients)

    def decide(threshold: float, nodes: int) -> bool:
        within = siting.with_costs(partial(guiding_costs, threshold)).tabulated()
        verdict = SearchState(state.clock, cost=siting.n_clients + 1)
        search = SiteSearch(within, state.clock, verdict.cost)
        tree = LocationTree(search, verdict, Start(zeros, zeros + 1, zeros + np.inf), nearness)
        tree.run(lambda: tree.visits >= 5 * nodes or verdict.answer is not None)
        if verdict.answer is not None:
            center.improve_sized(siting, verdict.answer.sites, state, exhaustive=False)
        elif verdict.closed:
            proof = NoCover(threshold, np.arange(siting.n_clients), siting.all_sites, verdict.certificate, sized=True)
            state.raise_bound(table.min(where=table >= threshold, initial=np.inf), proof)
        elif tree.visits < 5 * nodes:
            state.note = "Rounding error keeps the bound from rising."
        return verdict.answer is not None or verdict.closed

    bisect_radius(state, decide)
