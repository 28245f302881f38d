"""scikit-learn estimators."""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from polyopt import validation
from polyopt.clock import Clock
from polyopt.errors import InputError
from polyopt.kernels import Array, blocks
from polyopt.points import Points
from polyopt.problem import Problem
from polyopt.search import lloyd, transport


def _checked(estimator: BaseEstimator, X: Any, reset: bool) -> Array:
    try:
        return validate_data(estimator, X, reset=reset, dtype=np.float64)
    except ValueError as error:
        raise InputError(str(error)) from error


class ConstrainedKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means with bounds on the cluster sizes. It takes the parameters of k-means-constrained.

    Parameters
    ----------
    n_clusters
        The number of clusters; none is left empty.
    size_min, size_max
        Bounds on the points per cluster: a number, or one per cluster.
    init
        ``"k-means++"``, ``"random"``, an array of centres, or a function of ``(X, n_clusters, random_state)``.
    n_init
        The number of starts, of which the best is kept; one if `init` is an array.
    max_iter, tol
        A start ends after `max_iter` steps, or once the centres' squared shifts add up to at most `tol`
        times the mean variance of the columns.
    verbose
        Whether to print each start's cost.
    copy_x
        Has no effect: `X` is never changed.
    n_jobs
        How many starts run at once. The result does not depend on it.

    Attributes
    ----------
    labels_, cluster_centers_, inertia_, n_iter_
        As in scikit-learn's KMeans.
    prices_
        The power diagram: a point belongs where its squared distance plus the price is least.

    Examples
    --------
    >>> model = ConstrainedKMeans(2, size_max=2, init=[[0], [9]]).fit([[0], [1], [2], [9]])
    >>> model.labels_.tolist(), model.predict([[2.1]]).tolist()
    ([0, 0, 1, 1], [1])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: Any = None,
        size_max: Any = None,
        init: Any = "k-means++",
        n_init: int | str = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool = False,
        random_state: Any = 0,
        copy_x: bool = True,
        n_jobs: int | None = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "ConstrainedKMeans":
        X = _checked(self, X, reset=True)
        k, max_steps = (
            validation.as_count(self.n_clusters, "n_clusters"),
            validation.as_count(self.max_iter, "max_iter"),
        )
        if k > len(X):
            raise InputError(f"n_samples={len(X)} is less than n_clusters={k}. Use fewer clusters.")
        points = Points.from_problem(
            Problem(X, k, weights=sample_weight, size_min=self.size_min, size_max=self.size_max)
        )
        if not points.weights.any():
            raise InputError("All sample weights are zero. Give some points a positive weight.")
        tolerance = validation.as_amounts(self.tol, "tol", 1, "fit")[0] * _mean_variance(points.rows)
        n_starts = 1 if self.n_init == "auto" else validation.as_count(self.n_init, "n_init")
        is_given = not isinstance(self.init, str) and not callable(self.init)
        seeds = validation.as_generator(self.random_state).integers(2**32, size=1 if is_given else n_starts)
        runs = Parallel(self.n_jobs, prefer="threads", return_as="generator")(
            delayed(_run)(points, self.init, int(seed), max_steps, tolerance) for seed in seeds
        )
        best, self.inertia_ = None, np.inf
        for start, (fit, cost) in enumerate(runs, 1):
            if self.verbose:
                print(f"Start {start}: inertia {cost:.10g} after {fit.steps} steps")
            if cost < self.inertia_ * (1 - 1e-7):  # near ties must not depend on the units
                best, self.inertia_ = fit, cost
        assert best is not None
        self.labels_, self.n_iter_, self._n_features_out = best.labels, best.steps, k
        self._origin, self._centres, self.cluster_centers_ = points.origin, best.centres, best.centres + points.origin
        self.prices_ = best.prices
        if points.sized:
            arcs = transport.cheapest_moves(points.quick_costs(best.centres), best.labels, k)
            self.prices_ = transport.central_prices(arcs, np.bincount(best.labels), points.lower, points.upper)
        return self

    def predict(self, X: Any, sample_weight: Any = None) -> Array:
        """Each row's cell in the fitted power diagram. The size bounds hold for the fitted rows only.

        A row's weight multiplies its squared distances, as in `fit`.
        """
        return self._assign(X, sample_weight)[0]

    def transform(self, X: Any) -> Array:
        """The distances to the centres."""
        check_is_fitted(self)
        return cdist(_checked(self, X, reset=False) - self._origin, self._centres)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of `X` under `predict`."""
        return -self._assign(X, sample_weight)[1]

    def _assign(self, X: Any, sample_weight: Any) -> tuple[Array, float]:
        check_is_fitted(self)
        X = _checked(self, X, reset=False)
        weights = validation.as_amounts(1 if sample_weight is None else sample_weight, "sample_weight", len(X), "row")
        labels, total = np.empty(len(X), np.int64), 0.0
        for part in blocks(len(X), len(self._centres)):
            squares = cdist(X[part] - self._origin, self._centres, "sqeuclidean")
            priced = squares * weights[part, None] + self.prices_ if self.prices_.any() else squares
            labels[part] = priced.argmin(axis=1)
            total += weights[part] @ squares[np.arange(len(squares)), labels[part]]
        return labels, float(total)


def _mean_variance(rows: Array) -> float:
    sums = np.ones(len(rows)) @ rows
    return float(np.vdot(rows, rows) - sums @ sums / len(rows)) / rows.size


def _run(points: Points, init: Any, seed: int, max_steps: int, tolerance: float) -> tuple[lloyd.Fit, float]:
    fit = lloyd.lloyd(points, _first_centres(points, init, seed), Clock(), max_steps, tolerance)
    return fit, float(points.paid(fit.labels, fit.centres).sum())


def _first_centres(points: Points, init: Any, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    if isinstance(init, str):
        if init not in ("k-means++", "random"):
            raise InputError(f"init={init!r} is unknown. Use 'k-means++', 'random' or an array of centres.")
        if init == "random":
            return lloyd.in_order_of_size(points, points.rows[rng.choice(points.n, points.k, replace=False)])
        return lloyd.in_order_of_size(points, lloyd.plus_plus(points, rng, Clock()))
    if callable(init):
        init = init(points.rows + points.origin, points.k, random_state=np.random.RandomState(seed))
    centres = validation.as_points(init, "init")
    if centres.shape != (wanted := (points.k, points.rows.shape[1])):
        raise InputError(f"init has the shape {centres.shape}, but the centres need {wanted}.")
    return centres - points.origin
