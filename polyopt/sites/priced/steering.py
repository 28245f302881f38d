"""The units, targets and lengths of the priced tree's ascents, and the count of their work."""

from itertools import cycle

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Terms
from polyopt.core.location import Location, Options
from polyopt.engine import volume
from polyopt.engine.choice import FREE
from polyopt.engine.state import SearchState
from polyopt.sites.priced.ascent import Dual, Subproblem, ascend
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import Bound, cover_of, side_of
from polyopt.sites.priced.values import FEWEST_STEPS, MOST_STEPS, Scratch, Valuation

MARGIN, WIDE_MARGIN = 0.25, 1.0  # by which a multiplier may grow in one ascent: usually, and while most want to
STUCK = 0.01  # a branch or an ascent that closes less than this share of the gap has failed
_WORK_PER_CALL = 100_000_000  # options times iterations, which keeps a call under a second
# Of a resource's own coordinate in the ascent, against a row's. No one weight suits every node, so they take turns.
_VALLEY_WEIGHTS = 0.001, 0.01, 0.0001
_VALLEY_CLUSTERS = 40  # with more, those weights fade
_COARSENESS = 0.1  # of the gap; an ascent's knapsacks need be no more exact
_FEW_ROWS, _FEW_FREE_SITES = 1_000, 10
_RETRIES = 3  # with shorter steps, of an ascent whose steps were too long to gain anything


class Steering:
    """`scales` holds the size of each client's multiplier, and `work` counts the options that ascents have read."""

    def __init__(self, location: Location, state: SearchState, dual: Dual) -> None:
        self._location, self._state, self.cover = location, state, cover_of(location)
        self._scratch, self._valley_weights = Scratch.of(location.n_clients, location.n_sites), cycle(_VALLEY_WEIGHTS)
        self.margin, self.work, self._steps = MARGIN, 0.0, FEWEST_STEPS
        self.rescale(dual)

    def rescale(self, dual: Dual) -> None:
        sizes = np.abs(dual.multipliers[: self._location.n_clients])
        usual = float(np.median(sizes[sizes > 0])) if sizes.any() else min(self._state.cost, 1e300) / len(sizes) or 1.0
        self.scales = np.maximum(sizes, 0.1 * usual)
        # In full proportion, the swings of a few heavy clients would keep everyone's steps short.
        self._strides = np.sqrt(self.scales) * (self.scales.sum() / np.sqrt(self.scales).sum())

    def target(self, bound: float) -> float:
        """A little above what closes a node. Without an answer, that may be a distant ceiling."""
        state = self._state
        target = state.cost + 0.1 * max(state.cost - max(bound, 0.0), 1e-5 * state.cost)
        return target if state.answer is not None else min(target, 1.5 * max(bound, 0.0) + 0.2 * self.scales.sum())

    def gap(self, bound: float) -> float:
        return min(self._state.cutoff, self.target(bound)) - bound

    def derive(self, found: Findings, rivalries: Array | None = None) -> Bound:
        """Where knapsacks cut short hide much of the gap, they and the next ascent get more steps.

        That pays only near the end, since no branch on a site would bring it to light.
        """
        arguments = self._location, found.blocks, found.domain, found.dual, self.margin * self.scales
        bound, self._steps = Bound(*arguments, FEWEST_STEPS, rivalries), FEWEST_STEPS
        wanted = _COARSENESS * (self._state.cutoff - bound.value)
        if bound.shortfall > wanted > 0 and np.count_nonzero(found.domain.status == FREE) <= _FEW_FREE_SITES:
            thorough = Bound(*arguments, MOST_STEPS, rivalries)
            self._steps = MOST_STEPS if thorough.shortfall < 0.5 * bound.shortfall else FEWEST_STEPS
            return thorough
        return bound

    def ascend(self, found: Findings, bound: Bound, pace: volume.Pace, patience: float = 0.0) -> tuple[float, float]:
        """One ascent on the short lists of `bound`. With `patience`, more, while each closes that share of the gap."""
        location, whole, n = self._location, found.dual, self._location.n_clients
        found.short, found.flow, found.is_sharp = bound.short, found.flow_on(bound.short, n), False
        short, side, dual, rows = bound.short, side_of(location, found.domain), whole, self._lively_rows(whole)
        if len(rows) < location.constraints.n_rows:
            place, kept = np.full(location.constraints.n_rows, -1), np.append(np.arange(n), n + rows)
            place[rows], more = np.arange(len(rows)), np.arange(len(whole.multipliers), len(whole.direction))
            short = short._replace(terms=short.terms._replace(row=place[short.terms.row]))
            terms = {name: getattr(side, name).in_rows(place) for name in ("site_terms", "variable_terms")}
            side, moving = side._replace(limits=side.limits[rows], **terms), np.append(kept, more)
            averages = whole.direction[moving], whole.scatter[moving[n:] - n]
            dual = Dual(whole.multipliers[kept], whole.prices, *averages, whole.share, whole.values)
        choice, anchors = found.domain.choice(location), _anchors(short, found.flow, n)
        problem = Subproblem(short, location.constraints.limits, side, choice, self.cover, anchors)
        outcome = self._climb(problem, rows, dual, found, pace._replace(target=bound.value), patience)
        if dual is not whole:
            whole.multipliers[kept], whole.direction[moving] = dual.multipliers, dual.direction
            whole.scatter[moving[n:] - n] = dual.scatter
        return outcome

    def _lively_rows(self, dual: Dual) -> Array:
        """Of very many rows over sites, only those that have a price or that the averages break."""
        constraints = self._location.constraints
        if constraints.n_rows <= _FEW_ROWS:
            return np.arange(constraints.n_rows)
        support = np.flatnonzero(dual.share)
        totals = constraints.unit_terms.at(support).totals(constraints.n_rows, dual.share[support])
        totals = totals + constraints.variable_terms.totals(constraints.n_rows, dual.values)
        is_priced = dual.multipliers[self._location.n_clients :] > 0
        return np.flatnonzero(is_priced | constraints.is_over_pairs | (totals > constraints.row_limits))

    def _climb(
        self, problem: Subproblem, rows: Array, dual: Dual, found: Findings, pace: volume.Pace, patience: float
    ) -> tuple[float, float]:
        """From the bound `pace.target`."""
        state, short, n, m = self._state, problem.options, self._location.n_clients, self._location.n_sites
        tolerance = _COARSENESS * min(max(1 - pace.target / state.cutoff, 0.0), 0.01) if state.cutoff else 0.0
        by_option = np.empty(count := len(short.cost)), np.zeros(count, np.bool_)
        by_site = np.empty(m), np.empty(m), np.empty(m), dual.prices
        values = Valuation(*by_site, *by_option, found.domain.forced, np.empty(m), self._steps, tolerance)
        caps = np.append(dual.multipliers[:n] + self.margin * self.scales, np.full(len(dual.scatter), np.inf))
        floors = np.full(len(caps), -np.inf)
        floors[n : len(dual.multipliers)] = 0.0
        size, hoped, step = count + len(short.terms.row) + 10 * (n + m), pace.target, pace.step
        batch = min(max(3, _WORK_PER_CALL // (8 * size)), pace.iterations)
        wanted, retries = pace.iterations, _RETRIES
        for done in range(batch, 12 * wanted + 1, batch):
            ranges, before = (
                volume.Range(np.append(self._strides, self._row_scales(dual, rows, problem.anchors)), floors, caps),
                hoped,
            )
            pace = volume.Pace(float(self.target(hoped)), state.cutoff * (1 + 1e-10), step, pace.memory, batch)
            step, hoped = ascend(problem, values, dual, found.flow, self._scratch, ranges, pace)
            self.work += batch * size + 20_000
            is_slow = not patience or hoped - before <= patience * (min(state.cutoff, pace.target) - hoped)
            overshot = step < 0.5 * pace.step and hoped - before < STUCK * (state.cutoff - hoped)
            if is_slow and overshot and retries:
                step, is_slow, retries = step / 3, False, retries - 1
            if hoped >= state.cutoff or state.clock.expired or (done >= wanted and is_slow):
                break
        return step, hoped

    def _row_scales(self, dual: Dual, rows: Array, anchors: Terms) -> Array:
        """A row weighs as much as some clients together, per square of how far its subgradient scatters.

        Those are a cluster's clients, or the row's own where it has one client or the assignment is nearly free.
        """
        if not len(dual.scatter):
            return dual.scatter
        per_cluster = self.scales.sum() / max(dual.share.sum(), self._location.counts[0], 1)
        constraints = self._location.constraints
        usual = np.append(
            constraints.usual_terms[rows], constraints.uses.mean(axis=1) + (constraints.uses.sum(axis=1) == 0)
        )
        # Among many clusters, slides along a valley disturb the clients' own steps more than they gain.
        valley = next(self._valley_weights) * min(1.0, _VALLEY_CLUSTERS * per_cluster / self.scales.sum()) ** 3
        client, weights = constraints.only_clients[rows], np.full(len(rows), per_cluster)
        if constraints.is_loose:
            held = np.bincount(anchors.row, self._strides[anchors.column], len(rows))
            weights = np.where(held > 0, held, np.where(constraints.is_over_pairs[rows], 0.1, 1.0) * per_cluster)
        weights = np.where(client >= 0, self._strides[client], weights)
        weights = np.append(weights, np.full(len(constraints.uses), valley * per_cluster))
        return weights / np.maximum(dual.scatter, usual**2)


def _anchors(options: Options, flow: Array, n_clients: int) -> Terms:
    column, row, factor = options.terms
    if not len(row):
        return options.terms
    used, total = flow[column] > 0.02, np.bincount(options.client, flow, n_clients)
    client = options.client[column[used]].astype(np.int64)
    return Terms.of([(client, row[used], factor[used] * flow[column[used]] / total[client])])
