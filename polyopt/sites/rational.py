"""Problems with rational costs, for instances whose improving moves float64 cannot see.

Costs are sums of Fractions. The reductions build such problems, and `local_search` compares its moves by them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.objectives import OBJECTIVES, FuzzyKMeans, OverSites, objective_named
from polyopt.errors import InputError, TooLargeError
from polyopt.problem import Problem

_PAIR_LIMIT = 4_000_000  # each is a Fraction


def _sums_of_powers() -> dict[str, OverSites]:
    """The objectives whose table leads back to distances."""
    over_sites = {name: each for name, each in OBJECTIVES.items() if isinstance(each, OverSites)}
    return {name: each for name, each in over_sites.items() if each.power and not each.is_largest}


@dataclass(frozen=True, eq=False)
class RationalProblem:
    """`table` holds Fractions, clients by candidates. For the k-means objectives they are squared already.

    `local_search` runs on it in exact arithmetic. `solve` and `audit` use its floating-point form.
    """

    table: Array = field(repr=False)
    weights: tuple[Fraction, ...] = field(repr=False)
    objective: str
    k: int | None = None
    opening_cost: tuple[Fraction, ...] = field(default=(), repr=False)

    @classmethod
    def from_problem(cls, problem: Problem) -> "RationalProblem":
        """The problem with its floating-point distances taken as exact."""
        usable = _sums_of_powers()
        if problem.objective not in usable or problem.sized or problem.shapes.beyond_sizes:
            raise InputError(f"exact=True needs one of the objectives {', '.join(usable)}, and no rules on clusters.")
        if problem.n_points * problem.n_sites > _PAIR_LIMIT:
            raise TooLargeError(f"exact=True takes up to {_PAIR_LIMIT:,} pairs of a point and a candidate.")
        costs = usable[problem.objective].service(problem.distances, np.arange(problem.n_sites), None).T
        if np.isinf(costs).any():
            raise InputError("exact=True needs finite distances. Replace inf by a large number.")
        weights = problem.point_weights
        opening = () if problem.opening_cost is None else tuple(map(Fraction, problem.opening_cost))
        return cls(
            np.asarray(np.frompyfunc(Fraction, 1, 1)(costs)),
            tuple(map(Fraction, weights)),
            problem.objective,
            problem.k,
            opening,
        )

    @cached_property
    def _ranked(self) -> tuple[list[Fraction], Array]:
        """The distinct entries in order, and each entry's rank, since Fractions compare slowly."""
        values = sorted(set(self.table.flat))
        rank = {value: position for position, value in enumerate(values)}
        return values, np.array([[rank[entry] for entry in column] for column in self.table.T])

    @cached_property
    def approximation(self) -> Problem:
        """The same problem in floating point."""
        table = self.table.astype(np.float64)
        objective = objective_named(self.objective)
        return Problem(
            np.sqrt(table) if isinstance(objective, OverSites) and objective.power == 2 else table,
            self.k,
            self.objective,
            metric="precomputed",
            weights=[float(weight) for weight in self.weights],
            opening_cost=[float(cost) for cost in self.opening_cost] or None,
        )

    def cost(self, sites: Sequence[int] | Array) -> Fraction:
        """The exact cost with these candidates open."""
        values, ranks = self._ranked[0], self._ranked[1][list(sites)]
        total = sum((self.opening_cost[site] for site in sites if self.opening_cost), Fraction(0))
        # Clients that see the same distances are priced together.
        is_shared = isinstance(objective_named(self.objective), FuzzyKMeans)
        seen = np.sort(ranks, axis=0) if is_shared else ranks.min(axis=0, keepdims=True)
        masses: dict[tuple[int, ...], Fraction] = {}
        for pattern, weight in zip(map(tuple, seen.T.tolist()), self.weights):
            masses[pattern] = masses[pattern] + weight if pattern in masses else weight
        for pattern, mass in masses.items():
            if values[pattern[0]]:
                total += Fraction(mass) / sum(Fraction(pattern.count(rank)) / values[rank] for rank in set(pattern))
        return total
