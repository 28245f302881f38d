"""Separators as rows, for the plan that finds them and the checker that has confirmed them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from polyopt.core.shapes import Rows


def separator_rows(separators: Sequence[Any], n_units: int, n: int) -> Rows:
    """assign[a, u] + assign[b, u] − Σ assign[c, u] ≤ open[u], over the c between a and b.

    From Validi, Buchanan and Lykhovyd, "Imposing contiguity constraints in political districting models".
    """
    units, columns, factors = [], [], []
    for cut in separators:
        for first in cut.firsts.tolist():
            for second, unit in zip(cut.seconds.tolist(), cut.units.tolist()):
                units.append(unit)
                columns.append(unit * n + np.append([first, second], cut.between).astype(np.int64))
                factors.append(np.append([1.0, 1.0], -np.ones(len(cut.between))))
    count, starts = len(units), np.cumsum([0, *map(len, columns)])
    assign = sparse.csr_array((np.concatenate(factors), np.concatenate(columns), starts), shape=(count, n_units * n))
    assign.sort_indices()
    opened = sparse.csr_array((-np.ones(count), units, np.arange(count + 1)), shape=(count, n_units))
    return Rows("connected", np.full(count, -np.inf), np.zeros(count), opened, assign)
