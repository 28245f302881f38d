"""What `--out` writes: the user's rows with their cluster, site and distance, as a table, a workbook or GeoJSON."""

import json
from pathlib import Path
from typing import Any

from polyopt.api.tables import Columns, tables
from polyopt.errors import InputError
from polyopt.io import output
from polyopt.io.source import Source
from polyopt.problem import Problem
from polyopt.result import Result


def require_format_fits(path: Path | None, problem: Problem) -> None:
    if path is not None and path.suffix.lower() == ".geojson" and problem.metric != "haversine":
        raise InputError("A .geojson file needs places, with latitude and longitude. Write a .csv or .xlsx file.")


def write_plan(path: Path, source: Source, problem: Problem, result: Result) -> None:
    plan, placed = tables(problem, result), source.points.placed.tolist()
    added = {name: cells for name, cells in plan.points.items() if name != "point"}
    added["cluster"] = [-1 if name is None else name for name in added["cluster"]]
    if path.suffix.lower() == ".geojson":
        output.write_whole(
            path, _geojson(source, problem, result, {"name": plan.points["point"]} | added, plan.clusters)
        )
        return
    for name, cells in added.items():
        values = iter(cells)
        added[name] = [next(values) if is_placed else "unplaced" if name == "cluster" else None for is_placed in placed]
    output.write_rows(path, source.table, added, {"clusters": plan.clusters, "moves": plan.moves}, source.naming)


def _geojson(source: Source, problem: Problem, result: Result, points: Columns, clusters: Columns) -> bytes:
    """A feature per placed row with its own columns, and one per centre. `kind` tells them apart."""
    table = source.points.placed_table()
    own = (
        {}
        if table is None
        else {
            unique: output.typed(table, column, name in source.naming)
            for column, (name, unique) in enumerate(zip(table.names, output.unused_names(table.names, ())))
        }
    )
    points = own | dict(
        zip(output.unused_names(["kind", *points], own), [["point"] * problem.n_points, *points.values()])
    )
    kind = list(points)[len(own)]

    def features(places: Any, columns: Columns) -> list[dict[str, Any]]:
        return [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": place[::-1]},
                "properties": dict(zip(columns, cells)),
            }
            for place, *cells in zip(places.tolist(), *columns.values())
        ]

    found = features(problem.X, points)
    if result.centers is not None:
        found += features(result.centers, {kind: ["centre"] * len(result.centers)} | clusters)
    return json.dumps({"type": "FeatureCollection", "features": found}, ensure_ascii=False).encode()
