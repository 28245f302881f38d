"""The root's bound for large clusters: ascents and LPs on a pool of sites, and passes that value the others.

Neighbouring sites are worth nearly the same, so a few for each cluster stand for all. The best of those that a pass
finds join the pool. Where a pass takes long, most rounds value only a sample. The priced tree calls it.
"""

from collections.abc import Callable

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt._runtime.ranking import ranks_in_groups
from polyopt.core.location import Location, Options
from polyopt.engine import volume
from polyopt.engine.choice import CLOSED
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import log
from polyopt.sites.priced.findings import Findings
from polyopt.sites.priced.fixing import HELD_PAIRS, Bound, held
from polyopt.sites.priced.rounding import Rounding
from polyopt.sites.priced.sharpening import Sharpener
from polyopt.sites.priced.steering import Steering

_POOL, _JOINING = 14, 5  # sites for each cluster
_SAMPLED_PAIRS = 30_000_000
_PAIRS_PER_SECOND = 60_000_000  # of a pass, until one has been timed
_PACE = volume.Pace(0, 0, step=0.05, memory=0.1, iterations=60)
_LP_GAIN, _LP_PAUSE = 0.15, 3  # an LP that closes less than this share of the gap is left out for so many rounds
_PROGRESS, _STALLS = 0.03, 3  # so many rounds in a row that close less than this share end the search


def pass_seconds(pairs: float) -> float:
    """About how long it takes to value all sites once."""
    return pairs / _PAIRS_PER_SECOND


def lack_of_time(pairs: float, passes: float, state: SearchState) -> str | None:
    """A note for the result, if there is no time left for so many passes."""
    if (needed := passes * pass_seconds(pairs)) <= state.clock.remaining:
        return None
    limit = float(f"{3 * needed:.1g}")
    return f"The bound ignores some rules. To take them in, set a time limit of about {limit:,.0f} s or more."


class Pools:
    """Starts from the state's answer, and ends with `clock`."""

    def __init__(
        self, location: Location, rounding: Rounding, steering: Steering, sharpener: Sharpener, clock: Clock
    ) -> None:
        self._location, self._rounding, self._steering, self._sharpener = location, rounding, steering, sharpener
        self._state, self._clock, self._pause = rounding.state, clock, 0
        self._homes, self._count = _homes(location, self._state.answer.sites), len(self._state.answer.sites)
        self._is_pooled = np.zeros(location.n_sites, np.bool_)
        self._is_pooled[rounding.rng.permutation(location.n_sites)[: _POOL * self._count]] = True

    def raise_bound(self, found: Findings, keep: Callable[[Findings, Bound], None]) -> None:
        """`keep` gets each bound on the whole problem."""
        state, clock, pairs = self._state, self._clock, self._location.n_sites * self._location.n_clients
        best, stalls, whole_pass, passed = -np.inf, 0, pass_seconds(pairs), clock.elapsed
        while not state.finished:
            started = clock.elapsed
            self._is_pooled[state.answer.sites] = True
            self._solve_pool(found, clock.within(max(clock.remaining - whole_pass, 0.0)))
            is_valued = self._is_pooled | (self._rounding.rng.random(len(self._is_pooled)) < _SAMPLED_PAIRS / pairs)
            bound = self._steering.derive(Findings(found.domain.only(is_valued), found.dual, found.blocks))
            stalls = stalls + 1 if bound.value - best < _PROGRESS * (state.cost - bound.value) else 0
            is_last = stalls >= _STALLS or clock.remaining < whole_pass + 0.5 * (clock.elapsed - started)
            if is_valued.all():
                keep(found, bound)
            elif is_last or (bound.value > max(best, state.bound) and clock.elapsed - passed > 3 * whole_pass):
                started, bound = clock.elapsed, self._steering.derive(found)
                whole_pass, passed = clock.elapsed - started, clock.elapsed
                keep(found, bound)
            log.info(
                "    %.1f s, with %d sites in the pool: %s",
                state.clock.elapsed,
                self._is_pooled.sum(),
                state.describe(),
            )
            if is_last:
                return
            best = max(best, bound.value)
            self._renew(found.dual.share, bound.if_open)

    def _solve_pool(self, found: Findings, clock: Clock) -> None:
        """An ascent, and another from an LP's multipliers while those pay. `found` takes the better."""
        domain, options = found.domain.only(self._is_pooled), found.blocks
        if self._is_pooled.sum() * self._location.n_clients <= HELD_PAIRS:
            options = held(Options.joined(list(self._location.options(domain.status != CLOSED))))
        value, self._pause = self._climb(pool := Findings(domain, found.dual, options), 8, clock), self._pause - 1
        trial, gap = Findings(domain, pool.dual.copy(), options), self._state.cost - value
        if self._pause < 0 and not clock.expired:
            self._pause, is_used = _LP_PAUSE, trial.dual.share > 0.02
            is_used[self._state.answer.sites] = True
            if self._sharpener.level(trial, is_used, 0.1 * gap, clock):
                self._rounding.round(trial.short, trial.flow, trial.dual, domain, 1)
                trial.dual.direction[:] = 0.0
                gain = self._climb(trial, 3, clock) - value
                pool, self._pause = trial if gain > 0 else pool, 0 if gain > _LP_GAIN * gap else _LP_PAUSE
            else:
                self._rounding.round(pool.short, pool.flow, pool.dual, domain, 1)
        found.dual = pool.dual

    def _climb(self, pool: Findings, rounds: int, clock: Clock) -> float:
        steering, bound = self._steering, self._steering.derive(pool)
        for _ in range(rounds):
            steering.ascend(pool, bound, _PACE)
            steering.rescale(pool.dual)
            bound, before = steering.derive(pool), bound.value
            if bound.value - before < 0.1 * (self._state.cost - before) or clock.expired:
                break
        return bound.value

    def _renew(self, share: Array, if_open: Array) -> None:
        """The best sites are neighbours, so each cluster sends its best one, and then ever rarer ones."""
        idle, surplus = (
            np.flatnonzero(self._is_pooled & (share < 0.005)),
            self._is_pooled.sum() - (_POOL - _JOINING) * self._count,
        )
        self._is_pooled[idle[np.argsort(-if_open[idle])[: max(surplus, 0)]]] = False
        hopes, sizes = np.where(self._is_pooled, np.inf, if_open), np.bincount(self._homes)
        order = np.lexsort((hopes, self._homes))
        ranks = ranks_in_groups(sizes)
        keys = np.where(
            hopes[order] < np.inf, (ranks + 0.01) ** 1.5 * self._rounding.rng.exponential(size=len(order)), np.inf
        )
        self._is_pooled[order[np.argsort(keys)[: _JOINING * self._count]]] = True


def _homes(location: Location, sites: Array) -> Array:
    """For each site, one of `sites` that is near: the one whose most central client it serves best."""
    some = np.arange(0, location.n_clients, 1 + location.n_clients // (50 * len(sites)))
    costs = location.costs(sites, some)
    usual = costs.max(axis=0, where=costs < np.inf, initial=0.0)
    usual[usual <= 0] = 1.0
    centres = (costs / usual).argmin(axis=1)
    parts = blocks(location.n_sites, len(sites))
    by_part = (location.costs(np.arange(part.start, part.stop), some[centres]) / usual[centres] for part in parts)
    return np.concatenate([each.argmin(axis=1) for each in by_part])
