"""The sites that can move farthest and keep a clustering: program (3) of "Good Clusterings Have Large Volume"."""

import numpy as np
import pyomo.environ as pyo

import polyopt
from polyopt.formulations.pyomo_view import as_pyomo
from polyopt.formulations.separation import stable_sites

points = [[-4, 1], [-3, 3], [-5, 2], [3, 2], [5, 1], [4, 5], [1, -4], [-1, -3], [0, -6]]
labels = [0, 0, 0, 1, 1, 1, 2, 2, 2]
edges = polyopt.PartitionPolytope.single_shape(points, labels).normal_cone(labels).edges()

# Components: site[cluster, axis], clears[edge]. q is the conjugate of the norm p: 1/p + 1/q = 1.
model = as_pyomo(stable_sites(np.array([edge.vector for edge in edges]), k=3, q=2))
model.cost.set_value(sum(place**2 for place in model.site.values()))

# Edit the model here.

pyo.SolverFactory("highs").solve(model)
print(f"stability {pyo.value(model.cost) ** -0.5:.6f}")
