"""The elbow against enumerated optima, single linkage, and the test for structure."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris

import polyopt
from polyopt import Problem
from tests import oracles
from tests.instances import awkward_points


def optimum(spec, k):
    if spec["objective"] == "single-linkage":
        return oracles.lightest_forest(cdist(spec["X"], spec["X"]), k)
    return (oracles.best_kmeans_cost if spec["objective"] == "kmeans" else oracles.best_cost_with_sites)(
        spec | {"k": k}
    )


@pytest.mark.parametrize(
    "objective", ["kmeans", "kmedian", "discrete-kmeans", "kcenter", "facility-location", "single-linkage"]
)
def test_the_elbow_matches_enumeration(objective):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        spec = {"X": awkward_points(rng, 7, 1 + seed % 2) * rng.choice([1e-7, 1, 1e9]), "objective": objective}
        if objective == "facility-location":
            spec["opening_cost"] = np.abs(spec["X"]).mean()
        if seed % 5 == 0 and objective != "single-linkage":
            spec |= [{"size_max": 4}, {"size_min": 2}][seed % 2]
        k_max = 4 if objective == "kmeans" or seed % 5 == 0 else 6
        costs, choice = {k: optimum(spec, k) for k in range(1, k_max + 1)}, polyopt.choose_k(Problem(**spec), k_max)
        with np.errstate(divide="ignore"):
            ratios = {
                k: np.divide(costs[k - 1], costs[k])
                for k in range(2, k_max + 1)
                if 0 < costs[k - 1] < np.inf > costs[k]
            }
        best = [k for k in ratios if ratios[k] >= max(ratios.values()) * (1 - 1e-9)]
        assert choice.proven and list(choice.possible) == best and (not best or choice.k == best[0]), seed
        assert set(choice.ratios) == set(ratios) and set(choice.skipped) >= set(range(2, k_max + 1)) - set(ratios)
        for k, cost in costs.items():
            assert choice.lower_bounds[k] <= cost * (1 + 1e-12) and cost <= choice.costs[k] * (1 + 1e-9)
        hurried = polyopt.choose_k(Problem(**spec), k_max, time_limit=0)
        assert set(best) <= set(hurried.possible) and (not hurried.proven or not best or hurried.k == best[0])
        assert str(choice) and str(hurried)


def test_a_long_range_is_settled_without_solving_every_k():
    X = np.repeat(np.arange(40.0) * 1e4, 3)[:, None] + np.tile([0, 1, 2.0], 40)[:, None]
    choice = polyopt.choose_k(Problem(X, objective="kmedian"), k_max=119)
    assert (choice.k, choice.proven) == (40, True) and len(choice.results) < 100


def test_iris_and_a_heuristic_that_misleads():
    choice = polyopt.choose_k(Problem(load_iris().data), heuristic_costs=[681.4, 400, 78.9, 57.3])
    assert (choice.k, choice.proven, choice.runner_up, choice.heuristic_k, choice.same_for_k_max) == (
        2,
        True,
        3,
        3,
        (2, 10),
    )
    assert str(choice).startswith("Clear structure") and "would have picked k = 3" in str(choice)
    assert choice.margin[0] <= 681.3706 / 152.348 / (152.348 / 78.8514) <= choice.margin[1] + 1e-4


def test_noise_has_no_clear_structure_and_groups_do():
    def clear(X):
        return bool(polyopt.choose_k(Problem(X, objective="single-linkage")).structure)

    rng = np.random.default_rng(0)
    shapes = [(n, d) for n in (40, 200, 1000) for d in (1, 2, 3, 10)]
    noise = [draw(size=shape) * rng.uniform(0.3, 3, shape[1]) for shape in shapes for draw in (rng.random, rng.normal)]
    assert sum(map(clear, noise)) <= 1
    assert all(clear(rng.normal(size=(n, d)) + 8 * (np.arange(n) % 3)[:, None]) for n, d in shapes)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "sqeuclidean", "canberra"])
def test_single_linkage_matches_scipy(metric):
    for seed in range(8):
        X = awkward_points(np.random.default_rng(seed), 300, 1 + seed % 4)
        problem = Problem(X, 4, "single-linkage", metric=metric)
        result = polyopt.solve(problem)
        assert result.status == "optimal" and result.cost == pytest.approx(linkage(pdist(X, metric))[:-3, 2].sum())
        assert polyopt.audit(problem, result.labels, geometry=False).cost == pytest.approx(result.cost)
        for unit in (1e-30, 1e30):
            scaled = polyopt.solve(Problem(X * unit, 4, "single-linkage", metric=metric))
            assert scaled.cost == pytest.approx(linkage(pdist(X * unit, metric))[:-3, 2].sum(), rel=1e-9, abs=0)


def test_refusals_and_the_command(cli):
    with pytest.raises(polyopt.InputError, match="per cluster"):
        polyopt.choose_k(Problem(np.eye(6), 2, size_max=[3, 4]))
    with pytest.raises(polyopt.InputError, match="weights"):
        Problem(np.eye(6), 2, "single-linkage", weights=np.ones(6))
    fields = cli("choose-k a.csv --json", a_csv="x\n0\n1\n2\n20\n21\n22\n40\n41\n42\n").json
    assert (fields["k"], fields["proven"], fields["costs"]["3"]) == (3, True, 6)
