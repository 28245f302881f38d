"""From bytes to a table, and back."""

import json
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

from polyopt.errors import InputError
from polyopt.io.binary import read_binary_table
from polyopt.io.geojson import read_geojson
from polyopt.io.instances import read_instance
from polyopt.io.output import require_room, write_rows, write_whole
from polyopt.io.table import table_from_text
from polyopt.io.text import read_text


def sheet_table(folder, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    return read_binary_table(folder / "a.xlsx", None, None)


def csv_table(_, rows):
    return table_from_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def geojson_table(folder, document):
    (folder / "a.geojson").write_text(json.dumps(document))
    return read_geojson(folder / "a.geojson")


def values(table):
    return table.numbers(table.numeric_columns).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["sales €\n1\n", "name\nAcme™\n", "£,x\n1,2\n"])
def test_text_is_decoded(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


POINT = {"type": "Point", "coordinates": [7.125, 48.5, 300]}


def test_geojson_features_become_rows(tmp_path):
    features = [
        {"type": "Feature", "id": 4, "properties": {"tons": 1.125, "latitude": "north"}, "geometry": POINT},
        {"type": "Feature", "id": 9, "properties": {"tags": [1, "a"]}, "geometry": None},
    ]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    table = geojson_table(tmp_path, {"type": "FeatureCollection", "crs": crs, "features": features})
    assert table.names == ["id", "tons", "latitude (property)", "tags", "latitude", "longitude"]
    assert table.rows[1] == ["9", "", "", '[1, "a"]', "", ""]
    assert table.missing([4, 5]).tolist() == [False, True]
    assert values(table.subset([0])) == [[1.125, 48.5, 7.125]]


@pytest.mark.parametrize("document", [POINT, {"type": "Feature", "properties": None, "geometry": POINT}])
def test_a_lone_geojson_point(tmp_path, document):
    assert values(geojson_table(tmp_path, document)) == [[48.5, 7.125]]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"type": "Polygon", "coordinates": []}, "Polygon"),
        ({"type": "Feature", "geometry": {"type": "LineString"}}, "LineString"),
        ({**POINT, "crs": {"properties": {"name": "EPSG:3857"}}}, "EPSG:3857"),
        ([1, 2], "not GeoJSON"),
    ],
)
def test_other_geometry_is_refused_by_name(tmp_path, document, words):
    with pytest.raises(InputError, match=words):
        geojson_table(tmp_path, document)


@pytest.mark.parametrize("read", [sheet_table, csv_table])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "gap", [["#N/A"] * 3, ["#N/A", "", ""], ["c", "#REF!", "#DIV/0!"], ["c", "", ""], ["c", "-", "-"]]
)
def test_a_row_without_values_stays(tmp_path, read, position, gap):
    rows = [["a", 1, 5], ["b", 3, 9]]
    rows.insert(position, gap)
    table = read(tmp_path, [["name", "x", "y"], *rows])
    missing = table.missing([1, 2])
    assert np.flatnonzero(missing).tolist() == [position]
    assert table.subset(missing).places == [position + 2]
    assert values(table.subset(~missing)) == [[1, 5], [3, 9]]


@pytest.mark.parametrize("units", ["-,-,-", ",–,–", "---,---,---", "-,km,-", "unit,-,-"])
def test_a_units_row_of_dashes(units):
    assert values(table_from_text(f"name,x,y\n{units}\na,1,5\nb,3,9\n")) == [[1, 5], [3, 9]]


@pytest.mark.parametrize("odd", ["", "Average", "#N/A", "1.2.2025", "w" * 200_000], ids=lambda odd: odd[:9])
def test_an_unused_column_does_not_matter(odd):
    table = table_from_text(f"name,note,x,y\na,{odd},1,5\nb,{odd},3,9\n")
    assert values(table) == [[1, 5], [3, 9]] and table.texts(1) == [odd, odd]


def test_an_open_quote_does_not_swallow_rows():
    with pytest.raises(InputError, match="Line 3 opens a quot"):
        table_from_text('x,y,note\n1,5,a\n3,9,"b\n4,4,c\n')


@pytest.mark.parametrize("read", [sheet_table, csv_table])
@pytest.mark.parametrize("labels", [["p", "q", "r"], [1, 2, 3], [310, 120, 205]])
@pytest.mark.parametrize("has_captions", [False, True])
def test_a_matrix_with_a_corner_label(tmp_path, read, labels, has_captions):
    matrix = [[0, 4, 7], [4, 0, 2], [7, 2, 0]]
    rows = [["minutes", *labels], *([label, *row] for label, row in zip(labels, matrix))]
    if has_captions:
        rows = [["", "", "To", "", ""], *([side, *row] for side, row in zip(["", "From", "", ""], rows))]
    table = read(tmp_path, rows)
    assert table.names[1:] == table.texts(0) == list(map(str, labels))
    assert table.label_columns == [0] and values(table) == matrix


