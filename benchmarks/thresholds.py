"""The gap and the time just below and just above each size at which a plan changes its method.

Usage: python benchmarks/thresholds.py [SECONDS] [PATTERN]
"""

import re
import sys

import numpy as np
from common import grouped

import polyopt

X = grouped(np.random.default_rng(11), 70_000, 16, 12, spread=1.5)


def problem(n, d=2, k=8, objective="kmeans", sizes=None, loads=None, **more):
    """`sizes` and `loads` are the spare room of each cluster, as a share of the mean."""
    if sizes is not None:
        more["size_max"] = int(np.ceil((1 + sizes) * n / k))
    if loads is not None:
        more["loads"] = [polyopt.Load(1.0 + np.arange(n) % 9, within=loads)]
    return polyopt.Problem(X[:n, :d], k, objective, **more)


def around(n, **keywords):
    return [{"n": int(share * n), **keywords} for share in (0.97, 1.03)]


def varying(name, values, **keywords):
    return [{name: value, **keywords} for value in values]


SWEEPS = [
    *(around(n) for n in (1200, 3500, 65_536)),
    *(around(n, sizes=0.05) for n in (1200, 3500, 32_768)),
    *(around(n, d=16) for n in (600, 1000, 60_000)),
    around(1000, d=16, sizes=0.05),
    around(1200, loads=0.05),
    around(1000, d=16, loads=0.05),
    varying("d", (3, 4, 6), n=500),
    varying("d", (3, 4), n=500, loads=0.05),
    *(around(n, objective="kmedian") for n in (2000, 3162, 7071, 20_000)),
    varying("k", (39, 41, 68, 72), n=3000, objective="kmedian"),
    *(around(n, objective="kmedian", sizes=0.05) for n in (1414, 3162, 7071)),
    *(around(n, objective="kmedian", loads=0.05) for n in (1414, 7071)),
    varying("loads", (0.3, 0.1, 0.01, 0.001), n=600, objective="kmedian"),
    *(around(n, objective="kcenter") for n in (8000, 15_000)),
    around(1000, objective="kcenter", sizes=0.05),
    around(2000, objective="fuzzy-kmeans"),
]


def outcome(keywords, seconds):
    try:
        result = polyopt.solve(problem(**keywords), seconds)
    except (polyopt.NoSolutionError, polyopt.InfeasibleError) as error:
        return type(error).__name__
    return f"{result.seconds:6.2f} s  gap {result.gap:7.3%}  {result.stopped_by}"


def main(seconds="5", pattern=""):
    for sweep in (each for each in SWEEPS if re.search(pattern, str(each))):
        outcome(sweep[0], 0.3)  # loads the kernels
        for keywords in sweep:
            print(f"{keywords!s:70}{outcome(keywords, float(seconds))}", flush=True)
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
