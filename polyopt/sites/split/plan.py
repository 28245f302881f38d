"""The plan for shared points, which `tree` solves."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.shares import labels_of, shared_cost, shared_violations
from polyopt.engine.strategy import run
from polyopt.errors import InfeasibleError, TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.sites.plan import CandidatePlan
from polyopt.sites.split.tree import SharedTree, Shares
from polyopt.sites.sums.plan import SumPlan

_MOST_PAIRS = 50_000_000  # each step of pricing holds a few numbers for every one


class SplitPlan(CandidatePlan):
    @cached_property
    def _location(self) -> Location:
        if (pairs := self.problem.n_points * self.problem.n_sites) > _MOST_PAIRS:
            raise TooLargeError(
                f"split takes {_MOST_PAIRS:,} pairs of a point and a candidate, not {pairs:,}. Use fewer candidates."
            )
        return Location.of(replace(self.siting, own=False), self.problem.shapes)

    def _has_whole_costs(self, siting: object) -> bool:
        return False

    @cached_property
    def _tree(self) -> SharedTree:
        return SharedTree(self.problem, self._location, self.state, self._seeds(), self.nearness)

    def prove(self) -> None:
        if self.state.answer is None:
            self.state.cost = self._location.ceiling
        if self._tree.has_slow_nodes:
            run(self.state, "whole points", "good sites for them suit shared ones too", self._start_from_whole_points)
        run(self.state, "tree", "an LP shares the points", self._tree.run)
        self.state.note = "The bound has reached the limit of floating-point accuracy on this input."

    def _start_from_whole_points(self) -> None:
        with suppress(InfeasibleError):
            whole = SumPlan(self.problem.without("split"), self.state.fresh(0.2, 0.01), self.rng)
            whole.prove()
            if whole.state.answer is not None:
                self.offer(*whole.answer()[::2])
                self._descend(whole.state.answer.sites)

    def search_locally(self) -> None:
        self._tree.round_root()
        if self.state.answer is None:
            self.search_from(self._seeds())

    def _seeds(self) -> Array:
        return self._seeds_under_rules()

    def _descend(self, sites: Array) -> None:
        self._tree.share_among(sites)

    def offer(self, labels: Array, sites: Array | None) -> None:
        assert sites is not None
        self._tree.keep(Shares(sites, 1.0 * (labels[:, None] == np.arange(len(sites)))))

    def answer(self) -> tuple[Array, Array | None, Array | None]:
        sites, shares = self.state.answer
        return labels_of(shares), self.problem.coordinates_of(sites), sites

    def memberships(self, sites: Array | None) -> Array | None:
        return self.state.answer.shares

    def judged(self, labels: Array, sites: Array | None, values: Array | None) -> tuple[float, list[str]]:
        opened, shares = self.state.answer
        return shared_cost(self.problem, shares, opened), shared_violations(self.problem, shares, opened)

    def formulation(self) -> Formulation:
        whole = super().formulation()
        variables = (replace(each, integer=each.name == "open") for each in whole.variables)
        return replace(
            whole, variables=tuple(variables), rows=tuple(each for each in whole.rows if each.name != "serves_itself")
        )

    def why_infeasible(self) -> str:
        return "No sites can hold the loads under the rules, even with the points shared. Loosen a bound, or add sites."
