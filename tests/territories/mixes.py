"""Seeded random mixes of the planners' rules."""

import numpy as np

import polyopt

OBJECTIVES = ["kmeans", "kmedian", "facility-location", "kcenter", "max-coverage", "set-cover", "discrete-kmeans"]


def problem_of(spec):
    loads, quotas = (
        [kind(**each) for each in spec.get(name, ())] or None
        for kind, name in ((polyopt.Load, "loads"), (polyopt.Quota, "quotas"))
    )
    return polyopt.Problem(**spec | {"loads": loads, "quotas": quotas})


def mix(seed, objective, always=(), chance=0.25):
    rng = np.random.default_rng([seed, OBJECTIVES.index(objective)])
    n, k, unit = int(rng.integers(5, 7)), int(rng.integers(2, 4)), rng.choice([1e-6, 1.0, 1.0, 1e8])
    points = (rng.integers(0, 4, (n + 4, 2)) if rng.random() < 0.4 else 2 * rng.normal(size=(n + 4, 2))) * unit
    spec, m, has_sites, is_split = (
        {"X": points[:n], "k": k, "objective": objective},
        n,
        objective != "kmeans",
        "split" in always,
    )
    price = {"kmeans": unit**2, "discrete-kmeans": unit**2, "max-coverage": 1, "set-cover": 1}.get(objective, unit)

    def wants(name, fits=True):
        return fits and (name in always or rng.random() < chance)

    if has_sites and (rng.random() < 0.5 or objective in ("set-cover", "facility-location")):
        spec["candidates"], m = points[n:], 4
    if rng.random() < 0.4:
        spec["weights"] = rng.integers(0, 4, n) + 1.0 * (np.arange(n) == 0) if rng.random() < 0.5 else rng.random(n)
    if objective == "facility-location" or (objective == "set-cover" and rng.random() < 0.5):
        spec["opening_cost"] = rng.integers(0, 5, m) * price * rng.choice([1, 0.7])
    if objective == "set-cover" or (
        objective == "facility-location" and "current" not in always and rng.random() < 0.5
    ):
        spec["k"] = None
    if wants("service_level", has_sites):
        spec["service_level"] = (2.1 * unit, rng.choice([0.5, 0.7]))
    if objective == "max-coverage" or (
        objective == "set-cover" and ("service_level" not in spec or rng.random() < 0.3)
    ):
        spec["max_distance"] = (1.7 if objective == "max-coverage" else 4.1) * unit
    if wants("fixed", has_sites):
        spec["fixed"] = [int(rng.integers(m))]
    if wants("outliers", objective not in ("max-coverage", "set-cover")):
        spec["outliers"] = 1
    if wants("loads"):
        first, second = rng.integers(1, 6, n) * rng.choice([1, 1e-5, 1e7]), rng.random(n)
        by_mean = {"within": 0.4} if spec["k"] else {"max": 0.6 * first.sum()}
        spec["loads"] = [{"amounts": first, **by_mean}, {"amounts": second, "max": 0.7 * second.sum()}]
    if is_split:
        return spec | {"split": True}
    if wants("quotas"):
        spec["quotas"] = [
            {
                "categories": ["f", "m", *rng.choice(["f", "m"], n - 2)],
                **[{"max": 2}, {"min": {"f": 1}}][rng.integers(2)],
            }
        ]
    for name in ("together", "apart"):
        if rng.random() < chance / 2:
            spec[name] = [rng.choice(n, 2, replace=False).tolist()]
    if wants("current", spec["k"] is not None and "current_sites" not in always):
        spec["current"] = rng.permutation([*range(k), *rng.integers(-1, k, n - k)])
    elif wants("current_sites", has_sites):
        spec["current_sites"] = np.append(0, rng.integers(-1, 3, n - 1))
    if spec.keys() & {"current", "current_sites"}:
        limits = {"max_moves": int(rng.integers(0, 4)), "move_cost": price * [0.5, rng.random(n)][rng.integers(2)]}
        spec |= {name: value for name, value in limits.items() if rng.random() < 0.65}
    if wants("connected"):
        order = rng.permutation(n)
        spec["connected"] = [[order[at], order[rng.integers(max(at - 2, 0), at)]] for at in range(1, n)] + rng.integers(
            0, n, (1, 2)
        ).tolist()
    return spec
