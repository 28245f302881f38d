"""That the cuts of a priced tree hold for every solution. `core.cuts` then turns them into rows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from polyopt import proofs
from polyopt.certificates.replay import ROUNDOFF, indices, require
from polyopt.core.location import Location


def confirm_cuts(location: Location, cuts: Sequence[proofs.Cut]) -> None:
    for cut in cuts:
        if isinstance(cut, proofs.CapacityCut):
            _confirm_capacity(location, cut)
        elif isinstance(cut, proofs.ImplicationCut):  # its factors come from the rows, so any client and variable do
            indices(cut.client, location.n_clients)
            indices(cut.variable, len(location.constraints.variables))
    if cliques := [cut for cut in cuts if isinstance(cut, proofs.CliqueCut)]:
        _confirm_cliques(location, cliques)


def _confirm_cliques(location: Location, cuts: list[proofs.CliqueCut]) -> None:
    """Each two sites must break a row, even with all its other columns at their best ends."""
    constraints, variables = location.constraints, location.constraints.variables
    column, row, factor = constraints.variable_terms
    lows = [(row, np.minimum(factor * variables.lower[column], factor * variables.upper[column]))]
    lows += [(row, np.minimum(factor, 0.0)) for _, row, factor in (constraints.unit_terms, constraints.pair_terms)]
    room = constraints.row_limits + sum(
        np.bincount(row, 5e-10 * np.abs(low) - low, constraints.n_rows) for row, low in lows
    )
    site, row, factor = constraints.unit_terms
    is_large = (factor > 0) & (2 * factor * (1 - 1e-9) > room[row])
    shape = location.n_sites, constraints.n_rows
    large = sparse.csr_array((np.ones(is_large.sum()), (site[is_large], row[is_large])), shape=shape)
    shared = large @ large.T
    for cut in cuts:
        sites = indices(cut.sites, location.n_sites)
        clash = shared[sites][:, sites].toarray() > 0
        require(len(np.unique(sites)) == len(sites) and clash.all(), "Two sites of a clique may open together.")


def _confirm_capacity(location: Location, cut: proofs.CapacityCut) -> None:
    """With t sites too few, at least `rest` + (t − 1) · Q goes elsewhere, in clients of at most Q each."""
    limits = location.constraints.limits
    clients, sites = indices(cut.clients, location.n_clients), indices(cut.sites, limits.n_real)
    is_distinct = len(np.unique(clients)) == len(clients) and len(np.unique(sites)) == len(sites)
    require(is_distinct and len(limits.uses) > 0, "A cut repeats a client or a site, or the problem has no capacity.")
    amounts = limits.uses[0, clients]
    most = max(limits.upper[0, sites].max(initial=0.0), amounts.max(initial=0.0), cut.rest)
    is_needed = (
        cut.needed >= 1
        and cut.rest > 0
        and math.fsum(amounts) >= (cut.rest + (cut.needed - 1) * most) * (1 + 8 * ROUNDOFF)
    )
    require(is_needed, "The clients of a cut fit into fewer sites than it says.")
