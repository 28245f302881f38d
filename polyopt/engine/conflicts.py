"""Why a problem is infeasible: a small set of its rules that cannot hold together."""

from dataclasses import replace

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.mip import solve_mip
from polyopt.problem import Problem


def conflicting_rules(problem: Problem, formulation: Formulation, clock: Clock) -> list[str]:
    """Drop each rule in turn, and keep it only if the rest can then be met."""
    program = formulation.program()
    lower, upper, kept = program.row_lower.copy(), program.row_upper.copy(), []
    suspects: list[tuple[str, np.ndarray]] = []
    for block in formulation.rows:
        rows = np.arange(len(lower))[formulation.rows_of(block.name)]
        if block.name in ("size_min", "size_max", "load_min", "load_max") and getattr(problem, block.name) is not None:
            suspects.append((block.name, rows))
        elif block.name in ("together", "apart") and block.index is not None:
            pairs, which = np.unique(block.index[:, :2], axis=0, return_inverse=True)
            suspects += [
                (f"{block.name} {tuple(pair)}", rows[which == index]) for index, pair in enumerate(pairs.tolist())
            ]
    while suspects:  # halves are dropped at once where they can be
        count = max(len(suspects) // 2, 1)
        while True:
            rows = np.concatenate([rows for _, rows in suspects[:count]])
            lower[rows], upper[rows] = -np.inf, np.inf
            trial = replace(program, cost=0 * program.cost, row_lower=lower, row_upper=upper)
            if not clock.expired and solve_mip(trial, clock, 0.0).outcome == "infeasible":
                break
            lower[rows], upper[rows] = program.row_lower[rows], program.row_upper[rows]
            if count == 1 or clock.expired:
                kept += [name for name, _ in suspects[:count]]
                break
            count //= 2
        suspects = suspects[count:]
    return kept


def explain(problem: Problem, rules: list[str]) -> str:
    given = [] if problem.k is None else [f"k = {problem.k}"]
    given += [name for name in ("fixed", "max_distance", "outliers") if getattr(problem, name) is not None]
    given += ["the forbidden (inf) pairs"] * bool(problem.metric == "precomputed" and np.isinf(problem.X).any())
    listed = ", ".join((rules + given)[:25]) + ", …" * (len(rules + given) > 25)
    return f"No clustering meets all of these at once: {listed}. Loosen or drop one of them."
