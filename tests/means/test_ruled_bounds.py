"""Each bound on k-means under rules, by itself, against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import polyopt
from polyopt import proofs
from polyopt.core.cluster_prices import best_fractions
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
        if not {"demand", "together", "apart"} & set(spec) or not 0 < (best := oracles.best_ruled_cost(spec)) < np.inf:
            continue
        if not (problem := polyopt.Problem(**spec)).shapes.beyond_sizes:
            continue
        # Without the longer search the answer is often not the best, so a bound that is too high would show.
        with choosing(without=[*ALONE, "longer search"], **ROADS[road]):
            close.append(assert_bound_holds(problem, polyopt.solve(problem, 0.25), best))
    assert len(close) > 15 and np.mean(close) > 0.5


def wide_problem(seed):
    """Nine points in four dimensions, with repeats, weights of 0 and extreme units."""
    rng = np.random.default_rng(seed)
    X, pairs = np.round(rng.normal(size=(9, 4)) * 2) * 10.0 ** rng.integers(-6, 7), rng.permutation(9)[:8].reshape(4, 2)
    X[1], demand = X[0], rng.integers(1, 5, 9) * 1.0
    options = {
        "outliers": int(rng.integers(1, 3)),
        "weights": rng.integers(0, 4, 9) + np.eye(9)[0],
        "together": pairs[:2],
        "apart": np.vstack([pairs[2:], [pairs[0, 0], pairs[3, 1]]]),
        "size_max": 5,
        "size_min": 2,
    }
    loads = {"demand": demand, "load_max": 0.6 * demand.sum(), "load_min": 0.2 * demand.sum()}
    chosen = {name: value for name, value in options.items() if rng.random() < 0.6} | (loads if seed % 2 else {})
    return {"X": X, "k": 2 + seed % 3 // 2, "objective": "kmeans"} | chosen


def bounds_alone(wanted, skipped=(), **limits):
    """Each random problem that has the keywords `wanted`, with its optimum and a result whose answer may be poor."""
    for seed in range(70):
        spec = wide_problem(seed)
        spec = {key: spec[key] for key in spec if key not in skipped}
        if wanted <= set(spec) and 0 < (best := oracles.best_ruled_cost(spec)) < np.inf:
            with choosing(without=[*ALONE, "longer search"], **limits):
                yield (problem := polyopt.Problem(**spec)), polyopt.solve(problem, 0.2), best


@pytest.mark.parametrize("wanted", [{"outliers"}, {"weights", "demand"}])
def test_outliers_and_weightless_points_enter_the_semidefinite_bound(wanted):
    close = [assert_bound_holds(*case) for case in bounds_alone(wanted)]
    assert len(close) > 12 and np.mean(close) > 0.6


@pytest.mark.parametrize("largest_block", [5, 700])
def test_pairs_enter_the_bounds_for_many_points(largest_block):
    limits, shares = {"semidefinite_points": 0, "box_dimensions": 0, "largest_block": largest_block}, []
    for problem, result, best in bounds_alone({"apart"}, {"outliers", "demand", "load_min", "load_max"}, **limits):
        assert result.lower_bound <= best * (1 + 1e-9) and isinstance(result.certificate, proofs.OnClients)
        assert polyopt.verify(problem, result).lower_bound == pytest.approx(result.lower_bound, rel=1e-6)
        shares.append(result.lower_bound / best)
    assert len(shares) > 20 and np.median(shares) > (0.9 if largest_block > 9 else 0.1)


def test_blocks_keep_rivals_apart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6)) + 8 * (np.arange(600) < 300)[:, None] * np.eye(6)[0]
    problem = polyopt.Problem(X, 2, apart=np.arange(40).reshape(20, 2))
    with choosing(semidefinite_points=0, box_dimensions=0, largest_block=100, without=["longer search"]):
        result = polyopt.solve(problem, 20)
    assert result.lower_bound > 1.1 * polyopt.local_search(polyopt.Problem(X, 2)).cost
    assert polyopt.verify(problem, result)


def test_prices_of_several_resources_are_those_of_the_lp():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n, count = rng.integers(3, 200), rng.integers(2, 6)
        values, uses = rng.normal(size=n) + 2 * rng.random() - 0.5, rng.random((count, n)) + 2 * rng.random(n)
        values, uses = (np.round(2 * values), np.round(uses)) if seed % 3 == 0 else (values, uses)
        middle, width = uses @ (rng.random(n) < rng.random()), rng.choice([0, 0.02, 0.1])
        lower, upper = middle * (1 - width) * (rng.random(count) < 0.8), middle * (1 + width)
        least = linprog(values, np.vstack([uses, -uses]), np.append(upper, -lower), bounds=(0, 1)).fun
        unit, units, prices = 10.0 ** rng.integers(-8, 8), 10.0 ** rng.integers(-6, 6, count), np.zeros(count)
        parts = best_fractions(values * unit, uses * units[:, None], np.array([lower, upper]) * units, prices)
        prices *= units / unit
        dual = np.minimum(values + prices @ uses, 0).sum() - prices @ np.where(prices > 0, upper, lower)
        assert dual == pytest.approx(least, abs=1e-5)
        assert seed % 3 == 0 or parts @ values == pytest.approx(
            least, abs=1e-5
        )  # among ties, only the prices are exact


def test_a_small_fraction_of_a_far_cluster_is_branched_on():
    """The far group has 3% more than two clusters can hold, which the root covers with a sliver of a third."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2)) + 12 * (np.arange(100) < 45)[:, None]
    demand = rng.uniform(0.5, 1.5, 100)
    problem = polyopt.Problem(X, 5, demand=demand, load_max=demand[:45].sum() / 2.06)
    assert polyopt.solve(problem, 20, gap=0.15).gap <= 0.15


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
