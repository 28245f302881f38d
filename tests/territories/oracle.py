"""Enumeration under the planners' rules and the covering objectives, from their definitions. It imports no polyopt."""

import itertools

import numpy as np
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from tests.oracles import all_labellings, kmeans_costs


def distances(spec):
    return cdist(spec["X"], spec.get("candidates", spec["X"]))


def bounds_of(spec):
    """Each resource as its amounts and two bounds."""
    found = []
    for load in spec.get("loads", ()):
        if "within" in load:
            mean = np.sum(load["amounts"]) / spec["k"]
            found.append((load["amounts"], mean * (1 - load["within"]), mean * (1 + load["within"])))
        else:
            found.append((load["amounts"], load.get("min", 0), load.get("max", np.inf)))
    for quota in spec.get("quotas", ()):
        for kind in set(quota["categories"]):
            least, most = (quota.get(side, default) for side, default in (("min", 0), ("max", np.inf)))
            least, most = least.get(kind, 0) if isinstance(least, dict) else least, most
            found.append((1.0 * (np.array(quota["categories"]) == kind), least, most))
    return found


def is_connected(members, pairs):
    reached, count = set(members[:1]), 0
    while len(reached) > count:
        count = len(reached)
        reached |= {b for pair in pairs for a, b in (pair, pair[::-1]) if a in reached and b in members}
    return len(reached) == len(members)


def costs_of(spec, labels, sites):
    """Of each labelling; inf where it breaks a rule. No sites means k-means."""
    n, objective, k = labels.shape[1], spec["objective"], spec["k"] if sites is None else len(sites)
    inside, out, weights = labels[:, :, None] == np.arange(k), labels < 0, np.broadcast_to(spec.get("weights", 1.0), n)
    by_share = objective == "set-cover" and "max_distance" not in spec
    allowed = out.sum(axis=1) <= spec.get("outliers", n if objective == "max-coverage" or by_share else 0)
    for amounts, least, most in bounds_of(spec):
        totals = np.einsum("lpc,p->lc", inside, amounts)
        allowed &= ((totals >= least * (1 - 1e-9)) & (totals <= most * (1 + 1e-9))).all(axis=1)
    for a, b in spec.get("together", ()):
        allowed &= labels[:, a] == labels[:, b]
    for a, b in spec.get("apart", ()):
        allowed &= (labels[:, a] != labels[:, b]) | out[:, a]
    if sites is None:
        total = kmeans_costs(spec, labels)
    else:
        away = np.where(out, 0.0, distances(spec)[np.arange(n), np.array(sites)[labels]])
        allowed &= away.max(axis=1) <= (spec["service_level"][0] if by_share else spec.get("max_distance", np.inf))
        allowed &= set(spec.get("fixed", ())) <= set(sites)
        allowed &= "candidates" in spec or (labels[:, list(sites)] == range(k)).all(axis=1)
        if "service_level" in spec:
            allowed &= ((away <= spec["service_level"][0]) & ~out) @ weights >= (
                spec["service_level"][1] - 1e-12
            ) * weights.sum()
        paid = {"discrete-kmeans": away**2, "max-coverage": out, "set-cover": 0 * away}.get(objective, away) * weights
        total = paid.max(axis=1) if objective == "kcenter" else paid.sum(axis=1)
        opening = spec.get("opening_cost", 1.0 * (objective == "set-cover"))
        total = total + np.broadcast_to(opening, distances(spec).shape[1])[list(sites)].sum()
    if (today := spec.get("current", spec.get("current_sites"))) is not None:
        now = labels if "current" in spec else np.where(out, -1, np.array(sites)[labels])
        moved = (np.array(today) >= 0) & (now != today)
        allowed &= moved.sum(axis=1) <= spec.get("max_moves", n)
        total = total + moved @ np.broadcast_to(spec.get("move_cost", 0.0), n)
    return np.where(allowed, total, np.inf)


def site_sets(spec):
    m, ways = distances(spec).shape[1], itertools.permutations if "current" in spec else itertools.combinations
    return [sites for k in ([spec["k"]] if spec["k"] else range(1, m + 1)) for sites in ways(range(m), k)]


def best_cost(spec):
    if spec.get("split"):
        return min(shared_cost(spec, list(sites)) for sites in site_sets(spec))
    best = np.inf
    for sites in [None] if spec["objective"] == "kmeans" else site_sets(spec):
        k = spec["k"] if sites is None else len(sites)
        costs = costs_of(spec, labels := all_labellings(len(spec["X"]), k + 1) - 1, sites)
        for at in np.argsort(costs)[: (costs < best).sum()]:
            groups = (np.flatnonzero(labels[at] == cluster).tolist() for cluster in range(k))
            if "connected" not in spec or all(is_connected(group, spec["connected"]) for group in groups):
                best = costs[at]
                break
    return best


def shared_cost(spec, sites):
    """An LP over the shares by point and site, where a last column leaves points out."""
    away, n, k = distances(spec)[:, sites], len(spec["X"]), len(sites)
    weights = np.broadcast_to(spec.get("weights", 1.0), n)[:, None]
    costs = np.column_stack([away ** (1 + (spec["objective"] == "discrete-kmeans")) * weights, np.zeros(n)])
    rows = [(np.outer(np.ones(n), np.arange(k + 1) == k), spec.get("outliers", 0))]
    for (amounts, least, most), site in itertools.product(bounds_of(spec), range(k)):
        on_site = np.outer(amounts, np.arange(k + 1) == site) / np.max(amounts)
        rows += [(-on_site, -least / np.max(amounts)), (on_site, min(most / np.max(amounts), n))]
    if "service_level" in spec:
        near = np.column_stack([(away <= spec["service_level"][0]) * weights, np.zeros(n)])
        rows.append((-near, -spec["service_level"][1] * weights.sum()))
    upper = np.column_stack([away <= spec.get("max_distance", np.inf), np.ones(n)]).ravel()
    matrix, unit, once = [row.ravel() for row, _ in rows], costs.max() or 1.0, np.kron(np.eye(n), np.ones(k + 1))
    found = linprog(costs.ravel() / unit, matrix, [side for _, side in rows], once, np.ones(n), np.c_[0 * upper, upper])
    if found.status or not set(spec.get("fixed", ())) <= set(sites):
        return np.inf
    return found.fun * unit + np.broadcast_to(spec.get("opening_cost", 0.0), distances(spec).shape[1])[sites].sum()
