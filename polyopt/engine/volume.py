"""The steps of the volume algorithm, which raises a Lagrangian bound along averaged subgradients. The ascents call it.

The same averages of the subproblems' solutions estimate the LP's solution (Barahona and Anbil, "The volume algorithm:
producing primal solutions with a subgradient method").
"""

from typing import NamedTuple

from polyopt._runtime.kernels import Array, kernel, summing_kernel


class Pace(NamedTuple):
    """Polyak steps aim at `target`, times the factor `step`, and end once the bound reaches `cutoff`.

    `memory` is the largest weight of a new subgradient in the averages.
    """

    target: float
    cutoff: float
    step: float
    memory: float
    iterations: int


class Range(NamedTuple):
    """Each multiplier's natural unit, and the interval in which it stays."""

    scales: Array
    floors: Array
    caps: Array


@summing_kernel
def blend(direction: Array, slope: Array, best: Array, limits: Range, memory: float) -> tuple[float, bool, float]:
    """Average `slope` into `direction`. Returns its weight, whether the two agreed, and the new squared length."""
    scales, floors, caps = limits
    old_old, old_new, new_new = 0.0, 0.0, 0.0
    for at in range(len(best)):
        scale = 0.0 if best[at] <= floors[at] and max(direction[at], slope[at]) <= 0 else scales[at]
        old_old += scale * direction[at] * direction[at]
        old_new += scale * direction[at] * slope[at]
        new_new += scale * slope[at] * slope[at]
    # The weight that makes the averaged direction shortest, within limits.
    weight = (old_old - old_new) / max(old_old - 2 * old_new + new_new, 1e-300)
    weight, length = 1.0 if old_old == 0 or new_new == 0 else min(max(weight, 0.1 * memory), memory), 0.0
    for at in range(len(best)):
        direction[at] += weight * (slope[at] - direction[at])
        blocked = best[at] >= caps[at] if direction[at] > 0 else best[at] <= floors[at]
        length += 0.0 if blocked else scales[at] * direction[at] * direction[at]
    return weight, old_new >= 0, length


@kernel
def adapted(step: float, failures: int, improved: bool, agreed: bool) -> tuple[float, int]:
    """The step factor grows while steps pay, and shrinks after a run of failures, which is counted."""
    if improved:
        return min(step * 1.1, 2.0) if agreed else step, 0
    return (step * 0.66, 0) if failures >= 9 else (step, failures + 1)


@summing_kernel
def advance(best: Array, direction: Array, limits: Range, length: float, trial: Array) -> None:
    scales, floors, caps = limits
    for at in range(len(best)):
        trial[at] = max(min(best[at] + length * scales[at] * direction[at], caps[at]), floors[at])
