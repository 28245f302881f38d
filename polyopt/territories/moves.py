"""How many points must move from today's plan before the other rules can be met.

`solve` asks when it finds no answer.
"""

import math
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
from scipy import sparse

from polyopt.core import evaluation
from polyopt.core.charges import Charges
from polyopt.core.layouts import Named
from polyopt.core.shapes import Shapes
from polyopt.core.territories import move_shapes
from polyopt.engine.plan import Plan
from polyopt.engine.state import SearchState
from polyopt.errors import InfeasibleError
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules

_SECONDS = 8.0  # at most, and at most a third of the time


def start_within_moves(plan: Plan) -> None:
    """Offer an answer within `max_moves`, or raise with the number that is needed, if either is soon found."""
    problem, state = plan.problem, plan.state
    if problem.max_moves is None or state.answer is not None or problem.is_edited:
        return
    free, clock = (
        problem.without("max_moves", "move_cost"),
        state.clock.within(min(_SECONDS, state.clock.remaining / 3)),
    )
    counting, n, k = Named(problem.today, 1.0 * (problem.today >= 0), np.inf), problem.n_points, problem.units[0]
    if problem.current is None:
        nothing = Charges("moves", np.zeros(k), sparse.csr_array((k, n)), np.zeros(n), weight=0.0)
        counted = free.with_shapes([nothing, *move_shapes(counting, np.arange(k))])
        (inner := resolve_name(counted.plan)(counted, SearchState(clock), plan.rng)).prove()
        if inner.state.answer is None:
            return
        least, (labels, _, sites) = inner.state.bound, inner.answer()
        moves = counting.moved(np.append(sites, -1)[labels]).sum()
    else:
        names = np.arange(problem.k or 1)
        shapes = _for_any_site(free.shapes, len(names)) if problem.criterion.has_sites else free.shapes
        polytope = assignment_rows(np.zeros((n, len(names))), shapes.sizes.least, shapes.sizes.most, integer=True)
        formulation = with_rules(polytope, replace(shapes, charges=move_shapes(counting, names)[0]), names)
        solution = solve_mip(formulation.program(), clock, 0.02 * (n > 200))
        if solution.outcome == "infeasible":
            return
        least, moves = solution.bound, n + 1
        if solution.found:
            labels = labels_of(formulation, solution.values, n)
            sites = plan.best_centres(labels)[1]
            moves = moves if evaluation.violations(free, labels, sites) else counting.moved(labels).sum()
    if moves <= problem.max_moves:
        plan.offer(labels, sites)
        plan.repair(labels, sites)
    elif least > problem.max_moves + 1e-6:
        enough = f"With max_moves = {moves} they can be met." if moves <= n else "Raise max_moves, or loosen them."
        raise InfeasibleError(
            f"The other rules need at least {math.ceil(least - 1e-6)} moves, but max_moves is "
            f"{problem.max_moves}. {enough}"
        )


def _for_any_site(shapes: Shapes, k: int) -> Shapes:
    """What holds for k clusters whichever sites they get."""
    sizes, *loads = (
        replace(each, least=np.full(k, each.least.min()), most=np.full(k, each.most.max()))
        for each in (shapes.sizes, *shapes.loads)
    )
    rows = [each for each in shapes.rows if list(each.matrices) == ["left_out"]]
    return Shapes.of(sizes, [*loads, *shapes.pairs, *rows])
