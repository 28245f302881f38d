"""A rule that polyopt does not know, through every public call."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.api.solve import plan_for
from polyopt.core import evaluation
from polyopt.core.objectives import OBJECTIVES, OverSites
from polyopt.core.rules import Rule
from polyopt.core.shapes import Pairs, Resource, Rows
from polyopt.core.territories import BY_KEYWORDS
from polyopt.engine.conflicts import conflicting_rules
from polyopt.errors import InfeasibleError, InputError
from tests.scripting.edits import for_the_mip_solver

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
    assert polyopt.solve(problem, model=for_the_mip_solver(problem)).cost == pytest.approx(least_cost(problem))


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


class Given(Rule):
    def __init__(self, shapes):
        self.shapes = shapes

    def compile(self, problem):
        return self.shapes


NONE, ONES, ROW = np.zeros(6), np.ones(6), np.ones((1, 6))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "must return a list"),
        (Resource("r", ONES, NONE, ONES), "must return a list"),
        ([ONES], "may list only"),
        ([Resource(None, ONES, NONE, ONES)], "must be a name"),
        ([Resource("r", ONES[1:], NONE, ONES)], "Given's Resource 'r', amounts .* per point, 6"),
        ([Resource("r", ONES, NONE[:2], ONES)], "least .* per candidate, 6"),
        ([Resource("r", ONES, NONE, 3)], "most has the shape"),
        ([Resource("r", -ONES, NONE, ONES)], "amounts.0. is -1"),
        ([Resource("r", ONES * np.nan, NONE, ONES)], "amounts.0. is nan"),
        ([Resource("r", ONES, ONES * -np.inf, ONES)], "least.0. is -inf"),
        ([Resource("r", list("abcdef"), NONE, ONES)], "array of numbers"),
        ([Resource("r", ONES, NONE, ONES, wording="{category}")], "cannot be filled in"),
        ([Pairs("p", [(0, 6)], True)], "numbered from 0 to 5"),
        ([Rows("r", [0], [1, 1], open=ROW)], "upper has the shape"),
        ([Rows("r", [0], [np.nan], open=ROW)], "upper.0. is nan"),
        ([Rows("r", [0], [1])], "no matrix"),
        ([Rows("r", [0], [1], open=ONES)], "needs .1, 6."),
        ([Rows("r", [0], [1], assign=ROW)], "needs .1, 36."),
        ([Rows("r", [0], [1], open=ROW * np.nan)], "NaN or inf"),
        ([Rows("r", [0], [1], open=ROW, keys="ab")], "keys has 2"),
        ([Rows("r", [0], [1], variables=ROW)], "cannot declare variables"),
    ],
)
def test_a_malformed_shape_is_refused(shapes, message):
    with pytest.raises(InputError, match=message):
        polyopt.Problem(X, 2, "kmedian", rules=[Given(shapes)])


def test_what_cannot_hold_is_named():
    with pytest.raises(InfeasibleError, match=r"Given's Rows 'r', lower.0. is 2, above"):
        polyopt.Problem(X, 2, "kmedian", rules=[Given([Rows("r", [2], [1], open=ROW)])])
    with pytest.raises(InfeasibleError, match="total amount of red"):
        polyopt.Problem(X, 2, "kmedian", rules=[Given([Resource("red", ONES, NONE, ONES)])])


def test_lists_and_masks_stand_for_arrays():
    loose, exact = Resource("r", HOURS > 2, [0] * 6, [2] * 6), Resource("r", (HOURS > 2) * 1.0, NONE, 2 * ONES)
    first, second = (polyopt.Problem(X, 2, "kmedian", rules=[Given([each])]) for each in (loose, exact))
    assert first.fingerprint == second.fingerprint
    assert polyopt.solve(first).cost == pytest.approx(least_cost(second))


def test_an_unlisted_keyword_is_fingerprinted_and_refused(monkeypatch):
    @dataclass(frozen=True)
    class Banned(Rule):
        banned: int

        def compile(self, problem):
            return NotInUnit(self.banned, [0]).compile(problem)

    seen = {polyopt.Problem(X, 2).fingerprint}
    for module in ("polyopt.core.objectives", "polyopt.problem"):
        monkeypatch.setattr(f"{module}.BY_KEYWORDS", (*BY_KEYWORDS, Banned))
    for count, value in enumerate([None, 0, 1], 1):
        monkeypatch.setattr(polyopt.Problem, "banned", value, raising=False)
        seen.add(polyopt.Problem(X, 2).fingerprint)
        assert len(seen) == count
    with pytest.raises(InputError, match="banned has no meaning"):
        polyopt.Problem(X, 2, "single-linkage")


@pytest.fixture
def fee():
    class Fee(OverSites):
        name, wording = "fee", "the sum of distances, and 1 per point"

        def service(self, distances, sites, clients):
            return 1 + distances.block(sites, clients)

    yield "fee"
    del OBJECTIVES["fee"]


def test_a_cost_at_distance_0_goes_with_rules_but_not_with_outliers(fee):
    problem = polyopt.Problem(X, 2, fee, rules=[Hours()])
    result = polyopt.solve(problem)
    assert result.cost == pytest.approx(least_cost(problem)) and polyopt.verify(problem, result).optimal
    for way in ({"outliers": 1}, {"rules": [Given([Rows("r", [0], [1], left_out=ROW)])]}):
        with pytest.raises(InputError, match="must be 0 at distance 0"):
            polyopt.Problem(X, 2, fee, **way)
