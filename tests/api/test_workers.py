"""Threads, processes and a Dask cluster on loopback give the answers of a single worker."""

import _thread
import logging
import os
import signal
import threading
import time
from contextlib import contextmanager

import highspy
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config

import polyopt
from polyopt._runtime.clock import Clock
from polyopt._runtime.workers import spread
from polyopt.core.points import Points
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import choosing, log
from polyopt.estimators import ConstrainedKMeans, KMedoids, means
from polyopt.estimators.medoid_search import MedoidSearch
from polyopt.geometry import volume as volumes
from polyopt.means.blocks import bound_by_blocks
from polyopt.means.search import MeansSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from polyopt.proofs import RegionDecision
from polyopt.sites.sums import tree as location
from polyopt.sites.sums.search import SiteSearch
from tests import oracles

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)) + 4 * RNG.normal(size=(4, 3))[np.arange(400) % 4]
MATRIX = RNG.random((60, 60))


def restarts():
    fits = ConstrainedKMeans(7, size_max=60).fit(X), KMedoids(7, n_init=4).fit(X)
    return [fit.labels_.tolist() for fit in fits]


def volume():
    labels = polyopt.local_search(polyopt.Problem(X[:60], 4)).labels
    return polyopt.PartitionPolytope.single_shape(X[:60], labels).normal_cone(labels).volume(0.02)


def elbow():
    problems = [polyopt.Problem(X[:80], objective=objective) for objective in ("kmeans", "kmedian", "single-linkage")]
    choices = [polyopt.choose_k(problem, 6) for problem in problems]
    assert all(polyopt.verify(*pair) for pair in zip(problems, choices))
    return [(choice.k, choice.proven) for choice in choices]


def blocks():
    state, rng = SearchState(Clock()), np.random.default_rng(0)
    points = Points.from_problem(polyopt.Problem(np.vstack([X, X + 0.1, X - 0.1]), 4))
    MeansSearch(points, state, rng).explore(0.1)
    bound_by_blocks(points, state, rng, size_limit=70)
    return state.bound


def subtrees():
    problem = polyopt.Problem(MATRIX, 6, "kmedian", metric="precomputed")
    result = polyopt.solve(problem)
    assert polyopt.verify(problem, result)
    return result.status, result.cost


@pytest.fixture
def rounds(caplog):
    """Makes trees go to the workers at once, and lists the rounds."""
    seen, handler = [], logging.Handler()
    handler.emit = lambda record: seen.extend([record] * ("Dealing" in record.msg))
    log.addHandler(handler)
    with caplog.at_level(logging.DEBUG, "polyopt"), choosing(round_seconds=(0.0, 0.003)):
        yield seen
    log.removeHandler(handler)


@contextmanager
def on_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with on_cluster() as client:
        yield client


def tasks_done(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.parametrize("work", [restarts, volume, elbow, blocks, subtrees])
def test_the_answer_does_not_depend_on_where_it_is_found(work, client, rounds):
    alone, before = work(), tasks_done(client)
    with parallel_config(backend="dask", client=client):
        assert work() == alone
    assert tasks_done(client) > before
    with parallel_config(backend="threading", n_jobs=3):
        assert work() == alone


@pytest.mark.parametrize("work", [restarts, volume, elbow, blocks, subtrees])
def test_the_multiprocessing_backend_gives_the_same_answer(work, rounds):
    alone = work()
    with parallel_config(backend="multiprocessing", n_jobs=2):
        assert work() == alone


def meeting(function, folder):
    """Makes each call sign in with its process and thread, and wait until a second worker has done so."""

    def met(*arguments, **keywords):
        (folder / f"{os.getpid()} {threading.get_ident()}").touch()
        for _ in range(3000):
            if len(list(folder.iterdir())) > 1:
                return function(*arguments, **keywords)
            time.sleep(0.01)
        raise AssertionError("No second worker came.")

    return met


@pytest.mark.parametrize(
    ("work", "owner", "job"),
    [
        (lambda: ConstrainedKMeans(3).fit(X), means, "_run"),
        (lambda: KMedoids(3, n_init=4).fit(X), MedoidSearch, "run"),
        (volume, volumes, "_draw_in_turn"),
    ],
)
@pytest.mark.parametrize("config", [{}, {"prefer": "threads"}, {"backend": "threading"}])
def test_restarts_and_volumes_land_on_several_threads(work, owner, job, config, tmp_path, monkeypatch):
    monkeypatch.setattr(owner, job, meeting(getattr(owner, job), tmp_path))
    with parallel_config(n_jobs=4, **config):
        work()
    visitors = [path.name.split() for path in tmp_path.iterdir()]
    assert len(visitors) > 1 and {int(process) for process, _ in visitors} == {os.getpid()}


@pytest.mark.parametrize("backend", ["multiprocessing", "loky"])
def test_restarts_land_on_several_processes(backend, tmp_path):
    def drawn(points, k, random_state):
        return points[random_state.choice(len(points), k, replace=False)]

    with parallel_config(backend=backend, n_jobs=2):
        shared = ConstrainedKMeans(5, init=meeting(drawn, tmp_path), n_init=5).fit(X)
    processes = {int(path.name.split()[0]) for path in tmp_path.iterdir()}
    assert len(processes) == 2 and os.getpid() not in processes
    assert (shared.labels_ == ConstrainedKMeans(5, init=drawn, n_init=5).fit(X).labels_).all()


def test_the_multiprocessing_backend_keeps_the_order_and_heeds_the_clock():
    with parallel_config(backend="multiprocessing", n_jobs=2):
        assert list(spread(lambda job: job**2, range(5), Clock())) == [0, 1, 4, 9, 16]
        assert list(spread(lambda job: job**2, range(5), Clock(0))) == [0]


def test_forked_workers_do_not_inherit_the_threads_of_highs():
    """They would hang on them. HiGHS refuses another number of threads for as long as it counts on the old ones."""

    def runs_with(threads):
        highs = highspy.Highs()
        highs.silent()
        highs.setOptionValue("threads", threads)
        highs.addVariable(0, 1, 1)
        return highs.run() == highspy.HighsStatus.kOk

    highspy.Highs.resetGlobalScheduler(True)
    try:
        assert runs_with(4) and not runs_with(1)
        with parallel_config(backend="multiprocessing", n_jobs=2):
            assert all(spread(runs_with, [1, 1], Clock()))
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def test_the_command_line_uses_processes_or_a_scheduler(client, cli, rounds):
    table = "\n".join(",".join(map(repr, row)) for row in MATRIX.tolist())
    command, before = "solve a.csv -k 6 --objective kmedian --metric precomputed --json", tasks_done(client)
    for option in ("--workers 2", f"--scheduler {client.scheduler.address}"):
        rounds.clear()
        assert cli(f"{command} {option}", a_csv=table).json["cost"] == subtrees()[1] and rounds
    assert tasks_done(client) > before
    assert cli(f"{command} --workers 0").code == 2


def test_a_worker_that_is_killed_in_mid_run_loses_nothing(tmp_path):
    victim, tester = tmp_path / "victim", os.getpid()

    def drawn(points, k, random_state):
        return points[random_state.choice(len(points), k, replace=False)]

    def drawn_or_killed(points, k, random_state):
        if os.getpid() != tester and not victim.exists() and len(list(tmp_path.iterdir())) >= 3:
            victim.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / str(time.time_ns())).touch()
        return drawn(points, k, random_state)

    alone = ConstrainedKMeans(7, size_max=60, init=drawn, n_init=12).fit(X)
    with on_cluster() as client, parallel_config(backend="dask", client=client):
        shared = ConstrainedKMeans(7, size_max=60, init=drawn_or_killed, n_init=12).fit(X)
    assert victim.exists() and len(list(tmp_path.iterdir())) >= 13
    assert (shared.labels_ == alone.labels_).all() and shared.inertia_ == alone.inertia_


