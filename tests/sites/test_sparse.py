"""Lists of close pairs against full tables, sparse input, and the bounds that rest on them."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import polyopt
from polyopt.core import pieces
from polyopt.engine import strategy
from tests import instances, oracles


@pytest.mark.parametrize(
    "metric", ["euclidean", "euclidean-floor", "euclidean-nint", "cityblock", "chebyshev", "haversine"]
)
def test_the_index_misses_no_pair(metric):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = instances.awkward_points(rng, 400, 2) * (1 if metric == "haversine" else 10.0 ** rng.integers(-2, 8))
        X, limit = np.clip(X, -80, 80) if metric == "haversine" else X, None
        distances = polyopt.Problem(X, 2, "kmedian", metric=metric, max_distance=limit).distances
        sites, squared = rng.permutation(400)[:150], bool(seed % 2)
        table = distances.block(sites, None, squared)
        reach = np.sort(table, axis=0)[rng.integers(0, 12, 400), np.arange(400)]
        found = pieces.as_matrix(distances.pairs(sites, reach, squared), 400).tocoo()
        assert found.nnz == (table <= reach).sum() and (table[found.row, found.col] == found.data).all()
        labels, first, second = distances.two_nearest(sites, squared)
        assert (labels == table.argmin(axis=0)).all() and (np.sort(table, axis=0)[:2] == [first, second]).all()


@pytest.mark.parametrize("objective", instances.SITE_OBJECTIVES)
@pytest.mark.parametrize("table_pairs", [0, 1e6])
def test_a_sparse_matrix_is_the_table_with_inf(objective, table_pairs):
    for seed in range(40):
        spec = instances.site_problem(seed, objective, False)
        if spec["metric"] == "precomputed" and (best := oracles.best_cost_with_sites(spec)) < np.inf:
            places = np.nonzero(spec["X"] < np.inf)
            problem = polyopt.Problem(**spec | {"X": sparse.coo_array((spec["X"][places], places), spec["X"].shape)})
            with strategy.choosing(table_pairs=table_pairs):
                result = polyopt.solve(problem)
            assert result.cost == pytest.approx(best, rel=1e-6) and result.lower_bound <= best * (1 + 1e-9), seed
            assert not best or polyopt.verify(problem, result).optimal, seed


def test_a_large_sparse_matrix_stays_sparse():
    n = 60_000  # the table would take 29 GB
    path = sparse.diags_array([1.0, 7.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()
    path.data[path.data == 7] = 0.0
    result = polyopt.solve(problem := polyopt.Problem(path, n // 2, "kmedian", metric="precomputed"))
    assert result.cost == n // 2 and polyopt.verify(problem, result).optimal


def test_a_pair_that_is_stored_twice_is_refused():
    with pytest.raises(polyopt.InputError, match="more than once"):
        polyopt.Problem(sparse.coo_array(([1.0, 2.0], ([0, 0], [0, 0]))), 1, "kmedian", metric="precomputed")


@pytest.mark.parametrize("objective", ["kmedian", "discrete-kmeans", "facility-location"])
def test_lists_and_pools_reach_the_optimum_of_the_table(objective):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        more = {"opening_cost": 0.2 * rng.random(500)} if objective == "facility-location" else {"k": 55}
        weights = instances.awkward_weights(rng, 500) if seed else None
        problem = polyopt.Problem(
            rng.normal(size=(500, 2)), objective=objective, weights=weights, fixed=[3][:seed], **more
        )
        best = polyopt.solve(problem, gap=1e-4)
        with strategy.choosing(table_pairs=0, tree_listed_pairs=[1e9, 1e3, 5e3][seed], pool_pairs=4e3):
            result, local = polyopt.solve(problem, 1.5, 2e-3), polyopt.local_search(problem)
        assert 0.9 * best.cost < result.lower_bound <= best.cost * (1 + 1e-9) and polyopt.verify(problem, result), seed
        assert polyopt.is_local_optimum(problem, local.center_indices), seed


def test_covering_with_reductions_against_all_sets():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        covers, weights = rng.random((40, 12)) < rng.uniform(0.1, 0.3), instances.awkward_weights(rng, 40)
        covers[np.arange(40), rng.integers(12, size=40)] = True
        table, opening = np.where(covers, 1.0, np.inf), [1.0, rng.random(12)][seed % 2]
        sets = np.array(list(itertools.product([0, 1], repeat=12)))
        left, price = (sets @ covers.T == 0), sets @ np.broadcast_to(opening, 12)
        cases = [
            ({"k": 4, "objective": "max-coverage"}, (left @ weights)[sets.sum(axis=1) == 4]),
            ({"objective": "set-cover", "opening_cost": opening}, price[~left.any(axis=1)]),
            (
                {"objective": "set-cover", "opening_cost": opening, "service_level": (1, 0.8)},
                price[left @ weights <= 0.2 * weights.sum() * (1 + 1e-12)],
            ),
        ]
        for keywords, costs in cases:
            result = polyopt.solve(problem := polyopt.Problem(table, metric="precomputed", weights=weights, **keywords))
            assert result.cost == pytest.approx(costs.min(), rel=1e-6) and result.status == "optimal", (seed, keywords)
            assert not result.cost or polyopt.verify(problem, result).optimal, (seed, keywords)
