"""The methods for objectives whose centres are chosen among candidates."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from polyopt import evaluation
from polyopt.clock import Clock
from polyopt.errors import TooLargeError
from polyopt.exact.sites.branching import Nearness
from polyopt.exact.sites.center import CoverBisection, prove_sized
from polyopt.exact.sites.coarse import bound_coarsely
from polyopt.exact.sites.location import LocationTree, Start
from polyopt.exact.sites.spread import bound_by_spread
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.location import location
from polyopt.formulations.rules import with_rules
from polyopt.kernels import Array, blocks, keep_least
from polyopt.proofs import WithoutSizes
from polyopt.result import Step
from polyopt.search import center, swap
from polyopt.search.matching import best_sites_for_groups
from polyopt.search.neighbourhood import Descent, Landscape, SwapRules, nearest_floors
from polyopt.search.site_search import Sites, SiteSearch
from polyopt.siting import Siting, has_whole_costs
from polyopt.solving.conflicts import explain
from polyopt.solving.method import Method, require_model_fits
from polyopt.standing import Standing

_SERVICE_LIMIT = 500_000_000  # k times the clients: the open sites' costs are held in memory
_TREE_PAIRS = 400_000_000
_TREE_OFFERS = 60_000_000
_SIZED_TREE_PAIRS = 10_000_000


class CandidateMethod(Method):
    """What all objectives with candidates share."""

    @cached_property
    def siting(self) -> Siting:
        problem, clock = self.problem, self.standing.clock
        if (pairs := (problem.k or 1) * problem.n_points) > _SERVICE_LIMIT:
            raise TooLargeError(
                f"{problem.k} sites for {problem.n_points} points would take {24e-9 * pairs:.0f} GB; the limit "
                f"for k times the points is {_SERVICE_LIMIT:,}. Merge nearby points and give them weights."
            )
        siting = Siting.from_problem(problem).tabulated(lambda: clock.expired)
        self.standing.whole_costs = has_whole_costs(problem, siting)
        return siting

    def with_k(self, k: int) -> Self:
        other = super().with_k(k)
        other.siting = replace(self.siting, fewest=k, most=k, sized=other.problem.sized)
        other.standing.whole_costs = self.standing.whole_costs
        return other

    @property
    def _nearness(self) -> Nearness | None:
        problem, everywhere = self.problem, self.siting.all_sites
        if problem.metric != "precomputed":
            return lambda site: problem.distances.between_sites(everywhere[[site]], everywhere)[0]
        return (lambda site: problem.X[site] + problem.X[:, site]) if problem.own_candidates else None

    def formulation(self) -> Formulation:
        require_model_fits(self.problem.n_points * self.problem.n_sites)
        sites = self.siting.all_sites
        plain = location(self.siting, sites, self.siting.costs(sites), self.problem.objective == "kcenter")
        return with_rules(plain, self.problem.rules, sites)

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        problem, (sites, labels) = self.problem, self.standing.answer
        order = np.argsort(sites)
        sites = sites[order]
        if labels is not None:
            labels = np.where(labels >= 0, np.argsort(order)[labels], -1)
        else:  # by distance rather than cost, which is the same except at weight 0
            labels, least = np.zeros(problem.n_points, np.int64), np.full(problem.n_points, np.inf)
            for part in blocks(len(sites), problem.n_points):
                keep_least(problem.distances.block(sites[part]), part.start, labels, least)
            if problem.own_candidates:
                labels[sites] = np.arange(len(sites))
        return labels, problem.coordinates_of(sites), sites

    def cost(self, labels: Array, sites: Array | None) -> float:
        assert sites is not None
        return evaluation.cost_with_sites(self.problem, labels, sites)

    @abstractmethod
    def search_from(self, sites: Array) -> None:
        """Offer a local optimum, starting from these sites."""


class SiteMethod(CandidateMethod):
    """Those whose best assignment follows from the open sites, so that swaps can be priced exactly."""

    def grow_from(self, smaller: Self) -> None:
        siting, sites = self.siting, smaller.standing.answer.sites
        others = np.setdiff1d(siting.all_sites, sites)
        dearest = np.argmax(siting.nearest(sites)[1], keepdims=True)
        self._descend(np.append(sites, others[np.argmin(siting.costs(others, dearest))]))

    @abstractmethod
    def _seeds(self) -> Array:
        """Sites to start from."""

    @abstractmethod
    def _descend(self, sites: Array) -> None:
        """Offer a local optimum that is reached from `sites`."""

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return labels, best_sites_for_groups(self.problem, self.siting, labels)

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self.standing.offer(self.cost(labels, sites), Sites(sites, labels if self.siting.sized else None))
        if not self.siting.sized:
            self.standing.offer(self.cost(self.answer()[0], np.sort(sites)), Sites(sites))

    def why_infeasible(self) -> str:
        problem = self.problem
        reason = explain(problem, [name for name in ("size_min", "size_max") if getattr(problem, name) is not None])
        if problem.max_distance is None or problem.k is None or problem.rules:
            return reason
        widest = replace(problem, objective="kcenter", max_distance=None, weights=None, opening_cost=None)
        method = CenterMethod(widest, Standing(self.standing.clock), self.rng)
        method.prove()
        if method.standing.answer is None:
            return reason
        found = "" if method.standing.closed else "found "
        return f"{reason} The smallest radius {found}that works is {method.standing.cost!r}."

    @abstractmethod
    def landscape(self) -> Landscape:
        """The costs of sets of sites, for a search under other rules than the default."""

    def walk(self, sites: Array, rules: SwapRules, landscape: Landscape | None = None) -> tuple[Step, ...]:
        """Offer the local optimum that these rules reach from `sites`, and return the steps."""
        descent = Descent(landscape or self.landscape(), sites, rules, self.standing.clock)
        steps = tuple(descent.steps())
        self._offer_sites(descent.sites, self.standing, float(descent.cost))
        return steps

    def _offer_sites(self, sites: Array, standing: Standing, cost: float) -> None:
        standing.offer(cost, Sites(sites))

    def first_sites(self) -> Array:
        """Drawn sites, or if those are infeasible, any that are feasible."""
        sites = self._seeds()
        if self.landscape().cost(sites) < np.inf:
            return sites
        self.search_from(sites)
        return sites if self.standing.answer is None else self.standing.answer.sites

    def search_locally(self) -> None:
        self.search_from(self._seeds())

    def search_from(self, sites: Array) -> None:
        standing = self.standing
        self._descend(sites)
        if standing.answer is None:  # the exact search finds something feasible, or rules it out
            trial = Standing(standing.clock, gap=0.999)
            type(self)(self.problem, trial, self.rng).prove()
            if trial.answer is not None:
                standing.offer(trial.cost, trial.answer)
                self._descend(trial.answer.sites)
            elif trial.closed:
                standing.raise_bound(np.inf, trial.certificate)

    def _bound_without_sizes(self, relaxed: Standing) -> None:
        self.standing.raise_bound(relaxed.bound, WithoutSizes(relaxed.certificate))


class SumMethod(SiteMethod):
    """k-median, discrete k-means and facility location."""

    @cached_property
    def _search(self) -> SiteSearch:
        siting, ceiling = self.siting, None
        if siting.table is None and siting.sized and not self.problem.can_forbid:
            ceiling = 1e3 * siting.ceiling(siting.all_sites[:: -(-siting.n_sites // 16)])  # reading all is too slow
        return SiteSearch(siting, self.standing.clock, ceiling)

    def landscape(self) -> Landscape:
        if not self.siting.sized:
            return Landscape(self.siting, partial(nearest_floors, self.siting, False), self._search.cost)
        return Landscape(self.siting, self._search.sized_floors, self._search.cost)

    def _offer_sites(self, sites: Array, standing: Standing, cost: float) -> None:
        SiteSearch(self.siting, standing.clock, self._search.ceiling if self.siting.sized else None).offer(
            sites, standing
        )

    def _seeds(self) -> Array:
        return swap.seed_sites(self.siting, self.rng, self.standing.clock)

    def _descend(self, sites: Array) -> None:
        self._search.offer_improved(sites, self.standing, exhaustive=True)

    def prove(self) -> None:
        siting, standing, search = self.siting, self.standing, self._search
        sites = self._seeds() if standing.answer is None else standing.answer.sites
        if siting.n_sites * siting.n_clients > 4_000_000:
            search.offer(sites, standing)
            if siting.fewest == siting.most:
                bound_by_spread(siting, center.farthest_first(siting, self.rng, standing.clock)[1], standing)
        if siting.sized:
            self._prove_sized(sites)
        else:
            self._prove_free(siting, search, standing, sites)

    def _prove_free(self, siting: Siting, search: SiteSearch, standing: Standing, sites: Array) -> None:
        if siting.table is not None:
            sites = search.offer_improved(sites, standing)
        else:  # swaps are dear without a table, so a bound comes first
            few = self.rng.permutation(siting.n_sites)[: min(100 + 5 * len(sites), 600)]
            sites = search.offer_improved(sites, standing, few)
            pairs = siting.n_sites * siting.n_clients
            offers = np.mean(siting.costs(few[:100]) < Start.near(search, sites).caps) * pairs
            is_slow = pairs > _TREE_PAIRS or offers > _TREE_OFFERS / 4
            sites = bound_coarsely(self.problem, siting, standing, sites, self.rng, thorough=is_slow)
            if pairs > _TREE_PAIRS or offers > _TREE_OFFERS:
                standing.note = "This input is too large to branch on, so the bound comes from representatives."
                return
        if not standing.finished:
            self._branch(search, standing, Start.near(search, sites))

    def _prove_sized(self, sites: Array) -> None:
        siting, standing, search = self.siting, self.standing, self._search
        free = siting.without_sizes()
        sites = swap.improve(free, sites, standing.clock, self.rng.permutation(siting.n_sites)[: 100 + 5 * len(sites)])[
            0
        ]
        sites = search.offer_improved(sites, standing)
        if standing.finished:
            return
        if siting.table is not None and siting.table.size <= _SIZED_TREE_PAIRS:
            self._branch(search, standing, Start.near(search, sites))
            return
        relaxed = Standing(standing.clock, max(standing.gap, 1e-3), standing.whole_costs)
        self._prove_free(free, SiteSearch(free, standing.clock), relaxed, sites)
        self._bound_without_sizes(relaxed)
        if relaxed.answer is not None and not standing.clock.expired:
            search.offer_improved(relaxed.answer.sites, standing)
        standing.note = f"Above {_SIZED_TREE_PAIRS:,} pairs of a point and a site, the bound ignores the size bounds."

    def _branch(self, search: SiteSearch, standing: Standing, start: Start) -> None:
        if standing.answer is None:
            standing.cost = search.ceiling
        LocationTree(search, standing, start, self._nearness).run()


class CenterMethod(SiteMethod):
    """k-center."""

    def landscape(self) -> Landscape:
        def radius(sites: Array) -> float:
            self._offer_sites(sites, trial := Standing(Clock()), np.inf)
            return trial.cost

        return Landscape(self.siting, partial(nearest_floors, self.siting, True), radius)

    def _offer_sites(self, sites: Array, standing: Standing, cost: float) -> None:
        if self.siting.sized:
            center.offer_sized(self.siting, sites, standing)
        else:
            standing.offer(self.siting.nearest(sites)[1].max(), Sites(sites))

    def _seeds(self) -> Array:
        return center.farthest_first(self.siting, self.rng, self.standing.clock)[0]

    def _descend(self, sites: Array) -> None:
        siting, standing = self.siting, self.standing
        sites = center.recentre(siting, sites, standing.clock, rounds=100)[0]
        sites, radius = center.swap_to_local_optimum(siting, sites, standing.clock)
        if siting.sized:
            center.improve_sized(siting, sites, standing, exhaustive=True)
        else:
            standing.offer(radius, Sites(sites))

    def prove(self) -> None:
        siting, standing = self.siting, self.standing
        sites, clients = center.farthest_first(siting, self.rng, standing.clock)
        bound_by_spread(siting, clients, standing)
        if not siting.sized:
            standing.offer(siting.nearest(sites)[1].max(), Sites(sites))
            CoverBisection(siting, standing, sites, clients, self.rng).run()
            return
        center.offer_sized(siting, center.recentre(siting, sites, standing.clock, rounds=5)[0], standing)
        relaxed = replace(standing, gap=max(standing.gap, 0.01 if siting.n_clients > 500 else 0), bound=0.0)
        relaxed.cost, relaxed.answer = siting.nearest(sites)[1].max(), Sites(sites)
        CoverBisection(siting.without_sizes(), relaxed, sites, clients, self.rng).run()
        self._bound_without_sizes(relaxed)
        if not standing.finished:
            center.improve_sized(
                siting, relaxed.answer.sites, standing, exhaustive=siting.n_sites * siting.n_clients <= 100_000
            )
            prove_sized(siting, standing, self._nearness)
