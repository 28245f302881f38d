"""GeoJSON points, as a table with one row per feature.

`files` calls it by the file's suffix.
"""

import json
from pathlib import Path
from typing import Any

from polyopt.errors import InputError
from polyopt.io.cells import Stored
from polyopt.io.places import is_in_degrees
from polyopt.io.table import Table
from polyopt.io.text import read_text


def read_geojson(path: Path) -> Table:
    """The features' id and properties, then `latitude` and `longitude`. A row's place is its feature's number."""
    try:
        document = json.loads(read_text(path), parse_float=Stored, parse_int=Stored)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as GeoJSON ({error}).") from error
    features = _features(document, path)
    for holder in (document, *features):
        _require_degrees(holder)
    places = list(range(1, len(features) + 1))
    coordinates = [_latitude_and_longitude(feature.get("geometry"), place) for place, feature in zip(places, features)]
    properties = [feature.get("properties") or {} for feature in features]
    keys = list(dict.fromkeys(key for values in properties for key in values))
    ids = [feature.get("id") for feature in features]
    has_id = any(given is not None for given in ids)
    taken = {"latitude", "longitude", *["id"] * has_id}
    names = ["id"] * has_id + [f"{key} (property)" if key.casefold() in taken else key for key in keys]
    rows = [
        [*map(_as_text, [given] * has_id + [values.get(key) for key in keys]), *point]
        for given, values, point in zip(ids, properties, coordinates)
    ]
    return Table([*names, "latitude", "longitude"], True, rows, places, label_columns=[0] * has_id, row_word="Feature")


def _features(document: Any, path: Path) -> list[dict[str, Any]]:
    kind = document.get("type") if isinstance(document, dict) else None
    if kind is None or kind == "Topology":
        raise InputError(f"{path} is JSON, but not GeoJSON. Save it as a FeatureCollection of points, or as CSV.")
    if kind == "FeatureCollection":
        features = document.get("features")
    else:
        features = [document if kind == "Feature" else {"geometry": document}]
    if not isinstance(features, list) or not features:
        raise InputError(f"{path} has no features.")
    for place, feature in enumerate(features, 1):
        if not isinstance(feature, dict) or not isinstance(feature.get("properties") or {}, dict):
            raise InputError(f"Entry {place} of {path} is not a GeoJSON feature.")
    return features


def _require_degrees(holder: dict[str, Any]) -> None:
    if not (crs := holder.get("crs")):
        return
    details = crs.get("properties") if isinstance(crs, dict) else None
    name = str(details.get("name") or details.get("code") or details if isinstance(details, dict) else crs)
    if not is_in_degrees(name):
        raise InputError(
            f"The coordinates are in the system {name}, not in WGS 84 latitude and longitude. "
            "Export the layer as EPSG:4326, or its x and y as CSV."
        )


def _latitude_and_longitude(geometry: Any, place: int) -> list[str]:
    if geometry is None:
        return ["", ""]
    if not isinstance(geometry, dict) or "type" not in geometry:
        raise InputError(f"The geometry of feature {place} has no type.")
    _require_degrees(geometry)
    kind, position = geometry["type"], geometry.get("coordinates")
    if kind == "MultiPoint" and isinstance(position, list) and len(position) == 1:  # as shapefiles often convert
        kind, position = "Point", position[0]
    if kind != "Point":
        raise InputError(f"Feature {place} is a {kind}, but only points can be read. Export the centroids instead.")
    if position in (None, [], [None, None]):
        return ["", ""]
    if not isinstance(position, list) or len(position) < 2 or not all(isinstance(part, str) for part in position[:2]):
        raise InputError(f"The coordinates of feature {place} are not a longitude and a latitude.")
    return [position[1], position[0]]


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    """A nested value with its numbers as numbers again."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return json.loads(value) if isinstance(value, Stored) else value
