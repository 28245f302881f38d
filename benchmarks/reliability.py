"""How long certificates take to replay, and how closely the time limit and Ctrl-C are kept."""

import contextlib
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from common import grouped, problem_of, published, run_sections, timed

import polyopt


def replay(objective, pattern):
    def run(data):
        for row, instance in published(data, objective, pattern):
            problem = problem_of(row, instance)
            with tempfile.TemporaryDirectory() as folder:
                polyopt.save(problem, polyopt.solve(problem), path := Path(folder) / "result.json")
                verdict, seconds = timed(polyopt.verify, problem, result := polyopt.load(path))
                size = path.stat().st_size / 1e6
            outcome = "verified" if verdict else verdict.reason
            print(
                f"{row['file']:16} {row['k']:>4} {seconds:7.2f} s {size:6.2f} MB  {result.status}, {outcome}",
                flush=True,
            )

    return run


def hard_problems():
    rng = np.random.default_rng(0)
    plane, space = rng.random((50_000, 2)), grouped(rng, 400, 20, 8, 0.3)
    return {
        "k-means, 50,000 x 2": polyopt.Problem(plane, 30),
        "k-means, 400 x 20": polyopt.Problem(space, 8),
        "k-means, 900 x 2, sizes": polyopt.Problem(plane[:900], 15, size_max=60),
        "k-median, 50,000": polyopt.Problem(plane, 30, "kmedian"),
        "k-center, 5,000": polyopt.Problem(plane[:5000], 50, "kcenter"),
        "k-median, 800, loads": polyopt.Problem(plane[:800], 20, "kmedian", demand=np.arange(800) % 9, load_max=163),
        "k-median, 400, pairs": polyopt.Problem(space, 8, "kmedian", apart=np.arange(400).reshape(-1, 2), size_max=50),
        "Pyomo model, 250": polyopt.Problem(space[:250], 8, "kmedian", size_max=32),
        "fuzzy, 3,000": polyopt.Problem(plane[:3000], 25, "fuzzy-kmeans"),
    }


def seconds_to_answer(problem, **keywords):
    start = time.perf_counter()
    with contextlib.suppress(polyopt.NoSolutionError):
        polyopt.solve(problem, **keywords)
    return time.perf_counter() - start


def limits(_):
    """Run it twice after installing: the first run compiles the kernels, which no limit can cut short."""
    for name, problem in hard_problems().items():
        keywords = {"gap": 0, "model": polyopt.to_pyomo(problem) if "Pyomo" in name else None}
        limited = seconds_to_answer(problem, time_limit=3, **keywords)
        timer = threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        stopped = seconds_to_answer(problem, time_limit=60, **keywords)
        timer.cancel()
        print(f"{name:28} limit of 3 s: {limited:.2f} s   Ctrl-C at 3 s: {stopped:.2f} s", flush=True)


SECTIONS = {
    "pmed": replay("p-median", "pmed.*"),
    "orlib": replay("ufl", "cap.*"),
    "center": replay("p-center", "pmed.*"),
    "kmeans": replay("k-means", r"(iris|ruspini|wine|gr666)\.txt:(\d|10)"),
    "limits": limits,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
