"""What the priced tree knows of the node that it is visiting. Its steering, programs and branching share this."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.location import Options
from polyopt.proofs import Exhausted, Prices
from polyopt.sites.priced.ascent import Dual
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.fixing import Blocks


@dataclass
class Findings:
    """What is known of the node being visited. `flow` holds the averaged values of the `short` options."""

    domain: Domain
    dual: Dual
    blocks: Blocks
    bound: float = -math.inf
    discarded: float = math.inf
    evidence: list[Prices | Exhausted] = field(default_factory=list)
    short: Any = None
    flow: Any = None
    is_sharp: bool = False  # the shares and the flow come from an LP, so that even a faint doubt is real

    def flow_on(self, options: Options, n_clients: int) -> Array:
        """The flow that is known, for other lists of options."""
        flow = np.zeros(len(options.cost))
        if self.short is not None and len(flow):
            used = np.flatnonzero(self.flow > 1e-3)
            keys = options.site * n_clients + options.client
            wanted = (np.searchsorted(self.short.start, used, "right") - 1) * n_clients + self.short.client[used]
            at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            flow[at[keys[at] == wanted]] = self.flow[used[keys[at] == wanted]]
        return flow
