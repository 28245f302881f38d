"""The cheapest values of a user's variables for a given clustering. `rounding` calls it for every answer."""

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Constraints
from polyopt.errors import SolverError
from polyopt.formulations.highs import Program
from polyopt.formulations.mip import solve_mip

_LEAST_SECONDS = 1.0  # so that a search that is out of time still gets its first answer


def cheapest_values(constraints: Constraints, room: Array, clock: Clock) -> Array | None:
    """Values that fit into the rows' `room`, unchecked; None if there seem to be none."""
    variables, (column, row, factor) = constraints.variables, constraints.variable_terms
    counts = np.bincount(row, minlength=constraints.n_rows)
    if (room[counts == 0] < 0).any():
        return None
    low, high = (each[0] for each in ranges(constraints, room[None]))
    values = np.clip(np.where(variables.cost < 0, high, low), variables.lower, variables.upper)
    if constraints.fit_into(room, values):
        return values
    if not (shared := np.flatnonzero(counts > 1)).size or (low > high + 1e-9 * np.abs(high)).any():
        return None
    matrix = sparse.csr_array((factor, (row, column)), shape=(constraints.n_rows, len(low)))[shared]
    program = Program(
        variables.cost, np.minimum(low, high), high, variables.integer, matrix, -np.inf + 0 * shared, room[shared]
    )
    try:
        solution = solve_mip(
            program, clock.within(10) if clock.remaining > _LEAST_SECONDS else Clock(_LEAST_SECONDS), 0.0
        )
    except SolverError:
        return None
    return solution.values if solution.found else None


def ranges(constraints: Constraints, rooms: Array) -> tuple[Array, Array]:
    """For each line of `rooms`, the bounds on each variable that follow from the rows in which it is alone."""
    variables, (column, row, factor) = constraints.variables, constraints.variable_terms
    is_alone, ends = np.bincount(row, minlength=constraints.n_rows)[row] == 1, []
    for sign, start in ((-1.0, variables.lower), (1.0, variables.upper)):
        end, at = np.tile(sign * start, (len(rooms), 1)), np.flatnonzero(is_alone & (sign * factor > 0))
        if len(at):
            used, firsts = np.unique(column[at], return_index=True)
            end[:, used] = np.minimum(
                end[:, used], np.minimum.reduceat(rooms[:, row[at]] / np.abs(factor[at]), firsts, axis=1)
            )
        ends.append(sign * np.where(variables.integer, np.floor(end), end) + 0.0)
    return ends[0], ends[1]
