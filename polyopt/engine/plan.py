"""What `solve`, `local_search`, `audit` and `to_pyomo` need from a family of objectives.

Each family subclasses `Plan`, and each objective names its plan.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core import evaluation
from polyopt.engine.state import SearchState
from polyopt.errors import NoSolutionError, TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.problem import Problem
from polyopt.proofs import Prices
from polyopt.result import Result, StoppedBy

MODEL_LIMIT = 5_000_000  # variables; Pyomo takes about a kilobyte for each, with its rows


@dataclass
class Plan(ABC):
    """One call's work on one problem. Its findings go into `state`."""

    problem: Problem
    state: SearchState
    rng: np.random.Generator

    @abstractmethod
    def search_locally(self) -> None:
        """Offer a local optimum."""

    @abstractmethod
    def prove(self) -> None:
        """Improve the answer and the bound until they meet, time is up, or nothing more helps."""

    @abstractmethod
    def formulation(self) -> Formulation:
        """An exact mixed-integer model."""

    @abstractmethod
    def answer(self) -> tuple[Array, Array | None, Array | None]:
        """The labels, centres and centre indices of the best answer so far."""

    @abstractmethod
    def best_centres(self, labels: Array) -> tuple[Array, Array | None]:
        """For groups numbered from 0: their cluster numbers and their best sites, within the rules if possible."""

    @abstractmethod
    def offer(self, labels: Array, sites: Array | None) -> None:
        """Start from someone else's feasible clustering."""

    def repair(self, labels: Array, sites: Array | None) -> None:  # noqa: B027
        """Offer an answer near a clustering with k groups that breaks a rule, if one is found."""

    def resume(self, earlier: Result) -> None:
        """Start from the result of the same problem under other edits."""
        sites = earlier.center_indices
        if self.problem.k in (None, earlier.labels.max() + 1 if sites is None else len(sites)):
            self.repair(earlier.labels, sites)

    def resume_prices(self, prices: Prices | None) -> None:  # noqa: B027
        """Start from the `root_prices` of the same problem under other rows."""

    @property
    def root_prices(self) -> Prices | None:
        """After `prove`, those of the priced bound before any cut or branch."""
        return None

    def memberships(self, sites: Array | None) -> Array | None:
        """Each point's share in each cluster of the best answer, where points are shared."""
        return self.problem.criterion.memberships(self.problem, sites)

    def cost(self, labels: Array, sites: Array | None) -> float:
        """The objective with all charges, from the data."""
        return self.problem.total_cost(labels, sites)

    def judged(self, labels: Array, sites: Array | None, values: Array | None) -> tuple[float, list[str]]:
        """The best answer's cost and the rules that it breaks, from the data."""
        cost = self.cost(labels, sites) if values is None else self.problem.total_cost(labels, sites, values)
        return cost, evaluation.violations(self.problem, labels, sites, values=values)

    def search_quickly(self) -> None:
        """Offer a first answer, as one run of a plain heuristic would."""
        self.search_locally()

    def with_problem(self, problem: Problem) -> Self:
        """The plan for an edited problem, on the same state, which must still be fresh."""
        self.state.lift = problem.lift
        return type(self)(problem, self.state, self.rng)

    def with_k(self, k: int) -> Self:
        """The plan for another k, which shares the work that does not depend on k."""
        return type(self)(self.problem.with_k(k), SearchState(self.state.clock), self.rng)

    def grow_from(self, smaller: Self) -> None:  # noqa: B027
        """Offer the answer of `smaller`, which has one cluster less, with a cluster added."""

    def why_infeasible(self) -> str:
        return "No clustering follows all the rules."


def require_model_fits(n_variables: int) -> None:
    if n_variables > MODEL_LIMIT:
        raise TooLargeError(
            f"The Pyomo model would have {n_variables:,} variables and take about {n_variables / 1e6:.0f} GB; "
            f"the limit is {MODEL_LIMIT:,}. Use fewer points, or call solve without a model."
        )


def stop_reason(clock: Clock, proven: bool, otherwise: StoppedBy) -> StoppedBy:
    if proven:
        return "proof"
    return "interrupt" if clock.interrupted else "time_limit" if clock.expired else otherwise


def no_solution(state: SearchState) -> NoSolutionError:
    way_out = "Give it more time" if state.clock.expired else "Try another random_state"
    return NoSolutionError(
        f"No clustering that follows the rules was found in {state.clock.elapsed:.1f} s, and none was "
        f"ruled out. {way_out}, or loosen the rules."
    )
