"""One self-contained page about a clustering, for a reader who did not run it.

`polyopt report` calls `page`, which turns the findings into HTML.
"""

import base64
import io
from collections.abc import Callable, Sequence
from html import escape
from itertools import accumulate
from typing import Any

from matplotlib.figure import Figure

from polyopt import plot
from polyopt._runtime.markup import Markup, number, paragraph, table
from polyopt.api.alternatives import in_columns
from polyopt.api.choice import Choice
from polyopt.api.explain import Explanation
from polyopt.api.findings import Audit
from polyopt.api.tables import Tables, tables
from polyopt.geometry.summary import Geometry
from polyopt.problem import Problem
from polyopt.report.findings import Findings
from polyopt.result import Result

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #1c2430 }
h1, p { overflow-wrap: anywhere } img { max-width: 100% } .lead { font-size: 1.15em }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae1; break-after: avoid }
section { overflow-x: auto } table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1rem .25rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid #eceff3 }
td { max-width: 16rem; overflow-wrap: break-word } tr, img { break-inside: avoid } meter { display: block; width: 7rem }
td:only-child { max-width: none }
@media print { body { margin: 0; max-width: none; font-size: 12px } section { overflow: visible } }
"""
_LEAD_CHARACTERS, _SHOWN_MOVES = 160, 50


def page(
    title: str, findings: Findings, row_names: Sequence[str], column_names: Sequence[str], notes: Sequence[str]
) -> str:
    """The page as HTML, with all given text escaped."""
    problem, best, comparison, choice, geometry, explanation, others = findings
    plan = tables(problem, best)
    sections = {
        "The decision": _decision(problem, best, plan, column_names),
        "The clusters": _clusters(plan),
        "What changes against today": table(plan.moves, _SHOWN_MOVES) if plan.moves.get("point") else "",
        "What the rules cost": _rules(explanation),
        "The next best sites": table(in_columns(problem, list(others))) if others else "",
        "Your own clustering": "".join(_compared(name, audit) for name, audit in (comparison or {}).items()),
        "Is this the right number of clusters?": _number_of_clusters(choice, len(best.sizes)),
        "How stable is it?": _stability(geometry, row_names),
        "What was read": "".join(map(paragraph, notes)),
    }
    body = "".join(
        f"<h2>{heading}</h2><section>{content}</section>\n" for heading, content in sections.items() if content
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>\n{body}</html>\n"
    )


def _decision(problem: Problem, best: Result, plan: Tables, column_names: Sequence[str]) -> str:
    left_out, k, sites = int((best.labels < 0).sum()), len(best.sizes), list(map(str, plan.clusters.get("site", [])))
    lead = f"The {problem.n_points:,} points form {k} clusters{f', with {left_out:,} left out' * bool(left_out)}."
    if sites:
        count = max(sum(length <= _LEAD_CHARACTERS for length in accumulate(map(len, sites))), 1)
        lead += f" Their sites are {'; '.join(sites[:count])}{f', and {k - count} more below' * (k > count)}."
    if best.total_weight:
        lead += f" They cover {1 - best.cost / best.total_weight:.2%} of the weight."
    cost = (
        f"The cost is {number(best.cost, 7)}. That is {problem.criterion.wording}"
        f"{', with each point counted by its weight' * (problem.weights is not None)}. Lower is better."
    )
    text = (
        f'<div class="lead">{paragraph(lead)}</div>' + paragraph(cost) + paragraph(plan.cost_in_words()) + _proven(best)
    )
    if problem.metric == "precomputed":
        return text
    draw = plot.clusters if best.center_indices is None else plot.depots
    return text + _picture("The clusters and their centres", lambda ax: draw(problem, best, ax, names=column_names))


def _clusters(plan: Tables) -> str:
    """With a bar under each load that has an upper bound."""
    columns = plan.in_words()
    for name in plan.loads:
        columns[name] = [
            Markup(f'{escape(text)}<meter value="{total / most:.3f}"></meter>') if most else text
            for text, total, most in zip(columns[name], plan.clusters[name], plan.clusters[f"{name} max"])
        ]
    return table(columns)


def _rules(found: Explanation | None) -> str:
    if found is None or not (found.prices or found.displaced):
        return ""
    prices = paragraph(found.note) + table(found.price_table()) if found.prices else ""
    return prices + (paragraph(found.displaced_in_words()) + table(found.displaced_table()) if found.displaced else "")


def _proven(best: Result) -> str:
    claim = (
        f"This is the best clustering under the rules: none is cheaper by more than {100 * best.tolerance:.2g}%."
        if best.status == "optimal"
        else f"This clustering follows the rules, but it is not proven to be the best. None can cost less than "
        f"{number(best.lower_bound, 7)}, so at most {100 * best.gap:.3g}% of the cost could still be saved."
    )
    scope = "The proof is about this measure of cost and this data. It does not say that the groups are meaningful."
    return paragraph(f"{claim} {scope}") + paragraph(best.note)


def _compared(name: str, audit: Audit) -> str:
    if audit.excess is None or audit.relative_excess is None:
        return paragraph(f"“{name}” breaks the rules, so its cost cannot be compared.") + table(
            {"What is broken": audit.violations}, 30
        )
    low, high = (f"{100 * share:,.2f}%" for share in audit.relative_excess)
    excess = low if low == high else f"between {low} and {high}"
    return paragraph(f"“{name}” costs {number(audit.cost, 7)}, which is {excess} more than the best possible.")


def _number_of_clusters(choice: Choice | None, k: int) -> str:
    if choice is None:
        return ""
    verdict = (
        f"Among 2 to {choice.k_max} clusters, the cost falls by the largest factor on reaching {choice.k}"
        f"{', the number used here' if choice.k == k else f'; this report uses {k}'}. "
        + ("That is proven." if choice.proven else "That is not proven: more time may change it.")
        if choice.k in choice.ratios
        else "The costs favour no number of clusters."
    )
    if choice.flattens_at not in (None, choice.k):
        verdict += f" The curve flattens at {choice.flattens_at}: no further cluster gains a third as much."
    picture = _picture("The cost for each number of clusters", lambda ax: plot.elbow(choice, ax))
    return paragraph(verdict) + paragraph(str(choice.structure or "")) + picture


def _stability(geometry: Geometry | None, row_names: Sequence[str]) -> str:
    if geometry is None:
        return ""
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
    figure, image = Figure(figsize=(8.5, 5), dpi=130, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(image, format="png", metadata={"Software": None})
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
