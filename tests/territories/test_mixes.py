"""Each of the planners' rules and each covering objective against enumeration, alone and in random mixes."""

import numpy as np
import pyomo.environ as pyo
import pytest

import polyopt
from polyopt.engine import strategy
from tests.territories import oracle
from tests.territories.mixes import OBJECTIVES, mix, problem_of


def check(spec, seed, solve=polyopt.solve):
    best = oracle.best_cost(spec)
    try:
        result = solve(problem := problem_of(spec))
    except polyopt.InfeasibleError:
        assert best == np.inf, seed
        return False
    assert result.status == "optimal" and result.cost == pytest.approx(best, rel=2e-6, abs=1e-300), seed
    assert result.lower_bound <= best * (1 + 1e-8), seed
    assert result.cost == 0 or polyopt.verify(problem, result).optimal, (seed, polyopt.verify(problem, result).reason)
    return True


@pytest.mark.parametrize("objective", OBJECTIVES[:6])
def test_random_mixes(objective):
    assert sum(check(mix(seed, objective), seed) for seed in range(25)) >= 10


@pytest.mark.parametrize("seed", [383, 482])
def test_move_costs_leave_no_rounding_error_where_nobody_moves(seed):
    assert check(mix(seed, "kmeans", chance=0.35), seed)


@pytest.mark.parametrize("rule", ["loads", "quotas", "current", "current_sites", "connected", "service_level"])
def test_each_rule_alone(rule):
    assert sum(check(mix(seed, objective, [rule], 0), seed) for seed in range(30, 34) for objective in OBJECTIVES) >= 10


@pytest.mark.parametrize("objective", ["max-coverage", "set-cover"])
def test_covering_without_further_rules(objective):
    assert sum(check(mix(seed, objective, ["fixed"][: seed % 2], 0), seed) for seed in range(40)) >= 15


@pytest.mark.parametrize("objective", ["kmedian", "facility-location", "discrete-kmeans"])
def test_shared_points(objective):
    assert sum(check(mix(seed, objective, ["split", "loads"]), seed) for seed in range(14)) >= 7


@pytest.mark.parametrize("objective", ["kmedian", "facility-location"])
@pytest.mark.parametrize("n_loads", [0, 1, 2])
def test_shared_points_by_ascents(objective, n_loads):
    specs = [mix(seed, objective, ["split", "loads", "fixed"][: 2 + seed % 2], 0) for seed in range(16)]
    for spec in specs:
        spec["loads"] = [{"amounts": each["amounts"], "max": 0.55 * each["amounts"].sum()} for each in spec["loads"]]
    with strategy.choosing(shared_lp_pairs=0):
        assert sum(check(spec | {"loads": spec["loads"][:n_loads]}, seed) for seed, spec in enumerate(specs)) >= 8


def test_prices_by_name_are_a_bound_that_replays():
    tight = 0
    for seed in range(25):
        if (best := oracle.best_cost(spec := mix(seed, "kmedian", ["current", "loads"], 0))) < np.inf:
            with strategy.choosing(copied_pairs=0, without=["without names"]):
                try:
                    result = polyopt.solve(problem := problem_of(spec), 2)
                except polyopt.NoSolutionError:
                    continue
            assert result.lower_bound <= best * (1 + 1e-9) and (
                not result.lower_bound or polyopt.verify(problem, result)
            ), seed
            tight += result.lower_bound > 0.9 * best
    assert tight >= 3


@pytest.mark.parametrize("objective", OBJECTIVES[:6])
def test_models_and_other_calls_follow_the_rules(objective):
    for seed in range(100, 108):
        spec = mix(seed, objective, ["connected", "current", "loads", "service_level"][seed % 4 :][:1], 0.15)
        if (best := oracle.best_cost(spec)) == np.inf or not 0.01 < np.abs(spec["X"]).max() < 100:
            continue
        problem, near = problem_of(spec), pytest.approx(best, rel=1e-5, abs=1e-7)
        assert (first := polyopt.local_search(problem)).cost >= best * (1 - 1e-9), seed
        assert polyopt.audit(problem, first.labels, geometry=False).best.cost == near, seed
        assert polyopt.solve(problem, start=first).cost == near, seed
        for compact in (True, False)[: 2 - (objective == "kmeans")]:
            assert polyopt.solve(problem, model=(model := polyopt.to_pyomo(problem, compact))).cost == near, seed
            assert pyo.value(model.cost) == near, seed
        if objective != "kmeans":
            pyo.SolverFactory("highs").solve(model := polyopt.to_pyomo(problem))
            assert pyo.value(model.cost) == pytest.approx(best, rel=2e-4, abs=1e-6), seed


def test_names_whose_rows_change_with_their_sites():
    check(mix(20119, OBJECTIVES[20119 % 7], chance=0.3), 20119)
