"""At most one depot in each region, and no two within 330 km."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

regions, far = towns.groupby("region").indices, problem.distances.block(np.arange(len(towns)))
model.one_each = pyo.Constraint(list(regions), rule=lambda m, name: sum(m.open[j] for j in regions[name]) <= 1)
near = [tuple(pair) for pair in np.argwhere(np.triu(far < 330, 1)).tolist()]
model.spaced = pyo.Constraint(near, rule=lambda m, a, b: m.open[a] + m.open[b] <= 1)

result = polyopt.solve(problem, model=model)
print(result)
