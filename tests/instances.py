"""Seeded random problems, as keywords of `Problem`: ties, repeats, extreme units and all the rules."""

import numpy as np

SITE_OBJECTIVES = ["kmedian", "discrete-kmeans", "facility-location", "kcenter"]


def awkward_points(rng, n, d):
    kind = rng.integers(4)
    points = rng.integers(0, 4, (n, d)).astype(float) if kind == 0 else rng.normal(size=(n, d))
    if kind == 1:
        points = points[rng.integers(0, max(2, 2 * n // 3), n)]
    if kind == 2:
        points[0] *= 1e4
    return points


def awkward_weights(rng, n):
    return [rng.integers(0, 4, n).astype(float), rng.random(n), 10.0 ** rng.uniform(-4, 4, n)][rng.integers(3)]


def site_problem(seed, objective, sized):
    rng = np.random.default_rng([seed, SITE_OBJECTIVES.index(objective), sized])
    n = int(rng.integers(4, 9) if sized else rng.integers(5, 30))
    m = int(rng.integers(3, 6) if sized else rng.integers(4, 13))
    unit = rng.choice([1e-7, 1.0, 1.0, 1e9])
    spec = {"objective": objective}
    form = rng.integers(4)
    if form in (0, 2):
        n = m = min(n, 6 if sized and objective == "facility-location" else 12)
    if form < 2:
        points = awkward_points(rng, n + m, rng.integers(1, 4)) * unit
        spec |= {"X": points[:n], "metric": rng.choice(["euclidean", "cityblock", "chebyshev"]).item()}
        if form == 1:
            spec["candidates"] = points[n:]
    else:
        table = [rng.integers(1, 6, (n, m)) * 1.0, rng.random((n, m)), rng.random((n, m)) + 1000][rng.integers(3)]
        if rng.random() < 0.5:
            table[(rng.random((n, m)) < 0.5) & (np.arange(m) != rng.integers(m, size=(n, 1)))] = np.inf
        if form == 2:
            np.fill_diagonal(table, 0)
        spec |= {"X": table * unit, "metric": "precomputed"}
    k = spec["k"] = int(rng.integers(1, min(m, 3 if sized else 5) + 1))
    if rng.random() < 0.4:
        spec["weights"] = awkward_weights(rng, n)
    if objective == "facility-location":
        spec["opening_cost"] = rng.integers(0, 5, m) * unit
        if rng.random() < 0.7:
            spec["k"] = None
    if sized:
        shape = m if rng.random() < 0.4 else None
        side = rng.integers(3)
        if side != 0:
            spec["size_min"] = np.maximum(n // k - rng.integers(0, 3, shape), 0)
        if side != 1:
            spec["size_max"] = -(-n // k) + rng.integers(-1 if shape and side == 0 else 0, 2, shape)
    return spec


def means_problem(seed, sized, d=None):
    rng = np.random.default_rng([seed, sized])
    k = int(rng.integers(2, 5))
    n = int(rng.integers(k + 2, {2: 13, 3: 10, 4: 9}[k]))
    unit, offset = [(1e-7, 0), (1, 0), (1, 1.7e9), (1e9, 0)][rng.integers(4)]
    spec = {"X": awkward_points(rng, n, d or rng.integers(1, 5)) * unit + offset, "k": k}
    if rng.random() < 0.4:
        spec["weights"] = awkward_weights(rng, n)
    if sized and rng.random() < 0.5:
        sizes = 1 + rng.multinomial(n - k, np.ones(k) / k)
        spec |= {"size_min": sizes - rng.integers(0, 2, k), "size_max": sizes + rng.integers(0, 2, k)}
    elif sized:
        spec |= {"size_min": n // k - rng.integers(0, 2), "size_max": -(-n // k) + rng.integers(0, 2)}
    return spec


def ruled_problem(seed, objective):
    rng = np.random.default_rng([seed, len(objective)])
    n, k, unit = int(rng.integers(5, 8)), int(rng.integers(2, 4)), rng.choice([1e-7, 1.0, 1.0, 1e9])
    points = awkward_points(rng, n + 4, 2) * unit
    spec, units = {"X": points[:n], "k": k, "objective": objective}, k if objective == "kmeans" else n

    def sometimes(share=0.35):
        return rng.random() < share

    if objective != "kmeans":
        if sometimes(0.5):
            spec["candidates"], units = points[n:], 4
        if sometimes():
            spec["fixed"] = rng.choice(units, rng.integers(1, 3), replace=False).tolist()
        if sometimes():
            spec["max_distance"] = 2.1 * unit
    if objective == "facility-location":
        spec |= {"opening_cost": rng.integers(0, 4, units) * unit, "k": None if units == 4 and n < 7 else k}
    if sometimes(0.6):
        demand = (rng.integers(0, 6, n) if sometimes(0.6) else rng.random(n)) * rng.choice([1, 1, 1e-8, 1e7])
        shape, side = units if sometimes() else None, rng.integers(3)
        spec["demand"] = demand
        if side != 0:
            spec["load_min"] = demand.sum() / k * rng.uniform(0.3, 1.0, shape)
        if side != 1:
            spec["load_max"] = demand.sum() / k * rng.uniform(1.0, 1.6, shape)
    for name in ("together", "apart"):
        if sometimes():
            spec[name] = [rng.choice(n, 2, replace=False).tolist() for _ in range(rng.integers(1, 4))]
    for name, value in (
        ("outliers", rng.integers(1, 3)),
        ("size_max", 3),
        ("size_min", 2),
        ("weights", awkward_weights(rng, n)),
    ):
        if sometimes(0.25):
            spec[name] = value
    return spec
