"""Provably optimal clustering and facility location."""

import importlib
from typing import TYPE_CHECKING, Any

from polyopt.auditing.api import audit, compare
from polyopt.auditing.findings import Audit, Comparison
from polyopt.errors import InfeasibleError, InputError, NoSolutionError, PolyoptError, SolverError, TooLargeError
from polyopt.problem import Problem
from polyopt.result import Result
from polyopt.selection.api import choose_k
from polyopt.selection.choice import Choice
from polyopt.solving.api import solve, to_pyomo
from polyopt.solving.local import is_local_optimum, local_search

if TYPE_CHECKING:
    from polyopt.geometry.polytope import PartitionPolytope
    from polyopt.geometry.power import site_distance
    from polyopt.io.saved import load, save
    from polyopt.verification import verify, verify_assignment

_LATER = {
    "save": "io.saved",
    "load": "io.saved",
    "verify": "verification",
    "verify_assignment": "verification",
    "PartitionPolytope": "geometry.polytope",
    "site_distance": "geometry.power",
}

__all__ = [
    "Audit",
    "Choice",
    "Comparison",
    "InfeasibleError",
    "InputError",
    "NoSolutionError",
    "PartitionPolytope",
    "PolyoptError",
    "Problem",
    "Result",
    "SolverError",
    "TooLargeError",
    "audit",
    "choose_k",
    "compare",
    "is_local_optimum",
    "load",
    "local_search",
    "save",
    "site_distance",
    "solve",
    "to_pyomo",
    "verify",
    "verify_assignment",
]


def __getattr__(name: str) -> Any:
    """Import what has slow dependencies on first use."""
    if name in _LATER:
        return getattr(importlib.import_module(f"polyopt.{_LATER[name]}"), name)
    if name in ("axioms", "estimators", "plot", "reductions"):
        return importlib.import_module(f"polyopt.{name}")
    raise AttributeError(f"module 'polyopt' has no attribute {name!r}")
