"""The options that the commands share, and the problem that they describe.

`main` wraps each command in `taking_request`, which makes the fields of `Request` its options.
"""

import gc
import inspect
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np
import typer
from typer.core import TyperCommand

from polyopt.cli import rule_options
from polyopt.core.objectives import OBJECTIVES, objective_named
from polyopt.core.territories import numbered
from polyopt.engine.strategy import showing_log
from polyopt.errors import InputError
from polyopt.io import joins, selections
from polyopt.io.files import Reference
from polyopt.io.rows import Rows
from polyopt.io.source import Reading, Source, read_source
from polyopt.problem import Problem


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


TimeLimit = Annotated[float, typer.Option(help="Seconds to search for.", rich_help_panel="Search")]
Gap = Annotated[float, typer.Option(help="Stop once 1 − bound/cost is this small.", rich_help_panel="Search")]
RandomState = Annotated[int, typer.Option(help="Seeds the heuristics.", rich_help_panel="Search")]
Workers = Annotated[int, typer.Option(help="Processes that share a long search.", rich_help_panel="Search")]
Scheduler = Annotated[str | None, _option("Search", "The address of a Dask scheduler, whose workers share it instead.")]
Json = Annotated[bool, _option("Output", "Print one JSON object.", "--json")]
Out = Annotated[
    Path | None, _option("Output", "Write the rows, with their cluster, site and distance, as CSV, xlsx or GeoJSON.")
]
Save = Annotated[Path | None, _option("Output", "Save the result with its certificate, for polyopt verify.")]
Verbose = Annotated[bool, _option("Output", "Log each method, and why it runs, on standard error.", "--verbose")]
_PER_POINT = ("weights", "demand")
_SELECTIONS = ("fixed", "together", "apart")
_REPEATABLE = (*_SELECTIONS, "balance", "quota")
_LOAD_OPTIONS = ("demand", "load_min", "load_max")
_AMOUNTS = "a number, a comma-separated list, a column or a file"


