"""Can a consistent change of the distances let another partition with the same k win?"""

import pyomo.environ as pyo

from polyopt import axioms

instance = axioms.instances.figure_1()

# Components: open[j] and assign[i, j] for the rival, part_cost[part], by_centre[j], and cost: minus the rival's lead.
model = axioms.adversary_model(instance.matrix, instance.labels, "kmedian")

# Edit the model here. For instance, make the rival keep point 0 as a centre:
model.open[0].fix(1)

pyo.SolverFactory("highs").solve(model)
print(f"lead {-pyo.value(model.cost):g}, centres {[j for j in model.open if model.open[j].value > 0.5]}")
