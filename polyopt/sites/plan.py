"""What the plans share whose centres are chosen among candidates: the costs as a `Siting`, the answer's labels, the
Pyomo model, and the walk through swaps. The plans in `sums`, `radius` and `fuzzy` build on it.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from polyopt._runtime.kernels import Array, blocks
from polyopt._runtime.ranking import keep_least, outlier_threshold
from polyopt.core.objectives import OverSites
from polyopt.core.siting import TABLE_LIMIT, Siting, has_whole_costs
from polyopt.engine.conflicts import conflicting_rules, explain
from polyopt.engine.plan import Plan, require_model_fits
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force
from polyopt.errors import TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.location import location
from polyopt.formulations.rules import with_rules
from polyopt.result import Step
from polyopt.sites.branching import Nearness
from polyopt.sites.matching import best_sites_for_groups
from polyopt.sites.neighbourhood import Descent, Landscape, SwapRules
from polyopt.sites.sums import swap
from polyopt.sites.sums.search import Sites


@dataclass(frozen=True)
class CandidateLimits:
    """What is held in memory, in pairs of a point and a site."""

    table_pairs: float = TABLE_LIMIT  # all costs are kept up to this many, and otherwise computed as needed
    indexed_pairs: float = 10_000_000  # the same where an index finds the close pairs, which is quicker
    explained_pairs: float = 250_000  # up to this many, HiGHS looks for the rules that conflict
    service_pairs: float = 500_000_000  # k times the points: for methods that keep all the open sites' costs


@dataclass
class CandidatePlan(Plan):
    """What all objectives with candidates share. `known` is the problem's siting, if another plan has built it."""

    known: Siting | None = None
    reads_lists: ClassVar[bool] = False  # whether its plain methods need only the close pairs

    @property
    def objective(self) -> OverSites:
        objective = self.problem.criterion
        assert isinstance(objective, OverSites)
        return objective

    @property
    def is_plain(self) -> bool:
        """Whether the problem has no rules but size bounds and fixed sites, which a `Siting` holds itself."""
        shapes = self.problem.shapes
        return not (
            shapes.loads
            or shapes.pairs
            or shapes.open_rows
            or len(shapes.variables)
            or shapes.charges
            or shapes.is_shared
        )

    @cached_property
    def siting(self) -> Siting:
        """The costs, the size bounds and the fixed sites."""
        if self.known is not None:
            return self.known
        problem, clock, limits = self.problem, self.state.clock, limits_in_force(CandidateLimits())
        siting, pairs = Siting.from_problem(problem), (problem.k or 1) * problem.n_points
        reads_lists = siting.is_indexed and self.is_plain and not siting.sized and self.reads_lists
        if pairs > limits.service_pairs and not reads_lists:
            raise TooLargeError(
                f"{problem.k} sites for {problem.n_points} points would take {24e-9 * pairs:.0f} GB; the limit "
                f"for k times the points is {limits.service_pairs:,} under these rules and this metric. "
                "Merge nearby points and give them weights."
            )
        if (
            not self.is_plain
            and not problem.distances.is_sparse
            and siting.n_sites * siting.n_clients <= limits.table_pairs
        ):
            siting = siting.tabulated(lambda: clock.expired, np.inf)
        siting = siting.tabulated(
            lambda: clock.expired, min(limits.table_pairs, limits.indexed_pairs if reads_lists else np.inf)
        )
        self.state.whole_costs = self._has_whole_costs(siting)
        return replace(siting, fixed=problem.shapes.fixed)

    def _has_whole_costs(self, siting: Siting) -> bool:
        return has_whole_costs(self.problem, siting)

    def with_k(self, k: int) -> Self:
        problem = self.problem.with_k(k)
        siting = replace(self.siting, fewest=k, most=k, sized=problem.sized)
        return type(self)(problem, SearchState(self.state.clock, whole_costs=self.state.whole_costs), self.rng, siting)

    @property
    def nearness(self) -> Nearness | None:
        problem, everywhere = self.problem, np.arange(self.problem.n_sites)
        if problem.metric != "precomputed":
            return lambda site: problem.distances.between_sites(everywhere[[site]], everywhere)[0]
        if not problem.own_candidates:
            return None
        block = problem.distances.block
        return lambda site: block(everywhere[[site]])[0] + block(everywhere, everywhere[[site]])[:, 0]

    def formulation(self) -> Formulation:
        require_model_fits(self.problem.n_points * self.problem.n_sites)
        sites = self.siting.all_sites
        plain = location(self.siting, sites, self.siting.costs(sites), self.objective.is_largest)
        return with_rules(plain, self.problem.shapes, sites)

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        problem, (sites, labels, _) = self.problem, self.state.answer
        order = np.argsort(sites)
        sites = sites[order]
        if labels is not None:
            labels = np.where(labels >= 0, np.argsort(order)[labels], -1)
        else:  # by the costs before weighting, so that a point of weight 0 goes to its nearest site too
            labels, least = np.zeros(problem.n_points, np.int64), np.full(problem.n_points, np.inf)
            if self.objective.power:
                labels = problem.distances.two_nearest(sites)[0]
            for part in () if self.objective.power else blocks(len(sites), problem.n_points):
                keep_least(self.objective.service(problem.distances, sites[part], None), part.start, labels, least)
            if problem.own_candidates:
                labels[sites] = np.arange(len(sites))
        return labels, problem.coordinates_of(sites), sites

    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        return labels, best_sites_for_groups(self.problem, self.siting, labels)

    def _seeds_under_rules(self) -> Array:
        """A quick swap optimum without the rules. Points that may be left out must not attract the sites."""
        clock, free, left_out = self.state.clock, self.siting.without_sizes(), self.problem.shapes.most_left_out
        few = self.rng.permutation(free.n_sites)[: 100 + 5 * free.fewest]
        if left_out:
            ceiling = outlier_threshold(free.nearest(few[: free.fewest])[1], left_out) or np.inf
            free = free.with_costs(partial(np.minimum, ceiling))
        return swap.improve(free, swap.seed_sites(free, self.rng, clock), clock.within(clock.remaining / 10), few)[0]

    @abstractmethod
    def _seeds(self) -> Array:
        """Sites to start from."""

    @abstractmethod
    def _descend(self, sites: Array) -> None:
        """Offer a local optimum that is reached from `sites`."""

    def repair(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        if len(np.unique(sites)) == len(sites):
            self._descend(self.siting.with_fixed_first(self._resized(sites)))

    def _resized(self, sites: Array) -> Array:
        """Without the sites that are least missed, or with those that save most, until their number is allowed."""
        siting = self.siting
        while len(sites) > siting.most and (movable := np.flatnonzero(siting.movable(sites))).size:
            labels, first, second = siting.two_cheapest(sites)
            losses = np.bincount(labels, np.minimum(second, 1e290) - np.minimum(first, 1e290), len(sites))
            sites = np.delete(sites, movable[(losses - siting.opening[sites])[movable].argmin()])
        while 0 < len(sites) < siting.fewest and siting.table is not None:
            totals = np.minimum(siting.table, np.minimum(siting.nearest(sites)[1], 1e290)).sum(axis=1) + siting.opening
            totals[sites] = np.inf
            sites = np.append(sites, totals.argmin())
        return sites

    def search_locally(self) -> None:
        self.search_from(self._seeds())

    def search_from(self, sites: Array) -> None:
        """Offer a local optimum, starting from these sites."""
        state = self.state
        self._descend(sites)
        if state.answer is None:  # the exact search finds something feasible, or rules it out
            siting, trial = self.siting, replace(state.fresh(gap=0.999), lift=state.lift)
            type(self)(self.problem, trial, self.rng, siting).prove()
            if trial.answer is not None:
                state.offer(trial.cost, trial.answer)
                self._descend(trial.answer.sites)
            elif trial.closed:
                state.raise_bound(np.inf, trial.certificate)


class SwapPlan(CandidatePlan):
    """Where the problem `is_plain`, the best assignment follows from the open sites, so swaps are priced exactly."""

    def grow_from(self, smaller: Self) -> None:
        siting, sites = self.siting, smaller.state.answer.sites
        others = np.setdiff1d(siting.all_sites, sites)
        dearest = np.argmax(siting.nearest(sites)[1], keepdims=True)
        self._descend(np.append(sites, others[np.argmin(siting.costs(others, dearest))]))

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        keeps_labels = self.siting.sized or not self.is_plain
        values = self.problem.shapes.variables.lower
        cost = self.problem.total_cost(labels, sites, values) + self.state.lift
        self.state.offer(cost, Sites(sites, labels if keeps_labels else None, values))
        if not keeps_labels:
            self.state.offer(self.cost(self.answer()[0], np.sort(sites)), Sites(sites))

    def why_infeasible(self) -> str:
        problem = self.problem
        if not self.is_plain:
            fits = problem.n_points * problem.n_sites <= limits_in_force(CandidateLimits()).explained_pairs
            return explain(problem, conflicting_rules(problem, self.formulation(), self.state.clock) if fits else [])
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
