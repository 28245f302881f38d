"""Why a problem is infeasible: a small set of its rules that cannot hold together.

A deletion filter finds it, with HiGHS as the test. The plans call it to word an `InfeasibleError`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Program
from polyopt.formulations.mip import solve_mip
from polyopt.formulations.rules import block_names
from polyopt.problem import Problem


def irreducible(count: int, is_infeasible: Callable[[list[int]], bool]) -> list[int]:
    """Of `count` suspects that fail together, some that do so too, and of which none can be spared.

    Halves are dropped at once where they can be (Junker, "QuickXplain: Preferred Explanations and Relaxations for
    Over-Constrained Problems").
    """

    def needed(kept: list[int], suspects: list[int], has_grown: bool) -> list[int]:
        if has_grown and is_infeasible(sorted(kept)):
            return []
        if len(suspects) <= 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        of_second = needed(kept + first, second, True)
        return needed(kept + of_second, first, bool(of_second)) + of_second

    return needed([], list(range(count)), False)


def fails_without(program: Program, rows: Array, clock: Clock) -> bool:
    """Whether HiGHS shows in time that the program is infeasible even without these rows."""
    lower, upper = program.row_lower.copy(), program.row_upper.copy()
    lower[rows], upper[rows] = -np.inf, np.inf
    trial = replace(program, cost=0 * program.cost, row_lower=lower, row_upper=upper)
    return not clock.expired and solve_mip(trial, clock, 0.0).outcome == "infeasible"


def conflicting_rules(problem: Problem, formulation: Formulation, clock: Clock) -> list[str]:
    program, suspects = formulation.program(), list(_suspects(problem, formulation))

    def is_infeasible(kept: list[int]) -> bool:
        dropped = [suspects[at][1] for at in np.delete(np.arange(len(suspects)), kept)]
        return fails_without(program, np.concatenate([np.empty(0, np.int64), *dropped]), clock)

    return [] if is_infeasible([]) else [suspects[at][0] for at in irreducible(len(suspects), is_infeasible)]


def _suspects(problem: Problem, formulation: Formulation) -> Iterator[tuple[str, Array]]:
    """Each side of a resource, each pair and each general row: its wording, and its rows in the program."""
    shapes, names = problem.shapes, block_names(problem.shapes)
    blocks = {block.name: block for block in formulation.rows}

    def rows_of(name: str) -> Array:
        span = formulation.rows_of(name)
        return np.arange(span.start, span.stop)

    for resource in shapes.resources:
        implied = int(resource is shapes.sizes and problem.own_candidates)  # a centre is in its own cluster
        sides = {"min": resource.least.max() > implied, "max": resource.most.min() < resource.amounts.sum()}
        for side, binds in sides.items():
            if binds and (name := f"{names[resource]}_{side}") in blocks:
                yield name, rows_of(name)
    for pairs in shapes.pairs:
        distinct = np.unique(pairs.pairs, axis=0).tolist()
        for pair, rows in zip(distinct, rows_of(names[pairs]).reshape(len(distinct), -1)):
            yield f"{pairs.name} {tuple(pair)}", rows
    for general in shapes.general_rows:
        is_single = general.keys is None and len(general.lower) == 1
        keys = range(len(general.lower)) if general.keys is None else general.keys
        for key, rows in zip(keys, rows_of(names[general])[:, None]):
            yield general.name if is_single else f"{general.name}[{key}]", rows


def explain(problem: Problem, rules: list[str]) -> str:
    given = [] if problem.k is None else [f"k = {problem.k}"]
    general = problem.shapes.general_rows
    given += sorted({rows.name for rows in problem.shapes.rows if rows not in general})
    given += ["max_distance"] * (problem.max_distance is not None)
    if problem.distances.is_sparse:
        given.append("the pairs that the sparse matrix lacks")
    elif problem.metric == "precomputed" and np.isinf(problem.X).any():
        given.append("the forbidden (inf) pairs")
    listed = ", ".join((rules + given)[:25]) + ", …" * (len(rules + given) > 25)
    return f"No clustering meets all of these at once: {listed}. Loosen or drop one of them."
