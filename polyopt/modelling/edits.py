"""A user's rows, variables and costs as arrays, and the shapes that they compile to.

Rows that keep a site open or cap its load become those shapes, for which the solvers have their best methods.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.charges import Charges, Variables
from polyopt.core.shapes import Extra, Resource, Rows, Shape
from polyopt.errors import InputError
from polyopt.modelling.boxes import boxed
from polyopt.modelling.linear import LinearModel
from polyopt.modelling.origin import BINARIES
from polyopt.problem import Problem

_MOST_RESOURCES = 8
_WORDING = "row {key} of the model is {total:g}, outside {lower:g} to {upper:g}"


class NeedsMipError(InputError):
    """An edit that only a MIP solver can take. The message says which, as a clause."""


@dataclass(frozen=True, eq=False)
class Edits:
    """lower ≤ Σ matrices[name] @ name ≤ upper, over `open`, `assign`, `left_out` and the user's `own` variables.

    `numbers` gives each row's place in `linear`.
    """

    plain: Problem
    linear: LinearModel
    numbers: Array
    matrices: dict[str, sparse.csr_array]
    lower: Array
    upper: Array
    own: list[Any]
    variables: Variables
    charges: Charges | None

    def only(self, rows: Array) -> "Edits":
        """The question whether just these rows can be met."""
        matrices = {name: matrix[rows] for name, matrix in self.matrices.items()}
        free = replace(self.variables, cost=np.zeros(len(self.own)))
        sides = self.lower[rows], self.upper[rows]
        return Edits(self.plain, self.linear, self.numbers[rows], matrices, *sides, self.own, free, None)

    @cached_property
    def problem(self) -> Problem:
        """The plain problem itself, if nothing was added."""
        return self.plain.edited(shapes) if (shapes := [*self.blocks, *self._extras()]) else self.plain

    @cached_property
    def blocks(self) -> dict[Shape, Array]:
        """Each shape, with the rows that it stands for."""
        counts = {name: np.diff(matrix.indptr) for name, matrix in self.matrices.items()}
        is_left, blocks = np.ones(len(self.lower), np.bool_), dict[Shape, Array]()
        on_sites = self.matrices["open"].sum(axis=1)
        keeps_open = (sum(counts.values()) == 1) & (on_sites == 1) & (self.lower == 1) & (self.upper >= 1)
        if (rows := np.flatnonzero(keeps_open)).size:
            blocks[self._as_rows("kept_open", rows, ["open"])], is_left[rows] = rows, False
        is_pure = (counts["variables"] + counts["left_out"] == 0) & (counts["open"] <= 1)
        for resource, rows in self._resources(
            np.flatnonzero(is_pure & (counts["assign"] > self.plain.n_points // 10 + 1))
        ):
            blocks[resource], is_left[rows] = rows, False
        if (rows := np.flatnonzero(is_left)).size:
            blocks[self._as_rows("edits", rows, [name for name in counts if counts[name][rows].any()] or ["open"])] = (
                rows
            )
        return blocks

    def _as_rows(self, name: str, rows: Array, kinds: list[str]) -> Rows:
        matrices = {
            kind: self.matrices[kind] if len(rows) == len(self.lower) else self.matrices[kind][rows] for kind in kinds
        }
        keys, sides = self.numbers[rows].tolist(), (self.lower[rows], self.upper[rows])
        return Rows(name, *sides, keys=keys, wording=_WORDING, slack=self._slack[rows], **matrices)

    @cached_property
    def _slack(self) -> Array:
        """What rounding can add to a row of integers: nothing if its factors are whole, in any unit."""
        count, integer = len(self.lower), self.variables.integer
        sums, terms, is_exact = np.zeros((2, count)), np.zeros(count), np.ones(count, np.bool_)
        for matrix in self.matrices.values():
            row = np.repeat(np.arange(count), np.diff(matrix.indptr))
            sums += [np.bincount(row, np.maximum(sign * matrix.data, 0), count) for sign in (1, -1)]
            terms += np.diff(matrix.indptr)
            is_exact[row[matrix.data != np.floor(matrix.data)]] = False
        is_exact &= sums.sum(axis=0) < 2**53
        has_reals = abs(self.matrices["variables"]) @ (1.0 * ~integer) > 0  # their terms set the leeway
        sides = np.nan_to_num(np.abs([self.lower, self.upper]), posinf=0.0).max(axis=0, initial=0.0)
        added = np.minimum(terms, self.plain.n_points + self.plain.units[0] + len(integer)) + 4
        return np.where(is_exact | has_reals, 0.0, added * EPSILON * (sides + sums.min(axis=0)))

    def _resources(self, rows: Array) -> list[tuple[Resource, Array]]:
        """From the rows that bound Σ_i amounts[i] · assign[i, j] for one unit j, grouped by their amounts."""
        (m, _), n, has_sites = self.plain.units, self.plain.n_points, self.plain.criterion.has_sites
        groups: dict[bytes, tuple[Array, Array, list[int]]] = {}
        for row in rows.tolist():
            (places, factors), (site, on_site) = (_entries(self.matrices[name], row) for name in ("assign", "open"))
            unit, sign = places[0] // n, np.sign(factors[0])
            if places[-1] // n != unit or (sign * factors < 0).any() or (site != unit).any():
                continue
            low, high = np.sort(sign * np.array([self.lower[row], self.upper[row]]))
            least, most = max(low - sign * on_site.sum(), 0.0), high - sign * on_site.sum()
            amounts = np.bincount(places - unit * n, sign * factors, n)
            _, bounds, members = groups.setdefault(amounts.tobytes(), (amounts, np.tile([[0], [np.inf]], m), []))
            least, most = max(least, bounds[0, unit]), min(most, bounds[1, unit])
            if least <= most and (low <= 0 <= high or not has_sites):  # otherwise it also decides whether j opens
                bounds[:, unit] = least, most
                members.append(row)
        largest = sorted((group for group in groups.values() if group[2]), key=lambda group: -len(group[2]))
        found = []
        for amounts, bounds, members in largest[:_MOST_RESOURCES]:
            is_exact = (amounts % 1 == 0).all() and amounts.sum() < 2**53
            found.append(
                (
                    Resource("capacity", amounts, bounds[0], bounds[1], 0.0 if is_exact else (n + 4) * EPSILON),
                    np.array(members),
                )
            )
        return found

    def _extras(self) -> list[Extra]:
        if not self.plain.criterion.has_sites and (self.own or self.charges):
            name = self.own[0].name if self.own else self.linear.owners[0].name
            raise NeedsMipError(f"k-means takes only rows over assign and left_out, and {name} goes beyond that")
        if not self.own:
            return [self.charges] if self.charges else []
        rows = np.flatnonzero(np.diff(self.matrices["variables"].indptr))
        least, most = self._activities(rows)
        upper, lower = np.isfinite(self.upper[rows]), np.isfinite(self.lower[rows])
        matrix = self.matrices["variables"][rows]
        rooms = (
            np.append((self.upper[rows] - taken)[upper], (given - self.lower[rows])[lower])
            for taken, given in ((most, least), (least, most))
        )
        variables = boxed(self.variables, sparse.vstack([matrix[upper], -matrix[lower]], format="csr"), *rooms)
        for at in np.flatnonzero(np.isinf(variables.upper - variables.lower))[:1]:
            raise NeedsMipError(f"{self.own[at].name} has no bounds, and none follow from its constraints")
        return [variables, *[self.charges] * bool(self.charges)]  # type: ignore[list-item]

    def _activities(self, rows: Array) -> Array:
        """The least and most that the clustering can add to these rows. A point takes one of its pairs."""
        n, ends = self.plain.n_points, np.zeros((2, len(rows)))
        for name in BINARIES:
            matrix = self.matrices[name][rows]
            row = np.repeat(np.arange(len(rows)), counts := np.diff(matrix.indptr))
            for end, sign in zip(ends, (-1, 1)):
                totals = np.bincount(row, gains := np.maximum(sign * matrix.data, 0), len(rows))
                for at in np.flatnonzero(counts > self.plain.units[0] // 2) if name == "assign" else ():
                    span, best = slice(*matrix.indptr[at : at + 2]), np.zeros(n)
                    np.maximum.at(best, matrix.indices[span] % n, gains[span])
                    totals[at] = best.sum()
                end += sign * totals
        return ends


def _entries(matrix: sparse.csr_array, row: int) -> tuple[Array, Array]:
    span = slice(*matrix.indptr[row : row + 2])
    return matrix.indices[span], matrix.data[span]
