"""Where the ascent under rules starts, and its quick directions. Both come from the best answer."""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.euclidean import euclidean
from polyopt.means.ruled.bound import RuledBound

_WIDTHS = 0.3, 3.0  # of the regions, in squared distances between neighbouring centres


def valleys(bound: RuledBound) -> Array:
    """Directions in which the multipliers can go far for little change: a resource's amounts, over a smooth region.

    That is what a cluster's price on the resource does. Plain steps would crawl along them.
    """
    points, uses = bound.points, bound.ruled.constraints.uses
    if not len(uses):
        return uses
    squares = points.costs(centres := bound.incumbent_centres(), weighted=False)
    reach = np.sort(euclidean(centres, centres, squared=True))[:, min(2, points.k - 1), None] + 1e-300
    regions = [np.ones((1, points.n))]
    for width in _WIDTHS:
        nearness = np.exp(np.maximum(-(squares / reach - (squares / reach).min(axis=0)) / width, -50))
        regions.append(nearness / nearness.sum(axis=0))
    return (uses[:, None] * np.vstack(regions)).reshape(-1, points.n)


def first_multipliers(bound: RuledBound, prices: Array) -> tuple[Array, Array]:
    """Each client offers what it pays in the best answer at `prices`, and a part of what its next cluster costs more.

    Also returns the multipliers' natural units.
    """
    points, labels, uses = bound.points, bound.incumbent(), bound.ruled.constraints.uses
    plain, clients = points.costs(bound.incumbent_centres()), np.arange(points.n)
    costs = plain + bound.ruled.with_row_prices(bound.row_prices).extras[:-1] + prices[:, : points.k].T @ uses
    own, paid = costs[labels, clients], plain[labels, clients] * (labels >= 0)
    costs[labels, clients] = np.inf
    room, usual = np.clip(costs.min(axis=0) - own, 0.0, 1e300), paid.sum() / (points.weights.sum() or 1.0)
    offers = own + np.clip(2 * usual * points.weights - paid, 0.0, 0.7 * room)
    offers[labels < 0] = offers[labels >= 0].max()
    return offers, np.maximum(offers - own + paid, 0.1 * usual * points.weights.mean() or bound.state.cost / points.n)
