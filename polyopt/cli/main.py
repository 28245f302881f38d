"""The commands, and their exit codes."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import polyopt
from polyopt.auditing.api import number_groups
from polyopt.cli.cluster import using_workers
from polyopt.cli.options import (
    Gap,
    Json,
    Out,
    RandomState,
    Request,
    Save,
    Scheduler,
    TimeLimit,
    Workers,
    taking_request,
)
from polyopt.errors import InfeasibleError, InputError, NoSolutionError, PolyoptError
from polyopt.io import output, saved
from polyopt.io.fields import audit_fields, choice_fields, result_fields
from polyopt.io.source import Source, read_column
from polyopt.standing import DEFAULT_GAP

_EXIT_CODES = ((InfeasibleError, 3), (NoSolutionError, 4), (InputError, 2), (PolyoptError, 1))

app = typer.Typer(
    help="Find the best clustering, prove it, and see how far another one is from it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(epilog="Example: polyopt solve shops.csv -k 4 --objective kmedian --size-max 40 --out labels.csv")
@taking_request
def solve(
    request: Request,
    time_limit: TimeLimit = 60,
    gap: Gap = DEFAULT_GAP,
    random_state: RandomState = 0,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
    out: Out = None,
    save: Save = None,
) -> None:
    """Find the best clustering, and prove how good it is."""
    _require_outputs(request.input_files, out, save)
    source = request.read()
    output.require_room(out, source.table, len(source.X))
    problem = request.problem(source)
    _say(source.notes)
    with using_workers(workers, scheduler):
        result = polyopt.solve(problem, time_limit, gap, random_state)
    _finish(str(result), result_fields(result) if as_json else None, result, source, out)
    if save is not None:
        saved.save(problem, result, save, request.options)


@app.command(epilog="Example: polyopt audit shops.csv --labels region --objective kmedian")
@taking_request
def audit(
    request: Request,
    labels: Annotated[
        list[str],
        typer.Option(help="The column of FILE, or another file, with your clustering. Repeat it to compare several."),
    ],
    time_limit: TimeLimit = 60,
    gap: Gap = DEFAULT_GAP,
    random_state: RandomState = 0,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
    out: Out = None,
) -> None:
    """Say how far your clustering is from the best one. By default, k is its number of clusters."""
    _require_outputs([*request.input_files, *map(Path, labels)], out, None)
    source, given, problem = _read_with_labels(request, labels, needs_k=True)
    output.require_room(out, source.table, len(source.X))
    with using_workers(workers, scheduler):
        found = polyopt.compare(problem, given, time_limit, gap, random_state)
    audits = {name: audit_fields(each) for name, each in found.items()}
    fields = (audits[labels[0]] if len(found) == 1 else {"audits": audits}) | {"best": result_fields(found.best)}
    _finish(str(found[labels[0]] if len(found) == 1 else found), fields if as_json else None, found.best, source, out)


@app.command("choose-k", epilog="Example: polyopt choose-k shops.csv --k-max 12 --objective kmedian")
@taking_request
def choose_k(
    request: Request,
    k_max: Annotated[int | None, typer.Option(help="The largest k to consider; min(10, n / 2) by default.")] = None,
    time_limit: TimeLimit = 60,
    random_state: RandomState = 0,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
    out: Out = None,
    save: Save = None,
) -> None:
    """Find the elbow: the k at which the optimal cost falls by the largest factor."""
    if request.k is not None:
        raise InputError("choose-k finds k itself. To limit it, use --k-max.")
    _require_outputs(request.input_files, out, save)
    source = request.read()
    output.require_room(out, source.table, len(source.X))
    problem = request.problem(source, needs_k=False)
    _say(source.notes)
    with using_workers(workers, scheduler):
        choice = polyopt.choose_k(problem, k_max, time_limit, random_state)
    _finish(str(choice), choice_fields(choice) if as_json else None, choice.result, source, out)
    if save is not None:
        saved.save(problem, choice, save, request.options)


@app.command(epilog="Example: polyopt solve shops.csv -k 4 --save proof.json, then polyopt verify shops.csv proof.json")
@taking_request
def verify(
    request: Request,
    result: Annotated[Path, typer.Argument(help="A file from --save.", show_default=False)],
    gap: Annotated[float, typer.Option(help="The widest gap that counts as optimal; 0.01 is 1%.")] = 1e-6,
    as_json: Json = False,
) -> None:
    """Check a saved result against the data, without a solver. The options it was made with are the defaults."""
    claim, options = saved.load_with_options(result)
    request = request.with_defaults(options)
    source = request.read()
    problem = request.problem(source, needs_k=isinstance(claim, polyopt.Result))
    _say([*source.notes, f"Checking {problem!r}, with the options {request.options}."])
    verdict = polyopt.verify(problem, claim, gap)
    print(json.dumps(dataclasses.asdict(verdict)) if as_json else verdict)
    raise typer.Exit(0 if verdict else 5)


@app.command(epilog="Example: polyopt report shops.xlsx -k 4 --id name --labels region -o report.html")
@taking_request
def report(
    request: Request,
    out: Annotated[Path, typer.Option("-o", "--out", help="The HTML file to write.")] = Path("report.html"),
    labels: Annotated[list[str] | None, typer.Option(help="A column or a file with your own clustering.")] = None,
    time_limit: TimeLimit = 60,
    random_state: RandomState = 0,
    workers: Workers = 1,
    scheduler: Scheduler = None,
) -> None:
    """Write one page with the answer, its proof, its stability and the choice of k. Without -k, it uses the elbow."""
    from polyopt.report.findings import find_out
    from polyopt.report.page import page

    labels = labels or []
    output.require_writable(out, [*request.input_files, *map(Path, labels)])
    source, given, problem = _read_with_labels(request, labels, needs_k=False)
    with using_workers(workers, scheduler):
        findings = find_out(problem, given, time_limit, random_state)
    settings = ", ".join(f"{name.replace('_', '-')} {value}" for name, value in request.options.items())
    notes = [*source.notes, f"Rules and options: {settings or 'none'}."]
    text = page(f"Clusters in {request.file.name}", findings, source.row_names(request.id), source.columns, notes)
    output.write_whole(out, text.encode())
    print(findings.best)
    _say([f"Wrote {out}."])


def _require_outputs(inputs: list[Path], out: Path | None, save: Path | None) -> None:
    if out is not None:
        output.require_writable(out, inputs, for_labels=True)
    if save is not None:
        output.require_writable(save, inputs)
    if out is not None and save is not None and out.resolve() == save.resolve():
        raise InputError(f"--out and --save both name {out}. Give them two names.")


def _read_with_labels(
    request: Request, labels: list[str], needs_k: bool
) -> tuple[Source, dict[str, list[Any]], polyopt.Problem]:
    """By default, k is the number of clusters in the first of the user's clusterings."""
    source = request.read(*labels)
    given = {name: _read_labels(name, source) for name in labels}
    own_k = len(number_groups(given[labels[0]], len(source.X))[1]) if labels else None
    problem = request.problem(source, own_k, needs_k)
    _say(source.notes)
    return source, given, problem


def _read_labels(name: str, source: Source) -> list[Any]:
    table = source.table
    if table is not None and (table.column_index(name) is not None or not Path(name).is_file()):
        texts = table.texts(table.require_column(name, "--labels"))
    else:
        texts = read_column(Path(name), len(source.X), "--labels").texts(0)
    try:
        return [int(value) if value.is_integer() else value for value in map(float, texts)]
    except ValueError:
        return [text or None for text in texts]


def _finish(
    summary: str, fields: dict[str, Any] | None, result: polyopt.Result, source: Source, out: Path | None
) -> None:
    print(summary if fields is None else json.dumps(fields))
    if out is not None:
        output.write_labels(out, source.table, result.labels)
        _say([f"Wrote {out}."])


def _say(notes: list[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def main() -> None:
    try:
        app()
    except MemoryError as error:
        _say([f"Error: There is not enough memory ({error}). Free some, or use fewer points."])
        sys.exit(2)
    except PolyoptError as error:
        _say([f"Error: {error}"])
        sys.exit(next(code for kind, code in _EXIT_CODES if isinstance(error, kind)))
