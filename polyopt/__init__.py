"""Provably optimal clustering and facility location."""

from polyopt.auditing import Audit, audit
from polyopt.errors import InfeasibleError, InputError, NoSolutionError, PolyoptError, SolverError, TooLargeError
from polyopt.problem import Problem
from polyopt.result import Result
from polyopt.solving.api import local_search, solve, to_pyomo

__all__ = [
    "Audit",
    "InfeasibleError",
    "InputError",
    "NoSolutionError",
    "PolyoptError",
    "Problem",
    "Result",
    "SolverError",
    "TooLargeError",
    "audit",
    "local_search",
    "solve",
    "to_pyomo",
]
