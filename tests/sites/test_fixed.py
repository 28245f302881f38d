"""Fixed sites on the plain road, against enumeration."""

import itertools
import logging

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.api.solve import conclude
from polyopt.core.siting import Siting
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import choosing
from polyopt.sites.radius.plan import RadiusPlan
from polyopt.sites.recentring import recentred
from polyopt.sites.sums.plan import SumPlan, SumSolver
from tests import oracles
from tests.instances import SITE_OBJECTIVES, site_problem

KINDS = [kind for kind in itertools.product(SITE_OBJECTIVES, [False, True]) if kind != ("kcenter", True)]
ROADS = {
    "default": {},
    "tree alone": {"without": ["swaps", "rounding", "cover search"]},
    "LP": {"lp_open_sites": 0},
    "no table": {"table_pairs": 0},
    "without sizes": {"sized_tree_pairs": 0},
    "spread": {"first_bound_pairs": 0, "without": ["tree", "covers"]},
    "large": {"table_pairs": 0, "tree_pairs": 0, "first_bound_pairs": 0},
}


def plan_of(problem):
    kind = RadiusPlan if problem.criterion.is_largest else SumPlan
    return kind(problem, SearchState(Clock()), np.random.default_rng(0))


def cases(objective, sized, count):
    """Problems, with the cost of every set of sites that holds their fixed ones."""
    for seed in range(count):
        spec, rng = site_problem(seed, objective, sized), np.random.default_rng(seed)
        n_sites = oracles.service_costs(spec)[0].shape[1]
        fixed = rng.permutation(n_sites)[: rng.integers(1, (spec["k"] or 2) + 1)].tolist()
        sizes = [spec["k"]] if spec["k"] else range(1, n_sites + 1)
        sets = [{*each} for size in sizes for each in itertools.combinations(range(n_sites), size)]
        costs = {frozenset(each): oracles.cost_of_sites(spec, each) for each in sets if {*fixed} <= each}
        try:
            problem = polyopt.Problem(**spec, fixed=fixed)
        except polyopt.InfeasibleError:
            assert min(costs.values()) == np.inf
        else:
            yield problem, costs


@pytest.mark.parametrize(("objective", "sized"), KINDS)
def test_every_method_respects_fixed_sites(objective, sized):
    for problem, costs in cases(objective, sized, 20):
        best = min(costs.values())
        for road, choice in ROADS.items():
            with choosing(**choice):
                (plan := plan_of(problem)).prove()
            is_exact = road not in ("large", "spread") and not (sized and road in ("no table", "without sizes"))
            assert plan.is_plain and plan.state.bound <= best * (1 + 1e-14)
            assert plan.state.closed or not is_exact
            if plan.state.answer is None:
                assert best == np.inf or not is_exact
                continue
            result = conclude(plan, "stalled")
            assert result.cost == pytest.approx(best, rel=2e-6) or not is_exact
            assert polyopt.verify(problem, result) or (result.lower_bound == 0 and not is_exact), road


@pytest.mark.parametrize(("objective", "sized"), KINDS)
def test_local_search_ends_where_no_move_of_another_site_improves(objective, sized):
    for problem, costs in cases(objective, sized, 20):
        if min(costs.values()) < np.inf:
            (plan := plan_of(problem)).search_locally()
            result = conclude(plan, "local_optimum")
            held = {*result.center_indices.tolist()}
            near = [cost for sites, cost in costs.items() if len(sites - held) <= 1 and len(held - sites) <= 1]
            assert result.cost <= min(near) * (1 + 1e-10)


def test_other_rules_are_not_plain():
    X = np.arange(8.0)[:, None]
    for objective, rules in [
        ("kmedian", {"outliers": 1}),
        ("kmedian", {"apart": [(0, 1)]}),
        ("kmedian", {"demand": np.arange(8), "load_max": 20}),
        ("kcenter", {"fixed": [0], "size_max": 5}),
    ]:
        assert not plan_of(polyopt.Problem(X, 2, objective, **rules)).is_plain


def test_recentring_skips_left_out_points_and_keeps_fixed_sites():
    problem = polyopt.Problem(np.array([0, 1, 2, 10, 11, 12, 90.0])[:, None], 2, "kmedian", fixed=[3])
    siting, labels = plan_of(problem).siting, np.array([0, 0, 0, 1, 1, 1, -1])
    assert recentred(siting, labels, np.array([0, 3]), lambda *_: siting.all_sites, Clock()).tolist() == [1, 3]
    assert recentred(siting, labels, np.array([0, 3]), lambda *_: labels[:0], Clock()).tolist() == [0, 3]


def test_a_bare_table_is_solved_and_its_methods_are_logged(caplog):
    table, state = np.random.default_rng(0).random((9, 30)), SearchState(Clock())
    with caplog.at_level(logging.INFO, "polyopt"):
        SumSolver(Siting.from_table(table, np.zeros(9), 3, 3), state, np.random.default_rng(0)).prove()
    best = min(table[list(sites)].min(axis=0).sum() for sites in itertools.combinations(range(9), 3))
    assert state.closed and state.cost == pytest.approx(best)
    assert [message.split(":")[0] for message in caplog.messages[::2]] == ["swaps", "tree"]
