"""Whether a record has the form that its types declare.

It runs before any checker. So a checker may rely on types, and an exception inside one is the checker's own bug.
"""

import dataclasses
import numbers
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from polyopt import proofs
from polyopt.certificates.replay import require

_DEEPEST = 60  # levels of records inside records


def require_form(value: Any, kind: Any, name: str, depth: int = 0) -> None:
    require(depth < _DEEPEST, "The record is malformed: it is nested too deeply.")
    require(_fits(value, kind, name, depth + 1), f"The record is malformed: `{name}` has the wrong type or shape.")


def require_fields(record: Any, depth: int = 0) -> None:
    for name, kind in _declared(record.__class__).items():
        require_form(getattr(record, name), kind, name, depth)


@cache
def _declared(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _fits(value: Any, kind: Any, name: str, depth: int) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part, name, depth) for part in parts)
    if origin is Annotated:
        return isinstance(value, np.ndarray) and value.dtype.kind in parts[1] and value.ndim == parts[2]
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin is tuple:
        if not isinstance(value, tuple | list):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(value) == len(parts) and all(_fits(*each, name, depth) for each in zip(value, parts))
    if origin is dict:
        return isinstance(value, dict) and _fits(list(value.items()), tuple[tuple[parts], ...], name, depth)  # type: ignore[valid-type]
    if kind is bool:
        return isinstance(value, bool | np.bool_)
    if kind in (int, float):
        is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        return abs(int(value)) < 2**62 if is_whole else kind is float and isinstance(value, float | np.floating)
    if kind is not Any and not isinstance(value, kind):
        return False
    if dataclasses.is_dataclass(value) and (kind is not Any or isinstance(value, proofs.Record)):
        require_fields(value, depth)
    return True
