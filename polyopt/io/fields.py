"""Results as plain values, for JSON."""

import dataclasses
import math
from typing import Any

from polyopt.auditing.findings import Audit
from polyopt.result import Result
from polyopt.selection.choice import Choice


def result_fields(result: Result) -> dict[str, Any]:
    """The result under its own field names, as plain values. Of the certificate, only its kind."""
    names = (
        "status",
        "stopped_by",
        "cost",
        "lower_bound",
        "gap",
        "seconds",
        "note",
        "center_indices",
        "centers",
        "labels",
        "memberships",
    )
    certificate = None if result.certificate is None else type(result.certificate).__name__
    return {name: plain(getattr(result, name)) for name in names} | {"certificate": certificate}


def audit_fields(audit: Audit) -> dict[str, Any]:
    """The audit under its own field names, without `best`."""
    fields = {
        name: plain(getattr(audit, name))
        for name in ("cost", "gap", "excess", "relative_excess", "ratio", "worst_case", "violations")
    }
    fields["local_optimum"] = None if audit.local_optimum is None else bool(audit.local_optimum)
    if (shape := audit.geometry) is None:
        return fields | {"geometry": None}

    def part(value: Any, *names: str) -> Any:
        return None if value is None else {name: plain(getattr(value, name)) for name in names}

    geometry = part(shape, "margin", "note") | {
        "vertex": None if shape.vertex is None else bool(shape.vertex),
        "stability": part(shape.stability, "value", "upper_bound", "sites"),
        "volume": part(shape.volume, "value", "log10", "rel_error", "reason"),
        "borderline": [part(point, "row", "distance", "towards") for point in shape.borderline],
    }
    return fields | {"geometry": geometry}


def choice_fields(choice: Choice) -> dict[str, Any]:
    """The choice under its own field names."""
    names = [
        field.name
        for field in dataclasses.fields(choice)
        if field.name not in ("results", "infeasibility", "structure")
    ]
    structure = None if choice.structure is None else dataclasses.asdict(choice.structure)
    values = {name: plain(getattr(choice, name)) for name in [*names, "runner_up", "margin", "same_for_k_max"]}
    return values | {"structure": structure, "result": result_fields(choice.result)}


def plain(value: Any) -> Any:
    """Arrays and tuples as lists, and non-finite numbers, which JSON lacks, as None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
