"""Whether points have any groups at all: a Monte Carlo test against structureless data.

The reference is uniform in a box with the data's own principal variances, which of all one-lump shapes
splits most readily (Tibshirani, Walther and Hastie, "Estimating the number of clusters in a data set via
the gap statistic"). Data and references are measured alike: by the ratios of successive Ward costs, and by
the widest gap between two sizeable parts.

`choose_k` calls it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords

_SAMPLE, _AXES, _REFERENCES = 300, 30, 39
_CLEAR_SCORE = 4.0


@dataclass(frozen=True)
class Structure(ShownInWords):
    """A statistical finding, not a proof. `score` is in standard deviations of the references' measures."""

    clear: bool
    p_value: float
    score: float

    def __bool__(self) -> bool:
        return self.clear

    def __str__(self) -> str:
        finding = (
            "Clear structure: the points group more" if self.clear else "No clear structure: the points group no more"
        )
        return f"{finding} than structureless data does (p = {self.p_value:.2g}; a statistical finding, not a proof)."


def find_structure(X: Array, k_max: int, rng: np.random.Generator) -> Structure:
    sample = X[rng.permutation(len(X))[:_SAMPLE]] - X[0]
    axes, spreads, _ = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    rank, count = min(int((spreads > 1e-9 * spreads[0]).sum()), _AXES), min(max(k_max, 10), len(sample) // 3, 30)
    if rank == 0 or count < 2:
        return Structure(False, 1.0, 0.0)
    spreads = spreads[:rank] / spreads[0]
    measures = [_measures(axes[:, :rank] * spreads, count)]
    for _ in range(_REFERENCES):
        box = rng.random((len(sample), rank))
        measures.append(_measures(np.linalg.qr(box - box.mean(axis=0))[0] * spreads, count))
    table = np.array(measures)
    # Each row is scored against all the others, so under the null hypothesis any row is as likely to lead.
    rests = [np.delete(table, row, axis=0) for row in range(len(table))]
    scores = np.array(
        [((own - rest.mean(axis=0)) / (rest.std(axis=0) + 1e-3)).max() for own, rest in zip(table, rests)]
    )
    p_value = float(np.mean(scores >= scores[0]))
    return Structure(bool(p_value <= 0.05 and scores[0] >= _CLEAR_SCORE), p_value, float(scores[0]))


def _measures(points: Array, count: int) -> Array:
    distances, n = pdist(points), len(points)
    costs = np.cumsum(linkage(distances, "ward")[:, 2] ** 2)[::-1][:count] + 1e-12
    merges = linkage(distances, "single")
    smaller = np.append(np.ones(n), merges[:, 3])[merges[:, :2].astype(int)].min(axis=1)
    widest = merges[:, 2].max(where=smaller >= max(2, n // 10), initial=0.0) / np.sqrt(np.mean(merges[:, 2] ** 2))
    return np.append(np.log(costs[:-1] / costs[1:]), max(widest, 1.0))
