"""`verify`: check a claim from the data and its record alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.markup import ShownInWords
from polyopt._runtime.progress import showing_progress
from polyopt._runtime.threads import one_blas_thread
from polyopt.certificates.answer import ALLOWANCE, derived_interval, is_ruled_out
from polyopt.certificates.elbow import check_choice
from polyopt.certificates.form import require_fields, require_form
from polyopt.certificates.replay import Rejected, require
from polyopt.certificates.witnesses import check_prices, check_verdict
from polyopt.errors import InfeasibleError, InputError, PolyoptError, SolverError
from polyopt.problem import Problem
from polyopt.result import DEFAULT_GAP, Result, relative_gap

# What tells of the search, or is a statistical finding. No record can show it.
_UNCHECKED_IN_RESULT = ("stopped_by", "seconds", "history", "note", "trace", "exact_cost")
_UNCHECKED_IN_CHOICE = ("structure", "heuristic_k")
_UNCHECKED_IN_VERDICT = ("reason", "case", "costs", "third")


@dataclass(frozen=True)
class Verification(ShownInWords):
    """Truthy only if the claim was derived again.

    Attributes
    ----------
    lower_bound, gap
        The bound that was derived, rounded down; and for a result, 1 − that bound / the derived cost.
    optimal
        Whether `gap` is within the verifier's own tolerance. For a choice of k, whether the elbow is proven.
    unchecked
        The fields of the claim that hold something which was not derived again.
    """

    passed: bool
    reason: str
    lower_bound: float = 0.0
    optimal: bool = False
    gap: float | None = None
    unchecked: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        unchecked = f" Not checked: {', '.join(self.unchecked)}." * bool(self.unchecked)
        return f"{'Verified' if self.passed else 'Not verified'}: {self.reason}{unchecked}"


def verify(problem: Any, claim: Any, gap: float = DEFAULT_GAP, *, model: Any = None) -> Verification:
    """Check a `Result`, `Choice` or `InfeasibleError` against its `Problem`, or a verdict against its polytope.

    For a result, that is the rules, the cost and the lower bound. It is proven optimal if these leave no more
    than `gap`, whatever tolerance it was solved to. No solver and no search code is used. With the Pyomo `model`
    that was solved, its edits count as they stand now.

    Examples
    --------
    >>> import polyopt
    >>> problem = Problem([[0], [1], [2], [10], [11]], k=2, objective="kmedian")
    >>> verify(problem, polyopt.solve(problem)).reason
    'The clustering follows the rules, costs 3, and is proven optimal: none costs less than 3.'
    """
    gap = validation.as_fraction(gap, "gap")
    if isinstance(problem, Problem) and isinstance(claim, Result):
        return _attempt(lambda: _of_result(problem, claim, gap, model))
    if isinstance(problem, Problem) and isinstance(claim, InfeasibleError):
        return _attempt(lambda: _of_infeasibility(_edited(problem, model) or problem, claim))
    if model is not None:
        raise InputError("model goes with a Problem and its Result or InfeasibleError. Leave it out.")
    if isinstance(problem, Problem) and hasattr(claim, "lower_bounds"):
        return _attempt(lambda: _of_choice(problem, claim))
    if hasattr(problem, "normal_cone") and hasattr(claim, "holds"):
        return _attempt(lambda: _of_verdict(problem, claim))
    raise InputError(
        "verify takes a Problem with a Result, a Choice or an InfeasibleError, or a PartitionPolytope with a "
        f"verdict; not a {type(problem).__name__} with a {type(claim).__name__}."
    )


def verify_assignment(costs: Any, labels: Any, prices: Any, size_min: Any = None, size_max: Any = None) -> Verification:
    """Check from the clusters' `prices` that `labels` is the cheapest assignment for points-by-clusters `costs`."""
    costs = validation.as_distance_matrix(costs, "costs")
    bounds = validation.size_vectors(size_min, size_max, costs.shape[1], "cluster", len(costs))
    return _attempt(
        lambda: Verification(True, "No assignment costs less.", check_prices(costs, labels, prices, *bounds), True, 0.0)
    )


@one_blas_thread()
def _attempt(check: Callable[[], Verification]) -> Verification:
    try:
        with np.errstate(all="ignore"), showing_progress("Checking the proof"):
            return check()
    except Rejected as rejection:
        return Verification(False, str(rejection))
    except (PolyoptError, MemoryError):
        raise
    except Exception as error:
        raise SolverError(
            f"The checker failed ({type(error).__name__}: {error}), which says nothing about the claim. "
            "This is a bug in polyopt; please report it."
        ) from error


def _edited(problem: Problem, model: Any) -> Problem | None:
    if model is None:
        return None
    from polyopt.modelling.edits import NeedsMipError
    from polyopt.modelling.reading import read_edits

    try:
        return read_edits(problem, model, Clock()).problem
    except NeedsMipError as error:
        raise Rejected(f"Only HiGHS's MIP solver takes this model, because {error}. It leaves no record.") from None
    except InfeasibleError as error:
        raise Rejected(f"The model is refused before any search, so there is no record. {error}") from None


def _of_result(problem: Problem, result: Result, tolerance: float, model: Any) -> Verification:
    require_fields(result)
    edited = _edited(problem, model)
    bound, cost = derived_interval(problem, result, edited)
    has_bound = bound + (edited or problem).lift > 0 or cost == bound
    require(has_bound, "The clustering and its cost are right, but there is no bound to replay.")
    gap = float(relative_gap(cost, bound))
    optimal = gap <= max(tolerance, 2 * ALLOWANCE)  # the solver and the checker each give up a little for rounding
    finding = "is proven optimal" if optimal else f"has a gap of {100 * gap:.3g}%"
    if optimal and gap > DEFAULT_GAP:
        finding += f" to within {100 * gap:.3g}%"
    reason = f"The clustering follows the rules, costs {cost:.10g}, and {finding}: none costs less than {bound:.10g}."
    return Verification(True, reason, float(bound), optimal, gap, _filled(result, _UNCHECKED_IN_RESULT))


def _of_infeasibility(problem: Problem, error: InfeasibleError) -> Verification:
    require_form(error.certificate, Any, "certificate", 0)
    require(is_ruled_out(problem, error.certificate), "No record or short search shows that the rules cannot be met.")
    return Verification(True, "No clustering follows the rules.", float("inf"))


def _of_choice(problem: Problem, choice: Any) -> Verification:
    require_fields(choice)
    proven, possible = check_choice(problem, choice), ", ".join(map(str, choice.possible))
    finding = (
        f"prove the elbow at k = {choice.k}" if proven else f"leave k = {possible}" if possible else "give no ratio"
    )
    in_results = {name: None for each in choice.results.values() for name in _filled(each, _UNCHECKED_IN_RESULT)}
    unchecked = *_filled(choice, _UNCHECKED_IN_CHOICE), *in_results
    return Verification(True, f"The intervals hold, and {finding}.", optimal=proven, unchecked=unchecked)


def _of_verdict(polytope: Any, verdict: Any) -> Verification:
    check_verdict(polytope.X, polytope.size_min, polytope.size_max, verdict)
    return Verification(True, "The witness shows the verdict.", unchecked=_filled(verdict, _UNCHECKED_IN_VERDICT))


def _filled(claim: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    values = {name: getattr(claim, name, None) for name in names}
    return tuple(
        name for name, value in values.items() if (value if isinstance(value, str | tuple) else value is not None)
    )
