"""Enumeration, written from the definitions. It imports nothing from polyopt."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist


def service_costs(spec):
    """Clients by candidates, and whether the points are their own candidates."""
    X = np.asarray(spec["X"], float)
    if spec.get("metric") == "precomputed":
        table, own = X.copy(), X.shape[0] == X.shape[1] and not np.diag(X).any()
    else:
        table = cdist(X, spec.get("candidates", X), spec.get("metric", "euclidean"))
        own = "candidates" not in spec
    if spec["objective"] == "discrete-kmeans":
        table = table**2
    forbidden = np.isinf(table)
    table = np.where(forbidden, 0, table) * np.reshape(spec.get("weights", 1.0), (-1, 1))
    return np.where(forbidden, np.inf, table), own


def cost_of_sites(spec, sites):
    """The least cost with exactly these sites open, over every assignment."""
    table, own = service_costs(spec)
    (n, m), sites = table.shape, list(sites)
    combine = np.max if spec["objective"] == "kcenter" else np.sum
    opening = np.broadcast_to(spec.get("opening_cost", 0.0), m)[sites].sum()
    if "size_min" not in spec and "size_max" not in spec:
        return combine(table[:, sites].min(axis=1)) + opening
    labels = all_labellings(n, len(sites))
    sizes = (labels[:, :, None] == np.arange(len(sites))).sum(axis=1)
    lower = np.broadcast_to(spec.get("size_min", 0), m)[sites]
    upper = np.broadcast_to(spec.get("size_max", n), m)[sites]
    allowed = ((sizes >= lower) & (sizes <= upper)).all(axis=1)
    if own:
        allowed &= (labels[:, sites] == np.arange(len(sites))).all(axis=1)
    return combine(table[:, sites][np.arange(n), labels[allowed]], axis=1).min(initial=np.inf) + opening


def best_cost_with_sites(spec):
    m = service_costs(spec)[0].shape[1]
    counts = range(1, m + 1) if spec.get("k") is None else [spec["k"]]
    return min(cost_of_sites(spec, sites) for k in counts for sites in itertools.combinations(range(m), k))


def all_labellings(n, k):
    return np.indices((k,) * n, dtype=np.int8).reshape(n, -1).T


def kmeans_costs(spec, labellings):
    """From pairwise distances, so that no digits cancel; inf where sizes break the bounds."""
    X = np.asarray(spec["X"], float)
    weights, k = np.broadcast_to(spec.get("weights", 1.0), len(X)), spec["k"]
    pairs = cdist(X, X, "sqeuclidean") * np.outer(weights, weights)
    lower, upper = np.broadcast_to(spec.get("size_min", 1), k), np.broadcast_to(spec.get("size_max", len(X)), k)
    total = np.zeros(len(labellings))
    for cluster in range(k):
        inside = 1.0 * (np.asarray(labellings) == cluster)
        mass, size = inside @ weights, inside.sum(axis=1)
        total += ((inside @ pairs) * inside).sum(axis=1) / np.where(mass > 0, 2 * mass, 1)
        total[(size < max(lower[cluster], 1)) | (size > upper[cluster])] = np.inf
    return total


def best_kmeans_cost(spec):
    return kmeans_costs(spec, all_labellings(len(spec["X"]), spec["k"])).min()


def lightest_forest(matrix, k):
    """Kruskal's algorithm."""
    part, total = list(range(len(matrix))), 0.0
    for length, a, b in sorted((matrix[a, b], a, b) for a, b in itertools.combinations(range(len(matrix)), 2)):
        if part[a] != part[b] and len(set(part)) > k:
            part, total = [part[a] if each == part[b] else each for each in part], total + length
    return total


def ruled_costs(spec, labellings, sites=None):
    """The cost of each labelling, with −1 for an outlier; inf where it breaks a rule. No sites means k-means."""
    labels, n = np.asarray(labellings), len(spec["X"])
    units = np.arange(spec["k"]) if sites is None else np.array(sites)
    inside = labels[:, :, None] == np.arange(len(units))
    allowed = (labels < 0).sum(axis=1) <= spec.get("outliers", 0)
    for name, amounts in (("size", np.ones(n)), ("load", spec.get("demand", np.zeros(n)))):
        totals = np.einsum("lpc,p->lc", inside, amounts)
        for side, sign in (("min", 1), ("max", -1)):
            if (bound := spec.get(f"{name}_{side}")) is not None:
                bound = bound[units] if np.ndim(bound) else bound
                allowed &= (sign * (totals - bound) >= -1e-9 * bound).all(axis=1)
    for a, b in spec.get("together", ()):
        allowed &= labels[:, a] == labels[:, b]
    for a, b in spec.get("apart", ()):
        allowed &= (labels[:, a] != labels[:, b]) | (labels[:, a] < 0)
    if sites is None:
        return np.where(allowed, kmeans_costs(spec, labels), np.inf)
    table, own = service_costs(spec)
    table[service_costs(spec | {"objective": "kmedian", "weights": 1.0})[0] > spec.get("max_distance", np.inf)] = np.inf
    allowed &= set(spec.get("fixed", ())) <= set(sites) and (
        not own or (labels[:, units] == range(len(units))).all(axis=1)
    )
    paid = np.where(labels >= 0, table[np.arange(n), units[labels]], 0.0)
    total = paid.max(axis=1) if spec["objective"] == "kcenter" else paid.sum(axis=1)
    return np.where(
        allowed, total + np.broadcast_to(spec.get("opening_cost", 0.0), table.shape[1])[units].sum(), np.inf
    )


def best_ruled_cost(spec):
    n = len(spec["X"])
    if spec["objective"] == "kmeans":
        return ruled_costs(spec, all_labellings(n, spec["k"] + 1) - 1).min()
    m = service_costs(spec)[0].shape[1]
    sets = (
        sites for k in ([spec["k"]] if spec["k"] else range(1, m + 1)) for sites in itertools.combinations(range(m), k)
    )
    return min(ruled_costs(spec, all_labellings(n, len(sites) + 1) - 1, sites).min() for sites in sets)


def best_cost_on_line(values, weights, k):
    """Every split of the sorted values into k runs, each costed from its own first value."""
    order = np.argsort(values)
    values, weights, n = values[order], weights[order], len(values)
    runs = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        away, held = values[start:] - values[start], weights[start:]
        mass = np.maximum(np.cumsum(held), 1e-300)
        runs[start, start + 1 :] = np.cumsum(held * away**2) - np.cumsum(held * away) ** 2 / mass
    best = runs[0]
    for _ in range(k - 1):
        best = (best[:, None] + runs).min(axis=0)
    return best[n]
