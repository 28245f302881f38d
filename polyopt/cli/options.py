"""The options that the commands share, and the problem that they describe."""

import gc
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from polyopt.errors import InputError
from polyopt.io.selections import Sites, read_pairs
from polyopt.io.source import Source, read_column, read_source
from polyopt.problem import OBJECTIVES, Problem


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


TimeLimit = Annotated[float, typer.Option(help="Seconds to search for.", rich_help_panel="Search")]
Gap = Annotated[float, typer.Option(help="Stop once 1 − bound/cost is this small.", rich_help_panel="Search")]
RandomState = Annotated[int, typer.Option(help="Seeds the heuristics.", rich_help_panel="Search")]
Workers = Annotated[int, typer.Option(help="Processes that share a long search.", rich_help_panel="Search")]
Scheduler = Annotated[str | None, _option("Search", "The address of a Dask scheduler, whose workers share it instead.")]
Json = Annotated[bool, _option("Output", "Print one JSON object.", "--json")]
Out = Annotated[Path | None, _option("Output", "Write the rows, with their best cluster, to this CSV or xlsx file.")]
Save = Annotated[Path | None, _option("Output", "Save the result with its certificate, for polyopt verify.")]
_PER_POINT = ("weights", "demand")
_AMOUNTS = "a number, a comma-separated list, a column or a file"


