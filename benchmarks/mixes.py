"""Random mixes of rules on 30 to 80 points: how many are proven, and how many of those proofs replay.

Usage: python benchmarks/mixes.py [COUNT] [SECONDS] [FIRST_SEED]
"""

import sys
import time

import numpy as np

import polyopt

OBJECTIVES = "kmedian", "discrete-kmeans", "facility-location", "kcenter"


def mix(seed: int) -> dict:
    """The keywords of a problem with at least one rule."""
    rng = np.random.default_rng(seed)
    n, k, objective = int(rng.integers(30, 81)), int(rng.integers(3, 9)), OBJECTIVES[seed % 4]
    groups = rng.integers(k, size=n)
    X = rng.random((n, 2)) if rng.random() < 0.5 else rng.random((k, 2))[groups] + 0.1 * rng.normal(size=(n, 2))
    spec, m = {"X": X, "k": k, "objective": objective}, n
    if rng.random() < 0.4:
        spec["candidates"] = rng.random((m := int(rng.integers(12, 40)), 2))
    if objective == "facility-location":
        spec |= {"opening_cost": rng.uniform(0.3, 1.5, m), "k": None}
    demand = rng.integers(1, 30, n) if rng.random() < 0.5 else rng.lognormal(0, 0.7, n)
    pairs, mean = rng.permutation(n)[: 2 * (n // 5)].reshape(-1, 2), demand.sum() / k
    rules = [
        {"demand": demand, "load_max": mean * rng.uniform(1.05, 1.3), "load_min": mean * rng.choice([0, 0.6, 0.85])},
        {"size_max": -(-n // k) + int(rng.integers(0, 3))},
        {"together": pairs[: len(pairs) // 3]},
        {"apart": pairs[len(pairs) // 3 :]},
        {"outliers": int(rng.integers(1, 5))},
        {"fixed": rng.choice(m, 2, replace=False)},
        {"weights": rng.integers(1, 10, n)},
    ]
    for position in {int(rng.choice([0, 0, 2, 3, 4])), *np.flatnonzero(rng.random(len(rules)) < 0.3).tolist()}:
        spec |= rules[position]
    return spec


def main(count: int = 100, seconds: int = 60, first: int = 0) -> None:
    proven = replayed = solved = 0
    for seed in range(first, first + count):
        try:
            result = polyopt.solve(problem := polyopt.Problem(**(spec := mix(seed))), seconds)
        except polyopt.InfeasibleError:
            continue
        started, verdict = time.perf_counter(), polyopt.verify(problem, result)
        solved, proven, replayed = solved + 1, proven + (result.status == "optimal"), replayed + verdict.optimal
        if result.seconds > 1 or not verdict.optimal:
            rules, replay = sorted(set(spec) - {"X", "k", "objective"}), time.perf_counter() - started
            outcome = f"gap {result.gap:.2%} in {result.seconds:.1f} s, replay {replay:.1f} s"
            print(seed, problem, *rules, outcome, "" if verdict else verdict.reason, flush=True)
    print(f"{solved} feasible, {proven} proven, {replayed} replayed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
