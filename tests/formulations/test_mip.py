"""Big Ms, extreme scales and near ties in the MIP solver, against enumeration."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import sparse

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.formulations.highs import Program, Solver
from polyopt.formulations.mip import solve_mip
from tests import oracles
from tests.scripting.edits import for_the_mip_solver

SEEDS = range(12)
SPEC = {"X": np.random.default_rng(0).random((7, 2)), "k": 2, "objective": "kmedian"}
PAIRS = list(itertools.combinations(range(7), 2))


@pytest.fixture(params=[polyopt.to_pyomo, for_the_mip_solver])
def fresh_model(request):
    """Each test runs on polyopt's own methods, as far as they take the edits, and on the MIP solver."""
    return lambda spec=SPEC: (problem := polyopt.Problem(**spec), request.param(problem))


def assert_optimal_at(result, expected):
    assert result.status == "optimal"
    assert result.cost == pytest.approx(expected, rel=1e-6, abs=0)
    assert result.lower_bound <= expected + 1e-12 * abs(expected)


@pytest.mark.parametrize("objective", ["kcenter", "kmedian", "discrete-kmeans"])
@pytest.mark.parametrize("seed", SEEDS)
def test_big_ms_in_a_distance_matrix(fresh_model, seed, objective):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((6, 6)) < rng.uniform(0.2, 0.6), 10.0 ** rng.integers(9, 21), rng.integers(1, 10, (6, 6)))
    spec = {"X": X * (1 - np.eye(6)), "k": 2, "objective": objective, "metric": "precomputed"}
    problem, model = fresh_model(spec)
    result = polyopt.solve(problem, model=model)
    assert_optimal_at(result, oracles.best_cost_with_sites(spec))
    assert result.cost == oracles.ruled_costs(spec, [result.labels], result.center_indices)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_hold_in_any_unit(fresh_model, seed):
    rng, (problem, model) = np.random.default_rng(seed), fresh_model()
    prices, unit = rng.integers(1, 5, 7) * 10 ** rng.integers(0, 13) + rng.integers(0, 3, 7), rng.integers(-80, 80)
    budget = max(prices[list(polyopt.solve(problem).center_indices)].sum() - 1, np.sort(prices)[:2].sum())
    spent = sum(float(price * 2.0**unit) * model.open[site] for site, price in enumerate(prices))
    model.budget = pyo.Constraint(expr=spent <= float(budget * 2.0**unit))
    expected = min(oracles.cost_of_sites(SPEC, pair) for pair in PAIRS if prices[list(pair)].sum() <= budget)
    assert_optimal_at(polyopt.solve(problem, model=model), expected)


@pytest.mark.parametrize("form", ["at_least", "equation", "complement", "free_flow"])
@pytest.mark.parametrize("seed", SEEDS[:5])
def test_a_big_m_lets_nothing_through(fresh_model, seed, form):
    rng, (problem, model) = np.random.default_rng(seed), fresh_model()
    M, need, fees, rates = 10.0 ** rng.integers(7, 21), rng.uniform(0.5, 3), rng.random(7), rng.random(7)
    model.y = pyo.Var(range(7), domain=pyo.NonNegativeReals)
    model.spill = pyo.Var(bounds=(0, None if form == "free_flow" else 0))
    total = sum(model.y.values()) - model.spill
    model.need = pyo.Constraint(expr=total >= need if form == "at_least" else total == need)
    model.z = pyo.Var(range(7), domain=pyo.Binary)
    permits = [1 - z if form == "complement" else z for z in model.z.values()]
    model.permit = pyo.Constraint(range(7), rule=lambda m, j: m.y[j] <= M * permits[j])
    model.at_site = pyo.Constraint(range(7), rule=lambda m, j: permits[j] <= m.open[j])
    rates = rates * (form != "free_flow")
    model.cost.expr += sum(fees[j] * permits[j] + rates[j] * model.y[j] for j in range(7))
    expected = min(oracles.cost_of_sites(SPEC, pair) + (fees + need * rates)[list(pair)].min() for pair in PAIRS)
    assert_optimal_at(polyopt.solve(problem, model=model), expected)
    assert all(model.y[j].value == 0 for j in range(7) if pyo.value(permits[j]) == 0)
    assert pyo.value(total) >= need * (1 - 1e-8)


