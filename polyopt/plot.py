"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError
from polyopt.maps import draw_outlines
from polyopt.problem import Problem
from polyopt.result import Result

_MOST_DRAWN, _MOST_NAMED = 20_000, 40
_PALETTE = colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19])  # without the greys, which mark outliers


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _colours(labels: Array) -> Array:
    return np.where(labels[:, None] < 0, [0.6, 0.6, 0.6, 1], _PALETTE[labels % len(_PALETTE)])


def _in_plane(problem: Problem, result: Result, names: Sequence[str]) -> tuple[Array, Array, Sequence[str], str]:
    """The points and centres in two dimensions, the names of those, and what a reader must know of them."""
    if problem.metric == "precomputed":
        raise InputError("A distance matrix has no coordinates to draw. Pass a Problem with coordinates.")
    n, d = problem.X.shape
    if len(result.labels) != n:
        raise InputError(f"The result has {len(result.labels)} labels for {n} points. Pass its own problem.")
    both = problem.X if result.centers is None else np.vstack([problem.X, result.centers])
    names, remark = names or [f"column {axis + 1}" for axis in range(d)], ""
    if problem.metric == "haversine":
        both, names = both[:, ::-1], ["longitude", "latitude"]
    elif d == 1:
        both, names = np.column_stack([both, np.append(result.labels, np.arange(len(both) - n))]), [names[0], "cluster"]
    elif d > 2:
        both = both - problem.X.mean(axis=0)
        spreads, axes = np.linalg.eigh(both[:n].T @ both[:n])
        both, names = both @ axes[:, :-3:-1], ["first principal axis", "second principal axis"]
        remark = f"Projected from {d} dimensions, with {spreads[-2:].sum() / (spreads.sum() or 1):.0%} of the variance"
    return both[:n], both[n:], names, remark


def clusters(
    problem: Problem,
    result: Result,
    ax: Any = None,
    *,
    diagram: Any = None,
    names: Sequence[str] = (),
    spokes: bool = False,
) -> Any:
    """The points by cluster, with named centres. `diagram` is a `PowerDiagram` in the plane, to shade its cells."""
    points, centres, names, remark = _in_plane(problem, result, names)
    if diagram is not None and (problem.X.shape[1] != 2 or problem.metric == "haversine"):
        raise InputError("A power diagram is drawn only for points in the plane. Leave it out.")
    ax, drawn = _axes(ax), np.random.default_rng(0).permutation(len(points))[:_MOST_DRAWN]
    labels = result.labels[drawn]
    if spokes:
        ends = np.stack([points[drawn], centres[labels]], axis=1)[labels >= 0]
        ax.add_collection(LineCollection(list(ends), colors=_colours(labels[labels >= 0]), linewidths=0.5, alpha=0.5))
    ax.scatter(*points[drawn].T, c=_colours(labels), s=np.clip(8000 / len(drawn), 2, 24), linewidths=0, zorder=2)
    _mark_centres(ax, centres, _centre_names(problem, result))
    if problem.metric == "haversine":
        draw_outlines(ax)
    if diagram is not None:
        _shade_cells(ax, diagram)
    if problem.X.shape[1] > 1:
        squeeze = np.cos(np.radians(points[:, 1].mean())) if problem.metric == "haversine" else 1.0
        ax.set_aspect(1 / max(squeeze, 0.1), adjustable="datalim" if diagram is None else "box")
    sample = f"{len(drawn):,} of {len(points):,} points" if len(drawn) < len(points) else ""
    ax.set_title(". ".join(filter(None, (remark, sample))), fontsize=10)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax


def _centre_names(problem: Problem, result: Result) -> list[str]:
    if problem.names or result.center_indices is None or problem.site_labels is None:
        return list(map(str, problem.names or range(len(result.sizes))))
    return [str(problem.site_names[site]) for site in result.center_indices.tolist()]


def _mark_centres(ax: Any, centres: Array, names: list[str]) -> None:
    """Numbers go inside the marks and names above them, unless there are too many to read."""
    are_short, are_few = all(len(name) <= 2 for name in names), len(centres) <= _MOST_NAMED
    size = 150 if are_short and are_few else 45 if are_few else 12
    ax.scatter(
        *centres.T, c="white", s=size, edgecolors=_colours(np.arange(len(centres))), linewidths=1 + are_few, zorder=3
    )
    halo = [] if are_short else [withStroke(linewidth=2, foreground="white")]
    for name, centre in zip(names, centres[: _MOST_NAMED * are_few]):
        style = {"ha": "center", "va": "center_baseline", "fontsize": 7.5, "parse_math": False, "path_effects": halo}
        ax.annotate(
            name if len(name) <= 22 else name[:21] + "…",
            centre,
            (0, 0 if are_short else 9),
            textcoords="offset points",
            zorder=4,
            **style,
        )


