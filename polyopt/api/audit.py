"""`audit` and `compare`: how far the user's clusterings are from the optimum.

Each gets its best centres and is offered to the objective's plan, which then proves a bound.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import running
from polyopt.api.findings import Audit, Comparison
from polyopt.api.local import examine
from polyopt.api.solve import conclude, plan_for
from polyopt.api.start import in_todays_order, number_groups
from polyopt.core import evaluation, frames
from polyopt.engine.plan import Plan
from polyopt.problem import Problem
from polyopt.result import DEFAULT_GAP
from polyopt.sites.neighbourhood import SwapRules
from polyopt.sites.plan import SwapPlan


def audit(
    problem: Problem,
    labels: Any,
    time_limit: float | None = 60,
    gap: float = DEFAULT_GAP,
    random_state: Any = 0,
    *,
    geometry: bool = True,
    progress: bool | None = None,
) -> Audit:
    """Cost a clustering, check it against the rules, and compare it with the optimum.

    `labels` has one value of any kind per point; −1 marks a point in no cluster. A series is matched to the
    problem's index. With `geometry`, Euclidean data also gets the figures of `Geometry`, in at most a quarter of
    the time. The other parameters are those of `solve`.

    Examples
    --------
    >>> problem = Problem([[0], [1], [2], [10], [11]], k=2, objective="kmedian")
    >>> audit(problem, ["a", "a", "b", "b", "b"]).excess
    (7.0, 7.0)
    """
    return compare(problem, {"": labels}, time_limit, gap, random_state, geometry=geometry, progress=progress)[""]


def compare(
    problem: Problem,
    clusterings: Mapping[str, Any] | Sequence[Any],
    time_limit: float | None = 60,
    gap: float = DEFAULT_GAP,
    random_state: Any = 0,
    *,
    geometry: bool = True,
    progress: bool | None = None,
) -> Comparison:
    """Audit several clusterings of the same data, named or in a list, with one search for the optimum."""
    plan = plan_for(problem, time_limit, gap, random_state)
    problem = plan.problem
    named = clusterings if isinstance(clusterings, Mapping) else {str(i): each for i, each in enumerate(clusterings)}
    numbered = {
        name: in_todays_order(
            problem, *number_groups(frames.aligned(labels, "labels", problem.index), problem.n_points)
        )
        for name, labels in named.items()
    }
    with running(plan.state.clock, plan.state.describe, progress) as clock:
        findings = {name: _check(plan, *groups) for name, groups in numbered.items()}
        shapes, share = {}, clock.within(clock.remaining / 4)
        if geometry and problem.metric.startswith("euclidean"):
            from polyopt.geometry.summary import summarise

            for position, (name, groups) in enumerate(numbered.items()):
                turn = share.within(share.remaining / (len(numbered) - position))
                shapes[name] = summarise(problem.X, *groups, plan.rng.spawn(1)[0], turn)
        local, share = {}, clock.within(clock.remaining / 10)
        for name, (_, broken, sites) in findings.items():
            if isinstance(plan, SwapPlan) and plan.is_plain and sites is not None and not broken:
                local[name] = examine(plan.landscape(), sites, SwapRules(), share)
        plan.prove()
        best = conclude(plan, "stalled")
    audits = {
        name: Audit(cost, best, broken, sites, shapes.get(name), local.get(name), _worst_case(problem))
        for name, (cost, broken, sites) in findings.items()
    }
    return Comparison(audits, best)


def _worst_case(problem: Problem) -> float | None:
    """The objective's locality gap, which holds only on a metric and without rules."""
    factor = problem.criterion.locality_gap(problem)
    if factor is None or problem.sized or problem.shapes.beyond_sizes or problem.max_distance is not None:
        return None
    if problem.metric != "precomputed":
        return factor if problem.distances.triangle_slack == 0 else None
    table = problem.X
    if problem.distances.is_sparse or table.size * min(table.shape) > 3e7:
        return None
    # The table extends to a metric if no detour client, site, client, site is shorter than the direct way.
    table = table if len(table) <= table.shape[1] else table.T
    between = np.array([(table + row).min(axis=1) for row in table])
    detours = np.array([(table + lengths[:, None]).min(axis=0) for lengths in between])
    return factor if (table <= detours * (1 + 1e-12)).all() else None


def _check(plan: Plan, groups: Array, names: list[str]) -> tuple[float, tuple[str, ...], Array | None]:
    """The cost, the broken rules and the best sites of given groups, which the search may start from."""
    clusters, sites = plan.best_centres(groups)
    name_of = dict(zip(clusters[groups >= 0].tolist(), np.array(names)[groups[groups >= 0]].tolist()))
    count = len(names) if sites is None else len(sites)
    broken = evaluation.violations(plan.problem, clusters, sites, [name_of.get(c, "(empty)") for c in range(count)])
    broken = list(map(plan.problem.in_own_names, broken))
    if not broken:
        plan.offer(clusters, sites)
    cost = plan.cost(clusters, sites)
    return cost, tuple(broken or ["a cluster needs a forbidden pair"] * (cost == np.inf)), sites