@dataclass
class Request:
    """What the command line says about the problem. Each field is an option of every command."""

    file: Annotated[
        Path, typer.Argument(help="A CSV, xlsx, Parquet or npy table, or a benchmark instance.", show_default=False)
    ]
    k: Annotated[int | None, _option("Problem", "The number of clusters.", "-k", "--k")] = None
    objective: Annotated[
        str | None, _option("Problem", f"One of {', '.join(OBJECTIVES)}. The first is the default.")
    ] = None
    metric: Annotated[
        str | None, _option("Problem", "A SciPy name, 'haversine' for latitude and longitude, or 'precomputed'.")
    ] = None
    weights: Annotated[str | None, _option("Problem", "A column or a file with each point's weight.")] = None
    size_min: Annotated[str | None, _option("Problem", f"Least points per cluster: {_AMOUNTS}.")] = None
    size_max: Annotated[str | None, _option("Problem", f"Most points per cluster: {_AMOUNTS}.")] = None
    opening_cost: Annotated[str | None, _option("Problem", f"The cost of opening a site: {_AMOUNTS}.")] = None
    demand: Annotated[str | None, _option("Rules", "A column or a file with each point's demand.")] = None
    load_min: Annotated[str | None, _option("Rules", f"Least demand per cluster: {_AMOUNTS}.")] = None
    load_max: Annotated[str | None, _option("Rules", f"Most demand per cluster: {_AMOUNTS}.")] = None
    candidates: Annotated[str | None, _option("Rules", "A yes/no column of possible centres, or a file of them.")] = (
        None
    )
    fixed: Annotated[
        str | None, _option("Rules", "A yes/no column of sites that stay open, or their numbers from 0.")
    ] = None
    max_distance: Annotated[float | None, _option("Rules", "The farthest that a point may be from its centre.")] = None
    together: Annotated[
        str | None, _option("Rules", "A column whose equal values share a cluster, or a file of row pairs.")
    ] = None
    apart: Annotated[str | None, _option("Rules", "A column whose equal values never do, or a file of row pairs.")] = (
        None
    )
    outliers: Annotated[int | None, _option("Rules", "How many points may be left out.")] = None
    columns: Annotated[str | None, _option("File", "The coordinates' columns, by name or position, as in x,y.")] = None
    header: Annotated[bool | None, _option("File", "Whether the first row holds names.", "--header/--no-header")] = None
    sheet: Annotated[str | None, _option("File", "The sheet of a workbook, if several hold numbers.")] = None
    id: Annotated[str | None, _option("File", "The column that names the rows. It is no coordinate.")] = None
    standardize: Annotated[bool | None, _option("File", "Scale each column to variance 1.", "--standardize")] = None

    @property
    def options(self) -> dict[str, Any]:
        """Those that were given."""
        return {name: value for name, value in vars(self).items() if value is not None and name != "file"}

    def with_defaults(self, options: dict[str, Any]) -> "Request":
        kinds = {field.name: get_args(field.type)[0] for field in fields(self) if field.name != "file"}
        for name, value in options.items():
            if name not in kinds or not isinstance(value, kinds[name]):
                raise InputError(f"The saved option {name}={value!r} cannot be used. Save the result again.")
        return replace(self, **options | self.options)

    @property
    def _amounts(self) -> dict[str, str]:
        given = {
            name: getattr(self, name)
            for name in ("weights", "size_min", "size_max", "opening_cost", "demand", "load_min", "load_max")
        }
        return {name: text for name, text in given.items() if text is not None}

    @property
    def _selections(self) -> list[str]:
        return [text for text in (self.candidates, self.fixed, self.together, self.apart) if text is not None]

    @property
    def input_files(self) -> list[Path]:
        return [self.file, *map(Path, [*self._amounts.values(), *self._selections])]

    def read(self, *reserved: str) -> Source:
        """The file's data, without the columns that other options name."""
        named = [text for name, text in self._amounts.items() if name in _PER_POINT or _as_numbers(text) is None]
        named += [text for text in self._selections if _as_numbers(text) is None]
        columns = self.columns.split(",") if self.columns else None
        gc.disable()  # it would walk a large table's rows again and again, and find no garbage
        try:
            source = read_source(
                self.file, columns, [*named, *reserved, *filter(None, [self.id])], self.header, self.sheet
            )
        finally:
            gc.freeze()
            gc.enable()
        if self.id is not None:
            source.row_names(self.id)  # raises if there is no such column
        if self.standardize:
            if (self.metric or source.defaults.get("metric")) in ("precomputed", "haversine") or Path(
                self.candidates or ""
            ).is_file():
                raise InputError(
                    "--standardize does not fit a distance matrix, haversine or a file of candidates. Leave it out."
                )
            source.standardize()
        return source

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
        keywords |= {
            name: value
            for name, value in ((n, getattr(self, n)) for n in ("k", "metric", "max_distance", "outliers"))
            if value is not None
        }
        if keywords.get("metric") == "haversine":
            source.put_latitude_first()
        elif "metric" not in keywords and not self.standardize:
            source.note_degrees()
        if keywords.get("metric") == "precomputed":
            source.put_columns_in_row_order()
        sites = Sites.read(source, self.candidates, self.header)
        keywords |= {name: self._amount(name, text, source, sites, keywords) for name, text in self._amounts.items()}
        keywords |= {"candidates": sites.coordinates, "fixed": self._fixed(sites)}
        keywords |= {name: read_pairs(source, getattr(self, name), name) for name in ("together", "apart")}
        if keywords.get("k") is None and objective != "facility-location" and needs_k:
            raise InputError("Say how many clusters you want, as in -k 3.")
        return Problem(source.X, **keywords)

    def _fixed(self, sites: Sites) -> Any:
        if self.fixed is None or (numbers := _as_numbers(self.fixed)) is not None:
            return None if self.fixed is None else numbers
        return sites.marked(self.fixed, "--fixed")

    @staticmethod
    def _amount(name: str, text: str, source: Source, sites: Sites, keywords: dict[str, Any]) -> Any:
        option = "--" + name.replace("_", "-")
        if name not in _PER_POINT and (numbers := _as_numbers(text)) is not None:
            return numbers
        table = source.table if name in _PER_POINT else sites.table
        if table is not None and (table.column_index(text) is not None or not Path(text).is_file()):
            return table.numbers([table.require_column(text, option)])[:, 0]
        per_column = name not in _PER_POINT and keywords.get("metric") == "precomputed"
        length = (
            source.X.shape[per_column] if name in _PER_POINT or sites.coordinates is None else len(sites.coordinates)
        )
        return read_column(Path(text), length, option).numbers([0])[:, 0]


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
