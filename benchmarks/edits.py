"""Six Pyomo edits of the weighted p-median on the first n cities: polyopt against the expanded model on HiGHS.

    python benchmarks/edits.py PLANNING_FOLDER [--cities 500] [--only 1 3] [--highs]

Each edit is tightened in fixed steps, until a short solve shows that the optimum rises by at least 1%.
"""

import argparse
import bisect
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt


def budget(model, cities, far, plain, level):
    rent = np.sqrt(cities.population.to_numpy())
    most = rent[plain.center_indices].sum() * 0.97**level
    model.budget = pyo.Constraint(expr=pyo.quicksum(rent[j] * model.open[j] for j in range(len(rent))) <= most)


def spacing(model, cities, far, plain, level):
    states, sites = cities.groupby("state").indices, plain.center_indices
    model.one = pyo.Constraint(list(states), rule=lambda m, s: pyo.quicksum(m.open[j] for j in states[s]) <= 1)
    least = np.sort(far[np.ix_(sites, sites)])[:, 1].min() * 1.1**level
    model.spaced = pyo.ConstraintList()
    for a, b in np.argwhere(np.triu(far < least, 1)).tolist():
        model.spaced.add(model.open[a] + model.open[b] <= 1)


def state_costs(model, cities, far, plain, level):
    states = cities.state.to_list()
    names = sorted(set(states))
    fees = dict(zip(names, 0.001 * 1.5**level * plain.cost * np.random.default_rng(0).uniform(0.2, 1.8, len(names))))
    model.used = pyo.Var(names, domain=pyo.Binary)
    model.in_state = pyo.Constraint(range(len(states)), rule=lambda m, j: m.open[j] <= m.used[states[j]])
    model.cost.expr += pyo.quicksum(fees[s] * model.used[s] for s in names)


def service_level(model, cities, far, plain, level):
    people = cities.population.to_numpy()
    reached = people[far[np.arange(len(far)), plain.center_indices[plain.labels]] <= 300].sum()
    near = polyopt.assign_sum(model, people[:, None] * (far <= 300))
    model.service = pyo.Constraint(expr=near >= reached + 0.0025 * level * people.sum())


def capacity(model, cities, far, plain, level):
    most = cities.population[plain.labels == plain.labels[0]].sum() * 0.98**level
    model.capacity = pyo.Constraint(np.flatnonzero(far[0] <= 300).tolist(), rule=lambda m, j: m.load[j] <= most)


def fairness(model, cities, far, plain, level):
    states, people = cities.groupby("state").indices, cities.population.to_numpy()
    model.excess = pyo.Var(list(states), domain=pyo.NonNegativeReals)

    @model.Constraint(list(states))
    def fair(m, s):
        shares = people[states[s]] / people[states[s]].sum()
        return pyo.quicksum(share * m.distance[i] for i, share in zip(states[s], shares)) <= 300 + m.excess[s]

    model.cost.expr += 1e-6 * 1.5**level * plain.cost * pyo.quicksum(model.excess.values())


EDITS = [budget, spacing, state_costs, service_level, capacity, fairness]


def least_level(problem, edited, cost):
    """By doubling and halving. An edit that leaves no solution is too tight."""

    def is_tight(level):
        try:
            return polyopt.solve(problem, problem.n_points / 250, gap=0.001, model=edited(level)).lower_bound >= cost
        except (polyopt.InfeasibleError, polyopt.NoSolutionError):
            return True

    most = next(2**power for power in range(10) if is_tight(2**power))
    return bisect.bisect_left(range(most), True, most // 2 + 1, key=is_tight)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cities", type=int, default=500)
    parser.add_argument("--only", type=int, nargs="*", default=range(1, 7))
    parser.add_argument("--level", type=int, help="skip the search for the level of tightness")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--highs", action="store_true", help="also solve the expanded model, for up to 120 s")
    options = parser.parse_args()
    cities = pd.read_csv(options.folder / "cities.csv").head(options.cities)
    problem = polyopt.Problem(cities[["lat", "lon"]], 10, "kmedian", weights=cities.population)
    plain, far, ratios = polyopt.solve(problem), problem.distances.block(np.arange(len(cities))), []
    for edit in (EDITS[number - 1] for number in options.only):

        def edited(level, edit=edit):
            model = polyopt.to_pyomo(problem, compact=True)
            edit(model, cities, far, plain, level)
            return model

        level = options.level or least_level(problem, edited, 1.01 * plain.cost)
        started = time.perf_counter()
        result = polyopt.solve(problem, options.seconds, model=(model := edited(level)))
        seconds = time.perf_counter() - started
        verdict = polyopt.verify(problem, result, model=model)
        line = f"{edit.__name__:14} level {level:2}  rise {result.cost / plain.cost - 1:6.2%}  gap {result.gap:.4%}"
        line += f"  {seconds:6.2f} s  replay {bool(verdict)} {time.perf_counter() - started - seconds:5.2f} s"
        if options.highs:
            started = time.perf_counter()
            pyo.TransformationFactory("polyopt.expand").apply_to(model := edited(level))
            theirs = pyo.SolverFactory("highs").solve(model, timelimit=120, load_solutions=False)
            ratios.append(min(time.perf_counter() - started, 120) / seconds)
            line += f"  HiGHS {theirs.solver.termination_condition} {time.perf_counter() - started:.0f} s"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean: {np.exp(np.log(ratios).mean()):.0f}x")


if __name__ == "__main__":
    main()
