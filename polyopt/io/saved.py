"""Saved results: one JSON object, tied to its data by a hash. docs/certificates.md describes the format.

It has `polyopt.save` and `polyopt.load`, which the commands use too.
"""

import base64
import dataclasses
import json
import math
import os
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt.api.choice import Choice
from polyopt.api.structure import Structure
from polyopt.errors import InputError
from polyopt.io.output import write_whole
from polyopt.problem import Problem, require_problem
from polyopt.result import Result, Step

FORMAT, VERSION = "polyopt-result", 2
_ARRAY_TYPES = {"f": "<f8", "i": "<i8", "u": "<i8"}
_RECORDS = {
    kind.__name__: kind
    for kind in (*vars(proofs).values(), Result, Choice, Structure)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def save(
    problem: Problem, result: Result | Choice, path: str | os.PathLike, options: dict[str, Any] | None = None
) -> None:
    """Write a result or a choice of k, with its certificate and a hash of `problem`, all at once or not at all.

    `options` is kept for the command line, which rebuilds the problem from it.
    """
    require_problem(problem)
    if isinstance(result, Result):
        result = dataclasses.replace(result, data_hash=problem.fingerprint)
    elif isinstance(result, Choice):
        hashes = {k: problem.with_k(k).fingerprint for k in result.results}
        stamped = {k: dataclasses.replace(each, data_hash=hashes[k]) for k, each in result.results.items()}
        result = dataclasses.replace(result, results=stamped)
    else:
        raise InputError(f"save takes a Result or a Choice, not a {type(result).__name__}.")
    content = {"format": FORMAT, "version": VERSION, "options": options, "content": _encoded(result)}
    write_whole(Path(path), json.dumps(content, allow_nan=False).encode())


def load(path: str | os.PathLike) -> Any:
    """The Result or Choice in a file that `save` wrote. No code in the file is ever run."""
    return load_with_options(Path(path))[0]


def load_with_options(path: Path) -> tuple[Any, dict[str, Any], int]:
    """Also the format version, since the options of version 1 are as typed, and later ones as resolved."""
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError("it has another format")
        version = saved["version"]
        content = _decoded(saved["content"]) if version in range(1, VERSION + 1) else None
        if version in range(1, VERSION + 1) and not isinstance(content, Result | Choice):
            raise ValueError("it holds no result")
        options = dict(saved["options"] or {})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(
            f"{path} is not a whole saved result ({type(error).__name__}: {error}). Save it again."
        ) from error
    if content is None:
        raise InputError(
            f"{path} has format version {version!r}, and this polyopt reads versions 1 to {VERSION}. Upgrade it."
        )
    return content, options, version


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        kind = _ARRAY_TYPES[value.dtype.kind]
        return {
            "type": "array",
            "dtype": kind,
            "shape": value.shape,
            "data": base64.b64encode(value.astype(kind).tobytes()).decode(),
        }
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name != "index"]  # the data has it
        return {"type": type(value).__name__} | {name: _encoded(getattr(value, name)) for name in names}
    if isinstance(value, Step):
        return {"type": "Step"} | {name: _encoded(part) for name, part in value._asdict().items()}
    if isinstance(value, dict):
        return {"type": "map", "items": _encoded(tuple(value.items()))}
    if isinstance(value, tuple | list):
        return [_encoded(item) for item in value]
    if isinstance(value, Fraction):
        return {"type": "fraction", "numerator": hex(value.numerator), "denominator": hex(value.denominator)}
    value = value.item() if isinstance(value, np.generic) else value
    return {"type": "float", "text": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    kind, parts = value["type"], {name: _decoded(part) for name, part in value.items() if name != "type"}
    if kind == "array":
        if parts["dtype"] not in _ARRAY_TYPES.values():
            raise ValueError("an array has an unknown type")
        return (
            np.frombuffer(base64.b64decode(parts["data"], validate=True), parts["dtype"]).reshape(parts["shape"]).copy()
        )
    if kind == "fraction":
        return Fraction(int(parts["numerator"], 16), int(parts["denominator"], 16))
    if kind in ("map", "float"):
        return dict(parts["items"]) if kind == "map" else float(parts["text"])
    return (Step if kind == "Step" else _RECORDS[kind])(**parts)
