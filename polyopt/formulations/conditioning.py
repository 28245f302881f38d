"""A relaxation of a mixed-integer program in a range of numbers where HiGHS's absolute tolerances are harmless.

Bounds are propagated, big Ms are cut down to what their rows need, and rows and columns are scaled. What is still
too small to count is removed in the direction that loosens its row. So an optimum is never lost, but an answer of the
relaxation has to be checked against the rows as given.

`solve_mip` calls it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.formulations.highs import Program

_ROUNDING = 2.0**-51  # the share of a fractional term that is put down to rounding, as in 0.1 + 0.2 ≤ 0.3
_GRID = 2.0**-20  # rows of integers move in such steps, a hundred times HiGHS's tolerance
_ROUNDS = 12


@dataclass(frozen=True)
class Inequalities:
    """matrix x ≤ limit, without stored zeros."""

    matrix: sparse.csr_array
    limit: Array

    @classmethod
    def of(cls, program: Program) -> tuple["Inequalities", Array]:
        """One for each finite side of a row, upper sides first, and the row that each comes from."""
        above, below = np.flatnonzero(program.row_upper < np.inf), np.flatnonzero(program.row_lower > -np.inf)
        matrix = sparse.vstack([program.matrix[above], -program.matrix[below]], format="csr")
        matrix.eliminate_zeros()
        return cls(matrix, np.r_[program.row_upper[above], -program.row_lower[below]]), np.r_[above, below]

    def with_row(self, entries: Array, limit: float) -> "Inequalities":
        matrix = sparse.vstack([self.matrix, sparse.csr_array(entries[None])], format="csr")
        return Inequalities(matrix, np.append(self.limit, limit))

    def with_entries(self, entries: Array, limit: Array) -> "Inequalities":
        matrix = sparse.csr_array((entries, self.matrix.indices, self.matrix.indptr), self.matrix.shape, copy=True)
        matrix.eliminate_zeros()
        return Inequalities(matrix, limit)

    @cached_property
    def row(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.limit)), np.diff(self.matrix.indptr))

    def sums(self, per_entry: Array) -> Array:
        return np.bincount(self.row, per_entry, len(self.limit)).astype(np.float64)

    def largest(self, per_entry: Array) -> Array:
        return largest_by(self.row, per_entry, len(self.limit), 0.0)

    def ends(self, if_positive: Array, if_negative: Array) -> Array:
        """Per entry, one of two values of its variable."""
        columns = self.matrix.indices
        return np.where(self.matrix.data > 0, if_positive[columns], if_negative[columns])

    def slack(self, values: Array) -> Array:
        """limit − Σ entry · value, with a value per entry, rounded up. Whole terms are exact, so big Ms cancel."""
        terms = self.matrix.data * values
        slack, size = self.limit - self.sums(terms), np.abs(self.limit) + self.sums(np.abs(terms))
        exact = (terms == np.round(terms)) & ((np.abs(values) == 1) | (np.abs(terms) < 2.0**53))
        fractional = self.sums(np.abs(terms) * ~exact) + np.where(
            self.limit == np.round(self.limit), 0.0, np.abs(self.limit)
        )
        starts = self.matrix.indptr
        error = np.where((fractional > 0) | (size >= 2.0**53), size, 0.0)
        error = np.where(size < np.inf, error, 0.0) * np.diff(starts) * 2.0**-53
        for row in np.flatnonzero(error > 1e-12 * np.abs(slack)).tolist():
            slack[row], error[row] = -math.fsum([-self.limit[row], *terms[starts[row] : starts[row + 1]].tolist()]), 0
        return slack + error + _ROUNDING * fractional


@dataclass(frozen=True)
class Relaxation:
    """`program` has the columns that `lower` and `upper` leave free, each counted in its `units`."""

    program: Program
    lower: Array
    upper: Array
    units: Array
    lost_rows: Array  # inequalities of which nothing is left

    def restored(self, scaled: Array) -> Array:
        values = self.lower.copy()
        values[self.lower < self.upper] = scaled * self.units
        return np.clip(values, self.lower, self.upper)


def largest_by(groups: Array, values: Array, n_groups: int, initial: float) -> Array:
    found = np.full(n_groups, initial)
    np.maximum.at(found, groups, values)
    return found


def relax(program: Program, rows: Inequalities, origins: Array, ceiling: float, clock: Clock) -> Relaxation | None:
    """For `rows` in place of the program's own. None if no solution can cost `ceiling` or less."""
    capped = rows
    if ceiling < math.inf:
        room = ceiling + 1e-4 * abs(ceiling) - program.offset
        capped = rows.with_row(program.cost, room + 2 * _ROUNDING * abs(program.offset))
    if (bounds := _tight_bounds(program, rows, capped, clock)) is None:
        return None
    lower, upper = bounds
    rows = _without_big_ms(rows, lower, upper, program.integer)  # first, while a small constant is apart from its M
    free, columns = lower < upper, rows.matrix.indices
    rows = rows.with_entries(rows.matrix.data * free[columns], rows.slack(np.where(free, 0.0, lower)[columns]))
    units = _column_units(rows, lower, upper, program.integer)
    low, high = lower / units, upper / units
    scaled = _scaled(rows, units, low, high, program.integer)
    matrix, row_lower, row_upper = _two_sided(scaled, origins)
    offset = math.fsum([program.offset, *(program.cost[~free] * lower[~free]).tolist()])
    low, high = np.where(low < -1e15, -np.inf, low)[free], np.where(high > 1e15, np.inf, high)[free]
    cost, integer = (program.cost * units)[free], program.integer[free]
    relaxed = Program(cost, low, high, integer, matrix[:, free], row_lower, row_upper, offset)
    lost = np.flatnonzero((scaled.limit == np.inf) & (np.diff(rows.matrix.indptr) > 0))
    return Relaxation(relaxed, lower, upper, units[free], lost)


