"""The one road to HiGHS: inputs validated, costs scaled, gaps set and every return code read.

HiGHS calls wrong answers optimal when costs are tiny or share a large offset, drops small matrix
entries with only a warning, and solves an empty model after it has rejected a large entry.

Every LP and MIP in polyopt goes through its `Solver`.
"""

import math
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import highspy
import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import SolverError

SMALLEST_ENTRY = 1e-11
_LARGEST_ENTRY = 1e15
_GRACE_SECONDS = 0.7
_SCALED_COST = 1e4  # what a typical solution costs inside HiGHS, far above its absolute tolerances

Outcome = Literal["optimal", "infeasible", "unbounded", "stopped"]
_Status: Any = highspy.HighsModelStatus
_OUTCOMES: dict[Any, Outcome] = {
    _Status.kOptimal: "optimal",
    _Status.kInfeasible: "infeasible",
    _Status.kObjectiveBound: "infeasible",
    _Status.kUnbounded: "unbounded",
    _Status.kTimeLimit: "stopped",
    _Status.kInterrupt: "stopped",
    _Status.kHighsInterrupt: "stopped",
    _Status.kIterationLimit: "stopped",
    _Status.kSolutionLimit: "stopped",
}


@dataclass(frozen=True)
class Program:
    """Minimise cost·x + offset over lower ≤ x ≤ upper and row_lower ≤ matrix x ≤ row_upper."""

    cost: Array
    lower: Array
    upper: Array
    integer: Array
    matrix: sparse.csr_array
    row_lower: Array
    row_upper: Array
    offset: float = 0.0


@dataclass(frozen=True)
class Solution:
    """`cost` is recomputed from `values`. Duals and `bound` are HiGHS's floating-point claims."""

    outcome: Outcome
    values: Array
    cost: float
    row_duals: Array
    bound: float = -math.inf
    reduced_costs: Array = field(default_factory=lambda: np.empty(0))

    @property
    def found(self) -> bool:
        return self.cost < math.inf


def power_of_two(value: float) -> float:
    """The power of two nearest to a positive value, else 1. Scaling by it is exact."""
    return 2.0 ** round(math.log2(value)) if 0 < value < math.inf else 1.0


