"""Tight capacities on more points than can be enumerated, against a textbook model on SciPy's MIP solver."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial.distance import cdist

import polyopt
from polyopt import Problem
from polyopt._runtime.clock import Clock
from polyopt.api.solve import conclude, plan_for
from polyopt.core.location import Location


def textbook_cost(costs, opening, demand, capacity, k):
    n, m = costs.shape
    once = sparse.hstack([sparse.kron(sparse.eye(n), np.ones((1, m))), sparse.csr_array((n, m))])
    fits = sparse.hstack([sparse.kron(demand[None], sparse.eye(m)), -sparse.diags(capacity)])
    linked = sparse.hstack([sparse.eye(n * m), -sparse.kron(np.ones((n, 1)), sparse.eye(m))])
    count = LinearConstraint(np.append(np.zeros(n * m), np.ones(m)), k or 1, k or m)
    rows = [LinearConstraint(once, 1, 1), LinearConstraint(fits, ub=0), LinearConstraint(linked, ub=0), count]
    found = milp(
        np.append(costs, opening), constraints=rows, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}
    )
    return found.fun


def check(seed, n=20, m=10):
    """Returns whether the proof has cuts."""
    rng = np.random.default_rng(seed)
    X, candidates = (20.0 * (np.arange(size) % 3)[:, None] + 10 * rng.random((size, 2)) for size in (n, m))
    demand, k = 1.0 * rng.integers(5, 40, n), None if seed % 2 else 7
    capacity = np.round(demand.sum() / 6 * (rng.uniform(1, 1.6, m) if k is None else np.ones(m)))
    opening = rng.uniform(10, 40, m) if k is None else np.zeros(m)
    kind = {"objective": "kmedian"} if k else {"objective": "facility-location", "opening_cost": opening}
    problem = Problem(X, k, candidates=candidates, demand=demand, load_max=capacity, **kind)
    result, best = polyopt.solve(problem), textbook_cost(cdist(X, candidates), opening, demand, capacity, k)
    assert result.cost == pytest.approx(best, rel=2e-6) and result.lower_bound <= best * (1 + 1e-7), seed
    assert polyopt.verify(problem, result).optimal, seed
    return bool(result.certificate.cuts)


def test_proofs_agree_with_the_textbook_model_and_replay():
    assert sum(check(seed) for seed in range(12)) >= 5


def test_a_pass_over_all_pairs_ends_with_the_time_and_leaves_a_true_bound(monkeypatch):
    rng, passes, options = np.random.default_rng(0), [], Location.options
    problem = Problem(rng.random((60, 2)), 9, "kmedian", demand=rng.integers(1, 30, 60), load_max=110)
    plan = plan_for(problem, None, 1e-6, 0)

    def interrupted_at_third(location, *wanted):
        passes.append(location)
        monkeypatch.setattr(Clock, "expired", len(passes) >= 3)
        return options(location, *wanted)

    with monkeypatch.context() as patch:
        patch.setattr("polyopt.sites.priced.tree.HELD_PAIRS", 0)
        patch.setattr(Location, "options", interrupted_at_third)
        plan.prove()
    monkeypatch.undo()
    result = conclude(plan, "stalled")
    assert len(passes) == 3 and result.lower_bound > 0 and polyopt.verify(problem, result)


def test_a_free_number_of_sites_that_the_lower_bounds_hold_down():
    rng = np.random.default_rng(0)
    rules = {"opening_cost": 0.01, "demand": rng.uniform(0.9, 1.1, 42), "load_min": 5.5, "size_max": 6}
    result = polyopt.local_search(
        polyopt.Problem(rng.random((42, 2)), None, "facility-location", **rules), time_limit=5
    )
    assert result.sizes.tolist() == [6] * 7
