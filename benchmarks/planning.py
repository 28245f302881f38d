"""Large inputs, coverage beside spopt, territories and the planner's questions, with one worker.

Usage: python benchmarks/planning.py DATA [SECTION ...], where DATA holds the folder `planning`.
"""

import numpy as np
import pandas as pd
from common import in_fresh_process, report, run_sections, timed
from hard import solve_and_replay
from sklearn.datasets import make_blobs

import polyopt
from polyopt import Load, Problem, Quota


def clustered(n):
    spreads = np.random.default_rng(0).uniform(0.3, 1.5, 40)
    return make_blobs(n, 2, centers=40, cluster_std=spreads, center_box=(-20, 20), random_state=0)[0]


def any_k(_):
    for k in (10, 30, 100, 300, 1000, 10_000, 12_500):
        solve_and_replay(f"25,000 points, k = {k}", Problem(clustered(25_000), k, "kmedian"), seconds=15)


def _million():
    solve_and_replay("1,000,000 points, k = 1,000", Problem(clustered(10**6), 1000, "kmedian"), seconds=120)


def million(_):
    print(f"    {in_fresh_process(_million)[1]:.1f} GB")


def many_clients(_):
    rng = np.random.default_rng(0)
    clients, sites = rng.random((10**6, 2)), rng.random((100, 2))
    solve_and_replay(
        "coverage, 1,000,000 x 100", Problem(clients, 10, "max-coverage", candidates=sites, max_distance=0.15)
    )
    solve_and_replay("k-center, 100,000 points", Problem(clients[: 10**5], 10, "kcenter"))


def coverage(data, sizes=(1000, 3000)):
    """spopt gets the matrix for nothing, and 60 s in HiGHS."""
    import pulp
    from spopt.locate import LSCP, MCLP

    cities, ratios = pd.read_csv(f"{data}/planning/cities.csv"), []
    for n in sizes:
        places, people = cities[["lat", "lon"]][:n], cities.population[:n].to_numpy()
        table, solver = Problem(places, 1, "kmedian").distances.block(np.arange(n)), pulp.HiGHS(msg=False, timeLimit=60)
        for radius in (50, 150, 400):
            cases = (
                ({"objective": "set-cover"}, LSCP, (table, radius)),
                ({"objective": "max-coverage", "k": 20, "weights": people}, MCLP, (table, people, radius, 20)),
            )
            for keywords, kind, arguments in cases:
                ours, seconds = timed(lambda: polyopt.solve(Problem(places, max_distance=radius, **keywords)))  # noqa: B023
                model, theirs = timed(lambda: kind.from_cost_matrix(*arguments).solve(solver, results=False))  # noqa: B023
                value = model.problem.objective.value()
                ratios.append(theirs / seconds)
                remark = f"spopt {value if kind is LSCP else people.sum() - value:.10g} in {theirs:.2f} s"
                report(f"{keywords['objective']} {n} {radius} km", ours, seconds, remark)
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.1f}x")


def territories(data, seconds=60):
    accounts = pd.read_csv(f"{data}/planning/accounts.csv")
    loads = [Load(accounts.revenue, within=0.05), Load(accounts.workload, within=0.05)]
    for objective, price in (("kmedian", 100), ("kmeans", 20_000)):
        today = {"current": accounts.today}
        for name, rules in (
            ("", {}),
            ("move cost", today | {"move_cost": price}),
            ("564 moves", today | {"max_moves": 564}),
        ):
            problem = Problem(accounts[["lat", "lon"]], 25, objective, loads=loads, **rules)
            history = solve_and_replay(f"{objective} {name}", problem, seconds=seconds).history
            print(f"    first answer after {history[0][0]:.1f} s")


def teams(_):
    rng = np.random.default_rng(0)
    pairs, scores = rng.permutation(180)[:80].reshape(40, 2), rng.normal(size=(180, 4))
    quota = Quota(np.where(rng.permutation(180) < 76, "a", "b"), {"a": 2}, {"a": 3})
    for objective in ("kmedian", "kmeans"):
        problem = Problem(scores, 30, objective, size_max=6, quotas=[quota], together=pairs[:15], apart=pairs[15:])
        print(f"    first answer after {solve_and_replay(objective, problem).history[0][0]:.1f} s")


def _warehouses(data, **more):
    cities, sites = (pd.read_csv(f"{data}/planning/{name}.csv", index_col=0) for name in ("cities", "sites"))
    loads = {"weights": cities.population, "demand": cities.population, "load_max": sites.capacity}
    return Problem(cities[["lat", "lon"]], candidates=sites[["lat", "lon"]], **loads, **more), sites


def split(data):
    sites = _warehouses(data, objective="kmedian")[1]
    rules = {"opening_cost": sites.open_cost, "fixed": sites.existing == "yes", "split": True}
    solve_and_replay("warehouses, split", _warehouses(data, objective="facility-location", **rules)[0], seconds=20)


def alternatives(data):
    cities = pd.read_csv(f"{data}/planning/cities.csv")[:500]
    for k in (5, 20, 50):
        problem = Problem(cities[["lat", "lon"]], k, "kmedian", weights=cities.population)
        one, five = (
            min(timed(call, problem, *more)[1] for _ in range(3))
            for call, more in ((polyopt.solve, ()), (polyopt.alternatives, (5,)))
        )
        print(f"k = {k}: one solve {one:.3f} s, five sets {five:.3f} s, {five / one:.1f} times")


def curve(data, ks=range(13, 27)):
    problem = _warehouses(data, objective="kmedian")[0]
    choice = polyopt.choose_k(problem, 26)
    for k in ks:
        print(
            f"k = {k}: {choice.costs[k] / polyopt.solve(problem.with_k(k), 10).cost - 1:+.2%} against a solve of 10 s",
            flush=True,
        )


if __name__ == "__main__":
    sections = any_k, million, many_clients, coverage, territories, teams, split, alternatives, curve
    run_sections(__doc__, {each.__name__.replace("_", "-"): each for each in sections})
