"""A node of the priced tree as a linear program, for HiGHS. It only proposes: prices as an LP, and answers as a MIP.

    served    Σ_j x_ij = 1                      linked    x_ij ≤ y_j, with equality for a site's own client
    loads     lower_j y_j ≤ Σ_i a_i x_ij ≤ upper_j y_j        rivals    x_aj + x_bj ≤ y_j
and the counts of open sites, and the rows.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.assignment.interior import Estimate
from polyopt.core.location import Location, Options, Solution
from polyopt.engine.choice import CLOSED, FREE, OPEN
from polyopt.errors import SolverError
from polyopt.formulations.highs import SMALLEST_ENTRY, Program, Solver
from polyopt.sites.priced.ascent import Dual
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.linked import Pairs, estimate_location


class NodeProgram:
    """The columns are the sites, the options and the variables. No cost counts for more than `ceiling`."""

    def __init__(self, location: Location, options: Options, domain: Domain, ceiling: float) -> None:
        self._location, self._options, self._domain, self._ceiling = location, options, domain, ceiling
        self._entries: list[tuple[Array, Array, Array]] = []
        self._sides: list[Array] = []
        self._spans: dict[str, slice] = {}
        constraints, m, site, client = (
            location.constraints,
            location.n_sites,
            options.site,
            options.client.astype(np.int64),
        )
        self._site, column, self._height = site, m + np.arange(len(site)), 0
        self._add("served", np.ones(location.n_clients), 1.0, (client, column, 1.0))
        loose = np.flatnonzero(domain.status[site] != OPEN)
        each, is_own = np.arange(len(loose)), (client == constraints.own[site])[loose]
        self._add("linked", np.where(is_own, 0.0, -np.inf), 0.0, (each, column[loose], 1.0), (each, site[loose], -1.0))
        self._first_border = len(self._entries)
        self._units = constraints.uses.mean(axis=1) + (constraints.uses.sum(axis=1) == 0)
        for resource, uses in enumerate(constraints.uses / self._units[:, None]):
            for name, sign, bounds in (("upper", 1, constraints.limits.upper), ("lower", -1, constraints.limits.lower)):
                bound = bounds[resource] / self._units[resource]
                binds = (bound < uses.sum() if sign > 0 else bound > 0) & (domain.status != CLOSED)
                by_pair, by_site = binds[site], np.flatnonzero(binds)
                terms = (
                    (site[by_pair], column[by_pair], sign * uses[client[by_pair]]),
                    (by_site, by_site, -sign * bound[binds]),
                )
                self._add(f"{name} {resource}", np.full(m, -np.inf), 0.0, *terms)
        self._add_rivals(site, client)
        regions = [(np.arange(m), *location.counts), *((each.sites, each.fewest, each.most) for each in domain.regions)]
        members, fewest, most = zip(*regions)
        counted = np.repeat(np.arange(len(regions)), list(map(len, members))), np.concatenate(members), 1.0
        self._add("counts", np.array(fewest, np.float64), np.array(most), counted)
        kinds = (constraints.unit_terms, 0), (options.terms, m), (constraints.variable_terms, m + len(site))
        self._row_units = np.full(constraints.n_rows, 1e-300)
        for (_, row, factor), _ in kinds:
            np.maximum.at(self._row_units, row, np.abs(factor))
        self._row_units[self._row_units == 1e-300] = 1.0
        rows = [(terms.row, first + terms.column, terms.factor / self._row_units[terms.row]) for terms, first in kinds]
        self._add(
            "rows",
            np.full(constraints.n_rows, -np.inf),
            np.clip(constraints.row_limits / self._row_units, -1e15, 1e15),
            *rows,
        )

    def _add(self, name: str, lower: Array, upper: Array | float, *entries: tuple[Array, Array, Array | float]) -> None:
        self._entries += [
            (self._height + row, column, np.broadcast_to(factor, len(row))) for row, column, factor in entries
        ]
        self._sides.append(np.array([lower, np.broadcast_to(upper, len(lower))]))
        self._spans[name], self._height = slice(self._height, self._height + len(lower)), self._height + len(lower)

    def _add_rivals(self, site: Array, client: Array) -> None:
        constraints, n, m = self._location.constraints, self._location.n_clients, self._location.n_sites
        limits, keys = constraints.limits, np.append(site * n + client, 2**62)
        counts = np.diff(limits.rival_start)[client] * (site < constraints.n_real)
        first = np.repeat(np.arange(len(site)), counts)
        link = np.arange(len(first)) + np.repeat(limits.rival_start[client] - (np.cumsum(counts) - counts), counts)
        second = np.searchsorted(keys, wanted := site[first] * n + limits.rival[link])
        both = (keys[second] == wanted) & (first < second)
        first, second, each = first[both], second[both], np.arange(both.sum())
        self._rivalries = np.column_stack([site[first], limits.rival_pair[link[both]]])
        terms = (each, m + first, 1.0), (each, m + second, 1.0), (each, site[first], -1.0)
        self._add("rivals", np.full(len(each), -np.inf), 0.0, *terms)

    def program(self, integer: bool) -> Program:
        location, domain, count = self._location, self._domain, len(self._site)
        variables, (row, column, factor) = location.constraints.variables, map(np.concatenate, zip(*self._entries))
        kept, width = np.abs(factor) >= SMALLEST_ENTRY, location.n_sites + count + len(domain.low)
        least, most = np.concatenate(self._sides, axis=1)
        return Program(
            np.concatenate(
                [np.minimum(np.append(location.opening, self._options.cost), self._ceiling), variables.cost]
            ),
            np.concatenate([domain.status == OPEN, np.zeros(count), domain.low]),
            np.concatenate([domain.status != CLOSED, np.ones(count), domain.high]),
            np.append(np.ones(location.n_sites + count, np.bool_), variables.integer) & integer,
            sparse.csr_array((factor[kept], (row[kept], column[kept])), shape=(self._height, width)),
            least,
            most,
            location.constant,
        )

    def relax(self, dual: Dual, typical_cost: float, clock: Clock) -> tuple[Array, Array] | None:
        """Put the LP's solution into `dual`. Returns the options' values and the rivals' prices; None if it fails.

        Clients and rows may be missed at a high price, so that an infeasible node gets large multipliers.
        """
        program, n, spans = self.program(False), self._location.n_clients, self._spans
        rows = np.concatenate([np.arange(n), np.arange(n), np.arange(self._height)[spans["rows"]]])
        misses = sparse.csc_array(
            (np.where(np.arange(len(rows)) < n, 1.0, -1.0), rows, np.arange(len(rows) + 1)),
            shape=(self._height, len(rows)),
        )
        try:
            solver = Solver(program, clock, typical_cost)
            solver.add_columns(
                np.full(len(rows), self._ceiling), np.zeros(len(rows)), np.full(len(rows), np.inf), misses
            )
            solution = solver.solve()
        except SolverError:
            return None
        if solution.outcome != "optimal":
            return None
        return self._read(solution.values[: len(program.cost)], solution.row_duals, dual)

    @property
    def step_work(self) -> float:
        """Of one interior step, in the unit of the ascents' work: the pass, the clients' products, and the factors."""
        constraints = self._location.constraints
        rows = np.concatenate([row for row, _, _ in self._entries[self._first_border :]])
        side = np.count_nonzero(np.bincount(rows)) + np.count_nonzero(self._domain.status == FREE)
        widths = np.bincount(self._options.client) * (1 + 2 * len(constraints.uses))
        entries = len(rows) + 8 * len(self._site)
        return entries + np.square(np.minimum(widths, side)).sum() / 20 + side**2 + side**3 / 300 + 20_000

    def estimate(
        self, dual: Dual, margin: Array, is_enough: Callable[[float, float], bool], copies: int
    ) -> tuple[tuple[Array, Array], Estimate]:
        """The same by interior points, with no client's multiplier more than its `margin` above the present one.

        A free site may open in so many `copies`.
        """
        program, n, first = self.program(False), self._location.n_clients, self._spans["linked"].stop
        program.upper[np.flatnonzero(self._domain.status == FREE)] = copies
        is_linked = self._domain.status[self._site] != OPEN
        pairs = Pairs(self._location.n_sites, self._options.client, np.where(is_linked, self._site, -1))
        guess, spans = np.zeros(self._height), self._spans
        guess[:n], guess[spans["rows"]] = dual.multipliers[:n], -dual.multipliers[n:] * self._row_units
        for resource, unit in enumerate(self._units):
            for name, sign in (("upper", 1), ("lower", -1)):
                guess[spans[f"{name} {resource}"]] = -np.maximum(sign * dual.prices[resource], 0.0) * unit
        found = estimate_location(program, pairs, first, guess, margin, self._ceiling, is_enough)
        return self._read(found.values, found.multipliers, dual), found

    def _read(self, values: Array, row_duals: Array, dual: Dual) -> tuple[Array, Array]:
        prices, m, n, spans = np.maximum(-row_duals, 0.0), self._location.n_sites, self._location.n_clients, self._spans
        dual.multipliers[:] = np.append(row_duals[:n], prices[spans["rows"]] / self._row_units)
        for resource, unit in enumerate(self._units):
            dual.prices[resource] = (prices[spans[f"upper {resource}"]] - prices[spans[f"lower {resource}"]]) / unit
        dual.share[:], dual.values[:] = values[:m], values[m + len(self._site) :]
        rivalries = np.column_stack([self._rivalries, prices[spans["rivals"]]])
        return values[m : m + len(self._site)], rivalries[rivalries[:, 2] > 0]

    def propose(
        self, typical_cost: float, cutoff: float, nodes: int, clock: Clock
    ) -> tuple[Solution | None, int, bool]:
        """The MIP solver's best answer below `cutoff` within so many nodes, unchecked.

        Also its simplex iterations, and whether it stopped early.
        """
        try:
            solver = Solver(
                self.program(True), clock, typical_cost, mip_max_nodes=nodes, mip_feasibility_tolerance=1e-9
            )
            solver.set_options(objective_bound=cutoff / solver.unit, mip_rel_gap=1e-7)
            solution = solver.solve_interruptibly()
        except SolverError:
            return None, 0, False
        found = self.solution_of(solution.values) if solution.found else None
        return found, 0 if clock.expired else solver.iterations, solution.outcome == "stopped"

    def solution_of(self, values: Array) -> Solution:
        m, count, site_of = self._location.n_sites, len(self._site), np.zeros(self._location.n_clients, np.int64)
        taken = values[m : m + count] > 0.5
        site_of[self._options.client[taken]] = self._site[taken]
        return Solution(np.flatnonzero(values[:m] > 0.5), site_of, values[m + count :])
