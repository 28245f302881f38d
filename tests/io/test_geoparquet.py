"""Geometry columns in Parquet files."""

import json
import struct

import pyarrow as arrow
import pytest
from pyarrow import parquet

PLACES = [(13.4, 52.5), (13.5, 52.4), (2.3, 48.8), (2.4, 48.9)]
WKB = [struct.pack("<BIdd", 1, 1, *place) for place in PLACES]
SOLVE = "solve a.parquet -k 2 --objective single-linkage --json"


def written(cells, details):
    table = arrow.table({"sales": [5.0, 900.0, 6.0, 901.0], "staff": [3, 1, 4, 1], "geometry": cells})
    if details is not None:
        table = table.replace_schema_metadata({"geo": json.dumps({"columns": {"geometry": details}})})
    parquet.write_table(table, sink := arrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("cells", "details"),
    [
        (WKB, {"encoding": "WKB"}),
        (WKB, {"encoding": "WKB", "crs": {"id": {"authority": "EPSG", "code": 4326}}}),
        (WKB, None),
        ([struct.pack(">BIddd", 0, 1001, *place, 30.0) for place in PLACES], None),
        ([struct.pack("<BIIdd", 1, 0x20000001, 4326, *place) for place in PLACES], None),
        ([struct.pack("<BII", 1, 4, 1) + point for point in WKB], {"encoding": "WKB"}),
        ([{"x": x, "y": y} for x, y in PLACES], {"encoding": "point"}),
    ],
)
def test_points_are_places(cli, cells, details):
    text = "lon,lat\n" + "".join(f"{x},{y}\n" for x, y in PLACES)
    found = cli(SOLVE, a_parquet=written(cells, details)).json
    assert found["labels"] == [0, 0, 1, 1]
    assert found["cost"] == cli(SOLVE.replace("parquet", "csv"), a_csv=text).json["cost"]


def test_other_geometries_are_refused_by_name(cli):
    run = cli(SOLVE.removesuffix("--json"), a_parquet=written([*WKB[:3], struct.pack("<BII", 1, 3, 0)], {}))
    assert run.code == 2 and "POLYGON" in run.err
    assert cli(f"{SOLVE} --columns sales,staff").json["labels"] == [0, 1, 0, 1]


def test_a_projected_system_is_refused_by_name(cli):
    run = cli(SOLVE, a_parquet=written(WKB, {"crs": {"id": {"authority": "EPSG", "code": 3857}}}))
    assert run.code == 2 and "EPSG:3857" in run.err
    assert cli(f"{SOLVE} --metric euclidean").json["labels"] == [0, 0, 1, 1]


def test_a_missing_geometry_is_unplaced(cli):
    run = cli(SOLVE, a_parquet=written([*WKB[:3], None], {}))
    assert run.code == 2 and "--skip-missing" in run.err
