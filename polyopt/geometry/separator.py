"""The separation LP on HiGHS, with its rows added as they are violated.

The vertex test and power diagrams call it.
"""

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.errors import NoSolutionError, SolverError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Solver
from polyopt.formulations.separation import separation
from polyopt.geometry.graph import MoveGraph


class Separator:
    """Starts from the `tied` arcs, which need no margin. Inside the LP, each column of the data has extent 1."""

    def __init__(self, graph: MoveGraph, tied: Array, level_with: Array | None, clock: Clock) -> None:
        self._graph, self._clock, self._level_with = graph, clock, level_with
        extent = np.abs(graph.points).max(axis=0)
        self._extent = np.where(extent > 0, extent, 1.0)
        if level_with is not None:
            scaled = (level_with.reshape(graph.shape) / self._extent).ravel()
            self._level_with = scaled / np.abs(scaled).max()
        self.arcs, self._n_tied = tied, len(tied)
        options = {"presolve": "off", "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
        self._solver = Solver(self.formulation(tied, np.zeros(len(tied))).program(), clock, 1e4, **options)

    def formulation(self, arcs: Array, strict: Array) -> Formulation:
        return separation(self._graph.k, arcs, self._graph.points[arcs[:, 2]] / self._extent, strict, self._level_with)

    def add(self, arcs: Array, shifts: Array | float = 0.0) -> None:
        """Ask for a margin on these arcs, with their points moved by `shifts`."""
        points = (self._graph.points[arcs[:, 2]] + shifts) / self._extent
        program = separation(self._graph.k, arcs, points, np.ones(len(arcs))).program()
        self._solver.add_rows(program.matrix, program.row_lower, program.row_upper)
        self.arcs = np.concatenate([self.arcs, arcs])

    def solve(self) -> tuple[float, Array, Array, Array]:
        """The margin, sites and offsets (the hub's last), and the dual flow on each of `arcs`."""
        solution = self._solver.solve()
        if self._clock.expired:
            raise NoSolutionError("The time ran out before the separation LP was solved. Give it more time.")
        if solution.outcome != "optimal":
            raise SolverError(f"HiGHS calls the separation LP {solution.outcome}, which it cannot be.")
        k, d = self._graph.shape
        sites, offsets = (
            solution.values[: k * d].reshape(k, d) / self._extent,
            np.append(solution.values[k * d : -1], 0.0),
        )
        flows = -solution.row_duals if self._level_with is None else -np.delete(solution.row_duals, self._n_tied)
        return float(solution.values[-1]), sites, offsets, flows


def arcs_where(chosen: Array, choice: Array) -> Array:
    """Rows (from, to, point) for the marked pairs of nodes."""
    return np.column_stack([np.argwhere(chosen), choice[chosen]])
