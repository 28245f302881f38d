"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import polyopt
from polyopt.estimators import ConstrainedKMeans, KMedoids

X = np.random.default_rng(0).normal(size=(600, 3))


@pytest.mark.parametrize("rules", [{}, {"size_min": 150}, {"size_max": 160}, {"size_min": [300, 100, 5, 5]}])
def test_predict_is_the_fitted_power_diagram(rules):
    weights = np.random.default_rng(1).uniform(1, 2, len(X))
    for sample_weight in (None, weights):
        model = ConstrainedKMeans(4, **rules, n_init=2).fit(X, sample_weight=sample_weight)
        sizes = np.bincount(model.labels_)
        assert (sizes >= rules.get("size_min", 1)).all() and (sizes <= rules.get("size_max", 600)).all()
        assert (model.predict(X, sample_weight) == model.labels_).all()
        assert model.score(X, sample_weight=sample_weight) == pytest.approx(-model.inertia_)
    assert model.predict(X[7:8], weights[7:8]).tolist() == [model.labels_[7]]


def test_each_step_is_an_exact_least_squares_assignment():
    model = ConstrainedKMeans(4, size_max=150, init=X[:4], max_iter=2).fit(X)
    seats = np.repeat(cdist(X, model.cluster_centers_, "sqeuclidean"), 150, axis=1)
    assert model.n_iter_ == 2 and model.inertia_ == pytest.approx(seats[linear_sum_assignment(seats)].sum())


def test_the_partition_depends_on_neither_units_nor_workers():
    def labels(data, n_jobs=1):
        return ConstrainedKMeans(6, 90, 110, random_state=5, n_jobs=n_jobs).fit(data).labels_

    for other in (labels(X * 1e-7), labels(X + 1.7e9), labels(X, n_jobs=2)):
        assert (other == labels(X)).all()


@pytest.mark.parametrize("options", [{"size_max": 10}, {"init": "best"}, {"init": X[:2]}, {"n_init": 0}])
def test_bad_parameters_are_named(options):
    with pytest.raises(polyopt.InputError, match=next(iter(options))):
        ConstrainedKMeans(3, **options).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "precomputed"])
@pytest.mark.parametrize("rules", [{}, {"size_min": 20}, {"size_max": 22}])
def test_medoids_predict_their_own_labels(metric, rules):
    points, weights = np.unique(np.round(3 * X[:80]) + 0.5, axis=0), np.arange(80) % 3 + 1
    points = np.vstack([points, X[: 80 - len(points)]])
    data = cdist(points, points) if metric == "precomputed" else points
    model = KMedoids(4, metric, **rules).fit(data, sample_weight=weights)
    assert (model.predict(data, weights) == model.labels_).all()
    assert -model.score(data, sample_weight=weights) == pytest.approx(model.inertia_)
    assert polyopt.is_local_optimum(
        polyopt.Problem(data, 4, "kmedian", metric=metric, weights=weights, **rules), model.medoid_indices_
    )


@pytest.mark.parametrize("kind", [ConstrainedKMeans, KMedoids])
def test_a_time_limit_buys_the_optimum_and_its_bound(kind):
    points = np.random.default_rng(3).random((40, 2))
    problem = polyopt.Problem(points, 6, "kmedian" if kind is KMedoids else "kmeans", size_max=8)
    quick, proven = (kind(6, size_max=8, n_init=1, time_limit=limit).fit(points) for limit in (0, 60))
    assert proven.inertia_ == pytest.approx(polyopt.solve(problem).cost) and proven.gap_ <= 1e-6
    assert (quick.lower_bound_, quick.gap_) == (0, 1) and proven.lower_bound_ <= quick.inertia_
    assert (pickle.loads(pickle.dumps(proven)).predict(points) == proven.labels_).all()


