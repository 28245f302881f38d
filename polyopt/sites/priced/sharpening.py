"""Where an ascent stalls, the LP's multipliers by interior points, on the sites and options that their prices call for.

With large clusters and tight loads, an ascent would have to move all multipliers of a region in step with its prices.
It stops far below the LP, and its averages can look decided when they are not. The priced tree calls this after it.
"""

from functools import partial

import numpy as np

from polyopt._runtime.threads import one_blas_thread
from polyopt.core.location import Location
from polyopt.engine.choice import CLOSED, FREE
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
        before, gap = steering.work, self._gap(bound)
        with one_blas_thread():
            best = self._by_rounds(found, bound)
        pays = best.value - bound.value > max(_USEFUL_GAIN * gap, _USEFUL_RISE * min(rise, gap))
        pause = self._pauses[kind]
        self._pauses[kind] = pause / 4 if pays else min(2 * pause + 0.05, _LONGEST_PAUSE) * (1 + 3 * (best is bound))
        self._resumes[kind] = steering.work + (not pays) * min(self._pauses[kind], _LONGEST_PAUSE) * (
            steering.work - before
        )
        return best

    def _gap(self, bound: Bound) -> float:
        return min(self._state.cutoff, self._steering.target(bound.value)) - bound.value

    def _by_rounds(self, found: Findings, bound: Bound) -> Bound:
        location, state, steering, n = self._location, self._state, self._steering, self._location.n_clients
        uses, dual, latest, best = location.constraints.uses, found.dual.copy(), bound, bound
        by_use = (uses / np.maximum(uses.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0) * steering.scales.sum()
        is_used, highest = dual.share > 0.01, dual.multipliers[:n].copy()
        self._leeway *= 0.7
        for _ in range(_ROUNDS):
            gap, domain = self._gap(best), found.domain.copy()
            hopes = np.where(is_used | (domain.status != FREE), np.inf, latest.if_open)
            is_used[np.argsort(hopes)[: _MORE_SITES + int(0.5 * dual.share.sum())]] = True
            domain.status[~is_used & (domain.status == FREE)] = CLOSED
            # What an earlier round has listed stays so.
            highest = np.maximum(highest, dual.multipliers[:n])
            margin = highest - dual.multipliers[:n] + MARGIN * steering.scales + self._leeway * by_use
            options = Bound(location, found.blocks, domain, dual, margin, 0).short
            program = NodeProgram(location, options, domain, 20 * (best.value + gap))
            step_work, steering.work = program.step_work, steering.work + 50 * len(options.cost) + 300_000
            if _USUAL_STEPS * step_work > min(_MOST_WORK, 2 * steering.work):
                break
            (flow, _), estimate = program.estimate(dual, margin, partial(self._is_enough, best.value, gap))
            latest, steering.work = (
                steering.derive(Findings(found.domain, dual, found.blocks)),
                steering.work + estimate.steps * step_work,
            )
            if is_capped := np.bincount(options.client, flow, n).min() < 0.9:
                self._leeway = max(3 * self._leeway, 0.25)
            if latest.value > best.value:
                best, found.dual, found.short, found.flow, found.is_sharp = latest, dual.copy(), options, flow, True
            is_reached = not is_capped and estimate.bound - best.value < 2 * _ACCURACY * gap
            if is_reached or best.value >= state.cutoff or state.clock.expired:
                break
        return best

    def _is_enough(self, known: float, gap: float, low: float, high: float) -> bool:
        is_decided = low > self._state.cutoff + 0.1 * gap or high < known - 0.1 * gap
        return high - low < _ACCURACY * gap or is_decided or self._state.clock.expired
