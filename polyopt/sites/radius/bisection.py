"""Exact k-center: bisect the radius, asking whether k sites cover a growing subset of the clients.

A subset that cannot be covered proves a bound for all clients. A cover of the subset either serves
everyone or shows which clients to add. Covers come from local search, so the branching tree runs in
full only just below the best radius. The k-center plan calls it.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, blocks
from polyopt.core.siting import Siting
from polyopt.engine.state import DEFAULT_GAP, SearchState
from polyopt.proofs import NoCover
from polyopt.sites.branching import Nearness
from polyopt.sites.cover.least import LeastCover
from polyopt.sites.cover.reduction import reduced, undominated
from polyopt.sites.radius import search as center
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start

_LARGE_CLUSTER = 1000  # points, from which recentring a cover pays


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
        self._sites, self._clients = sites, clients

    def run(self) -> None:
        bisect_radius(self._state, self._decide)

    def _decide(self, threshold: float, nodes: int) -> bool:
        siting, state = self._siting, self._state
        covers, next_radius = np.empty((siting.n_sites, 0), np.bool_), math.inf
        while state.cost >= threshold:
            if siting.n_sites * len(self._clients) > self._pair_limit:
                state.note = "The clients that decide the radius are too many to list against all sites."
                return False
            added = self._clients[covers.shape[1] :]
            more = np.empty((siting.n_sites, len(added)), np.bool_)
            for part in blocks(siting.n_sites, len(added)):
                if state.clock.expired:
                    return False
                costs = siting.costs(siting.all_sites[part], added)
                more[part] = costs < threshold
                next_radius = min(next_radius, np.where(more[part], np.inf, costs).min())
            covers = np.concatenate([covers, more], axis=1)
            sites, clients = np.union1d(undominated(covers), self._sites), self._clients
            verdict = self._cover(covers[sites], np.searchsorted(sites, self._sites), 0)
            if verdict.answer is None and not verdict.closed:  # the tree is worth a smaller problem
                small = reduced(sparse.csr_array(covers[sites]), clients >= 0, 0.0 * sites, True, state.clock)
                start = np.searchsorted(small.sites, small.site_of[np.searchsorted(sites, self._sites)])
                start = np.append(np.unique(start), np.setdiff1d(np.arange(len(small.sites)), start))[: siting.most]
                sites, clients = sites[small.sites], clients[small.clients]
                verdict = self._cover(small.covers, start, nodes)
            if verdict.answer is None:
                if verdict.closed:
                    state.raise_bound(next_radius, NoCover(threshold, clients, sites, verdict.certificate))
                return verdict.closed
            self._sites = center.filled_up(siting, sites[verdict.answer.sites])
            self._offer_and_add_clients(threshold, recentre=len(added) == len(self._clients))
        return True

    def _cover(self, covers: Array | sparse.csr_array, start: Array, nodes: int) -> SearchState:
        """A state that has a cover by k rows, is closed without one, or is undecided."""
        verdict = SearchState(self._state.clock, whole_costs=True, cost=self._siting.most + 1)
        if not covers.sum(axis=0).all():
            verdict.raise_bound(math.inf, None)
            return verdict
        solver = LeastCover(sparse.csr_array(covers), np.ones(covers.shape[0]), verdict, self._rng, start)
        solver.prove(nodes) if nodes else solver.search()
        return verdict

    def _offer_and_add_clients(self, threshold: float, recentre: bool) -> None:
        """Offer the present cover, and add each cluster's worst client that it misses."""
        siting, state = self._siting, self._state
        labels, paid = siting.nearest(self._sites)
        state.offer(paid.max(), Sites(self._sites))
        missed = np.flatnonzero(paid >= threshold)
        missed = missed[np.argsort(-paid[missed], kind="stable")]
        worst = missed[np.unique(labels[missed], return_index=True)[1]]
        self._clients = np.concatenate([self._clients, worst])
        if siting.n_clients >= _LARGE_CLUSTER * siting.most and (recentre or not len(missed)):
            sites, radius = center.recentre(siting, self._sites, state.clock, rounds=2)
            state.offer(radius, Sites(sites))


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
