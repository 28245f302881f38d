"""k-means finds clusterings of large volume most often: the experiment of Figure 8, on generated points."""

from collections import Counter

import numpy as np

import polyopt
from polyopt.estimators import ConstrainedKMeans

rng = np.random.default_rng(4)
X = np.repeat([[-2.5, 1.5], [2.5, 1.5], [0.0, -2.5]], 9, axis=0) + 1.5 * rng.normal(size=(27, 2))

found = Counter()
for _ in range(50):
    labels = ConstrainedKMeans(3, init=rng.uniform(-4, 4, (3, 2)), tol=0).fit_predict(X)
    first_seen = list(dict.fromkeys(labels))  # the same clustering under other names counts once
    found[tuple(map(first_seen.index, labels))] += 1

all_shapes = polyopt.PartitionPolytope(X, 3)
print(f"{'runs':>4}  {'single-shape volume':22}{'all-shape volume':22}stability")
for labels, runs in found.most_common():
    cone = polyopt.PartitionPolytope.single_shape(X, labels).normal_cone(labels)
    print(f"{runs:4}  {cone.volume()!s:22}{all_shapes.normal_cone(labels).volume()!s:22}{cone.stability().value:.3f}")
