"""Checks of the arrays and the wording that a user's own rule puts into its shapes."""

from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InfeasibleError, InputError


def floats(values: Any, name: str) -> Array:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind == "f" else array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers.") from None


def vector(values: Any, name: str, length: int | None, per: str) -> Array:
    array = floats(values, name)
    if array.ndim != 1 or length not in (None, len(array)):
        count = "" if length is None else f", {length} in all"
        raise InputError(f"{name} has the shape {array.shape}, but needs one number per {per}{count}.")
    refuse(np.isnan(array), array, name, "Use a number.")
    return array.copy()


def refuse(wrong: Array, values: Array, name: str, advice: str) -> None:
    for at in np.flatnonzero(wrong)[:1]:
        raise InputError(f"{name}[{at}] is {values[at]:g}. {advice}")


def require_ordered(lower: Array, upper: Array, first: str, second: str) -> None:
    for at in np.flatnonzero(lower > upper)[:1]:
        raise InfeasibleError(f"{first}[{at}] is {lower[at]:g}, above {second}[{at}], {upper[at]:g}. Change one.")


def require_wording(wording: str, **values: Any) -> None:
    """Otherwise a slip shows only when a clustering breaks the rule."""
    try:
        wording.format(**values)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"wording {wording!r} cannot be filled in. Its fields are {', '.join(values)}.") from None
