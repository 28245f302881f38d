"""Latitude and longitude, in degrees, on a sphere the size of the Earth."""

import numpy as np

from polyopt import validation
from polyopt.errors import InputError
from polyopt.euclidean import euclidean
from polyopt.kernels import Array

EARTH_RADIUS = 6371.0088  # the mean radius, in km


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
    block = euclidean(first, second)
    block /= 2 * EARTH_RADIUS
    np.arcsin(np.minimum(block, 1.0, out=block), out=block)
    return np.multiply(block, 2 * EARTH_RADIUS, out=block)
