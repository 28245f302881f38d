"""One self-contained page about a clustering, for a reader who did not run it.

`polyopt report` calls `page`, which turns the findings into HTML.
"""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from polyopt import plot
from polyopt._runtime.markup import paragraph, table
from polyopt.api.choice import Choice
from polyopt.api.findings import Audit
from polyopt.geometry.summary import Geometry
from polyopt.problem import Problem
from polyopt.report.findings import Findings
from polyopt.result import Result

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem; color: #1c2430 }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae1 } img { max-width: 100% } p, td { overflow-wrap: anywhere }
table { border-collapse: collapse } th, td { padding: .2rem 1.5rem .2rem 0; text-align: left }
"""


def page(
    title: str,
    findings: Findings,
    row_names: Sequence[str],
    site_names: Sequence[str],
    column_names: Sequence[str],
    notes: Sequence[str],
) -> str:
    """The page as HTML, with all given text escaped."""
    problem, best, comparison, choice, geometry = findings
    sections = {
        "The answer": _answer(problem, best, site_names, column_names),
        "What is proven": _proven(best),
        "Your own clustering": "".join(_compared(name, audit) for name, audit in (comparison or {}).items()),
        "Is this the right number of clusters?": _number_of_clusters(choice, len(best.sizes)),
        "How stable is it?": _stability(geometry, row_names),
        "What was read": "".join(map(paragraph, notes)),
    }
    body = "".join(f"<h2>{heading}</h2>{content}\n" for heading, content in sections.items() if content)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>\n{body}</html>\n"
    )


def _answer(problem: Problem, best: Result, site_names: Sequence[str], column_names: Sequence[str]) -> str:
    left_out, sites = int((best.labels < 0).sum()), best.center_indices
    text = paragraph(
        f"The {problem.n_points:,} points form {len(best.sizes)} clusters"
        f"{f', with {left_out} left out' * bool(left_out)}. "
        f"The cost is {best.cost:,.7g}. That is {problem.criterion.wording}"
        f"{', with each point counted by its weight' * (problem.weights is not None)}. Lower is better."
    )
    columns: dict[str, Iterable[Any]] = {"Cluster": range(len(best.sizes)), "Points": best.sizes}
    if problem.demand is not None:
        loads = np.bincount(best.labels + 1, problem.demand, len(best.sizes) + 1)[1:]
        columns["Load"] = [f"{load:,.7g}" for load in loads]
    if sites is not None:
        columns["Centre"] = [site_names[site] for site in sites]
    if best.centers is not None and best.centers.shape[1] <= 6:
        columns[f"Place ({', '.join(column_names) or 'coordinates'})"] = [
            "; ".join(f"{value:.6g}" for value in centre) for centre in best.centers
        ]
    if problem.metric != "precomputed":
        draw = plot.clusters if sites is None else plot.depots
        text += _picture("The clusters and their centres", lambda ax: draw(problem, best, ax, names=column_names))
    return text + table(columns)


def _proven(best: Result) -> str:
    claim = (
        f"This is the best clustering under the rules: none is cheaper by more than {100 * best.tolerance:.2g}%."
        if best.status == "optimal"
        else f"This clustering follows the rules, but it is not proven to be the best. None can cost less than "
        f"{best.lower_bound:,.7g}, so at most {100 * best.gap:.3g}% of the cost could still be saved."
    )
    scope = "The proof is about this measure of cost and this data. It does not say that the groups are meaningful."
    return "".join(map(paragraph, (claim, best.note, scope)))


def _compared(name: str, audit: Audit) -> str:
    if audit.excess is None or audit.relative_excess is None:
        return paragraph(f"“{name}” breaks the rules, so its cost cannot be compared: {'; '.join(audit.violations)}.")
    low, high = (f"{100 * share:,.2f}%" for share in audit.relative_excess)
    excess = low if low == high else f"between {low} and {high}"
    return paragraph(f"“{name}” costs {audit.cost:,.7g}, which is {excess} more than the best possible.")


def _number_of_clusters(choice: Choice | str, k: int) -> str:
    if isinstance(choice, str):
        return paragraph(choice)
    verdict = (
        f"Among 2 to {choice.k_max} clusters, the cost falls by the largest factor on reaching {choice.k}"
        f"{', the number used here' if choice.k == k else f'; this report uses {k}'}. "
        + ("That is proven." if choice.proven else "That is not proven: more time may change it.")
        if choice.k in choice.ratios
        else "The costs favour no number of clusters."
    )
    picture = _picture("The cost for each number of clusters", lambda ax: plot.elbow(choice, ax))
    return paragraph(verdict) + paragraph(str(choice.structure or "")) + picture


def _stability(geometry: Geometry | None, row_names: Sequence[str]) -> str:
    if geometry is None:
        return paragraph("Stability is measured only for straight-line distances between coordinates.")
    text = ""
    if geometry.vertex and geometry.margin is not None:
        text = f"Straight borders separate the clusters, and can stay {geometry.margin:.3g} away from every point."
        if geometry.stability is not None:
            text += (
                f" The sites that define these borders can move by {100 * geometry.stability.value:.2g}% of their "
                "overall length before the clustering changes."
            )
    elif geometry.vertex is not None and not geometry.vertex:
        text = "No straight borders separate these clusters strictly, so they touch or interlock."
    text = paragraph(text) + paragraph(geometry.note)
    if not geometry.borderline:
        return text
    rows, distances, beyond = zip(*geometry.borderline)
    columns = {
        "Point": [row_names[row] for row in rows],
        "Distance to the border": [f"{abs(each):.3g}{', beyond it' * bool(each < 0)}" for each in distances],
        "Neighbouring cluster": beyond,
    }
    return text + paragraph("These points are the closest to changing sides:") + table(columns)


def _picture(description: str, draw: Callable[[Any], Any]) -> str:
    figure, image = Figure(figsize=(7, 4.2), dpi=130, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(image, format="png", metadata={"Software": None})
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
