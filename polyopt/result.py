"""What `solve` and `local_search` return."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from polyopt._runtime import markup
from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.proofs import Indices, Matrix, Vector

DEFAULT_GAP = 1e-6

Status = Literal["optimal", "feasible"]
StoppedBy = Literal["proof", "time_limit", "interrupt", "local_optimum", "stalled"]

_STOPS = {
    "time_limit": "stopped at the time limit",
    "interrupt": "interrupted",
    "local_optimum": "a local optimum",
    "stalled": "no further progress",
    "proof": "an alternative",
}


def relative_gap(cost: float, lower_bound: float) -> float:
    """1 − bound / cost, and 0 at cost 0."""
    return 0.0 if cost == lower_bound else (cost - lower_bound) / abs(cost) if cost else np.inf


class Step(NamedTuple):
    """One move of a local search: the candidates that close and open, and the cost afterwards."""

    closed: tuple[int, ...]
    opened: tuple[int, ...]
    cost: float | Fraction


@dataclass(frozen=True, eq=False)
class Result:
    """A clustering, and what is proven about it.

    Attributes
    ----------
    labels
        Each point's cluster, from 0 to k − 1; −1 for an outlier.
    centers
        One row of coordinates per cluster; None for a precomputed matrix.
    center_indices
        Each cluster's row of the candidates; None for k-means.
    cost
        Recomputed from the labels and centres, in the units of the data.
    lower_bound
        No clustering that follows the rules costs less.
    status
        ``"optimal"`` if `gap` is within the requested tolerance, else ``"feasible"``.
    stopped_by
        ``"proof"``, ``"time_limit"``, ``"interrupt"``, ``"local_optimum"`` or ``"stalled"``.
    certificate
        The record of the bound, of a type from `polyopt.proofs`; None for a bound of 0.
    seconds
        How long the call took, without compilation.
    note
        Why more time would not help, when the search stalled.
    memberships
        For fuzzy k-means and `split`, each point's share in each cluster.
    trace, exact_cost
        From `local_search`, if asked for: its steps, and the cost in rational arithmetic.
    history
        The seconds, best cost and bound as the search went on.
    values, model_hash
        From an edited Pyomo model: its own variables, in the order of their first use, and the edits' fingerprint.
    total_weight
        For maximal coverage, that of all points, of which `cost` is left uncovered.
    index
        That of the data frame which held the points. It is not saved.
    tolerance, data_hash
        The gap that was asked for; and in a result that was loaded, the fingerprint of its problem.
    """

    labels: Indices
    centers: Matrix | None
    center_indices: Indices | None
    cost: float
    lower_bound: float
    status: Status
    stopped_by: StoppedBy
    certificate: Any = field(default=None, repr=False)
    seconds: float = 0.0
    note: str = ""
    memberships: Matrix | None = field(default=None, repr=False)
    trace: tuple[Step, ...] | None = field(default=None, repr=False)
    exact_cost: Fraction | None = field(default=None, repr=False)
    tolerance: float = field(default=DEFAULT_GAP, repr=False)
    data_hash: str | None = field(default=None, repr=False)
    history: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)
    index: Any = field(default=None, repr=False)
    values: Vector | None = field(default=None, repr=False)
    model_hash: str | None = field(default=None, repr=False)
    total_weight: float | None = field(default=None, repr=False)

    @property
    def gap(self) -> float:
        """1 − lower_bound / cost, and 0 at cost 0."""
        return relative_gap(self.cost, self.lower_bound)

    @property
    def sizes(self) -> Array:
        """The number of points in each cluster."""
        return np.bincount(
            self.labels[self.labels >= 0], minlength=0 if self.center_indices is None else len(self.center_indices)
        )

    def to_series(self) -> Any:
        """The labels as a pandas series named `cluster`, with the data frame's index."""
        try:
            import pandas
        except ImportError as error:
            raise InputError("to_series needs pandas. Run `pip install pandas`, or read `labels`.") from error

        return pandas.Series(self.labels, self.index, name="cluster")

    def _repr_html_(self) -> str:
        columns: dict[str, Any] = {"cluster": range(len(self.sizes)), "points": self.sizes}
        if self.center_indices is not None:
            columns["candidate"] = self.center_indices
        if self.centers is not None:
            more = ", …" * (self.centers.shape[1] > 8)
            columns["centre"] = [", ".join(f"{value:.5g}" for value in row[:8]) + more for row in self.centers]
        return markup.paragraph(str(self)) + markup.table(columns, markup.NOTEBOOK_ROWS)

    def __str__(self) -> str:
        sizes = self.sizes
        span = f"{sizes.min()}" if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
        head = "Optimal" if self.status == "optimal" else f"Feasible ({_STOPS[self.stopped_by]})"
        parts = [f"{head}: cost {markup.number(self.cost, 10)}"]
        if self.total_weight and not self.model_hash:
            covered, most = (100 * (1 - each / self.total_weight) for each in (self.cost, self.lower_bound))
            at_most = f" (at most {most:.5g}% can be)" * (self.stopped_by != "local_optimum")
            parts = [f"{head}: {covered:.5g}% of the weight is covered{at_most}, cost {markup.number(self.cost, 10)}"]
        if self.stopped_by != "local_optimum":
            parts.append(f"lower bound {markup.number(self.lower_bound, 10)}")
            if self.status != "optimal" or self.gap > DEFAULT_GAP:
                parts.append(f"gap {100 * self.gap:.3g}%")
        parts += [
            f"{len(sizes)} cluster{'s' * (len(sizes) > 1)} of {span} points",
            *[f"{(self.labels < 0).sum()} left out"] * bool(self.labels.min() < 0),
            f"{self.seconds:.2f} s",
        ]
        return ", ".join(parts) + (f"\n{self.note}" if self.note else "")
