"""A location LP in the form that `assignment.interior` solves.

Every row may be missed at a price, so none is infeasible.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.assignment.interior import Estimate, LinkedProgram, solve_linked
from polyopt.formulations.highs import Program


class Pairs(NamedTuple):
    """The columns after the first `n_sites`: each one's client, and the site that it must stay below, or −1."""

    n_sites: int
    client: Array
    site: Array


def estimate_location(
    program: Program,
    pairs: Pairs,
    first_row: int,
    guess: Array,
    margin: Array,
    ceiling: float,
    is_enough: Callable[[float, float], bool],
) -> Estimate:
    """`program` starts with a row per client. The rows from there to `first_row` are the links that `pairs` states.

    `guess` holds a multiplier for each row. A client may go unserved at its guess plus its `margin`.
    """
    (m, client, site), n, width = pairs, len(margin), program.upper - program.lower
    is_free, is_pair = width > 0, np.zeros(len(width), np.bool_)
    is_pair[m : m + len(client)] = True
    matrix = program.matrix[first_row:]
    held, reach = matrix @ program.lower, abs(matrix) @ width
    least, most = program.row_lower[first_row:] - held, program.row_upper[first_row:] - held
    is_equal, lowest = least == most, 0.5 * (matrix @ width - reach)
    above = np.flatnonzero((reach > 0) & ((most < lowest + reach) | is_equal))
    below = np.flatnonzero((reach > 0) & (least > lowest) & ~is_equal)
    rows, signs = np.append(above, below), np.repeat([1.0, -1.0], [len(above), len(below)])
    sides, each = signs * np.append(most[above], least[below]), np.arange(len(rows))

    # The columns: sites and variables, each row's slack and excess, and each client's pairs and its way out.
    loose, n_parents = np.flatnonzero(is_free & ~is_pair), int(is_free[:m].sum())
    owners = np.append(client, np.arange(n))
    by_client = np.argsort(owners.astype(np.uint16 if n < 2**16 else np.int64), kind="stable")
    order = np.concatenate(
        [
            loose,
            len(width) + np.arange(2 * len(rows)),
            np.append(m + np.arange(len(client)), len(width) + 2 * len(rows) + np.arange(n))[by_client],
        ]
    )
    misses = sparse.csc_array(
        (
            np.repeat([1.0, -1.0], len(rows)),
            np.tile(each, 2),
            np.minimum(np.arange(2 * len(rows) + n + 1), 2 * len(rows)),
        ),
        shape=(len(rows), 2 * len(rows) + n),
    )
    border = sparse.hstack([(sparse.diags_array(signs) @ matrix[rows]).tocsc(), misses], "csc")[:, order]
    room = 2 * (reach[rows] + np.abs(sides))
    cost = np.concatenate([program.cost, ceiling * is_equal[rows], np.full(len(rows), ceiling), guess[:n] + margin])
    upper, parent = np.concatenate([width, room, room, np.full(n, 2.0)]), np.full(len(cost), n_parents)
    parent[m : m + len(client)] = np.where(site >= 0, np.cumsum(is_free[:m])[site] - 1, n_parents)
    upper[m : m + len(client)] = 2.0 * (site < 0)
    start = len(order) - len(owners) + np.append(0, np.cumsum(np.bincount(owners)))
    linked = LinkedProgram(cost[order], upper[order], parent[order], n_parents, start, border, sides)

    usual, offset = margin.mean(), program.offset + program.cost @ program.lower
    spread = 0.1 * np.append(np.full(start[0], usual), (np.sqrt(margin) * np.sqrt(usual))[owners[by_client]])
    first = np.append(
        guess[:n], np.where(is_equal[rows], guess[first_row + rows], np.minimum(signs * guess[first_row + rows], 0))
    )
    found = solve_linked(linked, first, spread, lambda bound, cost: is_enough(bound + offset, cost + offset))
    values, multipliers = np.zeros(len(cost)), np.zeros(len(guess))
    values[order], multipliers[:n] = found.values, found.multipliers[:n]
    np.add.at(multipliers, first_row + rows, signs * found.multipliers[n:])
    return Estimate(
        program.lower + values[: len(width)], multipliers, found.bound + offset, found.cost + offset, found.steps
    )
