"""Each km by which a region's average distance exceeds 100 km costs a penalty."""

from pathlib import Path

import pandas as pd
import pyomo.environ as pyo

import polyopt

towns = pd.read_csv(Path(__file__).with_name("towns.csv"))  # 500 made-up towns, with x and y in km
problem = polyopt.Problem(towns[["x", "y"]], 10, "kmedian", weights=towns.people)
model = polyopt.to_pyomo(problem, compact=True)

regions = towns.groupby("region").indices
model.excess = pyo.Var(list(regions), domain=pyo.NonNegativeReals)


@model.Constraint(list(regions))
def fair(model, name):
    people = towns.people[regions[name]]
    return sum(people[i] * model.distance[i] for i in people.index) / people.sum() <= 100 + model.excess[name]


model.cost.expr += 3e5 * sum(model.excess.values())

result = polyopt.solve(problem, model=model)
print(result)
print(f"largest excess: {max(each.value for each in model.excess.values()):.1f} km")
