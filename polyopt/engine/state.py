"""The state of an anytime search: the best answer so far and the best bound.

Each plan holds one `SearchState`. Its methods write to it, and the public calls read it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from polyopt._runtime.clock import Clock
from polyopt.errors import SolverError
from polyopt.result import DEFAULT_GAP, relative_gap

# Bounds give up a little for rounding, so only integer costs can close further than this.
SMALLEST_GAP = 1e-9
LEAST_GAIN = 1e-13  # smaller relative gains are rounding error


@dataclass
class SearchState:
    """Searches offer answers and bounds here, and read what a bound must reach to end the search.

    Until there is an answer, `cost` is a value above that of every feasible one: a bound that reaches
    it proves infeasibility. Costs and bounds here are `lift` above the true ones, so that none is negative.
    """

    clock: Clock
    gap: float = DEFAULT_GAP
    whole_costs: bool = False
    cost: float = math.inf
    answer: Any = None
    bound: float = 0.0
    certificate: Any = None
    note: str = ""
    nodes: int = 0
    lift: float = 0.0
    history: list[tuple[float, float, float]] = field(default_factory=list, init=False)  # a copy starts its own

    def offer(self, cost: float, answer: Any) -> bool:
        """Keep a feasible answer if it is the best so far by more than rounding error."""
        improved = answer is not None and cost < self.cost * (1 - LEAST_GAIN)
        if improved:
            _require_below(self.bound, cost)
            self.cost, self.answer = float(cost), answer
            self._record()
        return improved

    def raise_bound(self, bound: float, certificate: Any) -> None:
        """Keep a bound on all solutions. A method that looks only for better ones caps its bound at `cost`."""
        if self.answer is not None:
            _require_below(bound, self.cost)
        bound = min(self.rounded_up(bound), self.cost)
        if bound > self.bound:
            self.bound, self.certificate = float(bound), certificate
            self._record()

    def fresh(self, share: float = 1.0, gap: float = 0.0) -> "SearchState":
        """The state of a subproblem's search, with a share of the time that is left, and at least this gap."""
        clock = self.clock if share == 1 else self.clock.within(share * self.clock.remaining)
        return SearchState(clock, max(self.gap, gap), self.whole_costs)

    def take_over(self, copy: "SearchState") -> None:
        """Adopt what another worker has found with a copy of this state."""
        self.cost, self.answer, self.note = copy.cost, copy.answer, copy.note
        self.bound, self.certificate = copy.bound, copy.certificate
        self._record()

    def _record(self) -> None:
        """Of the changes within each further 2% of the time, keep the last."""
        if self.answer is not None:
            if len(self.history) > 1 and self.history[-1][0] < 1.02 * self.history[-2][0]:
                self.history.pop()
            self.history.append((self.clock.elapsed, self.cost - self.lift, self.bound - self.lift))

    def rounded_up(self, bound: float) -> float:
        return math.ceil(bound) if self.whole_costs and math.isfinite(bound) else bound

    def describe(self) -> str:
        if self.answer is None:
            return "Looking for a first answer"
        cost, bound = self.cost - self.lift, self.bound - self.lift
        return f"cost {cost:.8g}   bound {bound:.8g}   gap {100 * relative_gap(cost, bound):.3g}%"

    @property
    def tolerance(self) -> float:
        return max(self.gap, SMALLEST_GAP)

    @property
    def cutoff(self) -> float:
        """Solutions bounded by this much or more need no further look."""
        gap = self.tolerance if self.answer is not None else SMALLEST_GAP
        if self.lift and 0 < self.cost < math.inf:
            gap = max(gap * min(abs(self.cost - self.lift) / self.cost, 1.0), SMALLEST_GAP)
        if not self.whole_costs or self.cost * SMALLEST_GAP > 1:
            return self.cost * (1 - 0.999 * gap)
        slack = math.floor(self.cost * 0.999 * gap) if gap > DEFAULT_GAP else 0
        return math.nextafter(self.cost - slack - 1, math.inf)

    @property
    def closed(self) -> bool:
        return self.bound >= self.cutoff

    @property
    def finished(self) -> bool:
        return self.closed or self.clock.expired


def _require_below(bound: float, cost: float) -> None:
    if not bound <= cost * (1 + SMALLEST_GAP):
        raise SolverError(
            f"A lower bound, {bound}, is above the cost of a known answer, {cost}. "
            "This is a bug in polyopt; please report it."
        )
