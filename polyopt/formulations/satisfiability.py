"""Weighted Max-2-SAT as a mixed-integer program.

`reductions.sat` takes exact optima from it.
"""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.formulations.blocks import Formulation, Rows, Variables, picks


def max_2_sat(literals: Array, weights: Array, n_variables: int) -> Formulation:
    """Row c of `literals` is a clause: v for variable v, counted from 1, and −v for its negation.

    minimise  Σ weights[c] missed[c]
    clause    missed[c] + Σ_{v in c} true[v] + Σ_{−v in c} (1 − true[v]) ≥ 1
    """
    each = np.arange(len(weights))
    true = Variables("true", np.arange(1, n_variables + 1), upper=1.0, integer=True)
    first, second = (picks(np.abs(column) - 1, n_variables, np.sign(column)) for column in literals.T)
    rows = Rows(
        "clause", each, {"true": first + second, "missed": picks(each, len(each))}, 1 - (literals < 0).sum(axis=1)
    )
    return Formulation("max_2_sat", (true, Variables("missed", each, weights, upper=1.0, integer=True)), (rows,))
