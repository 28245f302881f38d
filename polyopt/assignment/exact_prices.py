"""The prices of an assignment's LP on a menu, by interior points. `assigner` calls it for large clusters.

There, several tight bounds need prices so large and so exact that no stepping of one price at a time finds them.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.threads import one_blas_thread
from polyopt.assignment.interior import LinkedProgram, solve_linked
from polyopt.assignment.repair import Menu
from polyopt.core.constraints import Limits


class Shared(NamedTuple):
    """`prices` are by resource and cluster, and then by row. They are `held_back` if the bounds are still missed."""

    prices: Array
    shares: Array
    held_back: bool


@one_blas_thread()
def share_out(menu: Menu, limits: Limits, prices: Array, leeway: float, tolerance: float, clock: Clock) -> Shared:
    """Each option's share, within `tolerance` of the least cost. No price per usual amount moves by over `leeway`."""
    (count, k), n, width = limits.lower.shape, len(menu.start) - 1, len(menu.cost)
    client, units = np.repeat(np.arange(n), np.diff(menu.start)), menu.units[:, None]
    places = (menu.cluster[:, None] + k * np.arange(count)).ravel()
    loads = (limits.uses * units).T[client].ravel(), places, count * np.arange(width + 1)
    terms = menu.term_factor, menu.term_row, menu.term_start
    matrix = sparse.vstack(
        [sparse.csc_array(loads, (count * k, width)), sparse.csc_array(terms, (len(menu.row_limits), width))], "csr"
    )
    least, most = matrix.minimum(0).sum(axis=1), matrix.maximum(0).sum(axis=1)
    lower = np.append(limits.lower * units, np.full(len(menu.row_limits), -np.inf))
    upper = np.append(limits.upper * units, menu.row_limits)
    rows = np.flatnonzero((upper < most) | (lower > least + 1))  # mending finds a first client for an empty cluster
    lower, upper = np.maximum(lower, least - 1)[rows], np.minimum(upper, most + 1)[rows]
    scales = np.append(np.repeat(menu.units, k), np.ones(len(menu.row_limits)))
    first, each, room = (
        (prices / scales)[rows],
        sparse.eye_array(len(rows)),
        2 * (most - least)[rows] + np.abs(upper) + 1,
    )
    program = LinkedProgram(  # each row has a slack, and may be missed either way at a price
        np.concatenate([np.zeros(len(rows)), leeway - first.clip(max=0), leeway + first.clip(min=0), menu.cost]),
        np.concatenate([np.maximum(upper - lower, 1e-3), room, room, np.full(width, 2.0)]),
        np.zeros(3 * len(rows) + width, np.int64),
        0,
        3 * len(rows) + menu.start,
        sparse.hstack([each, each, -each, matrix[rows].tocsc()], "csc"),
        upper,
    )
    spread = np.full(len(program.cost), _SPREAD * leeway)
    offers = np.minimum.reduceat(menu.cost + first @ matrix[rows], menu.start[:-1]) - spread[0]
    found = solve_linked(
        program, np.append(offers, -first), spread, lambda low, high: high - low < tolerance or clock.expired
    )
    prices = np.zeros(len(scales))
    prices[rows] = -found.multipliers[n:] * scales[rows]
    return Shared(prices, found.values[3 * len(rows) :], found.values[len(rows) : 3 * len(rows)].sum() > 1)


_SPREAD = 0.01  # of the leeway, as each column's first share of the gap
