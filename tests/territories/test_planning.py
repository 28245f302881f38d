"""A planner's whole jobs: from a file to the tables, the files that are handed on, and the questions that follow."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from sklearn.datasets import make_blobs

import polyopt
from polyopt import proofs
from polyopt.engine.strategy import choosing
from tests import oracles

SHOPS = "name,lat,lon,sales,hours,team,kind\na,0,0,9,1,N,f\n<b>,0,1,9,1,N,m\n=c,0,10,1,1,S,f\nd,0,11,1,1,S,m\n"


def test_territories_from_the_command_line(cli):
    rules = "--balance sales:5% --balance hours:..2 --quota kind:f=1 --current team --move-cost 1"
    found = cli(f"solve a.csv --objective kmedian {rules} --out b.xlsx --save r.json --json", a_csv=SHOPS).json
    assert [each["cluster"] for each in found["clusters"]] == ["N", "S"] and len(found["moves"]) == found["costs"][
        "moves"
    ] == 2
    assert all(each["sales"] == 10 for each in found["clusters"]) and cli("verify a.csv r.json").code == 0
    book = openpyxl.load_workbook("b.xlsx")
    assert book.sheetnames == ["points", "clusters", "moves"]
    assert all(cell.data_type != "f" for sheet in book for row in sheet for cell in row)
    assert cli("report a.csv --result r.json -o r.html").code == 0
    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "What changes against today" in page and "<meter" in page
    assert cli("explain a.csv r.json --json").json["displaced"][0]["reason"].startswith("sales_max")
    assert cli("solve a.csv -k 2 --connected neighbours --out b.geojson").code == 0
    features = json.loads(Path("b.geojson").read_text("utf-8"))["features"]
    assert features[1]["geometry"]["coordinates"] == [1, 0] and features[-1]["properties"]["kind_2"] == "centre"
    assert len(cli("alternatives a.csv -k 2 --objective kmedian --json").json["alternatives"]) == 3


def test_too_few_moves_are_refused_with_the_number_that_would_do():
    X, even = np.arange(8.0)[:, None], {"size_max": 4, "max_moves": 1}
    for today in (
        {"current": [0] * 7 + [1]},
        {"current": [0] * 7 + [1], "objective": "kmedian"},
        {"current_sites": [0] * 7 + [7], "k": 2, "objective": "kmedian"},
    ):
        with pytest.raises(polyopt.InfeasibleError, match="at least 3 moves.*max_moves = 3"):
            polyopt.solve(polyopt.Problem(X, **today, **even))


def test_an_error_says_when_sharing_would_help():
    keywords = {"objective": "kmedian", "candidates": [[0], [10]], "demand": [60] * 3, "load_max": 100}
    with pytest.raises(polyopt.InfeasibleError, match="split=True"):
        polyopt.solve(polyopt.Problem([[0], [5], [10]], 2, **keywords))
    problem = polyopt.Problem([[0], [5], [10]], 2, **keywords, split=True)
    result = polyopt.solve(problem)
    assert result.cost == pytest.approx(5) and polyopt.verify(problem, result).optimal
    assert not polyopt.verify(problem, replace(result, memberships=np.round(result.memberships)))


def test_a_separator_that_parts_nothing_is_rejected():
    problem = polyopt.Problem([[0], [9], [1], [10]], 2, "kmedian", connected=[[0, 1], [1, 2], [2, 3]])
    result = polyopt.solve(problem)
    cuts = tuple(replace(cut, between=cut.between[:0]) for cut in result.certificate.separators)
    forged = replace(result, certificate=proofs.WithSeparators(cuts, result.certificate.proof))
    assert polyopt.verify(problem, result).optimal and "does not part" in polyopt.verify(problem, forged).reason


def test_errors_and_tables_carry_the_frames_names():
    frame = pandas.DataFrame({"x": [0, 1, 9]}, index=["Ely", "Hove", "Rye"])
    with pytest.raises(polyopt.InfeasibleError, match="Hove"):
        polyopt.Problem(frame, 2, demand=[1, 5, 1], load_max=4)
    problem = polyopt.Problem(frame, 2, "kmedian", weights=[2, 1, 1])
    assert polyopt.tables(problem, polyopt.solve(problem)).points["site"] == ["Ely", "Ely", "Rye"]


def test_a_price_predicts_the_saving_from_a_looser_bound():
    rng = np.random.default_rng(0)
    X, sites, most = rng.random((400, 2)), [[0.5, 0.5], [0.1, 0.1], [0.9, 0.9]], np.array([150.0, 400, 400])
    problems = [
        polyopt.Problem(X, 3, "kmedian", candidates=sites, demand=np.full(400, 1.0), load_max=most + more)
        for more in (0, 3)
    ]
    tight, loose = map(polyopt.solve, problems)
    (price,) = polyopt.explain(problems[0], tight).prices
    assert price[:2] == ("load_max", 0) and 3 * price.per_unit == pytest.approx(tight.cost - loose.cost, rel=0.1)


@pytest.mark.parametrize(
    "rules",
    [{}, {"size_max": 4}, {"objective": "kcenter"}, {"k": None, "objective": "facility-location", "opening_cost": 0.6}],
)
def test_alternatives_are_the_cheapest_sets(rules):
    for seed in range(4):
        spec = {"X": np.random.default_rng(seed).integers(0, 5, (7, 2)), "k": 2, "objective": "kmedian"} | rules
        sets = [each for k in ([2] if spec["k"] else range(1, 8)) for each in itertools.combinations(range(7), k)]
        found = polyopt.alternatives(problem := polyopt.Problem(**spec), 5)
        assert [each.cost for each in found] == pytest.approx(
            sorted(oracles.cost_of_sites(spec, list(each)) for each in sets)[:5]
        )
        assert len({tuple(each.center_indices) for each in found}) == 5 and polyopt.verify(problem, found[-1])


def test_the_curve_flattens_at_the_number_of_groups():
    choice = polyopt.choose_k(polyopt.Problem(make_blobs(600, 64, centers=20, random_state=0)[0]), 25, 3)
    assert choice.flattens_at == 20 and "At k = 20 the clusters' sizes are 30, 30" in str(choice)


def test_series_go_by_the_names_of_clusters_and_categories():
    X, today, most = [[0], [1], [2.5], [10]], ["south"] * 3 + ["north"], pandas.Series({"south": 1, "north": 3})
    for rule in ({"size_max": most}, {"loads": [polyopt.Load([1] * 4, max=most)]}):
        assert polyopt.solve(polyopt.Problem(X, current=today, **rule)).sizes.tolist() == [3, 1]
    quota = polyopt.Quota(list("ffffmm"), min=pandas.Series({"f": 2, "m": 1}))
    assert polyopt.solve(polyopt.Problem(np.arange(6.0)[:, None], 2, quotas=[quota])).sizes.tolist() == [3, 3]


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_large_clusters_from_today_under_two_loads(objective):
    """Prices from LPs give answers that follow the rules, and that are no worse than those from steps."""
    rng, costs = np.random.default_rng(3), []
    X, loads = rng.random((400, 2)), [polyopt.Load(rng.lognormal(0, 0.5, 400), within=0.1) for _ in range(2)]
    today = polyopt.local_search(polyopt.Problem(X**2, 9)).labels
    problem = polyopt.Problem(X, 9, objective, loads=loads, current=today, max_moves=110)
    for rows in (600, 0):
        with choosing(lp_rows=rows):
            result = polyopt.local_search(problem)
        assert (result.labels != today).sum() <= 110
        for load in loads:
            assert np.abs(np.bincount(result.labels, load.amounts) * 9 / load.amounts.sum() - 1).max() <= 0.1 + 1e-9
        costs.append(result.cost)
    assert costs[0] <= 1.02 * costs[1]


def test_whole_amounts_that_no_bounds_can_add_up_to_are_refused():
    X, amounts = np.random.default_rng(0).random((600, 2)), 1 + np.arange(600) % 9
    with pytest.raises(polyopt.InfeasibleError, match=r"2991, and comes in whole numbers.* 2992 to 2992"):
        polyopt.Problem(X, 8, "kmedian", loads=[polyopt.Load(amounts, within=0.001)])
    assert polyopt.Problem(X, 8, "kmedian", loads=[polyopt.Load(amounts, within=0.001)], split=True).split
