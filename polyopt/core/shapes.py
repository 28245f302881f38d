"""The few shapes that every rule compiles to: resources, pairs and linear rows.

Solvers, checkers, Pyomo models and the wording of violations read only these, so none of them knows a rule by name.
A *unit* is what bounds belong to: a cluster for k-means, and a candidate otherwise.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyopt._runtime.kernels import Array
from polyopt._runtime.validation import as_rows
from polyopt.core.charges import Charges, Variables
from polyopt.core.layouts import Graph, Layout, Named, Shared
from polyopt.core.shape_checks import floats, refuse, require_ordered, require_wording, vector
from polyopt.errors import InputError

# A total may miss its bound by this share, since sums of decimal fractions are not exact.
ALLOWANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Resource:
    """An amount of 0 or more per point, whose total in each cluster lies between its unit's `least` and `most`.

    Messages and Pyomo call the bounds `{name}_min` and `{name}_max`.
    """

    name: str
    amounts: Array
    least: Array
    most: Array
    allowance: float = ALLOWANCE
    wording: str = "cluster {cluster} has the {name} {total:,.10g}, outside {least:,.10g} to {most:,.10g}"

    @cached_property
    def lower(self) -> Array:
        return self.least * (1 - self.allowance)

    @cached_property
    def upper(self) -> Array:
        return self.most * (1 + self.allowance)

    @property
    def binds(self) -> bool:
        return bool(self.least.any() or self.most.min() < self.amounts.sum())

    def checked(self, n_points: int, n_units: int, unit: str) -> "Resource":
        """With arrays of floats. Raises for what the kernels, which check no index, would misread."""
        amounts = vector(self.amounts, "amounts", n_points, "point").astype(np.float64)
        least, most = vector(self.least, "least", n_units, unit), vector(self.most, "most", n_units, unit)
        for name, values in (("amounts", amounts), ("least", least)):
            refuse((values < 0) | np.isinf(values), values, name, "Use finite numbers of 0 or more.")
        refuse(most < 0, most, "most", "Use 0 or more, or inf for no limit.")
        require_ordered(least, most, "least", "most")
        require_wording(self.wording, cluster="0", name="", side="", total=0.0, least=0.0, most=0.0, bound=0.0)
        if not 0 <= self.allowance < 1:
            raise InputError(f"allowance is {self.allowance}. Use a small share, such as {ALLOWANCE:g}.")
        return replace(self, amounts=amounts, least=least, most=most)

    def totals(self, labels: Array, k: int) -> Array:
        return np.bincount(labels + 1, self.amounts, k + 1)[1:]

    def misses(self, totals: Array, units: Array) -> Array:
        """How far each total is outside the bounds of its unit."""
        return np.maximum(np.maximum(self.lower[units] - totals, totals - self.upper[units]), 0.0)

    def broken(self, labels: Array, units: Array, names: Sequence[str]) -> list[str]:
        totals, found = self.totals(labels, len(units)), []
        misses = self.misses(totals, units)
        for cluster in np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)].tolist():  # the worst first
            total, least, most = totals[cluster], self.least[units[cluster]], self.most[units[cluster]]
            side, bound = ("min", least) if total < least else ("max", most)
            values = {"total": total, "least": least, "most": most, "side": side, "bound": bound}
            found.append(self.wording.format(cluster=names[cluster], name=self.name, **values))
        return found


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows of two points that share a cluster or are both left out (`together`), or that never share one."""

    name: str
    pairs: Array
    together: bool

    def checked(self, n_points: int, n_units: int, unit: str) -> "Pairs":
        """With an array of row numbers."""
        pairs = as_rows(self.pairs, "pairs", n_points, pairs=True)
        return replace(self, pairs=pairs) if len(pairs) or self.pairs is None else self

    def broken(self, labels: Array, units: Array, names: Sequence[str]) -> list[str]:
        first, second = labels[self.pairs].T
        wrong = first != second if self.together else (first == second) & (first >= 0)
        return [f"rows {a} and {b} are not {'together' if self.together else 'apart'}" for a, b in self.pairs[wrong]]