@dataclass
class Request:
    """What the command line says about the problem. Each field is an option of every command."""

    file: Annotated[
        Path,
        typer.Argument(help="A CSV, xlsx, Parquet, npy or GeoJSON file, or a benchmark instance.", show_default=False),
    ]
    k: Annotated[int | None, _option("Problem", "The number of clusters.", "-k", "--k")] = None
    objective: Annotated[
        str | None, _option("Problem", f"One of {', '.join(OBJECTIVES)}. The first is the default.")
    ] = None
    metric: Annotated[
        str | None, _option("Problem", "A SciPy name, 'haversine' (the default for places), or 'precomputed'.")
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
        list[str] | None, _option("Rules", "Sites that stay open: a yes/no column, a file, names, or numbers from 0.")
    ] = None
    max_distance: Annotated[float | None, _option("Rules", "The farthest that a point may be from its centre.")] = None
    together: Annotated[
        list[str] | None, _option("Rules", "A column whose equal values share a cluster, or a file of pairs.")
    ] = None
    apart: Annotated[
        list[str] | None, _option("Rules", "A column whose equal values never do, or a file of pairs.")
    ] = None
    outliers: Annotated[int | None, _option("Rules", "How many points may be left out.")] = None
    service_level: Annotated[
        str | None, _option("Rules", "A radius, and the share of the weight that is served within it, as in 300:95%.")
    ] = None
    balance: Annotated[
        list[str] | None, _option("Rules", "A column to balance, as in revenue:5% or hours:100..400. Repeatable.")
    ] = None
    quota: Annotated[
        list[str] | None, _option("Rules", "Rows per category and cluster, as in gender:f=2..3 or gender:2..4.")
    ] = None
    current: Annotated[str | None, _option("Rules", "A column or a file with today's clusters; blank if new.")] = None
    current_sites: Annotated[str | None, _option("Rules", "The same with the names of today's sites.")] = None
    max_moves: Annotated[int | None, _option("Rules", "How many points may move from today's plan.")] = None
    move_cost: Annotated[str | None, _option("Rules", "The cost of a move: a number, a column or a file.")] = None
    connected: Annotated[
        str | None, _option("Rules", "Keep clusters in one piece: a file of pairs, or 'neighbours' for Delaunay's.")
    ] = None
    split: Annotated[bool | None, _option("Rules", "Let a point be shared among sites.", "--split")] = None
    columns: Annotated[str | None, _option("File", "The coordinates' columns, by name or position, as in x,y.")] = None
    header: Annotated[bool | None, _option("File", "Whether the first row holds names.", "--header/--no-header")] = None
    sheet: Annotated[str | None, _option("File", "The sheet of a workbook, if several hold numbers.")] = None
    id: Annotated[str | None, _option("File", "The column that names the rows, by which other files are joined.")] = (
        None
    )
    standardize: Annotated[bool | None, _option("File", "Scale each column to variance 1.", "--standardize")] = None
    skip_missing: Annotated[
        bool | None, _option("File", "Leave rows without coordinates unplaced, and solve the rest.", "--skip-missing")
    ] = None
    origin: Annotated[str | None, _option("File", "With a row per pair: the column of the points to serve.")] = None
    destination: Annotated[str | None, _option("File", "With a row per pair: the column of the candidates.")] = None
    distance: Annotated[str | None, _option("File", "With a row per pair: the column of distances or times.")] = None
    problem: Annotated[int | None, _option("File", "Which problem of an OR-Library file with several, from 1.")] = None

    @property
    def options(self) -> dict[str, Any]:
        """Those that were given."""
        return {name: value for name, value in vars(self).items() if value not in (None, []) and name != "file"}

    def resolved(self, source: Source, problem: Problem) -> dict[str, Any]:
        """The options with their defaults filled in, so that they keep their meaning if a default changes."""
        filled = source.resolved | {"objective": problem.objective, "metric": problem.metric}
        return self.options | {name: value for name, value in filled.items() if value is not None}

    def with_defaults(self, options: dict[str, Any]) -> "Request":
        kinds = {field.name: get_args(field.type)[0] for field in fields(self) if field.name != "file"}
        for name, value in options.items():
            if name in _REPEATABLE:
                fits = isinstance(value, list) and all(isinstance(text, str) for text in value)
            else:
                fits = name in kinds and isinstance(value, kinds[name])
            if not fits:
                raise InputError(f"The saved option {name}={value!r} cannot be used. Save the result again.")
        return replace(self, **options | self.options)

    @property
    def _amounts(self) -> dict[str, str]:
        given = {
            name: getattr(self, name)
            for name in (
                "weights",
                "size_min",
                "size_max",
                "opening_cost",
                "demand",
                "load_min",
                "load_max",
                "move_cost",
            )
        }
        return {name: text for name, text in given.items() if text is not None}

    @property
    def _selections(self) -> list[str]:
        repeated = [text for name in _SELECTIONS for text in getattr(self, name) or []]
        repeated += map(rule_options.named_column, [*(self.balance or []), *(self.quota or [])])
        single = self.candidates, self.current, self.current_sites, self.connected
        return [*filter(None, single), *repeated]

    def input_files(self, *labels: str) -> list[Path]:
        found = map(Reference.find, [*self._amounts.values(), *self._selections, *labels])
        return [self.file, *(reference.path for reference in found if reference is not None)]

    def reading(self, *labels: str) -> Reading:
        named = [text for name, text in self._amounts.items() if name in _PER_POINT or _as_numbers(text) is None]
        named += [text for text in self._selections if _as_numbers(text) is None]
        shared = {field.name: getattr(self, field.name) for field in fields(Reading) if field.name != "reserved"}
        shared["metric"] = self.metric and self.metric.lower()
        return Reading(**shared, reserved=[*named, *labels])

    def read(self, *labels: str) -> Source:
        """The points and the candidates, without the columns that other options name."""
        reading = self.reading(*labels)
        gc.disable()  # it would walk a large table's rows again and again, and find no garbage
        try:
            source = read_source(self.file, reading)
        finally:
            gc.freeze()
            gc.enable()
        metric = reading.metric or source.defaults.get("metric")
        if metric == "precomputed" and self.candidates is not None:
            raise InputError("--candidates has no meaning for distances that are given, which list the candidates.")
        if self.standardize:
            if metric in ("precomputed", "haversine") or Reference.find(self.candidates or ""):
                raise InputError(
                    "--standardize does not fit a distance matrix, haversine or a file of candidates. Leave it out."
                )
            source.standardize()
        if self.candidates is not None:
            selections.read_candidates(source, self.candidates, reading)
        return source

    def to_problem(self, source: Source, default_k: int | None = None, needs_k: bool = True) -> Problem:
        keywords = dict(source.defaults)
        objective = keywords["objective"] = self.objective or keywords.get("objective", "kmeans")
        pays_to_open = objective_named(objective).pays_to_open
        if not pays_to_open:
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
            for name, value in (
                (n, getattr(self, n)) for n in ("k", "metric", "max_distance", "outliers", "max_moves", "split")
            )
            if value is not None
        }
        if keywords.get("k") is None and not pays_to_open and needs_k and self.current is None:
            raise InputError("Say how many clusters you want, as in -k 3.")
        if self.service_level is not None:
            keywords["service_level"] = rule_options.service_level(self.service_level)
        for name, texts, read in (
            ("loads", self.balance, rule_options.balance),
            ("quotas", self.quota, rule_options.quota),
        ):
            keywords[name] = [read(source, text) for text in texts] if texts else None
        for name in ("current", "current_sites"):
            keywords[name] = (text := getattr(self, name)) and getattr(rule_options, name)(source, text)
        keywords |= {name: _amount(name, text, source, keywords) for name, text in self._amounts.items()}
        if self.connected is not None:
            keywords["connected"] = rule_options.connected(source, self.connected, keywords.get("metric"))
        if self.fixed:
            keywords["fixed"] = np.concatenate([selections.read_fixed(source, text) for text in self.fixed])
        for name in ("together", "apart"):
            if texts := getattr(self, name):
                keywords[name] = np.concatenate([selections.read_pairs(source, text, f"--{name}") for text in texts])
        if source.table is not None:
            is_matrix = keywords.get("metric", "").lower() == "precomputed"
            keywords |= {"index": source.row_names, "columns" if is_matrix else "candidate_index": source.site_names}
        return Problem(source.X, candidates=source.candidates, **keywords)


