"""What the methods share whose centres are chosen among candidates."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from polyopt._runtime.kernels import Array, blocks
from polyopt._runtime.ranking import keep_least
from polyopt.core.siting import Siting, has_whole_costs
from polyopt.engine.conflicts import explain
from polyopt.engine.plan import Plan, require_model_fits
from polyopt.engine.state import SearchState
from polyopt.errors import TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.location import location
from polyopt.formulations.rules import with_rules
from polyopt.proofs import WithoutSizes
from polyopt.result import Step
from polyopt.sites.branching import Nearness
from polyopt.sites.matching import best_sites_for_groups
from polyopt.sites.neighbourhood import Descent, Landscape, SwapRules
from polyopt.sites.sums.search import Sites

_SERVICE_LIMIT = 500_000_000  # k times the clients: the open sites' costs are held in memory


class CandidatePlan(Plan):
    """What all objectives with candidates share."""

    @cached_property
    def siting(self) -> Siting:
        problem, clock = self.problem, self.state.clock
        if (pairs := (problem.k or 1) * problem.n_points) > _SERVICE_LIMIT:
            raise TooLargeError(
                f"{problem.k} sites for {problem.n_points} points would take {24e-9 * pairs:.0f} GB; the limit "
                f"for k times the points is {_SERVICE_LIMIT:,}. Merge nearby points and give them weights."
            )
        siting = Siting.from_problem(problem).tabulated(lambda: clock.expired)
        self.state.whole_costs = has_whole_costs(problem, siting)
        return siting

    def with_k(self, k: int) -> Self:
        other = super().with_k(k)
        other.siting = replace(self.siting, fewest=k, most=k, sized=other.problem.sized)
        other.state.whole_costs = self.state.whole_costs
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
        return with_rules(plain, self.problem.shapes, sites)

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        problem, (sites, labels) = self.problem, self.state.answer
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
        return self.problem.criterion.cost(self.problem, labels, sites)

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return labels, best_sites_for_groups(self.problem, self.siting, labels)

    @abstractmethod
    def _seeds(self) -> Array:
        """Sites to start from."""

    @abstractmethod
    def _descend(self, sites: Array) -> None:
        """Offer a local optimum that is reached from `sites`."""

    def search_locally(self) -> None:
        self.search_from(self._seeds())

    def search_from(self, sites: Array) -> None:
        """Offer a local optimum, starting from these sites."""
        state = self.state
        self._descend(sites)
        if state.answer is None:  # the exact search finds something feasible, or rules it out
            trial = SearchState(state.clock, gap=0.999)
            type(self)(self.problem, trial, self.rng).prove()
            if trial.answer is not None:
                state.offer(trial.cost, trial.answer)
                self._descend(trial.answer.sites)
            elif trial.closed:
                state.raise_bound(np.inf, trial.certificate)


class SwapPlan(CandidatePlan):
    """Those whose best assignment follows from the open sites, so that swaps can be priced exactly."""

    def grow_from(self, smaller: Self) -> None:
        siting, sites = self.siting, smaller.state.answer.sites
        others = np.setdiff1d(siting.all_sites, sites)
        dearest = np.argmax(siting.nearest(sites)[1], keepdims=True)
        self._descend(np.append(sites, others[np.argmin(siting.costs(others, dearest))]))

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self.state.offer(self.cost(labels, sites), Sites(sites, labels if self.siting.sized else None))
        if not self.siting.sized:
            self.state.offer(self.cost(self.answer()[0], np.sort(sites)), Sites(sites))

    def why_infeasible(self) -> str:
        problem = self.problem
        return explain(problem, [name for name in ("size_min", "size_max") if getattr(problem, name) is not None])

    @abstractmethod
    def landscape(self) -> Landscape:
        """The costs of sets of sites, for a search under other rules than the default."""

    def walk(self, sites: Array, rules: SwapRules, landscape: Landscape | None = None) -> tuple[Step, ...]:
        """Offer the local optimum that these rules reach from `sites`, and return the steps."""
        descent = Descent(landscape or self.landscape(), sites, rules, self.state.clock)
        steps = tuple(descent.steps())
        self._offer_sites(descent.sites, self.state, float(descent.cost))
        return steps

    def _offer_sites(self, sites: Array, state: SearchState, cost: float) -> None:
        state.offer(cost, Sites(sites))

    def first_sites(self) -> Array:
        """Drawn sites, or if those are infeasible, any that are feasible."""
        sites = self._seeds()
        if self.landscape().cost(sites) < np.inf:
            return sites
        self.search_from(sites)
        return sites if self.state.answer is None else self.state.answer.sites

    def _bound_without_sizes(self, relaxed: SearchState) -> None:
        self.state.raise_bound(relaxed.bound, WithoutSizes(relaxed.certificate))
