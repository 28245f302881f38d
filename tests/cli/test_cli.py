"""The command line, on files as people save them."""

from pathlib import Path

import pytest

CLEAN = "name,x,y\nAnn,0,0.5\nBob,3,4.5\nZoë,-3,-3.5\nDee,1020,0.5\nEve,1020,2.5\nFay,1020,5\n"
COST = 14.5
SOLVE = "solve a.csv -k 2 --objective kmedian --json"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        SEMICOLONS.encode("cp1252"),
        SEMICOLONS.replace("1020", "1.020"),
        CLEAN.replace("1020", '"1,020"').replace("-", "−"),
        CLEAN.replace(",", "   "),
        CLEAN.partition("\n")[2],
        "Shops in 2026\n\n" + CLEAN.replace("Dee", ",,\nDee") + "Total,3060,9.5\n",
        CLEAN.replace("x,y\n", "x,y\n,km,km\n"),
        "".join(f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_saved_forms_give_the_same_result(cli, content):
    run = cli(SOLVE, a_csv=content)
    assert (run.json["cost"], run.json["status"], run.json["labels"]) == (COST, "optimal", [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        (CLEAN.replace("4.5", ""), "Line 3, column 'y' has no value"),
        (CLEAN.replace("4.5", "4.5x"), "Line 3, column 'y' holds '4.5x'"),
        (CLEAN.replace("4.5", "4,5"), "Line 3 has 4 cells"),
        (CLEAN + "All,3060,9.5\n", "Line 8 is the sum"),
        ("x;y\n1,200;3\n4,100;5\n", "thousands mark"),
        ("x\n1,5\n2,25\n7,5\n", "decimal comma"),
        ("0,1\n0.5,2\n3,4\n5,9\n", "--header or --no-header"),
        ("n,x\n" + "".join(f"{row},{row**2}\n" for row in range(1, 7)), "'n' counts the rows"),
    ],
)
def test_doubtful_files_name_the_cause(cli, content, words):
    run = cli(SOLVE, a_csv=content)
    assert run.code == 2 and words in run.err


def test_out_keeps_the_rows_as_text_and_never_replaces_the_input(cli):
    content = CLEAN.replace("Ann", "=1+1")
    assert cli(SOLVE + " --out ./a.csv", a_csv=content).code == 2
    assert cli(SOLVE + " --out b.csv").code == 0
    assert Path("a.csv").read_text("utf-8") == content
    lines = Path("b.csv").read_text("utf-8-sig").splitlines()
    assert lines[:4] == [
        "name,x,y,cluster,site,distance",
        "'=1+1,0,0.5,0,'=1+1,0",
        "Bob,3,4.5,0,'=1+1,5",
        "Zoë,-3,-3.5,0,'=1+1,5",
    ]
    assert cli("audit a.csv --labels b.csv --objective kmedian --json").json["excess"][0] == 0


def test_weights_and_labels_can_be_columns_or_files(cli):
    table = "x,w,team\n0,1,a\n1,1,a\n2,5,b\n10,1,b\n"
    by_column = cli("audit a.csv --labels team --weights w --objective kmedian --json", a_csv=table).json
    by_file = cli(
        "audit a.csv --labels l.txt --weights w.txt --columns x --objective kmedian --json",
        l_txt="label\n7\n7\n8\n8\n",
        w_txt="1\n1\n5\n1\n",
    ).json
    for fields in (by_column, by_file):
        assert (fields["cost"], fields["best"]["cost"], fields["excess"]) == (9, 3, [6, 6])


def test_infeasible_sizes_have_their_own_exit_code(cli):
    run = cli(SOLVE + " --size-max 2", a_csv=CLEAN)
    assert run.code == 3 and "hold 4 points, but there are 6" in run.err


TSPLIB = "NAME : t\nDIMENSION : 3\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 1.7e+00 0\n3 4.3 0\nEOF\n"


@pytest.mark.parametrize(
    ("content", "options", "cost"),
    [
        (" 3 3 1\r\n 1 2 1\r\n 2 3 4\r\n 2 1 9\r\n", "", 13),  # the repeated edge's last length counts
        ("2 3\n9 5.\ncapacity 1.5\n7\n1 4\n7\n1\n4\n7\n9 1\n", "", 9.5),
        ("FILE: g\n2 3 0\n1 5 1 1 9\n2 1 4 4 1\n", "", 9),
        ("3 2\n0 0\n3 4\n6 8\n", "-k 1 --objective kmedian", 10),
        (TSPLIB, "-k 1 --objective kmedian", 3),
        (TSPLIB, "-k 1 --objective kcenter", 3),
        (TSPLIB, "-k 1 --objective kmedian --metric euclidean", 4.3),
    ],
)
def test_benchmark_formats(cli, content, options, cost):
    assert cli(f"solve a.txt --json {options}", a_txt=content).json["cost"] == pytest.approx(cost)


@pytest.mark.parametrize("content", [TSPLIB.replace("3 4.3 0\n", ""), "3 3 1\n1 2 1\n2 3 4\n", "4 2\n0 0\n3 4\n6 8\n"])
def test_truncated_instances_are_refused(cli, content):
    run = cli("solve a.txt -k 1 --objective kmedian", a_txt=content)
    assert run.code == 2 and "complete" in run.err


def test_a_missing_file_argument_is_a_usage_error(cli):
    assert cli("solve").code == 2
