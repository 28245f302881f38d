"""`local_search` and `is_local_optimum`: the heuristic of the objective's plan, without its bound.

With a pivot rule, several swaps or a trace, the moves are priced one by one in `sites.neighbourhood`.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords
from polyopt._runtime.progress import running
from polyopt.api.solve import conclude, plan_for
from polyopt.core import frames
from polyopt.engine.plan import Plan
from polyopt.errors import InputError
from polyopt.means.plan import MeansPlan
from polyopt.problem import Problem
from polyopt.result import DEFAULT_GAP, Result, Step
from polyopt.sites.neighbourhood import Descent, Landscape, SwapRules
from polyopt.sites.plan import CandidatePlan, SwapPlan
from polyopt.sites.rational import RationalProblem
from polyopt.territories.wrapping import WrappingPlan


def local_search(
    problem: Problem | RationalProblem,
    random_state: Any = 0,
    *,
    start: Any = None,
    pivot: Literal["first", "best"] = "first",
    min_improvement: float = 0.0,
    swaps: int = 1,
    trace: bool = False,
    exact: bool | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Result:
    """Find a good clustering quickly: a local optimum, with a lower bound of 0.

    No site can then be swapped (or, in facility location, opened or closed) to lower the cost. For k-means,
    no point can move and no centre can shift to lower it; of the options below it takes only `start`.

    Parameters
    ----------
    start
        The candidates that are open at first or, for k-means, the first centres.
    pivot
        ``"first"`` takes the next candidate that improves, in its best move; ``"best"`` the best of all moves.
    min_improvement
        A move must save more than this share of the cost.
    swaps
        How many sites one move may exchange.
    trace
        Whether to record the steps in the result.
    exact
        Whether to compare costs in rational arithmetic; by default, for a RationalProblem.

    Examples
    --------
    >>> problem = Problem([[0], [1], [2], [10], [11], [12]], k=2, objective="kmedian")
    >>> local_search(problem, start=[0, 1], pivot="best", trace=True).trace
    (Step(closed=(0,), opened=(4,), cost=4.0),)
    """
    if pivot not in ("first", "best"):
        raise InputError(f"pivot must be 'first' or 'best', not {pivot!r}.")
    plan = plan_for(problem, time_limit, DEFAULT_GAP, random_state)
    rational, share = _rational(problem, exact), validation.as_fraction(min_improvement, "min_improvement")
    rules = SwapRules(
        pivot, Fraction(share) if rational else share, validation.as_count(swaps, "swaps"), bool(rational)
    )
    steps: tuple[Step, ...] = ()
    with running(plan.state.clock, plan.state.describe, progress):
        if rules != SwapRules() or trace:
            plan = _with_sites(plan, "pivot, min_improvement, swaps and trace have")
            sites = plan.first_sites() if start is None else _as_sites(plan, start, "start")
            steps = plan.walk(sites, rules, _landscape(plan, rational))
        elif start is None:
            plan.search_locally()
        elif isinstance(plan, WrappingPlan):
            first = local_search(
                plan.relaxed, start=start, time_limit=time_limit and time_limit / 2, random_state=plan.rng
            )
            plan.repair(first.labels, first.center_indices)
        elif isinstance(plan, MeansPlan):
            plan.search_from(frames.in_column_order(start, "start", plan.problem.columns))
        elif isinstance(plan, CandidatePlan):
            plan.search_from(_as_sites(plan, start, "start"))
        else:
            raise InputError(f"start has no meaning for objective={plan.problem.objective!r}, which has no centres.")
        result = replace(conclude(plan, "local_optimum"), trace=steps if trace else None)
    if rational is None or result.center_indices is None:
        return result
    return replace(result, exact_cost=rational.cost(result.center_indices))


@dataclass(frozen=True)
class LocalOptimum(ShownInWords):
    """Truthy if no move improves the centres, which cost `cost`. Otherwise `move` is one that does."""

    cost: Any
    move: Step | None

    def __bool__(self) -> bool:
        return self.move is None

    def __str__(self) -> str:
        if self.move is None:
            return "Its centres are a local optimum."
        parts = [
            f"{verb} {sites[0]}"
            for verb, sites in (("closing", self.move.closed), ("opening", self.move.opened))
            if sites
        ]
        return (
            f"Its centres are no local optimum: {' and '.join(parts)} lowers the cost to {float(self.move.cost):.10g}."
        )


def is_local_optimum(
    problem: Problem | RationalProblem, centers: Any, swaps: int = 1, exact: bool | None = None
) -> LocalOptimum:
    """Whether any exchange of up to `swaps` sites improves these candidates; if so, the best one."""
    plan, rational = (
        _with_sites(plan_for(problem, None, DEFAULT_GAP, 0), "A test of centres has"),
        _rational(problem, exact),
    )
    rules = SwapRules("best", 0, validation.as_count(swaps, "swaps"), bool(rational))
    found = examine(_landscape(plan, rational), _as_sites(plan, centers, "centers"), rules, plan.state.clock)
    assert found is not None, "there is no time limit"
    return found


def examine(landscape: Landscape, sites: Array, rules: SwapRules, clock: Clock) -> LocalOptimum | None:
    """None if time runs out first."""
    descent = Descent(landscape, sites, rules, clock)
    cost, move = descent.cost, next(descent.steps(), None)
    return LocalOptimum(cost, move) if move is not None or descent.finished else None


def _rational(problem: Problem | RationalProblem, exact: bool | None) -> RationalProblem | None:
    if isinstance(problem, RationalProblem):
        return None if exact is False else problem
    return RationalProblem.from_problem(problem) if exact else None


def _landscape(plan: SwapPlan, rational: RationalProblem | None) -> Landscape:
    return plan.landscape() if rational is None else plan.landscape()._replace(cost=rational.cost)


def _with_sites(plan: Plan, subject: str) -> SwapPlan:
    if isinstance(plan, WrappingPlan) or (isinstance(plan, CandidatePlan) and not plan.is_plain):
        raise InputError(
            "Swaps are not priced exactly under rules beyond sizes and fixed sites. Use the default search."
        )
    if not isinstance(plan, SwapPlan):
        raise InputError(f"{subject} no meaning for objective={plan.problem.objective!r}, which swaps no candidates.")
    return plan


def _as_sites(plan: CandidatePlan, values: Any, name: str) -> Array:
    sites, problem = (
        validation.as_floats(sorted(values) if isinstance(values, set | frozenset) else values, name),
        plan.problem,
    )
    usable = (
        sites.ndim == 1 and np.isin(sites, np.arange(problem.n_sites)).all() and len(np.unique(sites)) == len(sites)
    )
    if not usable or len(sites) != (problem.k or max(len(sites), 1)):
        raise InputError(
            f"{name} must be {problem.k or 'one or more'} distinct candidates "
            f"from 0 to {problem.n_sites - 1}, not {values!r}."
        )
    if missing := np.setdiff1d(problem.shapes.fixed, sites).tolist():
        raise InputError(f"{name} lacks the fixed sites {missing}. Include them.")
    return sites.astype(np.int64)
