"""Bounding a problem through an easier one. Plans call it wherever they drop a rule or reshape the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from polyopt.engine.state import SearchState
from polyopt.problem import Problem

_Subproblem = TypeVar("_Subproblem")

# From a bound on the subproblem and its record, to a bound on the problem and its record.
Lift = Callable[[float, Any], tuple[float, Any]]


@dataclass(frozen=True)
class Relaxation(Generic[_Subproblem]):
    """A subproblem, the fresh state of its own search, and the function that lifts what that search proves."""

    subproblem: _Subproblem
    state: SearchState
    lift: Lift

    def report_to(self, state: SearchState) -> None:
        is_infeasible = self.state.answer is None and self.state.closed
        state.nodes += self.state.nodes
        state.raise_bound(*self.lift(float("inf") if is_infeasible else self.state.bound, self.state.certificate))


def wrapped_in(record: Callable[[Any], Any]) -> Lift:
    """The lift of a subproblem that only drops rules, so that its bound holds as it is."""
    return lambda bound, proof: (bound, record(proof))


def with_charges(problem: Problem, lift: Lift) -> Lift:
    """The same for a subproblem that also drops the charges, of which every solution pays the least."""
    weight, least = problem.shapes.weight, problem.shapes.least_charge(problem.k) + problem.lift
    if not problem.shapes.is_charged:
        return lift
    return lambda bound, proof: lift((weight * bound + least) * (1 - 1e-14) if bound < math.inf else bound, proof)
