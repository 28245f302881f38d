"""The plan for discrete fuzzy k-means (Brauer, "Complexity of Single-Swap Heuristics for Metric Facility Location and
Related Problems", Section 5), which `solve` reaches through the objective.

Swaps find the answer. The bound comes from the hard problem, then from priced memberships, then from enumeration.
"""

from dataclasses import dataclass
from functools import partial

from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from polyopt.engine.relaxation import Relaxation
from polyopt.errors import InputError
from polyopt.formulations.blocks import Formulation
from polyopt.proofs import ShareOfHard
from polyopt.sites.fuzzy.ascent import bound_by_memberships
from polyopt.sites.fuzzy.enumeration import enumerate_centres
from polyopt.sites.neighbourhood import Landscape, SwapRules, fuzzy_floors
from polyopt.sites.plan import SwapPlan
from polyopt.sites.sums import swap
from polyopt.sites.sums.plan import SumSolver
from polyopt.sites.sums.search import Sites


@dataclass(frozen=True)
class FuzzyLimits:
    """Which method runs, and for how long."""

    hard_share: float = 1 / 3  # of the time, for the hard problem
    hard_gap: float = 0.02  # its bound loses a factor of k anyway
    enumerated_pairs: float = 4_000_000  # of a point and a candidate; each node of the enumeration reads them all


class FuzzyPlan(SwapPlan):
    def prove(self) -> None:
        siting, state, limits = self.siting, self.state, strategy.limits_in_force(FuzzyLimits())
        pairs = siting.n_sites * siting.n_clients
        hard = partial(self._solve_hard, limits)
        strategy.run(state, "hard problem", "its sites are a good start, and its cost over k is a bound", hard)
        if state.answer is None:
            strategy.run(state, "swaps", "there is no answer yet", lambda: self._descend(self._seeds()))
        if state.answer is not None and siting.table is not None:
            ascent = partial(bound_by_memberships, siting, siting.table, state)
            strategy.run(state, "memberships", "the costs are in memory", ascent)
        if pairs > limits.enumerated_pairs:
            state.note = "This input is too large to search in full, so the bound stops here."
            return
        strategy.run(state, "enumeration", f"{pairs:,} pairs are few enough", partial(enumerate_centres, siting, state))

    def _solve_hard(self, limits: FuzzyLimits) -> None:
        siting, state = self.siting, self.state
        hard = Relaxation(
            siting.without_fixed(),
            state.fresh(limits.hard_share, limits.hard_gap),
            lambda bound, proof: (bound / siting.most * (1 - 1e-12), ShareOfHard(proof)),
        )
        SumSolver(hard.subproblem, hard.state, self.rng, self.nearness, self.problem).prove()
        if hard.state.answer is not None:
            self._descend(hard.state.answer.sites)
        hard.report_to(state)

    def _has_whole_costs(self, siting: Siting) -> bool:
        return False

    def landscape(self) -> Landscape:
        return Landscape(self.siting, partial(fuzzy_floors, self.siting), partial(evaluation.fuzzy_cost, self.problem))

    def _seeds(self) -> Array:
        return swap.seed_sites(self.siting, self.rng, self.state.clock)

    def _descend(self, sites: Array) -> None:
        self.walk(self.siting.with_fixed_first(sites), SwapRules())

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self.state.offer(self.cost(labels, sites), Sites(sites))

    def formulation(self) -> Formulation:
        raise InputError("objective='fuzzy-kmeans' has no linear model. Call solve, or use 'discrete-kmeans'.")