class Solver:
    """A program loaded into HiGHS, to change and solve again from the last basis.

    `typical_cost` is the cost of some reasonable solution, from which the costs are scaled. Scaling by
    the largest cost instead would let one outlier push all the others below the tolerances.
    """

    def __init__(self, program: Program, clock: Clock, typical_cost: float, **options: Any) -> None:
        self._clock, self._offset = clock, program.offset
        self.unit = power_of_two(abs(typical_cost) / _SCALED_COST)
        self._integer = np.flatnonzero(program.integer).astype(np.int32)
        self._cost = np.empty(0)
        self._options: dict[str, Any] = {}
        self._highs: Any = highspy.Highs()  # its type stubs lag behind its methods
        self.set_options(output_flag=False, mip_rel_gap=0.0, mip_abs_gap=0.0, small_matrix_value=1e-12)
        self.set_options(**options)
        self.add_columns(program.cost, program.lower, program.upper, sparse.csc_array((0, len(program.cost))))
        self.add_rows(program.matrix, program.row_lower, program.row_upper)
        _check(self._highs.changeObjectiveOffset(program.offset / self.unit), "the offset")
        if len(self._integer):
            kinds = np.ones(len(self._integer), np.uint8)
            _check(self._highs.changeColsIntegrality(len(kinds), self._integer, kinds), "the integer variables")

        def stop_if_interrupted(event: Any) -> None:
            event.data_in.user_interrupt = clock.interrupted

        # Python runs its signal handlers only when HiGHS calls back.
        highs = self._highs
        for hook in [highs.cbMipInterrupt] if len(self._integer) else [highs.cbSimplexInterrupt, highs.cbIpmInterrupt]:
            hook.subscribe(stop_if_interrupted)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the present program, without the basis."""
        lp = self._highs.getLp()
        entries = lp.a_matrix_
        layout = sparse.csc_array if entries.format_ == highspy.MatrixFormat.kColwise else sparse.csr_array
        matrix = layout((entries.value_, entries.index_, entries.start_), shape=(lp.num_row_, lp.num_col_)).tocsr()
        columns, rows = np.array([lp.col_lower_, lp.col_upper_]), np.array([lp.row_lower_, lp.row_upper_])
        integer = np.isin(np.arange(lp.num_col_), self._integer)
        program = Program(self._cost, columns[0], columns[1], integer, matrix, rows[0], rows[1], self._offset)
        return partial(Solver, **self._options), (program, self._clock, self.unit * _SCALED_COST)

    def set_options(self, **options: Any) -> None:
        self._options |= options
        for name, value in options.items():
            _check(self._highs.setOptionValue(name, value), f"the option {name}={value!r}")

    def add_columns(self, cost: Array, lower: Array, upper: Array, matrix: sparse.csc_array) -> None:
        arguments = (self._scaled(cost), *_bounds(lower, upper), *_entries(matrix))
        _check(self._highs.addCols(len(cost), *arguments), "the columns")
        self._cost = np.concatenate([self._cost, cost])

    def add_rows(self, matrix: sparse.csr_array, lower: Array, upper: Array) -> None:
        _check(self._highs.addRows(len(lower), *_bounds(lower, upper), *_entries(matrix)), "the rows")

    def delete_rows(self, rows: Array) -> None:
        _check(self._highs.deleteRows(len(rows), rows.astype(np.int32)), "the deletion of rows")

    def delete_columns(self, columns: Array) -> None:
        _check(self._highs.deleteCols(len(columns), columns.astype(np.int32)), "the deletion of columns")
        self._cost = np.delete(self._cost, columns)

    def set_bounds(self, columns: Array, lower: Array, upper: Array) -> None:
        status = self._highs.changeColsBounds(len(columns), columns.astype(np.int32), *_bounds(lower, upper))
        _check(status, "the bounds")

    def set_row_bounds(self, rows: Array, lower: Array, upper: Array) -> None:
        status = self._highs.changeRowsBounds(len(rows), rows.astype(np.int32), *_bounds(lower, upper))
        _check(status, "the row bounds")

    def set_costs(self, columns: Array, cost: Array) -> None:
        _check(self._highs.changeColsCost(len(columns), columns.astype(np.int32), self._scaled(cost)), "the costs")
        self._cost[columns] = cost

    @property
    def iterations(self) -> int:
        """Simplex iterations of the last solve."""
        return int(self._highs.getInfo().simplex_iteration_count)

    def solve(self, seconds: float | None = None) -> Solution:
        """Run for `seconds`, or until the clock expires. Raises SolverError unless HiGHS reaches a clear outcome."""
        highs, is_mip = self._highs, len(self._integer) > 0
        if not len(self._cost):
            return self._without_columns()
        # HiGHS counts an LP's limit over all runs of the object, and a MIP's over one.
        seconds = self._clock.remaining if seconds is None else seconds
        self.set_options(time_limit=seconds + (0.0 if is_mip else highs.getRunTime()))
        outcome = self._run()
        if outcome is None:  # a stale basis or presolve is the usual cause
            _check(highs.clearSolver(), "a restart")
            self.set_options(presolve="off")
            outcome = self._run()
        if outcome is None:
            raise SolverError(f"HiGHS ended with status '{highs.modelStatusToString(highs.getModelStatus())}'.")
        info = highs.getInfo() if is_mip else None
        bound = info.mip_dual_bound * self.unit if info else -math.inf
        has_incumbent = info is not None and info.primal_solution_status == highspy.kSolutionStatusFeasible
        if outcome != "optimal" and not (outcome == "stopped" and has_incumbent):
            return Solution(outcome, np.empty(0), math.inf, np.empty(0), bound)
        solution = highs.getSolution()
        values = np.array(solution.col_value)
        values[self._integer] = np.round(values[self._integer])
        cost = float(self._cost @ values) + self._offset
        if is_mip:
            return Solution(outcome, values, cost, np.empty(0), bound)
        duals, reduced_costs = np.array(solution.row_dual) * self.unit, np.array(solution.col_dual) * self.unit
        return Solution(outcome, values, cost, duals, cost, reduced_costs)

    def solve_interruptibly(self) -> Solution:
        """`solve` for a MIP's last use. Soon after Ctrl-C or the limit, it returns the best that HiGHS has reported.

        HiGHS does not call back during a MIP's first LP, which can take minutes. So it runs in a thread, which is
        left to stop at its next callback.
        """
        values, bound, ending = np.empty(0), -math.inf, Future[Solution]()

        def keep_answer(event: Any) -> None:
            nonlocal values
            values = np.array(event.data_out.mip_solution)

        def keep_bound(event: Any) -> None:
            nonlocal bound
            bound = event.data_out.mip_dual_bound * self.unit

        def run(seconds: float) -> None:
            try:
                ending.set_result(self.solve(seconds))
            except Exception as error:  # noqa: BLE001, raised again by result()
                ending.set_exception(error)

        self._highs.cbMipImprovingSolution.subscribe(keep_answer)
        self._highs.cbMipInterrupt.subscribe(keep_bound)
        threading.Thread(target=run, args=(self._clock.remaining,), daemon=True).start()
        while not (ending.done() or self._clock.expired):
            wait([ending], 0.1)
        if wait([ending], _GRACE_SECONDS * (1 if self._clock.interrupted else 3)).done:
            return ending.result()
        if len(last := values) != len(self._cost):
            return Solution("stopped", np.empty(0), math.inf, np.empty(0), bound)
        last[self._integer] = np.round(last[self._integer])
        return Solution("stopped", last, float(self._cost @ last) + self._offset, np.empty(0), bound)

    def _without_columns(self) -> Solution:
        """HiGHS calls such a program empty, whether its rows hold or not."""
        lp = self._highs.getLp()
        if max(lp.row_lower_, default=0.0) > 0 or min(lp.row_upper_, default=0.0) < 0:
            return Solution("infeasible", np.empty(0), math.inf, np.empty(0))
        return Solution("optimal", np.empty(0), self._offset, np.zeros(lp.num_row_), self._offset)

    def _run(self) -> Outcome | None:
        failed = self._highs.run() == highspy.HighsStatus.kError
        return None if failed else _OUTCOMES.get(self._highs.getModelStatus())

    def _scaled(self, cost: Array) -> Array:
        scaled = cost / self.unit
        if not (np.abs(scaled) < 1e19).all():
            raise SolverError("A cost is NaN, or over 1e15 times a typical solution's, which HiGHS takes for inf.")
        return scaled


def _check(status: Any, what: str) -> None:
    if status != highspy.HighsStatus.kOk:
        raise SolverError(f"HiGHS did not accept {what} ({status.name}).")


def _bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    both = np.array([lower, upper], dtype=np.float64)
    if not ((np.abs(both) < 1e20) | np.isinf(both)).all():
        raise SolverError("A bound is NaN, or 1e20 or more, which HiGHS takes for inf. Change its unit.")
    return both[0], both[1]


def _entries(matrix: sparse.csr_array | sparse.csc_array) -> tuple[int, Array, Array, Array]:
    sizes = np.abs(matrix.data[matrix.data != 0])
    if len(sizes) and not SMALLEST_ENTRY <= sizes.min() <= sizes.max() < _LARGEST_ENTRY:
        raise SolverError(
            f"Constraint coefficients range from {sizes.min():.3g} to {sizes.max():.3g}, but HiGHS takes only "
            f"{SMALLEST_ENTRY:g} to {_LARGEST_ENTRY:g}. Change the unit of those constraints."
        )
    starts, indices = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    return len(matrix.data), starts, indices, matrix.data.astype(np.float64)
