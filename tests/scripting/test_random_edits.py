"""Random edits of full and compact models, against enumeration and against the expanded model on HiGHS."""

import numpy as np
import pyomo.environ as pyo
import pytest

import polyopt
from polyopt.engine.strategy import choosing
from tests.instances import SITE_OBJECTIVES
from tests.scripting.edits import best_cost, edited_model, random_edit


def check_edit(seed, objective):
    """Returns whether the outcome was replayed."""
    edit = random_edit(seed, objective)
    problem, expected = polyopt.Problem(**edit.spec), best_cost(edit)
    model = edited_model(problem, edit, compact=seed % 3 > 0 or objective == "kmeans")
    if expected == -np.inf:
        with pytest.raises(polyopt.UnboundedError, match="real"):
            polyopt.solve(problem, model=model)
        return True
    if expected == np.inf:
        with pytest.raises(polyopt.InfeasibleError, match=r"row\[") as error:
            polyopt.solve(problem, model=model)
        return objective == "kmeans" or bool(polyopt.verify(problem, error.value, model=model))
    with choosing(without=["MIP", "swaps", "assign and recentre"] * (seed % 4 == 0)):
        result = polyopt.solve(problem, model=model)
    dust = 1e-9 * max(
        np.abs(np.concatenate([edit.costs.open, edit.costs.assign.ravel(), edit.costs.integers, [edit.costs.real]]))
    )
    assert result.cost == pytest.approx(expected, rel=2e-6, abs=dust)
    assert result.lower_bound <= expected + 1e-9 * abs(expected) + 1e-3 * dust
    assert pyo.value(model.cost) == pytest.approx(result.cost, rel=1e-9, abs=dust)
    assert result.status == "optimal" or abs(expected) < 1e7 * dust
    assert "HiGHS" in result.note or polyopt.verify(problem, result, model=model) or result.certificate is None
    return "HiGHS" not in result.note


@pytest.mark.parametrize("objective", [*SITE_OBJECTIVES, "kmeans"])
def test_against_enumeration(objective):
    assert np.mean([check_edit(seed, objective) for seed in range(40)]) >= 0.85


@pytest.mark.parametrize("seed", range(6))
def test_coupled_variables_against_the_expanded_model(seed):
    rng, n = np.random.default_rng(seed), 16
    problem = polyopt.Problem(10 * rng.random((n, 2)), 3, "kmedian", weights=rng.integers(1, 9, n))
    model, regions, halves = polyopt.to_pyomo(problem, compact=True), rng.integers(4, size=n), np.split(np.arange(n), 2)
    model.hub, model.vans = pyo.Var(range(4), domain=pyo.Binary), pyo.Var(range(n), domain=pyo.NonNegativeIntegers)
    model.over, model.under, model.worst = (pyo.Var(domain=pyo.NonNegativeReals) for _ in range(3))
    rows = model.rows = pyo.ConstraintList()
    for site in range(n):
        rows.add(model.open[site] <= model.hub[regions[site]])
        if seed % 3 == 0:
            rows.add(model.load[site] <= 20 * model.vans[site])
    rows.add(sum(model.hub.values()) <= 2)
    first, second = (sum(model.distance[i] for i in half) for half in halves)
    rows.add(first - second == model.over - model.under)
    for i in rng.choice(n, 3):
        rows.add(model.distance[i] <= model.worst)
    rows.add(model.distance[0] <= 4)
    model.cost.expr += 2 * (model.over + model.under) + 5 * model.worst + 7 * sum(model.vans.values())
    model.cost.expr += sum(rng.uniform(-5, 20) * hub for hub in model.hub.values())
    plain = pyo.TransformationFactory("polyopt.expand").create_using(model)
    pyo.SolverFactory("highs").solve(plain, options={"mip_rel_gap": 0})
    for each in (model, plain.clone()):
        result = polyopt.solve(problem, model=each)
        assert result.cost == pytest.approx(pyo.value(plain.cost), rel=2e-6)
        assert polyopt.verify(problem, result, model=each).optimal
