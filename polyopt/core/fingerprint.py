"""The hash that ties a saved result to its problem. Saved files rely on every byte that goes into it."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from polyopt._runtime import validation
from polyopt.core.objectives import ON_MEMBERS, ON_SITES, unlisted_keywords
from polyopt.core.rules import Rule
from polyopt.core.shapes import numbers_of

if TYPE_CHECKING:
    from polyopt.problem import Problem

OF_ROWS = ("fixed", "together", "apart", "connected")  # keywords that name rows


def fingerprint_of(problem: "Problem", rules: list[Rule], own_shapes: list[Any], changes: dict[str, Any]) -> str:
    """`rules` are those of its keywords, and `changes` stand in for its fields."""
    arrays: list[tuple[str, Any]] = []
    digest = hashlib.sha256(f"{problem.objective} {changes.get('metric', problem.metric)}".encode())
    for name in ("X", "weights", "opening_cost", *ON_MEMBERS, *ON_SITES):
        if getattr(problem, name) is not None:
            value = changes.get(name, getattr(problem, name))
            if name in OF_ROWS:
                value = validation.as_rows(value, name, max(problem.n_points, problem.n_sites), pairs=name != "fixed")
            if sparse.issparse(value):
                arrays += [("sparse", np.array(value.shape)), ("starts", value.indptr), ("sites", value.indices)]
                value = value.data
            arrays.append((name, np.unique(value) if name == "fixed" else value))
    unlisted = [rule for rule in rules if vars(rule).keys() & unlisted_keywords()]
    shapes = [shape for rule in unlisted for shape in rule.compile(problem)] + own_shapes
    arrays += [each for shape in shapes for each in numbers_of(shape)]
    for name, value in arrays:
        array = np.ascontiguousarray(value, dtype="<f8")
        digest.update(f" {name} {'x'.join(map(str, array.shape))} ".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()
