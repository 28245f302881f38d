"""Where to branch in a location problem: on one site, by pseudo-costs, or on how many sites open in a region.

The trees over candidates call it with their averaged openings.
"""

from collections.abc import Callable, Sequence

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.engine.choice import CLOSED, FREE
from polyopt.proofs import RegionDecision

# How far one site is from each site, in any unit.
Nearness = Callable[[int], Array]


class PseudoCosts:
    """How much the bound has risen, per unit of change, when each site was closed or opened."""

    def __init__(self, n_sites: int) -> None:
        self._rises, self._trials = np.zeros((2, 2, n_sites))

    def note(self, site: int, is_open: bool, share: float, rise: float) -> None:
        self._rises[int(is_open), site] += max(rise, 0.0) / max(abs(is_open - share), 0.05)
        self._trials[int(is_open), site] += 1

    def best_site(self, status: Array, share: Array) -> int:
        """The free site whose two sides promise the largest product of rises."""
        free = np.flatnonzero(status == FREE)
        share = np.clip(share[free], 1e-6, 1 - 1e-6)
        usual = (self._rises.sum(axis=1, keepdims=True) + 1e-300) / (self._trials.sum(axis=1, keepdims=True) + 1)
        expected = (self._rises[:, free] / usual + 1) / (self._trials[:, free] + 1)
        return int(free[np.argmax(share * (1 - share) * expected[0] * expected[1])])


def split_region(
    nearness: Nearness, status: Array, share: Array, regions: Sequence[RegionDecision], least_doubt: float = 0.04
) -> list[RegionDecision]:
    """Both sides of a branch on a ball with a fractional number of open sites; empty if there is none.

    Closing one site achieves little where a neighbour can replace it. The best ball has a wide empty
    margin, since the fraction has to move that far to escape.
    """
    if len(regions) >= 10 + 3 * share.sum():  # only branches on sites are sure to end the search
        return []
    alive = np.flatnonzero(status != CLOSED)
    support = alive[share[alive] > least_doubt / 4]
    doubt = (share * (1 - share))[support]
    regions = sorted(regions, key=lambda region: len(region.sites))
    best_score, best = 0.0, None
    for centre in support[np.argsort(-doubt)[: min(6 + len(support) // 8, 40, np.count_nonzero(doubt > least_doubt))]]:
        away = _nested(np.minimum(nearness(centre), 1e300), centre, regions)
        order = np.argsort(away[support])
        radii, counts = away[support[order]], np.cumsum(share[support[order]])[:-1]
        fraction = counts % 1
        scores = np.diff(radii) * np.maximum(fraction * (1 - fraction) - least_doubt, 0)
        if len(scores) and scores.max() > best_score:
            cut = np.argmax(scores)
            best_score, best = (
                scores[cut],
                (np.flatnonzero(away <= (radii[cut] + radii[cut + 1]) / 2), int(counts[cut])),
            )
    if best is None or np.count_nonzero(status[best[0]] == FREE) < 2:
        return []
    sites, count = best
    return [RegionDecision(sites, 0, count), RegionDecision(sites, count + 1, len(status))]


def _nested(away: Array, centre: int, regions: Sequence[RegionDecision]) -> Array:
    """Bend the distances so that no ball cuts across a region. Regions come smallest first."""
    for region in regions:
        inside = away[region.sites]
        if region.sites[np.searchsorted(region.sites, centre) % len(inside)] == centre:
            away = np.maximum(away, inside.max())
            away[region.sites] = inside
        else:
            away[region.sites] = inside.max()
    return away
