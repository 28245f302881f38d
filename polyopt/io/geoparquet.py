"""Turns the geometry columns of a Parquet file into WKT, so that `places` reads or refuses them as it does in text.

`binary` calls it. Columns are known by GeoParquet's metadata or, without that, by holding well-known binary (WKB).
"""

import json
import math
import struct
from typing import Any

from polyopt.io.places import is_in_degrees

_SHAPES = ("POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION")
_HAS_SRID = 0x20000000  # PostGIS's flag in the type


def geometries_as_wkt(names: list[str], columns: list[list[Any]], metadata: bytes | None) -> dict[str, str]:
    """Rewrite these columns in place. Returns, by column name, the systems that are not latitude and longitude."""
    declared, systems = json.loads(metadata)["columns"] if metadata else {}, {}
    for name, cells in zip(names, columns):
        first = next((cell for cell in cells if cell is not None), None)
        if name not in declared and not (isinstance(first, bytes) and _is_wkb(first)):
            continue
        details = declared.get(name, {})
        if (system := _system_name(details.get("crs")) or _srid(first)) and not is_in_degrees(system):
            systems[name] = system
        cells[:] = [None if cell is None else _as_wkt(cell, details.get("encoding", "WKB")) for cell in cells]
    return systems


def _system_name(crs: Any) -> str | None:
    """`crs` is PROJJSON, or text in older files."""
    if not isinstance(crs, dict):
        return crs
    if identifier := crs.get("id"):
        return f"{identifier['authority']}:{identifier['code']}"
    return None if crs.get("type") == "GeographicCRS" else crs.get("name", "without a name")


def _header(wkb: bytes) -> tuple[str, int, int]:
    """The byte order for `struct`, the type's number without its Z and M, and where the body starts."""
    order = "<" if wkb[0] else ">"
    (code,) = struct.unpack_from(f"{order}I", wkb, 1)
    return order, (code & 0x0FFFFFFF) % 1000, 9 if code & _HAS_SRID else 5


def _is_wkb(cell: bytes) -> bool:
    """An id or a hash may be bytes too, so the test is strict."""
    if len(cell) < 9 or cell[0] > 1:
        return False
    order, kind, start = _header(cell)
    is_known = struct.unpack_from(f"{order}I", cell, 1)[0] & 0x0FFFFFFF < 4000
    return is_known and (len(cell) - start in (16, 24, 32) if kind == 1 else 1 < kind <= len(_SHAPES))


def _srid(cell: Any) -> str | None:
    if not isinstance(cell, bytes) or (header := _header(cell))[2] == 5:
        return None
    (code,) = struct.unpack_from(f"{header[0]}I", cell, 5)
    return f"EPSG:{code}" if code else None


def _as_wkt(cell: Any, encoding: str) -> str:
    """Of shapes other than points, only the name is kept."""
    if encoding == "point":
        return _point(cell["x"], cell["y"])
    if not isinstance(cell, bytes):
        return f"{encoding.upper()} (…)"
    order, kind, start = _header(cell)
    if kind == 1:
        return _point(*struct.unpack_from(f"{order}2d", cell, start))
    if kind == 4 and struct.unpack_from(f"{order}I", cell, start) == (1,):  # as shapefiles often convert
        return _as_wkt(cell[start + 4 :], encoding)
    if not 1 < kind <= len(_SHAPES):
        raise ValueError(f"it has a geometry of the WKB type {kind}, which is no point")
    return f"{_SHAPES[kind - 1]} (…)"


def _point(x: float, y: float) -> str:
    return f"POINT ({x!r} {y!r})" if math.isfinite(x + y) else "POINT EMPTY"