@pytest.mark.parametrize("kind", [ConstrainedKMeans, KMedoids])
def test_the_conventions_of_scikit_learn(kind):
    checks = check_estimator(kind(3), on_fail=None, on_skip=None)
    failed = {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"}
    assert len(checks) > 30 and not {name: error for name, error in failed.items() if "weight_equivalence" not in name}


@pytest.mark.parametrize("kind", [ConstrainedKMeans, KMedoids])
def test_pipelines_and_grid_searches(kind):
    frame = pd.DataFrame(X[:90] + 20 * np.eye(3)[np.arange(90) % 3], np.arange(90)[::-1], list("abc"))
    pipeline = Pipeline([("scale", StandardScaler()), ("groups", kind(size_min=5))]).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"groups__n_clusters": [2, 3, 4]}, scoring="adjusted_rand_score", cv=3)
    assert search.fit(frame, np.arange(90) % 3).best_params_ == {"groups__n_clusters": 3}
    assert search.transform(frame).index.equals(frame.index)


@pytest.mark.parametrize("outlier", [0, 1e6])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_wide_data_ends_at_its_means_and_is_left_unchanged(outlier, offset):
    rng = np.random.default_rng(0)
    wide, weights = rng.normal(size=(1500, 20)) + offset, rng.random(1500)
    wide[0, 0] += outlier
    given = wide.copy()
    model = ConstrainedKMeans(5, size_max=330, n_init=1, tol=0).fit(wide, sample_weight=weights)
    means = [np.average(wide[model.labels_ == c], 0, weights[model.labels_ == c]) for c in range(5)]
    assert model.n_iter_ > 3 and np.allclose(model.cluster_centers_, means, rtol=1e-12, atol=1e-9)
    assert (wide == given).all() and wide.flags.writeable
    if not outlier:
        assert (model.predict(wide, weights) == model.labels_).all()
        assert model.score(wide, sample_weight=weights) == pytest.approx(-model.inertia_)


def cheapest_within_sizes(costs, size_min, size_max):
    clusters = np.repeat(np.arange(costs.shape[1]), size_max)
    required = np.concatenate([np.arange(most) < least for least, most in zip(size_min, size_max)])
    return clusters[linear_sum_assignment(costs[:, clusters] - 1e4 * required)[1]]


@pytest.mark.parametrize("columns", [3, 20])
@pytest.mark.parametrize(
    ("arguments", "keywords", "size_min", "size_max"),
    [
        ((20,), {}, [20] * 3, [40] * 3),
        ((20, None), {}, [20] * 3, [90] * 3),
        ((None, 31), {}, [0] * 3, [31] * 3),
        ((None, None), {}, [0] * 3, [90] * 3),
        (("init", "init"), {}, [10] * 3, [40] * 3),
        ((), {"size_max": 80}, [10] * 3, [80] * 3),
        ((), {"size_min": [35, 0, 30]}, [35, 0, 30], [40] * 3),
        ((20,), {"sample_weight": np.arange(1, 91) / 90}, [20] * 3, [40] * 3),
    ],
)
def test_predict_with_sizes_is_the_cheapest_assignment(columns, arguments, keywords, size_min, size_max):
    rng = np.random.default_rng(2)
    model = ConstrainedKMeans(3, 10, 40, n_init=1).fit(rng.normal(size=(100, columns)))
    new = rng.normal(size=(90, columns)) + 3 * model.cluster_centers_[0]
    costs = cdist(new, model.cluster_centers_, "sqeuclidean") * np.reshape(keywords.get("sample_weight", 1), (-1, 1))
    assert (model.predict(new, *arguments, **keywords) == cheapest_within_sizes(costs, size_min, size_max)).all()


def test_predict_refuses_sizes_that_cannot_hold():
    model = ConstrainedKMeans(3, n_init=1).fit(X)
    with pytest.raises(polyopt.InfeasibleError, match="need 60 points, but there are 50"):
        model.predict(X[:50], 20)
    for size in (2.5, -1, "many"):
        with pytest.raises(polyopt.InputError, match="size_min"):
            model.predict(X, size)


DISTANCES = cdist(X[:50], X[:50], "cityblock") * np.random.default_rng(4).uniform(1, 3, (50, 1))


def medoid_cost(medoids):
    return DISTANCES[:, medoids].min(axis=1).sum()


def fitted_medoids(**options):
    return KMedoids(4, "precomputed", **options).fit(DISTANCES)


