"""Mixed-integer programs, with answers that meet every row as it was given.

HiGHS only sees well-scaled relaxations. An answer of one is rounded, its continuous part is solved again, and it is
checked. One that fails is cut off, or the search splits on the integer whose big M let it through.

The plans, the search for conflicts and `solve(model=...)` call `solve_mip`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import SolverError
from polyopt.formulations.conditioning import Inequalities, Relaxation, largest_by, relax
from polyopt.formulations.highs import Outcome, Program, Solution, Solver

ROW_TOLERANCE = 1e-9  # a row may be missed by this share of its continuous terms
_SMALLEST_GAP = 1e-9
_MOST_SPLITS = 500
_POLISH_SECONDS = 1.0  # for an answer that arrives as time runs out


@dataclass(frozen=True)
class CheckedSolution(Solution):
    """If floating point left part of the search open, `unsettled_row` is the row to blame, if there is one."""

    unsettled_row: int | None = None


@dataclass(frozen=True)
class _Box:
    lower: Array
    upper: Array
    bound: float


def solve_mip(program: Program, clock: Clock, gap: float, cutoff: float = math.inf) -> CheckedSolution:
    """Look for solutions under `cutoff`; the bound is at most that, and is that if there are none.

    The bound has a margin for HiGHS's tolerances, so it may be rounded up to a whole cost. The outcome is "stopped"
    if time ran out or floating point could not settle the search.
    """
    numbers = np.concatenate([program.cost, program.matrix.data, [program.offset]])
    sides = np.concatenate([program.lower, program.upper, program.row_lower, program.row_upper])
    if not np.isfinite(numbers).all() or np.isnan(sides).any():
        raise SolverError("A cost or a coefficient is NaN or infinite, or a bound is NaN.")
    return _Search(program, clock, gap, cutoff).run()


class _Search:
    def __init__(self, program: Program, clock: Clock, gap: float, cutoff: float) -> None:
        self._program, self._clock, self._gap, self._cutoff = program, clock, gap, cutoff
        self._rows, self._origins = Inequalities.of(program)  # cuts are appended to the rows, and have no origin
        self._values, self._cost = np.empty(0), math.inf
        self._boxes = [_Box(program.lower, program.upper, -math.inf)]
        self._bound, self._splits = math.inf, 0  # over the boxes that are done with
        self._unsettled, self._unbounded = False, False
        self._blamed: int | None = None

    @property
    def _ceiling(self) -> float:
        return min(self._cutoff, self._cost)

    def run(self) -> CheckedSolution:
        while self._boxes and not self._unbounded:
            self._visit(self._boxes.pop())
            if self._clock.expired:
                break
        outcome: Outcome = "optimal" if self._cost < math.inf else "infeasible"
        if self._boxes or self._unsettled:
            outcome = "stopped"
        if self._unbounded:
            outcome, self._bound = "unbounded", -math.inf
        bound = min(self._bound, self._ceiling, *(box.bound for box in self._boxes))
        return CheckedSolution(outcome, self._values, self._cost, np.empty(0), bound, unsettled_row=self._blamed)

    def _visit(self, box: _Box) -> None:
        if self._closes(box.bound):
            return
        ceiling, program = self._ceiling, replace(self._program, lower=box.lower, upper=box.upper)
        if (relaxation := relax(program, self._rows, self._origins, ceiling, self._clock)) is None:
            return
        box = replace(box, bound=max(box.bound, _bound_from_ranges(relaxation.program)))
        solution, scale = self._solve(relaxation.program, ceiling)
        if solution.outcome == "infeasible":
            return
        if solution.outcome == "unbounded":
            self._unbounded = len(relaxation.lost_rows) == 0
            self._give_up(box, relaxation.lost_rows)
            return
        values = relaxation.restored(solution.values) if solution.found else None
        if values is not None:
            self._offer(values, relaxation, solution)
        improved = self._ceiling < ceiling
        # No bound is trusted beside an answer below it, or far below the solve's scale. That answer scales the next.
        if not (improved and (scale > 1e3 * abs(self._cost) or solution.bound > self._cost)):
            box = replace(box, bound=max(box.bound, solution.bound))
        if self._closes(box.bound):
            return
        if improved or values is None or solution.outcome == "stopped":
            self._boxes.append(box)
        else:
            self._exclude(box, relaxation, values)

    def _closes(self, bound: float) -> bool:
        """Whether a box with this bound needs no further look. If so, its bound is noted."""
        allowed = 0.99 * max(self._gap, _SMALLEST_GAP) * abs(self._cost) if self._cost < math.inf else 0.0
        if closes := bound >= min(self._cutoff, self._cost - allowed):
            self._bound = min(self._bound, bound)
        return closes

    def _solve(self, program: Program, ceiling: float) -> tuple[Solution, float]:
        """HiGHS's answer, with a margin taken off its bound, and the largest cost that the solve was scaled for."""
        sizes = np.abs(program.cost[program.cost != 0])
        largest = float(sizes.max(initial=0.0))
        typical = abs(ceiling) if 0 < abs(ceiling) < math.inf else float(np.median(sizes)) if len(sizes) else 1.0
        typical = max(typical, 1e-6 * largest, 1e-9 * abs(program.offset))
        solver = Solver(program, self._clock, typical)
        if program.integer.any():
            solver.set_options(mip_rel_gap=self._gap / 2, mip_feasibility_tolerance=1e-8)
            solver.set_options(objective_bound=ceiling / solver.unit + 1e-3)
            solution = solver.solve_interruptibly()
        else:
            solver.set_options(primal_feasibility_tolerance=1e-10, dual_feasibility_tolerance=1e-9)
            solution = solver.solve()
        # A bound of 0 is kept, since no relative gap could close around it.
        margin = 1e-6 * solver.unit + 1e-10 * abs(solution.bound) if 0 < abs(solution.bound) < math.inf else 0.0
        return replace(solution, bound=solution.bound - margin), max(typical, largest)

    def _offer(self, values: Array, relaxation: Relaxation, solution: Solution) -> None:
        program = self._program
        if relaxation.program.integer.any() and not program.integer.all():
            lower, upper = (np.where(program.integer, values, end) for end in (program.lower, program.upper))
            clock = self._clock if self._clock.remaining > _POLISH_SECONDS else Clock(_POLISH_SECONDS)
            polished = solve_mip(replace(program, lower=lower, upper=upper), clock, 0.0)
            if polished.found:
                self._keep_if_better(polished.values)
                return
        without_dust = relaxation.restored(np.where(np.abs(solution.values) < 1e-11, 0.0, solution.values))
        for candidate in (without_dust, values):
            if not len(self._broken(candidate)):
                self._keep_if_better(candidate)
                return

    def _keep_if_better(self, values: Array) -> None:
        cost = math.fsum([self._program.offset, *(self._program.cost * values).tolist()])
        if self._cost == math.inf or cost < self._cost - 1e-13 * abs(self._cost):
            self._values, self._cost = values, cost

    def _broken(self, values: Array) -> Array:
        rows, columns = self._rows, self._rows.matrix.indices
        continuous = rows.sums(np.abs(rows.matrix.data * values[columns]) * ~self._program.integer[columns])
        return np.flatnonzero(rows.slack(values[columns]) < -ROW_TOLERANCE * continuous)

    def _exclude(self, box: _Box, relaxation: Relaxation, values: Array) -> None:
        """Go on without an answer of the relaxation that breaks a row, or is too cheap to be true."""
        program, rows, broken = self._program, self._rows, self._broken(values)
        binary = program.integer & (program.lower >= 0) & (program.upper <= 1)
        columns, sizes = rows.matrix.indices, np.abs(rows.matrix.data)
        if len(knapsacks := broken[rows.sums(~binary[columns])[broken] == 0]):
            for row in knapsacks.tolist():
                self._rows = self._rows.with_row(*_cover_cut(rows.matrix[[row]].toarray()[0], values))
            self._boxes.append(box)
            return
        free = relaxation.lower < relaxation.upper
        spread = sizes * rows.largest(free[columns] / sizes)[rows.row]  # over the row's smallest entry
        suspicion = largest_by(columns, spread * np.where(np.isin(rows.row, broken), 1e6, 1.0), len(values), 0.0)
        if 0 < abs(self._cost) < math.inf:
            suspicion = np.maximum(suspicion, 1e3 * np.abs(program.cost / self._cost))
        suspicion *= free & program.integer
        if suspicion.max(initial=0.0) < 1e4 or self._splits == _MOST_SPLITS:
            self._give_up(box, broken if len(broken) else rows.row[np.argsort(-spread)[:1]])
            return
        column, lower, upper = int(suspicion.argmax()), box.lower.copy(), box.upper.copy()
        upper[column] = min(values[column], relaxation.upper[column] - 1)
        lower[column] = upper[column] + 1
        self._boxes += [replace(box, upper=upper), replace(box, lower=lower)]
        self._splits += 1

    def _give_up(self, box: _Box, suspects: Array) -> None:
        self._unsettled, self._bound = True, min(self._bound, box.bound)
        if len(given := suspects[suspects < len(self._origins)]):
            self._blamed = int(self._origins[given[0]])


def _cover_cut(entries: Array, values: Array) -> tuple[Array, float]:
    """For a broken row of binaries: Σ_{C ∪ E} literal ≤ |C| − 1.

    A literal is x where the entry is positive, and 1 − x where it is negative. C holds the true literals, and E those
    that are at least as heavy as all of C.
    """
    true = np.where(entries > 0, values, 1 - values) * (entries != 0) > 0.5
    members = true | (np.abs(entries) >= np.abs(entries[true]).max(initial=0.0))
    cut = np.sign(entries) * members
    return cut, float(true.sum() - 1 - (cut < 0).sum())


def _bound_from_ranges(program: Program) -> float:
    priced = program.cost != 0
    ends = np.where(program.cost > 0, program.lower, program.upper)
    bound = math.fsum([program.offset, *(program.cost[priced] * ends[priced]).tolist()])
    return bound - 1e-13 * abs(bound)
