"""The cost of an answer that shares points among sites, and the rules that it breaks, from the data alone.

`shares` has a row per point and a column per open site. What a row lacks of 1 is left out.
"""

from typing import TYPE_CHECKING

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.shapes import ALLOWANCE
from polyopt.core.siting import Siting

if TYPE_CHECKING:
    from polyopt.problem import Problem


def labels_of(shares: Array) -> Array:
    """The largest share, or −1 where more is left out."""
    return np.where(1 - shares.sum(axis=1) > shares.max(axis=1), -1, shares.argmax(axis=1))


def shared_cost(problem: "Problem", shares: Array, sites: Array) -> float:
    siting = Siting.from_problem(problem)
    return float((siting.costs(sites).T[shares > 0] * shares[shares > 0]).sum() + siting.opening[sites].sum())


def shared_violations(problem: "Problem", shares: Array, sites: Array) -> list[str]:
    shapes, n, left_out = problem.shapes, problem.n_points, 1 - shares.sum(axis=1)
    found = [f"there are {len(sites)} clusters, but k is {problem.k}"] * (problem.k not in (None, len(sites)))
    found += ["two clusters share a site"] * (len(np.unique(sites)) < len(sites))
    if not ((shares >= 0).all() and (left_out >= -1e-12).all() and (shapes.most_left_out or left_out.max() <= 1e-12)):
        return [*found, "the shares of a point do not add up to 1"]
    for load in shapes.loads:
        missed = np.flatnonzero(load.misses(totals := load.amounts @ shares, sites))
        found += [f"cluster {at} has the {load.name} {totals[at]:.10g}, outside its bounds" for at in missed]
    point, slot = np.nonzero(shares)
    order = np.argsort(places := sites[slot] * n + point)
    places, parts = np.append(places[order], -1), np.append(shares[point, slot][order], 0.0)
    for rows in shapes.rows:
        totals, sizes = np.zeros((2, len(rows.lower)))
        for name, matrix in rows.matrices.items():
            if name == "assign":
                at = np.searchsorted(places[:-1], matrix.indices)
                values = parts[at] * (places[at] == matrix.indices)
            else:
                values = left_out[matrix.indices] if name == "left_out" else 1.0 * np.isin(matrix.indices, sites)
            row = np.repeat(np.arange(len(totals)), np.diff(matrix.indptr))
            totals += np.bincount(row, matrix.data * values, len(totals))
            sizes += np.bincount(row, np.abs(matrix.data * values) * (name != "open"), len(totals))
        (lower, upper), leeway = rows.allowed, 0.1 * ALLOWANCE * sizes
        found += [f"{rows.name} is not met"] * bool(((totals < lower - leeway) | (totals > upper + leeway)).any())
    return found
