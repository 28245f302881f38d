"""`verify`: check a claim from the data and its record alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt import evaluation, proofs, validation
from polyopt.certificates.listing import lightest_forest
from polyopt.certificates.means import means_bound, ruled_means_bound
from polyopt.certificates.replay import Rejected, indices, require, unknown
from polyopt.certificates.sites import ruled_site_bound, site_bound
from polyopt.certificates.witnesses import check_prices, check_verdict
from polyopt.errors import InfeasibleError, InputError, PolyoptError
from polyopt.markup import ShownInWords
from polyopt.points import Points
from polyopt.problem import Problem
from polyopt.progress import showing_progress
from polyopt.result import Result
from polyopt.siting import Siting, has_whole_costs
from polyopt.threads import one_blas_thread

# The solver and the checker round differently, so a claim may be this share above what is derived again.
ALLOWANCE = 1e-9


@dataclass(frozen=True)
class Verification(ShownInWords):
    """Truthy only if the claim was derived again. `lower_bound` is the bound that was, rounded down."""

    passed: bool
    reason: str
    lower_bound: float = 0.0

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return f"{'Verified' if self.passed else 'Not verified'}: {self.reason}"


def verify(problem: Any, claim: Any) -> Verification:
    """Check a `Result` or a `Choice` against its `Problem`, or a verdict against its `PartitionPolytope`.

    For a result, that is the rules, the cost and the lower bound. No solver and no search code is used.

    Examples
    --------
    >>> import polyopt
    >>> problem = Problem([[0], [1], [2], [10], [11]], k=2, objective="kmedian")
    >>> print(verify(problem, polyopt.solve(problem)))
    Verified: The clustering follows the rules and costs 3, and none costs less than 3.
    """
    if isinstance(problem, Problem) and isinstance(claim, Result):
        return _attempt(lambda: _check_result(problem, claim))
    if isinstance(problem, Problem) and hasattr(claim, "lower_bounds"):
        return _attempt(lambda: _check_choice(problem, claim))
    if hasattr(problem, "normal_cone") and hasattr(claim, "holds"):

        def check() -> Verification:
            check_verdict(problem.X, problem.size_min, problem.size_max, claim)
            return Verification(True, "The witness shows the verdict.")

        return _attempt(check)
    raise InputError(
        "verify takes a Problem with a Result or a Choice, or a PartitionPolytope with a verdict; "
        f"not a {type(problem).__name__} with a {type(claim).__name__}."
    )


def verify_assignment(costs: Any, labels: Any, prices: Any, size_min: Any = None, size_max: Any = None) -> Verification:
    """Check from the clusters' `prices` that `labels` is the cheapest assignment for points-by-clusters `costs`."""
    costs = validation.as_distance_matrix(costs, "costs")
    bounds = validation.size_vectors(size_min, size_max, costs.shape[1], "cluster", len(costs))
    return _attempt(
        lambda: Verification(True, "No assignment costs less.", check_prices(costs, labels, prices, *bounds))
    )


