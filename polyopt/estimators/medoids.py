"""k-medoids as a scikit-learn estimator."""

import warnings
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.assignment import transport
from polyopt.core.siting import Siting
from polyopt.errors import InputError
from polyopt.estimators.base import PricedClusters
from polyopt.estimators.medoid_search import MedoidSearch
from polyopt.problem import Problem


class KMedoids(PricedClusters):
    """k-medoids by swap search, with any metric, sample weights and size bounds.

    Parameters
    ----------
    metric
        As for `Problem`. With ``"precomputed"``, `X` holds distances to the fitted points.
    size_min, size_max
        Bounds on the points per cluster: a number, or one per possible medoid.
    init
        The first medoids. By default they are drawn far apart, and with ``"random"`` uniformly, for each of
        `n_init` starts. ``"build"`` (PAM's greedy choice), ``"first"`` (the first rows) and a list of rows
        give one start.
    n_jobs
        How many starts run at once; by default, as ``joblib.parallel_config`` says.
    time_limit
        Seconds to spend after the starts on a proof, and on any better clustering that it finds.
    method
        ``"fasterpam"`` makes each improving swap as it finds it, ``"pam"`` and ``"fastpam1"`` make the best of
        all swaps, and ``"alternate"`` assigns the points and recentres the clusters in turn.
    max_iter
        The most iterations of a start, each of which looks at every point as a medoid; None for no limit.

    Attributes
    ----------
    labels_, medoid_indices_, inertia_
        The clustering and its cost.
    n_iter_
        The iterations of the best start. ``"fasterpam"`` without `max_iter` runs in one piece, which counts as 1.
    cluster_centers_
        The medoids' coordinates; None for precomputed distances.
    lower_bound_, gap_
        No clustering costs less than the bound, which is 0 without `time_limit`; and 1 − bound / inertia.
    prices_
        What size bounds add to each cluster's distance in `predict`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        size_min: Any = None,
        size_max: Any = None,
        init: Any = None,
        n_init: int = 1,
        random_state: Any = 0,
        n_jobs: int | None = None,
        time_limit: float = 0,
        *,
        method: str = "fasterpam",
        max_iter: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.time_limit = time_limit
        self.method = method
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "KMedoids":
        X, k = self._checked_for_fit(X, sample_weight)
        if self.metric == "precomputed" and len(X) != X.shape[1]:
            raise InputError(f"With metric='precomputed', X must be square, not {X.shape}.")
        rules = {"size_min": self.size_min, "size_max": self.size_max}
        problem = Problem(validation.Lent(X), k, "kmedian", metric=self.metric, weights=sample_weight, **rules)
        if problem.metric == "haversine" and (np.abs(X) <= [np.pi / 2, 2 * np.pi]).all():
            warnings.warn(
                "X looks like radians, but metric='haversine' takes degrees. Use np.degrees(X).", stacklevel=2
            )
        search = MedoidSearch(problem, self.init, self.method, self.max_iter)
        n_starts = validation.as_count(self.n_init, "n_init") if search.is_random else 1
        seeds = validation.as_generator(self.random_state).integers(2**32, size=n_starts).tolist()
        best, self.n_iter_ = min(self._starts(search.run, seeds), key=lambda run: run[0].cost)
        if (proven := self._prove(problem)) and proven.cost < best.cost:
            best = proven
        self._keep_bound(proven, best.cost)
        sites = best.center_indices
        assert sites is not None
        self.labels_, self.medoid_indices_, self.cluster_centers_, self.inertia_ = (
            best.labels,
            sites,
            best.centers,
            best.cost,
        )
        self._measure, self.prices_ = None if best.centers is None else problem.distances.measure, np.zeros(k)
        if problem.sized:
            costs = Siting.from_problem(problem).costs(sites)
            if problem.own_candidates:
                costs[:, sites] = np.where(np.eye(k), 0.0, costs.max() * len(X) + 1)  # medoids do not move
            arcs = transport.cheapest_moves(lambda part: np.ascontiguousarray(costs[:, part]), best.labels, k)
            self.prices_ = transport.central_prices(arcs, best.sizes, *(bound[sites] for bound in problem.size_bounds))
        self._remember_ties(X, sample_weight, best.labels)
        return self

    def predict(self, X: Any, sample_weight: Any = None) -> Array:
        """Each row's cluster under the fitted prices. The size bounds hold for the fitted rows only."""
        return self._assign(self._checked(X, reset=False), sample_weight)

    def transform(self, X: Any) -> Array:
        """The distances to the medoids."""
        return self._costs(self._checked(X, reset=False)).T

    def _costs(self, X: Array) -> Array:
        if self._measure is None:
            return np.ascontiguousarray(X[:, self.medoid_indices_].T)
        return self._measure(np.asarray(self.cluster_centers_), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags
