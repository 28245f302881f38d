"""Objectives with candidate sites, against enumeration."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt.engine.strategy import choosing
from tests import oracles
from tests.instances import SITE_OBJECTIVES, site_problem
from tests.scripting.edits import for_the_mip_solver

each_kind = pytest.mark.parametrize(("objective", "sized"), list(itertools.product(SITE_OBJECTIVES, [False, True])))


def check_solve(spec, **options):
    best = oracles.best_cost_with_sites(spec)
    if best == np.inf:
        with pytest.raises(polyopt.InfeasibleError):
            polyopt.solve(polyopt.Problem(**spec), **options)
        return None
    result = polyopt.solve(polyopt.Problem(**spec), **options)
    assert result.lower_bound <= best * (1 + 1e-14)
    assert best * (1 - 1e-12) <= result.cost <= best * (1 + 1.001 * options.get("gap", 1e-6))
    assert (result.status, result.stopped_by) == ("optimal", "proof")
    assert oracles.cost_of_sites(spec, result.center_indices) == pytest.approx(result.cost, rel=1e-6, abs=0)
    return result


@each_kind
def test_solve_matches_enumeration(objective, sized):
    for seed in range(80):
        check_solve(site_problem(seed, objective, sized))


@each_kind
@pytest.mark.parametrize("with_lp", [False, True])
def test_the_tree_alone_finds_the_optimum(objective, sized, with_lp):
    """With the heuristics off, a bound or fixing that cuts too much loses the optimum."""
    with choosing(without=["swaps", "rounding", "cover search", *["LP"] * (not with_lp)], lp_open_sites=0):
        for seed in range(1000, 1030):
            check_solve(site_problem(seed, objective, sized))


@each_kind
def test_local_search_ends_where_no_move_improves(objective, sized):
    for seed in range(40):
        spec = site_problem(seed, objective, sized)
        if oracles.best_cost_with_sites(spec) == np.inf:
            with pytest.raises(polyopt.InfeasibleError):
                polyopt.local_search(polyopt.Problem(**spec))
            continue
        problem = polyopt.Problem(**spec)
        result = polyopt.local_search(problem, random_state=seed)
        assert (result.lower_bound, result.stopped_by) == (0, "local_optimum")
        held = set(result.center_indices.tolist())
        moves = [{a, b} for a in held for b in set(range(problem.n_sites)) - held] + [set()]
        if spec["k"] is None:
            moves += [{site} for site in range(problem.n_sites) if {site} != held]
        assert min(oracles.cost_of_sites(spec, held ^ move) for move in moves) >= result.cost * (1 - 1e-10)


@each_kind
def test_the_pyomo_model_has_the_same_optimum(objective, sized):
    for seed in range(12):
        spec = site_problem(seed, objective, sized)
        if (best := oracles.best_cost_with_sites(spec)) < np.inf:
            problem = polyopt.Problem(**spec)
            result = polyopt.solve(problem, model=for_the_mip_solver(problem))
            assert result.cost == pytest.approx(best, rel=2e-6, abs=0)


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
def test_without_a_table_in_memory(objective):
    with choosing(table_pairs=0):
        for seed in range(25):
            check_solve(site_problem(seed, objective, False))


@pytest.mark.parametrize("objective", SITE_OBJECTIVES[:3])
@pytest.mark.parametrize("sized", [False, True])
def test_the_bound_for_large_inputs_is_valid(objective, sized):
    for seed in range(25):
        spec = site_problem(seed, objective, sized)
        if (best := oracles.best_cost_with_sites(spec)) < np.inf and not np.isinf(spec["X"]).any():
            with choosing(table_pairs=0, tree_pairs=0):
                result = polyopt.solve(polyopt.Problem(**spec))
            assert result.lower_bound <= best * (1 + 1e-14)
            assert result.cost >= best * (1 - 1e-12)


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
def test_a_loose_gap_is_kept(objective):
    for seed in range(25):
        check_solve(site_problem(seed, objective, False), gap=0.1)


def test_integer_costs_close_exactly():
    table = np.random.default_rng(0).integers(0, 50, (40, 12)) + 10**6
    result = check_solve({"X": table, "k": 4, "objective": "kmedian", "metric": "precomputed"})
    assert result.lower_bound == result.cost


def test_k_center_on_samples_of_sites_and_with_fractional_covers():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 12 if seed % 2 else 10**6, (32, 2)) * 10.0 ** rng.integers(-6, 6)
        with choosing(
            sampled_sites=2, large_cluster=0, full_pairs=seed % 3 * 1000, without=["cover search"][: seed % 2]
        ):
            result = check_solve({"X": X, "k": 3, "objective": "kcenter"})
        assert polyopt.verify(polyopt.Problem(X, 3, "kcenter"), result).optimal
