"""Cuts as rows. The priced tree adds them to a problem, and its checker confirms and adds them again.

Capacity: let clients S need b sites by their total amount D, which is r more than b − 1 sites of the largest capacity
in J can hold. Then Σ_{j in J} open[j] + Σ_{i in S} min(1, d_i / r) · (1 − Σ_{j in J} assign[i, j]) ≥ b. This is the
residual capacity inequality (Magnanti, Mirchandani and Vachani, "The convex hull of two core capacitated network design
problems"), with its factors capped because no client is split.

Clique: of sites no two of which may open together, Σ open[j] ≤ 1.

Implication: if opening site j moves a variable v at least t_j from one end of its range, then for any one client i,
v is at least Σ_j t_j · assign[i, j] from that end.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Constraints, Terms
from polyopt.core.location import Location


def with_cuts(location: Location, cuts: Sequence[Any]) -> Location:
    """With a row for each record of `proofs.Cut`, after the problem's own."""
    if not cuts:
        return location
    constraints, n, variables = location.constraints, location.n_clients, location.constraints.variables
    parts: dict[str, list[Any]] = {
        name: [getattr(constraints, name)] for name in ("unit_terms", "pair_terms", "variable_terms")
    }
    limits: list[float] = []
    moves = forced_moves(constraints) if len(variables) else None

    def add(name: str, columns: Array, factors: Any) -> None:
        row = constraints.n_rows + len(limits)
        parts[name].append((columns, np.full(len(columns), row), np.full(len(columns), factors)))

    for cut in cuts:
        if hasattr(cut, "rest"):
            factors = np.minimum(constraints.uses[0, cut.clients] / cut.rest, 1.0)
            add("unit_terms", cut.sites, -1.0)
            add("pair_terms", (cut.sites[:, None] * n + cut.clients).ravel(), np.tile(factors, len(cut.sites)))
            limits.append(factors.sum() * (1 + 1e-10) - cut.needed)
        elif hasattr(cut, "sites"):
            add("unit_terms", cut.sites, 1.0)
            limits.append(1.0)
        else:
            assert moves is not None
            line = cut.variable + len(variables) * (not cut.is_raised)
            span = slice(*moves.indptr[line : line + 2])
            add("pair_terms", moves.indices[span].astype(np.int64) * n + cut.client, moves.data[span])
            add("variable_terms", np.array([cut.variable]), -1.0 if cut.is_raised else 1.0)
            limits.append(-variables.lower[cut.variable] if cut.is_raised else variables.upper[cut.variable])
    terms: dict[str, Any] = {name: Terms.of(some) if len(some) > 1 else some[0] for name, some in parts.items()}
    numbers, row_limits = np.arange(constraints.n_rows + len(cuts)), np.append(constraints.row_limits, limits)
    return replace(location, constraints=replace(constraints, row_numbers=numbers, row_limits=row_limits, **terms))


def forced_moves(constraints: Constraints) -> sparse.csr_array:
    """How far opening a site (column) must raise each variable from its lower bound, and then lower it from its upper.

    Only rows with one variable count.
    """
    variables, (column, row, factor), count = constraints.variables, constraints.variable_terms, constraints.n_rows
    variable, size = np.zeros(count, np.int64), np.zeros(count)
    variable[row], size[row] = column, factor
    site, row, factor = constraints.unit_terms
    kept = (factor > 0) & (np.bincount(constraints.variable_terms.row, minlength=count)[row] == 1)
    site, row, factor = site[kept], row[kept], factor[kept]
    widths = (variables.upper - variables.lower)[variable[row]]
    moves = widths * (1 - 1e-9) + (factor * (1 - 1e-8) - _slack(constraints)[row]) / np.abs(size[row])
    moves = np.where(variables.integer[variable[row]], np.ceil(moves), moves)
    moves, line = (
        np.minimum(moves, widths),
        variable[row] + len(variables) * (size[row] > 0),
    )
    order = np.argsort(-moves)[: np.count_nonzero(moves > 0)]
    order = order[np.unique(line[order] * constraints.n_units + site[order], return_index=True)[1]]
    return sparse.csr_array((moves[order], (line[order], site[order])), shape=(2 * len(variables), constraints.n_units))


def rival_sites(constraints: Constraints) -> sparse.csr_array:
    """Which two sites cannot both open, since each takes over half of a row's slack."""
    site, row, factor = constraints.unit_terms
    is_large = (factor > 0) & (factor * (1 - 1e-8) > _slack(constraints)[row] / 2)
    shape = constraints.n_units, constraints.n_rows
    large = sparse.csr_array((np.ones(is_large.sum(), np.bool_), (site[is_large], row[is_large])), shape=shape)
    return large @ large.T


def _slack(constraints: Constraints) -> Array:
    """No less than what each row leaves with every column at its best end."""
    variables, (column, row, factor), count = constraints.variables, constraints.variable_terms, constraints.n_rows
    least = np.minimum(factor * variables.lower[column], factor * variables.upper[column])
    slack = constraints.row_limits + 1e-12 * np.abs(constraints.row_limits)
    slack = slack + np.bincount(row, 1e-9 * np.abs(least) - least, count)
    for _, row, factor in (constraints.unit_terms, constraints.pair_terms):
        slack = slack - np.bincount(row, np.minimum(factor, 0.0), count) * (1 + 1e-9)
    return slack
