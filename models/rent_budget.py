"""Ten depots whose rents fit a budget, and what more money would be worth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

rent = np.sqrt(towns.people)
model.money = pyo.Param(initialize=4000, mutable=True)
model.budget = pyo.Constraint(expr=sum(rent[j] * model.open[j] for j in towns.index) <= model.money)
model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)

for money in (4000, 3000, 2000):  # each solve starts from the last
    model.money = money
    result = polyopt.solve(problem, model=model)
    print(f"budget {money}: {result.cost:.6g} person-km, and about {-model.dual[model.budget]:.3g} less per unit more")
