"""One start of `KMedoids`: its first medoids by `init`, then swaps or alternation by `method`, up to `max_iter`."""

import math
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt._runtime.progress import running
from polyopt.api.solve import conclude, plan_for
from polyopt.core.siting import Siting
from polyopt.engine.alternation import alternate
from polyopt.errors import InputError
from polyopt.problem import Problem
from polyopt.result import DEFAULT_GAP, Result
from polyopt.sites.neighbourhood import Descent, SwapRules
from polyopt.sites.plan import SwapPlan
from polyopt.sites.sums.search import SiteSearch
from polyopt.sites.sums.swap import UNSERVED

_INITS = ("random", "build", "first")
_METHODS = ("fasterpam", "fastpam1", "pam", "alternate")
_SILHOUETTE_METHODS = ("fastermsc", "fastmsc", "dynmsc", "pamsil", "pammedsil")


class _Round(NamedTuple):
    cost: float
    number: int


class MedoidSearch:
    """Checks the options once. `run` can then go to any worker."""

    def __init__(self, problem: Problem, init: Any, method: str, max_iter: int | None) -> None:
        if method not in _METHODS:
            fault = "maximises a silhouette, not a sum of distances" if method in _SILHOUETTE_METHODS else "is unknown"
            raise InputError(f"method={method!r} {fault}. Choose from {', '.join(_METHODS)}.")
        if isinstance(init, str) and init not in _INITS:
            raise InputError(f"init={init!r} is unknown. Use {', '.join(map(repr, _INITS))}, None or a list of rows.")
        self._problem, self._name = problem, method
        self._init = init if init is None or isinstance(init, str) else _as_medoids(init, problem)
        self._limit = math.inf if max_iter is None else validation.as_count(max_iter, "max_iter", least=0)
        self.is_random = init is None or (isinstance(init, str) and init == "random")

    def run(self, seed: int) -> tuple[Result, int]:
        """The clustering, and the number of iterations."""
        method = plan_for(self._problem, None, DEFAULT_GAP, seed)
        assert isinstance(method, SwapPlan)
        with running(method.state.clock, method.state.describe):
            sites, iterations = self._first_medoids(method), 1
            if self._name != "fasterpam" or self._limit < math.inf:
                sites = method.first_sites() if sites is None else sites
                iterations = (self._alternate if self._name == "alternate" else self._swap)(method, sites)
            elif sites is None:
                method.search_locally()
            else:
                method.search_from(sites)
            if method.state.answer is None and sites is not None:  # these medoids cannot serve every point
                method.search_from(sites)
            return conclude(method, "local_optimum"), iterations

    def _first_medoids(self, method: SwapPlan) -> Array | None:
        if not isinstance(self._init, str):
            return self._init
        siting = method.siting
        if self._init == "random":
            return method.rng.choice(siting.n_sites, siting.most, replace=False)
        return np.arange(siting.most) if self._init == "first" else _build(siting, method.state.clock)

    def _swap(self, method: SwapPlan, sites: Array) -> int:
        """An iteration is one best swap or, for eager swaps, one pass through the rows."""
        is_eager, clock = self._name == "fasterpam", method.state.clock
        descent = Descent(method.landscape(), sites, SwapRules("first" if is_eager else "best"), clock)
        iterations, last_row = 0, math.inf
        for step in descent.steps() if self._limit else ():
            iterations += not is_eager or step.opened[0] <= last_row
            if iterations > self._limit:
                break
            sites, last_row = descent.sites, step.opened[0]
        SiteSearch(method.siting, clock).offer(sites, method.state)
        return int(min(iterations + 1, self._limit))  # the last finds no swap

    def _alternate(self, method: SwapPlan, sites: Array) -> int:
        state = method.state
        search = SiteSearch(method.siting, state.clock)
        search.offer(sites, state)

        def moved(before: _Round) -> _Round | None:
            if state.answer is None:
                return None
            if (centres := method.best_centres(method.answer()[0])[1]) is not None:
                search.offer(centres, state)
            return _Round(state.cost, before.number + 1)

        return alternate(_Round(state.cost, 0), moved, state.clock, self._limit, least_gain=0.0).number


def _as_medoids(init: Any, problem: Problem) -> Array:
    rows = validation.as_floats(sorted(init) if isinstance(init, set | frozenset) else init, "init")
    if rows.shape != (problem.k,) or len(np.intersect1d(rows, np.arange(problem.n_points))) != problem.k:
        raise InputError(f"init must be {problem.k} distinct rows from 0 to {problem.n_points - 1}, not {init!r}.")
    return rows.astype(np.int64)


def _build(siting: Siting, clock: Clock) -> Array:
    """PAM's BUILD: each further medoid is the one that leaves the least cost. It ignores the size bounds."""
    chosen: list[int] = []
    paid, totals = np.full(siting.n_clients, UNSERVED), np.zeros(siting.n_sites)
    for _ in range(siting.most):
        for part in blocks(siting.n_sites, siting.n_clients, 1 << 18):
            if not clock.expired:
                totals[part] = np.minimum(siting.costs(siting.all_sites[part]), paid).sum(axis=1)
        totals[chosen] = np.inf
        chosen.append(int(totals.argmin()))
        paid = np.minimum(paid, siting.costs(np.array(chosen[-1:]))[0])
    return np.array(chosen)
