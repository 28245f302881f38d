"""Restarts, volume and hard solves on one worker and on two: threads, processes, and a Dask cluster on loopback."""

import numpy as np
from common import grouped, timed
from distributed import Client, LocalCluster
from joblib import parallel_config
from threadpoolctl import threadpool_limits

import polyopt
from polyopt.estimators import ConstrainedKMeans

SECONDS = 20
X = grouped(np.random.default_rng(8), 100_000, 3, 20, spread=1)


def restarts(scale):
    return ConstrainedKMeans(20, size_max=5_200, n_init=max(2, int(24 * scale))).fit(X).inertia_


def volume(scale):
    labels = polyopt.local_search(polyopt.Problem(X[:2_000], 6)).labels
    cone = polyopt.PartitionPolytope.single_shape(X[:2_000], labels).normal_cone(labels)
    return cone.volume(0.005 / np.sqrt(scale), time_limit=None).log10


def hard_solves():
    rng = np.random.default_rng(3)
    plane, demand = rng.random((8_000, 2)), rng.integers(1, 20, 2_000)
    return {
        "loads": polyopt.Problem(plane[:2_000], 200, "kmedian", demand=demand, load_max=1.1 * demand.sum() / 200),
        "large k": polyopt.Problem(plane[:2_500], 150, "kmedian"),
        "blocks": polyopt.Problem(grouped(rng, 10_000, 12, 4, spread=0.7), 4),
    }


def compare(job, alone):
    job(0.01)  # starts the workers, and loads their kernels
    value, seconds = timed(job, 1)
    return f"{seconds:.1f} s, {alone[1] / seconds:.2f}x, same answer: {value == alone[0]}"


def compare_gaps(problem, alone):
    """How much sooner two workers reach the gap that one ends with."""
    polyopt.solve(problem, 3)
    result = polyopt.solve(problem, SECONDS)
    reached = next((at for at, cost, bound in result.history if 1 - bound / cost <= alone.gap + 1e-6), np.inf)
    return f"gap {result.gap:.3%}, {alone.history[-1][0] / reached:.2f}x"


def on_each(backends, measure, *arguments):
    for name, backend in backends.items():
        with parallel_config(**backend):
            print(f"  {name}: {measure(*arguments)}", flush=True)


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        apart = {"processes": {"backend": "loky", "n_jobs": 2}, "Dask": {"backend": "dask", "client": client}}
        for job in (restarts, volume):
            job(0.01)
            with threadpool_limits(1):
                alone = timed(job, 1)
            print(f"{job.__name__}: {alone[1]:.1f} s on one worker", flush=True)
            on_each({"threads": {"backend": "threading", "n_jobs": 2}} | apart, compare, job, alone)
        for name, problem in hard_solves().items():
            polyopt.solve(problem, 3)
            print(f"{name}: gap {(alone := polyopt.solve(problem, SECONDS)).gap:.3%} on one worker", flush=True)
            on_each(apart, compare_gaps, problem, alone)
