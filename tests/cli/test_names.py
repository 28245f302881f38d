"""Names and labels keep their meaning from the user's file to the output, and back."""

import json
from pathlib import Path

import openpyxl
import pytest

DEPOTS = "id,x,y,depot\n1,0,0,2\n2,1,0,2\n3,2,0,2\n4,10,0,5\n5,11,0,5\n6,12,0,5\n"


@pytest.mark.parametrize("more", ["", "--id id"])
def test_todays_sites_are_ids_where_those_are_numbers(cli, more):
    run = cli(f"solve a.csv -k 2 --objective kmedian --current-sites depot --max-moves 0 --json {more}", a_csv=DEPOTS)
    assert (run.json["sites"], run.json["cost"]) == (["2", "5"], 4)


def test_an_unknown_site_of_today_is_named(cli):
    run = cli("solve a.csv -k 2 --objective kmedian --current-sites depot", a_csv=DEPOTS.replace("12,0,5", "12,0,0"))
    assert run.code == 2 and "'0'" in run.err


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("01", "1"), ("007", "8")])
def test_labels_that_look_like_numbers_stay_apart(cli, names):
    content = "x,team\n" + "".join(f"{x},{names[x > 5]}\n" for x in (0, 1, 3, 10, 11))
    run = cli("solve a.csv --current team --json --out b.xlsx", a_csv=content)
    assert [each["cluster"] for each in run.json["clusters"]] == list(names)
    assert {row[1] for row in openpyxl.load_workbook("b.xlsx")["points"].values} == {"team", *names}


def test_bounds_are_matched_to_todays_names(cli):
    content, bounds = "x,team\n0,south\n1,south\n2.5,south\n10,north\n", "team,most\nsouth,1\nnorth,3\n"
    run = cli("solve a.csv --current team --size-max caps.csv --json", a_csv=content, caps_csv=bounds)
    assert {each["cluster"]: each["points"] for each in run.json["clusters"]} == {"north": 3, "south": 1}


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_the_output_can_be_audited(cli, objective):
    content = "id,age,income\n" + "".join(f"{7 * i + 3},{i * i % 11},{i * 5 % 7}\n" for i in range(9))
    cost = cli(f"solve a.csv -k 2 --objective {objective} --out b.csv --json", a_csv=content).json["cost"]
    assert cli(f"audit b.csv --labels cluster --objective {objective} --json").json["cost"] == pytest.approx(cost)


def test_a_brand_called_total_is_a_row(cli):
    content = "name,brand,x,y\nA1,Aral,0,0\nA2,Esso,1,3\nA7,Total,9,2\n"
    assert len(cli("solve a.csv -k 2 --json", a_csv=content).json["labels"]) == 3


def test_geojson_keeps_codes_and_columns_of_one_name(cli):
    cli("solve a.csv -k 1 --out b.geojson", a_csv="id,note,note,lat,lon\n1.10,a,b,50,8\n12E3,c,d,51,9\n")
    first = json.loads(Path("b.geojson").read_text())["features"][0]["properties"]
    assert (first["id"], first["note"], first["note_2"]) == ("1.10", "a", "b")


def test_a_saved_choice_under_balances_verifies(cli):
    content = "x,revenue\n" + "".join(f"{x},1\n" for x in (0, 1, 3, 10, 11, 13, 20, 21, 23, 30, 31, 33))
    assert cli("choose-k a.csv --balance revenue:20% --k-max 4 --save c.json", a_csv=content).code == 0
    assert cli("verify a.csv c.json").code == 0


def test_labels_never_replace_a_saved_plan(cli):
    cli("solve a.csv -k 2 --columns x,y --save plan.json", a_csv=DEPOTS)
    before = Path("plan.json").read_bytes()
    assert cli("solve a.csv -k 2 --columns x,y --start plan.json --out plan.json").code == 2
    assert Path("plan.json").read_bytes() == before
