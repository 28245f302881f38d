"""The LP of location with shared points, whose columns are added as their prices call for them.

It proposes shares and multipliers. `site_values` takes the sites' worth from those, so no bound rests on HiGHS.
"""

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.location import Location
from polyopt.core.shapes import ALLOWANCE
from polyopt.engine.choice import CLOSED, OPEN
from polyopt.formulations.highs import SMALLEST_ENTRY, Program, Solution, Solver
from polyopt.proofs import SharedMultipliers

_FIRST_SITES = 3  # per client


class SharedProgram:
    """Its rows serve each client, bound the loads from above and below, hold the general rows, and count the sites.

    Its columns are the sites, a dear slack for each row that could fail, and then the pairs, each below its site.
    """

    def __init__(self, location: Location, costs: Array, clock: Clock, typical_cost: float) -> None:
        rules, (m, n) = location.constraints, (location.n_sites, location.n_clients)
        self._location, self.costs = location, costs
        self._units = np.array([each.max() or 1.0 for each in rules.uses])[:, None]
        total = (rules.uses / self._units).sum(axis=1, keepdims=True)
        lower = np.minimum(rules.lower / self._units * (1 + ALLOWANCE), 2 * total + 1)
        upper = np.minimum(rules.upper / self._units * (1 - ALLOWANCE), 2 * total + 1)
        self._has_upper, self._first_row = upper <= total, n + 2 * lower.size
        column, row, factor = rules.unit_terms
        by_site = [sparse.diags_array(each) for each in (*-upper, *lower)]
        general = sparse.coo_array((factor / rules.usual_terms[row], (row, column)), shape=(rules.n_rows, m))
        on_sites = sparse.vstack([sparse.coo_array((n, m)), *by_site, general, np.ones((1, m))])
        soft = np.concatenate(
            [np.arange(n), n + lower.size + np.flatnonzero(lower), self._first_row + np.arange(rules.n_rows)]
        )
        slacks = sparse.coo_array(
            (np.where(soft < n, 1.0, -1.0), (soft, np.arange(len(soft)))), (on_sites.shape[0], len(soft))
        )
        self._first_pair, self.n_rows = m + len(soft), on_sites.shape[0]
        self._penalty, zeros = 10 * typical_cost, np.zeros(self._first_pair)
        least = np.concatenate([np.ones(n), np.full(2 * lower.size + rules.n_rows, -np.inf), location.counts[:1]])
        most = np.concatenate(
            [np.ones(n), np.zeros(2 * lower.size), rules.row_limits / rules.usual_terms, location.counts[1:]]
        )
        by_column = np.append(location.opening, np.full(len(soft), self._penalty))
        program = Program(
            by_column,
            zeros,
            zeros + np.inf,
            zeros > 0,
            _cleaned(sparse.hstack([on_sites, slacks])).tocsr(),
            least,
            most,
        )
        self._solver = Solver(program, clock, typical_cost, presolve="off", primal_feasibility_tolerance=1e-10)
        self._pairs, self._is_in = np.empty(0, np.int64), ~(self.costs < np.inf)
        self._dearest = 1e9 * typical_cost

    def add_nearest(self, sites: Array) -> None:
        """Each client's cheapest few among these sites."""
        n = self.costs.shape[1]
        self.add((sites[np.argsort(self.costs[sites], axis=0)[:_FIRST_SITES]] * n + np.arange(n)).ravel())

    def add(self, pairs: Array, most: int | None = None) -> int:
        """The first of these pairs that are new, each as site · n + client. Returns their number."""
        rules, pairs = self._location.constraints, np.unique(pairs[~self._is_in.flat[pairs]][:most])
        (site, client), (m, n), count = np.divmod(pairs, rules.n_clients), self.costs.shape, len(pairs)
        if not count:
            return 0
        each, (column, row, factor) = np.arange(count), rules.pair_terms.at(pairs)
        parts = [(np.ones(count), client, each), (factor / rules.usual_terms[row], self._first_row + row, column)]
        for place, uses in enumerate(np.vstack([rules.uses / self._units, -rules.uses / self._units])):
            parts.append((uses[client], n + place * m + site, each))
        values, rows, columns = map(np.concatenate, zip(*parts))
        matrix = _cleaned(sparse.coo_array((values, (rows, columns)), shape=(self.n_rows, count))).tocsc()
        self._solver.add_columns(
            np.minimum(self.costs.flat[pairs], self._dearest), np.zeros(count), np.full(count, np.inf), matrix
        )
        ends = np.column_stack([site, self._first_pair + len(self._pairs) + each]).ravel()
        links = sparse.csr_array((np.tile([-1.0, 1.0], count), ends, 2 * np.arange(count + 1)))
        self._solver.add_rows(links, np.full(count, -np.inf), np.zeros(count))
        self._pairs, self._is_in.flat[pairs] = np.append(self._pairs, pairs), True
        return count

    def solve(self, status: Array) -> Solution:
        self._solver.set_bounds(np.arange(len(status)), 1.0 * (status == OPEN), 1.0 * (status != CLOSED))
        return self._solver.solve()

    def needs_slack(self, solution: Solution) -> bool:
        return bool(solution.values[len(self.costs) : self._first_pair].max() > 1e-11)

    def raise_penalty(self) -> bool:
        """False once it cannot rise any more."""
        if self._penalty >= 10 * self._dearest:
            return False
        self._penalty *= 100
        slacks = np.arange(len(self.costs), self._first_pair)
        self._solver.set_costs(slacks, np.full(len(slacks), self._penalty))
        return True

    def shares(self, solution: Solution) -> Array:
        """By site and client."""
        shares, values = np.zeros(self.costs.shape), solution.values[self._first_pair :]
        shares.flat[self._pairs[: len(values)]] = np.where(values > 1e-12, values, 0.0)
        return shares / np.maximum(shares.sum(axis=0), 1e-300)

    def multipliers(self, solution: Solution) -> SharedMultipliers:
        rules, (m, n), duals = self._location.constraints, self.costs.shape, solution.row_duals
        above, below = np.maximum(-duals[n : self._first_row], 0.0).reshape(2, -1, m)
        by_row = np.maximum(-duals[self._first_row :][: rules.n_rows], 0.0) / rules.usual_terms
        return SharedMultipliers(duals[:n].copy(), (above * self._has_upper - below) / self._units, by_row)


def _cleaned(matrix: sparse.sparray) -> sparse.coo_array:
    matrix = sparse.coo_array(matrix)
    matrix.data[np.abs(matrix.data) < SMALLEST_ENTRY] = 0.0
    matrix.eliminate_zeros()
    return matrix
