"""Workbooks, Parquet, arrays and labelled matrices on the command line."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from test_pictures import FRAME, X

import polyopt


def test_all_formats_give_one_answer(cli, tmp_path):
    FRAME.set_axis(np.arange(24) ** 2).to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", X)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["our shops"]}).to_excel(book, sheet_name="cover", index=False)
        FRAME.to_excel(book, sheet_name="shops", startrow=2, startcol=1, index=False)
    cost = polyopt.solve(polyopt.Problem(X, 3)).cost
    for suffix in ("parquet", "npy", "xlsx"):
        assert cli(f"solve a.{suffix} -k 3 --json").json["cost"] == pytest.approx(cost)
        assert cli(f"solve b.{suffix} -k 3", **{f"b_{suffix}": "1,2\n3,4\n"}).code == 2


def test_two_sheets_need_a_choice(cli, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, rows in (("old", 10), ("new", 24)):
            FRAME[:rows].to_excel(book, sheet_name=name, index=False)
    assert "old, new" in cli("solve a.xlsx -k 3").err
    assert len(cli("solve a.xlsx -k 3 --sheet new --json").json["labels"]) == 24


def test_standardize_removes_the_units(cli):
    text = FRAME.assign(y=1000 * FRAME.y, code=np.arange(24) ** 2).to_csv(index=False)
    found = cli("solve a.csv -k 3 --standardize --id code --json --save r.json", a_csv=text).json
    assert found["cost"] == pytest.approx(polyopt.solve(polyopt.Problem(X / X.std(axis=0), 3)).cost)
    assert cli("verify a.csv r.json").code == 0


def test_a_labelled_matrix_is_matched_by_label(cli):
    names = [f"town {row}" for row in range(24)]
    matrix = pd.DataFrame(np.linalg.norm(X[:, None] - X, axis=2), names, names)
    found = cli("solve a.csv -k 3 --metric precomputed --objective kmedian --json", a_csv=matrix[names[::-1]].to_csv())
    best = polyopt.solve(polyopt.Problem(X, 3, "kmedian"))
    assert sorted(found.json["center_indices"]) == sorted(best.center_indices)


def test_a_workbook_keeps_codes_and_formulas_as_text(cli, tmp_path):
    frame = pd.DataFrame(X, columns=["x", "y"]).assign(id=[f"{row:03}" for row in range(24)], note="=1+1")
    found = cli("solve a.csv -k 3 --json --out b.xlsx", a_csv=frame.to_csv(index=False, sep=";", decimal=","))
    rows = list(openpyxl.load_workbook(tmp_path / "b.xlsx").active)
    assert [cell.value for cell in rows[1]] == pytest.approx([*X[0], "000", "=1+1", found.json["labels"][0]])
    assert [cell.data_type for cell in rows[1]] == ["n", "n", "s", "s", "n"]
    assert cli("audit a.csv --labels b.xlsx --json").json["excess"][0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("header", [False, True])
def test_options_read_workbooks_too(header, cli, tmp_path):
    weights = np.arange(24) % 5 + 0.5
    pd.DataFrame({"sales": weights}).to_excel(tmp_path / "w.xlsx", index=False, header=header)
    np.save(tmp_path / "w.npy", weights)
    cost = polyopt.solve(polyopt.Problem(X, 3, weights=weights)).cost
    for name in ("w.xlsx", "w.npy"):
        found = cli(f"solve a.csv -k 3 --weights {name} --json", a_csv=FRAME.to_csv(index=False))
        assert found.json["cost"] == pytest.approx(cost)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("marks", [".,", ",."])
def test_other_columns_settle_a_thousands_mark(separator, marks, cli):
    places, sales = X.round(5), 1000 + 77 * np.arange(24) ** 2
    frame = pd.DataFrame({"x": places[:, 0].astype(str), "y": places[:, 1].astype(str)})
    frame = frame.assign(sales=[f"{each:,}" for each in sales]).map(
        lambda cell: cell.translate(str.maketrans(".,", marks))
    )
    found = cli("solve a.csv -k 3 --weights sales --json", a_csv=frame.to_csv(index=False, sep=separator))
    assert found.json["cost"] == pytest.approx(polyopt.solve(polyopt.Problem(places, 3, weights=sales)).cost)


def test_a_workbook_s_numbers_are_never_read_as_text(cli, tmp_path):
    rows = [["1,5", 1.125], [2.375, "0,5"], ["9,5", 7.125], ["8,25", 3.625]]
    pd.DataFrame(rows, columns=["x", "y"]).to_excel(tmp_path / "a.xlsx", index=False)
    numbers = [[1.5, 1.125], [2.375, 0.5], [9.5, 7.125], [8.25, 3.625]]
    assert cli("solve a.xlsx -k 2 --json").json["cost"] == pytest.approx(
        polyopt.solve(polyopt.Problem(numbers, 2)).cost
    )


@pytest.mark.parametrize("names", ["lng,y", "x,Latitude (deg)", "shop_lon,shop_lat", "lonDeg,latDeg"])
def test_the_names_say_which_column_is_the_latitude(names, cli):
    text = names + "".join(f"\n{east},{60 + north}" for north, east in X.tolist())
    cost = polyopt.solve(polyopt.Problem(X + [60, 0], 3, metric="haversine")).cost
    assert cli("solve a.csv -k 3 --metric haversine --json", a_csv=text).json["cost"] == pytest.approx(cost)
    sites = {"b_csv": "".join(text.splitlines(keepends=True)[1:])}
    found = cli("solve a.csv -k 24 --metric haversine --objective kmedian --candidates b.csv --json", **sites)
    assert found.json["cost"] == 0
    assert ("haversine" in cli("solve a.csv -k 3").err) == names.startswith("shop")
