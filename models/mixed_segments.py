"""k-means on 2,000 customers, where each segment needs 60 key accounts and segment 0 keeps two named ones."""

import numpy as np
import pyomo.environ as pyo

import polyopt

profiles = np.random.default_rng(0).normal(size=(2000, 3))
key_accounts = np.flatnonzero(profiles[:, 0] > 0.8).tolist()
problem = polyopt.Problem(profiles, 5)
model = polyopt.to_pyomo(problem, compact=True)

model.keys_each = pyo.Constraint(range(5), rule=lambda m, c: sum(m.assign[i, c] for i in key_accounts) >= 60)
model.assign[0, 0].fix(1)
model.assign[1, 0].fix(1)

result = polyopt.solve(problem, time_limit=3, model=model)
print(result)
print("key accounts:", *np.bincount(result.labels[key_accounts]))
