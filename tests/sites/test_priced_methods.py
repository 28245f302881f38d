"""The priced tree's LPs by interior points, its endgame, its sieve and its pools, against enumeration and HiGHS."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

import polyopt
from polyopt import Load, Problem, proofs
from polyopt.core.location import Location, Options
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from polyopt.sites.priced.ascent import first_dual
from polyopt.sites.priced.domain import Domain
from polyopt.sites.priced.program import NodeProgram
from tests import oracles
from tests.instances import awkward_points, awkward_weights, ruled_problem
from tests.saved_samples import records_in


def tight_assignment(seed):
    """Three given sites, whose loads must be nearly equal."""
    rng = np.random.default_rng(seed)
    points = awkward_points(rng, 13, 2) * rng.choice([1e-7, 1.0, 1e9])
    demand = (rng.integers(0, 30, 10) if seed % 2 else rng.random(10)) * rng.choice([1e-8, 1.0, 1e7])
    spec = {"X": points[:10], "candidates": points[10:], "k": 3, "objective": "kmedian", "demand": demand}
    spec |= {"load_min": demand.sum() / 3 * rng.choice([0, 0.93]), "load_max": demand.sum() / 3 * 1.04}
    more = (
        {"size_max": 4},
        {"apart": [(0, 1), (2, 3)]},
        {"weights": awkward_weights(rng, 10)},
        {"together": [(0, 1)]},
        {},
    )
    return spec | more[seed % 5]


def test_the_endgame_matches_enumeration_and_its_record_proves_no_more():
    labellings, searched = oracles.all_labellings(10, 3), 0
    for seed in range(90):
        costs = oracles.ruled_costs(spec := tight_assignment(seed), labellings, np.arange(3))
        if (best := costs.min()) == np.inf or not (is_worse := (costs > best * 1.001) & (costs < np.inf)).any():
            continue
        with strategy.choosing(without=["parts", "MIP", "cuts"], root_rounds=0):
            result = polyopt.solve(problem := Problem(**spec))
        assert result.cost == pytest.approx(best, rel=2e-6) and result.lower_bound <= best * (1 + 1e-12), seed
        assert polyopt.verify(problem, result).optimal, seed
        if any(isinstance(part, proofs.Exhausted) for part in records_in(result.certificate)):
            searched, at = searched + 1, np.flatnonzero(is_worse)[0]
            worse = replace(result, labels=labellings[at].astype(int), cost=costs[at], status="feasible")
            assert polyopt.verify(problem, worse), seed
            assert not polyopt.verify(problem, replace(worse, lower_bound=best * (1 + 1e-7))), seed
    assert searched >= 12


@pytest.mark.parametrize("objective", ["kmedian", "facility-location", "kcenter"])
def test_sieved_and_pooled_bounds_match_enumeration(objective):
    solved = 0
    for seed in range(60):
        if (best := oracles.best_ruled_cost(spec := ruled_problem(seed, objective))) == np.inf:
            continue
        with strategy.choosing(sieved_options=0, pooled_pairs=0, loose_pooled_pairs=0, pooled_cluster=0):
            result, solved = polyopt.solve(problem := Problem(**spec)), solved + 1
        assert result.cost == pytest.approx(best, rel=2e-6) and result.lower_bound <= best * (1 + 1e-12), seed
        assert polyopt.verify(problem, result).optimal, seed
    assert solved >= 25


@pytest.mark.parametrize("lowest", [0.0, 0.9])
def test_a_pool_of_few_sites_bounds_them_all(lowest):
    rng = np.random.default_rng(0)
    X, demand = rng.normal(size=(150, 2)) ** 3, rng.random(150)
    problem = Problem(X, 3, "kmedian", demand=demand, load_min=lowest * demand.sum() / 3, load_max=demand.sum() / 2.9)
    best = polyopt.solve(problem).cost
    with strategy.choosing(
        without=["parts", "cuts", "priced tree"], sieved_options=0, pooled_pairs=0, pooled_cluster=0
    ):
        result = polyopt.solve(problem)
    assert 0.97 * best < result.lower_bound <= best and polyopt.verify(problem, result)


def test_too_little_time_for_the_rules_is_said():
    problem = Problem(np.random.default_rng(0).random((40, 2)), 3, "kmedian", apart=[(0, i) for i in range(1, 30)])
    with strategy.choosing(without=["parts"], early_bound_pairs=0, least_passes=1e7):
        result = polyopt.solve(problem, 10)
    assert "time limit of about 800 s" in result.note and polyopt.verify(problem, result)


def test_interior_points_reach_the_value_of_the_lp():
    compared = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X, unit = awkward_points(rng, 48, 2), rng.choice([1e-6, 1.0, 1e8])
        loads = [Load(rng.random(40) * unit, within=0.1), Load(rng.integers(0, 9, 40), max=70)][: 1 + seed % 2]
        with contextlib.suppress(polyopt.InfeasibleError):
            rules = {"loads": loads, "outliers": 2 * (seed % 3 == 0), "fixed": [0] if seed % 4 else None}
            problem = Problem(X[:40] / unit, 3, "kmedian", candidates=X[40:] / unit, **rules)
            location = Location.of(Siting.from_problem(problem).tabulated(), problem.shapes)
            options, dual = Options.joined(list(location.options())), first_dual(location, np.arange(3))
            node = NodeProgram(location, options, Domain.whole(location), 100 * options.cost.max())
            program, scale = node.program(False), np.median(options.cost)
            rows = LinearConstraint(program.matrix, program.row_lower, program.row_upper)
            value = (
                milp(program.cost / scale, constraints=rows, bounds=Bounds(program.lower, program.upper)).fun * scale
            )
            margin = np.full(40, 20 * options.cost.max())
            estimate = node.estimate(dual, margin, lambda low, high: high - low < 1e-6 * high, 1)[1]
            assert (estimate.bound, estimate.cost) == pytest.approx((value, value), rel=1e-4), seed
            compared += 1
    assert compared >= 20
