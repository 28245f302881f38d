"""The options that the commands share, and the problem that they describe."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from polyopt.errors import InputError
from polyopt.io.source import Source, read_column, read_source
from polyopt.problem import OBJECTIVES, Problem


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


TimeLimit = Annotated[float, typer.Option(help="Seconds to search for.", rich_help_panel="Search")]
Gap = Annotated[float, typer.Option(help="Stop once 1 − bound/cost is this small.", rich_help_panel="Search")]
RandomState = Annotated[int, typer.Option(help="Seeds the heuristics.", rich_help_panel="Search")]
Json = Annotated[bool, _option("Output", "Print one JSON object.", "--json")]
Out = Annotated[Path | None, _option("Output", "Write the rows, with their best cluster, to this CSV file.")]
_AMOUNTS = "a number, a comma-separated list, a column or a file"


@dataclass
class Request:
    """What the command line says about the problem. Each field is an option of every command."""

    file: Annotated[Path, typer.Argument(help="A CSV table, or an OR-Library or TSPLIB instance.", show_default=False)]
    k: Annotated[int | None, _option("Problem", "The number of clusters.", "-k", "--k")] = None
    objective: Annotated[
        str | None, _option("Problem", f"One of {', '.join(OBJECTIVES)}. The first is the default.")
    ] = None
    metric: Annotated[str | None, _option("Problem", "A SciPy name, or 'precomputed' for a distance matrix.")] = None
    weights: Annotated[str | None, _option("Problem", "A column or a file with each point's weight.")] = None
    size_min: Annotated[str | None, _option("Problem", f"Least points per cluster: {_AMOUNTS}.")] = None
    size_max: Annotated[str | None, _option("Problem", f"Most points per cluster: {_AMOUNTS}.")] = None
    opening_cost: Annotated[str | None, _option("Problem", f"The cost of opening a site: {_AMOUNTS}.")] = None
    columns: Annotated[str | None, _option("File", "The coordinates' columns, by name or position, as in x,y.")] = None
    header: Annotated[bool | None, _option("File", "Whether the first row holds names.", "--header/--no-header")] = None

    @property
    def _amounts(self) -> dict[str, str]:
        given = {name: getattr(self, name) for name in ("weights", "size_min", "size_max", "opening_cost")}
        return {name: text for name, text in given.items() if text is not None}

    @property
    def input_files(self) -> list[Path]:
        return [self.file, *map(Path, self._amounts.values())]

    def read(self, *reserved: str) -> Source:
        """The file's data, without the columns that other options name."""
        named = [text for name, text in self._amounts.items() if name == "weights" or _as_numbers(text) is None]
        return read_source(
            self.file, self.columns.split(",") if self.columns else None, [*named, *reserved], self.header
        )

    def problem(self, source: Source, default_k: int | None = None, needs_k: bool = True) -> Problem:
        keywords = dict(source.defaults)
        objective = keywords["objective"] = self.objective or keywords.get("objective", "kmeans")
        if objective != "facility-location":
            keywords.pop("opening_cost", None)
            keywords["k"] = default_k or keywords.get("k")
        else:
            keywords.pop("k", None)
        if self.metric is None and objective in source.conventions:
            keywords["metric"] = source.conventions[objective]
            source.notes.append(
                f"Distances are {keywords['metric']}, as in the literature; --metric euclidean keeps them exact."
            )
        keywords |= {name: value for name, value in (("k", self.k), ("metric", self.metric)) if value is not None}
        keywords |= {name: self._amount(name, text, source, keywords) for name, text in self._amounts.items()}
        if keywords.get("k") is None and objective != "facility-location" and needs_k:
            raise InputError("Say how many clusters you want, as in -k 3.")
        return Problem(source.X, **keywords)

    @staticmethod
    def _amount(name: str, text: str, source: Source, keywords: dict[str, Any]) -> Any:
        option = "--" + name.replace("_", "-")
        if name != "weights" and (numbers := _as_numbers(text)) is not None:
            return numbers
        if source.table is not None and (source.table.column_index(text) is not None or not Path(text).is_file()):
            return source.table.numbers([source.table.require_column(text, option)])[:, 0]
        per_column = name != "weights" and keywords.get("metric") == "precomputed"
        return read_column(Path(text), source.X.shape[per_column], option).numbers([0])[:, 0]


def _as_numbers(text: str) -> float | list[float] | None:
    try:
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        return None


def taking_request(command: Callable[..., None]) -> Callable[..., None]:
    """Present the fields of the command's first parameter, a Request, to Typer as its own parameters."""
    shared = list(inspect.signature(Request).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]

    def run(**values: Any) -> None:
        command(Request(**{field.name: values.pop(field.name) for field in fields(Request)}), **values)

    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shared + own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run
