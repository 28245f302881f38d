"""Assign points to fixed centres, with a lower and an upper size bound per cluster.

The constraint matrix is totally unimodular, so this LP has a clustering at every vertex. Rows that you
add may break that: then set `model.assign.domain = pyo.Binary`.
"""

import numpy as np
import pyomo.environ as pyo
from scipy.spatial.distance import cdist

from polyopt.formulations.assignment import assignment_polytope
from polyopt.formulations.pyomo_view import as_pyomo

points = np.random.default_rng(0).normal(size=(60, 2))
centres = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 2.0]])

# Components: assign[point, cluster], assigned_once[point], size_min[cluster], size_max[cluster], cost.
model = as_pyomo(
    assignment_polytope(cdist(points, centres, "sqeuclidean"), size_min=[10, 15, 20], size_max=[20, 25, 30])
)

# Edit the model here. For instance, keep point 0 in cluster 2:
model.assign[0, 2].fix(1)

pyo.SolverFactory("highs").solve(model)
sizes = [round(sum(pyo.value(model.assign[:, cluster]))) for cluster in range(len(centres))]
print(f"cost {pyo.value(model.cost):.4f}, sizes {sizes}")
