"""Kleinberg's axioms and their refinement by Cohen-Addad, Kanade and Mallmann-Trenn, "Clustering Redemption".

Everything works on a symmetric matrix of dissimilarities. A procedure is the name of an objective, a
`Procedure`, or your own function from such a matrix to labels.
"""

from polyopt.axioms import instances
from polyopt.axioms.adversary import Attack, adversary, adversary_model
from polyopt.axioms.checks import (
    Admissibility,
    Conditions,
    admissibility,
    consistency,
    refined_consistency,
    richness,
    scale_invariance,
    strong_consistency,
    theorem_3_4_conditions,
)
from polyopt.axioms.procedures import Procedure
from polyopt.axioms.spaces import (
    balance,
    center_proximity,
    consistent_transformation,
    is_consistent,
    triangle_inequality,
)
from polyopt.axioms.verdict import Counterexample, Verdict

__all__ = [
    "Admissibility",
    "Attack",
    "Conditions",
    "Counterexample",
    "Procedure",
    "Verdict",
    "admissibility",
    "adversary",
    "adversary_model",
    "balance",
    "center_proximity",
    "consistency",
    "consistent_transformation",
    "instances",
    "is_consistent",
    "refined_consistency",
    "richness",
    "scale_invariance",
    "strong_consistency",
    "theorem_3_4_conditions",
    "triangle_inequality",
]
