"""Hard cases under rules, with one worker: the answer against the listed value, the gap, and the replay.

Usage: python benchmarks/hard.py DATA [SECTION ...], where DATA holds the folders `hard` and `planning`.
"""

import csv
import json
from functools import partial

import numpy as np
import pandas as pd
from common import report, run_sections, timed

import polyopt


def solve_and_replay(name, problem, listed=None):
    result = polyopt.solve(problem)
    verdict, replay = timed(polyopt.verify, problem, result)
    above = "" if listed is None else f"{result.cost / listed - 1:+.3%}, bound {result.lower_bound:.8g}, "
    report(name, result, result.seconds, f"{above}replay {replay:.1f} s {'' if verdict else verdict.reason}")
    return result


def listed_cases(family, data):
    with open(f"{data}/hard/cases.csv", encoding="utf-8") as file:
        cases = [case for case in csv.DictReader(file) if case["family"] == family]
    for case in cases:
        keywords = {**np.load(f"{data}/hard/{family}/{case['file']}.npz"), **json.loads(case["options"] or "{}")}
        problem = polyopt.Problem(k=int(case["k"]) if case["k"] else None, objective=case["objective"], **keywords)
        result = solve_and_replay(case["file"], problem, listed := float(case["value"]))
        if result.lower_bound > listed + float(case["slack"]):
            raise AssertionError(f"{case['file']}: {result} contradicts {listed}")


def warehouses(data):
    cities, sites = (pd.read_csv(f"{data}/planning/{name}.csv", index_col=0) for name in ("cities", "sites"))
    loads = {"weights": cities.population, "demand": cities.population, "load_max": sites.capacity}
    depots = {"candidates": sites[["lat", "lon"]], "opening_cost": sites.open_cost, "fixed": sites.existing == "yes"}
    problem = polyopt.Problem(cities[["lat", "lon"]], objective="facility-location", **loads, **depots)
    solve_and_replay("3,000 cities, 150 sites", problem)


def drawn_pairs(_):
    """Three pairs per point, together or apart as five true groups have them."""
    for n in (200, 2000):
        rng = np.random.default_rng(0)
        labels, pairs = rng.integers(0, 5, n), rng.integers(0, n, (3 * n, 2))
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        same, X = labels[pairs[:, 0]] == labels[pairs[:, 1]], 2 * rng.normal(size=(5, 2))[labels]
        problem = polyopt.Problem(X + rng.normal(size=(n, 2)), 5, "kmedian", together=pairs[same], apart=pairs[~same])
        history = solve_and_replay(f"{n} points", problem).history
        print(f"    first answer after {next(seconds for seconds, cost, _ in history if cost < np.inf):.2f} s")


if __name__ == "__main__":
    families = {family: partial(listed_cases, family) for family in ("loads", "single-source", "districts")}
    run_sections(__doc__, families | {"warehouses": warehouses, "pairs": drawn_pairs})
