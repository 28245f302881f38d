"""Capacity cuts as rows. The priced tree adds them to a problem, and its checker confirms and adds them again.

Let clients S need b sites by their total amount D, which is r more than b − 1 sites of the largest capacity in J can
hold. Then Σ_{j in J} open[j] + Σ_{i in S} min(1, d_i / r) · (1 − Σ_{j in J} assign[i, j]) ≥ b. This is the residual
capacity inequality (Magnanti, Mirchandani and Vachani, "The convex hull of two core capacitated network design
problems"), with its factors capped because no client is split.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.constraints import Terms
from polyopt.core.location import Location


class Cut(Protocol):
    """S, J, b and r, as `proofs.CapacityCut` holds them."""

    @property
    def clients(self) -> Array: ...
    @property
    def sites(self) -> Array: ...
    @property
    def needed(self) -> int: ...
    @property
    def rest(self) -> float: ...


def with_cuts(location: Location, cuts: Sequence[Cut]) -> Location:
    """With a row for each, after the problem's own."""
    if not cuts:
        return location
    constraints, on_units, on_pairs, limits = location.constraints, [], [], []
    for row, cut in enumerate(cuts, constraints.n_rows):
        factors = np.minimum(constraints.uses[0, cut.clients] / cut.rest, 1.0)
        pairs = (cut.sites[:, None] * location.n_clients + cut.clients).ravel()
        on_units.append((cut.sites, np.full(len(cut.sites), row), np.full(len(cut.sites), -1.0)))
        on_pairs.append((pairs, np.full(len(pairs), row), np.tile(factors, len(cut.sites))))
        limits.append(factors.sum() * (1 + 1e-10) - cut.needed)
    constraints = replace(
        constraints,
        row_numbers=np.arange(constraints.n_rows + len(cuts)),
        row_limits=np.append(constraints.row_limits, limits),
        unit_terms=Terms.of([constraints.unit_terms, *on_units]),
        pair_terms=Terms.of([constraints.pair_terms, *on_pairs]),
    )
    return replace(location, constraints=constraints)
