"""The size-bounded assignment against the Pyomo model, an independent matching, and its own prices."""

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linear_sum_assignment

from polyopt.assignment import transport
from polyopt.formulations.assignment import assignment_polytope
from polyopt.formulations.pyomo_view import as_pyomo


def random_case(seed, n):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 9))
    costs = rng.integers(0, 4, (k, n)) * 1.0 if seed % 3 == 0 else rng.random((k, n)) + 2 * rng.random((k, 1))
    sizes = rng.multinomial(n, rng.dirichlet(np.ones(k)))
    slack = rng.integers(0, 1 + n // 10, (2, k)) * (seed % 2)
    return rng, costs, np.maximum(sizes - slack[0], 0), sizes + slack[1]


def check_prices(costs, lower, upper, found):
    """Complementary slackness, which proves the assignment optimal."""
    sizes = np.bincount(found.labels, minlength=len(costs))
    priced = costs + found.prices[:, None]
    tolerance = 1e-12 * costs[np.isfinite(costs)].max()
    assert (lower <= sizes).all() and (sizes <= upper).all()
    assert (priced[found.labels, np.arange(costs.shape[1])] <= priced.min(axis=0) + tolerance).all()
    assert (sizes == upper)[found.prices > 0].all() and (sizes == lower)[found.prices < 0].all()


@pytest.mark.parametrize("seed", range(12))
def test_cost_equals_the_pyomo_model(seed):
    _, costs, lower, upper = random_case(seed, 40)
    model = as_pyomo(assignment_polytope(costs.T, lower, upper))
    pyo.SolverFactory("highs").solve(model)
    labels = transport.assign_table(costs, lower, upper).labels
    assert costs[labels, np.arange(40)].sum() == pytest.approx(pyo.value(model.cost))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e12])
@pytest.mark.parametrize("n", [30, 900, 20_000])
def test_prices_prove_optimality_from_cold_and_from_bad_starts(n, unit):
    for seed in range(12):
        rng, costs, lower, upper = random_case(seed, n)
        for start in (None, rng.normal(size=len(costs)) * unit):
            check_prices(costs * unit, lower, upper, transport.assign_table(costs * unit, lower, upper, start))


@pytest.mark.parametrize("n", [12, 1200])
def test_forbidden_pairs_agree_with_a_matching(n):
    outcomes = set()
    for seed in range(0, 40, 2):
        rng, costs, sizes, _ = random_case(seed, n)
        costs[
            (rng.random(costs.shape) < 0.6) & (np.arange(len(costs))[:, None] != rng.integers(len(costs), size=n))
        ] = np.inf
        found, seats = transport.assign_table(costs, sizes, sizes), np.repeat(costs, sizes, axis=0)
        outcomes.add(found is None)
        if found is None:
            with pytest.raises(ValueError, match="infeasible"):
                linear_sum_assignment(seats)
        else:
            check_prices(costs, sizes, sizes, found)
    assert outcomes == {False, True}
