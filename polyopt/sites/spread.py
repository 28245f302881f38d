"""An instant bound from k + 1 clients that lie far apart: two of them must share a site. Plans take it first."""

import numpy as np

from polyopt._runtime.kernels import Array, blocks
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.proofs import SpreadClients, WithoutRules


def bound_by_spread(siting: Siting, clients: Array, state: SearchState) -> None:
    """Raise the bound to the least second-smallest cost from any site to `clients`.

    Costs are not negative, so this bounds their sum as well as their maximum.
    """
    if len(clients) <= siting.most:
        return
    bound = np.inf
    for part in blocks(siting.n_sites, len(clients)):
        if part.start and state.clock.expired:
            return
        bound = min(bound, np.partition(siting.costs(siting.all_sites[part], clients), 1, axis=1)[:, 1].min())
    record = SpreadClients(clients)
    state.raise_bound(bound, WithoutRules(record, False) if len(siting.fixed) else record)
