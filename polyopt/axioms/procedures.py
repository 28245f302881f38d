"""The paper's clustering procedures: the elbow over all k, then an optimal partition.

They wrap `choose_k` and `solve`, and the checks and the adversary call them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.api.choose_k import choose_k
from polyopt.api.solve import plan_for, solve
from polyopt.axioms.spaces import as_dissimilarity, as_partition
from polyopt.core.objectives import objective_named
from polyopt.errors import InputError, NoSolutionError
from polyopt.problem import Problem

OBJECTIVES = ("kmedian", "discrete-kmeans", "kcenter", "single-linkage")


@dataclass(frozen=True)
class Procedure:
    """A function from a matrix to an optimal partition: with `k` parts, or at the elbow over k = 2 to n − 1.

    The paper's "k-means" is `"discrete-kmeans"`. It raises if `time_limit` is too short for a proof.
    """

    objective: str
    k: int | None = None
    time_limit: float | None = 60

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(
                f"The axioms take the objectives {', '.join(OBJECTIVES)}, not {self.objective!r}. "
                "The paper's k-means is discrete-kmeans."
            )

    @property
    def has_sites(self) -> bool:
        return objective_named(self.objective).has_sites

    def problem(self, matrix: Any, k: int | None = None) -> Problem:
        return Problem(as_dissimilarity(matrix), k, self.objective, metric="precomputed")

    def number_of_parts(self, matrix: Any) -> int:
        if self.k is not None:
            return self.k
        choice = choose_k(self.problem(matrix), len(matrix) - 1, self.time_limit, progress=False)
        if not choice.proven:
            raise NoSolutionError(f"The elbow was not proven in {self.time_limit} s. Raise the procedure's time_limit.")
        return choice.k

    def __call__(self, matrix: Any) -> Array:
        result = solve(self.problem(matrix, self.number_of_parts(matrix)), self.time_limit, gap=0, progress=False)
        if result.status != "optimal":
            raise NoSolutionError(
                f"The optimum was not proven in {self.time_limit} s. Raise the procedure's time_limit."
            )
        return as_partition(result.labels, len(matrix))

    def cost(self, matrix: Any, labels: Any) -> float:
        """The cost of a partition, with the best centre inside each part."""
        labels = as_partition(labels, len(matrix))
        plan = plan_for(self.problem(matrix, int(np.max(labels)) + 1), None, 0, 0)
        return plan.cost(*plan.best_centres(labels))
