"""Choose three depots with limited capacity, one of which exists already."""

import numpy as np
import pyomo.environ as pyo

import polyopt

rng = np.random.default_rng(0)
clients, sites, parcels = 100 * rng.random((30, 2)), 100 * rng.random((8, 2)), rng.integers(1, 10, 30)
problem = polyopt.Problem(clients, 3, "kmedian", candidates=sites, demand=parcels, load_max=60, fixed=[0])

# Components: open[site], assign[client, site], assigned_once, only_if_open, open_count, load_max[site], cost.
model = polyopt.to_pyomo(problem)

# Edit the model here. For instance, sites 1 and 2 share a road, so only one may open:
model.not_both = pyo.Constraint(expr=model.open[1] + model.open[2] <= 1)

result = polyopt.solve(problem, model=model)
print(f"depots {result.center_indices}, loads {np.bincount(result.labels, parcels)}, cost {result.cost:.1f}")
