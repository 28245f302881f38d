"""A search that is cut short still tells the truth."""

import _thread
import io
import signal
import sys
import threading

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.engine.strategy import choosing
from polyopt.proofs import Unrecorded
from tests import oracles
from tests.instances import SITE_OBJECTIVES, site_problem


def hard_problem(n=300):
    return polyopt.Problem(np.random.default_rng(0).random((n, n)), n // 15, "kmedian", metric="precomputed")


def expire_after(monkeypatch, polls):
    left = iter(range(polls, 0, -1))
    monkeypatch.setattr(Clock, "remaining", property(lambda _: 60.0 * bool(next(left, 0))))


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
@pytest.mark.parametrize("sized", [False, True])
def test_bounds_hold_wherever_the_time_runs_out(objective, sized, monkeypatch):
    for seed in range(6):
        spec = site_problem(seed, objective, sized)
        if (best := oracles.best_cost_with_sites(spec)) == np.inf:
            continue
        for polls in (0, 1, 2, 4, 7, 12, 20, 30, 50):
            expire_after(monkeypatch, polls)
            try:
                result = polyopt.solve(polyopt.Problem(**spec))
            except polyopt.NoSolutionError:
                assert np.isinf(spec["X"]).any() or sized
                continue
            assert result.lower_bound <= best * (1 + 1e-14) and result.cost >= best * (1 - 1e-12)
            assert (result.status, result.stopped_by) in [("optimal", "proof"), ("feasible", "time_limit")]
            assert (result.status == "optimal") == (result.gap <= 1e-6)


def test_ctrl_c_returns_the_best_answer_and_restores_the_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, _thread.interrupt_main).start()
    result = polyopt.solve(hard_problem(), time_limit=None)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert (result.status, result.stopped_by) == ("feasible", "interrupt")


def test_a_run_without_limit_is_reproducible():
    first, second = (polyopt.solve(hard_problem(60), random_state=3) for _ in range(2))
    assert (first.labels == second.labels).all() and first.lower_bound == second.lower_bound


def test_a_search_that_outgrows_its_memory_still_ends():
    expected = polyopt.solve(hard_problem(60))
    with choosing(record_bytes=0, open_bytes=0):
        result = polyopt.solve(hard_problem(60))
    assert result.cost == expected.cost and result.status == "optimal"
    assert isinstance(result.certificate, Unrecorded)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    polyopt.solve(hard_problem(), time_limit=1.5)
    assert ("gap" in stream.getvalue()) if terminal else stream.getvalue() == ""
