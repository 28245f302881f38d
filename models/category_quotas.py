"""Form teams of nearby people, each with at least two from every category."""

import numpy as np
import pyomo.environ as pyo

import polyopt

homes, category = np.random.default_rng(0).random((24, 2)), np.arange(24) % 3
problem = polyopt.Problem(homes, 3, "kmedian", size_max=9)
model = polyopt.to_pyomo(problem)


@model.Constraint(range(3), range(len(homes)))
def quota(model, kind, centre):
    return pyo.quicksum(model.assign[i, centre] for i in np.flatnonzero(category == kind)) >= 2 * model.open[centre]


result = polyopt.solve(problem, model=model)
for team in range(3):
    print(f"team {team} by category: {np.bincount(category[result.labels == team])}")
