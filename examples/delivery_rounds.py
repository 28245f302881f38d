"""Delivery rounds that are balanced by parcels, from latitude and longitude."""

import numpy as np

import polyopt

rng = np.random.default_rng(0)
addresses = [52.52, 13.40] + rng.normal(size=(600, 2)) * [0.04, 0.07]
parcels = rng.integers(1, 6, len(addresses))
fair = parcels.sum() / 8

problem = polyopt.Problem(
    addresses, 8, "kmedian", metric="haversine", demand=parcels, load_min=0.97 * fair, load_max=1.03 * fair
)
result = polyopt.solve(problem, time_limit=5, gap=0.02)
print(result)
for round_, (latitude, longitude) in enumerate(result.centers):
    print(f"round {round_}: {parcels[result.labels == round_].sum()} parcels around {latitude:.4f}, {longitude:.4f}")
