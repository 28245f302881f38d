"""The three reductions Φ, and the map back Ψ.

Point 2v is the literal of variable v, counted from 0, and 2v + 1 its negation. The clauses follow.

Users call them, and `transitions` checks them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError, TooLargeError
from polyopt.reductions.sat import Assignment, Max2Sat
from polyopt.sites.rational import RationalProblem

POINT_LIMIT = 5_000


@dataclass(frozen=True, eq=False)
class Reduction:
    """`problem` is Φ(`formula`), and `distances` its table among all points.

    A reasonable solution costs `constant`, plus the two rates times the satisfied and unsatisfied weight.
    """

    formula: Max2Sat
    problem: RationalProblem
    distances: Array = field(repr=False)
    constant: Fraction
    satisfied_rate: Fraction
    unsatisfied_rate: Fraction

    def solution(self, assignment: Iterable[Any]) -> tuple[int, ...]:
        """The reasonable solution of an assignment."""
        return tuple(2 * variable + (not true) for variable, true in enumerate(self.formula.checked(assignment)))

    def assignment(self, sites: Iterable[int]) -> Assignment:
        """Ψ: a variable is true if its positive literal is open."""
        opened = set(sites)
        return tuple(2 * variable in opened for variable in range(self.formula.n_variables))

    def is_reasonable(self, sites: Iterable[int]) -> bool:
        """Whether one literal of each variable is open, and nothing else."""
        return sorted(site // 2 for site in sites) == list(range(self.formula.n_variables))

    def reasonable_cost(self, assignment: Iterable[Any]) -> Fraction:
        """Claims 6 and 14, and Lemma 24 with its missing factor W."""
        satisfied = self.formula.value(assignment)
        return (
            self.constant
            + self.satisfied_rate * satisfied
            + self.unsatisfied_rate * (self.formula.total_weight - satisfied)
        )


def _distances(formula: Max2Sat, member: Fraction, opposite: Fraction, other: Fraction) -> Array:
    literals = 2 * formula.n_variables
    if (size := literals + len(formula.plain_clauses)) > POINT_LIMIT:
        raise TooLargeError(f"The reduction would have {size} points; the limit is {POINT_LIMIT:,}.")
    table = np.full((size, size), other, dtype=object)
    table[np.arange(literals), np.arange(literals) ^ 1] = Fraction(1)
    for point, clause in enumerate(formula.plain_clauses, literals):
        inside = np.array([2 * abs(literal) - 2 + (literal < 0) for literal in clause[:2]])
        table[point, inside ^ 1] = table[inside ^ 1, point] = opposite
        table[point, inside] = table[inside, point] = member  # wins where a clause has a literal and its negation
    np.fill_diagonal(table, Fraction(0))
    return table


def _weights(formula: Max2Sat, factor: int) -> tuple[Fraction, ...]:
    """W = factor · M · the largest weight for each literal, then the clauses' own."""
    own = [Fraction(weight) for _, _, weight in formula.plain_clauses]
    return (factor * len(own) * max(own),) * (2 * formula.n_variables) + tuple(own)


def _require(formula: Max2Sat, not_all_equal: bool, c: Any = Fraction(3, 2)) -> Fraction:
    if formula.not_all_equal != not_all_equal:
        raise InputError(f"This reduction needs a formula with not_all_equal={not_all_equal}.")
    if not 1 < c <= 2:
        raise InputError(f"c must be above 1 and at most 2, not {c}.")
    return Fraction(str(c))


def to_facility_location(formula: Max2Sat) -> Reduction:
    """Section 3.1: metric facility location, where only literals can open, at 2W each."""
    _require(formula, False)
    literals, weights, rates = 2 * formula.n_variables, _weights(formula, 1), (Fraction(4, 3), Fraction(5, 3))
    table = _distances(formula, *rates, Fraction(2))
    problem = RationalProblem(table[:, :literals], weights, "facility-location", None, (2 * weights[0],) * literals)
    return Reduction(formula, problem, table, 3 * weights[0] * formula.n_variables, *rates)


def to_discrete_kmeans(formula: Max2Sat, c: Any = Fraction(3, 2)) -> Reduction:
    """Section 4.1: discrete k-means with one centre per variable. The table holds squared distances."""
    c, n, weights = _require(formula, False, c), formula.n_variables, _weights(formula, 1)
    epsilon = Fraction(1, 4 * n + 2 * len(formula.clauses))
    table = _distances(formula, 1 + epsilon, 1 + c * epsilon, 1 + 2 * epsilon)
    problem = RationalProblem(table, weights, "discrete-kmeans", n)
    return Reduction(formula, problem, table, n * weights[0], 1 + epsilon, 1 + c * epsilon)


def to_fuzzy_kmeans(formula: Max2Sat, c: Any = Fraction(3, 2)) -> Reduction:
    """Section 5.3: discrete fuzzy k-means from the not-all-equal form, whose literals may also be negated."""
    c, n, m = _require(formula, True, c), formula.n_variables, len(formula.plain_clauses)
    if any(abs(a) == abs(b) for a, b, _ in formula.clauses):
        raise InputError(
            "A clause on a single variable breaks this reduction's cost formula, and no flip changes it. Drop it."
        )
    epsilon, weights = min(Fraction(1, 4 * n + 2 * m), Fraction(m - 1, 9 * n * n * m)), _weights(formula, 4 * n * n)
    member, opposite, other = 1 + epsilon, 1 + c * epsilon, 1 + 2 * epsilon
    table = _distances(formula, member, opposite, other)
    gammas = [1 / ((n - 2) / other + (2 - count) / member + count / opposite) for count in range(3)]
    constant, problem = weights[0] * n * other / (n + 2 * epsilon), RationalProblem(table, weights, "fuzzy-kmeans", n)
    return Reduction(formula, problem, table, constant, 2 * gammas[1], gammas[0] + gammas[2])
