"""The compact model, and what a user does with any model."""

import itertools
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest

import polyopt
from polyopt import proofs
from tests import oracles

SPEC = {"X": np.random.default_rng(0).random((12, 2)), "k": 3, "objective": "kmedian"}
PROBLEM, RENT = polyopt.Problem(**SPEC), np.random.default_rng(1).random(12)
COSTS = {sites: oracles.cost_of_sites(SPEC, sites) for sites in itertools.combinations(range(12), 3)}


def least_within(budget):
    return min(cost for sites, cost in COSTS.items() if RENT[list(sites)].sum() <= budget)


def with_budget(compact=True, budget=0.7):
    model = polyopt.to_pyomo(PROBLEM, compact=compact)
    model.most = pyo.Param(initialize=budget, mutable=True)
    model.budget = pyo.Constraint(expr=sum(RENT[j] * model.open[j] for j in range(12)) <= model.most)
    return model


def test_its_size_does_not_depend_on_the_points():
    rng = np.random.default_rng(0)
    model = polyopt.to_pyomo(
        polyopt.Problem(rng.random((200_000, 2)), 3, "kmedian", candidates=rng.random((9, 2))), True
    )
    model.some = pyo.Constraint(expr=model.load[2] + model.distance[77] + model.assign[5, 1] <= 9)
    model.pprint()
    assert model.nvariables() == model.clone().nvariables() == 9 + 1 + 3 and len(model.assign) == 1


def test_slices_and_loops_cover_the_members_that_were_never_used():
    model = polyopt.to_pyomo(PROBLEM, compact=True)
    assert len(list(model.assign[:, 3])) == len(list(model.distance.values())) == 12 and len(list(model.assign)) == 144


def test_variables_used_after_a_solve_have_its_values():
    result = polyopt.solve(PROBLEM, model=(model := with_budget()))
    sites = result.center_indices
    assert [sum(model.assign[i, j].value * j for j in range(12)) for i in range(12)] == sites[result.labels].tolist()
    assert sum(model.distance[i].value for i in range(12)) == pytest.approx(result.cost)
    assert [model.load[j].value for j in sites] == result.sizes.tolist()


@pytest.mark.parametrize("compact", [False, True])
def test_parameters_and_fixed_variables_may_change_between_solves(compact):
    model = with_budget(compact)
    for budget in (0.7, 0.5, 2.0):
        model.most = budget
        assert polyopt.solve(PROBLEM, model=model).cost == pytest.approx(least_within(budget))
    model.open[4].fix(1)
    model.assign[0, 7].fix(1)
    model.most = 3
    result = polyopt.solve(PROBLEM, model=model)
    assert result.center_indices[result.labels[0]] == 7 and 4 in result.center_indices
    assert polyopt.verify(PROBLEM, result, model=model).optimal


def test_a_second_solve_starts_from_the_first():
    first = polyopt.solve(PROBLEM, model=(model := with_budget()))
    model.most = 0.71
    assert polyopt.solve(PROBLEM, model=model).history[0][1] <= first.cost * (1 + 1e-9)


def test_a_proof_fits_no_other_model(tmp_path):
    polyopt.save(PROBLEM, polyopt.solve(PROBLEM, model=(model := with_budget())), tmp_path / "r.json")
    result = polyopt.load(tmp_path / "r.json")
    assert polyopt.verify(PROBLEM, result, model=pickle.loads(pickle.dumps(model))).optimal
    assert "model" in polyopt.verify(PROBLEM, result).reason
    assert "other edits" in polyopt.verify(PROBLEM, result, model=with_budget(budget=2.0)).reason
    unmarked = replace(result, model_hash=None)
    assert not polyopt.verify(PROBLEM, unmarked) and not polyopt.verify(
        PROBLEM, unmarked, model=with_budget(budget=2.0)
    )


def test_a_forged_cut_is_refused():
    model = polyopt.to_pyomo(PROBLEM, compact=True)
    model.apart = pyo.Constraint(expr=model.open[0] + model.open[1] <= 1)
    result = polyopt.solve(PROBLEM, model=model)
    for cut, passes in [([0, 1], True), ([0, 2], False), ([0, 0], False)]:
        record = replace(result.certificate, cuts=(proofs.CliqueCut(np.array(cut)),))
        assert bool(polyopt.verify(PROBLEM, replace(result, certificate=record), model=model)) == passes
    record = replace(result.certificate, cuts=(proofs.ImplicationCut(0, 0, True),))
    assert not polyopt.verify(PROBLEM, replace(result, certificate=record), model=model)


@pytest.mark.parametrize("compact", [False, True])
def test_a_conflict_names_only_its_constraints(compact):
    model = with_budget(compact, 3.0)
    model.apart = pyo.Constraint(range(1, 6), rule=lambda m, j: m.open[0] + m.open[j] <= 1)
    model.needed = pyo.Constraint(expr=model.open[3] >= 1)
    model.open[0].fix(1)
    with pytest.raises(polyopt.InfeasibleError, match=r": apart\[3\], needed, open\[0\] fixed at 1\."):
        polyopt.solve(PROBLEM, model=model)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda m: m.serves_itself.deactivate(), "serves_itself"),
        (lambda m: m.open_count.set_value(sum(m.open.values()) == 2), "open_count"),
        (lambda m: setattr(m.assign[2, 3], "domain", pyo.UnitInterval), "assign[2,3]"),
    ],
)
def test_the_note_names_the_edit_that_needs_the_mip_solver(change, named):
    change(model := with_budget(compact=False))
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    result = polyopt.solve(PROBLEM, model=model)
    assert named in result.note and "HiGHS" in polyopt.verify(PROBLEM, result, model=model).reason
    assert model.dual[model.budget] <= 0


