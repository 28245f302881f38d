"""An objective that is one subclass with its own service cost, against enumeration."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt.core.objectives import OBJECTIVES, OverSites
from polyopt.engine.strategy import choosing

SERVICES = {"cubed": lambda d: d**3, "root": np.sqrt, "call-out fee": lambda d: 1 + d}


@pytest.fixture(params=SERVICES)
def service(request):
    change = SERVICES[request.param]

    class Custom(OverSites):
        name, wording = "custom", "the sum of some function of each point's distance to its centre"

        def service(self, distances, sites, clients):
            return change(distances.block(sites, clients))

    assert OBJECTIVES["custom"].power is None
    yield change
    del OBJECTIVES["custom"]


def instance(seed, service, n):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((n, 2)) * (0.3, 8)[seed % 2], rng.integers(1, 4, n)
    return X, weights, service(np.linalg.norm(X[:, None] - X, axis=2)) * weights


@pytest.mark.parametrize("seed", range(4))
def test_solve_verify_audit_and_the_coarse_bound(service, seed):
    X, weights, table = instance(seed, service, 25)
    best = min(table[list(sites)].min(axis=0).sum() for sites in itertools.combinations(range(25), 3))
    problem = polyopt.Problem(X, 3, "custom", weights=weights)
    result = polyopt.solve(problem)
    assert result.status == "optimal" and result.cost == pytest.approx(best) and polyopt.verify(problem, result)

    with choosing(table_pairs=0, tree_pairs=0):
        coarse = polyopt.solve(problem)
    assert 0.8 * best < coarse.lower_bound <= best * (1 + 1e-14) and polyopt.verify(problem, coarse)

    labels = np.arange(25) % 3
    given = sum(table[np.ix_(labels == group, labels == group)].sum(axis=1).min() for group in range(3))
    assert polyopt.audit(problem, labels, geometry=False).cost == pytest.approx(given)


@pytest.mark.parametrize("seed", range(4))
def test_under_size_bounds(service, seed):
    X, weights, table = instance(seed, service, 8)
    halves = [(list(half), sorted({*range(8)} - {*half})) for half in itertools.combinations(range(8), 4)]
    best = min(sum(table[np.ix_(rows, rows)].sum(axis=1).min() for rows in both) for both in halves)
    problem = polyopt.Problem(X, 2, "custom", weights=weights, size_max=4)
    result = polyopt.solve(problem)
    assert result.status == "optimal" and result.cost == pytest.approx(best) and polyopt.verify(problem, result)
