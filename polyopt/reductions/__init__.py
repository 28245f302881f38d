"""Why single-swap search is hard: the tight reductions from Max-2-SAT with flips, after Brauer, "Complexity of
Single-Swap Heuristics for Metric Facility Location and Related Problems".
"""

from polyopt.reductions.embedding import embed, is_squared_euclidean
from polyopt.reductions.family import exponential_family
from polyopt.reductions.reduction import Reduction, to_discrete_kmeans, to_facility_location, to_fuzzy_kmeans
from polyopt.reductions.sat import Max2Sat
from polyopt.reductions.transitions import Check, check, transition_graph
from polyopt.sites.rational import RationalProblem

__all__ = [
    "Check",
    "Max2Sat",
    "RationalProblem",
    "Reduction",
    "check",
    "embed",
    "exponential_family",
    "is_squared_euclidean",
    "to_discrete_kmeans",
    "to_facility_location",
    "to_fuzzy_kmeans",
    "transition_graph",
]
