"""The reasons that can be seen at once why no clustering fits a problem's shapes. `Problem` asks when it is made."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from polyopt._runtime import validation
from polyopt.core.distances import Distances
from polyopt.core.shapes import Resource, Shapes
from polyopt.core.territories import obstacle_to_split
from polyopt.errors import InfeasibleError

if TYPE_CHECKING:
    from polyopt.problem import Problem


class OversizedError(InfeasibleError):
    """The loads fail because points, or groups of them, are whole."""


def require_possible(shapes: Shapes, k: int | None) -> None:
    """Raise where totals, one group of points, or a chain of pairs already rule every clustering out."""
    sizes, n, left_out = shapes.sizes, shapes.n_points, shapes.most_left_out
    # Without k, the best hope is the fewest sites that can hold everyone.
    fewest = int(np.searchsorted(np.cumsum(np.sort(sizes.most)[::-1]), n - left_out)) + 1
    validation.require_sizes_add_up(sizes.least, sizes.most, k or min(fewest, shapes.n_units), n, left_out)
    if not shapes.beyond_sizes:
        return
    if k is not None and len(shapes.fixed) > k:
        raise InfeasibleError(f"{len(shapes.fixed)} sites are fixed, but k is {k}, which counts them. Raise k.")
    for resource in shapes.loads:
        _require_totals(resource, k, left_out, shapes.is_shared)
    if shapes.graph is not None and k is not None:
        _require_few_pieces(shapes, k)
    for resource in () if shapes.is_shared else (*shapes.loads, sizes):
        _require_groups_fit(resource, shapes)
    members, groups = np.bincount(shapes.groups), shapes.groups
    for first, second in shapes.apart[groups[shapes.apart[:, 0]] == groups[shapes.apart[:, 1]]].tolist():
        if members[groups[first]] > left_out:
            before, chain = breadth_first_order(shapes.links, second, directed=False)[1], [first]
            while chain[-1] != second:
                chain.append(int(before[chain[-1]]))
            raise InfeasibleError(
                f"Rows {first} and {second} must be apart, but together joins them: {' with '.join(map(str, chain))}. "
                "Drop one of these pairs."
            )


def _require_few_pieces(shapes: Shapes, k: int) -> None:
    assert shapes.graph is not None
    sizes = np.bincount(pieces := shapes.graph.pieces(np.zeros(shapes.n_points)))
    if np.sort(sizes)[:-k].sum() > shapes.most_left_out:
        raise InfeasibleError(
            f"The graph in connected falls into {len(sizes)} pieces, but k is {k}. The smallest has {sizes.min()} "
            f"point(s), among them row {np.argmax(pieces == sizes.argmin())}. Add a pair that joins it, or raise k."
        )


def _require_totals(resource: Resource, k: int | None, left_out: int, is_shared: bool) -> None:
    name, count, total = resource.name, k or len(resource.most), resource.amounts.sum()
    what = "demand" if name == "load" else f"amount of {name}"
    needed = np.sort(resource.amounts)[: max(len(resource.amounts) - left_out, 0)].sum()
    if needed > np.sort(resource.upper)[-count:].sum():
        raise InfeasibleError(
            f"The total {what} to serve is {needed:.10g}, but {count} clusters within {name}_max hold "
            f"{np.sort(resource.most)[-count:].sum():.10g}. Raise {name}_max to at least {needed / count:.6g}, "
            "or add clusters."
        )
    if np.sort(resource.lower)[: k or 1].sum() > total:
        least = np.sort(resource.least)[: k or 1].sum()
        raise InfeasibleError(
            f"The total {what} is {total:.10g}, but {name}_min asks for {least:.10g}. Lower it, or k."
        )
    if not (resource.amounts % 1).any() and not is_shared:
        least, most = np.sort(np.ceil(resource.lower))[: k or 1].sum(), np.sort(np.floor(resource.upper))[-count:].sum()
        if least > total or most < needed:
            way_out = f"Lower {name}_min" if least > total else f"Raise {name}_max"
            raise OversizedError(
                f"The total {what} is {total:.10g}, and comes in whole numbers. Within their bounds, the clusters then "
                f"hold from {least:.10g} to {most:.10g}. {way_out}."
            )


def _require_groups_fit(resource: Resource, shapes: Shapes) -> None:
    too_large = np.bincount(shapes.groups, resource.amounts) > resource.upper.max()
    if too_large[shapes.groups].sum() > shapes.most_left_out:
        rows, name = np.flatnonzero(shapes.groups == np.argmax(too_large)), resource.name
        who = f"Row {rows[0]} has" if len(rows) == 1 else f"Rows {rows[:10].tolist()} must stay together. They have"
        raise OversizedError(
            f"{who} the {name} {resource.amounts[rows].sum():g}, but the most in a cluster is "
            f"{resource.most.max():g}. Raise {name}_max."
        )


def require_reachable(problem: "Problem") -> None:
    if problem.own_candidates or not problem.can_forbid:
        return
    if problem.shapes.most_left_out >= problem.n_points:
        return
    least = Distances(problem.X, problem.candidates, problem.metric).two_nearest(np.arange(problem.n_sites))[1]
    row = np.argsort(-least, kind="stable")[problem.shapes.most_left_out]
    if least[row] == np.inf:
        raise InfeasibleError(
            f"Row {row} is at distance inf from all {problem.n_sites} candidates. Allow it one, or drop it."
        )
    if problem.max_distance is not None and least[row] > problem.max_distance:
        raise InfeasibleError(
            f"No candidate is within max_distance, {problem.max_distance:g}, of row {row}. The smallest radius that "
            f"reaches it, and all others, is {float(least[row])!r}."
        )


def require_k_fits(problem: "Problem") -> None:
    if problem.k is not None and problem.k > problem.n_sites:
        what = "points" if problem.own_candidates else "candidates"
        raise InfeasibleError(
            f"k is {problem.k}, but there are only {problem.n_sites} {what}. Lower k to {problem.n_sites} or less."
        )
    if problem.k is None and not problem.criterion.pays_to_open:
        return
    if not problem.criterion.has_sites and not (most := problem.shapes.sizes.most).all():
        raise InfeasibleError(
            f"size_max is 0 for cluster {np.argmin(most)}, but no cluster may be empty. Raise it or lower k."
        )
    try:
        require_possible(problem.shapes, problem.k)
    except OversizedError as error:
        hint = " Or pass split=True, since it fails only because no point may be shared among sites."
        raise InfeasibleError(f"{error}{hint * (obstacle_to_split(problem) is None)}") from None