@pytest.mark.parametrize("objective", ["kmedian", "kcenter"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_allowance_on_loads_is_that_of_audit(fresh_model, seed, objective):
    rng = np.random.default_rng(seed)
    demand = rng.permutation([3, 4, 3, 4, 3, 3]) * 1e8 + rng.integers(0, 3, 6)
    X = np.where(rng.random((6, 6)) < 0.2, 1e20 if objective == "kcenter" else 30, rng.integers(1, 20, (6, 6)))
    spec = {"X": X * (1 - np.eye(6)), "k": 2, "objective": objective, "metric": "precomputed", "demand": demand}
    spec["load_max"] = np.ceil(demand.sum() / 2) + 0.5 * rng.integers(-1, 2) + 0.25
    problem, model = fresh_model(spec)
    if (expected := oracles.best_ruled_cost(spec)) == np.inf:
        with pytest.raises(polyopt.InfeasibleError):
            polyopt.solve(problem, model=model)
    else:
        assert_optimal_at(polyopt.solve(problem, model=model), expected)
        assert_optimal_at(polyopt.solve(problem), expected)


def test_infeasible_loads_are_explained_beside_a_big_m():
    X = np.where(np.random.default_rng(0).random((5, 5)) < 0.7, 1e20, 3.0) * (1 - np.eye(5))
    with pytest.raises(polyopt.InfeasibleError, match="load_max"):
        polyopt.solve(polyopt.Problem(X, 2, "kcenter", metric="precomputed", demand=[5] * 5, load_max=12.5))


@pytest.mark.parametrize("domain", [lambda: pyo.RangeSet(0, 10, 5), lambda: pyo.Set(initialize=[0, 3, 7])])
def test_a_stepped_or_listed_domain_is_refused_by_name(fresh_model, domain):
    problem, model = fresh_model()
    model.allowed = domain()
    model.trucks = pyo.Var(domain=model.allowed)
    model.some = pyo.Constraint(expr=model.trucks >= 1)
    with pytest.raises(polyopt.InputError, match="trucks"):
        polyopt.solve(problem, model=model)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("M", [1e5, 1e10, 1e20])
def test_a_small_constant_survives_beside_a_big_m(fresh_model, M, fixed):
    (problem, model), tolls = fresh_model(), np.random.default_rng(1).random(7)
    model.y = pyo.Var(domain=pyo.NonNegativeReals)
    model.toll = pyo.Constraint(range(7), rule=lambda m, j: m.y >= tolls[j] - M * (1 - m.open[j]))
    model.cost.expr += model.y + M * (1 - model.open[1])
    if fixed:
        model.open[1].fix(1)
    expected = min(oracles.cost_of_sites(SPEC, pair) + tolls[list(pair)].max() for pair in PAIRS if 1 in pair)
    assert_optimal_at(polyopt.solve(problem, model=model), expected)


def test_a_model_with_every_variable_fixed(fresh_model):
    problem, model = fresh_model()
    polyopt.solve(problem, model=model)
    model.open.fix()
    model.assign.fix()
    assert_optimal_at(polyopt.solve(problem, model=model), oracles.best_cost_with_sites(SPEC))
    model.open.fix(0)
    with pytest.raises(polyopt.InfeasibleError):
        polyopt.solve(problem, model=model)


@pytest.mark.parametrize(("least", "outcome", "cost"), [(0.0, "optimal", 3.0), (1.0, "infeasible", np.inf)])
def test_a_program_without_columns(least, outcome, cost):
    none = np.empty(0)
    program = Program(none, none, none, none > 0, sparse.csr_array((1, 0)), np.array([least]), np.array([2.0]), 3.0)
    for solution in (Solver(program, Clock(), 1.0).solve(), solve_mip(program, Clock(), 0.0)):
        assert (solution.outcome, solution.cost) == (outcome, cost)


def test_the_bound_has_a_margin_for_rounding_up():
    cost, ones = np.array([3.0, 4.0, 5.0]), np.ones(3)
    solution = solve_mip(
        Program(cost, 0 * ones, ones, ones > 0, sparse.csr_array(1 - np.eye(3)), ones, 2 * ones), Clock(), 0.0
    )
    assert solution.cost == 7 and 7 - 7e-9 < solution.bound < 7 - 1e-10


def test_compiling_stops_at_the_time_limit(fresh_model):
    problem, model = fresh_model()
    model.curved = pyo.Constraint(expr=model.open[0] * model.open[1] == 0)  # refused if compiling gets this far
    with pytest.raises(polyopt.NoSolutionError):
        polyopt.solve(problem, model=model, time_limit=1e-9)


def coupled_model(fresh_model, coupling):
    """Two free variables that no scaling separates. They add 2 / (1 + coupling) to the cost."""
    problem, model = fresh_model()
    model.a, model.b = pyo.Var(), pyo.Var()
    model.coupled = pyo.ConstraintList()
    model.coupled.add(model.a + coupling * model.b == 1)
    model.coupled.add(coupling * model.a + model.b == 1)
    model.cost.expr += model.a + model.b
    return problem, model


def test_a_row_that_cannot_be_settled_is_named_and_nothing_is_called_optimal(fresh_model):
    problem, model = coupled_model(fresh_model, 1e-10)
    result = polyopt.solve(problem, model=model, gap=0)
    assert (result.status, result.stopped_by) == ("feasible", "stalled") and "row coupled[" in result.note
    assert result.lower_bound < oracles.best_cost_with_sites(SPEC) + 2 / (1 + 1e-10) == pytest.approx(result.cost)
    problem, model = coupled_model(fresh_model, 1e-15)
    with pytest.raises(polyopt.SolverError, match=r"row coupled\["):
        polyopt.solve(problem, model=model)
