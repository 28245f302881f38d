"""The rules for territories and teams: several loads, quotas, today's plan, connected clusters, and shared points."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from polyopt._runtime import naming, validation
from polyopt._runtime.kernels import Array
from polyopt.core import frames
from polyopt.core.charges import Charges
from polyopt.core.layouts import Graph, Named, Shared
from polyopt.core.rules import Apart, FixedSites, Loads, Outliers, Rule, ServiceLevel, Together, bounded_resource
from polyopt.core.shapes import Resource, Rows
from polyopt.errors import InputError

if TYPE_CHECKING:
    from polyopt.problem import Problem


@dataclass(frozen=True, eq=False)
class Load:
    """An amount per point, whose total in each cluster is from `min` to `max`, or `within` a share of total / k.

    The bounds are numbers, or one per cluster (k-means) or candidate. `name` is the series' own by default.

    Examples
    --------
    >>> import polyopt
    >>> problem = polyopt.Problem([[0], [1], [2], [9]], k=2, loads=[Load([1, 1, 1, 1], within=0.1)])
    >>> polyopt.solve(problem).sizes.tolist()
    [2, 2]
    """

    amounts: Any
    min: Any = None
    max: Any = None
    _: KW_ONLY
    within: float | None = None
    name: str | None = None

    def resource(self, problem: "Problem", fallback: str) -> Resource:
        name, least, most = _name_of(self.name, self.amounts, fallback), self.min, self.max
        amounts = frames.aligned(self.amounts, name, problem.index)
        amounts = validation.as_amounts(amounts, name, problem.n_points, "point")
        if (self.within is None) == (least is None and most is None):
            raise InputError(f"The load {name} needs either within, or the bounds min or max.")
        if self.within is not None:
            if not isinstance(self.within, int | float | np.number) or not 0 <= self.within <= 1:
                raise InputError(f"within is {self.within!r} for {name}. Use a share from 0 to 1, such as 0.05 for 5%.")
            if problem.k is None and problem.criterion.pays_to_open:
                raise InputError(f"within is a share of the mean {name}, which needs k. Give k, or min and max.")
            least, most = (amounts.sum() / (problem.k or 1) * (1 + sign * self.within) for sign in (-1, 1))
        bounds = (frames.aligned(each, name, problem.unit_labels) for each in (least, most))
        return bounded_resource(problem, name, amounts, *bounds)


@dataclass(frozen=True, eq=False)
class Quota:
    """From `min` to `max` rows of each category in every cluster: a number for all, or a mapping or series for some.

    Examples
    --------
    >>> import polyopt
    >>> problem = polyopt.Problem([[0], [1], [8], [9]], k=2, quotas=[Quota(list("ffmm"), min=1)])
    >>> polyopt.solve(problem).cost
    64.0
    """

    categories: Any
    min: Any = None
    max: Any = None
    _: KW_ONLY
    name: str | None = None

    def resources(self, problem: "Problem", fallback: str) -> list[Resource]:
        name = _name_of(self.name, self.categories, fallback)
        numbers, kinds = numbered(frames.aligned(self.categories, name, problem.index), name, problem.n_points, ())
        if self.min is None and self.max is None:
            raise InputError(f"The quota on {name} needs min or max.")
        sides = [
            dict(side.items()) if hasattr(side, "items") else dict.fromkeys(kinds, side)
            for side in (self.min, self.max)
        ]
        if unknown := [kind for side in sides for kind in side if kind not in kinds]:
            raise InputError(f"No row has the {name} {unknown[0]!r}. The categories are {naming.listed(kinds)}.")
        return [
            bounded_resource(problem, f"{name}={kind}", 1.0 * (numbers == number), *(side.get(kind) for side in sides))
            for number, kind in enumerate(kinds)
        ]


def _name_of(given: str | None, values: Any, fallback: str) -> str:
    own = getattr(values, "name", None)
    return given or (own if isinstance(own, str) and own else fallback)


def numbered(labels: Any, name: str, length: int, blanks: tuple = (-1, "-1")) -> tuple[Array, list[Any]]:
    """Labels of any kind as numbers in their sorted order, with −1 for `blanks`; and the label behind each number."""
    try:
        values = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        distinct = dict.fromkeys(values)
    except TypeError as error:
        raise InputError(f"{name} must be a flat sequence with one label per point ({error}).") from error
    if len(values) != length:
        what = name if name == "labels" else f"labels in {name}"
        raise InputError(f"There are {len(values)} {what} for {length} points. Give one label per point.")
    for value in distinct:
        if value is None or str(value) in ("nan", "<NA>", "NaT"):
            where, way_out = "" if name == "labels" else f" of {name}", ", or −1 for no cluster" * bool(blanks)
            raise InputError(f"The label in row {values.index(value)}{where} is missing. Give it one{way_out}.")
    if not (named := [value for value in distinct if value not in blanks]):
        raise InputError("All labels are −1, so there is no cluster. Give at least one point a label.")
    named.sort(key=lambda value: (0, value) if isinstance(value, int | float | np.number) else (1, str(value)))
    numbers = {value: number for number, value in enumerate(named)}
    return np.array([numbers.get(value, -1) for value in values]), named


def _listed(given: Any, kind: type, name: str) -> list[Any]:
    given = [given] if isinstance(given, kind) else given
    if not isinstance(given, list | tuple) or not all(isinstance(each, kind) for each in given):
        raise InputError(f"{name} must be a list of polyopt.{kind.__name__} objects.")
    return list(given)


@dataclass(frozen=True)
class Balances(Rule):
    loads: Any

    def compile(self, problem: "Problem") -> list[Any]:
        return [load.resource(problem, f"load_{at}") for at, load in enumerate(_listed(self.loads, Load, "loads"), 1)]


@dataclass(frozen=True)
class Quotas(Rule):
    quotas: Any

    def compile(self, problem: "Problem") -> list[Any]:
        quotas = enumerate(_listed(self.quotas, Quota, "quotas"), 1)
        return [each for at, quota in quotas for each in quota.resources(problem, f"category_{at}")]


@dataclass(frozen=True)
class Today(Rule):
    """A point stays if its unit is today's. Names over candidates are no units, so they get a shape of their own."""

    current: Any = None
    current_sites: Any = None
    max_moves: Any = None
    move_cost: Any = None

    def compile(self, problem: "Problem") -> list[Any]:
        if (self.current is None) == (self.current_sites is None):
            raise InputError(
                "Today's plan, which max_moves and move_cost refer to, is either current or current_sites."
            )
        today, n = problem.today, problem.n_points
        cost = frames.aligned(0.0 if self.move_cost is None else self.move_cost, "move_cost", problem.index)
        cost = validation.as_amounts(cost, "move_cost", n, "point") * (today >= 0)
        most = np.inf if self.max_moves is None else validation.as_count(self.max_moves, "max_moves", 0)
        if self.current is not None and problem.criterion.has_sites:
            return [Named(today, cost, most)]
        return move_shapes(Named(today, cost, most), np.arange(problem.units[0]))


