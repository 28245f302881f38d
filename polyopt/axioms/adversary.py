"""Deciding exactly whether some consistent change lets another partition with the same k win.

A search through the rival's centres decides it where those are few, and otherwise a mixed-integer program on HiGHS.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import running
from polyopt.axioms.procedures import Procedure
from polyopt.axioms.rival_centres import Rival, best_rival
from polyopt.axioms.spaces import as_dissimilarity, as_partition, form_of, triangle_inequality
from polyopt.errors import InputError, SolverError, TooLargeError
from polyopt.formulations.adversary import adversary as formulate
from polyopt.formulations.highs import Solver, power_of_two

POINT_LIMIT = 500
_LISTED_POINTS = 100_000_000  # sets of centres times points
_LEAST_LEAD = 1e-4  # where the given partition costs about 1,024


@dataclass(frozen=True, eq=False)
class Attack:
    """`beatable` is None if time ran out first. `margin` is the largest lead found for a rival, and `is_largest` says
    whether the search has ruled out a larger one.

    For a beatable partition, `rival` wins on the consistent matrix `changed`, which has no new zeros.
    `elbow` is that matrix's, and `is_metric` says whether it is a metric. An unbeatable one has no record.
    """

    beatable: bool | None
    margin: float
    rival: Array | None = None
    changed: Array | None = field(default=None, repr=False)
    elbow: int | None = None
    is_metric: bool | None = None
    is_largest: bool = True


def _costs(matrix: Array, objective: str) -> Array:
    if not Procedure(objective).has_sites:
        raise InputError("Single linkage needs no adversary: refined_consistency decides it from the gap at the cut.")
    if len(matrix) > POINT_LIMIT:
        raise TooLargeError(f"The adversary's model takes up to {POINT_LIMIT} points, not {len(matrix)}.")
    return matrix ** form_of(objective)[0]


def adversary_model(matrix: Any, labels: Any, objective: str) -> Any:
    """The adversary as a Pyomo model. The partition can be beaten exactly if `cost` ends below 0."""
    from polyopt.formulations.pyomo_view import as_pyomo

    matrix = as_dissimilarity(matrix)
    costs, (_, is_largest) = _costs(matrix, objective), form_of(objective)
    return as_pyomo(formulate(costs, as_partition(labels, len(matrix)), is_largest))


def adversary(matrix: Any, labels: Any, objective: str, time_limit: float | None = 60) -> Attack:
    """Find the consistent change under which a rival leads by most, and check its elbow and metricity."""
    matrix, procedure = as_dissimilarity(matrix), Procedure(objective, time_limit=time_limit)
    n, labels, costs = len(matrix), as_partition(labels, len(matrix)), _costs(matrix, objective)
    if (given := procedure.cost(matrix, labels)) == 0:
        return Attack(False, 0.0)
    # No winning rival pays more than the given cost, so larger entries are cut down to keep the range narrow.
    unit, (power, is_largest) = power_of_two(given / 1024), form_of(objective)
    scaled = np.where(labels[:, None] == labels, np.minimum(costs, 1e6 * given), np.minimum(costs, 2 * given)) / unit
    with running(time_limit, "Searching for an adversary") as clock:
        found = Rival(_LEAST_LEAD, None, False)
        if not is_largest and math.comb(n, labels.max() + 1) * n <= _LISTED_POINTS:
            found = best_rival(scaled, labels, _LEAST_LEAD, clock.within(clock.remaining * 0.8))
        if not found.is_largest:
            found = _by_mip(np.where(scaled < 1e-9, 0.0, scaled), labels, is_largest, found, clock)
    if (centres := found.centres) is None:
        return Attack(False if found.is_largest else None, 0.0, is_largest=found.is_largest)
    zeroed = (centres[:, None] == np.arange(n)) & (labels[:, None] == labels)
    zeroed, rival = zeroed | zeroed.T, as_partition(centres, n)
    margin = procedure.cost(matrix * ~zeroed, labels) - procedure.cost(matrix * ~zeroed, rival)
    if margin <= 0:
        raise SolverError(
            "The adversary's rival does not win when it is costed again. Narrow the range of the distances."
        )
    floor = (margin / (2 * n)) ** (1 / power)
    changed = np.where(zeroed, np.minimum(matrix, floor), matrix)
    elbow = procedure.number_of_parts(changed) if n > 2 else None
    return Attack(True, margin, rival, changed, elbow, bool(triangle_inequality(changed)), found.is_largest)


def _by_mip(costs: Array, labels: Array, bottleneck: bool, known: Rival, clock: Clock) -> Rival:
    formulation, n = formulate(costs, labels, bottleneck), len(labels)
    solution = Solver(formulation.program(), clock, 1024, mip_feasibility_tolerance=1e-9).solve_interruptibly()
    if -solution.cost > known.lead:
        known = Rival(
            -solution.cost, solution.values[formulation.columns_of("assign")].reshape(n, n).argmax(axis=1), False
        )
    return known._replace(is_largest=-solution.bound <= known.lead * (1 + 1e-6))
