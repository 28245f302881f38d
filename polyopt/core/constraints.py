"""A problem's shapes as flat arrays over clients and units, for the kernels of solvers and checkers.

A *client* is a group of points that stay together. If points may be left out, one more unit, the last, takes them:
it is always open and has no bounds. Every row is written as Σ factor · column ≤ limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core.charges import Variables
from polyopt.core.shapes import ALLOWANCE, Resource, Rows, Shape, Shapes

_WIDENING = 1e-13  # a bound must hold whatever the order in which the amounts are added up


class Terms(NamedTuple):
    """The entries of a sparse matrix, in the order of their columns."""

    column: Array
    row: Array
    factor: Array

    @classmethod
    def of(cls, parts: list[tuple[Array, Array, Array]]) -> "Terms":
        """Entries in the same place are added up."""
        empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        column, row, factor = (np.concatenate(arrays) for arrays in zip(empty, *parts))
        order = np.argsort(column * (row.max(initial=0) + 1) + row, kind="stable")
        column, row, factor = column[order], row[order], factor[order]
        firsts = np.flatnonzero(np.append(True, (np.diff(column) != 0) | (np.diff(row) != 0))[: len(row)])
        if len(firsts) < len(row):
            column, row, factor = column[firsts], row[firsts], np.add.reduceat(factor, firsts)
        return cls(column, row, factor) if factor.all() else cls(*(each[factor != 0] for each in (column, row, factor)))

    def at(self, columns: Array) -> "Terms":
        """The matrix whose column c is column `columns[c]` of this one."""
        return self.in_spans(columns, 1)

    def in_spans(self, firsts: Array, width: int) -> "Terms":
        """The matrix of the `width` columns from each of `firsts` on."""
        if not len(self.row):
            return self
        first = np.searchsorted(self.column, firsts)
        counts = np.searchsorted(self.column, firsts + width) - first
        taken = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        moved = self.column[taken] + np.repeat(np.arange(len(firsts)) * width - firsts, counts)
        return Terms(moved, self.row[taken], self.factor[taken])

    def in_rows(self, place: Array) -> "Terms":
        """With each row at its new `place`, and without those whose place is −1."""
        kept = (row := place[self.row]) >= 0
        return Terms(self.column[kept], row[kept], self.factor[kept])

    def totals(self, n_rows: int, values: Array | None = None) -> Array:
        """The rows' sums with these values for the columns; by default, with ones."""
        return np.bincount(self.row, self.factor if values is None else self.factor * values[self.column], n_rows)


class Limits(NamedTuple):
    """What holds within one cluster. `uses` has a row per resource, as do its bounds by unit.

    `own[j]` is the client that unit j serves if it opens, or −1. A client's rivals, which it may not join in one
    of the first `n_real` units, are rival[rival_start[i]:rival_start[i + 1]]; `rival_pair` numbers those pairs.
    """

    uses: Array
    lower: Array
    upper: Array
    own: Array
    rival_start: Array
    rival: Array
    rival_pair: Array
    n_real: int