@dataclass(frozen=True, eq=False)
class Rows:
    """lower ≤ open @ y + assign @ x + left_out @ z + variables @ v ≤ upper, where each matrix may be None.

    y has a 1 for each open unit, z for each point that is left out, and x at unit · n + point for each other point.
    v holds the `Variables`, which a rule cannot declare. Points may be left out only if some rows have `left_out`.
    `keys` name the rows. `slack` says by how much each may be missed, if not by the usual allowance for rounding.
    """

    name: str
    lower: Array
    upper: Array
    open: Any = None
    assign: Any = None
    left_out: Any = None
    variables: Any = None
    keys: Sequence[Any] | None = None
    wording: str = "{name}[{key}] is {total:g}, outside {lower:g} to {upper:g}"
    slack: Array | None = None

    @cached_property
    def matrices(self) -> dict[str, sparse.csr_array]:
        """Those that were given, by name."""
        given = {name: getattr(self, name) for name in ("open", "assign", "left_out", "variables")}
        return {name: sparse.csr_array(each, dtype=np.float64) for name, each in given.items() if each is not None}

    @cached_property
    def allowed(self) -> tuple[Array, Array]:
        """The two sides, with an allowance for rounding unless all the row's numbers are whole and its sums exact."""
        count, sides = len(self.lower), np.array([self.lower, self.upper], np.float64)
        if self.slack is not None:
            return sides[0] - self.slack, sides[1] + self.slack
        inexact, smallest = np.zeros(count, np.bool_), np.full(count, np.inf)
        for matrix in self.matrices.values():
            row, sizes = np.repeat(np.arange(count), np.diff(matrix.indptr)), np.abs(matrix.data)
            inexact[row[(sizes % 1 != 0) | (sizes > 1e12)]] = True
            np.minimum.at(smallest, row[sizes > 0], sizes[sizes > 0])
        slack = ALLOWANCE * inexact * np.nan_to_num(np.maximum(np.abs(sides), smallest), posinf=0.0)
        return sides[0] - slack[0], sides[1] + slack[1]

    def checked(self, n_points: int, n_units: int, unit: str) -> "Rows":
        """With arrays of floats as sides. Raises for what the kernels, which check no index, would misread."""
        lower = vector(self.lower, "lower", None, "row")
        upper = vector(self.upper, "upper", len(lower), "row")
        refuse(lower == np.inf, lower, "lower", "Use -inf for no limit.")
        refuse(upper == -np.inf, upper, "upper", "Use inf for no limit.")
        if self.variables is not None:
            raise InputError("a rule cannot declare variables. Use open, assign and left_out.")
        columns = {
            "open": (n_units, unit),
            "assign": (n_units * n_points, f"{unit} and point, at {unit} * {n_points} + point"),
            "left_out": (n_points, "point"),
        }
        given = {name: matrix for name in columns if (matrix := getattr(self, name)) is not None}
        if len(lower) and not given:
            raise InputError("there is no matrix. Give open, assign or left_out.")
        for name, matrix in given.items():
            matrix, (width, per) = matrix if sparse.issparse(matrix) else floats(matrix, name), columns[name]
            if matrix.shape != (len(lower), width):
                raise InputError(
                    f"{name} has the shape {matrix.shape}, but needs {(len(lower), width)}: a row per entry of lower, "
                    f"and a column per {per}."
                )
            if not np.isfinite(sparse.csr_array(matrix).data).all():
                raise InputError(f"{name} holds NaN or inf. Use finite numbers.")
        if self.keys is not None and len(self.keys) != len(lower):
            raise InputError(f"keys has {len(self.keys)} entries, but needs one per row, {len(lower)}.")
        require_ordered(lower, upper, "lower", "upper")
        if len(lower):
            key = 0 if self.keys is None else self.keys[0]
            require_wording(self.wording, name="", key=key, total=0.0, lower=0.0, upper=0.0)
        return replace(self, lower=lower, upper=upper)

    def totals(self, labels: Array, units: Array, values: Array | None = None) -> Array:
        served, totals = np.flatnonzero(labels >= 0), np.zeros(len(self.lower))
        ones = {"open": units, "assign": units[labels[served]] * len(labels) + served}
        ones["left_out"] = np.flatnonzero(labels < 0)
        for name, matrix in self.matrices.items():
            if name == "variables":
                totals += matrix @ values
            else:
                hit = np.flatnonzero(np.isin(matrix.indices, ones[name]))
                totals += np.bincount(np.searchsorted(matrix.indptr, hit, "right") - 1, matrix.data[hit], len(totals))
        return totals

    def broken(self, labels: Array, units: Array, names: Sequence[str], reals: Array, values: Array) -> list[str]:
        """A row may also be missed by a share of its terms on the variables that are `reals`."""
        totals, (lower, upper) = self.totals(labels, units, values), self.allowed
        if "variables" in self.matrices:
            leeway = ALLOWANCE * (abs(self.matrices["variables"]) @ np.abs(values * reals))
            if ((totals < lower) | (totals > upper)).any():  # such rows have no slack for the order of adding up
                sizes = replace(self, **{name: abs(matrix) for name, matrix in self.matrices.items()})
                leeway += (
                    1e-13 * sizes.totals(labels, units, np.abs(values)) * (abs(self.matrices["variables"]) @ reals > 0)
                )
            lower, upper = lower - leeway, upper + leeway
        return [
            self.wording.format(
                name=self.name,
                key=row if self.keys is None else self.keys[row],
                total=totals[row],
                lower=self.lower[row],
                upper=self.upper[row],
            )
            for row in np.flatnonzero(~((lower <= totals) & (totals <= upper))).tolist()
        ]