def test_an_oblong_matrix_of_numbered_places_asks_for_its_header():
    text = "km,70,90\n11,1,5\n15,3,9\n12,4,4\n"
    with pytest.raises(InputError, match="--header"):
        table_from_text(text)
    assert values(table_from_text(text, header=True)) == [[1, 5], [3, 9], [4, 4]]


def test_a_sheet_of_names_alone(tmp_path):
    assert sheet_table(tmp_path, [["first", "second"], ["a", "b"]]).rows == [["a", "b"]]


@pytest.mark.parametrize("name", [None, "store"])
@pytest.mark.parametrize("index", [pd.Index([70, 20, 30]), pd.RangeIndex(5, 8)])
def test_a_parquet_index_labels_the_rows(tmp_path, index, name):
    seen = pd.to_datetime([1, 2, 3], unit="ns", utc=True).tz_convert("Asia/Tokyo")
    columns = {"x": [1.5, 2, 4], "seen": seen, "wait": pd.to_timedelta([1, 2, 3], unit="ns")}
    pd.DataFrame(columns, index=index.rename(name)).to_parquet(tmp_path / "a.parquet")
    table = read_binary_table(tmp_path / "a.parquet", None, None)
    assert values(table) == [[1.5], [2], [4]]
    assert [table.texts(column) for column in table.label_columns] == [list(map(str, index))]
    assert table.rows[0][1] == "1970-01-01 00:00:00.000000001Z"


def test_one_of_several_capacitated_problems():
    text = " 2\r\n 1 5\r\n 2 1 9\r\n 1 0 0 1\r\n 2 3 4 2\r\n 2 7\r\n 3 2 8\r\n 1 1 1 3\r\n 2 5 5 4\r\n 3 9 9 5\r\n"
    second = read_instance(text, 2)
    assert second.X.tolist() == [[1, 1], [5, 5], [9, 9]]
    assert (second.defaults["k"], second.defaults["load_max"], list(second.defaults["demand"])) == (2, 8, [3, 4, 5])
    for problem in (None, 0, 3):
        with pytest.raises(InputError, match="--problem N"):
            read_instance(text, problem)
    with pytest.raises(InputError, match="complete"):
        read_instance(text[:-10], 1)


@pytest.mark.parametrize("tail", ["DEMAND_SECTION\n1 0\n2 5\nDEPOT_SECTION\n1\n-1\nEOF\n", "TOUR_SECTION\n1 2\n", ""])
def test_tsplib_sections_after_the_coordinates(tail):
    text = "DIMENSION : 2\nEDGE_WEIGHT_TYPE : EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 3E+00 4\n" + tail
    assert read_instance(text).X.tolist() == [[0, 0], [3, 4]]


def test_unplaced_rows_are_written(tmp_path):
    table, labels = table_from_text("name,x,y\n=a,1.5,2\nb,,\nc,3,7\n"), {"cluster": [0, "unplaced", 1]}
    write_rows(tmp_path / "a.csv", table, labels, {})
    write_rows(tmp_path / "a.xlsx", table, labels, {})
    assert (tmp_path / "a.csv").read_text().splitlines()[1:] == ["'=a,1.5,2,0", "b,,,unplaced", "c,3,7,1"]
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert list(sheet.values)[1:] == [("=a", 1.5, 2, 0), ("b", None, None, "unplaced"), ("c", 3, 7, 1)]
    assert sheet["A2"].data_type == "s"


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replacing_a_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "a.csv"
    path.touch()
    path.chmod(mode)
    write_whole(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_cell_too_long_for_a_workbook_is_refused(tmp_path):
    table = table_from_text(f"note,x,y\na,1,5\n{'w' * 32_768},3,9\n")
    require_room(tmp_path / "a.csv", table, 2)
    with pytest.raises(InputError, match=r"Line 3 .* 32,768 .*\.csv"):
        require_room(tmp_path / "a.xlsx", table, 2)


def test_a_table_pasted_with_its_code_fence():
    table = table_from_text("```csv\nname,x,y\na,1,5\nb,3,9\nc,4,4\n```\n")
    assert (table.names, values(table)) == (["name", "x", "y"], [[1, 5], [3, 9], [4, 4]])


def test_a_long_name_without_coordinates_is_no_footnote():
    table = table_from_text("name,x,y\nOld Mill Lane,1,5\nb,3,9\nThe Rose and Crown,,\nSource: survey,,\n")
    assert table.missing([1, 2]).tolist() == [False, False, True]
