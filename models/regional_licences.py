"""A licence must be bought for each region that has a depot. The licences are variables of your own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

regions = np.unique(towns.region).tolist()
fee = dict(zip(regions, np.linspace(0, 4e7, len(regions))))
model.licence = pyo.Var(regions, domain=pyo.Binary)
model.licensed = pyo.Constraint(towns.index, rule=lambda m, j: m.open[j] <= m.licence[towns.region[j]])
model.cost.expr += sum(fee[name] * model.licence[name] for name in regions)

result = polyopt.solve(problem, model=model)
print(result)
print("licences:", *(name for name in regions if model.licence[name].value))