def _tight_bounds(
    program: Program, rows: Inequalities, capped: Inequalities, clock: Clock
) -> tuple[Array, Array] | None:
    integer = program.integer
    lower = np.where(integer, np.ceil(program.lower), program.lower)
    upper = np.where(integer, np.floor(program.upper), program.upper)
    for _ in range(_ROUNDS):
        before = lower, upper
        if (lower > upper).any():
            return None
        least, most = _implied(capped, lower, upper)
        upper = np.minimum(upper, np.where(integer, np.floor(most + 1e-9), most))
        lower = np.maximum(lower, np.where(integer, np.ceil(least - 1e-9), least))
        if (lower - upper > 1e-13 * np.abs(upper)).any() or _cannot_hold(capped, lower, upper):
            return None
        lower = np.minimum(lower, upper)
        upper = _useful_upper(rows, program.cost, lower, upper, integer)
        mirrored = Inequalities(-rows.matrix, rows.limit)
        lower = -_useful_upper(mirrored, -program.cost, -upper, -lower, integer)
        if clock.expired or not (upper - lower < 0.9 * (before[1] - before[0])).any():
            break
    return None if _cannot_hold(capped, lower, upper) else (lower, upper)


def _cannot_hold(rows: Inequalities, lower: Array, upper: Array) -> bool:
    ends = rows.ends(lower, upper)
    endless = np.isinf(ends)
    return bool(((rows.slack(np.where(endless, 0.0, ends)) < 0) & (rows.sums(endless) == 0)).any())


def _crossings(rows: Inequalities, ends: Array) -> tuple[Array, Array]:
    """Per entry, its variable's value where the row is tight with all others at `ends`, and the error of that.

    It is NaN if another variable's end is infinite.
    """
    endless = np.isinf(ends)
    finite = np.where(endless, 0.0, ends)
    with np.errstate(over="ignore"):
        step = np.clip(rows.slack(finite)[rows.row] / rows.matrix.data, -1e300, 1e300)
    error = _ROUNDING * (np.abs(finite) + np.abs(step)) * (finite != 0) * (step != 0)
    return np.where(rows.sums(endless)[rows.row] > endless, np.nan, finite + step), error


