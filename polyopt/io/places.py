"""Places on the Earth in a table: a latitude and a longitude column, or a column of WKT points.

`source` and `coordinates` find them by name or by content, and check their range here.
"""

import re
from dataclasses import replace

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.core import sphere
from polyopt.errors import InputError
from polyopt.io.cells import Stored
from polyopt.io.table import Table

_WKT = re.compile(
    r"(SRID=\d+; *)?(?P<shape>(MULTI)?(POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION) *(ZM?|M)? *(?P<body>\(.*|EMPTY)",
    re.IGNORECASE | re.DOTALL,
)
_POINT_BODY = re.compile(
    r"\( *(?P<x>{0}) +(?P<y>{0})( +{0}){{0,2}} *\)".format(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
)
# WGS 84, NAD83 and ETRS89, which agree to within metres.
_IN_DEGREES = re.compile(r"(.*[:/])?(CRS:?8[34]h?|4326|4979|4269|4258)", re.IGNORECASE)


def is_in_degrees(system: str) -> bool:
    return bool(_IN_DEGREES.fullmatch(system))


def refuse_other_system(table: Table, column: int) -> None:
    if system := table.other_systems.get(table.names[column]):
        raise InputError(
            f"Column '{table.names[column]}' is in the system {system}, not in WGS 84 latitude and longitude. "
            "Export the layer as EPSG:4326 or, for distances on a flat map, add --metric euclidean."
        )


def find_places(table: Table, among: list[int]) -> list[int] | None:
    """The columns of the latitude and the longitude, in the file's order, or else the one of WKT."""
    try:
        found = sphere.place_columns(table.names[column] for column in among)
    except InputError as error:
        raise InputError(f"{str(error).removesuffix('.')} with --columns.") from error
    if found is not None:
        return sorted(among[position] for position in found)
    geometries = [column for column in among if holds_wkt(table, column)]
    if len(geometries) > 1:
        names = ", ".join(table.names[column] for column in geometries)
        raise InputError(f"Several columns hold geometries ({names}). Choose one with --columns.")
    return geometries or None


def holds_wkt(table: Table, column: int) -> bool:
    return any(_WKT.fullmatch(row[column].strip()) for row in table.rows[:200])


def wkt_coordinates(table: Table, column: int) -> Table:
    """The points as a table of x, which is the longitude, and y. A cell that holds no geometry is kept in both."""
    rows: list[list[str]] = []
    for place, text in zip(table.places, table.texts(column)):
        geometry = _WKT.fullmatch(text)
        if geometry and geometry["shape"].upper() != "POINT":
            raise InputError(
                f"{table.row_word} {place}, column '{table.names[column]}' holds a {geometry['shape'].upper()}, and "
                "only points can be clustered. Export the centroids, or name other coordinates with --columns."
            )
        point = geometry and _POINT_BODY.fullmatch(geometry["body"])
        rows.append([Stored(point["x"]), Stored(point["y"])] if point else [text, text])
    return replace(table, names=[table.names[column]] * 2, rows=rows, label_columns=[])


def require_degrees(places: Array, table: Table, columns: list[int]) -> None:
    """`places` has a row for each of the table's, latitude first, taken from these columns."""
    for row, axis in np.argwhere(np.abs(places) > [90, 180])[:1]:
        kind, limit = (("latitude", 90), ("longitude", 180))[axis]
        could_be_swapped = (np.abs(places) <= [180, 90]).all()
        raise InputError(
            f"{table.row_word} {table.places[row]}, column '{table.names[columns[axis]]}' has the {kind} "
            f"{places[row, axis]:.10g}, which is out of range: it runs from -{limit} to {limit}. "
            + ("Are latitude and longitude swapped? " if could_be_swapped else "Correct it. ")
            + "If these are coordinates on a flat map, add --metric euclidean."
        )
