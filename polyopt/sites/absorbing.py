"""Getting rid of fixed sites: no client pays more than the nearest of them charges, so they fold into the costs.

k-center calls it, since its covers know no fixed sites.
"""

from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.siting import Siting


def with_absorbed(siting: Siting) -> Siting:
    """The choice of the other sites, without size bounds. The opening of the fixed ones counts as paid already."""
    served, count = siting.nearest(siting.fixed)[1], len(siting.fixed)

    def compute(sites: Array, clients: Array | None) -> Array:
        caps = served if clients is None else served[clients]
        return np.minimum(siting.costs(sites, clients), caps) if count < siting.most else np.tile(caps, (len(sites), 1))

    return replace(
        siting.without_sizes().without_fixed(),
        compute=compute,
        table=None if siting.table is None else compute(siting.all_sites, None),
        opening=siting.opening * siting.movable(siting.all_sites),
        fewest=max(siting.fewest - count, 1),
        most=max(siting.most - count, 1),
        own=False,
    )