def test_ctrl_c_does_not_wait_for_the_workers():
    before, release = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Event()

    def job(number):
        if number == 1:
            time.sleep(0.3)
            _thread.interrupt_main()
        return number if number == 0 else release.wait(60)

    with Clock().catching_interrupts() as clock:
        values = list(spread(job, range(3), clock.within(100), n_jobs=2, threads=True))
    release.set()
    signal.signal(signal.SIGINT, before)
    assert values == [0] and clock.interrupted


@pytest.mark.parametrize("rules", [{}, {"size_max": 4}])
def test_shared_site_trees_match_enumeration(rules, rounds):
    for seed in range(12):
        table = np.random.default_rng(seed).integers(1, 50, (9 if rules else 60, 7 if rules else 16)) * 1e-7
        spec = {"X": table, "k": 3 if rules else 4, "objective": "kmedian", "metric": "precomputed", **rules}
        with parallel_config(backend="threading", n_jobs=2):
            result = polyopt.solve(problem := polyopt.Problem(**spec))
        best = oracles.best_cost_with_sites(spec)
        assert result.status == "optimal" and result.lower_bound <= best * (1 + 1e-12) <= result.cost * (1 + 1e-9)
        assert polyopt.verify(problem, result)
    assert rounds or rules


def test_shared_k_means_trees_reach_the_same_optimum(rounds):
    problem = polyopt.Problem(np.random.default_rng(0).random((30, 30)), 3)
    alone = polyopt.solve(problem)
    search = MeansSearch(Points.from_problem(problem), SearchState(Clock()), np.random.default_rng(0))
    search.descend(search.seeds())
    with parallel_config(backend="threading", n_jobs=2):
        PairBranching(search).run()
        assert search.state.closed and search.state.cost == pytest.approx(alone.cost) and rounds
        rounds.clear()
        sized = polyopt.Problem(np.random.default_rng(5).random((60, 2)), 6, size_max=10)
        shared = polyopt.solve(sized)
    assert rounds and polyopt.verify(sized, shared) and shared.cost == pytest.approx(polyopt.solve(sized).cost)


def test_a_node_from_a_worker_with_wider_caps_gets_a_valid_bound():
    """Each worker widens its own caps, and its nodes then go to others, whose cost lists are shorter."""
    for seed in range(10):
        table = np.random.default_rng(seed).integers(1, 99, (60, 16)) * 1e-7
        spec = {"X": table, "k": 4, "objective": "kmedian", "metric": "precomputed"}
        search = SiteSearch(Siting.from_problem(polyopt.Problem(**spec)).tabulated(), Clock())
        best, caps = oracles.best_cost_with_sites(spec), np.full(60, 5e-7)
        searcher = location.LocationTree(search, SearchState(Clock(), cost=2 * best), location.Start(caps, caps, caps))
        searcher._list_costs()
        dual = searcher.root._replace(multipliers=20 * caps)
        node = location._Node(np.full(16, location.FREE, np.int8), dual, (RegionDecision(np.arange(16), 0, 16),))
        assert searcher._visit(node).bound <= best
