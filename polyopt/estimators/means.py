"""Size-bounded k-means as a scikit-learn estimator."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt._runtime.validation import unlocked
from polyopt.assignment import transport
from polyopt.core.euclidean import euclidean
from polyopt.core.points import WIDE, Points, cheapest_centres, shifted
from polyopt.errors import InputError
from polyopt.estimators.base import PricedClusters, row_weights
from polyopt.means import lloyd
from polyopt.problem import Problem


def _taking_weights_second(predict: Callable[..., Array]) -> Callable[..., Array]:
    """A vector or None as the only argument after `X` gives the weights, as for KMedoids. A number is a size."""

    @wraps(predict)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Array:
        is_weights = len(arguments) == 2 and (arguments[1] is None or np.ndim(arguments[1]) > 0)
        if is_weights and not keywords:
            return predict(self, arguments[0], sample_weight=arguments[1])
        return predict(self, *arguments, **keywords)

    return wrapper


class ConstrainedKMeans(PricedClusters):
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
        How many starts run at once; by default, as ``joblib.parallel_config`` says. The result does not depend on it.
    time_limit
        Seconds to spend after the starts on a proof, and on any better clustering that it finds.

    Attributes
    ----------
    labels_, cluster_centers_, inertia_, n_iter_
        As in scikit-learn's KMeans.
    lower_bound_, gap_
        No clustering costs less than the bound, which is 0 without `time_limit`; and 1 − bound / inertia.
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
        n_jobs: int | None = None,
        time_limit: float = 0,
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
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "ConstrainedKMeans":
        X, k = self._checked_for_fit(X, sample_weight)
        max_steps = validation.as_count(self.max_iter, "max_iter")
        problem = Problem(validation.Lent(X), k, weights=sample_weight, size_min=self.size_min, size_max=self.size_max)
        points = Points.in_place(problem)
        tolerance = validation.as_amounts(self.tol, "tol", 1, "fit")[0] and self.tol * _mean_variance(points)
        n_starts = 1 if self.n_init == "auto" else validation.as_count(self.n_init, "n_init")
        is_given = not isinstance(self.init, str) and not callable(self.init)
        seeds = validation.as_generator(self.random_state).integers(2**32, size=1 if is_given else n_starts)
        runs = self._starts(partial(_run, points, self.init, max_steps, tolerance), seeds.tolist())
        best, self.inertia_ = None, np.inf
        for start, (fit, cost) in enumerate(runs, 1):
            if self.verbose:
                print(f"Start {start}: inertia {cost:.10g} after {fit.steps} steps")
            if cost < self.inertia_ * (1 - 1e-7):  # near ties must not depend on the units
                best, self.inertia_ = fit, cost
        assert best is not None
        if (proven := self._prove(problem)) and proven.cost < self.inertia_:
            best, self.inertia_ = _run(points, proven.centers, max_steps, tolerance, 0)
        self._keep_bound(proven, self.inertia_)
        self.labels_, self.n_iter_ = best.labels, best.steps
        self._origin, self._centres, self.cluster_centers_ = points.origin, best.centres, best.centres + points.origin
        self.prices_ = best.prices
        if points.sized:
            arcs = transport.cheapest_moves(points.quick_costs(best.centres), best.labels, k)
            self.prices_ = transport.central_prices(arcs, np.bincount(best.labels), points.lower, points.upper)
        return self

    @_taking_weights_second
    def predict(self, X: Any, size_min: Any = "auto", size_max: Any = "auto", *, sample_weight: Any = None) -> Array:
        """Each row's cluster: under the fitted prices or, given a size bound, in the cheapest assignment of all of `X`.

        Parameters
        ----------
        size_min, size_max
            Bounds on the rows of `X` per cluster: a number, one per cluster (by keyword), None for no bound, or
            ``"init"`` for the estimator's own. If only one is given, the other is the estimator's own.
        sample_weight
            A factor on each row's cost. A vector or None as the only argument after `X` is taken for it.
        """
        X, k = self._checked(X, reset=False), len(self.prices_)
        if all(isinstance(bound, str) and bound == "auto" for bound in (size_min, size_max)):
            return self._assign(X, sample_weight)
        size_min, size_max = (
            own if isinstance(bound, str) and bound in ("auto", "init") else bound
            for bound, own in ((size_min, self.size_min), (size_max, self.size_max))
        )
        lower, upper = validation.size_vectors(size_min, size_max, k, "cluster", len(X))
        validation.require_sizes_add_up(lower, upper, k, len(X))
        found = transport.assign_table(self._costs(X) * row_weights(sample_weight, len(X)), lower, upper)
        if found is None:
            raise InputError("The squared distances from X to the centres overflow. Give X in the fitted units.")
        return found.labels

    def transform(self, X: Any) -> Array:
        """The distances to the centres."""
        return euclidean(shifted(self._checked(X, reset=False), self._origin), self._centres)

    def _cheapest(self, X: Array, weights: Array | None) -> Array:
        if X.shape[1] >= WIDE:
            return super()._cheapest(X, weights)
        origin, centres, prices = (unlocked(each) for each in (self._origin, self._centres, self.prices_))
        return cheapest_centres(
            unlocked(np.ascontiguousarray(X)),
            origin,
            centres,
            prices,
            np.empty(0) if weights is None else unlocked(weights),
        )

    def _costs(self, X: Array) -> Array:
        return Points.unclustered(X, self._origin).quick_costs(self._centres, weighted=False)(slice(None))

    def _paid(self, X: Array, labels: Array) -> Array:
        return Points.unclustered(X, self._origin).paid(labels, self._centres)


def _mean_variance(points: Points) -> float:
    sums = np.einsum("ij->j", points.rows)
    return float(points.norms.sum() - sums @ sums / points.n) / points.rows.size


def _run(points: Points, init: Any, max_steps: int, tolerance: float, seed: int) -> tuple[lloyd.Fit, float]:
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
