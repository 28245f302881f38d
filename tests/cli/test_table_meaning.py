"""What a table means on the command line: places, names, pairs, gaps, and proofs saved earlier."""

import io
import json
import math
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from polyopt.cli.main import main

DEGREE = 6371.0088 * math.pi / 180  # in km
MEDIAN = "--objective kmedian --json"
PLACES = [("a", 0, 10, 90210), ("b", 0, 11, 10001), ("c", 0, 100, 90211), ("d", 0, 102, 10002)]
LINE = "name,x\nash,0\nbirch,1\ncedar,10\ndoum,12\n"
NUMBERED = "id,x\n3,0\n2,1\n1,10\n0,12\n"
TRIPS = "min,depot,client,tons\n4,North,7,1\n9,South,7,1\n8,North,5,10\n2,South,5,10\n1,North,6,1\n"
BY_PAIR = "--origin client --destination depot --distance min --json"
MATRIX = "--metric precomputed " + MEDIAN
GAPS = "name,lat,lon,note\na,0,10,\nb,,,\nc,0,11,x\nd,0,100,\ne,0,102,\nf,0,103,\n"


def table(header, row):
    return header + "\n" + "".join(row.format(*place) + "\n" for place in PLACES)


def groups(labels):
    return {tuple(row for row, label in enumerate(labels) if label == each) for each in set(labels) - {None}}


def refusal(run):
    assert run.code == 2, run.out
    return run.err


@pytest.mark.parametrize(
    "content",
    [
        table("name,Latitude,Longitude,zip", "{},{},{},{}"),
        table("zip;lng;lat", "{3};{2},0;{1},0"),
        table("name,WKT,zip", "{0},POINT ({2} {1}),{3}"),
        table("zip,geom", '{3},"SRID=4326;Point Z({2} {1} 7)"'),
        table("x,y,lat,lon", "{3},{3},{1},{2}"),
    ],
)
def test_places_use_their_coordinates_alone(cli, content):
    found = cli(f"solve a.csv -k 2 {MEDIAN} --save r.json", a_csv=content)
    assert found.json["cost"] == pytest.approx(3 * DEGREE) and "Left out" in found.err
    assert json.loads(Path("r.json").read_text())["options"]["metric"] == "haversine"
    assert cli("verify a.csv r.json").code == 0
    assert cli(f"solve a.csv -k 2 {MEDIAN} --metric euclidean").json["cost"] == 3


def test_candidates_can_be_places_in_another_form(cli):
    features = [
        {"type": "Feature", "properties": {"depot": name, "lat": 5, "lon": 5}, "geometry": geometry}
        for name, east in (("Far", 50), ("West", 10), ("East", 100))
        for geometry in [{"type": "Point", "coordinates": [east, 0]}]
    ]
    files = {
        "b_geojson": json.dumps({"type": "FeatureCollection", "features": features}),
        "b_csv": "depot,shape\nFar,POINT (50 0)\nWest,POINT (10 0)\nEast,POINT (100 0)\n",
        "c_csv": "Longitude,rent,Latitude\n50,1,0\n10,1,0\n100,1,0\n",
    }
    for name in ("b.geojson", "b.csv", "c.csv"):
        found = cli(f"solve a.csv -k 2 {MEDIAN} --candidates {name}", a_csv=table("lat,lon", "{1},{2}"), **files).json
        assert (found["center_indices"], found["cost"]) == ([1, 2], pytest.approx(3 * DEGREE))
    assert cli(f"solve b.geojson -k 1 {MEDIAN}").json["cost"] == pytest.approx(90 * DEGREE)
    assert cli(f"solve a.csv -k 2 {MEDIAN} --candidates b.csv --fixed Far").json["center_indices"] == [0, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (table("lon,lat", "{1},{2}"), "Line 4, column 'lat' has the latitude 100"),
        ("lat,lon\n5400000,300000\n5400100,300100\n", "--metric euclidean"),
        ('n,g\na,"POLYGON ((0 0, 1 0, 1 1, 0 0))"\nb,POINT (1 1)\n', "holds a POLYGON"),
        (table("x,y,sales", "{1},{2},{3}"), "--columns x,y. If they are, add --columns x,y,sales"),
        ("a_lat,a_lon,b_lat,b_lon\n1,2,3,4\n5,6,7,9\n", "--columns"),
        ("from,to,cost\n1,2,3.5\n2,1,3\n1,3,8\n", "--origin"),
        ("origin,destination,lat,lon,km\na,S,1,2,3.5\na,T,1,2,3\nb,S,1,3,8\n", "--origin"),
        (GAPS, "'b' (line 3). Fill them in, or add --skip-missing"),
    ],
)
def test_doubtful_coordinates_are_a_question(cli, content, words):
    assert words in refusal(cli("solve a.csv -k 1", a_csv=content))


def test_columns_override_and_z_is_a_coordinate(cli):
    assert (
        cli(f"solve a.csv -k 2 {MEDIAN} --columns zip", a_csv=table("n,lat,lon,zip", "{},{},{},{}")).json["cost"] == 2
    )
    assert cli(f"solve a.csv -k 1 {MEDIAN}", a_csv="x,y,z\n0,0,0\n2,3,6\n").json["cost"] == 7


@pytest.mark.parametrize(
    ("weights", "column"),
    [
        ("name,w\ndoum,100\nash,1\ncedar,1\nbirch,1\n", ""),
        ("doum,100\nash,1\ncedar,1\nbirch,1\n", ""),
        ("w;shop\n100,0;doum\n1,0;ash\n1,0;cedar\n1,0;birch\n", ""),
        (",shop,region,w\n0,doum,n,100\n1,ash,n,1\n2,cedar,s,1\n3,birch,s,1\n", ""),
        ("name,old,new\ndoum,1,100\nash,9,1\ncedar,1,1\nbirch,1,1\n", ":new"),
        ("w\n1\n1\n1\n100\n", ""),
        (",w\n0,1\n1,1\n2,1\n3,100\n", ""),
    ],
)
def test_weights_are_joined_by_name_if_they_have_names(cli, weights, column):
    found = cli(f"solve a.csv -k 1 {MEDIAN} --id name --weights w.csv{column}", a_csv=LINE, w_csv=weights).json
    assert (found["center_indices"], found["cost"]) == ([3], 25)


def test_names_that_do_not_match_are_listed(cli):
    run = cli("solve a.csv -k 1 --id name --weights w.csv", a_csv=LINE, w_csv="name,w\nash,1\nash,2\noak,1\ndoum,1\n")
    assert "Unknown: 'oak'. Repeated: 'ash'. Missing: 'birch', 'cedar'." in refusal(run)
    assert "--id 'name'" in refusal(cli("solve a.csv -k 1 --weights w.csv"))
    two = "name,old,new\nash,1,1\nbirch,1,1\ncedar,1,1\ndoum,1,1\n"
    assert "w.csv:COLUMN" in refusal(cli("solve a.csv -k 1 --id name --weights w.csv", w_csv=two))


@pytest.mark.parametrize("header", ["", "shop,team\n"])
def test_labels_are_joined_by_name(cli, header):
    labels = header + "cedar,east\nash,west\ndoum,east\nbirch,west\n"
    assert cli(f"audit a.csv {MEDIAN} --id name --labels l.csv", a_csv=LINE, l_csv=labels).json["cost"] == 3


@pytest.mark.parametrize(
    ("content", "identifier", "pairs"),
    [
        (LINE, "name", "one,other\nash,cedar\n"),
        (LINE, "name", "ash,cedar\n"),
        (LINE, "name", ",0,1\n0,ash,cedar\n"),
        (LINE, "name", "why,one,other\nsame owner,ash,cedar\n"),
        (LINE, "name", "0,2\n"),
        (NUMBERED, "id", "a,b\n3,1\n"),
        (NUMBERED, "id", "3.0,1.0\n"),
    ],
)
def test_pairs_are_names_or_else_row_numbers(cli, content, identifier, pairs):
    found = cli(f"solve a.csv -k 2 {MEDIAN} --id {identifier} --together p.csv", a_csv=content, p_csv=pairs).json
    assert (groups(found["labels"]), found["cost"]) == ({(0, 1, 2), (3,)}, 10)


def test_numbers_that_could_be_names_are_a_question(cli):
    assert "--id 'id'" in refusal(cli("solve a.csv -k 2 --together p.csv", a_csv=NUMBERED, p_csv="3,1\n"))


def test_other_sheets_hold_weights_pairs_and_fixed_sites(cli):
    with pd.ExcelWriter("a.xlsx") as book:
        pd.read_csv(io.StringIO(LINE)).to_excel(book, sheet_name="shops", index=False)
        weights = pd.DataFrame({"name": ["doum", "cedar", "birch", "ash"], "w": [1, 1, 5, 1]})
        weights.to_excel(book, sheet_name="sales", index=False)
        pd.DataFrame({"one": ["ash"], "other": ["cedar"]}).to_excel(book, sheet_name="pairs", index=False)
        pd.DataFrame({"keep": ["ash"]}).to_excel(book, sheet_name="open", index=False)
    command = f"solve a.xlsx --sheet shops --id name -k 2 {MEDIAN} --weights a.xlsx:sales --together a.xlsx:pairs"
    assert cli(command).json["cost"] == 10
    assert cli(command + " --fixed a.xlsx:open").json["cost"] == 15
    assert "a.xlsx:SHEET" in refusal(cli("solve a.xlsx --sheet shops -k 2 --weights a.xlsx"))


def test_per_site_values_follow_the_labels_of_a_matrix(cli):
    files = {"a_csv": "town,S,T\nA,1,5\nB,2,3\nC,9,1\n", "c_csv": "site,rent\nT,1\nS,100\n", "m_csv": "T,1\nS,3\n"}
    found = cli("solve a.csv --metric precomputed --objective facility-location --opening-cost c.csv --json", **files)
    assert found.json["cost"] == 10
    assert cli(f"solve a.csv -k 1 {MATRIX} --size-max m.csv").json["cost"] == 12
    assert cli(f"solve a.csv -k 1 {MATRIX} --fixed S").json["cost"] == 12
    assert cli(f"solve a.csv -k 1 {MATRIX} --fixed f.csv", f_csv="site,open\nT,no\nS,yes\n").json["cost"] == 12
    square = ",A,B,C,old\nA,0,4,9,0\nB,4,0,6,0\nC,9,6,0,1\n"
    assert cli(f"solve a.csv -k 1 {MATRIX} --fixed old", a_csv=square).json["cost"] == 15
    assert cli(f"solve a.csv -k 1 {MATRIX} --fixed A --columns A,B,C").json["cost"] == 13


@pytest.mark.parametrize(
    "content",
    ["km,1,2,3\n1,0,4,9\n2,4,0,6\n3,9,6,0\n", "zone,30,10,20\n10,9,0,4\n20,6,4,0\n30,0,9,6\n", "0,4,9\n4,0,6\n9,6,0\n"],
)
def test_a_corner_label_is_no_distance(cli, content):
    found = cli(f"solve a.csv -k 1 {MATRIX} --save r.json", a_csv=content).json
    assert (found["center_indices"], found["cost"]) == ([1], 10)
    assert cli("verify a.csv r.json").code == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (",S,T\nA,1,\nB,2,3\nC,9,1\n", "write inf"),
        ("town,101,205\nA,1,5\nB,2,3\nC,9,1\n", "--header or --no-header"),
        ("client,S,T\n11,1,5\n12,2,3\n17,9,1\n19,4,4\n", "--id 'client'"),
        (TRIPS, "--origin"),
        ("1,1,5\n1,2,7\n2,1,3\n2,2,8\n3,1,1\n3,2,4\n", "--origin"),
    ],
)
def test_doubtful_matrices_are_a_question(cli, content, words):
    assert words in refusal(cli(f"solve a.csv -k 1 {MATRIX}", a_csv=content))


def test_a_missing_pair_is_forbidden(cli):
    assert cli(f"solve a.csv -k 1 {BY_PAIR} --weights tons", a_csv=TRIPS).json["cost"] == 85
    assert cli(f"solve a.csv -k 2 {BY_PAIR} --out b.csv --save r.json").json["cost"] == 7
    assert [line.rsplit(",", 2)[0] for line in Path("b.csv").read_text().split()[1:]] == ["7,1,0", "5,10,1", "6,1,0"]
    assert cli("verify a.csv r.json").code == 0
    assert "lines 2, 7" in refusal(cli(f"solve a.csv -k 1 {BY_PAIR}", a_csv=TRIPS + "5,North,7,1\n"))
    assert "'North', 'north'" in cli(f"solve a.csv -k 1 {BY_PAIR}", a_csv=TRIPS + "5,north,7,1\n").err
    assert "--distance" in refusal(cli("solve a.csv -k 1 --origin client --destination depot"))


def test_pairs_among_the_same_places(cli):
    one_way = "client,depot,min\nA,B,4\nA,C,9\nB,C,6\n"
    assert "one direction" in refusal(cli(f"solve a.csv -k 1 {BY_PAIR}", a_csv=one_way))
    found = cli(f"solve a.csv -k 1 {BY_PAIR}", a_csv=one_way + "B,A,4\nC,A,9\nC,B,6\n").json
    assert (found["center_indices"], found["cost"]) == ([1], 10)


def test_an_option_given_twice_is_honoured_or_refused(cli):
    files = {"a_csv": LINE, "p_csv": "ash,birch\n", "q_csv": "cedar,doum\n"}
    assert cli(f"solve a.csv -k 2 {MEDIAN} --id name --apart p.csv --apart q.csv", **files).json["cost"] == 21
    assert cli(f"solve a.csv -k 2 {MEDIAN} --id name --fixed ash --fixed birch").json["cost"] == 20
    for twice in ("--demand x --load-max 9 --demand x", "--k 3", "--header --no-header", "--out a --out=b"):
        assert "is given 2 times" in refusal(cli(f"solve a.csv -k 2 {twice}"))
    for unused in ("--sheet one", "--problem 2"):
        assert "has no meaning" in refusal(cli(f"solve a.csv -k 2 {unused}"))


def test_a_long_list_is_no_path(cli):
    points, costs = "x\n" + "".join(f"{row**2}\n" for row in range(60)), ",".join(["0.125"] * 60)
    command = f"solve a.csv --objective facility-location --opening-cost {costs} --out b.csv --json"
    assert cli(command, a_csv=points, b_csv="old").json["cost"] == 7.5
    assert "no such file" in refusal(cli(f"solve a.csv -k 2 --weights {costs}"))


def test_unplaced_rows_keep_their_place_in_every_output(cli):
    command = f"solve a.csv -k 2 {MEDIAN} --skip-missing"
    found = cli(f"{command} --fixed 2 --out b.csv --save r.json", a_csv=GAPS).json
    assert (found["labels"], found["center_indices"]) == ([0, None, 0, 1, 1, 1], [2, 4])
    assert Path("b.csv").read_text().split()[2] == "b,,,,unplaced,,"
    assert cli("verify a.csv r.json").code == 0
    audit = cli(f"audit a.csv {MEDIAN} --skip-missing --labels b.csv --metric euclidean").json
    assert audit["cost"] == 4 and {point["row"] for point in audit["geometry"]["borderline"]} == {0, 2, 3, 4, 5}
    assert "without coordinates" in refusal(cli(f"{command} --id name --fixed b"))
    for weights in ("1\n1\n1\n1\n1\n9\n", "f,9\na,1\nc,1\nd,1\ne,1\n", "name,w\nf,9\na,1\nb,\nc,1\nd,1\ne,1\n"):
        assert cli(f"{command} --id name --weights w.csv", w_csv=weights).json["cost"] == pytest.approx(5 * DEGREE)
    assert groups(cli(f"{command} --apart p.csv", p_csv="0,1\n2,0\n").json["labels"]) == {(0,), (2, 3, 4, 5)}
    labels = cli(f"{command} --together p.csv", p_csv="2,1\n1,3\n").json["labels"]
    assert labels[2] == labels[3]


@pytest.mark.parametrize("name", ["b.csv", "b.xlsx"])
def test_output_that_starts_with_an_unplaced_row_reads_back(cli, name):
    cli(f"solve a.csv -k 2 --skip-missing --out {name}", a_csv="n,lat,lon\nq,,\na,0,2\nb,0,3\nc,0,9\n")
    assert cli(f"audit a.csv {MEDIAN} --skip-missing --labels {name}").json["cost"] == pytest.approx(DEGREE)


@pytest.mark.parametrize(
    "content",
    ["wkt\nPOINT (1 0)\nPOINT (3 0)\n", "POINT(1 0)\nPOINT(3 0)\n", "g,km\nPOINT (1 0),unknown\nPOINT (3 0),4\n"],
)
def test_every_wkt_point_is_a_row(cli, content):
    assert cli(f"solve a.csv -k 1 {MEDIAN}", a_csv=content).json["cost"] == pytest.approx(2 * DEGREE)


def test_a_mistyped_number_is_not_skipped(cli):
    assert "holds '1O'" in refusal(cli("solve a.csv -k 2 --skip-missing", a_csv=GAPS.replace("10,", "1O,")))


def test_a_stream_that_is_not_utf8_loses_nothing(cli, monkeypatch):
    cli("solve a.csv -k 1", a_csv="x,Łódź,→\n0,a,a\n1,a,b\n9,b,b\n")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(
        sys, "argv", ["polyopt", "audit", "a.csv", "--labels", "Łódź", "--labels", "→", "--out", "b.csv"]
    )
    with pytest.raises(SystemExit) as stop:
        main()
    stream.seek(0)
    assert stop.value.code == 0 and "\\u2192" in stream.read() and Path("b.csv").exists()


def test_one_problem_of_several_is_chosen(cli):
    problems = "2\n1 3\n3 2 5\n1 0 0 3\n2 1 1 3\n3 4 3 2\n2 7\n2 1 9\n1 0 0 1\n2 7 0 1\n"
    assert "--problem" in refusal(cli("solve a.txt", a_txt=problems))
    assert cli("solve a.txt --problem 2 --json --save r.json").json["cost"] == 7
    assert cli("verify a.txt r.json").code == 0


EARLIER = Path(__file__).parent.parent / "samples" / "v1-command"
MISREAD = {
    "plane.weights-by-position.json": "--weights are matched by name",
    "plane.dropped-pair.json": "--together are matched by name",
    "trips.as-matrix.json": "a row per pair",
}


@pytest.mark.parametrize("proof", sorted(path.name for path in EARLIER.glob("*.json")))
def test_proofs_of_format_version_1_verify_or_say_why_not(cli, tmp_path, proof):
    shutil.copytree(EARLIER, tmp_path, dirs_exist_ok=True)
    stem = proof.partition(".")[0]
    run = cli(f"verify {stem}.{'txt' if stem == 'instance' else 'csv'} {proof} --json")
    assert json.loads(Path(proof).read_text())["version"] == 1
    assert run.code == (5 if proof in MISREAD else 0) and MISREAD.get(proof, "") in run.json["reason"]
