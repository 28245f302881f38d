"""A seeded forger. It scales, shifts, swaps, nests and grafts records, to claim a bound above the optimum."""

import dataclasses
import itertools
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

import polyopt
from polyopt import proofs
from polyopt.core import evaluation
from polyopt.core.points import Points
from tests import oracles
from tests.saved_samples import records_in


def answers(spec):
    """The enumerated optimum, and a result without a bound for a worse clustering; None if there is none."""
    problem = polyopt.Problem(**spec)
    if spec["objective"] == "single-linkage":
        labels = np.arange(problem.n_points) % problem.k
        return oracles.lightest_forest(oracles.service_costs(spec)[0], problem.k), costed(problem, labels, None)
    found = sorted((each for each in _clusterings(spec, problem) if each[0] < np.inf), key=lambda each: each[0])
    return (found[0][0], costed(problem, *found[-1][1:])) if found and found[-1][0] > 1.01 * found[0][0] > 0 else None


def costed(problem, labels, sites):
    """A result that states this clustering truthfully, and no bound."""
    centres, shares = None if sites is None else problem.coordinates_of(sites), None
    if problem.objective == "single-linkage":
        parts = [problem.X[labels == cluster] for cluster in range(problem.k)]
        cost = sum(oracles.lightest_forest(cdist(part, part), 1) for part in parts)
    elif problem.objective == "fuzzy-kmeans":
        shares, cost = evaluation.memberships(problem, sites), evaluation.fuzzy_cost(problem, sites)
        labels = shares.argmax(axis=1)
    elif sites is None:
        centres, cost = evaluation.centroids(problem, labels), evaluation.cost_with_centroids(problem, labels)
    else:
        cost = problem.criterion.cost(problem, labels, sites)
    return polyopt.Result(labels, centres, sites, cost, 0.0, "feasible", "time_limit", memberships=shares)


def _clusterings(spec, problem):
    """For each set of sites, its cheapest and its dearest clustering."""
    n, m, left_out = problem.n_points, problem.n_sites, int("outliers" in spec)
    counts = [spec["k"]] if spec.get("k") else range(1, m + 1)
    sets = (np.array(sites) for k in counts for sites in itertools.combinations(range(m), k))
    for sites in [None] if spec["objective"] == "kmeans" else sets:
        if spec["objective"] == "fuzzy-kmeans":
            squares = oracles.service_costs(spec)[0][:, sites] ** 2
            yield (1 / (1 / np.maximum(squares, 1e-200)).sum(axis=1)).sum(), squares.argmin(axis=1), sites
            continue
        if n > 10:
            labellings = oracles.service_costs(spec)[0][:, sites].argmin(axis=1)[None]
        else:
            labellings = oracles.all_labellings(n, left_out + (spec["k"] if sites is None else len(sites))) - left_out
        costs = oracles.ruled_costs(spec, labellings, sites)
        for row in (costs.argmin(), np.where(costs < np.inf, costs, -1).argmax()):
            yield costs[row], labellings[row].astype(np.int64), sites


class Forger:
    """`donors` are honest records of related problems, most usefully of ones with a higher optimum."""

    def __init__(self, problem, donors, seed):
        self.problem, self.rng, self.donors = problem, np.random.default_rng(seed), donors
        self.parts = [part for donor in donors for part in records_in(donor)]

    def forge(self):
        record = self.pick(self.donors)
        for _ in range(self.rng.integers(1, 4)):
            record = self.somewhere(record, self.pick([self.scale, self.shift, self.swap, self.nest, self.graft]))
        return record

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def somewhere(self, record, change):
        """Apply a change to the whole record, or to one of the records inside it."""
        parts = list(records_in(record)) or [record]
        target = self.pick(parts[: self.pick([1, 2, 3, len(parts)])])
        return _rebuilt(record, lambda part: change(part) if part is target else None)

    def scale(self, record):
        factor = self.pick([0.51, 0.8, 0.99, 1.01, 1.3, 1.9, -1.0, 1e6, 1e200])

        def scaled(value, name):
            return value * (abs(factor) ** 0.5 if name == "axes" else 1 if name == "origin" else factor)

        return _with_numbers(record, scaled)

    def shift(self, record):
        step = self.pick([0.01, 0.3, -0.3, 3.0])

        def shifted(value, name):
            size = np.abs(value).mean() if np.size(value) else 0.0
            return value + step * size * (name != "origin") * (self.rng.random(np.shape(value)) < self.pick([0.2, 1]))

        return _with_numbers(record, shifted)

    def swap(self, record):
        """Reorder, thin out, flip or spoil one field."""
        if not dataclasses.is_dataclass(record) or not dataclasses.fields(record):
            return record
        value = getattr(record, name := self.pick(dataclasses.fields(record)).name)
        if isinstance(value, tuple | np.ndarray) and len(value):
            rows = self.rng.permutation(len(value))[: self.pick([len(value), len(value) - 1, 2, 1])]
            rows = np.sort(rows) if self.rng.random() < 0.5 else rows
            value = tuple(value[row] for row in rows) if isinstance(value, tuple) else value[rows]
        elif isinstance(value, bool | int):
            value = not value if isinstance(value, bool) else value + self.pick([-1, 1, 1000])
        else:
            value = self.pick([np.nan, np.inf, 0.0, None, "text"])
        return replace(record, **{name: value})

    def nest(self, record):
        n, d = self.problem.coordinates.shape
        turn = np.linalg.qr(self.rng.normal(size=(d, d)))[0] * self.pick([1.0, 0.72, 1.39])
        origin = Points.from_problem(self.problem).origin if self.problem.objective == "kmeans" else np.zeros(d)
        some = self.rng.permutation(n)[: self.pick([2, (self.problem.k or 1) + 1, n])]
        return self.pick(
            [
                proofs.WithoutSizes(record),
                proofs.UnderRules(record),
                proofs.WithoutRules(record, bool(self.rng.integers(2))),
                proofs.LeavingOut(record),
                proofs.ShareOfHard(record),
                proofs.InAxes(origin, turn, record),
                proofs.Merged(self.pick([np.arange(n), np.arange(n) // 2, np.arange(n) - 1]), record),
                proofs.Blocks(self.pick([np.zeros(n, int), np.arange(n) % 2]), (record, record)),
                proofs.NoCover(self.rng.random() * 60, some, np.arange(self.problem.n_sites), record, some[0] % 2 > 0),
                proofs.Tree.unbranched(record),
                getattr(record, "proof", record),
            ]
        )

    def graft(self, record):
        alike = [part for part in self.parts if type(part) is type(record)]
        return self.pick(alike if alike and self.rng.random() < 0.6 else self.parts)


def _rebuilt(value, change):
    if (changed := change(value)) is not None:
        return changed
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return replace(value, **{field.name: _rebuilt(getattr(value, field.name), change) for field in fields})
    return tuple(_rebuilt(part, change) for part in value) if isinstance(value, tuple) else value


def _with_numbers(value, change, name=""):
    """Change every real number and array of them, all the way down."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return replace(value, **{name: _with_numbers(getattr(value, name), change, name) for name in names})
    if isinstance(value, tuple):
        return tuple(_with_numbers(part, change, name) for part in value)
    with np.errstate(all="ignore"):
        return (
            change(value, name)
            if isinstance(value, float | np.ndarray) and np.result_type(value).kind == "f"
            else value
        )
