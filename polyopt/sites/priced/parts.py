"""Improving the best answer by solving parts of it again with the priced tree. `sites.priced.plan` runs it.

A part is a cluster with its nearest neighbours. Their clients may go to any nearby site, and into the room that the
next ring of clusters has left (Taillard and Voss, "POPMUSIC: Partial Optimization Metaheuristic under Special
Intensification Conditions"). Once no part gains, parts grow. Parts that share no site are independent jobs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.workers import spread, worker_count
from polyopt.core.location import Location, Solution
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed, log
from polyopt.sites.priced.ascent import Dual
from polyopt.sites.priced.rounding import Rounding, answer_of, solution_of
from polyopt.sites.priced.tree import PricedTree

_FIRST_CLUSTERS = 6
_FIRST_NODES = 6
_GROWTH = 1.4  # of the clusters in a part, and of its nodes, from one level to the next
_CANDIDATES_PER_CLUSTER = 15
_LARGEST_SHARE = 0.62  # of all clusters
_MOST_LEVELS = 40  # by then a part may take millions of nodes
_RING = 2  # with the ring, a part has this many times its own clusters
_SEEDS_PER_PART = 3  # each cluster is in about this many parts of a level
_CUT_ROUNDS, _CUT_NODES = 2, 10  # parts with this many nodes get so many rounds of cuts
_EFFORT, _ROOT_ROUNDS, _ROOT_STEPS = 6, 2, 60


class _Part(NamedTuple):
    """A subproblem with its present solution and first multipliers, and its `clients` and `sites` in the whole."""

    location: Location
    solution: Solution
    dual: Dual
    clients: Array
    sites: Array
    seed: int


class Parts:
    """`dual` holds good multipliers for the whole problem. `work` is counted like the tree's."""

    def __init__(self, rounding: Rounding, dual: Dual) -> None:
        self._rounding, self._location, self._state, self._dual = rounding, rounding.location, rounding.state, dual
        self._answer, self._waiting = None, np.zeros(self._location.n_sites, np.bool_)
        self.level, self.work, self.solved = 0, 0.0, 0

    @property
    def size(self) -> int:
        """Clusters in a part. It is never most of the problem, which the tree itself is better at."""
        return min(round(_FIRST_CLUSTERS * _GROWTH**self.level), int(_LARGEST_SHARE * len(self._state.answer.sites)))

    @property
    def are_promising(self) -> bool:
        """With few clusters, they are not where swaps under the rows or under a few bounds do as well."""
        answer = self._state.answer
        return not self._rounding.swaps_well or (answer is not None and len(answer.sites) >= 3 * _FIRST_CLUSTERS)

    @property
    def is_spent(self) -> bool:
        return self._state.answer is None or not is_allowed("parts") or self.size < 2 or self.level >= _MOST_LEVELS

    def solve_levels(self, count: int) -> None:
        while self.level < count and not (self.is_spent or self._state.finished):
            self.step()

    def step(self) -> None:
        """Solve a batch of parts, or go on to larger ones."""
        location, state = self._location, self._state
        if state.answer is not self._answer:
            self._take_up(solution_of(location, state.answer))
        if not self._waiting[self._solution.sites].any():
            log.info("    %d parts, of up to %d clusters: %s", self.solved, self.size, state.describe())
            self.level += 1
            self._waiting[: location.siting.n_sites] = True
            return
        parts, busy = [], np.zeros(location.n_sites, np.bool_)
        seeds = self._rounding.rng.permutation(self._solution.sites[self._waiting[self._solution.sites]])
        for seed in seeds[: 8 * worker_count()]:
            if self._waiting[seed] and not busy[seed] and (part := self._part_around(seed, busy)) is not None:
                parts.append(part)
        job = partial(_solve_part, round(_FIRST_NODES * _GROWTH**self.level), state.clock)
        for part, (solution, work) in zip(parts, spread(job, parts, state.clock, threads=True)):
            self.work, self.solved = self.work + work, self.solved + 1
            if solution is not None:
                self._adopt(part, solution)

    def _take_up(self, solution: Solution) -> None:
        """The clusters that differ from those of the last answer wait for their turn again."""
        changed = slice(None) if self._answer is None else solution.site_of != self._solution.site_of
        self._waiting[solution.site_of[changed]], self._waiting[self._location.siting.n_sites :] = True, False
        self._solution, self._answer = solution, self._state.answer

    def _adopt(self, part: _Part, found: Solution) -> None:
        sites = np.union1d(np.setdiff1d(self._solution.sites, part.sites), part.sites[found.sites])
        site_of = self._solution.site_of.copy()
        site_of[part.clients] = part.sites[found.site_of]
        self._rounding.offer(solution := Solution(sites, site_of, found.values))
        if self._state.answer is not self._answer:
            self._take_up(solution)

    def _part_around(self, seed: int, busy: Array) -> _Part | None:
        """None if it meets a site that is `busy`. Otherwise its own sites become so."""
        location, (opened, site_of, _), constraints = self._location, self._solution, self._location.constraints
        real, offers = opened[opened < constraints.n_real], self._dual.multipliers[: location.n_clients]
        members = np.flatnonzero(site_of == seed)
        if not len(members):
            members = np.argsort(location.costs(np.array([seed]))[0] - offers)[:5]
        # How far a cluster is, is judged by what the seed's clients would pay there.
        away = np.minimum(location.costs(real, members[:: 1 + len(members) // 30]), 1e300).mean(axis=1)
        away *= 1 + 0.3 * self._rounding.rng.random(len(real))
        nearest = real[np.argsort(np.where(real == seed, -1.0, away))]
        inner, ring = nearest[: self.size], nearest[self.size : int(_RING * self.size)]
        if busy[inner].any() or busy[ring].any():
            return None
        self._waiting[nearest[: max(1, self.size // _SEEDS_PER_PART)]] = False
        is_inside = np.isin(site_of, inner)
        if (left_out := np.flatnonzero(site_of == constraints.n_real)).size:
            is_inside[left_out[np.isin(real[location.costs(real, left_out).argmin(axis=0)], inner)]] = True
        if not (clients := np.flatnonzero(is_inside)).size:
            return None
        may_open = ~busy & ((constraints.own < 0) | is_inside[constraints.own])
        may_open[opened] = False
        closed = np.flatnonzero(may_open)
        some = clients[:: 1 + len(clients) // 150]
        gains = np.minimum(location.costs(closed, some) - offers[some], 0.0).sum(axis=1) * len(clients) / len(some)
        order = np.argsort(
            gains + location.opening[closed] - 1e-3 * gains * np.random.default_rng(seed).random(len(closed))
        )
        most = int(_CANDIDATES_PER_CLUSTER * len(inner))
        hopeful = closed[order[gains[order] < 0]]
        hopeful = hopeful if len(hopeful) <= most else self._most_likely(hopeful, most)
        sites = np.unique(np.concatenate([inner, ring, hopeful, opened[len(real) :]]))
        busy[sites[sites < constraints.n_real]] = True
        self.work += 5 * len(closed) * len(some) + 10 * len(sites) * len(clients) + 500_000
        part = location.part(clients, sites, self._solution)
        solution = self._solution._replace(
            sites=np.flatnonzero(np.isin(sites, opened)), site_of=np.searchsorted(sites, site_of[clients])
        )
        rows = part.constraints.row_numbers
        multipliers = np.append(offers[clients], self._dual.multipliers[location.n_clients + rows])
        dual = Dual.at(part, multipliers, np.ascontiguousarray(self._dual.prices[:, sites]))
        dual.scatter[: len(rows)] = self._dual.scatter[rows]
        return _Part(part, solution, dual, clients, sites, int(self._rounding.rng.integers(2**31)))

    def _most_likely(self, hopeful: Array, count: int) -> Array:
        """Half of them by their share in the root's averages, and the rest at random among the better ones."""
        noise = self._rounding.rng.random(len(hopeful))
        rank = np.arange(len(hopeful)) / len(hopeful)
        return hopeful[np.argsort(rank + 0.5 * noise - (self._dual.share[hopeful] > 0.01) * (rank < 0.6))[:count]]


def _solve_part(nodes: int, clock: Clock, part: _Part) -> tuple[Solution | None, float]:
    """A better solution if there is one, and the work that it took."""
    location, state = part.location, SearchState(clock, gap=1e-5)
    state.offer(location.cost(part.solution), first := answer_of(location, part.solution))
    if state.answer is None:
        return None, 0.0
    tree = PricedTree(Rounding(location, state, np.random.default_rng(part.seed)), part.dual, None)
    tree.assistance.is_enabled, tree.effort, work = False, _EFFORT, 0.0
    tree.bound_root(_ROOT_ROUNDS, _ROOT_STEPS, 0.1)
    for _ in range(_CUT_ROUNDS if nodes >= _CUT_NODES else 0):
        if state.finished or (tighter := tree.tightened()) is None:
            break
        work, tree = work + tree.work, tighter
        tree.bound_root(1, 2 * _ROOT_STEPS, 0.1)
    tree.run(lambda: tree.visits >= nodes)
    return None if state.answer is first else solution_of(location, state.answer), work + tree.work