@dataclass(frozen=True, eq=False)
class Constraints:
    """`pair_terms` has the column unit · n_clients + client. `stranded` clients can only be left out.

    In a `part`, `row_numbers` says which rows of the whole remain.
    """

    groups: Array
    n_real: int
    uses: Array
    lower: Array
    upper: Array
    own: Array
    apart: Array
    stranded: Array
    fixed: Array
    row_numbers: Array
    row_limits: Array
    unit_terms: Terms
    pair_terms: Terms
    variable_terms: Terms
    variables: Variables

    @classmethod
    def of(cls, shapes: Shapes, own: bool) -> "Constraints":
        """With `own`, unit j is point j. Saved records rely on the order of clients, resources, pairs and rows."""
        groups, m, has_bin = shapes.groups, shapes.n_units, shapes.most_left_out > 0
        n, resources = int(groups.max()) + 1, _resources_of(shapes)
        lower, upper = np.zeros((len(resources), m + has_bin)), np.full((len(resources), m + has_bin), np.inf)
        for position, resource in enumerate(resources):
            lower[position, :m], upper[position, :m] = resource.lower, resource.upper
        apart = np.unique(np.sort(groups[shapes.apart], axis=1), axis=0)
        rows = _rows_as_terms(shapes, n)
        return cls(
            groups,
            m,
            np.array([np.bincount(groups, resource.amounts) for resource in resources]).reshape(-1, n),
            lower,
            upper,
            np.append(groups if own else np.full(m, -1), np.full(int(has_bin), -1)),
            apart[apart[:, 0] != apart[:, 1]],
            apart[apart[:, 0] == apart[:, 1], 0],
            np.append(shapes.fixed, np.full(int(has_bin), m)),
            np.arange(len(rows[0])),
            *rows,
            shapes.variables,
        )

    @property
    def n_clients(self) -> int:
        return self.uses.shape[1]

    @property
    def n_units(self) -> int:
        return len(self.own)

    @property
    def n_rows(self) -> int:
        return len(self.row_limits)

    @cached_property
    def limits(self) -> Limits:
        """For bounds on the cost: no clustering that `holds` accepts is outside these."""
        lower, upper = self.lower * (1 - _WIDENING), self.upper * (1 + _WIDENING)
        for uses, least, most in zip(self.uses, lower, upper):
            step = uses.min(where=uses > 0, initial=np.inf)
            if step < np.inf and (np.abs(uses / step - np.round(uses / step)) <= 1e-15 * uses / step).all():
                # All totals are multiples of one amount, so the bounds are too.
                least[:] = np.maximum(least, np.ceil(least / step) * step * (1 - _WIDENING))
                most[:] = np.minimum(most, np.floor(most / step) * step * (1 + _WIDENING))
            least[least <= np.where(self.own >= 0, uses[self.own], 0.0)] = 0.0
        ends = np.concatenate([self.apart, self.apart[:, ::-1]])
        order = np.argsort(ends[:, 0], kind="stable")
        starts = np.searchsorted(ends[order, 0], np.arange(self.n_clients + 1))
        rivals = starts, ends[order, 1], order % max(len(self.apart), 1)
        return Limits(np.ascontiguousarray(self.uses), lower, upper, self.own, *rivals, self.n_real)

    @cached_property
    def usual_terms(self) -> Array:
        """For each row, the mean size of its factors on units and pairs; 1 if it has none."""
        rows, sizes = (np.concatenate(pair) for pair in zip(self.unit_terms[1:], self.pair_terms[1:]))
        totals = np.bincount(rows, np.abs(sizes), self.n_rows)
        return np.where(totals > 0, totals / np.maximum(np.bincount(rows, minlength=self.n_rows), 1), 1.0)

    @cached_property
    def is_loose(self) -> bool:
        """Whether few units have bounds and no clients are rivals, so that the open units nearly decide all."""
        is_bounded = ((self.limits.lower > 0) | (self.upper < np.inf)).any(axis=0)
        return bool(is_bounded.mean() <= 0.5 and not len(self.apart))

    @cached_property
    def is_over_pairs(self) -> Array:
        """Which rows have terms on pairs."""
        return np.bincount(self.pair_terms.row, minlength=self.n_rows) > 0

    @cached_property
    def only_clients(self) -> Array:
        """For each row whose pairs all belong to one client, that client; otherwise −1."""
        (column, row, _), found = self.pair_terms, np.full(self.n_rows, -1)
        found[row] = client = column % self.n_clients
        found[row[client != found[row]]] = -1
        return found

    def loads(self, unit_of: Array) -> Array:
        """Each resource's total by unit."""
        return np.array([np.bincount(unit_of, uses, self.n_units) for uses in self.uses]).reshape(-1, self.n_units)

    def row_room(self, unit_of: Array, units: Array) -> Array:
        """What the rows' limits leave for the variables."""
        by_pairs = self.pair_terms.at(unit_of * self.n_clients + np.arange(self.n_clients)).totals(self.n_rows)
        return self.row_limits - (by_pairs + self.unit_terms.at(units).totals(self.n_rows))

    def fit_into(self, room: Array, values: Array) -> bool:
        """Whether the variables do, but for a share of the terms on those that are no integers."""
        column, row, factor = self.variable_terms
        terms = factor * values[column]
        terms -= 0.5 * ALLOWANCE * np.abs(terms) * ~self.variables.integer[column]
        return bool((np.bincount(row, terms, self.n_rows) <= room).all())

    def holds(self, unit_of: Array, units: Array, values: Array) -> bool:
        """Whether all is well with `units` open, each client in its `unit_of`, and the variables at `values`."""
        is_open, own = np.bincount(units, minlength=self.n_units), self.own[units]
        loads, (first, second) = self.loads(unit_of)[:, units], unit_of[self.apart].T
        return bool(
            is_open.max() == 1
            and is_open[unit_of].all()
            and is_open[self.fixed].all()
            and ((own < 0) | (unit_of[own] == units)).all()
            and ((self.lower[:, units] <= loads) & (loads <= self.upper[:, units])).all()
            and ((first != second) | (first == self.n_real)).all()
            and (unit_of[self.stranded] == self.n_real).all()
            and (not self.n_rows or self.fit_into(self.row_room(unit_of, units), values))
        )

    def barred(self, units: Array) -> Array:
        """Which clients (columns) the units (rows) can never serve."""
        limits, own = self.limits, self.own[units]
        barred = np.zeros((len(units), self.n_clients), np.bool_)
        for uses, upper in zip(self.uses, limits.upper[:, units]):
            if uses.max() > (room := upper - np.where(own >= 0, uses[own], 0.0)).min():
                barred |= uses > room[:, None]
        barred[np.flatnonzero(own >= 0), own[own >= 0]] = False
        for position in np.flatnonzero(own >= 0) if len(self.apart) else ():
            rivals = slice(limits.rival_start[own[position]], limits.rival_start[own[position] + 1])
            barred[position, limits.rival[rivals]] = True
        barred[np.ix_(units < self.n_real, self.stranded)] = True
        if self.n_rows:
            forbidden, needed, client = self._decided_by_rows
            counts = np.zeros(barred.shape, np.int64) if len(client) else None
            for line, unit in enumerate(units.tolist()):
                first = unit * self.n_clients
                barred[line, _between(forbidden, first, first + self.n_clients) - first] = True
                if counts is not None:
                    np.add.at(counts[line], _between(needed, first, first + self.n_clients) - first, 1)
            if counts is not None:
                barred |= counts < np.bincount(client, minlength=self.n_clients)
        return barred

    @cached_property
    def _decided_by_rows(self) -> tuple[Array, Array, Array]:
        """From rows over pairs alone: the pairs that break one by themselves, the pairs that meet a row which its only
        client must meet, and that client for each such row.
        """
        (column, row, factor), limits = self.pair_terms, self.row_limits
        is_plain = np.bincount(np.append(self.unit_terms.row, self.variable_terms.row), minlength=self.n_rows) == 0
        if not (kept := is_plain[row]).all():
            column, row, factor = column[kept], row[kept], factor[kept]
        is_lone = is_plain & (self.only_clients >= 0)
        stands_alone = is_lone | (np.bincount(row, factor < 0, self.n_rows) == 0)
        is_needed, breaks = is_lone & (limits < 0), factor > limits[row]
        return column[stands_alone[row] & breaks], column[is_needed[row] & ~breaks], self.only_clients[is_needed]

    def part(self, clients: Array, units: Array, unit_of: Array, opened: Array, values: Array) -> "Constraints":
        """What remains for `clients` and `units`, while all others stay as they are in a solution.

        `units` ascend and hold all of those clients, and the last unit if it takes the points left out.
        """
        inside, place = np.full(self.n_clients, -1), np.full(self.n_units, -1)
        inside[clients], place[units] = np.arange(len(clients)), np.arange(len(units))
        rest = np.flatnonzero(inside < 0)
        held = np.array([np.bincount(unit_of[rest], uses[rest], self.n_units)[units] for uses in self.uses])
        held, is_held = held.reshape(-1, len(units)), np.isin(units, unit_of[rest])
        limits = self.row_limits - self.pair_terms.at(unit_of[rest] * self.n_clients + rest).totals(self.n_rows)
        limits = limits - self.unit_terms.at(opened[place[opened] < 0]).totals(self.n_rows)
        pairs = (units[:, None] * self.n_clients + clients).ravel() if self.n_rows else units[:0]
        terms = self.unit_terms.at(units), self.pair_terms.at(pairs), self.variable_terms
        rows = np.unique(np.concatenate([each.row for each in terms]))
        unit_terms, pair_terms, variable_terms = (each._replace(row=np.searchsorted(rows, each.row)) for each in terms)
        return replace(
            self,
            groups=np.arange(len(clients)),
            n_real=int((units < self.n_real).sum()),
            uses=self.uses[:, clients],
            lower=np.ascontiguousarray(np.maximum(self.lower[:, units] - held, 0.0)),
            upper=np.ascontiguousarray(np.maximum(self.upper[:, units] - held, 0.0)),
            own=np.where(self.own[units] >= 0, inside[self.own[units]], -1),
            apart=inside[self.apart][(inside[self.apart] >= 0).all(axis=1)],
            stranded=inside[self.stranded][inside[self.stranded] >= 0],
            fixed=np.flatnonzero(is_held | np.isin(units, self.fixed)),
            row_numbers=self.row_numbers[rows],
            row_limits=limits[rows],
            unit_terms=unit_terms,
            pair_terms=pair_terms,
            variable_terms=variable_terms,
        )


