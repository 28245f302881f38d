"""The commands, and their exit codes.

Each reads a `Request` into a problem, makes one public call, and prints or writes the answer.
"""

import dataclasses
import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import polyopt
from polyopt._runtime import markup
from polyopt.api.alternatives import in_columns
from polyopt.api.start import number_groups
from polyopt.certificates.verification import Verification
from polyopt.cli import earlier_proofs
from polyopt.cli.cluster import using_workers
from polyopt.cli.options import (
    Command,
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
from polyopt.io import handover, joins, output, saved
from polyopt.io.fields import audit_fields, choice_fields, in_file_rows, plain, plan_fields, result_fields
from polyopt.io.source import Source
from polyopt.result import DEFAULT_GAP

_EXIT_CODES = ((InfeasibleError, 3), (NoSolutionError, 4), (InputError, 2), (PolyoptError, 1))

app = typer.Typer(
    help="Find the best clustering, prove it, and see how far another one is from it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(
    cls=Command, epilog="Example: polyopt solve shops.csv -k 4 --objective kmedian --size-max 40 --out labels.csv"
)
@taking_request
def solve(
    request: Request,
    start: Annotated[
        Path | None, typer.Option(help="A result that --save wrote for the same rows. It is repaired for new rules.")
    ] = None,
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
    _require_outputs(request.input_files(), out, save)
    if out is not None and start is not None:
        output.require_writable(out, [start], for_labels=True)
    source = request.read()
    output.require_room(out, source.table, len(source.points))
    problem = request.to_problem(source)
    handover.require_format_fits(out, problem)
    _say(source.notes)
    if (earlier := None if start is None else saved.load(start)) and not isinstance(earlier, polyopt.Result):
        raise InputError(f"{start} holds a choice of k. Give --start a result that polyopt solve saved.")
    with using_workers(workers, scheduler):
        result = polyopt.solve(problem, time_limit, gap, random_state, start=earlier)
    plan = polyopt.tables(problem, result)
    with _then_printing(
        json.dumps(result_fields(result, source) | plan_fields(plan)) if as_json else f"{result}\n{plan}"
    ):
        if save is not None:
            saved.save(problem, result, save, request.resolved(source, problem))
        _write_plan(out, source, problem, result)


@app.command(cls=Command, epilog="Example: polyopt audit shops.csv --labels region --objective kmedian")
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
    _require_outputs(request.input_files(*labels), out, None)
    source, given, problem = _read_with_labels(request, labels, needs_k=True)
    handover.require_format_fits(out, problem)
    output.require_room(out, source.table, len(source.points))
    with using_workers(workers, scheduler):
        found = polyopt.compare(problem, given, time_limit, gap, random_state)
    audits = {name: in_file_rows(each, source) for name, each in found.items()}
    by_name = {name: audit_fields(each) for name, each in audits.items()}
    fields = by_name[labels[0]] if len(found) == 1 else {"audits": by_name}
    summary = str(audits[labels[0]] if len(found) == 1 else found)
    with _then_printing(json.dumps(fields | {"best": result_fields(found.best, source)}) if as_json else summary):
        _write_plan(out, source, problem, found.best)


@app.command("choose-k", cls=Command, epilog="Example: polyopt choose-k shops.csv --k-max 12 --objective kmedian")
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
    _require_outputs(request.input_files(), out, save)
    source = request.read()
    output.require_room(out, source.table, len(source.points))
    problem = request.to_problem(source, needs_k=False)
    handover.require_format_fits(out, problem)
    _say(source.notes)
    with using_workers(workers, scheduler):
        choice = polyopt.choose_k(problem, k_max, time_limit, random_state)
    with _then_printing(json.dumps(choice_fields(choice, source)) if as_json else str(choice)):
        if save is not None:
            saved.save(problem, choice, save, request.resolved(source, problem))
        _write_plan(out, source, problem.with_k(choice.k), choice.result)


@app.command(
    cls=Command,
    epilog="Example: polyopt solve shops.csv -k 4 --save proof.json, then polyopt verify shops.csv proof.json",
)
@taking_request
def verify(
    request: Request,
    result: Annotated[Path, typer.Argument(help="A file from --save.", show_default=False)],
    gap: Annotated[float, typer.Option(help="The widest gap that counts as optimal; 0.01 is 1%.")] = DEFAULT_GAP,
    as_json: Json = False,
) -> None:
    """Check a saved result against the data, without a solver. The options it was made with are the defaults."""
    claim, options, version = saved.load_with_options(result)
    if version == 1:
        verdict = _verify_earlier(request, options, claim, gap)
    else:
        request = request.with_defaults(options)
        verdict = polyopt.verify(_problem_to_check(request, request.read(), claim), claim, gap)
    print(json.dumps(dataclasses.asdict(verdict)) if as_json else verdict)
    raise typer.Exit(0 if verdict else 5)


@app.command(cls=Command, epilog="Example: polyopt report shops.xlsx -k 4 --id name --labels region -o report.html")
@taking_request
def report(
    request: Request,
    out: Annotated[Path, typer.Option("-o", "--out", help="The HTML file to write.")] = Path("report.html"),
    labels: Annotated[list[str] | None, typer.Option(help="A column or a file with your own clustering.")] = None,
    result: Annotated[Path | None, typer.Option(help="A plan from --save, to show without solving again.")] = None,
    time_limit: TimeLimit = 60,
    random_state: RandomState = 0,
    workers: Workers = 1,
    scheduler: Scheduler = None,
) -> None:
    """Write one page with the plan, how sure it is, and what its rules cost. Without -k, it uses the elbow."""
    from polyopt.report.findings import about_saved, find_out
    from polyopt.report.page import page

    labels = labels or []
    request, claim = (request, None) if result is None else _with_saved(request, result)
    output.require_writable(out, [*request.input_files(*labels), *filter(None, [result])])
    source, given, problem = _read_with_labels(request, labels, needs_k=False)
    with using_workers(workers, scheduler):
        findings = (
            find_out(problem, given, time_limit, random_state)
            if claim is None
            else about_saved(problem, claim, given, time_limit)
        )
    settings = ", ".join(
        f"{name.replace('_', '-')} {' and '.join(value) if isinstance(value, list) else value}"
        for name, value in request.options.items()
    )
    notes = [*source.notes, f"Rules and options: {settings or 'none'}."]
    text = page(f"Plan for {request.file.name}", findings, source.row_names, source.columns, notes)
    output.write_whole(out, text.encode())
    print(findings.best)
    _say([f"Wrote {out}."])


@app.command(cls=Command, epilog="Example: polyopt explain shops.csv plan.json")
@taking_request
def explain(
    request: Request,
    result: Annotated[Path, typer.Argument(help="A file from --save.", show_default=False)],
    time_limit: TimeLimit = 60,
    as_json: Json = False,
) -> None:
    """Say what each binding rule of a saved plan costs, and why points are not at their nearest centres."""
    request, claim = _with_saved(request, result)
    problem = request.to_problem(source := request.read(), needs_k=False)
    _say(source.notes)
    if isinstance(claim, polyopt.Choice):
        problem, claim = problem.with_k(claim.k), claim.result
    found = polyopt.explain(problem, claim, time_limit)
    displaced = [each._replace(row=int(source.points.numbers[each.row])) for each in found.displaced]
    rows = {
        "prices": [plain(each._asdict()) for each in found.prices],
        "displaced": [plain(each._asdict()) for each in displaced],
    }
    print(json.dumps(rows | {"note": found.note}) if as_json else found)


@app.command(cls=Command, epilog="Example: polyopt alternatives shops.csv -k 4 --objective kmedian --count 5")
@taking_request
def alternatives(
    request: Request,
    count: Annotated[int, typer.Option(help="How many sets of sites to list.")] = 3,
    time_limit: TimeLimit = 60,
    random_state: RandomState = 0,
    as_json: Json = False,
) -> None:
    """List the best distinct sets of sites, each with its extra cost."""
    problem = request.to_problem(source := request.read())
    _say(source.notes)
    found = polyopt.alternatives(problem, count, time_limit, random_state)
    print(
        json.dumps({"alternatives": [result_fields(each, source) for each in found]})
        if as_json
        else markup.text_table(in_columns(problem, found))
    )


def _with_saved(request: Request, path: Path) -> tuple[Request, Any]:
    """The options of a saved plan are the defaults."""
    claim, options, version = saved.load_with_options(path)
    return earlier_proofs.migrate(request, options)[0] if version == 1 else request.with_defaults(options), claim


def _problem_to_check(request: Request, source: Source, claim: Any) -> polyopt.Problem:
    problem = request.to_problem(source, needs_k=isinstance(claim, polyopt.Result))
    shown = request.options
    if len(shown.get("columns", "")) > 200:  # a matrix has thousands
        shown["columns"] = shown["columns"][:200] + "…"
    _say([*source.notes, f"Checking {problem!r}, with the options {shown}."])
    return problem


def _verify_earlier(request: Request, options: dict[str, Any], claim: Any, gap: float) -> Verification:
    request, table = earlier_proofs.migrate(request, options)
    try:
        source = earlier_proofs.read_as_then(request, table)
        problem = _problem_to_check(request, source, claim)
    except (InputError, InfeasibleError) as error:
        return Verification(False, earlier_proofs.misfit(error))
    results = [claim] if isinstance(claim, polyopt.Result) else claim.results.values()
    if any(each.data_hash not in (None, "", problem.fingerprint) for each in results):
        return Verification(False, earlier_proofs.misfit(source))
    return polyopt.verify(problem, claim, gap)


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
    given = {name: joins.read_labels(source, name, "--labels") for name in labels}
    own_k = len(number_groups(given[labels[0]], source.X.shape[0])[1]) if labels else None
    problem = request.to_problem(source, own_k, needs_k)
    _say(source.notes)
    return source, given, problem


@contextmanager
def _then_printing(answer: str) -> Iterator[None]:
    """Files come first, so that a closed pipe loses none; and the answer is shown even if one cannot be written."""
    try:
        yield
    finally:
        print(answer)


def _write_plan(out: Path | None, source: Source, problem: polyopt.Problem, result: polyopt.Result) -> None:
    if out is not None:
        handover.write_plan(out, source, problem, result)
        _say([f"Wrote {out}."])


def _say(notes: list[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # its encoding may lack a character
    try:
        app()
    except MemoryError as error:
        _say([f"Error: There is not enough memory ({error}). Free some, or use fewer points."])
        sys.exit(2)
    except PolyoptError as error:
        _say([f"Error: {error}"])
        sys.exit(next(code for kind, code in _EXIT_CODES if isinstance(error, kind)))
