"""Loads, pairs, outliers, fixed sites, radii and the sphere: random combinations against enumeration."""

import contextlib
import dataclasses
import itertools

import numpy as np
import pyomo.environ as pyo
import pytest

import polyopt
from polyopt import InfeasibleError, Problem
from polyopt.engine import strategy
from tests import oracles
from tests.instances import SITE_OBJECTIVES, ruled_problem

each_objective = pytest.mark.parametrize("objective", ["kmeans", *SITE_OBJECTIVES])


def checked_cost(spec, result):
    sites = None if result.center_indices is None else result.center_indices.tolist()
    return oracles.ruled_costs(spec, [result.labels], sites)[0]


@each_objective
@pytest.mark.parametrize("heuristics", [True, False])
def test_random_combinations_match_enumeration(objective, heuristics):
    with strategy.choosing(without=[] if heuristics else ["assign and recentre", "parts", "constrained search"]):
        check_random_combinations(objective, heuristics)


def check_random_combinations(objective, heuristics):
    for seed in range(100 * heuristics, 100 * heuristics + 30):
        spec = ruled_problem(seed, objective)
        if (best := oracles.best_ruled_cost(spec)) == np.inf:
            with pytest.raises(InfeasibleError):
                polyopt.solve(Problem(**spec))
            continue
        problem = Problem(**spec)
        with strategy.choosing(without=[] if heuristics else ["constrained search"]):
            result = polyopt.solve(problem)
        assert result.status == "optimal" and result.lower_bound <= best * (1 + 1e-9), seed
        assert checked_cost(spec, result) == pytest.approx(result.cost, rel=1e-9, abs=0), seed
        assert result.cost == pytest.approx(best, rel=2e-6, abs=0), seed
        quick = polyopt.local_search(problem)
        assert checked_cost(spec, quick) == pytest.approx(quick.cost, rel=1e-9, abs=0), seed
        if heuristics and len(set(result.labels) - {-1}) == len(result.sizes):
            found = polyopt.audit(problem, result.labels, geometry=False)
            assert not found.violations and found.cost == pytest.approx(best, rel=2e-6, abs=0), seed


@each_objective
def test_the_pyomo_model_carries_every_rule(objective, tmp_path):
    for seed in range(10):
        spec = {name: value for name, value in ruled_problem(seed, objective).items() if name != "weights"}
        if (best := oracles.best_ruled_cost(spec)) < np.inf:
            model = polyopt.to_pyomo(problem := Problem(**spec))
            assert checked_cost(spec, polyopt.solve(problem, model=model)) == pytest.approx(best, rel=2e-6, abs=0), seed
            for name in ("model.lp", "model.mps"):
                model.write(str(tmp_path / name))
            if 0.01 < best < 1e4:
                pyo.SolverFactory("highs").solve(model)
                assert pyo.value(model.cost) == pytest.approx(best, rel=1e-3)


def test_fuzzy_keeps_fixed_sites():
    X = np.random.default_rng(0).random((12, 2))
    squares = np.square(X[:, None] - X).sum(axis=2) + 1e-300
    best = min(
        (1 / (1 / squares[:, [5, *rest]]).sum(axis=1)).sum() for rest in itertools.combinations({*range(12)} - {5}, 2)
    )
    problem = Problem(X, 3, "fuzzy-kmeans", fixed=[5])
    assert polyopt.solve(problem).cost == pytest.approx(best) and 5 in polyopt.local_search(problem).center_indices


LINE = np.arange(6.0)[:, None]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"demand": [2] * 6, "load_max": 5}, "demand to serve is 12, but 2 clusters within load_max hold 10"),
        ({"candidates": [[0], [1]], "max_distance": 3}, "row 5.*smallest radius.* 4.0"),
        ({"max_distance": 0.5}, "smallest radius that works is 1.0"),
        ({"together": [(0, 1), (1, 2)], "apart": [(0, 2)]}, "0 with 1 with 2"),
        (
            {"apart": [(0, 1), (3, 4), (1, 2), (0, 2)], "size_max": 5},
            r"once: apart \(0, 1\), apart \(0, 2\), apart \(1, 2\), k = 2\.",
        ),
        ({"demand": [3, 3, 3, 0, 0, 0], "load_max": 5}, "once: load_max, k = 2"),
        ({"fixed": [0, 1, 2]}, "3 sites are fixed"),
    ],
)
def test_infeasible_problems_say_why(rules, words):
    with pytest.raises(InfeasibleError, match=words):
        polyopt.solve(Problem(LINE, 2, "kmedian", **rules))


