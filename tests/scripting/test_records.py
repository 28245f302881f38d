"""Saved proofs of edited models open and verify, and no forged one passes."""

from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest

import polyopt
from tests.forger import Forger
from tests.instances import SITE_OBJECTIVES
from tests.saved_samples import FOLDER
from tests.scripting.edits import best_cost, edited_model, random_edit

PLACES = [[0, 1], [1, 7], [2, 3], [4, 0], [4, 5], [5, 9], [6, 2], [7, 7], [8, 4], [9, 0], [9, 9], [3, 8]]


def sample_model(name):
    problem = polyopt.Problem(PLACES, 3, "kcenter" if name == "steps" else "kmedian")
    model = polyopt.to_pyomo(problem, compact=True)
    model.rows, model.hub = pyo.ConstraintList(), pyo.Var(range(3), domain=pyo.NonNegativeIntegers)
    for a, b in np.argwhere(np.triu(problem.distances.block(np.arange(12)) < 7, 1)) if name == "cliques" else ():
        model.rows.add(model.open[a] + model.open[b] <= 1)
    for site in range(12) if name != "cliques" else ():
        model.rows.add(model.open[site] <= model.hub[site // 4])
    if name == "integers":
        model.rows.add(sum(model.distance[i] for i in range(6)) <= 5 * model.hub[0] + 3 * model.hub[1])
    model.cost.expr += 3.5 * model.hub[0] + 4.25 * model.hub[1] + 5.5 * model.hub[2]
    return problem, model


def assert_no_forgery_passes(problem, model, best, seed):
    """The donors are the honest records for the model, and for the model without its best set of sites."""
    honest, cut = polyopt.solve(problem, model=model), model.clone()
    signs = np.where(np.isin(np.arange(problem.n_sites), honest.center_indices), 1, -1).tolist()
    cut.other = pyo.Constraint(expr=sum(sign * cut.open[j] for j, sign in enumerate(signs)) <= signs.count(1) - 1)
    try:
        worse = polyopt.solve(problem, model=cut)
    except polyopt.InfeasibleError:
        return False
    if worse.lower_bound < best + 1e-3 * abs(best) or not best or worse.note or honest.certificate is None:
        return False
    donors = [honest.certificate, worse.certificate]
    claim, forger = replace(worse, model_hash=None, status="feasible"), Forger(problem, donors, seed)
    for record in [*donors, *(forger.forge() for _ in range(30))]:
        forged = replace(claim, lower_bound=best + 1e-4 * abs(best), certificate=record)
        assert not polyopt.verify(problem, forged, model=model), (seed, record)
    return True


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*-models/*.json")), ids=lambda path: path.stem)
def test_samples_verify_and_resist_forgery(path):
    problem, model = sample_model(path.stem)
    assert polyopt.verify(problem, result := polyopt.load(path), model=model).optimal
    assert assert_no_forgery_passes(problem, model, result.cost, 0) or path.stem == "steps"  # which has two optima


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
def test_forgeries_under_random_edits_fail(objective):
    forged = 0
    for seed in range(14):
        if np.isfinite(best := best_cost(edit := random_edit(seed, objective))):
            problem = polyopt.Problem(**edit.spec)
            forged += assert_no_forgery_passes(problem, edited_model(problem, edit, True), best, seed)
    assert forged >= 2
