"""A problem over candidates with all its rules compiled: the costs between sites and clients, and `Constraints`.

The priced tree solves this form, and its checker replays records on it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array, blocks
from polyopt.core.constraints import Constraints, Terms
from polyopt.core.shapes import Shapes
from polyopt.core.siting import Siting


class Solution(NamedTuple):
    """The open sites, each client's site, and the values of the rows' variables."""

    sites: Array
    site_of: Array
    values: Array


class Options(NamedTuple):
    """The pairs that are still allowed. Site j's are start[j] to start[j + 1], and `terms` has a column for each."""

    start: Array
    client: Array
    cost: Array
    terms: Terms

    @property
    def site(self) -> Array:
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    @classmethod
    def none(cls, n_sites: int) -> "Options":
        return cls(np.zeros(n_sites + 1, np.int64), np.empty(0, np.uint32), np.empty(0), Terms.of([]))

    @classmethod
    def joined(cls, parts: list["Options"]) -> "Options":
        """From those of successive blocks of sites."""
        if len(parts) == 1:
            return parts[0]
        firsts = np.cumsum([0, *(len(part.client) for part in parts)])
        terms = [part.terms._replace(column=part.terms.column + first) for part, first in zip(parts, firsts)]
        client, cost = (np.concatenate([getattr(part, name) for part in parts]) for name in ("client", "cost"))
        return cls(
            np.sum([part.start for part in parts], axis=0), client, cost, Terms(*map(np.concatenate, zip(*terms)))
        )


@dataclass(frozen=True, eq=False)
class Location:
    """`siting` holds the costs of the real sites. The site that takes the points left out charges `leaving`."""

    siting: Siting
    constraints: Constraints
    leaving: Array
    constant: float = 0.0

    @classmethod
    def of(cls, siting: Siting, shapes: Shapes) -> "Location":
        """Its costs hold the shapes' charges, and are lifted as `Problem.lift` says."""
        constraints, leaving = Constraints.of(shapes, siting.own), np.zeros(shapes.n_points)
        constants = [max(0.0, -shapes.least_charge(siting.most))]
        if (charges := shapes.charges) is not None:
            siting, leaving = siting.charged(charges), charges.left_out - charges.least_by_point
            constants += [*charges.constants, *charges.least_by_point]
        if constraints.n_clients < siting.n_clients:
            siting = siting.merged(shapes.groups)
        return cls(siting, constraints, np.bincount(shapes.groups, leaving), math.fsum(constants))

    @property
    def n_clients(self) -> int:
        return self.siting.n_clients

    @property
    def n_sites(self) -> int:
        return self.constraints.n_units

    @cached_property
    def opening(self) -> Array:
        return np.append(self.siting.opening, np.zeros(self.n_sites - self.siting.n_sites))

    @property
    def counts(self) -> tuple[int, int]:
        """The fewest and most sites that open."""
        more = self.n_sites - self.siting.n_sites
        return self.siting.fewest + more, self.siting.most + more

    def costs(self, sites: Array, clients: Array | None = None) -> Array:
        """A new array with a row per site and a column per client (all, if None)."""
        block = self.siting.costs(np.minimum(sites, self.siting.n_sites - 1), clients)
        block[sites == self.siting.n_sites] = self.leaving if clients is None else self.leaving[clients]
        return block

    def paid(self, site_of: Array) -> Array:
        """Each client's cost."""
        real = np.minimum(site_of, self.siting.n_sites - 1)
        return np.where(site_of == real, self.siting.paid(real), self.leaving)

    def cost(self, solution: Solution) -> float:
        """inf if it breaks a rule."""
        (fewest, most), (sites, site_of, values) = self.counts, solution
        if not fewest <= len(sites) <= most or not self.constraints.holds(site_of, sites, values):
            return np.inf
        cost = self.paid(site_of).sum() + self.opening[sites].sum() + self.constraints.variables.cost @ values
        return max(float(cost + self.constant), 0.0)

    @cached_property
    def ceiling(self) -> float:
        """At least twice the cost of every solution."""
        dearest = max(self.constraints.variables.extremes[1] + self.constant, 0.0)
        return self.siting.ceiling(self.siting.all_sites) + 2 * float(self.leaving.sum() + dearest)

    def options(self, is_wanted: Array | None = None) -> Iterator[Options]:
        """All allowed pairs, or those of the wanted sites, a block of sites at a time."""
        constraints, n = self.constraints, self.n_clients
        wanted, everyone = (
            np.arange(self.n_sites) if is_wanted is None else np.flatnonzero(is_wanted),
            np.empty(0, np.uint32),
        )
        for part in blocks(len(wanted), n, 1 << 20):
            sites = wanted[part]
            costs, start = self.costs(sites), np.zeros(self.n_sites + 1, np.int64)
            allowed = (costs < np.inf) & ~constraints.barred(sites)
            everyone = everyone if len(everyone) else np.tile(np.arange(n, dtype=np.uint32), len(sites))
            start[sites + 1], clients, is_whole = n, everyone[: costs.size], allowed.all()
            (column, row, factor), costs = constraints.pair_terms.in_spans(sites * n, n), costs.ravel()
            if not is_whole:
                start[sites + 1], allowed = allowed.sum(axis=1), allowed.ravel()
                clients, costs, kept = clients[allowed], costs[allowed], allowed[column]
                column, row, factor = (np.cumsum(allowed) - 1)[column[kept]], row[kept], factor[kept]
            yield Options(np.cumsum(start), clients, costs, Terms(column, row, factor))

    def part(self, clients: Array, sites: Array, solution: Solution) -> "Location":
        """The problem of serving `clients` from `sites`, while the rest of `solution` stays as it is."""
        constraints, real = self.constraints, sites[sites < self.siting.n_sites]
        table, is_inside = self.siting.costs(real, clients), np.isin(np.arange(self.n_clients), clients)
        for near, far in (constraints.apart.T, constraints.apart.T[::-1]):  # rivals that stay bar their sites
            crossing = is_inside[near] & ~is_inside[far] & np.isin(solution.site_of[far], real)
            table[np.searchsorted(real, solution.site_of[far[crossing]]), np.searchsorted(clients, near[crossing])] = (
                np.inf
            )
        others = len(np.setdiff1d(solution.sites, sites, assume_unique=True))
        counts = max(self.siting.fewest - others, 0), min(self.siting.most - others, len(real))
        return replace(
            self,
            siting=Siting.from_table(table, self.siting.opening[real], *counts),
            constraints=constraints.part(clients, sites, solution.site_of, solution.sites, solution.values),
            leaving=self.leaving[clients],
        )


def ceiling_of(siting: Siting, shapes: Shapes) -> float:
    """At least twice the lifted cost of every solution, be it a sum or a radius."""
    moves = 0.0 if shapes.named is None else 2 * shapes.weight * float(shapes.named.cost.sum())
    return moves + (Location.of(siting, shapes).ceiling if shapes.is_charged else siting.ceiling(siting.all_sites))
