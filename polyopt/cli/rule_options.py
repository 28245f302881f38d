"""The options whose text has several parts, such as `--balance revenue:5%`, as keywords of a problem."""

import numpy as np

from polyopt._runtime import naming
from polyopt.core.territories import Load, Quota
from polyopt.errors import InputError
from polyopt.io import joins, selections
from polyopt.io.rows import as_key
from polyopt.io.source import Source


def named_column(text: str) -> str:
    """The column or file in `--balance` or `--quota`."""
    return text.rpartition(":")[0]


def _number(text: str, option: str, example: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        raise InputError(f"{option} has '{text}' in place of a number. Write it as in {option} {example}.") from None


def _range(text: str, option: str, example: str) -> tuple[float | None, float | None]:
    """From `2..3`, `2..`, `..3` or `3`."""
    ends = text.split("..") if ".." in text else [text, text]
    if len(ends) != 2 or not "".join(ends).strip() or "%" in text:
        raise InputError(f"{option} has '{text}' in place of a range. Write it as in {option} {example}.")
    low, high = (_number(end, option, example) if end.strip() else None for end in ends)
    return low, high


def service_level(text: str) -> tuple[float, float]:
    radius, _, share = text.replace(",", ":").partition(":")
    return _number(radius, "--service-level", "300:95%"), _number(share, "--service-level", "300:95%")


def balance(source: Source, text: str) -> Load:
    (name, _, bounds), example = text.rpartition(":"), "revenue:5% or hours:100..400"
    if not name or not (".." in bounds or bounds.strip().endswith("%")):
        raise InputError(f"--balance needs a column and a share or a range, as in {example}, not '{text}'.")
    table, column = joins.read_values(source, source.points, name, "--balance")
    amounts, name = table.numbers([column])[:, 0], table.names[column]
    if ".." in bounds:
        return Load(amounts, *_range(bounds, "--balance", example), name=name)
    return Load(amounts, within=_number(bounds, "--balance", example), name=name)


def quota(source: Source, text: str) -> Quota:
    (name, _, bounds), example = text.rpartition(":"), "gender:f=2..3, or gender:2..4 for every category"
    if not name:
        raise InputError(f"--quota needs a column and a range, as in {example}, not '{text}'.")
    table, column = joins.read_values(source, source.points, name, "--quota")
    category, is_named, counts = bounds.rpartition("=")
    ends = [
        end if end is None or not is_named else {category.strip(): end} for end in _range(counts, "--quota", example)
    ]
    return Quota([text or None for text in table.texts(column)], *ends, name=table.names[column])


def current(source: Source, text: str) -> list:
    """Today's cluster of each point. A blank cell marks a new point."""
    return [-1 if label is None else label for label in joins.read_labels(source, text, "--current")]


def current_sites(source: Source, text: str) -> np.ndarray:
    """By the names that `--out` writes. Numbers are positions only where no name is a number."""
    table, column = joins.read_values(source, source.points, text, "--current-sites")
    keys, names = np.array(list(map(as_key, table.texts(column)))), list(map(as_key, source.site_names))
    is_old, places = ~np.isin(keys, ("", "-1")), np.full(len(keys), -1)
    if source.sites.names is None and all(map(str.isdecimal, keys[is_old])) and not any(map(str.isdecimal, names)):
        names = list(map(str, source.sites.numbers))
    places[is_old] = naming.positions(keys[is_old].tolist(), names, "--current-sites", complete=False)
    return places


def connected(source: Source, text: str, metric: str | None) -> np.ndarray:
    """The pairs in a file, or for `neighbours` those of the Delaunay triangulation."""
    if text not in ("neighbours", "neighbors", "delaunay"):
        return selections.read_pairs(source, text, "--connected")
    if metric == "precomputed" or source.X.shape[1] > 3:
        raise InputError("--connected neighbours needs points with up to 3 coordinates. Give a file of pairs.")
    return delaunay_pairs(source.X, metric == "haversine")


def delaunay_pairs(X: np.ndarray, on_earth: bool) -> np.ndarray:
    """Places are projected from the point opposite their middle, which keeps circles, and so the triangulation."""
    from scipy.spatial import Delaunay

    from polyopt.core import sphere

    if on_earth:
        X = sphere.in_space(X) / sphere.EARTH_RADIUS
        axes = np.linalg.svd(X.mean(axis=0, keepdims=True))[2]
        X = X @ axes[1:].T / np.maximum(1 + X @ axes[0] * np.sign(X.mean(axis=0) @ axes[0]), 1e-9)[:, None]
    distinct, firsts, same = np.unique(X, axis=0, return_index=True, return_inverse=True)
    rank = np.linalg.matrix_rank(centred := distinct - distinct.mean(axis=0))
    flat = centred @ np.linalg.svd(centred, full_matrices=False)[2][: max(rank, 1)].T
    if rank < 2:
        pairs = np.column_stack([(order := np.argsort(flat[:, 0]))[:-1], order[1:]])
    else:
        mesh = Delaunay(flat)
        starts, others = mesh.vertex_neighbor_vertices
        pairs = np.column_stack([np.repeat(np.arange(len(flat)), np.diff(starts)), others])
        pairs = np.concatenate([pairs, mesh.coplanar[:, [0, 2]]])
    pairs = np.concatenate([firsts[pairs], np.column_stack([np.arange(len(X)), firsts[same.ravel()]])])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
