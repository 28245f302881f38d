"""The adversary for sums, by going through the rival's sets of centres. `adversary` calls it where they are few.

Once the centres are chosen, each part is a problem of its own. A point joins a centre in its part, which zeroes that
edge and so makes both ends cheaper centres for the part, or pays for the nearest centre outside. The rival's lead is
Σ over the parts of (the cost of the cheapest centre − what the points pay).
"""

import itertools
from typing import NamedTuple

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, kernel

_WEIGHTS = 5  # between the rival's centres and the other points, as the part's cheapest centre; each gives a bound
_STEPS = 20_000_000  # for one part
_SETS_PER_CALL = 100_000


class Rival(NamedTuple):
    """Each point's centre, or None if no rival leads by more than was asked for."""

    lead: float
    centres: Array | None
    is_largest: bool


def best_rival(costs: Array, labels: Array, least_lead: float, clock: Clock) -> Rival:
    """Sets of centres are searched by falling bound, until none is left that could lead by more."""
    n, k = len(labels), int(labels.max()) + 1
    totals, joined = (costs * (labels[:, None] == labels)).sum(axis=0), np.empty(n, np.int64)
    sets = np.fromiter(itertools.chain.from_iterable(itertools.combinations(range(n), k)), np.int64).reshape(-1, k)
    hopes, best = np.full((len(sets), k), np.inf), Rival(least_lead, None, True)
    for first in range(0, len(sets), _SETS_PER_CALL * 10 // n):
        if not clock.expired:
            some = slice(first, first + _SETS_PER_CALL * 10 // n)
            _bound_sets(costs, labels, totals, sets[some], hopes[some])
    for at in np.argsort(-hopes.sum(axis=1)):
        if (values := hopes[at]).sum() <= best.lead:
            break
        if clock.expired and (best.centres is not None or values.sum() == np.inf or clock.elapsed > clock.seconds + 1):
            return best._replace(is_largest=False)
        for part in range(k):
            needed = best.lead - (values.sum() - values[part])
            values[part], is_complete = _search_part(costs, labels == part, totals, sets[at], needed, _STEPS, joined)
            best = best._replace(is_largest=best.is_largest and is_complete)
            if values[part] <= needed:
                break
        else:
            best = best._replace(lead=float(values.sum()), centres=joined.copy())
    return best


@kernel
def _bound_sets(costs: Array, labels: Array, totals: Array, sets: Array, hopes: Array) -> None:
    joined = np.empty(len(labels), np.int64)
    for part in range(sets.shape[1]):
        is_member = labels == part
        for at in range(len(sets)):
            hopes[at, part] = _search_part(costs, is_member, totals, sets[at], -np.inf, 0, joined)[0]


@kernel
def _search_part(
    costs: Array, is_member: Array, totals: Array, centres: Array, best: float, steps: int, joined: Array
) -> tuple[float, bool]:
    """The part's value if it is above `best`, with its points' centres in `joined`; and whether the steps sufficed.

    With no steps, it is a bound on that value.
    """
    inside, points = np.empty(len(centres), np.int64), np.empty(len(totals), np.int64)
    t, count, cheapest = 0, 0, np.inf
    for point in range(len(totals)):
        if is_member[point] and point in centres:
            inside[t], joined[point], t = point, point, t + 1
        elif is_member[point]:
            points[count], count, cheapest = point, count + 1, min(cheapest, totals[point])
    outside, fares, losses = np.zeros(count, np.int64), np.full(count, np.inf), np.zeros((count + 1, _WEIGHTS))
    for at in range(count - 1, -1, -1):
        nearest = np.inf
        for centre in centres:
            if is_member[centre]:
                nearest = min(nearest, costs[points[at], centre] / t)
            elif costs[points[at], centre] < fares[at]:
                outside[at], fares[at] = centre, costs[points[at], centre]
        for weight in range(_WEIGHTS):
            losses[at, weight] = losses[at + 1, weight] + min(
                fares[at], nearest * weight / (_WEIGHTS - 1) if t else np.inf
            )
    levels, caps, paid, choice = (
        np.empty((count + 1, t)),
        np.empty(count + 1),
        np.zeros(count + 1),
        np.full(count + 1, -1),
    )
    for slot in range(t):
        levels[0, slot] = totals[inside[slot]]
    caps[0], depth, is_bound = min(cheapest, 1e300), 0, steps == 0
    while depth >= 0 and steps >= 0:
        if choice[depth] < 0:
            lowest, mean, steps = caps[depth], 0.0 if t else caps[depth], steps - 1
            for slot in range(t):
                lowest, mean = min(lowest, levels[depth, slot]), mean + levels[depth, slot] / t
            hope = lowest - losses[depth, 0] - paid[depth]
            for weight in range(1, _WEIGHTS if depth < count else 0):
                share = weight / (_WEIGHTS - 1)
                hope = min(hope, (1 - share) * lowest + share * mean - losses[depth, weight] - paid[depth])
            if is_bound:
                return hope, True
            if hope > best and depth == count:
                best = hope
                for at in range(count):
                    joined[points[at]] = inside[choice[at]] if choice[at] < t else outside[at]
            if hope <= best:
                depth -= 1
                continue
        slot = choice[depth] = choice[depth] + 1
        if slot > t:
            choice[depth], depth = -1, depth - 1
            continue
        edge = costs[points[depth], inside[slot]] if slot < t else 0.0
        for other in range(t):
            levels[depth + 1, other] = levels[depth, other] - edge * (other == slot)
        caps[depth + 1] = min(caps[depth], totals[points[depth]] - edge)
        paid[depth + 1], depth = paid[depth] + (fares[depth] if slot == t else 0.0), depth + 1
    return best, depth < 0
