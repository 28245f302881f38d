"""k-means against enumeration: as a whole, and each bound on its own from a poor incumbent."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.means import blocks, cells
from polyopt.means.enumeration import enumerate_clusterings
from polyopt.means.instant import bound_at_once
from polyopt.means.partition.bound import Cell, PartitionBound, first_multipliers
from polyopt.means.partition.branch_and_price import BranchAndPrice
from polyopt.means.partition.dilation import Dilation
from polyopt.means.search import MeansSearch
from polyopt.means.semidefinite.pair_branching import PairBranching
from tests import oracles
from tests.instances import means_problem
from tests.scripting.edits import for_the_mip_solver

with_and_without_sizes = pytest.mark.parametrize("sized", [False, True])


def poorly_started(spec):
    """The optimum, and a search whose incumbent is worse wherever a worse clustering exists."""
    labellings = oracles.all_labellings(len(spec["X"]), spec["k"])
    costs = oracles.kmeans_costs(spec, labellings)
    worse = np.where(costs > 1.05 * costs.min(), costs, np.inf)
    labels = labellings[np.argmin(worse if worse.min() < np.inf else costs)].astype(np.int64)
    points, state = Points.from_problem(polyopt.Problem(**spec)), SearchState(Clock(20))
    state.offer(points.cost(labels), labels)
    return costs.min(), MeansSearch(points, state, np.random.default_rng(0))


@with_and_without_sizes
@pytest.mark.parametrize("d", [1, None])
def test_every_tiny_input_ends_proven_at_the_optimum(sized, d):
    for seed in range(100):
        spec = means_problem(seed, sized, d)
        best, result = oracles.best_kmeans_cost(spec), polyopt.solve(polyopt.Problem(**spec))
        assert result.status == "optimal" and result.lower_bound <= best * (1 + 1e-14), seed
        assert result.cost == pytest.approx(best, rel=1e-6, abs=0)
        assert result.cost == pytest.approx(oracles.kmeans_costs(spec, [result.labels])[0], rel=1e-12, abs=0)


def by_branch_and_price(search, spec):
    bound = PartitionBound(search.points, search.state)
    multipliers, scales = first_multipliers(bound.points, bound.incumbent_centres())
    BranchAndPrice(bound, search, scales).run(multipliers, 0.1)


def by_dilation(search, spec):
    bound = PartitionBound(search.points, search.state)
    Dilation(bound, *first_multipliers(bound.points, bound.incumbent_centres()), search.rng).run()


ENGINES = {
    "enumeration": (lambda search, spec: enumerate_clusterings(search.points, spec["X"], search.state), 1.0),
    "branch and price": (by_branch_and_price, 0.8),
    "pair branching": (lambda search, _: PairBranching(search).run(), 0.8),
    "dilation": (by_dilation, 0.3),
    "cells": (lambda search, _: cells.bound_by_cells(PartitionBound(search.points, search.state), search.rng), 0.0),
    "instant": (lambda search, _: bound_at_once(search.points, search.state), 0.0),
}


@with_and_without_sizes
@pytest.mark.parametrize("engine", ENGINES)
def test_each_bound_is_valid_and_usually_tight(engine, sized):
    (run, tight_share), ratios = ENGINES[engine], []
    for seed in range(25):
        spec = means_problem(seed, sized)
        best, search = poorly_started(spec)
        if best > 0 and (search.points.weights.all() or engine != "pair branching"):
            if engine == "pair branching":
                search.descend = lambda *_: None  # so that the tree must reach the optimum itself
            run(search, spec)
            assert search.state.bound <= best * (1 + 1e-14), seed
            ratios.append(search.state.bound / best)
    assert np.mean(np.array(ratios) > 1 - 1e-5) >= tight_share and np.median(ratios) > 0


@pytest.mark.parametrize("seed", range(10))
def test_bounds_for_large_inputs_stay_below_a_proven_optimum(seed):
    rng = np.random.default_rng(seed)
    X = np.round(rng.normal(size=(130, 2)) + 4 * rng.normal(size=(3, 2))[rng.integers(3, size=130)], seed % 3)
    problem = polyopt.Problem(X * 10.0 ** (3 * seed - 12), 3, weights=rng.integers(1, 4, 130))
    best, points = polyopt.solve(problem), Points.from_problem(problem)
    by_blocks, by_cells = (SearchState(Clock(), cost=best.cost * 1.5, answer=best.labels) for _ in range(2))
    blocks.bound_by_blocks(points, by_blocks, rng, size_limit=70)
    cells.bound_by_cells(PartitionBound(points, by_cells), rng, cell_limit=40)
    assert 0.5 * best.cost < by_blocks.bound <= best.cost and 0.5 * best.cost < by_cells.bound <= best.cost


@with_and_without_sizes
def test_pricing_matches_the_enumeration_of_subsets(sized):
    for seed in range(150):
        rng, spec = np.random.default_rng(seed), means_problem(seed, sized)
        points = Points.from_problem(polyopt.Problem(**spec))
        usual = points.cost(np.zeros(points.n, np.int64)) or 1.0
        bound = PartitionBound(points, SearchState(Clock(), cost=usual))
        rows, (fewest, most, _), (_, low, high) = bound.points.rows, points.kinds[0], bound.whole[0]
        if seed % 2:
            low, high = np.sort(rng.uniform(low, high, (2, len(low))), axis=0)
        multipliers = (rng.integers(-1, 4, points.n) if seed % 3 else rng.uniform(-1, 3, points.n)) * usual / points.n
        subsets = oracles.all_labellings(points.n, 2)
        subsets = subsets[(fewest <= subsets.sum(axis=1)) & (subsets.sum(axis=1) <= most)]
        weights = subsets * points.weights
        centres = np.clip(weights @ rows / np.maximum(weights.sum(axis=1), 1e-300)[:, None], low, high)
        least = ((weights * np.square(rows - centres[:, None]).sum(axis=2)).sum(axis=1) - subsets @ multipliers).min()
        noise = 1e-12 * (usual + abs(least))
        assert (
            least - 1e-7 * usual - noise
            <= bound.least_value(Cell(0, low, high), multipliers, np.inf)[0]
            <= least + noise
        ), seed
        assert bound.least_value(Cell(0, low, high), multipliers, np.inf, budget=60)[0] <= least + noise


@with_and_without_sizes
def test_local_search_ends_where_no_move_or_exchange_improves(sized):
    for seed in range(30):
        rng, spec = np.random.default_rng(seed), means_problem(seed, sized)
        if seed % 2:
            spec = {
                "X": rng.normal(size=(40, 3)),
                "k": 5,
                "weights": rng.random(40),
                "size_max": 8 + seed % 4 // 2 if sized else 40,
            }
        problem = polyopt.Problem(**spec)
        result, n = polyopt.local_search(problem, seed), len(spec["X"])
        labels, rows = result.labels, np.arange(n)
        neighbours = [np.where(rows == point, cluster, labels) for point in rows for cluster in range(spec["k"])]
        if problem.sized:
            pairs = itertools.combinations(rows, 2)
            neighbours += [np.where(rows == a, labels[b], np.where(rows == b, labels[a], labels)) for a, b in pairs]
        assert oracles.kmeans_costs(spec, neighbours).min() >= result.cost * (1 - 1e-9), seed


@with_and_without_sizes
def test_the_pyomo_model_has_the_same_optimum(sized):
    for seed in range(12):
        spec = means_problem(seed, sized)
        if "weights" in spec:
            spec["weights"] = np.ceil(np.minimum(spec["weights"], 9)) + (np.arange(len(spec["X"])) == 0)
        problem = polyopt.Problem(**spec)
        result = polyopt.solve(problem, model=for_the_mip_solver(problem))
        assert oracles.kmeans_costs(spec, [result.labels])[0] == pytest.approx(
            oracles.best_kmeans_cost(spec), rel=2e-6, abs=0
        ), seed
        assert result.cost == pytest.approx(oracles.best_kmeans_cost(spec), rel=2e-6, abs=0), seed


def test_groups_far_apart_on_a_line_keep_their_digits():
    noise = np.random.default_rng(0).normal(size=(2, 500))
    X = np.concatenate([noise[0], noise[1] + 1e11])[:, None]
    result = polyopt.solve(polyopt.Problem(X, 2))
    assert result.status == "optimal"
    assert result.cost == pytest.approx(500 * (noise[0].var() + (X[500:] - 1e11).var()), rel=1e-9)


def test_iris_has_its_published_optima():
    from sklearn.datasets import load_iris

    for rules, optimum in (({}, 78.8514), ({"size_min": 50}, 81.2778)):
        result = polyopt.solve(polyopt.Problem(load_iris().data, 3, **rules))
        assert (result.status, round(result.cost, 4)) == ("optimal", optimum)


def test_an_audit_matches_groups_to_size_bounds_in_any_order():
    problem = polyopt.Problem([[0], [1], [2], [10]], 2, size_min=[3, 1], size_max=[3, 1])
    found = polyopt.audit(problem, ["a", "b", "b", "b"])
    assert not found.violations and found.excess[0] == pytest.approx(146 / 3 - 2)
    assert polyopt.audit(problem, [0, 0, 1, 1]).violations


@pytest.mark.parametrize("seed", range(20))
def test_long_lines_are_narrowed_without_losing_the_optimum(seed):
    rng, k = np.random.default_rng(seed), 2 + seed % 4
    n = 256 * k + int(rng.integers(99))
    kinds = rng.random(n), rng.standard_cauchy(n), rng.integers(0, 7, n), np.arange(n), rng.normal(size=n) ** 9
    values, weights = kinds[seed % 5] * 10.0 ** rng.integers(-9, 9), rng.integers(seed % 2, 1 + 3 ** (seed % 3), n)
    result = polyopt.solve(polyopt.Problem(values[:, None], k, weights=weights))
    best = oracles.best_cost_on_line(values, weights, k)
    assert result.status == "optimal" and result.lower_bound <= best * (1 + 1e-11)
    assert result.cost == pytest.approx(best, rel=1e-9, abs=0)


def test_a_sample_keeps_the_few_far_points():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(40_000, 2)), [[1e4, 0], [0, 2e4], [-3e4, 0]]])
    assert sorted(polyopt.local_search(polyopt.Problem(X, 5)).sizes)[:3] == [1, 1, 1]
