"""Intervals for OPT(k), tightened only where they keep the elbow undecided.

`choose_k` calls it. Each k has its own plan, which is asked for just the gap that would decide.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt._runtime.workers import spread, worker_count
from polyopt.api.solve import why_infeasible
from polyopt.engine.plan import Plan
from polyopt.engine.state import SMALLEST_GAP, SearchState
from polyopt.engine.strategy import log
from polyopt.errors import InfeasibleError
from polyopt.result import DEFAULT_GAP, relative_gap

_EVERY_K = 30  # in longer ranges, only the k that matter are looked at
_SMOOTH = 0.005  # under rules, every k is solved to this gap while time lasts
TIE = 4 * SMALLEST_GAP


def elbow_of(costs: Mapping[int, float]) -> int | None:
    """The smallest k with the largest cost(k − 1) / cost(k). x / 0 is infinite, and 0 / 0 is skipped."""
    ratios = {k: ratio(costs[k - 1], costs[k]) for k in sorted(costs) if 0 < costs.get(k - 1, 0) < math.inf > costs[k]}
    return next((k for k in ratios if ratios[k] >= max(ratios.values()) * (1 - TIE)), None)


def ratio(before: float, after: float) -> float:
    return 0.0 if before == 0 else math.inf if after == 0 or before == math.inf else before / after


class Curve:
    """Arrays are indexed by k. An infeasible k has both ends at inf."""

    def __init__(self, base: Plan, k_max: int) -> None:
        self._base, self._clock, self.k_max = base, base.state.clock, k_max
        self._falls = base.problem.cost_falls_with_k
        self.plans: dict[int, Plan] = {}
        self.first_costs: dict[int, float] = {}
        self.infeasible: dict[int, str] = {}
        self._exhausted: set[int] = set()
        self._carried: dict[tuple[int, int], float] = {}  # the cost of the last answer that one k gave another

    def describe(self) -> str:
        return f"Choosing k, with {len(self.plans)} of {self.k_max} looked at"

    def ends(self) -> tuple[Array, Array]:
        """The lower and the upper ends."""
        lower, upper = np.zeros(self.k_max + 1), np.full(self.k_max + 1, np.inf)
        for k, plan in self.plans.items():
            if plan.state.answer is not None:
                lower[k], upper[k] = plan.state.bound, plan.state.cost
        lower[[0, *self.infeasible]] = np.inf
        if self._falls:
            return np.maximum.accumulate(lower[::-1])[::-1], np.minimum.accumulate(upper)
        return lower, upper

    def ratios(self) -> dict[int, tuple[float, float]]:
        """The interval of OPT(k − 1) / OPT(k), for each k where it may be defined."""
        lower, upper = (ends.tolist() for ends in self.ends())
        return {
            k: (
                ratio(lower[k - 1], upper[k]) if max(upper[k - 1 : k + 1]) < math.inf else 0.0,
                ratio(upper[k - 1], lower[k]),
            )
            for k in range(2, self.k_max + 1)
            if max(lower[k - 1], lower[k]) < math.inf and upper[k - 1] > 0
        }

    def costs(self) -> dict[int, float]:
        """The best costs of the k that were looked at."""
        upper = self.ends()[1]
        return {k: float(upper[k]) for k in sorted(self.plans) if upper[k] < math.inf}

    def possible(self) -> list[int]:
        """The k whose ratio no other's interval beats."""
        ratios = self.ratios()
        surely = max((low for low, _ in ratios.values()), default=0.0)
        return [k for k, (_, high) in ratios.items() if high >= surely * (1 - TIE)]

    def is_tie(self, ks: list[int]) -> bool:
        ratios = self.ratios()
        return all(ratios[k][0] >= ratios[k][1] * (1 - TIE) for k in ks)

    def settle(self) -> None:
        """Work until one k is left, the rest are tied with it, time is up, or no bound can rise."""
        everything = range(1, self.k_max + 1)
        if self.k_max <= _EVERY_K or not self._falls:
            first = list(everything)
        else:
            steps = np.geomspace(1, self.k_max, 4 * self.k_max.bit_length()).astype(int)
            first = sorted({*range(1, 12), *steps.tolist(), *(self.k_max + 1 - steps).tolist()})
        workers = worker_count()
        for position in range(0, len(first), workers):
            if not self._clock.expired or len(self.costs()) < 2:
                rounds = math.ceil((len(first) - position) / workers)
                self._look_at(
                    first[position : position + workers], self._clock.remaining / ((2 if self._falls else 6) * rounds)
                )
        if not self._falls:
            self._polish()
        while not self._clock.expired and len(possible := self.possible()) > 1 and not self.is_tie(possible):
            unseen = [k for k in (possible[-1] - 1, possible[-1]) if k not in self.plans]
            needs = {} if unseen else self._needs(possible)
            if unseen or not needs:
                unseen = unseen or [j for k in possible for j in (k - 1, k) if j not in self.plans][-1:]
                if not unseen:
                    return
                self._look_at(unseen[:workers], self._clock.remaining / 4)
            else:
                gaps = {k: needs[k] for k in sorted(needs)[-workers:]}
                self._tighten(gaps, self._clock.remaining / min(math.ceil(len(needs) / workers), 10))

    def _polish(self) -> None:
        """Under rules, first answers are too uneven for a curve. Each k gets a turn, and then those with wide gaps."""
        clock, turns = self._clock.within(0.95 * self._clock.remaining), dict.fromkeys(self.plans, 0)
        seconds = max(
            0.55 * clock.remaining * worker_count() / max(len(set(self.plans) - set(self.infeasible)), 3), 0.2
        )
        while not clock.expired:
            states = {k: plan.state for k, plan in self.plans.items() if k not in {*self._exhausted, *self.infeasible}}
            gaps = {
                k: 1.0 if each.answer is None else relative_gap(each.cost, each.bound) for k, each in states.items()
            }
            # A k without an answer is most likely infeasible, so it waits longer for another turn.
            keys = {k: (turns[k] > 0, turns[k] - min(gaps[k], 0.1) * 10 + (states[k].answer is None)) for k in gaps}
            if not (
                ks := sorted((k for k in gaps if gaps[k] > _SMOOTH), key=lambda k: (keys[k], -k))[: worker_count()]
            ):
                return
            for k in ks:
                turns[k] += 1
                self._carry_to(k)
            self._tighten(dict.fromkeys(ks, _SMOOTH), min(seconds * turns[ks[0]] ** 0.5, clock.remaining))
            for other in [k + step for k in ks for step in (-1, 1) if turns.get(k + step)]:
                self._carry_to(other)

    def _carry_to(self, k: int) -> None:
        """Start from the neighbours' answers that are new, and pass any gain on."""
        plan, shapes = self.plans[k], self.plans[k].problem.shapes
        if not plan.problem.criterion.has_sites or shapes.graph or not shapes.beyond_sizes or k in self.infeasible:
            return
        for source, onward in ((k - 1, k + 1), (k + 1, k - 1)):
            cost = self.plans[source].state.cost if source in self.plans else math.inf
            if cost < 0.999 * self._carried.get((source, k), math.inf) and self.plans[source].state.answer is not None:
                self._carried[source, k], before = cost, plan.state.cost
                plan.state.clock.extend(0.3)
                plan.repair(*self.plans[source].answer()[::2])
                if plan.state.cost < before and onward in self.plans and self.plans[onward].state.bound > 0:
                    self._carry_to(onward)

    def _look_at(self, ks: list[int], seconds: float) -> None:
        for k in ks:
            try:
                self.plans[k] = self._base.with_k(k)
                self.plans[k].state.clock = self._clock.within(seconds)
            except InfeasibleError as error:
                self.infeasible[k] = str(error)
        ks = [k for k in ks if k in self.plans]
        log.info("First answers for k in %s, within %.3g s", ks, seconds)
        self._work_on(ks, methodcaller("search_quickly"))
        for k in ks:
            state = self.plans[k].state
            if state.answer is not None:
                self.first_costs[k] = state.cost
            if k - 1 in self.plans and self.plans[k - 1].state.answer is not None and not state.finished:
                self.plans[k].grow_from(self.plans[k - 1])
            log.info("k = %d: %s", k, state.describe())
            self._note_if_infeasible(k)

    def _work_on(self, ks: list[int], action: Callable[[Plan], None]) -> None:
        """Workers get copies of the plans, and their findings are taken over."""
        if len(ks) == 1:
            action(self.plans[ks[0]])
            return
        copies = [self._base.with_k(k) for k in ks]
        for k, copy, rng in zip(ks, copies, self._base.rng.spawn(len(ks))):
            copy.state, copy.rng = replace(self.plans[k].state), rng
        for k, found in zip(ks, spread(partial(_findings, action), copies, self._clock)):
            self.plans[k].state.take_over(found)
        for k in ks:
            if self._clock.expired and self.plans[k].state.answer is None:  # its job was dropped
                action(self.plans[k])

    def _note_if_infeasible(self, k: int) -> None:
        if self.plans[k].state.answer is None and self.plans[k].state.closed:
            self.infeasible[k] = why_infeasible(self.plans[k])

    def _needs(self, possible: list[int]) -> dict[int, float]:
        """The gaps to which some k must be solved, so that a threshold parts the leader's ratio from the rest."""
        (lower, upper), costs = self.ends(), self.costs()
        leader = elbow_of(costs)
        rivals = [k for k in possible if k != leader and k in self.plans and k - 1 in self.plans]
        wanted = {j: math.inf for k in possible for j in (k - 1, k) if j in self.plans and j not in costs}
        if leader is not None:
            estimates = [ratio(upper[k - 1], upper[k]) for k in costs if k != leader and k - 1 in costs]
            top, second = min(ratio(costs[leader - 1], costs[leader]), 1e100), min(max([1e-9, *estimates]), 1e100)
            # OPT(1) is cheap to prove, so then the rivals get nearly all the room.
            threshold = max(second * (top / second) ** (0.98 if leader == 2 else 0.7), self.ratios()[leader][0])
            wanted |= {k: upper[k - 1] / threshold * (1 + 2 * TIE) + 1e-300 for k in rivals}
            wanted[leader - 1] = max(wanted.get(leader - 1, 0.0), min(threshold, 1e100) * upper[leader] + 1e-300)
            if top <= second * (1 + 1e-4):  # nearly tied, so only exact values can tell
                close = [k for k in possible if k in costs and ratio(upper[k - 1], upper[k]) >= top * (1 - 1e-4)]
                wanted |= {j: math.inf for k in close for j in (k - 1, k) if j in self.plans}
        return {
            k: 0.98 * (1 - level / upper[k]) if level < upper[k] else 0.0
            for k, level in wanted.items()
            if lower[k] < level * (1 - 1e-15) and k not in self._exhausted and k not in self.infeasible
        }

    def _tighten(self, gaps: dict[int, float], seconds: float) -> None:
        before = {}
        for k, gap in gaps.items():
            state = self.plans[k].state
            # In a long range, a tight bound also settles many smaller k.
            state.gap = min(gap, DEFAULT_GAP if k == 1 else 0.9 if self.k_max <= _EVERY_K else 0.04)
            state.note, before[k] = "", (state.bound, state.cost)
            state.clock.extend(max(seconds, 0.2))
            log.info("Proving k = %d to a gap of %.3g%%, since it keeps the elbow undecided", k, 100 * state.gap)
        self._work_on(list(gaps), methodcaller("prove"))
        for k in gaps:
            state = self.plans[k].state
            log.info("k = %d: %s", k, state.describe())
            self._note_if_infeasible(k)
            stuck = (state.bound, state.cost) == before[k] or not state.closed
            if state.gap <= SMALLEST_GAP and state.closed or (stuck and not state.clock.expired):
                self._exhausted.add(k)


def _findings(action: Callable[[Plan], None], plan: Plan) -> SearchState:
    action(plan)
    return plan.state
