"""Each bound on k-means under rules, by itself, against enumeration."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt import proofs
from polyopt.engine.strategy import choosing
from polyopt.means.ruled.rivals import Rivalry, best_independent
from tests import oracles
from tests.instances import ruled_problem
from tests.scripting.edits import best_cost, edited_model, random_edit

ALONE = ["enumeration", "without rules", "leaving out"]
ROADS = {
    "columns": {},
    "pool": {"ruled_partitioned_points": 0},
    "semidefinite": {"corner_dimensions": 0},
}


def assert_bound_holds(problem, result, best, model=None):
    """Returns whether the bound is close."""
    assert result.lower_bound <= best * (1 + 1e-9) and result.cost >= best * (1 - 1e-9)
    if result.lower_bound > 0:
        verdict = polyopt.verify(problem, result, model=model)
        assert verdict and isinstance(result.certificate, proofs.UnderRules), verdict.reason
    return result.lower_bound >= 0.98 * best


@pytest.mark.parametrize("road", ROADS)
def test_against_enumeration(road):
    close = []
    for seed in range(60):
        spec = ruled_problem(seed, "kmeans")
        if road == "semidefinite":
            spec = {key: spec[key] for key in spec if key not in ("outliers", "weights")}
        if not {"demand", "together", "apart"} & set(spec) or not 0 < (best := oracles.best_ruled_cost(spec)) < np.inf:
            continue
        if not (problem := polyopt.Problem(**spec)).shapes.beyond_sizes:
            continue
        # Without the longer search the answer is often not the best, so a bound that is too high would show.
        with choosing(without=[*ALONE, "longer search"], **ROADS[road]):
            close.append(assert_bound_holds(problem, polyopt.solve(problem, 0.25), best))
    assert len(close) > 15 and np.mean(close) > 0.5


def test_rows_are_priced():
    close = []
    for seed in range(40):
        if 0 < (best := best_cost(edit := random_edit(seed, "kmeans"))) < np.inf:
            model = edited_model(problem := polyopt.Problem(**edit.spec), edit, True)
            with choosing(without=[*ALONE, "longer search"]):
                result = polyopt.solve(problem, 0.2, model=model)
            if isinstance(result.certificate, proofs.UnderRules):
                close.append(assert_bound_holds(problem, result, best, model))
    assert len(close) > 8 and np.mean(close) > 0.4


def test_independent_sets_against_enumeration():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        n, gains = 10, rng.integers(1, 5, 10) * 1.0 if seed % 2 else rng.random(10)
        clash = np.triu(rng.random((n, n)) < rng.random(), 1)
        clash |= clash.T
        graph, taken = Rivalry.of(np.append(0, np.cumsum(clash.sum(axis=1))), np.nonzero(clash)[1]), np.empty(n, bool)
        graph.gain[:] = gains
        sets = np.array(list(itertools.product([0, 1], repeat=n)))
        best = (sets[((sets @ clash) * sets).sum(axis=1) == 0] @ gains).max()
        assert best_independent(graph, np.arange(n), taken) == pytest.approx(best) == gains[taken].sum()
        assert not clash[np.ix_(taken, taken)].any() and not graph.gain.any()


@pytest.mark.parametrize("d", [2, 6])
def test_pairs_that_cut_across_groups_are_proven(d):
    rng = np.random.default_rng(d)
    truth = rng.integers(3, size=70)
    X, pairs = 3 * np.eye(3, d)[truth] + rng.normal(size=(70, d)), rng.integers(70, size=(60, 2))
    same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    problem = polyopt.Problem(X, 3, together=pairs[same & (pairs[:, 0] != pairs[:, 1])], apart=pairs[~same])
    result = polyopt.solve(problem, gap=2e-3)
    assert result.lower_bound > 1.001 * polyopt.local_search(polyopt.Problem(X, 3)).cost
    assert polyopt.verify(problem, result, gap=2e-3).optimal


@pytest.mark.parametrize("d", [2, 6])
def test_loads_enter_the_bound(d):
    rng = np.random.default_rng(0)
    X, demand = rng.normal(size=(70, d)) + 3 * (np.arange(70) < 15)[:, None], rng.uniform(1, 3, 70)
    problem = polyopt.Problem(X, 2, demand=demand, load_max=0.55 * demand.sum())
    result = polyopt.solve(problem, 3, gap=0.02)
    assert result.lower_bound > 1.1 * polyopt.local_search(polyopt.Problem(X, 2)).cost and polyopt.verify(
        problem, result
    )
