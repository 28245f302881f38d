"""Each objective as one object: its cost, the keywords that it takes, its wording, and the plan that solves it.

Defining a subclass with a `name` is all it takes to add one. `Problem.criterion` is the problem's.
"""

from dataclasses import fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import sparse

from polyopt._runtime.kernels import Array, all_whole
from polyopt.core import evaluation, rules
from polyopt.core.charges import Charges
from polyopt.core.distances import Distances
from polyopt.core.shapes import Extra, Rows, Shape
from polyopt.core.territories import BY_KEYWORDS
from polyopt.errors import InputError

if TYPE_CHECKING:
    from polyopt.problem import Problem

OBJECTIVES: dict[str, "Objective"] = {}
ON_MEMBERS = ("size_min", "size_max", "demand", "load_min", "load_max", "together", "apart", "outliers")
ON_SITES = ("candidates", "fixed", "max_distance")


def unlisted_keywords() -> list[str]:
    """The rules' keywords that are in neither list. They are refused and fingerprinted as `rules` is."""
    return [each.name for kind in BY_KEYWORDS for each in fields(kind) if each.name not in ON_MEMBERS + ON_SITES]


class Objective:
    """`wording` says what the cost is, and `plan` names the class that solves it, which is imported on first use."""

    name: ClassVar[str]
    wording: ClassVar[str]
    plan: ClassVar[str]
    refuses: ClassVar[tuple[str, ...]] = ()  # keywords without a meaning here
    instead: ClassVar[str] = "discrete-kmeans"  # takes what this refuses
    has_sites: ClassVar[bool] = False
    pays_to_open: ClassVar[bool] = False  # then k is optional
    may_share: ClassVar[bool] = False  # whether it takes `split`
    is_largest: ClassVar[bool] = False  # the largest service cost counts, and not the sum
    squares: ClassVar[bool] = False
    usual_opening_cost: ClassVar[float | None] = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OBJECTIVES[cls.name] = cls()

    @property
    def power(self) -> int | None:
        return None

    def require_fit(self, problem: "Problem") -> None:
        """Refuse the keywords that have no meaning here, before any is read."""
        if problem.opening_cost is not None and not self.pays_to_open:
            raise InputError(
                f"opening_cost has no meaning for objective={self.name!r}. Use objective='facility-location', "
                "which is k-median plus opening costs and also takes k."
            )
        for keyword in (*self.refuses, *(unlisted_keywords() if "rules" in self.refuses else ())):
            if (value := getattr(problem, keyword)) is not None and not (
                keyword in ("outliers", "rules") and not value
            ):
                raise InputError(
                    f"{keyword} has no meaning for objective={self.name!r}. Leave it out, or use {self.instead!r}."
                )

    def compile(self, problem: "Problem") -> list[Shape | Extra]:
        """The shapes that belong to the objective itself."""
        return []

    def radius(self, problem: "Problem") -> float | None:
        """No point is served from farther away."""
        return problem.max_distance

    def total_weight(self, problem: "Problem") -> float | None:
        """Where the cost is the part of it that is left uncovered."""
        return None

    def has_whole_costs(self, problem: "Problem") -> bool:
        """True if the objective is an integer whatever the distances are."""
        return False

    def require_data(self, problem: "Problem") -> None:
        """Refuse data that has been read, but has no meaning here."""

    def require_shapes(self, problem: "Problem") -> None:
        """Refuse compiled rules under which the bounds would not hold."""

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        """From the data alone. Cluster c has the candidate `sites[c]`, if the objective has sites."""
        raise NotImplementedError

    def centres(self, problem: "Problem", labels: Array, sites: Array | None) -> Array | None:
        return None if sites is None else problem.coordinates_of(sites)

    def memberships(self, problem: "Problem", sites: Array | None) -> Array | None:
        """Each point's share in each cluster, where points are shared."""
        return None

    def locality_gap(self, problem: "Problem") -> float | None:
        """The most that a local optimum can cost over the optimum, on a metric and without rules."""
        return None


