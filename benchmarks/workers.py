"""Restarts and volume on one worker and on two: threads, processes, and a Dask cluster on loopback."""

import numpy as np
from common import grouped, timed
from distributed import Client, LocalCluster
from joblib import parallel_config
from threadpoolctl import threadpool_limits

import polyopt
from polyopt.estimators import ConstrainedKMeans

X = grouped(np.random.default_rng(8), 100_000, 3, 20, spread=1)


def restarts(scale):
    return ConstrainedKMeans(20, size_max=5_200, n_init=max(2, int(64 * scale))).fit(X).inertia_


def volume(scale):
    labels = polyopt.local_search(polyopt.Problem(X[:2_000], 6)).labels
    cone = polyopt.PartitionPolytope.single_shape(X[:2_000], labels).normal_cone(labels)
    return cone.volume(0.003 / np.sqrt(scale), time_limit=None).log10


def compare(name, job, alone, **backend):
    with parallel_config(**backend):
        job(0.01)  # starts the workers, and loads their kernels
        value, seconds = timed(job, 1)
    print(f"  {name}: {seconds:.1f} s, {alone[1] / seconds:.2f}x, same answer: {value == alone[0]}", flush=True)


if __name__ == "__main__":
    for job in (restarts, volume):
        job(0.01)
        with threadpool_limits(1):
            alone = timed(job, 1)
        print(f"{job.__name__}: {alone[1]:.1f} s on one worker", flush=True)
        compare("threads", job, alone, backend="threading", n_jobs=2)
        compare("processes", job, alone, backend="loky", n_jobs=2)
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            compare("Dask", job, alone, backend="dask", client=client)
