"""With many open sites, the LP is fractional only in a few patches, and each is solved exactly by itself.

The number of sites has a price μ, and the clients outside the patches have the LP's multipliers. The patches' gains
then add up, where one tree would multiply their nodes. A patch grows while it disagrees with its surroundings, and
μ moves until the number of sites comes out right. The plan for sums calls it after the root.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.evaluation import groups_of
from polyopt.core.pieces import as_matrix
from polyopt.core.siting import Siting
from polyopt.engine.ascent import Dual
from polyopt.engine.choice import FREE, OPEN
from polyopt.engine.site_values import list_costs
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import log
from polyopt.errors import SolverError
from polyopt.proofs import Patches
from polyopt.sites.sums.crossover import cross
from polyopt.sites.sums.lp import RadiusProgram
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.tree import LocationTree, LpUse, Start

_PRICES, _GROWTHS = 8, 40  # rounds
_PATIENCE = 5  # times what the root has taken; among many ties the one tree can be quicker
_LARGEST_TABLE = 25_000_000
_LP_USE = LpUse(open_sites=math.inf, nodes=300, gap=1e-5)  # a patch's steps are ten times quicker than its LPs
_WHOLE = 1e-5  # a share this close to 0 or 1 is no fraction


class _Solved(NamedTuple):
    bound: float
    proof: Any
    opened: Array
    is_closed: bool


class PatchSolver:
    """Raises the bound of `state`, which has an answer, from the root's `dual`. The siting has no size bounds.

    It gives up once a patch has more than the `largest` share of the clients.
    """

    def __init__(self, search: SiteSearch, state: SearchState, dual: Dual, largest: float) -> None:
        self._search, self._siting, self._state = search, search.siting, state
        self._largest, clock = largest, state.clock
        self._clock = clock.within(min(_PATIENCE * clock.elapsed + 0.5, 0.7 * clock.remaining))
        self._dual, self._is_fixed = dual.copy(), ~self._siting.movable(self._siting.all_sites)
        self._second = search.two_cheapest(state.answer.sites)[2]
        self._program: RadiusProgram | None = None
        # A client in a patch pays its reach if no site is nearer. Those outside have a reach of 0.
        self._reaches = np.zeros(self._siting.n_clients)

    def run(self) -> None:
        siting, state, shift, tried = self._siting, self._state, 0, set[int]()
        if self._patches_of(self._seeded()) is None:
            return
        while shift not in tried and len(tried) < _PRICES and not (state.closed or self._clock.expired):
            tried.add(shift)
            if (price := self._price_for(shift)) is None or (sites := self._settle(price)) is None:
                return
            surplus = len(sites) - min(max(len(sites), siting.fewest), siting.most)
            log.info("    %.1f s, %+d sites at their price: %s", state.clock.elapsed, surplus, state.describe())
            shift -= surplus

    def _price_for(self, shift: int) -> float | None:
        """That of the LP with so many more sites, whose solution goes into the dual. None if there is none."""
        siting, dual = self._siting, self._dual
        try:
            if self._program is None:
                caps = 1.2 * np.maximum(self._second, dual.multipliers)
                if (lists := list_costs(siting, siting.all_sites, caps, lambda: self._clock.expired)) is None:
                    return None
                self._program = RadiusProgram(siting, lists, siting.all_sites, dual, caps, self._clock)
            self._program.set_counts(siting.fewest + shift, siting.most + shift)
            is_solved = self._program.solve(np.where(self._is_fixed, OPEN, FREE), (), dual, math.inf)
        except SolverError:  # the tree goes on alone
            return None
        return self._program.price if is_solved else None

    def _seeded(self) -> Array:
        """The reaches, with the clients of all fractional sites in patches."""
        multipliers, share = self._dual.multipliers, self._dual.share
        return self._joined(self._clients_of(np.flatnonzero((share > _WHOLE) & (share < 1 - _WHOLE)), multipliers))

    def _joined(self, clients: Array) -> Array:
        reaches = self._reaches.copy()
        reaches[clients] = np.maximum.reduce([reaches, self._second, self._dual.multipliers])[clients]
        return reaches

    def _clients_of(self, sites: Array, caps: Array) -> Array:
        return np.unique(as_matrix(self._siting.pairs(sites, caps), len(caps)).indices)

    def _patches_of(self, reaches: Array) -> tuple[sparse.csr_array, Array, Array] | None:
        """The costs below the multipliers or reaches, and each site's and client's patch; None if one is too large."""
        siting, is_exact = self._siting, reaches > 0
        caps = np.where(is_exact, reaches, self._dual.multipliers)
        costs = as_matrix(siting.pairs(siting.all_sites, caps), len(caps))
        is_link = is_exact[costs.indices] & (costs.data < caps[costs.indices])
        site = np.repeat(siting.all_sites, np.diff(costs.indptr))[is_link]
        links = sparse.coo_array((site >= 0, (site, siting.n_sites + costs.indices[is_link])), (sum(costs.shape),) * 2)
        parts, is_in = connected_components(links, directed=False)[1], np.zeros(links.shape[0], np.bool_)
        is_in[links.row] = is_in[links.col] = True
        parts[is_in], parts[~is_in] = np.unique(parts[is_in], return_inverse=True)[1], -1
        of_site, of_client = parts[: siting.n_sites], parts[siting.n_sites :]
        sizes = np.bincount(of_client + 1)[1:]
        if (sizes > self._largest * len(caps)).any() or (sizes * np.bincount(of_site + 1)[1:] > _LARGEST_TABLE).any():
            return None
        return costs, of_site, of_client

    def _settle(self, price: float) -> Array | None:
        """The best sites at this price, in any number; None if the patches grow too large or time runs out."""
        siting, state, known = self._siting, self._state, dict[bytes, _Solved]()
        self._reaches, is_open = self._seeded(), self._dual.share > 0.5
        for _ in range(_GROWTHS):
            if self._clock.expired or (found := self._patches_of(self._reaches)) is None:
                return None
            (costs, of_site, of_client), count = found, found[1].max() + 1
            offers = np.where(self._reaches > 0, self._reaches, self._dual.multipliers)
            surplus = costs.copy()
            surplus.data = np.maximum(offers[costs.indices] - costs.data, 0.0) * (of_client[costs.indices] < 0)
            values, solved = siting.opening + price - surplus.sum(axis=1), []
            is_decided = self._is_fixed | (values < 0)
            for sites, clients in zip(groups_of(of_site, count), groups_of(of_client, count)):
                if (key := clients.tobytes() + offers[clients].tobytes()) not in known:
                    opening = np.where(is_decided[sites], 0.0, values[sites])
                    known[key] = self._solve(sites, clients, opening, offers[clients], is_open[sites], count)
                solved.append(known[key])
                is_open[sites] = known[key].opened | (self._is_fixed[sites]) | (values[sites] < -_WHOLE * abs(price))
            self._raise_bound(offers, of_client, price, values[is_decided], solved)
            if not is_open.any():
                return None
            self._offer(sites := np.flatnonzero(is_open))
            paid = siting.nearest(sites)[1]
            # What each client costs beyond its part of the bound.
            excess = paid - offers + np.where(of_client < 0, surplus[sites].sum(axis=0), 0.0)
            wrong = np.flatnonzero(excess > self._slack / 100)
            if not all(each.is_closed for each in solved):
                return None
            if state.closed or excess[wrong].sum() < self._slack / 3:
                return sites
            self._grow(sites, wrong, offers, paid)
        return None

    def _grow(self, sites: Array, wrong: Array, offers: Array, paid: Array) -> None:
        """Take in the `wrong` clients, and all those of the open `sites` around them."""
        caps = np.zeros(len(offers))
        caps[wrong] = np.maximum(offers, paid)[wrong]
        around = sites[np.diff(as_matrix(self._siting.pairs(sites, caps), len(caps))[:, wrong].indptr) > 0]
        self._reaches = self._joined(np.union1d(wrong, self._clients_of(around, offers)))
        self._reaches[wrong] = np.maximum(self._reaches[wrong], 1.05 * np.minimum(paid[wrong], self._state.cost))

    @property
    def _slack(self) -> float:
        return self._state.cost - self._state.cutoff

    def _solve(self, sites: Array, clients: Array, opening: Array, reaches: Array, start: Array, count: int) -> _Solved:
        """One patch, with one more site that serves each client at its reach."""
        table = np.vstack([np.minimum(self._siting.costs(sites, clients), reaches), reaches])
        patch = Siting.from_table(table, np.append(opening, 0.0), 1, len(table))
        inner = SearchState(self._clock.within(0.4 * self._clock.remaining))
        search = SiteSearch(patch, inner.clock)
        search.offer(first := np.flatnonzero(np.append(start, True)), inner)
        search.offer_improved(first, inner)
        inner.gap = self._slack / (3 * count * max(inner.cost, self._slack))
        guess = np.minimum(self._dual.multipliers[clients], reaches)
        LocationTree(search, inner, Start(guess, reaches, reaches, True), None, _LP_USE).run()
        return _Solved(inner.bound, inner.certificate, np.isin(np.arange(len(sites)), inner.answer.sites), inner.closed)

    def _raise_bound(self, offers: Array, of_client: Array, price: float, values: Array, solved: list[_Solved]) -> None:
        siting, bounds = self._siting, np.array([each.bound for each in solved])
        terms = [*offers[of_client < 0], *values, *bounds, -price * (siting.most if price > 0 else siting.fewest)]
        doubt = 4 * (siting.n_clients + 16) * EPSILON * (np.abs(terms).sum() + abs(price) * siting.most)
        proof = Patches(offers, price, of_client, tuple(each.proof for each in solved), bounds)
        self._state.raise_bound(math.fsum(terms) - doubt, proof)

    def _offer(self, sites: Array) -> None:
        """With too many or too few, crossover takes the best of them into the state's answer."""
        siting, state = self._siting, self._state
        if siting.fewest <= len(sites) <= siting.most:
            self._search.offer(sites, state)
        else:
            self._search.offer(cross(siting, state.answer.sites, sites), state)
