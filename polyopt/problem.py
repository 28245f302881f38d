"""The statement of a clustering problem, validated once."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.core import frames, sphere
from polyopt.core.distances import METRIC_ALIASES, Distances
from polyopt.core.fingerprint import OF_ROWS, fingerprint_of
from polyopt.core.impossible import require_k_fits, require_reachable
from polyopt.core.objectives import Objective, objective_named, unlisted_keywords
from polyopt.core.rules import Rule, Sizes, checked_shapes
from polyopt.core.shapes import Extra, Resource, Shape, Shapes
from polyopt.core.territories import BY_KEYWORDS, numbered
from polyopt.errors import InfeasibleError, InputError

_PER_UNIT = ("size_min", "size_max", "load_min", "load_max")


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Points, an objective and the rules that a clustering must follow.

    Parameters
    ----------
    X
        One row of coordinates per point or, with ``metric="precomputed"``, the distances from clients
        (rows) to candidate sites (columns), where ``inf`` forbids a pair. A SciPy sparse matrix stays sparse, and
        forbids the pairs that it lacks. It is copied. A data frame's index is kept as `index`, and passed on to
        results. Series are matched to it by label.
    k
        The number of clusters. Optional for ``"facility-location"``, and not for ``"set-cover"``.
    objective
        ``"kmeans"``, ``"kmedian"``, ``"discrete-kmeans"``, ``"kcenter"``, ``"facility-location"``,
        ``"max-coverage"``, ``"set-cover"``, ``"fuzzy-kmeans"`` or ``"single-linkage"``.
    metric
        A name that SciPy's ``cdist`` knows, ``"haversine"`` (latitude and longitude in degrees, giving km),
        ``"euclidean-floor"``, ``"euclidean-nint"`` or ``"precomputed"``. ``"manhattan"`` and ``"l1"`` stand for
        ``"cityblock"``, and ``"l2"`` for ``"euclidean"``. ``"auto"`` becomes ``"haversine"`` for a frame of exactly
        latitude and longitude, and ``"euclidean"`` otherwise. Under ``"haversine"`` a frame's columns may come in
        either order; `X`, `candidates` and a result's centres then have the latitude first.
    weights
        One factor per point on its cost. Weights do not count towards sizes.
    size_min, size_max
        Bounds on the number of points in a cluster: a number, or a vector with one entry per cluster
        (``"kmeans"``) or per candidate (the other objectives).
    candidates
        Coordinates of the sites that may be centres. By default the points are their own candidates.
        A frame's columns are matched to those of `X` by name.
    opening_cost
        For ``"facility-location"`` and ``"set-cover"``, where it is 1 by default: a number, or one per candidate.
    demand, load_min, load_max
        A demand per point, and bounds on its total in a cluster, given like the size bounds.
    fixed
        The candidates that are open in any case, as positions, labels or a boolean series. They count towards k.
    max_distance
        No point is served from farther away. For the covering objectives it is the radius of a site.
    together, apart
        Pairs of rows, as positions or labels, that must, or must not, share a cluster.
    outliers
        Up to this many points may be left out, with the label −1.
    service_level
        A radius and a share: at least that share of the weight is served from within the radius.
    loads, quotas
        Lists of `Load` and `Quota`: further measures to balance, and rows per category.
    current, current_sites, max_moves, move_cost
        Today's plan, as each point's cluster or candidate, with −1 for a new point; how many points may move; and what
        each move adds to the cost. With `current`, cluster c has the c-th of `names`, and k is their number.
    connected
        Pairs of neighbouring rows. Each cluster is one piece in their graph.
    split
        Whether a point may be shared among sites. The result's `memberships` then hold the shares.
    rules
        Further rules, as objects of subclasses of `polyopt.core.rules.Rule`.
    index, columns, candidate_index
        The labels of the rows and columns of `X`, and of the rows of `candidates`, where those are no data frames.

    Examples
    --------
    >>> Problem([[0.0], [1.0], [9.0]], k=2, objective="kmedian")
    Problem(3 points, k=2, objective='kmedian', metric='euclidean')
    """

    X: Any
    k: int | None = None
    objective: str = "kmeans"
    _: KW_ONLY
    metric: str = "auto"
    weights: Any = None
    size_min: Any = None
    size_max: Any = None
    candidates: Any = None
    opening_cost: Any = None
    demand: Any = None
    load_min: Any = None
    load_max: Any = None
    fixed: Any = None
    max_distance: float | None = None
    together: Any = None
    apart: Any = None
    outliers: int | None = None
    service_level: Any = None
    loads: Any = None
    quotas: Any = None
    current: Any = None
    current_sites: Any = None
    max_moves: int | None = None
    move_cost: Any = None
    connected: Any = None
    split: bool | None = None
    rules: Any = None
    index: Any = None
    columns: Any = None
    candidate_index: Any = None

    def __post_init__(self) -> None:
        if self.split is False:
            self._set("split", None)
        self._read_metric()
        self._refuse_meaningless()
        self._read_tables()
        self._match_labels()
        if self.opening_cost is None:
            self._set("opening_cost", self.criterion.usual_opening_cost)
        if self.k is not None:
            self._set("k", validation.as_count(self.k, "k"))
        if self.current is not None:
            if self.k not in (None, count := len(self.names)) or self.objective == "set-cover":
                raise InputError(f"current has {count} names, which sets k. Leave k out, or use current_sites.")
            self._set("k", count)
        for name, length, per in (("weights", self.n_points, "point"), ("opening_cost", self.n_sites, "candidate")):
            if getattr(self, name) is not None:
                self._set(name, validation.as_amounts(getattr(self, name), name, length, per))
        for name in _PER_UNIT:
            if np.ndim(getattr(self, name)) and not self.criterion.has_sites and self.k is None:
                raise InputError(f"{name} has one value per cluster, which needs a fixed k. Give k, or one number.")
        for name in ("size_min", "size_max"):
            if getattr(self, name) is not None:
                sizes = validation.as_sizes(getattr(self, name), name, *self.units)
                self._set(name, sizes if sizes.ndim else int(sizes) if sizes < np.inf else np.inf)
        for name in ("demand", "load_min", "load_max", *OF_ROWS, *unlisted_keywords(), "rules"):
            if (value := getattr(self, name)) is not None:
                self._set(name, copy.deepcopy(value))
        if self.max_distance is not None:
            self._set("max_distance", float(validation.as_limits(self.max_distance, "max_distance", 1, "problem")[0]))
        _ = self.shapes, self.distances  # refuses bad rules and an unknown metric now
        self.criterion.require_shapes(self)
        try:
            require_k_fits(self)
            require_reachable(self)
        except InfeasibleError as error:
            raise InfeasibleError(self.in_own_names(str(error))) from None

    def __repr__(self) -> str:
        return f"Problem({self.n_points} points, k={self.k}, objective={self.objective!r}, metric={self.metric!r})"

    @property
    def n_points(self) -> int:
        return self.X.shape[0]

    @property
    def n_sites(self) -> int:
        """The number of candidates."""
        if self.metric == "precomputed":
            return self.X.shape[1]
        return len(self.X if self.candidates is None else self.candidates)

    @property
    def criterion(self) -> Objective:
        """The objective as an object."""
        return objective_named(self.objective)

    @property
    def units(self) -> tuple[int, str]:
        """How many clusters or candidates have bounds of their own, and the word for one."""
        return (self.n_sites, "candidate") if self.criterion.has_sites else (self.k or 1, "cluster")

    @cached_property
    def own_candidates(self) -> bool:
        """Whether the points are their own candidates, so that each centre is in its own cluster."""
        if self.metric == "precomputed":
            is_square = self.n_points == self.n_sites
            return is_square and not Distances(self.X, None, self.metric).paired(np.arange(self.n_points)).any()
        return self.candidates is None

    @cached_property
    def names(self) -> list[Any]:
        """Those of today's clusters in `current`, sorted. Label c of a result has the c-th."""
        return [] if self.current is None else numbered(self.current, "current", self.n_points)[1]

    @cached_property
    def today(self) -> Array:
        """Each point's place in `names`, or its candidate in `current_sites`; −1 for a new point."""
        if self.current is not None:
            return numbered(self.current, "current", self.n_points)[0]
        if self.current_sites is None:
            return np.full(self.n_points, -1)
        places, sites = numbered(self.current_sites, "current_sites", self.n_points)
        sites = frames.as_positions(sites, "current_sites", self.site_labels, self.n_sites, pairs=False)
        return np.append(validation.as_rows(sites, "current_sites", self.n_sites), -1)[places]

    @property
    def site_labels(self) -> Any:
        """The candidates' labels, if a frame gave any."""
        if self.metric != "precomputed":
            return self.index if self.candidates is None else self.candidate_index
        return self.index if self.columns is None and self.own_candidates else self.columns

    @property
    def unit_labels(self) -> Any:
        """Those that bounds are matched to: the candidates' or, in k-means, today's names."""
        return self.site_labels if self.criterion.has_sites else self.names or None

    @property
    def point_weights(self) -> Array:
        """`weights`, which are 1 by default."""
        return np.ones(self.n_points) if self.weights is None else self.weights

    @cached_property
    def point_names(self) -> list[Any]:
        """The labels of the points, or else their positions."""
        return list(range(self.n_points) if self.index is None else self.index)

    @cached_property
    def site_names(self) -> list[Any]:
        """The same for the candidates."""
        return list(range(self.n_sites) if self.site_labels is None else self.site_labels)

    def in_own_names(self, message: str) -> str:
        """One of polyopt's messages, with the labels of the rows and candidates that it numbers."""
        return frames.with_labels(message, self.index, self.site_labels)

    @property
    def plan(self) -> str:
        """Names the class that solves it."""
        if self.shapes.graph is not None:
            return "polyopt.territories.connected.ConnectedPlan"
        if self.shapes.named is not None:
            return "polyopt.territories.named.NamedPlan"
        return "polyopt.sites.split.plan.SplitPlan" if self.split else self.criterion.plan

    @cached_property
    def distances(self) -> Distances:
        return Distances(self.X, self.candidates, self.metric, self.criterion.radius(self))

    @cached_property
    def shapes(self) -> Shapes:
        """All the rules, compiled."""
        (sizes,) = Sizes(self.size_min, self.size_max).compile(self)
        assert isinstance(sizes, Resource)
        if not isinstance(self.rules or (), list | tuple) or not all(
            isinstance(each, Rule) for each in self.rules or ()
        ):
            raise InputError(f"rules must be a list of Rule objects, not {self.rules!r}.")
        least = int(self.own_candidates)  # the other clusters keep this many points each
        is_sized = sizes.least.max() > least or sizes.most.min() < self.n_points - least * ((self.k or 1) - 1)
        shapes = [shape for rule in self._keyword_rules() for shape in rule.compile(self)] + self._own_shapes()
        return Shapes.of(sizes, [sizes] * bool(is_sized) + self.criterion.compile(self) + shapes)

    @cached_property
    def coordinates(self) -> Array:
        """The points as k-means sees them."""
        return self.in_space(self.X)

    def in_space(self, places: Array) -> Array:
        return sphere.in_space(places) if self.metric == "haversine" else places

    @property
    def cost_falls_with_k(self) -> bool:
        """Without sizes to fill, sites to pay for or further rules, another cluster never costs more."""
        has_only_own_shapes = bool(self.criterion.compile(self)) and not (self._keyword_rules() or self.is_edited)
        return (
            (has_only_own_shapes or not self.shapes.beyond_sizes)
            and not self.rules  # they may compile to more for another k
            and self.size_min is None
            and self.size_max is None
            and self.opening_cost is None
        )

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the data, the objective and the rules. k counts only where the rules depend on it."""
        return self.fingerprint_with()

    def fingerprint_with(self, **changes: Any) -> str:
        """The fingerprint if these fields had other values, which are not checked."""
        return fingerprint_of(self, self._keyword_rules(), self._own_shapes(), changes)

    @property
    def can_forbid(self) -> bool:
        """Whether a distance can be inf."""
        return self.metric == "precomputed" or self.distances.limit is not None

    @property
    def size_bounds(self) -> tuple[Array, Array]:
        """The least and most points of each cluster (k-means) or of each candidate, if it opens."""
        return self.shapes.sizes.least, self.shapes.sizes.most

    @property
    def sized(self) -> bool:
        """Whether the size bounds exclude any clustering."""
        return self.shapes.sizes in self.shapes.resources

    def with_k(self, k: int) -> "Problem":
        """The same problem with another k. It shares the data."""
        return self._compiled_with("k", k)

    def edited(self, edits: Sequence[Shape | Extra]) -> "Problem":
        """The same problem with what a Pyomo model adds to it. It shares the data."""
        return self._compiled_with("_edits", tuple(edits))

    def _compiled_with(self, name: str, value: Any) -> "Problem":
        other = copy.copy(self)
        other._set(name, value)
        for derived in ("shapes", "fingerprint", "lift"):
            vars(other).pop(derived, None)
        other.criterion.require_shapes(other)
        require_k_fits(other)
        return other

    def with_shapes(self, shapes: Sequence[Shape | Extra]) -> "Problem":
        """With these beside any edits that it has."""
        return self.edited([*vars(self).get("_edits", ()), *shapes])

    def without(self, *keywords: str) -> "Problem":
        """Without these rules, but with its edits."""
        other = copy.copy(self)
        for name in keywords:
            other._set(name, None)
        return other.with_shapes([])

    @classmethod
    def unchecked(cls, table: Array, k: int, shapes: Sequence[Shape | Extra], **keywords: Any) -> "Problem":
        """A problem on a table of costs that another has given, so that its shapes need no second look."""
        problem = cls(np.zeros(table.shape) + 1, k, metric="precomputed", **keywords)
        problem._set("X", np.ascontiguousarray(table))
        problem._set("_edits", tuple(shapes))
        for name in ("shapes", "distances"):
            vars(problem).pop(name)
        return problem

    @property
    def is_edited(self) -> bool:
        return bool(vars(self).get("_edits"))

    @cached_property
    def lift(self) -> float:
        """Searches and checkers add this to every cost, so that none is negative."""
        return max(0.0, -self.shapes.least_charge(self.k))

    def total_cost(self, labels: Array, sites: Array | None, values: Array | None = None) -> float:
        """The objective and all charges, from the data. `values` are those of a model's own variables."""
        units = np.arange(self.shapes.n_units) if sites is None else sites
        return self.shapes.charged(self.criterion.cost(self, labels, sites), labels, units, values)

    def coordinates_of(self, sites: Array) -> Array | None:
        """The rows of these candidates; None for a precomputed matrix."""
        return None if self.metric == "precomputed" else self.distances.sites[sites]

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _keyword_rules(self) -> list[Rule]:
        given = ((kind, [getattr(self, name) for name in kind.__match_args__]) for kind in BY_KEYWORDS)
        return [kind(*values) for kind, values in given if any(value is not None for value in values)]

    def _own_shapes(self) -> list[Shape | Extra]:
        own = [shape for rule in self.rules or () for shape in checked_shapes(rule, self)]
        return [*own, *vars(self).get("_edits", ())]

    def _read_metric(self) -> None:
        if not isinstance(self.metric, str):
            raise InputError(
                f"metric must be a name, not {self.metric!r}. For your own distance, compute its matrix and "
                "pass metric='precomputed'."
            )
        self._set("metric", METRIC_ALIASES.get(self.metric.lower(), self.metric.lower()))
        if self.metric == "auto":
            columns = frames.column_names(self.X, self.columns)
            self._set("metric", "haversine" if frames.are_places(columns) else "euclidean")

    def _refuse_meaningless(self) -> None:
        self.criterion.require_fit(self)
        if self.metric == "precomputed" and self.candidates is not None:
            raise InputError(
                "candidates has no meaning with metric='precomputed': the matrix's columns are the candidates. "
                "Pass only the columns that you want."
            )

    def _read_tables(self) -> None:
        self._set("index", frames.row_labels(self.X, self.index))
        self._set("candidate_index", frames.row_labels(self.candidates, self.candidate_index))
        if self.metric == "precomputed":
            X, columns = frames.read_matrix(self.X, self.columns)
        else:
            X, candidates, columns = frames.read_points(self.X, self.candidates, self.columns, self.metric)
            self._set("candidates", candidates)
        self._set("X", X)
        self._set("columns", columns)
        self.criterion.require_data(self)

    def _match_labels(self) -> None:
        sites = self.site_labels
        if sites is None and self.metric == "precomputed" and self.index is not None:
            sites = range(self.n_sites)  # the frame's columns are only numbered
        for name in ("weights", "demand", "current", "current_sites"):
            self._set(name, frames.aligned(getattr(self, name), name, self.index))
        units = sites if self.criterion.has_sites else self.unit_labels
        for name in ("opening_cost", *_PER_UNIT):
            self._set(name, frames.aligned(getattr(self, name), name, units))
        for name in OF_ROWS:
            if (rows := getattr(self, name)) is not None:
                labels, length = (sites, self.n_sites) if name == "fixed" else (self.index, self.n_points)
                self._set(name, frames.as_positions(rows, name, labels, length, pairs=name != "fixed"))


def require_problem(problem: Problem) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"Expected a Problem, not {type(problem).__name__}. Use polyopt.Problem(X, k=...).")
