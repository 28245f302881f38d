"""At least 76% of the people live within 150 km of their depot. assign_sum writes that as one term."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

far = problem.distances.block(np.arange(len(towns)))
reached = polyopt.assign_sum(model, towns.people.to_numpy()[:, None] * (far <= 150))
model.service = pyo.Constraint(expr=reached >= 0.76 * towns.people.sum())

result = polyopt.solve(problem, model=model)
print(result)
print(f"within 150 km: {pyo.value(reached) / towns.people.sum():.2%}")