def test_a_compact_model_falls_back_too_and_stays_compact():
    model = polyopt.to_pyomo(problem := polyopt.Problem(SPEC["X"][:6], 2), compact=True)
    model.extra = pyo.Var(domain=pyo.NonNegativeReals)
    model.first = pyo.Constraint(expr=model.load[0] >= 7 - model.extra)
    model.cost.expr += 100 * model.extra
    result = polyopt.solve(problem, model=model)
    assert "extra" in result.note and model.extra.value == pytest.approx(2) and result.sizes.tolist() == [5, 1]
    assert pyo.value(model.cost) == pytest.approx(result.cost) and not hasattr(model, "share")


def test_the_duals_bound_the_cost_under_another_budget():
    model = with_budget()
    model.loose, model.dual = pyo.Constraint(expr=model.open[0] <= 5), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    polyopt.solve(PROBLEM, model=model)
    relaxed = pyo.TransformationFactory("polyopt.expand").create_using(model)
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(relaxed)
    pyo.SolverFactory("highs").solve(relaxed)
    for budget in (0.5, 0.6, 0.8, 1.0, 2.0):
        assert least_within(budget) >= 0.999 * pyo.value(relaxed.cost) + model.dual[model.budget] * (budget - 0.7)
    assert model.dual[model.budget] < 0 and model.dual[model.loose] == 0


def test_the_solver_factory(capsys):
    model, solver = with_budget(), pyo.SolverFactory("polyopt")
    results = solver.solve(model, tee=True, timelimit=30, load_solutions=False)
    assert pyo.check_optimal_termination(results) and "priced root" in capsys.readouterr().out
    assert results.problem.upper_bound == pytest.approx(least_within(0.7)) and model.open[0].value is None
    model.solutions.load_from(results)
    assert pyo.value(model.cost) == pytest.approx(least_within(0.7))
    model.most = 0
    assert solver.solve(model).solver.termination_condition == pyo.TerminationCondition.infeasible
    model.most, solver.options["time_limit"] = 1, 1e-9
    assert solver.solve(model).solver.termination_condition == pyo.TerminationCondition.maxTimeLimit
    with pytest.raises(polyopt.InputError, match="threads"):
        solver.solve(model, options={"threads": 2})


@pytest.mark.parametrize("order", ["polyopt, pyomo.environ", "pyomo.environ, polyopt"])
def test_the_solver_is_there_in_either_order_of_imports(order):
    subprocess.run([sys.executable, "-c", f"import {order}; pyomo.environ.SolverFactory('polyopt').result"], check=True)


@pytest.mark.parametrize("solve", ["highs", "appsi_highs", "x.lp", "x.nl"])
def test_other_solvers_refuse_it_until_it_is_expanded(solve, tmp_path):
    def run():
        return model.write(str(tmp_path / solve)) if "." in solve else pyo.SolverFactory(solve).solve(model)

    model = with_budget()
    with pytest.raises(polyopt.InputError, match="polyopt.expand"):
        run()
    pyo.TransformationFactory("polyopt.expand").apply_to(model)
    model.later = pyo.Constraint(expr=model.load[0] + model.distance[1] <= 99)
    run()
    assert "." in solve or pyo.value(model.cost) == pytest.approx(least_within(0.7))


def test_what_is_not_linear_or_not_this_problem_is_refused_by_name():
    with pytest.raises(polyopt.InputError, match="another problem"):
        polyopt.solve(PROBLEM.with_k(2), model=with_budget())
    model = with_budget()
    model.curved = pyo.Constraint(expr=model.distance[0] ** 2 <= 1)
    with pytest.raises(polyopt.InputError, match="curved"):
        polyopt.solve(PROBLEM, model=model)
    with pytest.raises(polyopt.InputError, match="a row per point"):
        polyopt.assign_sum(model, np.ones((3, 12)))


def test_k_means_follows_rows_on_many_points():
    rng = np.random.default_rng(0)
    problem = polyopt.Problem(rng.normal(size=(600, 2)), 4)
    is_senior = problem.X[:, 0] > 1
    model = polyopt.to_pyomo(problem, compact=True)
    model.seniors = pyo.Constraint(
        range(4), rule=lambda m, c: sum(m.assign[i, c] for i in np.flatnonzero(is_senior)) >= 15
    )
    model.first = pyo.Constraint(expr=model.assign[0, 2] + model.assign[1, 2] == 2)
    result = polyopt.solve(problem, 2, model=model)
    assert np.bincount(result.labels[is_senior]).min() >= 15 and result.labels[:2].tolist() == [2, 2]
    assert result.lower_bound > 0 and polyopt.verify(problem, result, model=model)