def _amount(name: str, text: str, source: Source, keywords: dict[str, Any]) -> Any:
    option, rows = "--" + name.replace("_", "-"), source.points if name in (*_PER_POINT, "move_cost") else source.sites
    is_per_cluster = name not in (*_PER_POINT, "move_cost") and not objective_named(keywords["objective"]).has_sites
    if name not in _PER_POINT and (numbers := _as_numbers(text)) is not None:
        is_per_site = isinstance(numbers, list) and len(numbers) == len(rows) and not is_per_cluster
        return np.array(numbers)[rows.placed] if is_per_site else numbers
    if is_per_cluster and keywords["current"] and joins.find_file(rows, text, option):
        names = numbered(keywords["current"], "current", len(source.X))[1]
        rows = Rows.counted(len(names), list(map(str, names)))
    elif is_per_cluster and keywords.get("k") and joins.find_file(rows, text, option):
        rows = Rows.counted(max(int(keywords["k"]), 0))
    table, column = joins.read_values(source, rows, text, option)
    try:
        return table.numbers([column])[:, 0]
    except InputError as error:
        raise InputError(f"{option}: {str(error).partition(' Correct it, ')[0]}") from error


def _as_numbers(text: str) -> float | list[float] | None:
    try:
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        return None


class Command(TyperCommand):
    """Refuses an option that is given twice, where the parser would keep the last one in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple:
                more = " For several loads, repeat --balance, as in --balance hours:..400." * (
                    option.name in _LOAD_OPTIONS
                )
                raise InputError(f"{option.opts[0]} is given {count} times. It takes one value, so give it once.{more}")
        return super().parse_args(ctx, args)


def taking_request(command: Callable[..., None]) -> Callable[..., None]:
    """Present the fields of the command's first parameter, a Request, to Typer as its own parameters.

    It also adds `--verbose`.
    """
    shared = list(inspect.signature(Request).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]
    own.append(inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose))

    def run(verbose: bool, **values: Any) -> None:
        with showing_log(verbose, sys.stderr):
            command(Request(**{field.name: values.pop(field.name) for field in fields(Request)}), **values)

    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shared + own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run
