"""What is still undecided at a node of the priced tree, and what follows from that without any costs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Constraints, Limits
from polyopt.core.location import Location, Options
from polyopt.engine.choice import CLOSED, FREE, OPEN, Choice, restrictions
from polyopt.proofs import AssignmentDecision, RegionDecision, SiteDecision, VariableDecision


@dataclass
class Domain:
    """Each site's `status`, each client's `forced` site or −1, the variables' bounds, and the regions' counts."""

    status: Array
    forced: Array
    low: Array
    high: Array
    regions: list[RegionDecision] = field(default_factory=list)

    @classmethod
    def whole(cls, location: Location) -> "Domain":
        status, variables = np.full(location.n_sites, FREE, np.int8), location.constraints.variables
        status[location.constraints.fixed] = OPEN
        return cls(status, np.full(location.n_clients, -1), variables.lower.copy(), variables.upper.copy())

    def copy(self) -> "Domain":
        return Domain(self.status.copy(), self.forced.copy(), self.low.copy(), self.high.copy(), list(self.regions))

    def only(self, is_kept: Array) -> "Domain":
        """With the other free sites closed."""
        return replace(self, status=np.where(~is_kept & (self.status == FREE), CLOSED, self.status).astype(np.int8))

    @property
    def undecided(self) -> float:
        """It falls whenever a site or a variable is narrowed."""
        return np.count_nonzero(self.status == FREE) + float((self.high - self.low).sum())

    def choice(self, location: Location) -> Choice:
        return restrictions(self.status, self.regions, *location.counts)

    def decide(self, decision: Any, options: Options, kept: Array) -> None:
        """Take one side of a branch on something that is undecided."""
        if isinstance(decision, SiteDecision):
            self.status[decision.site] = OPEN if decision.is_open else CLOSED
        elif isinstance(decision, RegionDecision):
            self.regions.append(decision)
        elif isinstance(decision, VariableDecision):
            (self.low if decision.is_above else self.high)[decision.variable] = decision.value + decision.is_above
        elif isinstance(decision, AssignmentDecision) and decision.is_served:
            self.forced[decision.client], self.status[decision.site] = decision.site, OPEN
        elif isinstance(decision, AssignmentDecision):
            span = slice(*options.start[decision.site : decision.site + 2])
            kept[span] &= options.client[span] != decision.client

    def propagate(self, constraints: Constraints, options: Options, kept: Array) -> bool:
        """Draw all conclusions, here and in `kept`. False if no solution is left."""
        while _propagate(options, constraints.limits, kept, self.status, self.forced):
            if not constraints.n_rows:
                return True
            if (changed := self._tighten_by_rows(constraints, options, kept)) is None or not changed:
                return changed is not None
        return False

    def _tighten_by_rows(self, constraints: Constraints, options: Options, kept: Array) -> bool | None:
        """Whether any column was narrowed, since its other end alone would break a row. None if a row is broken."""
        sites, pairs, variables = constraints.unit_terms, options.terms, constraints.variable_terms
        is_forced = self.forced[options.client[pairs.column]] >= 0
        columns = [
            (sites, 1.0 * (self.status == OPEN)[sites.column], 1.0 * (self.status != CLOSED)[sites.column]),
            (pairs, 1.0 * (kept[pairs.column] & is_forced), 1.0 * kept[pairs.column]),
            (variables, self.low[variables.column], self.high[variables.column]),
        ]
        slack = constraints.row_limits + 1e-13 * np.abs(constraints.row_limits)
        for terms, low, high in columns:
            least = terms.factor * np.where(terms.factor > 0, low, high)
            slack = slack - np.bincount(terms.row, least - 1e-12 * np.abs(least), constraints.n_rows)
        if (slack < 0).any():
            return None
        at_site, at_pair, at_variable = (
            np.abs(terms.factor) * (high - low) > slack[terms.row] for terms, low, high in columns
        )
        at_pair &= pairs.factor > 0
        at_variable &= constraints.variables.integer[variables.column]
        # Where two rows disagree, either end will do: the other row is then broken in the next round.
        self.status[sites.column[at_site]] = np.where(sites.factor[at_site] > 0, CLOSED, OPEN)
        kept[pairs.column[at_pair]] = False
        (column, row, factor), (_, low, high) = (array[at_variable] for array in variables), columns[2]
        reach = np.floor(slack[row] / np.abs(factor))
        np.minimum.at(self.high, column[factor > 0], (low[at_variable] + reach)[factor > 0])
        np.maximum.at(self.low, column[factor < 0], (high[at_variable] - reach)[factor < 0])
        return None if (self.low > self.high).any() else bool(at_site.any() or at_pair.any() or at_variable.any())


@kernel
def _propagate(options: Options, limits: Limits, kept: Array, status: Array, forced: Array) -> bool:
    """A client with one option takes it, which opens its site and drops the options there that no longer fit."""
    start, client = options.start, options.client
    uses, _, upper, own, rival_start, rival, _, n_real = limits
    held, counts, last = np.empty(upper.shape), np.empty(len(forced), np.int64), np.empty(len(forced), np.int64)
    changed = True
    while changed:
        changed, held[:], counts[:] = False, 0.0, 0
        for site in range(len(status)):
            if status[site] == OPEN and own[site] >= 0 and forced[own[site]] < 0:
                forced[own[site]] = site
        for placed, site in enumerate(forced):
            for resource in range(len(uses) if site >= 0 else 0):
                held[resource, site] += uses[resource, placed]
        for site in range(len(status)):
            lacks_own, is_open = own[site] >= 0, status[site] == OPEN
            for entry in range(start[site], start[site + 1]):
                who = np.int64(client[entry])
                fits = kept[entry] and status[site] != CLOSED and (forced[who] < 0 or forced[who] == site)
                if fits and is_open:
                    for resource in range(len(uses)):
                        fits &= held[resource, site] + uses[resource, who] * (forced[who] < 0) <= upper[resource, site]
                    for link in range(rival_start[who], rival_start[who + 1] if site < n_real else 0):
                        fits &= forced[rival[link]] != site
                kept[entry] = fits
                if fits:
                    counts[who], last[who], lacks_own = counts[who] + 1, site, lacks_own and who != own[site]
            if lacks_own and is_open:
                return False
            if lacks_own and status[site] == FREE:
                status[site], changed = CLOSED, True
        for who in np.arange(len(forced)):
            if counts[who] == 0 or (counts[who] == 1 and status[last[who]] == CLOSED):
                return False
            if counts[who] == 1 and forced[who] < 0:
                forced[who], status[last[who]], changed = last[who], OPEN, True
    return True
