"""Where an ascent stalls, the LP's multipliers by interior points, on the sites and options that their prices call for.

With large clusters and tight loads, an ascent would have to move all multipliers of a region in step with its prices.
It stops far below the LP, and its averages can look decided when they are not. The priced tree calls this after it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.core.location import Location
from polyopt.engine.choice import FREE
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import is_allowed
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import Bound
from polyopt.sites.priced.program import NodeProgram
from polyopt.sites.priced.steering import MARGIN, Steering

_ROUNDS = 6  # each adds sites and options
_MORE_SITES = 10  # in each round, beside one for every two that open
_ACCURACY = 0.03  # of the gap
_USEFUL_GAIN, _USEFUL_RISE = 0.02, 0.15  # an LP pays if it gains these shares of the gap and of the node's own rise
_LONGEST_PAUSE = 20  # after LPs that do not pay, ascents get up to this many times their work
_USUAL_STEPS = 30
_MOST_WORK = 1e9  # of one LP, which is some seconds


class _Solved(NamedTuple):
    """The LP's `bound` on its own sites and options.

    A client that is partly `unserved` would have a higher multiplier.
    """

    bound: float
    unserved: Array


class Sharpener:
    """With free sites and without, LPs pay very differently, so each kind of node has its own pause."""

    def __init__(self, location: Location, steering: Steering, state: SearchState) -> None:
        self._location, self._steering, self._state = location, steering, state
        self._pauses, self._resumes = [0.0, 0.0], [0.0, 0.0]
        self._leeway = 0.0  # how far the prices of resources may move in one LP, against the clients' mean rate

    def sharpened(self, found: Findings, bound: Bound, rise: float) -> Bound:
        """The better bound. `found` takes the LP's solution if that is about as good. Ascents have gained `rise`."""
        steering, kind = self._steering, int(np.count_nonzero(found.dual.share[found.domain.status == FREE]) > 0)
        if steering.work < self._resumes[kind] or self._state.clock.expired or not is_allowed("interior points"):
            return bound
        before, gap = steering.work, steering.gap(bound.value)
        best = self._by_rounds(found, bound)
        pays = best.value - bound.value > max(_USEFUL_GAIN * gap, _USEFUL_RISE * min(rise, gap))
        pause = self._pauses[kind]
        self._pauses[kind] = pause / 4 if pays else min(2 * pause + 0.05, _LONGEST_PAUSE) * (1 + 3 * (best is bound))
        self._resumes[kind] = steering.work + (not pays) * min(self._pauses[kind], _LONGEST_PAUSE) * (
            steering.work - before
        )
        return best

    def _by_rounds(self, found: Findings, bound: Bound) -> Bound:
        state, steering = self._state, self._steering
        trial, latest, best = Findings(found.domain, found.dual.copy(), found.blocks), bound, bound
        is_used, highest = found.dual.share > 0.01, np.full(self._location.n_clients, -np.inf)
        self._leeway *= 0.7
        for _ in range(_ROUNDS):
            gap, hopes = (
                steering.gap(best.value),
                np.where(is_used | (found.domain.status != FREE), np.inf, latest.if_open),
            )
            is_used[np.argsort(hopes)[: _MORE_SITES + int(0.5 * trial.dual.share.sum())]] = True
            is_enough = partial(self._is_enough, best.value, gap)
            if (solved := self._solve(trial, is_used, highest, is_enough, min(_MOST_WORK, 2 * steering.work))) is None:
                break
            if (latest := steering.derive(trial)).value > best.value:
                best, found.dual, found.short, found.flow, found.is_sharp = (
                    latest,
                    trial.dual.copy(),
                    trial.short,
                    trial.flow,
                    True,
                )
            if is_capped := solved.unserved.max() > 0.1:
                self._widen()
            is_reached = not is_capped and solved.bound - best.value < 2 * _ACCURACY * gap
            if is_reached or best.value >= state.cutoff or state.clock.expired:
                break
        return best

    def level(self, found: Findings, is_used: Array, tolerance: float, clock: Clock) -> bool:
        """Multipliers for a pool, from LPs on its used sites. False if those would take too long.

        A site may open twice, as its neighbours outside would. Otherwise the multipliers would make it stand out.
        """
        highest, is_solved = np.full(self._location.n_clients, -np.inf), False
        for _ in range(_ROUNDS):
            solved = self._solve(
                found, is_used, highest, lambda low, high: high - low < tolerance or clock.expired, _MOST_WORK, 2
            )
            is_solved |= solved is not None
            if solved is None or clock.expired or solved.unserved.mean() < 0.005:
                break
            self._widen()
            self._steering.rescale(found.dual)
        self._leeway *= 0.3
        return is_solved and not clock.expired

    def _widen(self) -> None:
        self._leeway = min(max(3 * self._leeway, 0.25 / max(len(self._location.constraints.uses), 1)), 1e6)

    def _solve(
        self,
        found: Findings,
        is_used: Array,
        highest: Array,
        is_enough: Callable[[float, float], bool],
        most_work: float,
        copies: int = 1,
    ) -> _Solved | None:
        """One LP on the used sites, into `found`; None if it would take too long.

        It lists the options up to a margin above the clients' `highest` multipliers so far, which it updates.
        """
        location, steering, dual, n = self._location, self._steering, found.dual, self._location.n_clients
        uses, domain = location.constraints.uses, found.domain.only(is_used)
        by_use = (uses / np.maximum(uses.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0) * steering.scales.sum()
        np.maximum(highest, dual.multipliers[:n], out=highest)
        margin = highest - dual.multipliers[:n] + MARGIN * steering.scales + self._leeway * by_use
        options = Bound(location, found.blocks, domain, dual, margin, 0, stretch=1.0).short
        typical = min(self._state.cost, steering.target(float(np.abs(highest).sum())))
        program = NodeProgram(location, options, domain, 20 * typical)
        step_work, steering.work = program.step_work, steering.work + 50 * len(options.cost) + 300_000
        if _USUAL_STEPS * step_work > most_work:
            return None
        with one_blas_thread():
            (found.flow, _), estimate = program.estimate(dual, margin, is_enough, copies)
        found.short, steering.work = options, steering.work + estimate.steps * step_work
        return _Solved(estimate.bound, 1 - np.bincount(options.client, found.flow, n))

    def _is_enough(self, known: float, gap: float, low: float, high: float) -> bool:
        is_decided = low > self._state.cutoff + 0.1 * gap or high < known - 0.1 * gap
        return high - low < _ACCURACY * gap or is_decided or self._state.clock.expired
