"""Do two clusterings span an edge of the partition polytope? They do if sites value both alike, and all else less."""

import pyomo.environ as pyo

import polyopt

points = [[-4, 1], [-3, 3], [-5, 2], [3, 2], [5, 1], [4, 5], [1, -4], [-1, -3], [0, -6]]
labels = [0, 0, 0, 1, 1, 1, 2, 2, 2]
polytope = polyopt.PartitionPolytope.single_shape(points, labels)
other = polytope.normal_cone(labels).edges()[0].neighbour

# Components: site[cluster, axis], offset[cluster], margin, stays[from, to, point], level, cost.
model = polytope.adjacency_model(labels, other)

# Edit the model here. For instance, put the first site at the origin:
model.site[0, :].fix(0)

pyo.SolverFactory("highs").solve(model)
print(f"margin {model.margin.value:.4f}: {'adjacent' if model.margin.value > 1e-9 else 'not adjacent'}")
