"""Good centres for k-means without rules, where k is large. `MeansSearch` calls it.

Breathing adds centres where the error is largest and then removes the least useful (Fritzke, "Breathing K-Means:
Superior K-Means Solutions through Dynamic K-Values"). Its outcomes then breed: two parents' centres are matched, and
the child takes one of each pair (Gribel and Vidal, "HG-means: A scalable hybrid genetic algorithm for minimum
sum-of-squares clustering").
"""

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.core.euclidean import euclidean
from polyopt.core.points import Points
from polyopt.engine.drawing import draw_in_proportion
from polyopt.means import lloyd
from polyopt.means.settling import Settled, settle

_BREATH = 5  # centres, at first
_ROUGH, _FINE = 1e-4, 1e-6  # the gains of a sweep at which descents end
_FOUNDERS, _MOST_MEMBERS = 6, 16
_STALE = 40  # children without gain, per member, after which the population starts afresh around its best


class Evolution:
    def __init__(self, points: Points, rng: np.random.Generator, clock: Clock) -> None:
        self._points, self._rng, self._clock = points, rng, clock
        self._members: list[Settled] = []
        self._quiet = 0

    def step(self) -> Settled:
        """A new member: a founder while there are few, and otherwise a child."""
        if len(self._members) < _FOUNDERS:
            found = self._breathed(settle(self._points, lloyd.plus_plus(self._points, self._rng, self._clock), _ROUGH))
        else:
            first, second = (min(self._rng.choice(len(self._members), 2)) for _ in range(2))
            found = settle(self._points, self._child(self._members[first], self._members[second]), _ROUGH)
        if self._members and found.cost < self._members[-1].cost * 1.002:
            found = settle(self._points, found.centres, _FINE)
        self._admit(found)
        return found

    def _admit(self, found: Settled) -> None:
        members = self._members
        self._quiet = 0 if not members or found.cost < members[0].cost * (1 - 1e-6) else self._quiet + 1
        twins = [at for at, member in enumerate(members) if abs(member.cost - found.cost) <= 2e-5 * found.cost]
        if len(members) < _FOUNDERS or not twins:
            members.append(found)
        elif found.cost < members[twins[0]].cost:
            members[twins[0]] = found
        members.sort(key=lambda member: member.cost)
        del members[_MOST_MEMBERS:]
        if self._quiet > _STALE * _MOST_MEMBERS:
            del members[1:]
            self._quiet = 0

    def _child(self, first: Settled, second: Settled) -> Array:
        from scipy.optimize import linear_sum_assignment

        rng, k = self._rng, len(first.centres)
        partners = second.centres[linear_sum_assignment(euclidean(first.centres, second.centres))[1]]
        if rng.random() < 0.5:
            is_taken = rng.random(k) < 0.5
        else:  # a whole region, whose centres fit each other
            away = euclidean(first.centres[rng.integers(k, size=1)], first.centres)[0]
            is_taken = away <= np.quantile(away, rng.uniform(0.1, 0.6))
        centres, rivals = np.where(is_taken[:, None], partners, first.centres), rng.integers(k, size=rng.integers(1, 4))
        centres[rivals[np.argmin(first.uses[rivals])]] = self._points.rows[draw_in_proportion(first.paid, rng.random())]
        return centres

    def _breathed(self, best: Settled) -> Settled:
        points, k, last = self._points, self._points.k, best
        count = min(_BREATH, k // 2, points.n - k)
        while count > 0 and not self._clock.expired:
            worst = last.centres[np.argsort(-last.errors)[:count]]
            nudges = 0.01 * np.sqrt(last.cost / (points.weights.sum() or 1.0)) * (self._rng.random(worst.shape) - 0.5)
            grown = settle(points, np.vstack([last.centres, worst + nudges]), 10 * _ROUGH)
            last = settle(points, _most_useful(grown, k), _ROUGH)
            count -= last.cost >= best.cost * (1 - _ROUGH)
            best = last if last.cost < best.cost else best
        return best


def _most_useful(found: Settled, count: int) -> Array:
    """The nearest neighbour of a centre that goes must stay, since each looked useless beside the other."""
    apart = euclidean(found.centres, found.centres)
    np.fill_diagonal(apart, np.inf)
    uses, is_kept = found.uses.copy(), np.ones(len(apart), np.bool_)
    for _ in range(len(apart) - count):
        gone = np.flatnonzero(is_kept)[np.argmin(uses[is_kept])]
        is_kept[gone], uses[np.argmin(apart[gone])] = False, np.inf
    return found.centres[is_kept]
