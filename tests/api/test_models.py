"""The road to HiGHS, and models that users edit."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import sparse

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.formulations.highs import Program, Solver
from tests import oracles
from tests.scripting.edits import for_the_mip_solver

SPEC = {"X": np.random.default_rng(0).random((12, 2)), "k": 3, "objective": "kmedian"}


def one_variable(cost=-1.0, entry=1.0, upper=1.0):
    arrays = [np.array([value]) for value in (cost, 0.0, 10.0, False, -np.inf, upper)]
    return Program(*arrays[:4], sparse.csr_array([[entry]]), *arrays[4:])


@pytest.mark.parametrize(
    "fault", [{"entry": 1e16, "upper": 1e16}, {"entry": 1e-13}, {"entry": np.nan}, {"cost": np.nan}, {"upper": 1e25}]
)
def test_what_highs_would_silently_change_is_refused(fault):
    with pytest.raises(polyopt.SolverError):
        Solver(one_variable(**fault), Clock(), 1.0)


def test_a_misspelt_option_is_refused():
    with pytest.raises(polyopt.SolverError, match="time_limt"):
        Solver(one_variable(), Clock(), 1.0, time_limt=1.0)


def test_cost_and_duals_come_back_in_the_callers_units():
    solution = Solver(one_variable(cost=-1e-9, entry=2.0), Clock(), 1e-9).solve()
    assert (solution.cost, solution.row_duals[0]) == pytest.approx((-0.5e-9, -0.5e-9), abs=0)


@pytest.mark.parametrize("distort", [lambda c: c + 1000, lambda c: c * 1e-7, lambda c: np.where(c == c.max(), 1e8, c)])
def test_costs_that_fool_plain_highs(distort):
    for seed in range(3):
        spec = {**SPEC, "X": distort(np.random.default_rng(seed).random((20, 14))), "metric": "precomputed"}
        problem = polyopt.Problem(**spec)
        result = polyopt.solve(problem, model=for_the_mip_solver(problem), gap=0)
        assert result.cost == pytest.approx(oracles.best_cost_with_sites(spec), rel=1e-9, abs=0)


def test_an_added_constraint_holds_with_either_solver_interface():
    problem = polyopt.Problem(**SPEC)
    first, second, _ = polyopt.solve(problem).center_indices
    model = polyopt.to_pyomo(problem)
    model.not_both = pyo.Constraint(expr=model.open[first] + model.open[second] <= 1)
    allowed = [sites for sites in itertools.combinations(range(12), 3) if not {first, second} <= set(sites)]
    expected = min(oracles.cost_of_sites(SPEC, sites) for sites in allowed)
    result = polyopt.solve(problem, model=model)
    assert result.cost == pytest.approx(expected) and tuple(result.center_indices) in allowed
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(expected)


def test_impossible_and_nonlinear_edits_are_explained():
    problem = polyopt.Problem(**SPEC)
    model = polyopt.to_pyomo(problem)
    model.too_many = pyo.Constraint(expr=sum(model.open[site] for site in range(5)) >= 4)
    with pytest.raises(polyopt.InfeasibleError):
        polyopt.solve(problem, model=model)
    model.curved = pyo.Constraint(expr=model.open[0] * model.open[1] == 0)
    with pytest.raises(polyopt.InputError, match="curved"):
        polyopt.solve(problem, model=model)