Shape = Resource | Pairs | Rows
Extra = Variables | Charges | Layout


@dataclass(frozen=True, eq=False)
class Shapes:
    """All of a problem's shapes. `sizes` counts the points, and is among the `resources` if it excludes anything."""

    sizes: Resource
    resources: tuple[Resource, ...] = ()
    pairs: tuple[Pairs, ...] = ()
    rows: tuple[Rows, ...] = ()
    variables: Variables = field(default_factory=Variables)
    charges: Charges | None = None
    named: Named | None = None
    graph: Graph | None = None
    is_shared: bool = False

    @classmethod
    def of(cls, sizes: Resource, shapes: Iterable[Shape | Extra]) -> "Shapes":
        """Without those that exclude nothing."""
        shapes = list(shapes)
        charges = [each for each in shapes if isinstance(each, Charges)]
        return cls(
            sizes,
            tuple(each for each in shapes if isinstance(each, Resource) and each.binds),
            tuple(each for each in shapes if isinstance(each, Pairs) and len(each.pairs)),
            tuple(each for each in shapes if isinstance(each, Rows) and len(each.lower)),
            next((each for each in shapes if isinstance(each, Variables)), Variables()),
            reduce(operator.add, charges) if charges else None,
            next((each for each in shapes if isinstance(each, Named)), None),
            next((each for each in shapes if isinstance(each, Graph)), None),
            Shared() in shapes,
        )

    @property
    def n_points(self) -> int:
        return len(self.sizes.amounts)

    @property
    def n_units(self) -> int:
        return len(self.sizes.least)

    @property
    def beyond_sizes(self) -> bool:
        """Whether the best assignment to given centres is more than a transport problem, or centres are restricted."""
        layouts = self.named or self.graph or self.is_shared
        return bool(self.loads or self.pairs or self.rows or len(self.variables) or self.charges or layouts)

    @property
    def is_charged(self) -> bool:
        """Whether the cost is more than the objective."""
        return self.charges is not None or bool(self.variables.cost.any())

    @property
    def weight(self) -> float:
        return 1.0 if self.charges is None else self.charges.weight

    def least_charge(self, most_open: int | None) -> float:
        """No solution pays less beside the objective."""
        if (charges := self.charges) is None:
            return self.variables.extremes[0]
        on_units = np.sort(np.minimum(charges.open, 0.0))[:most_open]
        return math.fsum([self.variables.extremes[0], *charges.constants, *on_units, *charges.least_by_point])

    def charged(self, cost: float, labels: Array, units: Array, values: Array | None) -> float:
        """The whole cost of a solution whose objective is `cost`."""
        if self.named is not None:
            cost += float(self.named.cost @ self.named.moved(labels))
        if not self.is_charged or cost == math.inf:
            return cost
        on_variables = self.variables.cost * (0.0 if values is None else values)
        terms = () if self.charges is None else self.charges.terms(labels, units)
        return math.fsum([self.weight * cost, *on_variables, *terms])

    @property
    def loads(self) -> tuple[Resource, ...]:
        """The resources other than `sizes`."""
        return tuple(each for each in self.resources if each is not self.sizes)

    @cached_property
    def together(self) -> Array:
        return np.concatenate([np.empty((0, 2), np.int64), *(each.pairs for each in self.pairs if each.together)])

    @cached_property
    def apart(self) -> Array:
        return np.concatenate([np.empty((0, 2), np.int64), *(each.pairs for each in self.pairs if not each.together)])

    @cached_property
    def links(self) -> sparse.csr_array:
        """The graph of the pairs that stay together."""
        return sparse.csr_array((np.ones(len(self.together)), tuple(self.together.T)), shape=(self.n_points,) * 2)

    @cached_property
    def groups(self) -> Array:
        """A number per point, which the points that must stay together share, in the order of their first points."""
        if not len(self.together):
            return np.arange(self.n_points)
        return connected_components(self.links, directed=False)[1].astype(np.int64)

    @cached_property
    def fixed(self) -> Array:
        """The units that rows of the form open[j] ≥ 1 keep open."""
        found = [rows.matrices["open"].indices for rows in self.rows if _fixes_units(rows)]
        return np.unique(np.concatenate([np.empty(0, np.int64), *found]))

    @cached_property
    def most_left_out(self) -> int:
        """No clustering leaves more points out."""
        if not any("left_out" in rows.matrices for rows in self.rows):
            return 0
        return int(min([self.n_points, *(rows.upper[0] for rows in self.rows if _counts_left_out(rows))]))

    @property
    def open_rows(self) -> tuple[Rows, ...]:
        """The rows that say more than `fixed` does."""
        return tuple(rows for rows in self.rows if not _fixes_units(rows))

    @property
    def general_rows(self) -> tuple[Rows, ...]:
        """The rows that say more than `fixed` and `most_left_out` do."""
        return tuple(rows for rows in self.open_rows if not _counts_left_out(rows))

    def broken(self, labels: Array, units: Array, names: Sequence[str], values: Array | None = None) -> list[str]:
        """In words. Cluster c belongs to `units[c]` and is called `names[c]`."""
        values, reals = self.variables.lower if values is None else values, ~self.variables.integer
        plain: list[Resource | Pairs] = [self.sizes, *self.loads, *self.pairs]
        found = [fault for shape in plain for fault in shape.broken(labels, units, names)]
        found += [fault for rows in self.rows for fault in rows.broken(labels, units, names, reals, values)]
        found += (self.named.broken(labels) if self.named else []) + (
            self.graph.broken(labels, names) if self.graph else []
        )
        return found + self.variables.broken(values)


