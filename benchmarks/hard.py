"""Hard cases under rules, with one worker: the answer against the listed value, the gap, and the replay.

Usage: python benchmarks/hard.py DATA [SECTION ...], where DATA holds the folders `hard` and `planning`.
"""

import csv
import json
from functools import partial

import numpy as np
import pandas as pd
from common import report, run_sections, timed
from sklearn.datasets import make_blobs

import polyopt

FAMILIES = "loads", "single-source", "districts", "pairs", "pairs-uci", "wide", "large", "covering", "connected"


def solve_and_replay(name, problem, listed=None, seconds=60):
    result = polyopt.solve(problem, seconds)
    verdict, replay = timed(polyopt.verify, problem, result)
    above = "" if listed is None else f"{result.cost / listed - 1:+.3%}, bound {result.lower_bound:.8g}, "
    report(name, result, result.seconds, f"{above}replay {replay:.1f} s {'' if verdict else verdict.reason}")
    return result


def listed_cases(family, data, seconds=60):
    with open(f"{data}/hard/cases.csv", encoding="utf-8") as file:
        cases = [case for case in csv.DictReader(file) if case["family"] == family]
    for case in cases:
        keywords = {**np.load(f"{data}/hard/{family}/{case['file']}.npz"), **json.loads(case["options"] or "{}")}
        problem = polyopt.Problem(k=int(case["k"]) if case["k"] else None, objective=case["objective"], **keywords)
        result = solve_and_replay(
            f"{case['file']} {case['k']}", problem, listed := float(case["value"] or "nan"), seconds
        )
        if result.lower_bound > listed + float(case["slack"] or 0):
            print(f"    the bound CONTRADICTS the listed value, {listed}")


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


def balanced_accounts(data):
    accounts = pd.read_csv(f"{data}/planning/accounts.csv")
    for n, k in ((100, 5), (300, 8), (1000, 10), (3000, 25)):
        some = accounts.sample(n, random_state=0)
        loads = {"load_min": 0.95 * some.workload.sum() / k, "load_max": 1.05 * some.workload.sum() / k}
        solve_and_replay(f"{n} accounts", polyopt.Problem(some[["lat", "lon"]], k, demand=some.workload, **loads))


def blobs(_):
    for n, d, k, spread, seconds in ((10**6, 10, 10, 1, 15), (10**5, 64, 20, 4, 15), (10**5, 10, 10, 3, 10)):
        X = make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)[0]
        solve_and_replay(f"{n} x {d}, spread {spread}", polyopt.Problem(X, k), seconds=seconds)


def rules_in_ten_columns(_):
    """Five unequal groups that overlap. Pairs follow them, except for 15% of the points."""
    for rule, n, outliers, seconds in (
        ("loads", 200, 0, 10),
        ("loads", 1500, 0, 60),
        ("loads", 2500, 0, 60),
        ("pairs", 3000, 0, 30),
        ("pairs", 20_000, 0, 30),
        ("pairs", 500, 20, 10),
    ):
        rng = np.random.default_rng(0)
        sizes = [int(n * share) + 2 for share in rng.dirichlet(np.full(5, 4.0))]
        X, truth = (each[:n] for each in make_blobs(sizes, 10, cluster_std=3.5, random_state=0))
        if rule == "loads":
            rules = {"loads": [polyopt.Load(rng.uniform(1, 3, n), within=0.05)]}
        else:
            truth, pairs = (
                np.where(rng.random(n) < 0.15, rng.integers(5, size=n), truth),
                rng.integers(n, size=(n // 2, 2)),
            )
            same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
            rules = {"together": pairs[same & (pairs[:, 0] != pairs[:, 1])], "apart": pairs[~same]}
        if outliers:
            X[: outliers // 2 + 1] += 10 * rng.normal(size=(outliers // 2 + 1, 10))
        solve_and_replay(
            f"{rule}, {n} points", polyopt.Problem(X, 5, outliers=outliers or None, **rules), seconds=seconds
        )


def many_clusters(data):
    """`local_search` beside bkmeans, over three seeds."""
    from bkmeans import BKMeans

    polyopt.local_search(polyopt.Problem(np.random.default_rng(0).random((200, 2)), 20))
    for name, k in (("breast", 50), ("pima", 50), ("image", 100), ("letter", 50), ("letter", 100), ("tsplib3038", 100)):
        X = np.load(f"{data}/hard/wide/{name}.npz")["X"]
        ours = [timed(lambda s=s: polyopt.local_search(polyopt.Problem(X, k), random_state=s).cost) for s in range(3)]  # noqa: B023
        theirs = [timed(lambda s=s: BKMeans(n_clusters=k, random_state=s).fit(X).inertia_) for s in range(3)]  # noqa: B023
        cost, seconds = np.mean(ours, axis=0) / np.mean(theirs, axis=0)
        print(f"{name}, k = {k}: cost {cost - 1:+.2%}, {1 / seconds:.1f}x")


if __name__ == "__main__":
    families = {family: partial(listed_cases, family) for family in FAMILIES}
    others = {"warehouses": warehouses, "drawn-pairs": drawn_pairs, "accounts": balanced_accounts, "blobs": blobs}
    run_sections(__doc__, families | others | {"ten-columns": rules_in_ten_columns, "many-clusters": many_clusters})
