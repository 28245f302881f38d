"""Depots within 100 km of the largest town are small, and serve at most 3.6 million people each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

crowded = np.flatnonzero(problem.distances.block(np.array([0]))[0] <= 100).tolist()
model.capacity = pyo.Constraint(crowded, rule=lambda m, j: m.load[j] <= 3.6e6)

result = polyopt.solve(problem, model=model)
print(result)
print(f"largest load there: {max(model.load[j].value for j in crowded):.0f}")
