"""The interior-point prices of an assignment, against SciPy's LP."""

import numpy as np
import pytest
from scipy.optimize import linprog

from polyopt._runtime.clock import Clock
from polyopt.assignment.exact_prices import share_out
from polyopt.assignment.repair import Menu
from polyopt.core.constraints import Limits


@pytest.mark.parametrize("seed", range(6))
def test_the_prices_prove_the_lp(seed):
    rng, n, k, none = np.random.default_rng(seed), 60, 4, np.empty(0, np.int64)
    costs, uses = rng.random((n, k)) + rng.random(k), rng.integers(1, 9, (2, n)) * 10.0 ** rng.integers(-5, 5, (2, 1))
    lower, upper = (np.repeat(share * uses.sum(axis=1, keepdims=True) / k, k, axis=1) for share in (0.97, 1.02))
    options = k * np.arange(n + 1), np.tile(np.arange(k), n), costs.ravel()
    menu = Menu(*options, np.zeros(n * k + 1, np.int64), none, np.empty(0), np.empty(0), 1 / uses.mean(axis=1))
    found = share_out(menu, Limits(uses, lower, upper, none, none, none, none, k), np.zeros(2 * k), 5.0, 1e-5, Clock())
    loads, units = np.kron(uses, np.eye(k)) / upper.reshape(-1, 1), (lower / upper).ravel()
    best = linprog(
        costs.ravel(), [*loads, *-loads], [*np.ones(2 * k), *-units], np.kron(np.eye(n), np.ones(k)), np.ones(n)
    )
    prices = found.prices.reshape(2, k)
    bound = (costs + uses.T @ prices).min(axis=1).sum() - (prices * np.where(prices > 0, upper, lower)).sum()
    assert not found.held_back and bound == pytest.approx(best.fun, abs=1e-3)
