"""k-center with charges: the radius is cut into intervals, and the priced tree bounds the charges below each cut.

The charges can only rise as the radius falls, so an interval costs at least its smallest radius plus the bound at its
upper end. The interval with the least such sum is halved, until it holds one radius. `RadiusPlan` calls it.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location, ceiling_of
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.problem import Problem
from polyopt.proofs import RadiusSteps
from polyopt.sites.branching import Nearness
from polyopt.sites.priced.plan import PricedSolver
from polyopt.sites.radius.priced import steep_costs
from polyopt.sites.sums.search import Sites

_FIRST_NODES = 3


@dataclass
class _Step:
    """The solutions whose radius is at least `radius` and below `threshold`. `nodes` were spent on `bound`."""

    radius: float
    threshold: float
    bound: float = 0.0
    proof: Any = None
    nodes: int = 0
    is_settled: bool = False


@dataclass
class RadiusStepper:
    problem: Problem
    siting: Siting
    state: SearchState
    rng: np.random.Generator
    nearness: Nearness | None

    def descend(self, sites: Array) -> None:
        """Offer answers in which a high power of the costs stands in for their maximum."""
        weight, paid = self.problem.shapes.weight, self.siting.nearest(sites)[1]
        reach = float(paid.max(where=paid < np.inf, initial=0.0)) or 1.0
        steep = self.siting.with_costs(partial(_steep_costs, reach))
        trial = SearchState(self.state.clock)
        solver = PricedSolver(
            Location.of(steep.tabulated() if weight else self.siting, self.problem.shapes), trial, self.rng
        )
        solver.search(sites)
        self._offer(trial.answer)

    def prove(self, sites: Array) -> None:
        state, weight = self.state, self.problem.shapes.weight
        self.descend(sites)
        if state.answer is None:
            state.cost = ceiling_of(self.siting, self.problem.shapes)
        steps = [_Step(self.siting.least_cost_from(0.0), math.inf)]
        while not state.finished or (state.answer is None and not steps[-1].nodes):
            at, floors = self._weakest(steps)
            step, charges = steps[at], floors[at] - weight * steps[at].radius
            top = min(step.threshold, (state.cutoff - charges) / weight) if weight else step.radius
            cut = self.siting.least_cost_from(max((step.radius + top) / 2, math.nextafter(step.radius, math.inf)))
            cut = cut if cut < top else self.siting.least_cost_from(math.nextafter(step.radius, math.inf))
            is_single = not weight or cut >= step.threshold
            if step.is_settled and is_single:
                state.note = "Rounding error keeps the bound from rising."
                return
            if is_single or (not step.is_settled and step.nodes < _FIRST_NODES * len(steps) ** 2 // 16 + 1):
                self._bound(step, sites if state.answer is None else state.answer.sites)
            else:
                steps[at : at + 1] = _Step(step.radius, cut), replace(step, radius=cut)
            thresholds, bounds, proofs = zip(*((each.threshold, each.bound, each.proof) for each in steps))
            record = RadiusSteps(np.array(thresholds), np.array(bounds), proofs)
            state.raise_bound(min(self._weakest(steps)[1].min() * (1 - 1e-14), state.cost), record)

    def _weakest(self, steps: list[_Step]) -> tuple[int, Array]:
        charges = np.maximum.accumulate([step.bound for step in steps[::-1]])[::-1]
        floors = self.problem.shapes.weight * np.array([step.radius for step in steps]) + charges
        return int(floors.argmin()), floors

    def _bound(self, step: _Step, sites: Array) -> None:
        """With four times the nodes that the step last had."""
        state, shapes, step.nodes = self.state, self.problem.shapes, 4 * step.nodes or _FIRST_NODES
        hopeless = state.cost - shapes.weight * step.radius
        trial = SearchState(state.clock, 0.0, cost=hopeless)
        solver = PricedSolver(Location.of(self.siting.within(step.threshold), shapes), trial, self.rng, self.nearness)
        step.is_settled = solver.decide(sites, None, step.nodes, until_answer=False) and not state.clock.expired
        state.nodes += trial.nodes
        if trial.bound > step.bound:
            step.bound, step.proof = trial.bound, trial.certificate
        if trial.answer is not None:
            self._offer(trial.answer)
            self.descend(trial.answer.sites)

    def _offer(self, answer: Sites | None) -> None:
        if answer is not None and answer.labels is not None:
            cost = self.problem.total_cost(answer.labels, answer.sites, answer.values)
            self.state.offer(max(cost + self.state.lift, 0.0), answer)


def _steep_costs(reach: float, costs: Array) -> Array:
    return reach / 8 * steep_costs(reach, costs)
