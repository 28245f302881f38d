"""A result as the tables that a planner hands on, in the user's own names. The terminal, files and report show them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt._runtime import markup, naming
from polyopt._runtime.kernels import Array
from polyopt.core import evaluation, sphere
from polyopt.core.siting import Siting
from polyopt.errors import InputError
from polyopt.problem import Problem, require_problem
from polyopt.result import Result

Columns = dict[str, list[Any]]
_SHOWN_CLUSTERS = 30


@dataclass(frozen=True, eq=False)
class Tables:
    """Each table maps a column's name to its values, which `pandas.DataFrame` takes as it is.

    Attributes
    ----------
    clusters
        A row per cluster: its name and site, its points, each load with its bounds, and its distances.
    points
        A row per point: its name, cluster, site and distance, which are None if it is left out.
    moves
        A row per point that has moved from today's plan.
    costs
        The parts of the cost: opening, service, moves and the weight left uncovered, where they apply.
    loads, unit
        The names of the loads among the columns of `clusters`, and the unit of distance if it is known.
    """

    clusters: Columns
    points: Columns
    moves: Columns
    costs: dict[str, float]
    loads: tuple[str, ...]
    unit: str

    def in_words(self) -> Columns:
        """The table of clusters as people read it."""
        shown: Columns = {
            name: list(map(str, self.clusters[name])) for name in ("cluster", "site") if name in self.clusters
        }
        shown["points"] = list(map(markup.number, self.clusters["points"]))
        for name in self.loads:
            parts = zip(*(self.clusters[name + ending] for ending in ("", " min", " max")))
            shown[name] = [markup.number(total) + _limits(least, most) for total, least, most in parts]
        for name in ("average distance", "largest distance"):
            if name in self.clusters:
                shown[name] = [f"{markup.number(each, 3)} {self.unit}".strip() for each in self.clusters[name]]
        return shown

    def cost_in_words(self) -> str:
        parts = [f"{markup.number(cost, 7)} for {name}" for name, cost in self.costs.items()]
        moved = f"{len(self.moves['point']):,} of {len(self.points['point']):,} points move." if self.moves else ""
        return f"{f'The cost is {naming.in_series(parts)}. ' * (len(parts) > 1)}{moved}".strip()

    def __str__(self) -> str:
        columns, more = self.in_words(), len(self.clusters["cluster"]) - _SHOWN_CLUSTERS
        table = markup.text_table({name: cells[:_SHOWN_CLUSTERS] for name, cells in columns.items()})
        return "\n".join(filter(None, [self.cost_in_words(), table, f"… and {more:,} more." * (more > 0)]))

    def _repr_html_(self) -> str:
        return markup.paragraph(self.cost_in_words()) + markup.table(self.in_words(), _SHOWN_CLUSTERS)


def _limits(least: float, most: float | None) -> str:
    if most is None:
        return f" (at least {markup.number(least)})" * bool(least)
    return f" ({markup.number(least)} to {markup.number(most)})" if least else f" of {markup.number(most)}"


def require_fitting(problem: Problem, result: Result) -> None:
    require_problem(problem)
    if (
        not isinstance(result, Result)
        or len(result.labels) != problem.n_points
        or result.data_hash not in (None, "", problem.fingerprint)
    ):
        raise InputError("The result is not that of this problem. Pass the problem that was solved.")


def cluster_names(problem: Problem, result: Result) -> list[Any]:
    """Today's names, or else the numbers."""
    return problem.names or list(range(len(result.sizes)))


def distances_to_centres(problem: Problem, result: Result) -> Array | None:
    """0 for a point that is left out; None where clusters have no centres."""
    labels, sites = result.labels, result.center_indices
    if sites is not None:
        return evaluation.service_distances(problem, labels, sites)
    if result.centers is None:
        return None
    away = np.linalg.norm(problem.coordinates - problem.in_space(result.centers)[labels], axis=1) * (labels >= 0)
    return sphere.arcs(away) if problem.metric == "haversine" else away


def tables(problem: Problem, result: Result) -> Tables:
    """The clusters, the points and the moves of a result, named as the problem's frames name them.

    Examples
    --------
    >>> import polyopt
    >>> problem = Problem([[0], [1], [2], [10]], k=2, objective="kmedian", index=list("abcd"))
    >>> tables(problem, polyopt.solve(problem)).points["site"]
    ['b', 'b', 'b', 'd']
    """
    require_fitting(problem, result)
    labels, sites, names, k = result.labels, result.center_indices, cluster_names(problem, result), len(result.sizes)
    clusters: Columns = {"cluster": names}
    if sites is not None:
        clusters["site"] = [problem.site_names[site] for site in sites.tolist()]
    points = {"point": problem.point_names} | {
        name: np.fromiter([*cells, None], object)[labels].tolist() for name, cells in clusters.items()
    }
    clusters["points"] = result.sizes.tolist()
    shares, loads = result.memberships if problem.split else None, []
    units = np.arange(k) % problem.shapes.n_units if sites is None else sites
    for load in problem.shapes.loads:
        loads.append(name := next(each for each in (load.name, f"{load.name} {len(clusters)}") if each not in clusters))
        clusters[name] = (load.totals(labels, k) if shares is None else load.amounts @ shares).tolist()
        clusters[f"{name} min"] = load.least[units].tolist()
        clusters[f"{name} max"] = [most if most < np.inf else None for most in load.most[units].tolist()]
    if (away := distances_to_centres(problem, result)) is not None:
        largest = np.zeros(k + 1)
        np.maximum.at(largest, labels, away)
        clusters["average distance"] = (np.bincount(labels + 1, away, k + 1)[1:] / np.maximum(result.sizes, 1)).tolist()
        clusters["largest distance"] = largest[:k].tolist()
        points["distance"] = np.ma.masked_where(labels < 0, away).tolist()
    if shares is not None:
        points["shares"] = [
            "; ".join(f"{clusters['site'][at]}: {row[at]:.1%}" for at in np.flatnonzero(row)) if row.max() < 1 else ""
            for row in shares
        ]
    now = labels if problem.current is not None or sites is None else np.append(sites, -1)[labels]
    moved, moves = np.flatnonzero((problem.today >= 0) & (now != problem.today)).tolist(), Columns()
    if problem.today.max() >= 0:
        before, after = (problem.names, points["cluster"]) if problem.names else (problem.site_names, points["site"])
        moves = {"point": [points["point"][at] for at in moved], "from": [before[problem.today[at]] for at in moved]}
        moves["to"] = [after[at] for at in moved]
    return Tables(
        clusters, points, moves, _costs(problem, result), tuple(loads), "km" * (problem.metric == "haversine")
    )


def _costs(problem: Problem, result: Result) -> dict[str, float]:
    labels, sites, parts = result.labels, result.center_indices, {}
    if problem.opening_cost is not None and sites is not None:
        parts["opening"] = float(Siting.from_problem(problem).opening[sites].sum())
    has_moves = problem.move_cost is not None and not result.model_hash
    own = problem.without("move_cost").total_cost(labels, sites) if has_moves else result.cost
    if problem.objective != "set-cover":
        parts["uncovered weight" if problem.objective == "max-coverage" else "service"] = own - parts.get(
            "opening", 0.0
        )
    if has_moves:
        parts["moves"] = max(result.cost - own, 0.0)
    return parts
