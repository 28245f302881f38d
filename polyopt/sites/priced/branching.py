"""What the priced tree branches on: regions or sites while those are in doubt, then variables and assignments."""

from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Location, Options
from polyopt.engine.choice import FREE
from polyopt.proofs import AssignmentDecision, SiteDecision, VariableDecision
from polyopt.sites.branching import Nearness, PseudoCosts, split_region
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import cover_of

_CLEAR_DOUBT = 0.1  # share · (1 − share); a site in this much doubt is branched on before any assignment
_FAINT_DOUBT = 0.002  # in its place, where the sites nearly decide the assignment


class Brancher:
    """With `nearness` it also branches on regions."""

    def __init__(self, location: Location, nearness: Nearness | None) -> None:
        self._location, self._nearness, self._cover = location, nearness, cover_of(location)
        self.pseudo_costs = PseudoCosts(location.n_sites)
        self._clear_doubt = _FAINT_DOUBT if location.constraints.is_loose else _CLEAR_DOUBT

    def decisions(self, found: Findings, options: Options, scales: Array, is_stuck: bool) -> list[Any]:
        """Both sides of a decision; none if nothing is left to decide."""
        domain, share, values = found.domain, found.dual.share, found.dual.values
        clear_doubt = _FAINT_DOUBT if found.is_sharp else self._clear_doubt
        site_doubt = (share * (1 - share))[domain.status == FREE].max(initial=-1.0)
        is_whole = self._location.constraints.variables.integer & (domain.low < domain.high)
        cuts = np.clip(np.floor(values), domain.low, domain.high - 1)
        variable_doubts = np.where(is_whole, np.maximum((values - cuts) * (1 + cuts - values), 0.0), -1.0)
        # Averages that look decided can come from a stalled ascent. With the sites fixed, an LP is small enough.
        if is_stuck and 0 <= site_doubt < clear_doubt and (likely := share * (domain.status == FREE)).max() > 0.5:
            return [SiteDecision(int(likely.argmax()), side) for side in (False, True)]
        option, option_doubt = (
            self._most_doubtful_option(found, options, scales) if site_doubt < clear_doubt else (None, -1.0)
        )
        if len(values) and variable_doubts.max() >= max(0.5 * site_doubt, 0.3 * option_doubt, 0.0):
            at = int(variable_doubts.argmax())
            return [VariableDecision(at, int(cuts[at]), side) for side in (False, True)]
        if option is not None and 0.3 * option_doubt > site_doubt:
            return [AssignmentDecision(*option, side) for side in (False, True)]
        if site_doubt < 0:
            return []
        has_room = share @ self._cover.capacity >= 1.1 * self._cover.demand  # the knapsack over sites ignores regions
        if (
            has_room
            and self._nearness is not None
            and (regions := split_region(self._away_from, domain.status, share, domain.regions, 0.4 * clear_doubt))
        ):
            return regions
        site = self.pseudo_costs.best_site(domain.status, share)
        return [SiteDecision(site, False), SiteDecision(site, True)]

    def _away_from(self, site: int) -> Array:
        assert self._nearness is not None
        away = self._nearness(site)
        return np.append(away, np.full(self._location.n_sites - len(away), away.max()))

    def _most_doubtful_option(
        self, found: Findings, options: Options, scales: Array
    ) -> tuple[tuple[int, int] | None, float]:
        """The client and site, and flow · (1 − flow). Clients that weigh more come first."""
        n = self._location.n_clients
        flow = found.flow_on(options, n)
        doubts = np.maximum(flow * (1 - flow), 0.0) + 1e-6 * flow
        if doubts.max(initial=0.0) < _CLEAR_DOUBT:  # a stalled ascent may still serve a client twice, or not at all
            missed = np.abs(1 - np.bincount(options.client, flow, n))
            doubts += 0.2 * (missed > 0.5)[options.client] * (found.dual.share[options.site] > 0.5)
        doubts[found.domain.forced[options.client] >= 0] = -1.0
        if doubts.max() < 0:
            return None, -1.0
        uses = self._location.constraints.uses
        weights = scales / scales.mean() if not len(uses) else uses[0] / (uses[0].mean() or 1.0) + 0.1
        best = int(np.argmax(doubts * weights[options.client]))
        return (int(options.client[best]), int(np.searchsorted(options.start, best, "right")) - 1), float(doubts.max())
