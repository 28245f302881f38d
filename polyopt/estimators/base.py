"""What the estimators share: checks of input, and prediction by distance plus price."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, blocks
from polyopt._runtime.progress import showing_progress
from polyopt._runtime.ranking import keep_least
from polyopt._runtime.workers import spread
from polyopt.api.solve import solve
from polyopt.errors import InputError
from polyopt.problem import Problem
from polyopt.result import Result, relative_gap

_Fit = TypeVar("_Fit")


class PricedClusters(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator, ABC):
    """A row belongs where its weighted cost plus the cluster's entry of `prices_` is least."""

    n_clusters: int
    time_limit: float
    random_state: Any
    n_jobs: int | None
    prices_: Array
    _ties: dict[bytes, int]

    @abstractmethod
    def _costs(self, X: Array) -> Array:
        """A new table of what each row of `X` would pay, with a row per centre."""

    def _paid(self, X: Array, labels: Array) -> Array:
        return self._costs(X)[labels, np.arange(len(X))]

    @property
    def _has_plain_fit(self) -> bool:
        return hasattr(self, "prices_") and not hasattr(self, "feature_names_in_")

    def _checked(self, X: Any, reset: bool) -> Array:
        if not reset:
            is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and len(X) > 0
            if (
                is_plain
                and X.shape[1] == getattr(self, "n_features_in_", None)
                and self._has_plain_fit
                and np.isfinite(X).all()
            ):
                return X  # scikit-learn's checks take longer than a small prediction
            check_is_fitted(self)
        try:
            return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=not reset)  # Problem checks
        except ValueError as error:
            raise InputError(str(error)) from error

    def _starts(self, run: Callable[[int], _Fit], seeds: list[int]) -> Iterator[_Fit]:
        done = 0
        with showing_progress(lambda: f"Start {done + 1} of {len(seeds)}"):
            for fit in spread(run, seeds, Clock(), self.n_jobs if len(seeds) > 1 else 1, threads=True):
                yield fit
                done += 1

    def _prove(self, problem: Problem) -> Result | None:
        if self.time_limit == 0:
            return None
        return solve(problem, self.time_limit, random_state=self.random_state)

    def _keep_bound(self, proven: Result | None, cost: float) -> None:
        self.lower_bound_ = min(proven.lower_bound, cost) if proven else 0.0
        self.gap_ = relative_gap(cost, self.lower_bound_)

    def _checked_for_fit(self, X: Any, sample_weight: Any) -> tuple[Array, int]:
        X, k = self._checked(X, reset=True), validation.as_count(self.n_clusters, "n_clusters")
        if k > len(X):
            raise InputError(f"n_samples={len(X)} is less than n_clusters={k}. Use fewer clusters.")
        if sample_weight is not None and not row_weights(sample_weight, len(X)).any():
            raise InputError("All sample weights are zero. Give some points a positive weight.")
        self._n_features_out, self._ties = k, {}
        return X, k

    def _remember_ties(self, X: Array, sample_weight: Any, labels: Array) -> None:
        """Prices cannot break exact ties, so fitted rows on a border keep their side by value."""
        on_border = np.flatnonzero(self._assign(X, sample_weight) != labels)
        self._ties = {X[row].tobytes(): labels[row] for row in on_border}

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of `X` under the fitted prices."""
        X = self._checked(X, reset=False)
        labels, weights = self._assign(X, sample_weight), row_weights(sample_weight, len(X))
        return -sum(float(weights[part] @ self._paid(X[part], labels[part])) for part in self._parts(X))

    def _parts(self, X: Array) -> list[slice]:
        return blocks(len(X), min(len(self.prices_), 64), 1 << 16)

    def _assign(self, X: Array, sample_weight: Any) -> Array:
        weights = None if sample_weight is None else row_weights(sample_weight, len(X))
        labels = self._cheapest(X, weights if self.prices_.any() else None)
        if self._ties:
            labels[:] = [self._ties.get(row.tobytes(), label) for row, label in zip(X, labels)]
        return labels

    def _cheapest(self, X: Array, weights: Array | None) -> Array:
        labels = np.zeros(len(X), np.int64)
        for part in self._parts(X):
            costs = self._costs(X[part])
            if self.prices_.any():
                costs = (costs if weights is None else costs * weights[part]) + self.prices_[:, None]
            keep_least(costs, 0, labels[part], np.full(costs.shape[1], np.inf))
        return labels


def row_weights(sample_weight: Any, n_rows: int) -> Array:
    return validation.as_amounts(1 if sample_weight is None else sample_weight, "sample_weight", n_rows, "row")
