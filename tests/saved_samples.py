"""The files that releases saved, with the keywords of their problems."""

import dataclasses
import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "samples"
SPECS = {
    f"{listing.parent.name}/{name}": spec
    for listing in sorted(FOLDER.glob("v*/problems.json"))
    for name, spec in json.loads(listing.read_text()).items()
}


def spec_of(name):
    listed = {key: np.array(value) if isinstance(value, list) else value for key, value in SPECS[name].items()}
    return {"objective": "kmeans"} | listed


def path_of(name):
    return FOLDER / f"{name}.json"


def records_in(value):
    """Every dataclass inside a value, outermost first."""
    if dataclasses.is_dataclass(value):
        yield value
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from records_in(part)