def _shade_cells(ax: Any, diagram: Any) -> None:
    """Clip the visible rectangle by each cell's half-planes (Sutherland and Hodgman)."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    for colour, (normals, limits) in zip(_colours(np.arange(len(diagram.sites))), diagram.cells):
        corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
        for normal, limit in zip(normals, limits):
            beyond, kept = corners @ normal - limit, []
            for start, end, a, b in zip(corners, np.roll(corners, -1, axis=0), beyond, np.roll(beyond, -1)):
                kept += [start] * int(a <= 0) + ([start + (end - start) * a / (a - b)] if a * b < 0 else [])
            corners = np.reshape(kept, (-1, 2))
        if len(corners):
            ax.add_patch(Polygon(corners, facecolor=(*colour[:3], 0.12), edgecolor="grey", linewidth=0.8))
    ax.set(xlim=(left, right), ylim=(bottom, top))


def depots(problem: Problem, result: Result, ax: Any = None, *, names: Sequence[str] = ()) -> Any:
    """Each centre joined to the clients that it serves."""
    if result.centers is None and problem.metric != "precomputed":
        raise InputError("This result has no centres. Draw it with clusters().")
    return clusters(problem, result, ax, names=names, spokes=True)


def site_regions(cone: Any, ax: Any = None) -> Any:
    """Each site's region, and the ball around each most stable site (Figures 9 and 10 of Borgwardt and Happach)."""
    regions, stability = cone.site_regions(norm=1), cone.stability(p=2)
    if regions[0].shape[1] != 2 or stability.sites is None:
        raise InputError("Site regions are drawn only for a vertex, and for points in the plane.")
    ax = _axes(ax)
    for colour, corners, site in zip(_colours(np.arange(len(regions))), regions, stability.sites):
        ax.add_patch(Polygon(corners, facecolor=(*colour[:3], 0.2), edgecolor=colour))
        ax.add_patch(Circle(site, stability.site_radius, fill=False, edgecolor=colour, linestyle="--"))
        ax.plot(*site, "o", color=colour)
    ax.set(aspect="equal", title="Site regions, and how far all sites may move at once")
    return ax


def difference_graph(graph: Any, ax: Any = None) -> Any:
    """The graph from `PartitionPolytope.difference_graph`: an arrow per pair of clusters, with the rows that move."""
    import networkx

    ax, simple = _axes(ax), networkx.DiGraph(graph)
    places, bend = networkx.circular_layout(sorted(simple)), "arc3,rad=0.15"
    colours = _colours(np.array(list(simple), np.int64))
    networkx.draw_networkx(simple, places, ax=ax, node_color=colours, node_size=600, connectionstyle=bend)
    for start, end in simple.edges:
        rows, (across, up) = list(graph[start][end]), places[end] - places[start]
        text = f"rows {', '.join(map(str, rows))}" if len(rows) <= 4 else f"{len(rows)} rows"
        middle = (places[start] + places[end]) / 2 + 0.075 * np.array([up, -across])
        ax.text(*middle, text, ha="center", va="center", fontsize=9, backgroundcolor="white")
    ax.set(aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
    ax.set_axis_off()
    return ax


def elbow(choice: Any, ax: Any = None) -> Any:
    """The best cost for each k, with a bar down to its lower bound."""
    ax, ks = _axes(ax), [k for k, cost in choice.costs.items() if cost < np.inf]
    costs = [choice.costs[k] for k in ks]
    ax.plot(ks, costs, "o-", markersize=4, label="best cost found")
    ax.vlines(ks, [choice.lower_bounds[k] for k in ks], costs, linewidth=6, alpha=0.3, label="where the optimum lies")
    state = "proven" if choice.proven else "not proven"
    ax.axvline(choice.k, color="grey", linestyle="--", label=f"elbow at k = {choice.k}, {state}")
    return _labelled(ax, "number of clusters, k")


def progress(result: Result, ax: Any = None) -> Any:
    """The best cost and the lower bound, over the time of a `solve`."""
    ax, (seconds, costs, bounds) = (
        _axes(ax),
        np.array([*result.history, (result.seconds, result.cost, result.lower_bound)]).T,
    )
    ax.step(seconds, costs, ".-", where="post", label="best cost")
    ax.step(seconds, bounds, ".-", where="post", label="lower bound")
    ax.set(xlabel="seconds", ylabel="cost")
    ax.legend()
    return ax


def swap_trace(result: Result, ax: Any = None) -> Any:
    """The cost after each move of `local_search(..., trace=True)`."""
    if result.trace is None:
        raise InputError("The result has no trace. Call local_search with trace=True.")
    ax = _axes(ax)
    ax.plot(range(1, len(result.trace) + 1), [float(step.cost) for step in result.trace], ".-", label="after the move")
    return _labelled(ax, "move")


def _labelled(ax: Any, counted: str) -> Any:
    ax.set(xlabel=counted, ylabel="cost")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax
