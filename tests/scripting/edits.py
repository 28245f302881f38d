"""Seeded random edits as plain arrays, their optimum by enumeration, and the same edits written in Pyomo."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyomo.environ as pyo

import polyopt
from tests import oracles
from tests.instances import awkward_points


@dataclass
class Line:
    """Factors on open, assign (point by unit), left_out, the integers and the one real variable."""

    open: np.ndarray
    assign: np.ndarray
    left_out: np.ndarray
    integers: np.ndarray
    real: float
    lower: float = -np.inf
    upper: float = np.inf


@dataclass
class Edit:
    spec: dict
    rows: list
    costs: Line
    weight: float
    ranges: list
    real_range: tuple


def random_edit(seed, objective):
    rng = np.random.default_rng([seed, len(objective)])
    n, k, unit = int(rng.integers(4, 7)), 2, rng.choice([1e-6, 1.0, 1.0, 1e8])
    points, is_means = awkward_points(rng, n + 4, 2) * unit, objective == "kmeans"
    spec, m = {"X": points[:n], "k": k, "objective": objective}, k if is_means else n
    if not is_means and rng.random() < 0.5:
        spec["candidates"], m = points[n:], 4
    if objective == "facility-location":
        spec |= {"opening_cost": rng.integers(0, 4, m) * unit, "k": None if m == 4 and n < 6 else k}
    extras = {"outliers": 1, "size_max": 3, "apart": [(0, 1)], "together": [(1, 2)], "weights": rng.integers(0, 4, n)}
    spec |= {name: value for name, value in extras.items() if rng.random() < 0.15}
    ranges = [] if is_means else [((0, 1), (-1, 2))[rng.integers(2)] for _ in range(rng.integers(3))]
    has_real = not is_means and rng.random() < 0.5

    def line(scale):
        def factors(shape, chance):
            values = rng.integers(-3, 5, shape) * (rng.random(shape) < rng.choice([0.2, 1.0]))
            return scale * values * (rng.random() < chance)

        parts = (
            factors(m, 0.6 * (not is_means)),
            factors((n, m), 0.5 + is_means),
            factors(n, 0.5 * ("outliers" in spec)),
        )
        return Line(*parts, factors(len(ranges), 0.8), float(factors((), 0.8 * has_real)))

    rows = []
    for _ in range(rng.integers(1, 4)):
        row, side = line(scale := rng.choice([1.0, 1.0, 0.1, 2.0**-40, 1e9])), rng.integers(5)
        if rng.random() < 0.25:  # a capacity
            row = line(0.0)
            row.assign[:, unit_at := rng.integers(m)] = scale * rng.integers(1, 4, n)
            row.open[unit_at] = -scale * rng.integers(3) * (not is_means)
        level = scale * rng.integers(-2, 8)
        row.lower, row.upper = (
            [(level, level), (level - 4 * scale, np.inf), (level - 3 * scale, level)][side]
            if side < 3
            else (-np.inf, level)
        )
        rows.append(row)
    costs = line(0.0 if is_means or rng.random() < 0.3 else unit ** (1 + (objective == "discrete-kmeans")))
    weight = 1.0 if is_means else rng.choice([1.0, 1.0, 1.0, 2.5, 0.0, -1.0 if objective != "kcenter" else 1.0])
    real_range = [(0, np.inf), (-np.inf, np.inf), (-2, 3.5)][rng.integers(3)] if has_real else (0, 0)
    return Edit(spec, rows, costs, weight, ranges, real_range)


def best_cost(edit):
    """inf if nothing is feasible, and −inf if the cost has no floor."""
    spec, n, best = edit.spec, len(edit.spec["X"]), np.inf
    m = len(edit.costs.open)
    counts = [spec["k"]] if spec["k"] else range(1, m + 1)
    for units in (units for count in counts for units in itertools.combinations(range(m), count)):
        labels = oracles.all_labellings(n, len(units) + 1) - 1
        plain = oracles.ruled_costs(spec, labels, None if spec["objective"] == "kmeans" else units)
        labels, plain = labels[plain < np.inf], plain[plain < np.inf]
        for integers in itertools.product(*(range(low, high + 1) for low, high in edit.ranges)):

            def total(line, units=units, labels=labels, integers=integers):
                on_pairs = np.where(labels >= 0, line.assign[np.arange(n), np.array(units)[labels]], line.left_out)
                return on_pairs.sum(axis=1) + line.open[list(units)].sum() + line.integers @ integers

            low, high = (np.full(len(labels), float(end)) for end in edit.real_range)
            for row in edit.rows:
                under, over = row.lower - total(row), row.upper - total(row)
                dust = 1e-11 * max(np.abs(np.concatenate([row.open, row.assign.ravel(), row.integers, row.left_out])))
                if row.real:
                    ends = np.sort([under / row.real, over / row.real], axis=0)
                    low, high = np.maximum(low, ends[0]), np.minimum(high, ends[1])
                else:
                    low[(under > dust) | (over < -dust)], high[(under > dust) | (over < -dust)] = 1, 0
            real = edit.costs.real * (low if edit.costs.real > 0 else high) if edit.costs.real else 0.0
            best = min(
                best, (edit.weight * plain + total(edit.costs) + real).min(where=low <= high + 1e-11, initial=np.inf)
            )
    return best


def edited_model(problem, edit, compact):
    model = polyopt.to_pyomo(problem, compact=compact)
    model.whole = pyo.Var(range(len(edit.ranges)), domain=pyo.Integers, bounds=lambda _, at: edit.ranges[at])
    model.real = pyo.Var(bounds=edit.real_range)

    def written(line):
        terms = [(model.open if line.open.any() else None, line.open), (model.whole, line.integers)]
        terms.append((model.left_out if line.left_out.any() else None, line.left_out))
        total = sum(float(factors[at]) * variable[at] for variable, factors in terms for at in np.flatnonzero(factors))
        return total + line.real * model.real + polyopt.assign_sum(model, line.assign)

    model.row = pyo.Constraint(range(len(edit.rows)))
    for at, row in enumerate(edit.rows):
        model.row[at] = (float(row.lower), written(row), float(row.upper))
    model.cost.expr = float(edit.weight) * model.cost.expr + written(edit.costs)
    return model


def for_the_mip_solver(problem):
    """The full model with a built-in row written anew, which sends it to the MIP solver."""
    model = polyopt.to_pyomo(problem)
    model.assigned_once[0] = model.assigned_once[0].body == 1
    return model
