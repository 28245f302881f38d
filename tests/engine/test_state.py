"""The state of a search does not hide a false bound, and holds only its own history."""

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.engine.state import SearchState
from polyopt.means.partition import master


def test_a_bound_above_a_known_answer_is_an_error_in_either_order():
    first, second = SearchState(Clock()), SearchState(Clock())
    first.offer(10.0, "answer")
    first.raise_bound(10 + 1e-12, None)
    second.raise_bound(11.0, None)
    assert first.bound == 10
    for contradiction in (lambda: first.raise_bound(10.001, None), lambda: second.offer(10.0, "answer")):
        with pytest.raises(polyopt.SolverError, match="above the cost"):
            contradiction()


def test_the_history_holds_no_cost_of_a_relaxation():
    result = polyopt.solve(polyopt.Problem([[0], [1], [2], [3], [4], [50]], 2, "kcenter", size_max=3))
    _, costs, bounds = np.transpose(result.history)
    assert bounds.max() == result.cost == costs.min() == 46


def test_a_failed_lp_is_named_in_the_note(monkeypatch):
    def fail(_):
        raise polyopt.SolverError("HiGHS ended with status 'Unknown'.")

    monkeypatch.setattr(master.Master, "solve", fail)
    result = polyopt.solve(polyopt.Problem(np.random.default_rng(0).random((80, 2)), 10))
    assert result.stopped_by == "stalled" and "HiGHS ended" in result.note and "floating" not in result.note
