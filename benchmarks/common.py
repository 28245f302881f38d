"""What the benchmark scripts share: the command line, the published optima, and timing."""

import argparse
import csv
import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np

import polyopt
from polyopt.io.instances import read_instance

_OBJECTIVES = {"k-means": "kmeans", "p-center": "kcenter", "ufl": "facility-location"}


def run_sections(description, sections):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="the folder with optima.csv and the instances")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        print(f"\n## {name}", flush=True)
        sections[name](arguments.data)


def published(data, objective, pattern):
    """Each row of optima.csv whose 'file:k' matches, with its instance."""
    with open(f"{data}/optima.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if objective in (None, row["objective"])]
    for row in rows:
        if re.fullmatch(pattern, f"{row['file']}:{row['k']}"):
            with open(f"{data}/{row['family']}/{row['file']}", encoding="utf-8") as file:
                is_table = row["file"].endswith(".csv")
                yield (
                    row,
                    SimpleNamespace(X=np.loadtxt(file, delimiter=",")) if is_table else read_instance(file.read()),
                )


def problem_of(row, instance):
    objective = _OBJECTIVES.get(row["objective"], "kmedian")
    if objective == "kmeans":
        sizes = [int(size) for size in row["sizes"].split(";")] if row["sizes"] else None
        return polyopt.Problem(instance.X, int(row["k"]), size_min=sizes, size_max=sizes)
    keywords = instance.defaults | {"objective": objective}
    if row["convention"].startswith("euclidean"):
        keywords |= {"k": int(row["k"]), "metric": row["convention"]}
    return polyopt.Problem(instance.X, **keywords)


def compare(row, result):
    """How the result stands to the listed value. Raises if the two contradict each other."""
    listed = float(row["optimum"])
    unit = 0 if row["digits"] == "exact" else 10.0 ** (len(str(int(listed))) - int(row["digits"]))
    if result.lower_bound > listed + unit or (row["status"] == "proven" and result.cost < listed - unit):
        raise AssertionError(f"{row['file']}, k={row['k']}: {result} contradicts {listed}")
    return "agrees" if abs(result.cost - listed) <= unit else f"{result.cost / listed - 1:+.2e} from the listed value"


def report(name, result, seconds, remark=""):
    state = "proven" if result.status == "optimal" else f"gap {100 * result.gap:.3g}%"
    print(f"{name:36} {seconds:8.3f} s  {state:14} {result.cost:<16.10g} {remark}", flush=True)


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    value = function(*arguments, **keywords)
    return value, time.perf_counter() - start


def _with_peak(function, arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_fresh_process(function, *arguments):
    """The function's value, and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()


def grouped(rng, n, d, k, spread=3.0):
    """Gaussian groups of unit variance, with centres `spread` times as scattered."""
    return rng.normal(size=(n, d)) + spread * rng.normal(size=(k, d))[rng.integers(k, size=n)]
