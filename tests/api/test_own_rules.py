"""A rule that polyopt does not know, through every public call."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.api.solve import plan_for
from polyopt.core import evaluation
from polyopt.core.rules import Rule
from polyopt.core.shapes import Resource, Rows
from polyopt.engine.conflicts import conflicting_rules

X = np.array([[0.0], [1], [2.5], [10], [11], [13]])
HOURS = np.array([3.0, 3, 3, 1, 1, 1])


class Hours(Rule):
    """Two resources of one name. Each cluster has at most 2 hours above the mean."""

    def compile(self, problem):
        none, most = np.zeros(problem.units[0]), np.full(problem.units[0], HOURS.sum() / (problem.k or 1) + 2)
        return [Resource("hours", HOURS, none, most), Resource("hours", HOURS[::-1].copy(), none, most + 1)]


class NotInUnit(Rule):
    """The point is in none of these units."""

    def __init__(self, point, units):
        self.point, self.units = point, units

    def compile(self, problem):
        assign = np.zeros((1, problem.units[0], problem.n_points))
        assign[0, self.units, self.point] = 1
        return [Rows("banned", np.array([-np.inf]), np.zeros(1), assign=assign.reshape(1, -1))]


def least_cost(problem):
    choices = map(np.array, itertools.combinations(range(6), 2)) if problem.criterion.has_sites else [None]
    return min(
        problem.criterion.cost(problem, labels, sites)
        for sites in choices
        for labels in map(np.array, itertools.product(range(2), repeat=6))
        if np.ptp(labels) and not evaluation.violations(problem, labels, sites)
    )


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter"])
def test_the_pyomo_model_has_the_rules(objective):
    problem = polyopt.Problem(X, 2, objective, size_min=2, rules=[Hours(), NotInUnit(0, [1])])
    model = polyopt.to_pyomo(problem)
    assert all(hasattr(model, name) for name in ("size_min", "hours_max", "hours_2_max", "banned"))
    assert polyopt.solve(problem, model=model).cost == pytest.approx(least_cost(problem))


def test_a_conflict_names_the_rule():
    problem = polyopt.Problem(X, 2, "kmedian", apart=[(0, 5)], rules=[Hours(), NotInUnit(0, range(6))])
    assert conflicting_rules(problem, plan_for(problem, None, 0, 0).formulation(), Clock()) == ["banned"]


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_audit_reports_the_rule(objective):
    problem = polyopt.Problem(X, 2, objective, rules=[Hours()])
    found = polyopt.audit(problem, [0, 0, 0, 1, 1, 1], geometry=False)
    assert "hours" in found.violations[0] and found.best.cost == pytest.approx(least_cost(problem))


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_a_choice_of_k_is_saved_and_verified(objective, tmp_path):
    problem = polyopt.Problem(X, objective=objective, rules=[Hours()])
    assert not problem.cost_falls_with_k
    polyopt.save(problem, polyopt.choose_k(problem, 3), tmp_path / "choice.json")
    choice = polyopt.load(tmp_path / "choice.json")
    assert choice.results[2].data_hash == polyopt.Problem(X, 2, objective, rules=[Hours()]).fingerprint
    assert choice.results[2].cost == pytest.approx(least_cost(problem.with_k(2)))
    assert polyopt.verify(problem, choice)