def prices_by_shape(shapes: Shapes, prices: Any) -> dict[Shape, Array]:
    """A `Prices` record by resource and unit, and by block and row. A price is positive at the upper bound."""
    resources, width = _resources_of(shapes), shapes.n_units + (shapes.most_left_out > 0)
    by_place = np.bincount(prices.places, prices.place_prices, len(resources) * width).reshape(-1, width)
    found: dict[Shape, Array] = dict(zip(resources, by_place))
    by_row, first = dict(zip(prices.rows.tolist(), prices.row_prices.tolist())), 0
    for rows, sign, _, kept in _sides_of(shapes):
        by_side = [by_row.get(row, 0.0) for row in range(first, first + len(kept))]
        first += len(kept)
        found[rows] = found.get(rows, 0.0) + sign * np.bincount(kept, by_side, len(rows.lower))
    return found


def _resources_of(shapes: Shapes) -> tuple[Resource, ...]:
    return *shapes.loads, *shapes.resources[: shapes.sizes in shapes.resources]


def _sides_of(shapes: Shapes) -> Iterator[tuple[Rows, float, Array, Array]]:
    """Each block with its upper sides and then its lower: the sign, the sides, and the rows that have one."""
    for rows in shapes.open_rows:
        for sign, side in ((1.0, rows.allowed[1]), (-1.0, rows.allowed[0])):
            yield rows, sign, side, np.flatnonzero(sign * side < np.inf)


