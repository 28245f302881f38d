"""Provably optimal clustering and facility location."""

import importlib
from types import ModuleType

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


def __getattr__(name: str) -> ModuleType:
    """Import the modules with slow dependencies on first use."""
    if name in ("estimators",):
        return importlib.import_module(f"polyopt.{name}")
    raise AttributeError(f"module 'polyopt' has no attribute {name!r}")
