"""Provably optimal clustering and facility location."""

import importlib
from typing import TYPE_CHECKING, Any

from polyopt._runtime.imports import import_after
from polyopt.api.alternatives import alternatives
from polyopt.api.audit import audit, compare
from polyopt.api.choice import Choice
from polyopt.api.choose_k import choose_k
from polyopt.api.findings import Audit, Comparison
from polyopt.api.local import is_local_optimum, local_search
from polyopt.api.solve import solve, to_pyomo
from polyopt.api.tables import tables
from polyopt.core.territories import Load, Quota
from polyopt.errors import (
    InfeasibleError,
    InputError,
    NoSolutionError,
    PolyoptError,
    SolverError,
    TooLargeError,
    UnboundedError,
)
from polyopt.problem import Problem
from polyopt.result import Result

if TYPE_CHECKING:
    from polyopt.api.explain import explain
    from polyopt.certificates.verification import verify, verify_assignment
    from polyopt.geometry.polytope import PartitionPolytope
    from polyopt.geometry.power import site_distance
    from polyopt.io.saved import load, save
    from polyopt.modelling.compact import assign_sum

_LATER = {
    "assign_sum": "modelling.compact",
    "explain": "api.explain",
    "save": "io.saved",
    "load": "io.saved",
    "verify": "certificates.verification",
    "verify_assignment": "certificates.verification",
    "PartitionPolytope": "geometry.polytope",
    "site_distance": "geometry.power",
}

__all__ = [
    "Audit",
    "Choice",
    "Comparison",
    "InfeasibleError",
    "InputError",
    "Load",
    "NoSolutionError",
    "PartitionPolytope",
    "PolyoptError",
    "Problem",
    "Quota",
    "Result",
    "SolverError",
    "TooLargeError",
    "UnboundedError",
    "alternatives",
    "assign_sum",
    "audit",
    "choose_k",
    "compare",
    "explain",
    "is_local_optimum",
    "load",
    "local_search",
    "save",
    "site_distance",
    "solve",
    "tables",
    "to_pyomo",
    "verify",
    "verify_assignment",
]

import_after("pyomo.environ", "polyopt.api.scripting.plugins")


def __getattr__(name: str) -> Any:
    """Import what has slow dependencies on first use."""
    if name in _LATER:
        return getattr(importlib.import_module(f"polyopt.{_LATER[name]}"), name)
    if name in ("axioms", "estimators", "plot", "reductions"):
        return importlib.import_module(f"polyopt.{name}")
    raise AttributeError(f"module 'polyopt' has no attribute {name!r}")
