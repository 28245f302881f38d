"""What a `Choice` states, derived again from its results: the intervals, the ratios, and the k that they leave."""

import math
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.certificates.answer import ALLOWANCE, derived_interval, is_ruled_out
from polyopt.certificates.replay import require
from polyopt.errors import InfeasibleError
from polyopt.problem import Problem

_SAME = 20 * ALLOWANCE  # ratios this close may count as tied, or as parted


def check_choice(problem: Problem, choice: Any) -> bool:
    """Whether the elbow is proven. Raises `Rejected` unless all that the choice states holds."""
    require(2 <= choice.k_max <= min(problem.n_points - 1, problem.n_sites), "k_max does not fit the problem.")
    every_k = set(range(1, choice.k_max + 1))
    require(
        set(choice.costs) == set(choice.lower_bounds) == every_k >= set(choice.results) and choice.k in choice.results,
        "The choice does not cover each k up to k_max.",
    )
    lower, upper = _ends(problem, choice)
    for k in every_k:
        holds = _is_near(choice.lower_bounds[k], lower[k]) and _is_near(choice.costs[k], upper[k])
        require(holds, f"The interval for k = {k} is not the one that its records show.")
    ratios = {
        k: (
            _ratio(lower[k - 1], upper[k]) if max(upper[k - 1], upper[k]) < math.inf else 0.0,
            _ratio(upper[k - 1], lower[k]),
        )
        for k in every_k - {1}
        if max(lower[k - 1], lower[k]) < math.inf and upper[k - 1] > 0
    }
    require(
        set(ratios) == set(choice.ratios)
        and all(_is_near(*ends) for k in ratios for ends in zip(choice.ratios[k], ratios[k])),
        "The ratios are not those of the intervals.",
    )
    infeasible = {k for k in every_k if lower[k] == math.inf}
    require(
        every_k - {1} - set(ratios) <= set(choice.skipped) <= every_k - set(ratios)
        and all(k in infeasible for k, why in choice.skipped.items() if why.startswith("infeasible")),
        "The values of k that were skipped are not those without a ratio.",
    )
    _check_possible(choice, ratios)
    _check_elbow(choice, ratios, upper)
    return bool(choice.proven and ratios)


def _ends(problem: Problem, choice: Any) -> tuple[Array, Array]:
    """By k, the bound that its result states and its record shows, and the cost."""
    lower, upper = np.zeros(choice.k_max + 1), np.full(choice.k_max + 1, np.inf)
    for k in range(choice.k_max, 0, -1):
        try:
            with_k = problem.with_k(k)
        except InfeasibleError:  # by totals, which were just added up again
            require(k not in choice.results, f"k = {k} is infeasible, but has a result.")
            lower[k] = np.inf
            continue
        if k in choice.results:
            lower[k], upper[k] = choice.results[k].lower_bound, derived_interval(with_k, choice.results[k])[1]
        elif choice.lower_bounds[k] == math.inf and not (problem.cost_falls_with_k and np.isinf(lower).any()):
            require(
                is_ruled_out(with_k, choice.infeasibility.get(k)),
                f"k = {k} is said to be infeasible, but no record or short search shows that.",
            )
            lower[k] = np.inf
    if problem.cost_falls_with_k:
        return np.maximum.accumulate(lower[::-1])[::-1], np.minimum.accumulate(upper)
    return lower, upper


def _check_possible(choice: Any, ratios: dict[int, tuple[float, float]]) -> None:
    surely = max((low for low, _ in ratios.values()), default=0.0)
    needed = {k for k, (_, high) in ratios.items() if high >= surely * (1 - ALLOWANCE)}
    allowed = {k for k, (_, high) in ratios.items() if high >= surely * (1 - _SAME)}
    require(
        needed <= set(choice.possible) <= allowed and list(choice.possible) == sorted(set(choice.possible)),
        f"The intervals leave k = {sorted(needed)} possible, not {list(choice.possible)}.",
    )


def _check_elbow(choice: Any, ratios: dict[int, tuple[float, float]], upper: Array) -> None:
    k = choice.k
    if choice.proven and ratios:
        rivals = max((high for other, (_, high) in ratios.items() if other != k), default=0.0)
        require(
            k == choice.possible[0] and ratios[k][0] >= rivals * (1 - _SAME),
            f"The intervals do not single out k = {k}.",
        )
        return
    falls = {j: _ratio(upper[j - 1], upper[j]) for j in ratios if j in choice.results and j - 1 in choice.results}
    top = max(falls.values(), default=0.0)
    is_elbow = k in ratios and upper[k - 1] < math.inf and _ratio(upper[k - 1], upper[k]) >= top * (1 - _SAME)
    is_first = all(fall < top * (1 - ALLOWANCE) for j, fall in falls.items() if j < k)
    require(
        (is_elbow and is_first) or (not falls and k in (min(choice.results), *choice.possible[:1])),
        f"The best costs do not have their elbow at k = {k}.",
    )


def _ratio(before: float, after: float) -> float:
    return 0.0 if before == 0 else math.inf if after == 0 or before == math.inf else before / after


def _is_near(stated: float, derived: float) -> bool:
    return math.isclose(stated, derived, rel_tol=3 * ALLOWANCE)
