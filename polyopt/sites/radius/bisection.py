"""Bisection of the k-center radius, for any way to decide one radius; and that way under size bounds."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.proofs import NoCover
from polyopt.result import DEFAULT_GAP
from polyopt.sites.branching import Nearness
from polyopt.sites.radius import search as center
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.tree import LocationTree, Start


def bisect_radius(state: SearchState, decide: Callable[[float, int], bool]) -> None:
    """Close `state` with `decide(threshold, nodes)`, which finds a smaller radius, rules one out, or gives up.

    Each round narrows both ends as far as its patience allows, and then tries hard just below the best radius.
    """
    patience, narrow, shares = 1, 0.002, itertools.cycle((0.3, 0.7))  # easy questions first, from both ends
    undecided: list[float] = []  # no answer was found below these, and none was ruled out
    while not state.finished and not state.note:
        final = state.cutoff if state.gap > DEFAULT_GAP else state.cost * center.JUST_BELOW
        undecided = [threshold for threshold in undecided if state.bound < threshold < final]
        least = max(narrow * final, state.whole_costs)
        above, below = final - max(undecided, default=state.bound), min(undecided, default=0.0) - state.bound
        if below > max(least, 0.4 * (final - state.bound), above):
            threshold = state.bound + below / 2
        elif above > least:
            threshold = final - above * (0.5 if undecided else next(shares))
        elif not decide(final, 100 * patience):
            patience, undecided, narrow = 20 * patience, [], 0.3 * (1 - state.bound / final)
            continue
        else:
            undecided = [0.997 * state.cost]
            continue
        if not decide(threshold, patience):
            undecided.append(threshold)


def guiding_costs(threshold: float, costs: Array) -> Array:
    """Costs below 1 for the pairs within a radius. Costs of 0 would decide the same, but guide no branching."""
    within = costs < threshold
    return np.divide(costs, threshold, out=np.full_like(costs, np.inf), where=within) ** 4


def prove_sized(siting: Siting, state: SearchState, nearness: Nearness | None) -> None:
    """Prove `state` for a k-center problem with size bounds, by ruling out the pairs within a radius."""
    table = siting.table
    assert table is not None
    zeros = np.zeros(siting.n_clients)

    def decide(threshold: float, nodes: int) -> bool:
        within = siting.with_costs(partial(guiding_costs, threshold)).tabulated()
        verdict = SearchState(state.clock, cost=siting.n_clients + 1)
        search = SiteSearch(within, state.clock, verdict.cost)
        tree = LocationTree(search, verdict, Start(zeros, zeros + 1, zeros + np.inf), nearness)
        tree.run(lambda: tree.visits >= 5 * nodes or verdict.answer is not None)
        if verdict.answer is not None:
            center.improve_sized(siting, verdict.answer.sites, state, exhaustive=False)
        elif verdict.closed:
            proof = NoCover(threshold, np.arange(siting.n_clients), siting.all_sites, verdict.certificate, sized=True)
            state.raise_bound(table.min(where=table >= threshold, initial=np.inf), proof)
        elif tree.visits < 5 * nodes:
            state.note = "Rounding error keeps the bound from rising."
        return verdict.answer is not None or verdict.closed

    bisect_radius(state, decide)