def loosest_loads(shapes: Shapes) -> tuple[Array, Array, Array]:
    """The loads' amounts by point, and the least and most that any unit may hold, whatever the order of adding up."""
    amounts = np.reshape([load.amounts for load in shapes.loads], (-1, shapes.n_points))
    least, most = np.reshape([(load.lower.min(), load.upper.max()) for load in shapes.loads], (-1, 2)).T
    return amounts, least * (1 - 1e-12), most * (1 + 1e-12)


def loosest_resources(shapes: Shapes) -> tuple[Array, Array, Array]:
    """The same for the loads and then the sizes, if they bind."""
    return loosest_loads(
        replace(
            shapes,
            sizes=replace(shapes.sizes),
            resources=(*shapes.loads, *[shapes.sizes] * (shapes.sizes in shapes.resources)),
        )
    )


def numbers_of(shape: Shape | Extra) -> list[tuple[str, Array]]:
    """All that tells a shape from another, for a fingerprint."""
    if isinstance(shape, Resource):
        return [("resource", part) for part in (shape.amounts, shape.lower, shape.upper)]
    if isinstance(shape, Pairs):
        return [("together" if shape.together else "apart", shape.pairs)]
    if isinstance(shape, Named):
        return [("named", part) for part in (shape.current, shape.cost, np.array([shape.most]))]
    if isinstance(shape, Graph | Shared):
        return [("graph", shape.pairs)] if isinstance(shape, Graph) else [("shared", np.ones(1))]
    if isinstance(shape, Variables):
        return [("variables", part) for part in (shape.cost, shape.lower, shape.upper, shape.integer)]
    if isinstance(shape, Charges):
        return [("charges", part) for part in (shape.numbers, shape.assign.indptr, shape.assign.indices)]
    parts = [(name, part) for name, each in shape.matrices.items() for part in (each.indptr, each.indices, each.data)]
    return [("lower", shape.lower), ("upper", shape.upper), *parts]


def _fixes_units(rows: Rows) -> bool:
    if list(rows.matrices) != ["open"]:
        return False
    matrix = rows.matrices["open"]
    is_single = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    return bool(is_single and (rows.lower == 1).all() and (rows.upper >= 1).all())


def _counts_left_out(rows: Rows) -> bool:
    if list(rows.matrices) != ["left_out"] or len(rows.lower) > 1:
        return False
    return bool(rows.lower[0] <= 0 <= rows.upper[0] and (rows.matrices["left_out"].toarray() == 1).all())
