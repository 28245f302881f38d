"""Latitude and longitude, in degrees, on a sphere the size of the Earth.

`Distances` takes great-circle distances from here, and k-means the places as points in space.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt.core.euclidean import euclidean
from polyopt.errors import InputError

EARTH_RADIUS = 6371.0088  # the mean radius, in km

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\W\d_]+")
_LATITUDE = re.compile(r"latt?(itud[a-z]*|deg|dd)?")
_LONGITUDE = re.compile(r"(lon|lng|long)(deg|dd)?|longt?itud[a-z]*")
_UNITS = {"deg", "degree", "degrees", "decimal", "dd", "n", "e", "north", "east", "x", "y"}


def place_columns(names: Iterable[object]) -> tuple[int, int] | None:
    """The positions of the latitude and the longitude among column names, if both are there.

    "lat" and "long" also mean other things, as in "long term", so beside them the two names must have the same words.
    """
    texts = [str(name) for name in names]
    latitudes, longitudes = _named(texts, _LATITUDE), _named(texts, _LONGITUDE)
    pairs = [(a, b) for a in latitudes for b in longitudes if latitudes[a] == longitudes[b]]
    if not pairs:
        pairs = [(a, b) for a in latitudes for b in longitudes if all("itud" in texts[c].lower() for c in (a, b))]
    pairs = [(a, b) for a, b in pairs if a != b]
    if len(pairs) > 1:
        listed = "; ".join(f"{texts[a]}, {texts[b]}" for a, b in pairs[:10])
        raise InputError(f"Several pairs of columns could be latitude and longitude ({listed}). Choose one pair.")
    return pairs[0] if pairs else None


def has_longitude_first(names: Sequence[object]) -> bool:
    """For two columns that are known to be places, where one telling name is enough."""
    texts = [str(name) for name in names]
    latitudes, longitudes = _named(texts, _LATITUDE), _named(texts, _LONGITUDE)
    return len(texts) == 2 and (list(longitudes) == [0] or list(latitudes) == [1])


def _named(names: list[str], axis: re.Pattern[str]) -> dict[int, list[str]]:
    """The positions of the names that have a word for this axis, each with its other words."""
    found = {}
    for position, name in enumerate(names):
        words = [word.lower() for word in _WORD.findall(name)]
        if any(map(axis.fullmatch, words)):
            found[position] = [word for word in words if not axis.fullmatch(word) and word not in _UNITS]
    return found


def require_degrees(places: Array, name: str) -> None:
    if places.shape[1] != 2:
        raise InputError(
            f"metric='haversine' needs two columns, latitude then longitude, but {name} has {places.shape[1]}."
        )
    way_out = "Latitude, the first column, runs from −90 to 90, and longitude from −180 to 180. Are they swapped?"
    validation.refuse_where(np.abs(places) > [90, 180], places, name, "out-of-range", way_out)


def in_space(places: Array) -> Array:
    """Coordinates in km from the centre of the Earth."""
    latitude, longitude = np.radians(places).T
    ring = np.cos(latitude)
    return EARTH_RADIUS * np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def in_degrees(points: Array) -> Array:
    """The places on the surface above these points."""
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def great_circle(first: Array, second: Array) -> Array:
    """All distances in km between two tables of points in space."""
    return arcs(euclidean(first, second))


def arcs(block: Array) -> Array:
    """The arcs over these chords, in their place."""
    block /= 2 * EARTH_RADIUS
    np.arcsin(np.minimum(block, 1.0, out=block), out=block)
    return np.multiply(block, 2 * EARTH_RADIUS, out=block)