def test_running_out_of_time_is_not_infeasibility():
    with pytest.raises(polyopt.NoSolutionError):
        polyopt.solve(Problem(LINE, 2, "kmedian", demand=[3, 3, 3, 0, 0, 0], load_max=5), time_limit=0)


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter", "single-linkage"])
def test_the_date_line_and_the_poles(objective):
    places = [[0, 179.5], [0, -179.5], [89.9, 0], [89.9, 180], [10, 0], [11, 0]]
    result = polyopt.solve(Problem(places, 3, objective, metric="haversine"))
    assert (result.labels[::2] == result.labels[1::2]).all()
    arcs = np.array([1, 0.2, 1]) * 111.195
    assert result.cost == pytest.approx(
        {"kmeans": arcs @ arcs / 2, "kcenter": arcs.max()}.get(objective, arcs.sum()), rel=1e-4
    )
    assert objective != "kmeans" or abs(result.centers[result.labels[0], 1]) == pytest.approx(180)
    with pytest.raises(polyopt.InputError, match="swapped"):
        Problem([[100, 0]], 1, objective, metric="haversine")


def test_the_command_line_names_columns(cli):
    table = "x,parcels,site,old,crew,rival\n0,1,yes,yes,,r\n1,1,,,,r\n2,3,1,,a,\n9,1,x,,a,\n50,1,no,no,,\n"
    options = "--demand parcels --load-max 5 --candidates site --fixed old --together crew --apart rival --outliers 1"
    fields = cli(f"solve a.csv -k 2 --objective kmedian --max-distance 8 {options} --json", a_csv=table).json
    assert (fields["labels"], fields["center_indices"], fields["cost"]) == ([0, 1, 1, 1, -1], [0, 1], 8)
    assert cli("solve a.txt --json", a_txt=" 1 4\n 3 2 5\n 1 0 0 3\n 2 1 1 3\n 3 4 3 2\n").json["cost"] == 3


@strategy.choosing(without=["enumeration", "without rules"])
def test_the_k_means_bound_with_outliers_is_valid_and_replays():
    tight = 0
    for seed in range(40):
        spec = ruled_problem(seed, "kmeans") | {"outliers": 1 + seed % 2}
        if (best := oracles.best_ruled_cost(spec)) < np.inf:
            result = polyopt.solve(problem := polyopt.Problem(**spec), 1)
            assert result.lower_bound <= best * (1 + 1e-12), seed
            assert result.lower_bound == 0 or polyopt.verify(problem, result), seed
            tight += result.lower_bound > 0.99 * best
    assert tight >= 10


@pytest.mark.parametrize("objective", ["kmedian", "discrete-kmeans", "facility-location"])
def test_the_bound_for_large_inputs_with_outliers_is_valid_and_replays(objective):
    positive = 0
    for seed in range(25):
        spec = ruled_problem(seed, objective) | {"outliers": 1 + seed % 2}
        if (best := oracles.best_ruled_cost(spec)) < np.inf:
            with (
                contextlib.suppress(polyopt.NoSolutionError),
                strategy.choosing(early_bound_pairs=0, least_passes=np.inf),
            ):
                result = polyopt.solve(problem := Problem(**spec))
                assert result.lower_bound <= best * (1 + 1e-12), seed
                assert result.lower_bound == 0 or polyopt.verify(problem, result), seed
                positive += result.lower_bound > 0
    assert positive >= 5


@pytest.mark.parametrize("objective", ["kmeans", "discrete-kmeans", "kcenter"])
def test_a_heuristic_spends_no_centre_on_outliers(objective):
    rng = np.random.default_rng(0)
    groups = rng.normal(size=(4000, 2)) + 20 * np.indices((2, 2)).reshape(2, 4).T[np.arange(4000) % 4]
    result = polyopt.local_search(
        Problem(np.vstack([groups, 1e5 * rng.normal(size=(30, 2))]), 4, objective, outliers=30)
    )
    assert result.sizes.tolist() == [1000] * 4 and (result.labels[4000:] == -1).all()


@pytest.mark.parametrize("unit", [1e-7, 1e9])
def test_multipliers_for_few_outliers_prove_no_false_bound_for_more(unit):
    spec = {"X": np.random.default_rng(0).standard_t(2, (80, 2)).round(1) * unit, "k": 2}
    few, more = (polyopt.solve(Problem(**spec, outliers=count)) for count in (8, 12))
    assert isinstance(few.certificate, polyopt.proofs.LeavingOut) and few.lower_bound > more.cost
    worse = dataclasses.replace(few, lower_bound=1.001 * more.cost, status="feasible")
    assert polyopt.verify(Problem(**spec, outliers=8), worse)
    assert not polyopt.verify(Problem(**spec, outliers=12), worse)
