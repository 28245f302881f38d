"""How many points must move from today's plan before the other rules can be met.

`solve` asks when it finds no answer.
"""

import math
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment.assigner import Hints, assign
from polyopt.core import evaluation
from polyopt.core.charges import Charges
from polyopt.core.constraints import Constraints
from polyopt.core.layouts import Named
from polyopt.core.shapes import Shapes
from polyopt.core.territories import move_shapes
from polyopt.engine.plan import Plan
from polyopt.engine.state import SearchState
from polyopt.errors import InfeasibleError
from polyopt.formulations.assignment import assignment_rows
from polyopt.formulations.highs import Solver
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import labels_of, with_rules

_SECONDS = 10.0  # at most, and at most half of the time
_EXACT_PAIRS = 2000


def start_within_moves(plan: Plan) -> None:
    """Offer an answer within `max_moves`, or raise with the number that is needed, if either is soon found."""
    problem, state = plan.problem, plan.state
    if problem.max_moves is None or state.answer is not None or problem.is_edited:
        return
    if (
        problem.current is not None
        and problem.shapes.graph is None
        and problem.n_points * len(problem.names) > _EXACT_PAIRS
    ):
        plan.repair(*plan.best_centres(problem.today))  # far quicker than the LP, where it succeeds
        if state.answer is not None:
            return
    free, clock = (
        problem.without("max_moves", "move_cost"),
        state.clock.within(min(_SECONDS, state.clock.remaining / 2)),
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
        counted_shapes = replace(shapes, charges=move_shapes(counting, names)[0])
        (least, labels), moves = _fewest_moves(counted_shapes, plan.rng, clock), n + 1
        if labels is not None:
            sites = plan.best_centres(labels)[1]
            moves = moves if evaluation.violations(free, labels, sites) else counting.moved(labels).sum()
    if moves <= problem.max_moves:
        plan.offer(labels, sites)
    elif least > problem.max_moves + 1e-6:
        enough = f"With max_moves = {moves} they can be met." if moves <= n else "Raise max_moves, or loosen them."
        raise InfeasibleError(
            f"The other rules need at least {math.ceil(least - 1e-6)} moves, but max_moves is "
            f"{problem.max_moves}. {enough}"
        )


def _fewest_moves(shapes: Shapes, rng: np.random.Generator, clock: Clock) -> tuple[float, Array | None]:
    """A bound on the charges, and labels: exact for small problems, and otherwise an LP's, rounded and mended."""
    n, k, sizes = shapes.n_points, shapes.n_units, shapes.sizes
    polytope = assignment_rows(np.zeros((n, k)), sizes.least, sizes.most, integer=True)
    formulation = with_rules(polytope, shapes, np.arange(k))
    if n * k <= _EXACT_PAIRS:
        found = solve_mip(formulation.program(), clock, 0.0)
        return (found.bound, labels_of(formulation, found.values, n)) if found.found else (0.0, None)
    solution = Solver(formulation.program(relaxed=True), clock, n / 10, solver="ipm").solve()
    if solution.outcome != "optimal":
        return 0.0, None
    assert shapes.charges is not None
    rules = Constraints.of(replace(shapes, resources=(sizes, *shapes.loads)), own=False)
    table = np.array([np.bincount(shapes.groups, row) for row in shapes.charges.by_point().T[: rules.n_units]])
    start = labels_of(formulation, solution.values, n)[np.unique(shapes.groups, return_index=True)[1]]
    hints = Hints(start, np.zeros_like(rules.lower))
    mended = assign(rules, np.arange(len(table)), table, hints, 1, rng, clock)
    labels = None if mended is None else np.where(mended.labels < k, mended.labels, -1)[shapes.groups]
    return solution.cost * (1 - 1e-7), labels


def _for_any_site(shapes: Shapes, k: int) -> Shapes:
    """What holds for k clusters whichever sites they get."""
    sizes, *loads = (
        replace(each, least=np.full(k, each.least.min()), most=np.full(k, each.most.max()))
        for each in (shapes.sizes, *shapes.loads)
    )
    rows = [each for each in shapes.rows if list(each.matrices) == ["left_out"]]
    return Shapes.of(sizes, [*loads, *shapes.pairs, *rows])
