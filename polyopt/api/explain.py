"""`explain`: what the binding rules cost, and why points are not at their nearest centres."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polyopt._runtime import markup, validation
from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.api.tables import cluster_names, require_fitting
from polyopt.core.euclidean import euclidean
from polyopt.core.points import cluster_means
from polyopt.core.shapes import Shapes
from polyopt.core.siting import Siting
from polyopt.errors import InputError, TooLargeError
from polyopt.formulations.assignment import assignment_blocks
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Solver, power_of_two
from polyopt.formulations.rules import block_names, with_rules
from polyopt.problem import Problem
from polyopt.result import Result
from polyopt.territories.wrapping import at_centres

_NEAREST = 10  # centres that a point may take in the LP, beside its own
_MOST_PAIRS = 200_000_000
_SHOWN = 10


class Price(NamedTuple):
    """Loosening `rule` by one unit, for this cluster or for all if it is None, saves about `per_unit`."""

    rule: str
    cluster: Any
    per_unit: float


class Displaced(NamedTuple):
    """The point in `row` is in `cluster`, though the centre of `nearest` would cost `extra` less."""

    row: int
    point: Any
    cluster: Any
    nearest: Any
    extra: float
    reason: str


@dataclass(frozen=True)
class Explanation:
    """`prices` and `displaced` have the dearest first. `note` says what the prices mean, or why there are none."""

    prices: tuple[Price, ...]
    displaced: tuple[Displaced, ...]
    note: str

    def price_table(self, limit: int = _SHOWN) -> dict[str, list[str]]:
        rows = [(rule, "all" if at is None else str(at), markup.number(gain)) for rule, at, gain in self.prices[:limit]]
        return dict(zip(("rule", "cluster", "saving per unit"), map(list, zip(*rows))))

    def displaced_table(self, limit: int = _SHOWN) -> dict[str, list[str]]:
        rows = [(*map(str, each[1:4]), markup.number(each.extra), each.reason) for each in self.displaced[:limit]]
        return dict(zip(("point", "is in", "nearest", "extra cost", "why"), map(list, zip(*rows))))

    def displaced_in_words(self) -> str:
        if not self.displaced:
            return "Every point that is served is at its nearest centre."
        return f"{len(self.displaced):,} point(s) are not at their nearest centre. These cost the most:"

    def __str__(self) -> str:
        parts = self.note, markup.text_table(self.price_table()), self.displaced_in_words()
        return "\n".join(filter(None, (*parts, markup.text_table(self.displaced_table()))))


def explain(problem: Problem, result: Result, time_limit: float | None = 30) -> Explanation:
    """The price of each binding rule, and the reason for each point that is not at its nearest centre.

    Prices are estimates: they are the duals of the assignment's linear relaxation, with the centres held still.

    Examples
    --------
    >>> import polyopt
    >>> problem = Problem([[0], [1], [2], [10]], k=2, objective="kmedian", candidates=[[1], [10]], size_max=2)
    >>> explain(problem, polyopt.solve(problem)).displaced[0].reason
    'size_max of 0 leaves no room'
    """
    require_fitting(problem, result)
    if "rules" in problem.criterion.refuses or result.model_hash:
        way_out = "Read the model's dual suffix." if result.model_hash else "It takes no rules on points."
        raise InputError(f"explain is for a problem's own rules, which this result does not rest on. {way_out}")
    if (pairs := problem.n_points * len(result.sizes)) > _MOST_PAIRS:
        raise TooLargeError(f"explain takes {_MOST_PAIRS:,} pairs of a point and a cluster, not {pairs:,}.")
    labels, sites, clock = result.labels, result.center_indices, Clock(validation.as_seconds(time_limit))
    names = cluster_names(problem, result)
    if sites is not None and not problem.names and problem.site_labels is not None:
        names = [problem.site_names[site] for site in sites.tolist()]
    shapes, table = at_centres(problem, None if sites is None else Siting.from_problem(problem), labels, sites)
    prices, note = _prices(problem, result, shapes, table, names, clock)
    return Explanation(prices, _displaced(problem, result, shapes, names), note)


def _prices(
    problem: Problem, result: Result, shapes: Shapes, table: Array, names: list[Any], clock: Clock
) -> tuple[tuple[Price, ...], str]:
    (k, n), labels, sites = table.shape, result.labels, result.center_indices
    if problem.criterion.is_largest or problem.objective == "set-cover":
        return (), "This objective does not change by small steps, so its rules have no price per unit."
    if not (problem.shapes.beyond_sizes or problem.sized):
        return (), "No rule on the clusters binds."
    held = (labels == np.arange(k)[:, None]) if result.memberships is None else result.memberships.T > 0
    table = np.where(
        held | (table <= np.partition(table, min(_NEAREST, k) - 1, axis=0)[min(_NEAREST, k) - 1]), table, np.inf
    )
    if sites is not None and problem.own_candidates and not problem.split:
        table[:, sites] = np.where(held[:, sites], table[:, sites], np.inf)
    if (charges := shapes.charges) is not None:  # those on pairs are in the table already
        charges = replace(charges, assign=0 * charges.assign, left_out=charges.left_out - charges.least_by_point)
    resources = (shapes.sizes,) * problem.sized + shapes.loads
    shapes = replace(
        shapes,
        resources=resources,
        charges=charges,
        rows=tuple(each for each in shapes.rows if list(each.matrices) != ["open"]),
    )
    assign, once, _, _ = assignment_blocks(table.T, integer=False)
    formulation = with_rules(Formulation("assignment", (assign,), (once,)), shapes, np.arange(k))
    solution = Solver(formulation.program(relaxed=True), clock, result.cost or 1.0).solve()
    if solution.outcome != "optimal":
        return (), "The rules' prices were not found in time."
    blocks, found = block_names(shapes), []
    present = {block.name for block in formulation.rows}
    for resource in resources:
        for side in ("min", "max"):
            if (name := f"{blocks[resource]}_{side}") in present:
                duals = np.abs(solution.row_duals[formulation.rows_of(name)]) / power_of_two(resource.amounts.mean())
                found += [
                    Price(f"{resource.name}_{side}", names[at], duals[at].item())
                    for at in np.flatnonzero(duals * resource.amounts.mean() > 1e-9 * result.cost / n)
                ]
    for rows in shapes.open_rows:
        duals = np.abs(solution.row_duals[formulation.rows_of(blocks[rows])])
        keys = [None] if len(duals) == 1 else rows.keys or range(len(duals))
        found += [
            Price(rows.name if key is None else f"{rows.name}[{key}]", None, dual)
            for key, dual in zip(keys, duals.tolist())
            if dual > 0
        ]
    note = "Prices are estimates, with the centres held still and points divisible. Solving again can save more."
    return tuple(
        sorted(found, key=lambda price: -price.per_unit)
    ), note if found else "With these centres held still, no bound on a load, size or count has a price."


def _displaced(problem: Problem, result: Result, shapes: Shapes, names: list[Any]) -> tuple[Displaced, ...]:
    labels, sites, everyone = result.labels, result.center_indices, np.arange(problem.n_points)
    if sites is None:
        kept, weights = labels >= 0, problem.point_weights
        means = cluster_means(problem.coordinates[kept], weights[kept], labels[kept], len(names))[0]
        away = euclidean(means, problem.coordinates, squared=True)
    else:
        away = problem.distances.block(sites, None, problem.criterion.squares)
    nearest, own = away.argmin(axis=0), away[labels, everyone]
    rows = np.flatnonzero((labels >= 0) & (own > away[nearest, everyone] * (1 + 1e-9)))
    extras = (own[rows] - away[nearest[rows], rows]) * (1.0 if problem.weights is None else problem.weights[rows])
    shares = result.memberships if problem.split else None
    totals = [
        (each, each.totals(labels, len(names)) if shares is None else each.amounts @ shares)
        for each in (shapes.sizes, *shapes.loads)[bool(problem.split) :]
    ]
    found = []
    for rank, at in enumerate(np.argsort(-extras, kind="stable").tolist()):
        row = int(rows[at])
        old, new, reasons = labels[row], nearest[row], []
        for each, total in totals:
            reasons += [f"{each.name}_max of {names[new]} leaves no room"] * bool(
                total[new] + each.amounts[row] > each.upper[new]
            )
            reasons += [f"{each.name}_min of {names[old]} needs it"] * bool(
                total[old] - each.amounts[row] < each.lower[old]
            )
        reasons += _other_reasons(problem, result, row, new, rank < 200)
        reason = "; ".join(reasons) or (
            "it adds nothing to the cost" if result.status == "optimal" else "no single rule holds it"
        )
        found.append(Displaced(row, problem.point_names[row], names[old], names[new], float(extras[at]), reason))
    return tuple(found)


def _other_reasons(problem: Problem, result: Result, row: int, new: int, is_thorough: bool) -> list[str]:
    labels, sites, shapes, reasons = result.labels, result.center_indices, problem.shapes, []
    for pairs in shapes.pairs:
        others = pairs.pairs[:, ::-1][pairs.pairs == row]
        others = others[others != row] if pairs.together else others[labels[others] == new]
        reasons += [
            f"it stays {'with' if pairs.together else 'apart from'} {problem.point_names[other]}"
            for other in others[:1]
        ]
    unit = labels[row] if problem.current is not None or sites is None else sites[labels[row]]
    if problem.today[row] == unit and (problem.max_moves is not None or problem.move_cost is not None):
        reasons.append("it stays where it is today, which saves a move")
    if is_thorough and (shapes.graph is not None or shapes.general_rows) and not problem.split:
        moved, units = (
            np.where(np.arange(len(labels)) == row, new, labels),
            np.arange(shapes.n_units) if sites is None else sites,
        )
        if shapes.graph is not None and shapes.graph.broken(moved, [""] * len(units)):
            reasons.append("a cluster would not be connected")
        for rows in shapes.general_rows:
            totals, (lower, upper) = rows.totals(moved, units), rows.allowed
            reasons += [f"{rows.name} would not be met"] * bool(
                rows.name != "max_moves" and ((totals < lower) | (totals > upper)).any()
            )
    return reasons
