"""Load limits: the capacitated p-median instances beside the textbook MIP, and two large cases."""

import statistics

import numpy as np
from common import compare, grouped, problem_of, published, report, run_sections, timed

import polyopt


def capacitated(data):
    for row, instance in published(data, "capacitated-p-median", ".*"):
        yield row, problem_of(row, instance)


def pmedcap(data):
    for row, problem in capacitated(data):
        result, seconds = timed(polyopt.solve, problem, 30)
        report(row["file"], result, seconds, compare(row, result))


def textbook(data):
    """The same model on HiGHS's MIP solver, without Pyomo's build time. Both are capped at 120 s."""
    ratios = []
    for row, problem in capacitated(data):
        result, seconds = timed(polyopt.solve, problem, 120)
        theirs = polyopt.solve(problem, 120, model=polyopt.to_pyomo(problem)).seconds
        ratios.append(theirs / seconds)
        report(row["file"], result, seconds, f"textbook {theirs:.1f} s")
    print(f"{statistics.geometric_mean(ratios):.1f}x, the geometric mean")


def large(_):
    rng = np.random.default_rng(0)
    addresses, parcels = [48.1, 11.6] + 0.02 * grouped(rng, 20_000, 2, 12), rng.integers(1, 10, 20_000)
    rules = {"demand": parcels, "load_min": 0.98 * parcels.sum() / 50, "load_max": 1.02 * parcels.sum() / 50}
    for objective in ("kmeans", "kmedian"):
        problem = polyopt.Problem(addresses, 50, objective, metric="haversine", **rules)
        report(f"20,000 addresses, {objective}", *timed(polyopt.local_search, problem))
    demand = rng.integers(1, 20, 2000)
    rules = {"candidates": rng.random((200, 2)), "demand": demand, "load_max": 1.05 * demand.sum() / 15}
    problem = polyopt.Problem(rng.random((2000, 2)), 15, "kmedian", **rules)
    report("2,000 clients, 200 candidates", *timed(polyopt.solve, problem, gap=0.001))


if __name__ == "__main__":
    run_sections(__doc__, {"pmedcap": pmedcap, "large": large, "textbook": textbook})
