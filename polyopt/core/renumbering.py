"""A problem's shapes on other units: on a few of its candidates, or on a copy of each for every cluster's name."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.shapes import Rows, Shapes
from polyopt.core.siting import Siting
from polyopt.core.territories import move_shapes

if TYPE_CHECKING:
    from polyopt.problem import Problem


def on_units(shapes: Shapes, units: Array, names: Array) -> list[Any]:
    """The sizes and all other shapes, where unit u stands for `units[u]` and its cluster is called `names[u]`."""
    n, found = shapes.n_points, list[Any]()
    found += [replace(each, least=each.least[units], most=each.most[units]) for each in (shapes.sizes, *shapes.loads)]
    found += [*shapes.pairs, *(_rows_on(rows, units, shapes.n_units, n) for rows in shapes.rows), shapes.variables]
    if shapes.named is not None:  # first, since the later charges weigh it
        found += move_shapes(shapes.named, names)
    if (charges := shapes.charges) is not None:
        found.append(replace(charges, open=charges.open[units], assign=charges.assign[units]))
    return found


def _rows_on(rows: Rows, units: Array, m: int, n: int) -> Rows:
    changes, count = {}, len(rows.lower)
    if "open" in rows.matrices:
        changes["open"] = rows.matrices["open"][:, units]
    if "assign" in rows.matrices:
        entries = rows.matrices["assign"].tocoo()
        unit, point = np.divmod(entries.col, n)
        taken = sparse.csr_array((np.ones(entries.nnz, np.bool_), (unit, np.arange(entries.nnz))), (m, entries.nnz))
        new, at = taken[units].nonzero()
        places = entries.row[at], new.astype(np.int64) * n + point[at]
        changes["assign"] = sparse.csr_array((entries.data[at], places), shape=(count, len(units) * n))
    lower, upper = rows.allowed
    return replace(rows, lower=lower, upper=upper, slack=np.zeros(count), **changes)


def by_name(problem: "Problem") -> "Problem":
    """The same problem without names: candidate c · m + j is candidate j as the centre of the c-th name."""
    k, m, n, siting = problem.k or 1, problem.n_sites, problem.n_points, Siting.from_problem(problem)
    names, units = np.divmod(each := np.arange(k * m), m)
    ones, none = np.ones(k * m), np.zeros(m)
    shapes = on_units(problem.shapes, units, names)
    if not problem.sized:
        shapes = shapes[1:]
    shapes.append(Rows("one_site_per_name", np.ones(k), np.ones(k), sparse.csr_array((ones, (names, each)))))
    shapes.append(Rows("one_name_per_site", none - np.inf, none + 1, sparse.csr_array((ones, (units, each)))))
    if problem.own_candidates:
        itself = sparse.csr_array((ones, (each, each * n + units)), shape=(k * m, k * m * n))
        shapes.append(Rows("in_own_cluster", 0 * ones, np.inf * ones, -sparse.eye_array(k * m), itself))
    is_largest = problem.criterion.is_largest
    goal: dict[str, Any] = (
        {"objective": "kcenter"}
        if is_largest
        else {"objective": "facility-location", "opening_cost": siting.opening[units]}
    )
    return type(problem).unchecked(siting.costs(units).T, k, shapes, **goal)