def move_shapes(named: Named, names: Array) -> list[Any]:
    """A charge and a row, where a point stays in unit u if today it has the name `names[u]`."""
    old, n, shapes = np.flatnonzero(named.current >= 0), len(named.current), list[Any]()
    homes = sparse.csr_array(
        (np.ones(len(old)), (named.current[old], old)), shape=(max(names.max(), named.current.max()) + 1, n)
    )
    stays = homes[names].tocoo()
    if named.cost.any():
        refunds = sparse.csr_array((-named.cost[stays.col], stays.coords), shape=stays.shape)
        refunds.eliminate_zeros()
        shapes.append(Charges("moves", np.zeros(len(names)), refunds, np.zeros(n), math.fsum(named.cost)))
    if named.most < len(old):
        row = sparse.csr_array(
            (stays.data, stays.row.astype(np.int64) * n + stays.col, [0, stays.nnz]), (1, len(names) * n)
        )
        wording = f"only {{total:.0f}} of {len(old)} points stay, but max_moves is {named.most:.0f}"
        shapes.append(
            Rows(
                "max_moves",
                np.array([len(old) - named.most], np.float64),
                np.array([np.inf]),
                assign=row,
                wording=wording,
            )
        )
    return shapes


@dataclass(frozen=True)
class Connected(Rule):
    connected: Any

    def compile(self, problem: "Problem") -> list[Any]:
        pairs = validation.as_rows(self.connected, "connected", problem.n_points, pairs=True)
        return [Graph(np.unique(np.sort(pairs, axis=1), axis=0), problem.n_points)]


@dataclass(frozen=True)
class Split(Rule):
    split: Any

    def compile(self, problem: "Problem") -> list[Any]:
        if not isinstance(self.split, bool | np.bool_):
            raise InputError(f"split must be True or False, not {self.split!r}.")
        if obstacle := obstacle_to_split(problem):
            raise InputError(f"split has no meaning with {obstacle}, which needs whole points. Leave one of them out.")
        return [Shared()]


def obstacle_to_split(problem: "Problem") -> str | None:
    if not problem.criterion.may_share:
        return f"objective={problem.objective!r}"
    whole = "size_min", "size_max", "together", "apart", "quotas", "connected", "current", "current_sites"
    return next((name for name in whole if getattr(problem, name) is not None), None)


# Each of these applies if the problem has any keyword that is among its fields.
BY_KEYWORDS = (Loads, Together, Apart, Outliers, FixedSites, ServiceLevel, Balances, Quotas, Today, Connected, Split)