def _between(ascending: Array, low: int, high: int) -> Array:
    return ascending[slice(*np.searchsorted(ascending, [low, high]))]


def _rows_as_terms(shapes: Shapes, n_clients: int) -> tuple[Array, Terms, Terms, Terms]:
    """The limits, and the terms on units, pairs and variables."""
    limits: list[Array] = [np.empty(0)]
    parts: dict[str, list] = {"open": [], "assign": [], "variables": []}
    for rows, sign, side, kept in _sides_of(shapes):
        first = sum(map(len, limits))
        limits.append(sign * side[kept])
        for name, matrix in rows.matrices.items():
            entries = (matrix if len(kept) == len(side) else matrix[kept]).tocoo()
            column = entries.col.astype(np.int64)
            if name == "left_out" and not shapes.most_left_out:
                continue
            if name == "left_out" or (name == "assign" and n_clients < shapes.n_points):
                unit, point = np.divmod(column, shapes.n_points) if name == "assign" else (shapes.n_units, column)
                name, column = "assign", unit * n_clients + shapes.groups[point]
            parts[name].append((column, first + entries.row.astype(np.int64), sign * entries.data))
    return np.concatenate(limits), Terms.of(parts["open"]), Terms.of(parts["assign"]), Terms.of(parts["variables"])
