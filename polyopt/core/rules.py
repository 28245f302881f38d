"""The rules. Each is one class that reads its values, compiles them to shapes, and gives those their wording.

`Problem` makes the built-in ones from its keywords of the same names, and takes any other in `rules=[...]`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.core.pieces import as_matrix
from polyopt.core.shapes import Pairs, Resource, Rows, Shape
from polyopt.errors import InfeasibleError, InputError

if TYPE_CHECKING:
    from polyopt.problem import Problem


class Rule:
    def compile(self, problem: "Problem") -> list[Shape]:
        """Check the rule's values against the problem's data, and say what it asks for.

        `problem.units` gives the number of units and the word for one. It is called again for each k.
        """
        raise NotImplementedError


def checked_shapes(rule: Rule, problem: "Problem") -> list[Shape]:
    """What the rule compiles to. An error in a shape names the rule and the shape."""
    who, shapes, checked = type(rule).__name__, rule.compile(problem), []
    if not isinstance(shapes, Iterable):
        raise InputError(f"{who}.compile must return a list of shapes, not {type(shapes).__name__}.")
    for shape in shapes:
        if not isinstance(shape, Shape):
            raise InputError(f"{who}.compile may list only Resource, Pairs and Rows, not {type(shape).__name__}.")
        if not isinstance(shape.name, str) or not shape.name:
            raise InputError(f"The first field of {who}'s {type(shape).__name__} must be a name, not {shape.name!r}.")
        try:
            checked.append(shape.checked(problem.n_points, *problem.units))
        except (InputError, InfeasibleError) as error:
            raise type(error)(f"In {who}'s {type(shape).__name__} {shape.name!r}, {error}") from None
    return checked


@dataclass(frozen=True)
class Sizes(Rule):
    """A cluster whose centre is one of its points has that point at least."""

    size_min: Any = None
    size_max: Any = None

    def compile(self, problem: "Problem") -> list[Shape]:
        least, most = validation.size_vectors(self.size_min, self.size_max, *problem.units, problem.n_points)
        wording = "cluster {cluster} has {total:.0f} points, but size_{side} is {bound}"
        ones = np.broadcast_to(1.0, problem.n_points)
        return [Resource("size", ones, np.maximum(least, int(problem.own_candidates)), most, 0.0, wording)]


@dataclass(frozen=True)
class Loads(Rule):
    demand: Any = None
    load_min: Any = None
    load_max: Any = None

    def compile(self, problem: "Problem") -> list[Shape]:
        if self.demand is None or (self.load_min is None and self.load_max is None):
            raise InputError("demand and the bounds load_min or load_max need each other. Give both, or neither.")
        return [
            bounded_resource(
                problem,
                "load",
                validation.as_amounts(self.demand, "demand", problem.n_points, "point"),
                self.load_min,
                self.load_max,
            )
        ]


def bounded_resource(problem: "Problem", name: str, amounts: Array, least: Any, most: Any) -> Resource:
    """Each bound is None, a number, or one per unit."""
    least = validation.as_amounts(0 if least is None else least, f"{name}_min", *problem.units)
    most = validation.as_limits(np.inf if most is None else most, f"{name}_max", *problem.units)
    for unit in np.flatnonzero(least > most)[:1]:
        raise InfeasibleError(
            f"{name}_min is {least[unit]:g} for {problem.units[1]} {unit}, above {name}_max, {most[unit]:g}. "
            "Change one."
        )
    return Resource(name, amounts.copy(), least.copy(), most.copy())


@dataclass(frozen=True)
class Together(Rule):
    together: Any

    def compile(self, problem: "Problem") -> list[Shape]:
        return [Pairs("together", validation.as_rows(self.together, "together", problem.n_points, pairs=True), True)]


@dataclass(frozen=True)
class Apart(Rule):
    apart: Any

    def compile(self, problem: "Problem") -> list[Shape]:
        return [Pairs("apart", validation.as_rows(self.apart, "apart", problem.n_points, pairs=True), False)]


@dataclass(frozen=True)
class Outliers(Rule):
    """Σ left_out ≤ outliers."""

    outliers: Any

    def compile(self, problem: "Problem") -> list[Shape]:
        count, everyone = validation.as_count(self.outliers, "outliers", 0), np.ones((1, problem.n_points))
        wording = "{total:.0f} point(s) are in no cluster, but outliers is {upper:.0f}"
        sides = np.array([-np.inf]), np.array([float(count)])
        return [Rows("outliers", *sides, left_out=everyone, wording=wording)] if count else []


@dataclass(frozen=True)
class FixedSites(Rule):
    """open[j] ≥ 1."""

    fixed: Any

    def compile(self, problem: "Problem") -> list[Shape]:
        sites = np.unique(validation.as_rows(self.fixed, "fixed", problem.n_sites))
        ones = np.ones(len(sites))
        each = sparse.csr_array((ones, sites, np.arange(len(sites) + 1)), shape=(len(sites), problem.n_sites))
        wording = "the fixed site {key} is not open"
        return [Rows("fixed", ones, np.inf * ones, open=each, keys=sites.tolist(), wording=wording)]


@dataclass(frozen=True)
class ServiceLevel(Rule):
    """Σ w_i assign[i, j] over the pairs within a radius ≥ share · Σ w. Where no other pair is allowed, it is a row on
    `left_out` instead.
    """

    service_level: Any

    def read(self) -> tuple[float, float]:
        values = validation.as_floats(self.service_level, "service_level")
        if values.shape != (2,) or not (0 <= values[0] < np.inf and 0 <= values[1] <= 1):
            raise InputError(
                f"service_level needs a radius and a share up to 1, as in (300, 0.95), not {self.service_level!r}."
            )
        return float(values[0]), float(values[1])

    def unserved(self, problem: "Problem") -> float:
        """The most weight beyond the radius, with an allowance for rounding."""
        total = problem.n_points if problem.weights is None else problem.weights.sum()
        return float((1 - self.read()[1] + 1e-12) * total)

    def compile(self, problem: "Problem") -> list[Shape]:
        (radius, share), n, most = self.read(), problem.n_points, self.unserved(problem)
        weights = problem.point_weights
        near = as_matrix(problem.distances.pairs(np.arange(problem.n_sites), np.full(n, radius)), n).tocoo()
        if (beyond := weights[np.bincount(near.col, minlength=n) == 0].sum()) > most:
            raise InfeasibleError(
                f"Even with all candidates open, only {1 - beyond / weights.sum():.4%} of the weight is within "
                f"{radius:g}, and service_level asks for {share:.4%}. Lower the share, or widen the radius."
            )
        exact, asked = np.zeros(1), f"but service_level asks for {share:.4%} within {radius:g}"
        if problem.max_distance is None and problem.criterion.radius(problem) == radius:
            wording = f"a weight of {{total:g}} is not covered, {asked}"
            sides = np.array([-np.inf]), np.array([most])
            return [Rows("service_level", *sides, left_out=weights[None], wording=wording, slack=exact)]
        places = near.row.astype(np.int64) * n + near.col
        served = sparse.csr_array((weights[near.col], places, [0, len(places)]), shape=(1, problem.n_sites * n))
        wording, sides = (
            f"a weight of {{total:g}} is near enough, {asked}",
            (weights.sum() - most + exact, exact + np.inf),
        )
        return [Rows("service_level", *sides, assign=served, wording=wording, slack=exact)] if share else []