class KMeans(Objective):
    name, plan, refuses = "kmeans", "polyopt.means.plan.MeansPlan", (*ON_SITES, "service_level", "current_sites")
    wording = "the sum of squared distances from each point to the mean of its cluster"

    def require_fit(self, problem: "Problem") -> None:
        if problem.metric not in ("euclidean", "haversine"):
            raise InputError(
                f"metric={problem.metric!r} has no meaning for objective='kmeans', whose centres are Euclidean "
                "centroids. Use objective='discrete-kmeans' or 'kmedian'."
            )
        super().require_fit(problem)

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        return evaluation.cost_with_centroids(problem, labels)

    def centres(self, problem: "Problem", labels: Array, sites: Array | None) -> Array:
        return evaluation.centroids(problem, labels)


class OverSites(Objective):
    """A point pays its weight times `service`, which is 0 or more, never falls with distance, and keeps inf.

    Where points may be left out, it must also be 0 at distance 0, since bounds count an outlier as a free centre.
    The cost is the sum of these and of the opening costs or, with `is_largest`, the largest of them.
    """

    plan, has_sites = "polyopt.sites.sums.plan.SumPlan", True

    def service(self, distances: Distances, sites: Array, clients: Array | None) -> Array:
        """A new array with a row per site and a column per client (all, if None)."""
        return distances.block(sites, clients, self.squares)

    @property
    def power(self) -> int | None:
        """The power of the distance that `service` is, if it is one. Searches may then use the metric's geometry."""
        return 1 + self.squares if type(self).service is OverSites.service else None

    def require_fit(self, problem: "Problem") -> None:
        super().require_fit(problem)
        if self.squares and problem.metric in ("sqeuclidean", "sqeuclid", "sqe"):
            raise InputError(
                f"objective={self.name!r} squares distances itself, so metric='sqeuclidean' would square "
                "them twice. Use metric='euclidean'."
            )

    def require_shapes(self, problem: "Problem") -> None:
        if self.power or not problem.own_candidates or not problem.shapes.most_left_out:
            return
        for start in range(0, problem.n_points, 64):  # small blocks, since only their diagonals count
            rows = np.arange(start, min(start + 64, problem.n_points))
            own = self.service(problem.distances, rows, rows).diagonal()
            for at in np.flatnonzero(own)[:1]:
                raise InputError(
                    f"objective={self.name!r} charges {own[at]:g} for serving row {rows[at]} from itself, but where "
                    "points may be left out, service must be 0 at distance 0. Subtract that cost, or leave none out."
                )

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        assert sites is not None
        if self.power:
            paid = evaluation.service_distances(problem, labels, sites, self.squares)
        else:
            paid = evaluation.by_cluster(labels, sites, lambda *pairs: self.service(problem.distances, *pairs))
        if problem.weights is not None:
            np.multiply(paid, problem.weights, out=paid, where=paid < np.inf)
        opening = 0.0 if problem.opening_cost is None else problem.opening_cost[sites].sum()
        return float(paid.max() if self.is_largest else paid.sum() + opening)


class KMedian(OverSites):
    name, wording, may_share = "kmedian", "the sum of distances from each point to its centre", True

    def locality_gap(self, problem: "Problem") -> float | None:
        """Arya, Garg, Khandekar, Meyerson, Munagala and Pandit, "Local Search Heuristics for k-Median and Facility
        Location Problems".
        """
        return 5.0


class DiscreteKMeans(OverSites):
    name, squares, may_share = "discrete-kmeans", True, True
    wording = "the sum of squared distances from each point to its centre"


class KCenter(OverSites):
    name, is_largest = "kcenter", True
    wording = "the longest distance from a point to its centre"
    plan = "polyopt.sites.radius.plan.RadiusPlan"


class FacilityLocation(OverSites):
    name, pays_to_open, may_share = "facility-location", True, True
    wording = "the cost of opening the centres, plus the distances from each point to its centre"

    def require_fit(self, problem: "Problem") -> None:
        if problem.k is None and problem.opening_cost is None:
            raise InputError("objective='facility-location' needs opening_cost, or every site would open.")
        super().require_fit(problem)

    def locality_gap(self, problem: "Problem") -> float | None:
        """From the same paper as k-median's."""
        return 3.0 if problem.k is None else None


class Covering(OverSites):
    """Service within the radius is free."""

    plan = "polyopt.sites.cover.plan.CoverPlan"

    def service(self, distances: Distances, sites: Array, clients: Array | None) -> Array:
        return np.where(distances.block(sites, clients) < np.inf, 0.0, np.inf)

    def require_fit(self, problem: "Problem") -> None:
        if self.radius(problem) is None and problem.metric != "precomputed":
            raise InputError(f"objective={self.name!r} needs max_distance, the radius within which a site covers.")
        super().require_fit(problem)

    def require_shapes(self, problem: "Problem") -> None:
        """Its service is 0 at distance 0."""

    def has_whole_costs(self, problem: "Problem") -> bool:
        amounts = problem.opening_cost if self.pays_to_open else problem.weights
        return not problem.is_edited and problem.move_cost is None and (amounts is None or all_whole(amounts.copy()))

    def may_be_left(self, problem: "Problem") -> float:
        """The most weight that a service level leaves without any site; inf if it sets no such limit."""
        if problem.service_level is None:
            return np.inf
        return rules.ServiceLevel(problem.service_level).unserved(problem)

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        assert sites is not None
        if evaluation.service_distances(problem, labels, sites).max() == np.inf:
            return np.inf
        return 0.0 if problem.opening_cost is None else float(problem.opening_cost[sites].sum())


class MaxCoverage(Covering):
    """Church and ReVelle, "The maximal covering location problem". Leaving a point out is charged its weight."""

    name, wording, refuses = "max-coverage", "the weight of the points that no centre covers", ("outliers",)
    instead = "set-cover"

    def compile(self, problem: "Problem") -> list[Shape | Extra]:
        m, n = problem.n_sites, problem.n_points
        weights = problem.point_weights
        any_number = Rows("uncovered", np.array([-np.inf]), np.array([float(n)]), left_out=np.ones((1, n)))
        return [any_number, Charges("uncovered", np.zeros(m), sparse.csr_array((m, n)), weights)]

    def total_weight(self, problem: "Problem") -> float | None:
        if problem.move_cost is not None:  # the cost is then more than a weight
            return None
        return float(problem.n_points if problem.weights is None else problem.weights.sum())


class SetCover(Covering):
    """Toregas, Swain, ReVelle and Bergman, "The location of emergency service facilities"."""

    name, wording, pays_to_open = "set-cover", "the cost of opening the centres", True
    usual_opening_cost = 1.0

    def radius(self, problem: "Problem") -> float | None:
        if problem.max_distance is None and problem.service_level is not None:
            return rules.ServiceLevel(problem.service_level).read()[0]
        return problem.max_distance

    def require_fit(self, problem: "Problem") -> None:
        if problem.k is not None:
            raise InputError(
                "objective='set-cover' finds the number of sites itself, so it takes no k. Leave it out, or use "
                "'max-coverage'."
            )
        super().require_fit(problem)


class FuzzyKMeans(OverSites):
    name, squares = "fuzzy-kmeans", True
    wording = "the sum of squared distances to all centres, weighted by squared membership"
    plan, refuses = "polyopt.sites.fuzzy.plan.FuzzyPlan", (*ON_MEMBERS, "rules")

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        assert sites is not None
        return evaluation.fuzzy_cost(problem, sites)

    def memberships(self, problem: "Problem", sites: Array | None) -> Array:
        assert sites is not None
        return evaluation.memberships(problem, sites)


class SingleLinkage(Objective):
    name, wording = "single-linkage", "the total length of the links that hold each cluster together"
    plan, refuses = "polyopt.linkage.plan.LinkagePlan", ("weights", *ON_MEMBERS, *ON_SITES, "rules")

    def require_data(self, problem: "Problem") -> None:
        X = problem.X
        if problem.metric != "precomputed":
            return
        if problem.distances.is_sparse:
            is_symmetric = problem.own_candidates and (X.T.tocsr().indices == X.indices).all()
            is_symmetric = is_symmetric and np.allclose(X.data, X.T.tocsr().data, rtol=1e-9, atol=0)
        else:
            is_symmetric = problem.own_candidates and np.allclose(X, X.T, rtol=1e-9, atol=0)
        if not is_symmetric:
            raise InputError("objective='single-linkage' needs a square, symmetric matrix with zeros on its diagonal.")

    def cost(self, problem: "Problem", labels: Array, sites: Array | None) -> float:
        parts = evaluation.groups_of(labels, labels.max() + 1)
        return float(sum(evaluation.spanning_lengths(problem, rows).sum() for rows in parts))


def objective_named(name: str) -> Objective:
    if not isinstance(name, str) or name not in OBJECTIVES:
        raise InputError(f"objective={name!r} is unknown. Choose from {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name]
