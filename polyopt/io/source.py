"""From the main file to the numbers of a problem, saying how it was read.

Every command calls `read_source`, which picks the reader for the file's format.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.errors import InputError
from polyopt.io import coordinates, files, matrices, pair_tables, places
from polyopt.io.instances import Instance, read_instance
from polyopt.io.rows import Rows
from polyopt.io.table import Table
from polyopt.io.text import read_text


@dataclass(frozen=True)
class Reading:
    """The options that say how to read the main file. `reserved` names columns with another use, if they exist."""

    columns: str | None = None
    metric: str | None = None
    header: bool | None = None
    sheet: str | None = None
    id: str | None = None
    origin: str | None = None
    destination: str | None = None
    distance: str | None = None
    problem: int | None = None
    standardize: bool | None = None
    skip_missing: bool | None = None
    fixed: list[str] | None = None
    reserved: Collection[str] = ()

    def refuse(self, names: Collection[str], reason: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} has no meaning for {reason}. Leave it out.")

    def reserved_columns(self, table: Table) -> set[int | None]:
        return {table.column_index(name) for name in (*self.reserved, *filter(None, [self.id]))}

    def chosen_columns(self, table: Table) -> list[int] | None:
        if self.columns is None:
            return None
        return [table.require_column(name, "--columns") for name in self.columns.split(",")]


@dataclass
class Source:
    """A file's points or distances. `defaults` and `conventions` are as for `Instance`.

    `sites` is `points` where the points are their own candidates. `resolved` holds the options that repeat this
    reading whatever the defaults are, and `joined` those that were matched by name.
    """

    X: Array
    notes: list[str]
    points: Rows
    sites: Rows
    defaults: dict[str, Any] = field(default_factory=dict)
    conventions: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    candidates: Array | None = None
    resolved: dict[str, Any] = field(default_factory=dict)
    joined: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)

    @property
    def table(self) -> Table | None:
        """A row per point, with the unplaced ones."""
        return self.points.table

    @property
    def row_names(self) -> list[str]:
        """A name for each point of the problem."""
        return self.points.shown_names("point")

    @property
    def site_names(self) -> list[str]:
        """A name for each candidate of the problem."""
        return self.sites.shown_names("point" if self.sites is self.points else "candidate")

    @property
    def naming(self) -> set[str]:
        """The columns that were read as names of rows or of clusters."""
        return {*self.label_names, *filter(None, [self.points.id_column])}

    def standardize(self) -> None:
        spread = self.X.std(axis=0)
        self.X = (self.X - self.X.mean(axis=0)) / np.where(np.ptp(self.X, axis=0) > 0, spread, 1)
        self.notes.append(
            "Each column was scaled to mean 0 and variance 1. Costs, distances and centres are in those units."
        )


def read_content(path: Path, reading: Reading) -> Instance | Table:
    if not files.is_workbook(path):
        reading.refuse(["sheet"], "a file that is no workbook")
    if files.may_be_instance(path) and (instance := read_instance(read_text(path), reading.problem)) is not None:
        return instance
    reading.refuse(["problem"], "a table")
    return files.read_table(path, reading.header, reading.sheet)


def read_source(path: Path, reading: Reading) -> Source:
    """Read a benchmark instance, a row per pair, a distance matrix or a row per point."""
    content = read_content(path, reading)
    if isinstance(content, Instance):
        return _from_instance(content, reading)
    if (reading.origin, reading.destination, reading.distance) != (None, None, None):
        return _from_pairs(content, reading)
    if reading.metric == "precomputed":
        return _from_matrix(content, reading)
    return _from_points(content, reading, files.is_geojson(path))


def _from_instance(instance: Instance, reading: Reading) -> Source:
    for_tables = ("columns", "header", "id", "origin", "destination", "distance", "skip_missing")
    reading.refuse(for_tables, f"this file ({instance.description})")
    points = Rows.counted(len(instance.X))
    is_matrix = (reading.metric or instance.defaults.get("metric")) == "precomputed"
    sites = Rows.counted(instance.X.shape[1]) if is_matrix else points
    return Source(instance.X, [f"Read {instance.description}."], points, sites, instance.defaults, instance.conventions)


def _from_pairs(table: Table, reading: Reading) -> Source:
    reading.refuse(["columns", "id", "skip_missing"], "a table with a row per pair")
    if reading.metric not in (None, "precomputed"):
        reading.refuse(["metric"], "a table with a row per pair, which holds the distances")
    given = {"--origin": reading.origin, "--destination": reading.destination, "--distance": reading.distance}
    if lacking := [option for option, name in given.items() if name is None]:
        raise InputError(
            f"A table with a row per pair needs {' and '.join(lacking)} too. "
            f"The columns are {', '.join(table.names[:30])}."
        )
    columns = [table.require_column(str(name), option) for option, name in given.items()]
    X, points, sites, notes = pair_tables.read_pair_table(table, *columns)
    return Source(X, [*table.notes, *notes], points, sites, {"metric": "precomputed", "objective": "kmedian"})


def _from_matrix(table: Table, reading: Reading) -> Source:
    reading.refuse(["skip_missing"], "a distance matrix, where inf marks a pair that cannot be used")
    if reading.columns is None:
        pair_tables.refuse_pair_table(table, (), as_matrix=True)
    if reading.header is None:
        table = matrices.with_numbered_header(table)
    reserved, columns = reading.reserved_columns(table), reading.chosen_columns(table)
    reserved -= matrices.sites_among(table, reading.fixed or [])
    if reading.id is None:
        labels = matrices.find_labels(table, {*reserved, *(columns or [])})
    else:
        labels = table.require_column(reading.id, "--id")
    if columns is None:
        columns = coordinates.measured_columns(table, {*reserved, labels})
        if labels is None:
            matrices.refuse_numbered_rows(table, columns)
    points = Rows(np.ones(len(table.rows), bool), table)
    points.name_by(labels)
    points.coordinates = matrices.in_row_order(table, columns, points.keys)
    X = matrices.read_distances(table, points.coordinates)
    if reading.columns is None:
        coordinates.refuse_row_counter(table, points.coordinates, X)
    coordinates.refuse_unnamed_total(table.places[-1], X)
    names = [table.names[column] for column in points.coordinates]
    notes = _describe(points, {*reserved, labels}, reading)
    notes += ["The columns were put in the order of the rows' labels."] * (points.coordinates != columns)
    sites = Rows.counted(len(names), names if table.has_header else None)
    if len(sites) == len(points):
        sites.table, sites.coordinates = table, points.coordinates
        sites.names = sites.names or (None if X.diagonal().any() else points.names)
    resolved = {"columns": coordinates.as_option(table, columns)}
    return Source(X, notes, points, sites, columns=names, resolved=resolved)


def _from_points(table: Table, reading: Reading, is_geojson: bool) -> Source:
    reserved = reading.reserved_columns(table)
    columns = reading.chosen_columns(table) or _default_columns(table, reading, is_geojson)
    are_places = len(columns) <= 2 and places.find_places(table, columns) == sorted(columns)
    metric = reading.metric or ("haversine" if are_places and not reading.standardize else None)
    on_earth, names = metric == "haversine", [table.names[column] for column in columns]
    resolved = {"columns": coordinates.as_option(table, columns)}
    if are_places and len(columns) == 1:
        names = ["latitude", "longitude"] if on_earth else ["x", "y"]
    elif on_earth and sphere.has_longitude_first(names):
        columns, names = columns[::-1], names[::-1]
    points = Rows(np.ones(len(table.rows), bool), table, coordinates=columns)
    points.name_by(None if reading.id is None else table.require_column(reading.id, "--id"))
    remarks: list[str] = []
    X = coordinates.read_coordinates(points, on_earth, bool(reading.skip_missing), remarks)
    if reading.columns is None and not are_places:
        coordinates.refuse_row_counter(table, columns, X)
    coordinates.refuse_unnamed_total(table.places[points.numbers[-1]], X)
    if on_earth and reading.metric is None:
        remarks.append("These are places, so distances are great-circle km (--metric haversine).")
    notes = [*_describe(points, reserved, reading), *remarks]
    return Source(X, notes, points, points, {"metric": metric} if metric else {}, columns=names, resolved=resolved)


def _default_columns(table: Table, reading: Reading, is_geojson: bool) -> list[int]:
    reserved = reading.reserved_columns(table)
    free = [column for column in range(len(table.names)) if column not in reserved]
    pair_tables.refuse_pair_table(table, reserved, by_shape=False)
    if found := places.find_places(table, free[-2:] if is_geojson else free):  # the geometry follows the properties
        if reading.standardize and len(found) == 2:  # scaling suggests features rather than a map
            coordinates.refuse_further_numbers(table, found, coordinates.measured_columns(table, reserved))
        return found
    measured = coordinates.measured_columns(table, reserved)
    if axes := coordinates.axis_columns(table, measured):
        coordinates.refuse_further_numbers(table, axes, measured)
    else:
        pair_tables.refuse_pair_table(table, reserved)
    return measured


def _describe(points: Rows, reserved: Collection[int | None], reading: Reading) -> list[str]:
    table, used = points.table, {*points.coordinates, *reserved}
    assert table is not None
    left_out = [name or "(unnamed)" for column, name in enumerate(table.names) if column not in used]
    names = [table.names[column] for column in points.coordinates]
    return [
        *table.notes,
        *[f"Left out: {_shortened(left_out)}."] * bool(left_out and reading.columns is None),
        f"Read {len(points)} rows, using the column{'s' * (len(names) > 1)} {_shortened(names)}.",
    ]


def _shortened(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:10], "…", names[-1]])
