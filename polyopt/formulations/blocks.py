"""Linear formulations as named sparse blocks: the source of both the fast path and the Pyomo model.

The other modules here return a `Formulation`, which `program` stacks into arrays for HiGHS.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array
from polyopt.formulations.highs import Program


@dataclass(frozen=True)
class Variables:
    """One variable per row of `index` (a key, or several); a single variable if it is None."""

    name: str
    index: Array | None
    cost: Array | float = 0.0
    lower: Array | float = 0.0
    upper: Array | float = np.inf
    integer: bool = False

    def __len__(self) -> int:
        return 1 if self.index is None else len(self.index)


@dataclass(frozen=True)
class Rows:
    """lower ≤ Σ terms[name] @ variables[name] ≤ upper, indexed like `Variables`."""

    name: str
    index: Array | None
    terms: dict[str, sparse.sparray]
    lower: Array | float = -np.inf
    upper: Array | float = np.inf

    def __len__(self) -> int:
        return 1 if self.index is None else len(self.index)


@dataclass(frozen=True)
class Formulation:
    """Minimise the variables' costs subject to the rows."""

    name: str
    variables: tuple[Variables, ...]
    rows: tuple[Rows, ...]

    def columns_of(self, name: str) -> slice:
        return _span(self.variables, name)

    def rows_of(self, name: str) -> slice:
        return _span(self.rows, name)

    def program(self, relaxed: bool = False) -> Program:
        """The blocks stacked into arrays; `relaxed` drops integrality."""
        grid = [
            [rows.terms.get(block.name, sparse.coo_array((len(rows), len(block)))) for block in self.variables]
            for rows in self.rows
        ]
        matrix = sparse.csr_array(sparse.block_array(grid))
        matrix.eliminate_zeros()
        return Program(
            cost=_stacked(self.variables, "cost"),
            lower=_stacked(self.variables, "lower"),
            upper=_stacked(self.variables, "upper"),
            integer=_stacked(self.variables, "integer") > (1 if relaxed else 0),
            matrix=matrix,
            row_lower=_stacked(self.rows, "lower"),
            row_upper=_stacked(self.rows, "upper"),
        )


def sums_by(groups: Array, n_groups: int, factors: Array | float = 1.0) -> sparse.coo_array:
    """The matrix whose row g adds up, times their factors, the variables of group g."""
    data = np.broadcast_to(np.asarray(factors, dtype=np.float64), groups.shape)
    return sparse.coo_array((data, (groups, np.arange(len(groups)))), shape=(n_groups, len(groups)))


def picks(columns: Array, n_columns: int, factors: Array | float = 1.0) -> sparse.coo_array:
    """The matrix whose row r holds variable `columns[r]`, times its factor."""
    return sums_by(columns, n_columns, factors).T


def _span(blocks: tuple[Variables, ...] | tuple[Rows, ...], name: str) -> slice:
    position = [block.name for block in blocks].index(name)
    start = sum(len(block) for block in blocks[:position])
    return slice(start, start + len(blocks[position]))


def _stacked(blocks: tuple[Variables, ...] | tuple[Rows, ...], attribute: str) -> Array:
    return np.concatenate([np.full(len(block), getattr(block, attribute), np.float64) for block in blocks])
