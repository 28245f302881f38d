"""Transition graphs, and a check of a reduction on all of its solutions.

Users call `check`, which enumerates, and so suits small formulas only.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import networkx

from polyopt.errors import TooLargeError
from polyopt.problem import Problem
from polyopt.reductions.reduction import Reduction
from polyopt.reductions.sat import Max2Sat
from polyopt.sites.rational import RationalProblem

SOLUTION_LIMIT = 100_000


def _require_few(count: int) -> None:
    if count > SOLUTION_LIMIT:
        raise TooLargeError(
            f"A transition graph takes up to {SOLUTION_LIMIT:,} solutions, and this has more. Use a smaller instance."
        )


def transition_graph(instance: Max2Sat | RationalProblem | Problem) -> Any:
    """A networkx DiGraph with an arc for each improving move, in exact arithmetic.

    Nodes are assignments with their `value`, or sorted tuples of open sites with their `cost`.
    """
    graph = networkx.DiGraph()
    if isinstance(instance, Max2Sat):
        _require_few(2**instance.n_variables)
        for truth in itertools.product([False, True], repeat=instance.n_variables):
            graph.add_node(truth, value=instance.value(truth))
            graph.add_edges_from(
                (truth, (*truth[:v], not truth[v], *truth[v + 1 :])) for v in instance.improving_flips(truth)
            )
        return graph
    problem = RationalProblem.from_problem(instance) if isinstance(instance, Problem) else instance
    m = problem.table.shape[1]
    _require_few(math.comb(m, problem.k) if problem.k else 2**m - 1)
    solutions = (
        sites
        for size in ([problem.k] if problem.k else range(1, m + 1))
        for sites in itertools.combinations(range(m), size)
    )
    costs = {sites: problem.cost(sites) for sites in solutions}
    rank = {cost: position for position, cost in enumerate(sorted(set(costs.values())))}
    ranks = {sites: rank[cost] for sites, cost in costs.items()}
    graph.add_nodes_from((sites, {"cost": cost}) for sites, cost in costs.items())
    for sites, own in ranks.items():
        for out, added in itertools.product([-1, *sites], [-1, *set(range(m)).difference(sites)]):
            if ranks.get(other := tuple(sorted({*sites, added} - {out, -1})), own) < own:
                graph.add_edge(sites, other)
    return graph


@dataclass(frozen=True)
class Check:
    """Truthy if all three hold. `failures` names, for each that does not, a solution where it fails."""

    cost_formula: bool
    local_optima_reasonable: bool
    tight: bool
    n_solutions: int
    failures: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return not self.failures


def check(reduction: Reduction) -> Check:
    """Verify the cost formula, that local optima are reasonable, and that the moves mirror the flips."""
    swaps, flips = transition_graph(reduction.problem), transition_graph(reduction.formula)
    failures = {}
    for sites, cost in swaps.nodes(data="cost"):
        truth = reduction.assignment(sites)
        if not reduction.is_reasonable(sites):
            if not swaps.out_degree(sites):
                failures["local_optima_reasonable"] = sites
            continue
        if cost != reduction.reasonable_cost(truth):
            failures["cost_formula"] = sites
        if set(swaps[sites]) != set(map(reduction.solution, flips[truth])):
            failures["tight"] = sites
    holds = [name not in failures for name in ("cost_formula", "local_optima_reasonable", "tight")]
    return Check(holds[0], holds[1], holds[2], len(swaps), failures)
