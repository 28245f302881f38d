"""The bounds for large inputs, on inputs small enough to enumerate; and the search for many clusters."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import polyopt
from polyopt import proofs
from polyopt._runtime.clock import Clock
from polyopt.certificates.means import means_bound
from polyopt.core.points import Points
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import choosing
from polyopt.means.blocks import bound_by_blocks
from polyopt.means.neighbours import bound_by_neighbours
from polyopt.means.separated import bound_by_separation
from tests import oracles
from tests.instances import means_problem

METHODS = {
    "separated": lambda points, state, rng: bound_by_separation(points, state, 5),
    "neighbours": bound_by_neighbours,
}


@pytest.mark.parametrize("method", METHODS)
def test_against_enumeration(method):
    shares = []
    for seed in range(80):
        spec, rng = means_problem(seed, False), np.random.default_rng(seed)
        points, best = Points.from_problem(problem := polyopt.Problem(**spec)), oracles.best_kmeans_cost(spec)
        labels = np.arange(points.n) % points.k if seed % 3 == 0 else polyopt.local_search(problem).labels
        if best > 0:
            METHODS[method](points, state := SearchState(Clock(), cost=3 * points.cost(labels), answer=labels), rng)
            replayed = means_bound(points, problem.coordinates, state.certificate, np.inf)
            assert state.bound * (1 - 1e-9) <= replayed <= best * (1 + 1e-10), seed
            shares.append(state.bound / best)
    assert np.quantile(shares, 0.7) > 0.7


def test_an_audit_proves_scikit_learns_clustering_of_many_rows():
    X = make_blobs(60_000, 8, centers=5, random_state=0)[0]
    found = polyopt.audit(
        problem := polyopt.Problem(X, 5), KMeans(5, n_init=3, random_state=0).fit_predict(X), geometry=False
    )
    assert found.relative_excess[1] < 1e-5 and polyopt.verify(problem, found.best).optimal
    assert isinstance(found.best.certificate, proofs.Separated)


def test_far_points_are_shared_by_the_blocks():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 6)) + 6 * np.eye(6)[rng.integers(2, size=900)]
    X[:6] *= 8
    problem = polyopt.Problem(X, 2)
    points, answer = Points.from_problem(problem), polyopt.local_search(problem)
    bound_by_blocks(points, state := SearchState(Clock(), cost=answer.cost, answer=answer.labels), rng, 100)
    assert (state.certificate.blocks[:6] == -1).all() and 0.93 * answer.cost < state.bound < answer.cost
    assert means_bound(points, X, state.certificate, np.inf) >= state.bound * (1 - 1e-9)


def test_many_clusters_are_all_found():
    centres = 10.0 * np.indices((8, 8)).reshape(2, -1).T
    X = np.repeat(centres, 20, axis=0) + np.random.default_rng(0).normal(size=(1280, 2))
    assert (polyopt.local_search(polyopt.Problem(X, 64)).sizes == 20).all()


def test_cells_start_a_bound_with_sizes_per_cluster():
    problem = polyopt.Problem(np.random.default_rng(0).random((70, 2)), 3, size_max=[32, 24, 18])
    with choosing(cold_partition_points=10, starting_cells=16):
        result = polyopt.solve(problem)
    assert polyopt.verify(problem, result).optimal and result.cost == pytest.approx(polyopt.solve(problem).cost)
