"""Bad input is refused with its cause, and good input is left alone."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import polyopt
from polyopt import InfeasibleError, InputError, Problem

X = np.random.default_rng(0).random((10, 2))


def changed(row, column, value, table=X):
    table = table.copy()
    table[row, column] = value
    return table


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"X": changed(3, 1, np.nan)}, InputError, "NaN.*row 3, column 1"),
        ({"X": changed(3, 1, np.inf)}, InputError, "infinite.*row 3"),
        ({"X": X[:, 0]}, InputError, r"\(10,\).*reshape"),
        ({"X": [[1, 2], [3]]}, InputError, "equal length"),
        ({"X": [["a", "b"]]}, InputError, "real numbers"),
        ({"X": X * 1e-200}, InputError, "Change the unit"),
        ({"k": 11}, InfeasibleError, "11.*10 points"),
        ({"k": 2.5}, InputError, "whole number"),
        ({"size_max": 3}, InfeasibleError, "hold 9 points, but there are 10.*to 4"),
        ({"size_min": 4}, InfeasibleError, "need 12 points, but there are 10.*to 3"),
        ({"size_min": 3, "size_max": 2}, InfeasibleError, "size_min is 3, above size_max, 2"),
        ({"size_max": [4, 4, 4]}, InputError, r"per candidate \(10\)"),
        ({"size_max": 4.5}, InputError, "whole numbers"),
        ({"weights": np.ones(9)}, InputError, r"per point \(10\).*\(9,\)"),
        ({"weights": -np.ones(10)}, InputError, "10 negative"),
        ({"objective": "kmedoids"}, InputError, "Choose from"),
        ({"metric": "manhatan"}, InputError, "manhatan"),
        ({"opening_cost": 1}, InputError, "opening_cost has no meaning"),
        ({"objective": "facility-location", "k": None}, InputError, "needs opening_cost"),
        ({"objective": "discrete-kmeans", "metric": "sqeuclidean"}, InputError, "twice"),
        ({"objective": "kmeans", "metric": "cityblock"}, InputError, "cityblock"),
        ({"X": changed(0, 0, -1), "k": 1, "metric": "precomputed"}, InputError, "negative"),
        ({"X": changed(4, slice(None), np.inf), "k": 1, "metric": "precomputed"}, InfeasibleError, "Row 4"),
        ({"X": changed(4, slice(None), 0), "metric": "cosine"}, InputError, "cosine.*4"),
        ({"k": None}, InputError, "needs k"),
    ],
)
def test_bad_input_names_its_cause(keywords, error, words):
    with pytest.raises(error, match=words):
        polyopt.solve(Problem(**{"X": X, "k": 3, "objective": "kmedian"} | keywords))


@pytest.mark.parametrize("options", [{"time_limit": -1}, {"gap": 1}, {"gap": np.nan}, {"random_state": "a"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        polyopt.solve(Problem(X, 3, "kmedian"), **options)


def test_a_problem_is_frozen_and_has_its_own_copy():
    mine = X.copy()
    problem = Problem(mine, 3, "kmedian", size_max=5)
    mine[0] = 99
    assert (problem.X == X).all() and not problem.X.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.k = 4
    assert dataclasses.replace(problem, k=2).size_max == 5


@pytest.mark.parametrize("metric", ["cosine", "correlation", "seuclidean", "mahalanobis", "sqeuclidean", "canberra"])
def test_metrics_mean_what_they_mean_in_scipy(metric):
    points = np.random.default_rng(1).random((30, 4))
    matrix = Problem(squareform(pdist(points, metric)), 3, "kmedian", metric="precomputed")
    assert polyopt.solve(Problem(points, 3, "kmedian", metric=metric)).cost == pytest.approx(polyopt.solve(matrix).cost)


@pytest.mark.parametrize("d", [1, 2, 5, 70])
def test_a_distance_does_not_depend_on_its_block(d):
    X = np.random.default_rng(d).normal(size=(1100, d))
    distances, every = polyopt.Problem(X, 2, "kmedian").distances, np.arange(1100)
    whole = distances.block(every)
    assert np.allclose(whole[:9], np.linalg.norm(X[:9, None] - X, axis=2), rtol=1e-14, atol=0)
    for some in (every[:1], every[3:5], every[::100]):
        assert (distances.block(some) == whole[some]).all() and (distances.block(every, some) == whole[some].T).all()


@pytest.mark.parametrize(("alias", "name"), [("manhattan", "cityblock"), ("L1", "cityblock"), ("l2", "euclidean")])
def test_scikit_learn_names_of_metrics_state_the_same_problem(alias, name):
    problem = Problem(X, 1, "kmedian", metric=alias)
    assert problem.metric == name and problem.fingerprint == Problem(X, 1, "kmedian", metric=name).fingerprint
    assert polyopt.solve(problem).cost == pytest.approx(squareform(pdist(X, name)).sum(axis=0).min())


def test_k_means_takes_l2_but_not_l1():
    assert Problem(X, 2, metric="l2").fingerprint == Problem(X, 2).fingerprint
    with pytest.raises(InputError, match="no meaning"):
        Problem(X, 2, metric="l1")


def test_short_names_of_scipy_stay_as_given_for_their_fingerprints():
    assert Problem(X, 2, "kmedian", metric="cb").metric == "cb"
