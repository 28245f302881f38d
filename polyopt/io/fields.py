"""Results as plain values, for JSON.

The commands print them under `--json`.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from polyopt.api.choice import Choice
from polyopt.api.findings import Audit
from polyopt.api.tables import Tables
from polyopt.io.source import Source
from polyopt.result import Result


def result_fields(result: Result, source: Source) -> dict[str, Any]:
    """The result under its own field names, as plain values. Of the certificate, only its kind.

    Rows and candidates are counted as in their files, and an unplaced row has None.
    """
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
    fields: dict[str, Any] = {name: plain(getattr(result, name)) for name in names} | {"certificate": certificate}
    for name in ("labels", "memberships"):
        if fields[name] is not None:
            values = iter(fields[name])
            fields[name] = [next(values) if is_placed else None for is_placed in source.points.placed]
    if result.center_indices is not None:
        fields["center_indices"] = source.sites.numbers[result.center_indices].tolist()
        fields["sites"] = np.array(source.site_names, object)[result.center_indices].tolist()
    return fields


def plan_fields(plan: Tables) -> dict[str, Any]:
    """The clusters and the moves as a record per row, and the parts of the cost."""
    rows = {
        name: [dict(zip(columns, cells)) for cells in zip(*columns.values())]
        for name, columns in (("clusters", plan.clusters), ("moves", plan.moves))
    }
    return rows | {"costs": plan.costs}


def in_file_rows(audit: Audit, source: Source) -> Audit:
    """The audit with its borderline points counted as in the file, which has the unplaced rows too."""
    if audit.geometry is None:
        return audit
    points = tuple(each._replace(row=int(source.points.numbers[each.row])) for each in audit.geometry.borderline)
    return dataclasses.replace(audit, geometry=dataclasses.replace(audit.geometry, borderline=points))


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


def choice_fields(choice: Choice, source: Source) -> dict[str, Any]:
    """The choice under its own field names."""
    names = [
        field.name
        for field in dataclasses.fields(choice)
        if field.name not in ("results", "infeasibility", "structure")
    ]
    structure = None if choice.structure is None else dataclasses.asdict(choice.structure)
    values = {
        name: plain(getattr(choice, name)) for name in [*names, "runner_up", "margin", "same_for_k_max", "flattens_at"]
    }
    return values | {"structure": structure, "result": result_fields(choice.result, source)}


def plain(value: Any) -> Any:
    """Arrays and tuples as lists, and non-finite numbers, which JSON lacks, as None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