@one_blas_thread()
def _attempt(check: Callable[[], Verification]) -> Verification:
    try:
        with np.errstate(all="ignore"), showing_progress("Checking the proof"):
            return check()
    except Rejected as rejection:
        return Verification(False, str(rejection))
    except (PolyoptError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        return Verification(False, f"The record is malformed ({error}).")


def _cost(problem: Problem, result: Result) -> float:
    """The cost of a clustering that follows the rules."""
    has_sites = problem.objective not in ("kmeans", "single-linkage")
    sites = indices(result.center_indices, problem.n_sites).ravel() if has_sites else None
    labels = indices(result.labels, problem.n_points if sites is None else len(sites), -1).reshape(problem.n_points)
    if broken := evaluation.violations(problem, labels, sites):
        raise Rejected(f"The clustering breaks a rule: {broken[0]}.")
    if problem.objective == "single-linkage":
        return sum(lightest_forest(problem, rows, 1) for rows in evaluation.groups_of(labels, labels.max() + 1))
    centres = evaluation.centroids(problem, labels) if sites is None else problem.coordinates_of(sites)
    require(
        centres is None
        or np.allclose(np.asarray(result.centers), centres, rtol=1e-9, atol=1e-9 * np.abs(centres).max()),
        "The centres are not those of the clustering.",
    )
    if sites is None:
        return evaluation.cost_with_centroids(problem, labels)
    if problem.objective == "fuzzy-kmeans":
        require(
            np.allclose(np.asarray(result.memberships), evaluation.memberships(problem, sites)),
            "The memberships are not the best.",
        )
        return evaluation.fuzzy_cost(problem, sites)
    return evaluation.cost_with_sites(problem, labels, sites)


def _bound(problem: Problem, proof: Any, claim: float) -> float:
    goal = claim * (1 - ALLOWANCE / 2)
    if problem.objective == "single-linkage":
        if not isinstance(proof, proofs.SpanningTree):
            raise unknown(proof)
        return lightest_forest(problem, np.arange(problem.n_points), problem.k or 1)
    if problem.objective == "kmeans":
        points, X = Points.from_problem(problem), problem.coordinates
        return (
            ruled_means_bound(points, X, problem.rules, proof, goal)
            if problem.rules
            else means_bound(points, X, proof, goal)
        )
    siting, is_fuzzy = Siting.from_problem(problem).tabulated(), problem.objective == "fuzzy-kmeans"
    whole = has_whole_costs(problem, siting) and claim < 2**52 and not is_fuzzy
    goal = math.nextafter(math.ceil(claim) - 1, math.inf) if whole else goal
    bound = (ruled_site_bound if problem.rules and not is_fuzzy else site_bound)(problem, siting, proof, goal)
    return math.ceil(bound) if whole and math.isfinite(bound) else bound


def _check_result(problem: Problem, result: Result) -> Verification:
    require(
        result.data_hash in (None, "") or result.data_hash == problem.fingerprint,
        "The result was saved for other data or other rules.",
    )
    require(problem.k is not None or problem.objective == "facility-location", "The problem has no k.")
    if isinstance(result.certificate, proofs.Unrecorded):
        raise unknown(result.certificate)
    cost, claim = _cost(problem, result), float(result.lower_bound)
    require(
        abs(cost - result.cost) <= ALLOWANCE * cost < math.inf,
        f"The clustering costs {cost:.12g}, not {result.cost:.12g}.",
    )
    require(0 <= claim <= result.cost, "The lower bound is not between 0 and the cost.")
    require(claim > 0 or cost == 0, "The clustering and its cost are right, but there is no bound to replay.")
    bound = min(_bound(problem, result.certificate, claim), cost) if claim else 0.0
    require(bound >= claim * (1 - ALLOWANCE), f"The record shows a bound of {bound:.12g}, not {claim:.12g}.")
    require(
        result.status != "optimal" or result.gap <= result.tolerance < 1,
        "The gap is too wide for the status 'optimal'.",
    )
    reason = f"The clustering follows the rules and costs {cost:.10g}, and none costs less than {bound:.10g}."
    return Verification(True, reason, bound)


def _check_choice(problem: Problem, choice: Any) -> Verification:
    """Verify each k's result, rebuild the intervals from those, and see which k they leave."""
    k_max = int(indices(choice.k_max, problem.n_points))
    lower, upper = np.zeros(k_max + 1), np.full(k_max + 1, np.inf)
    for k in range(1, k_max + 1):
        try:
            with_k = problem.with_k(k)
        except InfeasibleError:  # by totals, which were just added up again
            lower[k] = np.inf
            continue
        if (result := choice.results.get(k)) is not None:
            upper[k] = _cost(with_k, result)
            lower[k] = _check_result(with_k, result).lower_bound if result.lower_bound else 0.0
    if problem.cost_falls_with_k:
        lower, upper = np.maximum.accumulate(lower[::-1])[::-1], np.minimum.accumulate(upper)
    for k in range(1, k_max + 1):
        holds = choice.lower_bounds[k] * (1 - ALLOWANCE) <= lower[k] and choice.costs[k] * (1 + ALLOWANCE) >= upper[k]
        require(holds, f"The interval for k = {k} is narrower than its records show.")
    defined = [k for k in range(2, k_max + 1) if max(lower[k - 1], lower[k]) < np.inf and upper[k - 1] > 0]
    lows = {k: lower[k - 1] / upper[k] if lower[k - 1] > 0 and upper[k - 1] < np.inf else 0.0 for k in defined}
    highs = {k: upper[k - 1] / lower[k] for k in defined}
    left = [k for k in defined if highs[k] * (1 - 3 * ALLOWANCE) >= max(lows.values())]
    require(set(left) <= set(choice.possible), f"The intervals leave k = {left} possible.")
    if choice.proven and defined:
        rivals = max((highs[k] for k in defined if k != choice.k), default=0.0)
        require(lows[choice.k] >= rivals * (1 - 20 * ALLOWANCE), f"The intervals do not single out k = {choice.k}.")
    return Verification(True, f"The intervals hold, and leave k = {', '.join(map(str, choice.possible))}.")
