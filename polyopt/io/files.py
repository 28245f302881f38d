"""Finding and opening the files that the command line names.

`source`, `joins` and the options call it.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from polyopt.errors import InputError
from polyopt.io import binary
from polyopt.io.geojson import read_geojson
from polyopt.io.table import Table, table_from_text
from polyopt.io.text import read_text


def is_workbook(path: Path) -> bool:
    return binary.is_binary(path) and path.suffix.lower() not in (".parquet", ".npy")


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() in (".geojson", ".json")


def may_be_instance(path: Path) -> bool:
    return not (binary.is_binary(path) or is_geojson(path) or path.suffix.lower() in (".csv", ".tsv"))


def read_table(path: Path, header: bool | None = None, sheet: str | None = None) -> Table:
    if binary.is_binary(path):
        return binary.read_binary_table(path, header, sheet)
    return read_geojson(path) if is_geojson(path) else table_from_text(read_text(path), header)


@dataclass(frozen=True)
class Reference:
    """What an option points to: FILE, FILE:COLUMN, WORKBOOK:SHEET or WORKBOOK:SHEET:COLUMN."""

    path: Path
    sheet: str | None = None
    column: str | None = None

    @classmethod
    def find(cls, text: str) -> "Reference | None":
        """None if the text does not start with the name of a file."""
        parts = text.split(":")
        for end in range(len(parts), 0, -1):
            name, rest = ":".join(parts[:end]), parts[end:]
            if os.path.isfile(name):  # unlike Path.is_file, it takes a name that is too long for no file
                sheet = rest.pop(0) if rest and is_workbook(Path(name)) else None
                return cls(Path(name), sheet or None, ":".join(rest) or None)
        return None

    def read(self, option: str, header: bool | None = None) -> Table:
        try:
            return read_table(self.path, header, self.sheet)
        except InputError as error:
            reason = str(error).replace("with --sheet", f"as in {option} {self.path}:SHEET")
            raise InputError(f"{option} {self.path}: {reason}") from error