def _implied(rows: Inequalities, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The bounds that single rows put on each variable: a_j x_j ≤ limit − min Σ_{i ≠ j} a_i x_i."""
    crossing, error = _crossings(rows, rows.ends(lower, upper))
    columns, known = rows.matrix.indices, ~np.isnan(crossing)
    floors, caps = known & (rows.matrix.data < 0), known & (rows.matrix.data > 0)
    least = largest_by(columns[floors], (crossing - error)[floors], len(lower), -np.inf)
    return least, -largest_by(columns[caps], -(crossing + error)[caps], len(lower), -np.inf)


def _useful_upper(rows: Inequalities, cost: Array, lower: Array, upper: Array, integer: Array) -> Array:
    """A variable that gains nothing by rising need not pass the value at which all rows that it helps always hold."""
    crossing, error = _crossings(rows, rows.ends(upper, lower))
    helps = rows.matrix.data < 0
    enough = np.where(np.isnan(crossing), np.inf, crossing + error)[helps]
    needed = np.maximum(largest_by(rows.matrix.indices[helps], enough, len(lower), -np.inf), lower)
    # Only continuous variables, since it is their range that sets a big M.
    return np.where((cost >= 0) & np.isfinite(needed) & ~integer, np.minimum(upper, needed), upper)


def _without_big_ms(rows: Inequalities, lower: Array, upper: Array, integer: Array) -> Inequalities:
    """No integer's entry need exceed its row's largest excess, max Σ a x − limit. Rows with no excess are emptied."""
    ends, entries = rows.ends(upper, lower), rows.matrix.data
    finite = np.where(np.isinf(ends), 0.0, ends)
    excess = np.where(rows.sums(np.isinf(ends)) > 0, np.inf, -rows.slack(finite))
    most = np.maximum(excess, 0.0)[rows.row]
    cut = (integer[rows.matrix.indices] & (np.abs(entries) > 2 * most)) | (most == 0)
    entries = np.where(cut, np.copysign(most, entries), entries)
    changed = rows.sums(cut) > 0
    negated = sparse.csr_array((-entries, rows.matrix.indices, rows.matrix.indptr), rows.matrix.shape)
    limit = Inequalities(negated, np.where(changed, -excess, 0.0)).slack(finite)
    return rows.with_entries(entries, np.where(excess <= 0, np.inf, np.where(changed, limit, rows.limit)))


def _powers_of_two(values: Array) -> Array:
    return 2.0 ** np.round(np.log2(np.where((values > 0) & (values < np.inf), values, 1.0)))


def _column_units(rows: Inequalities, lower: Array, upper: Array, integer: Array) -> Array:
    """A continuous variable counts in the size at which it balances its rows' limits and integers, within its range."""
    columns, sizes = rows.matrix.indices, np.abs(rows.matrix.data)
    others = np.maximum(rows.largest(sizes * integer[columns]), np.abs(rows.limit))
    balance = largest_by(columns, others[rows.row] / sizes, len(lower), 0.0)
    farthest, nearest = np.maximum(np.abs(lower), np.abs(upper)), np.abs(np.clip(0.0, lower, upper))
    # A balance this far below the range is the rounding of a limit that is 0.
    balance = np.where(balance > 1e-12 * np.minimum(farthest, 1.0), balance, np.where(farthest < np.inf, farthest, 1.0))
    return np.where(integer, 1.0, _powers_of_two(np.clip(balance, nearest, farthest)))


def _scaled(rows: Inequalities, units: Array, lower: Array, upper: Array, integer: Array) -> Inequalities:
    """Rows with a largest entry near 1. Those of small integers are rounded down to a grid, so none nearly holds."""
    columns = rows.matrix.indices
    entries = rows.matrix.data * units[columns]
    scale = _powers_of_two(rows.largest(np.abs(entries)))
    entries, reach = entries / scale[rows.row], np.maximum(np.abs(lower), np.abs(upper))[columns]
    on_grid = rows.sums(~integer[columns] | (reach > 1024)) == 0
    negligible = (np.abs(entries) < 1e-10) | (np.abs(entries) * np.maximum(reach, 1.0) < 1e-7)
    kept = np.where(on_grid[rows.row], np.floor(entries / _GRID) * _GRID, entries * ~negligible)
    removed = entries - kept
    ends = np.where(removed > 0, lower[columns], np.where(removed < 0, upper[columns], 0.0))
    limit = rows.limit / scale - rows.sums(removed * ends)
    limit = np.where(on_grid, np.floor(limit / _GRID + 1e-3) * _GRID, limit)
    return rows.with_entries(kept, np.where(limit > 1e15, np.inf, np.maximum(limit, -1e15)))


def _two_sided(rows: Inequalities, origins: Array) -> tuple[sparse.csr_array, Array, Array]:
    """The two sides of a row are joined again if they still match, since HiGHS makes use of equations."""
    order = np.argsort(origins, kind="stable")
    paired = np.flatnonzero(np.diff(origins[order]) == 0)
    first, second = order[paired], order[paired + 1]
    match = abs(rows.matrix[first] + rows.matrix[second]).sum(axis=1) == 0
    lower, upper = np.full(len(rows.limit), -np.inf), rows.limit.copy()
    match &= -upper[second] <= upper[first]
    lower[first[match]], upper[second[match]] = -upper[second[match]], np.inf
    kept = np.flatnonzero((lower > -np.inf) | (upper < np.inf))
    return rows.matrix[kept], lower[kept], upper[kept]
