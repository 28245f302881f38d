"""`choose_k`, and what it returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt import markup, validation
from polyopt.errors import InfeasibleError, InputError
from polyopt.problem import Problem, require_problem
from polyopt.progress import running
from polyopt.result import Result
from polyopt.selection.curve import Curve, elbow_of, ratio
from polyopt.selection.structure import Structure, find_structure
from polyopt.solving.api import conclude, method_for
from polyopt.solving.method import no_solution
from polyopt.standing import DEFAULT_GAP, Standing


@dataclass(frozen=True, eq=False)
class Choice:
    """The elbow: the k with the largest OPT(k − 1) / OPT(k), the smallest of them in a tie.

    Attributes
    ----------
    k, proven
        The elbow of the best costs found, and whether the bounds show that it is the exact one.
    costs, lower_bounds
        By k, the ends of the interval for OPT(k). Only intervals that mattered were tightened.
    ratios
        By k, the interval for OPT(k − 1) / OPT(k).
    possible
        The k that can still be the elbow. If `proven` and there are several, they are tied.
    skipped
        By k, why it has no ratio.
    structure
        For coordinates, whether there are any groups; a statistical finding.
    heuristic_k
        The elbow of a heuristic's curve.
    results
        By k, the best clustering found.
    """

    k: int
    proven: bool
    k_max: int
    costs: dict[int, float]
    lower_bounds: dict[int, float]
    ratios: dict[int, tuple[float, float]]
    possible: tuple[int, ...]
    skipped: dict[int, str]
    structure: Structure | None
    heuristic_k: int | None
    results: dict[int, Result] = field(repr=False)

    @property
    def result(self) -> Result:
        """The best clustering found for `k`. It has its own gap: `solve` closes that."""
        return self.results[self.k]

    @property
    def runner_up(self) -> int | None:
        """The k with the next largest ratio of the best costs found."""
        return max((k for k in self.ratios if k != self.k), key=self._estimate, default=None)

    @property
    def margin(self) -> tuple[float, float] | None:
        """The interval for the elbow's ratio over the largest other one."""
        others = [ends for k, ends in self.ratios.items() if k != self.k]
        if not others or self.k not in self.ratios:
            return None
        (low, high), (other_low, other_high) = self.ratios[self.k], np.max(others, axis=0).tolist()
        return (0.0 if other_high == math.inf else ratio(low, other_high)), ratio(high, other_low)

    @property
    def same_for_k_max(self) -> tuple[int, int]:
        """The range of `k_max` that gives this answer, as far as it was examined."""
        return self.k, self.k_max

    def _estimate(self, k: int) -> float:
        return ratio(self.costs[k - 1], self.costs[k]) if self.costs[k - 1] < math.inf else 0.0

    def __str__(self) -> str:
        return f"{self._in_words()}\n{markup.text_table(self._columns())}"

    def _repr_html_(self) -> str:
        return markup.paragraph(self._in_words()) + markup.table(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        ks = sorted({*list(self.costs)[:30], self.k})
        return {
            "k": ks,
            "best cost": [f"{self.costs[k]:.6g}" for k in ks],
            "lower bound": [f"{self.lower_bounds[k]:.6g}" for k in ks],
            "ratio": [
                "{:.4g} to {:.4g}".format(*self.ratios[k]) if k in self.ratios else self.skipped.get(k, "") for k in ks
            ],
        }

    def _in_words(self) -> str:
        listed = ", ".join(map(str, self.possible[:20])) + ", …" * (len(self.possible) > 20)
        state = (
            f"not proven; still possible: {listed}"
            if not self.proven
            else f"tied: {listed}"
            if self.possible[1:]
            else "proven"
        )
        lines = [] if self.structure is None else [str(self.structure)]
        if self.k not in self.ratios:
            lines.append(f"There is no elbow, since no ratio of costs is defined. The smallest feasible k is {self.k}.")
        else:
            lines.append(
                f"The elbow is k = {self.k} ({state}): the cost falls by a factor of {self._estimate(self.k):.4g}."
            )
            if self.runner_up is not None and self.margin is not None:
                lead = f", and the elbow leads all others by a factor of at least {self.margin[0]:.3g}" * (
                    self.margin[0] > 1
                )
                lines.append(f"The runner-up is k = {self.runner_up} with {self._estimate(self.runner_up):.4g}{lead}.")
            lines.append(f"The answer is the same for every k_max from {self.k} to {self.k_max}.")
        if self.heuristic_k not in (None, self.k):
            lines.append(f"The heuristic's curve would have picked k = {self.heuristic_k}.")
        return "\n".join(lines)


def choose_k(
    problem: Problem,
    k_max: int | None = None,
    time_limit: float | None = 60,
    random_state: Any = 0,
    *,
    heuristic_costs: Mapping[int, float] | Sequence[float] | None = None,
    progress: bool | None = None,
) -> Choice:
    """Find the k from 2 to `k_max` at which the optimal cost falls by the largest factor. `problem.k` is ignored.

    `k_max` is min(10, n // 2) by default, and at least 2. The paper's rule has n − 1, where one close pair of
    points captures the elbow. `heuristic_costs`, by k or in a list from k = 1, is a curve to compare with;
    by default, that of a quick local search.

    Examples
    --------
    >>> choice = choose_k(Problem([[0], [1], [2], [20], [21], [22], [40], [41], [42]]))
    >>> choice.k, choice.proven
    (3, True)
    """
    require_problem(problem)
    k_max = _checked_range(problem, k_max)
    if heuristic_costs is not None and not isinstance(heuristic_costs, Mapping):
        heuristic_costs = dict(enumerate(validation.as_floats(heuristic_costs, "heuristic_costs").ravel().tolist(), 1))
    base = method_for(problem, time_limit, DEFAULT_GAP, random_state, needs_k=False)
    curve, structure = Curve(base, k_max), None
    with running(base.standing.clock, curve.describe, progress):
        if problem.metric != "precomputed":
            structure = find_structure(problem.coordinates, k_max, base.rng.spawn(1)[0])
        curve.settle()
        return _choice(curve, structure, elbow_of(heuristic_costs or curve.first_costs), base.standing)


def _checked_range(problem: Problem, k_max: int | None) -> int:
    if problem.objective == "kmeans" and any(
        np.ndim(getattr(problem, name)) for name in ("size_min", "size_max", "load_min", "load_max")
    ):
        raise InputError("Bounds per cluster fix k, so it cannot be chosen. Give each bound as one number.")
    largest = min(problem.n_points - 1, problem.n_sites)
    if largest < 2:
        raise InputError(
            f"Choosing k needs at least 3 points and 2 candidates, not {problem.n_points} and {problem.n_sites}."
        )
    k_max = (
        min(max(min(10, problem.n_points // 2), 2), largest)
        if k_max is None
        else validation.as_count(k_max, "k_max", 2)
    )
    if k_max > largest:
        raise InputError(
            f"k_max is {k_max}, but with {problem.n_points} points and {problem.n_sites} candidates "
            f"it can be at most {largest}."
        )
    return k_max


def _choice(curve: Curve, structure: Structure | None, heuristic_k: int | None, standing: Standing) -> Choice:
    every_k, (lower, upper), ratios, possible = (
        range(1, curve.k_max + 1),
        curve.ends(),
        curve.ratios(),
        curve.possible(),
    )
    if len(curve.infeasible) == curve.k_max:
        raise InfeasibleError(f"No k up to {curve.k_max} is feasible. {curve.infeasible[curve.k_max]}")
    for method in curve.methods.values():
        method.standing.gap = DEFAULT_GAP
    results = {
        k: conclude(method, "stalled")
        for k, method in sorted(curve.methods.items())
        if method.standing.answer is not None
    }
    if not results:
        raise no_solution(standing)
    skipped = {k: "skipped: the cost is 0 already" for k in every_k[1:] if k not in ratios}
    skipped |= {k + 1: f"skipped: k = {k} is infeasible" for k in curve.infeasible if k < curve.k_max}
    skipped |= {k: f"infeasible: {reason}" for k, reason in curve.infeasible.items()}
    proven = len(possible) == 1 or curve.is_tie(possible)
    k = possible[0] if proven and possible and possible[0] in results else elbow_of(curve.costs()) or min(results)
    proven = proven and (not possible or (k == possible[0] and upper[k - 1] < math.inf))
    costs, bounds = ({k: float(ends[k]) for k in every_k} for ends in (upper, lower))
    return Choice(
        k, bool(proven), curve.k_max, costs, bounds, ratios, tuple(possible), skipped, structure, heuristic_k, results
    )
