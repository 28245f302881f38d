"""The methods for many arcs and many columns, against the plain ones on small inputs."""

import numpy as np
import pytest

import polyopt
from polyopt.geometry import power, routes


def clustered(seed, n, d, k):
    rng = np.random.default_rng(seed)
    X = (rng.integers(0, 6, (n, d)) if seed % 2 else rng.normal(size=(n, d))) * 10.0 ** rng.integers(-6, 6)
    return X, polyopt.local_search(polyopt.Problem(X, k)).labels


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_dropping_arcs_keeps_the_stability(monkeypatch, p):
    for seed in range(8):
        X, labels = clustered(seed, 24, 5, 4)
        slack = seed % 3 == 0
        polytope = polyopt.PartitionPolytope(X, 4, np.bincount(labels) - slack, np.bincount(labels) + slack)
        values = []
        for few in (10**9, 8):
            monkeypatch.setattr(routes, "_FEW_ARCS", few)
            values.append(polytope.normal_cone(labels).stability(p).value)
        assert values[1] == pytest.approx(values[0], rel=1e-5)


def test_interior_points_reach_the_margin_of_the_cutting_planes(monkeypatch):
    for seed in range(10):
        X, labels = clustered(seed, 40, 2 + seed % 4, 2 + seed % 3)
        polytope, margins = polyopt.PartitionPolytope.single_shape(X, labels), []
        for wide in (10**9, 1):
            monkeypatch.setattr(power, "_WIDE", wide)
            diagram = polytope.power_diagram(labels)
            margins.append(diagram.clearances(X, labels)[0].min())
        assert margins[1] == pytest.approx(margins[0], rel=1e-4)