def test_the_named_starts():
    built = []
    for _ in range(4):
        built.append(min(range(50), key=lambda row: medoid_cost([*built, row])))
    assert fitted_medoids(init="build", max_iter=0).medoid_indices_.tolist() == sorted(built)
    assert fitted_medoids(init="build").inertia_ == fitted_medoids(init=built).inertia_ < medoid_cost(built)
    assert fitted_medoids(init="first", max_iter=0).medoid_indices_.tolist() == [0, 1, 2, 3]
    one, many = (fitted_medoids(init="random", max_iter=0, n_init=count) for count in (1, 30))
    assert many.inertia_ < one.inertia_ == pytest.approx(medoid_cost(one.medoid_indices_))


def best_swap(medoids):
    return min(([*medoids[:s], row, *medoids[s + 1 :]] for s in range(4) for row in range(50)), key=medoid_cost)


def eager_pass(medoids):
    for row in range(50):
        medoids = min([medoids, *([*medoids[:s], row, *medoids[s + 1 :]] for s in range(4))], key=medoid_cost)
    return medoids


def recentred(medoids):
    groups = [np.flatnonzero(DISTANCES[:, medoids].argmin(axis=1) == c) for c in range(4)]
    return [rows[DISTANCES[np.ix_(rows, rows)].sum(axis=0).argmin()] for rows in groups]


@pytest.mark.parametrize(
    ("method", "iterate"),
    [("pam", best_swap), ("fastpam1", best_swap), ("fasterpam", eager_pass), ("alternate", recentred)],
)
def test_each_iteration_of_each_method(method, iterate):
    medoids, before, count = [0, 1, 2, 3], None, 0
    while medoids != before:
        before, medoids, count = medoids, sorted(iterate(medoids)), count + 1
        model = fitted_medoids(init="first", method=method, max_iter=count)
        assert (model.medoid_indices_.tolist(), model.n_iter_) == (medoids, count)
    model = fitted_medoids(init="first", method=method, max_iter=300)
    assert model.n_iter_ == count > 1 and model.inertia_ == pytest.approx(medoid_cost(medoids))


@pytest.mark.parametrize("method", ["fasterpam", "pam", "alternate"])
@pytest.mark.parametrize("size_max", [13, [1] * 10 + [14] * 40])
def test_each_method_keeps_the_size_bounds(method, size_max):
    model = KMedoids(4, "manhattan", size_max=size_max, init="first", method=method, max_iter=2).fit(X[:50])
    assert (np.bincount(model.labels_) <= np.broadcast_to(size_max, 50)[model.medoid_indices_]).all()
    assert model.inertia_ == pytest.approx(np.abs(X[:50] - model.cluster_centers_[model.labels_]).sum())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "fastermsc"}, "silhouette"),
        ({"method": "clara"}, "method='clara' is unknown"),
        ({"init": "k-means++"}, "init=.* is unknown"),
        ({"init": [0, 1, 2, 2]}, "init must be 4 distinct rows"),
        ({"max_iter": -1}, "max_iter"),
    ],
)
def test_bad_parameters_of_medoids_are_named(options, words):
    with pytest.raises(polyopt.InputError, match=words):
        fitted_medoids(**options)


def test_haversine_takes_degrees_and_warns_of_radians(recwarn):
    places = np.array([[0.0, 10.0], [0.0, 11.0]])
    assert KMedoids(1, "haversine").fit(places).inertia_ == pytest.approx(111.195, abs=1e-3)
    assert not [warning for warning in recwarn if "radians" in str(warning.message)]
    with pytest.warns(UserWarning, match="radians"):
        KMedoids(1, "haversine").fit(np.radians(places))


@pytest.mark.parametrize("size_max", [None, 1300])
@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_wide_data_ends_at_an_exact_fixed_point(size_max, unit):
    rng = np.random.default_rng(0)
    wide = unit * (rng.normal(size=(5000, 100)) + 0.3 * rng.normal(size=(4, 100))[rng.integers(4, size=5000)])
    model = ConstrainedKMeans(4, size_max=size_max, n_init=1, tol=0).fit(wide)
    means = np.array([wide[model.labels_ == cluster].mean(axis=0) for cluster in range(4)])
    costs = np.square(wide[:, None] - means).sum(axis=2)
    assert polyopt.verify_assignment(costs, model.labels_, model.prices_, 1, size_max)
