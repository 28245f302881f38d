"""Volume sees what cost and margin miss: Figures 4 and 5 of "Good Clusterings Have Large Volume"."""

import numpy as np

import polyopt

labels = np.repeat([0, 1, 2], 4)
square = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])


def describe(name, X):
    polytope = polyopt.PartitionPolytope.single_shape(X, labels)
    cost = sum(np.square(X[labels == c] - X[labels == c].mean(axis=0)).sum() for c in range(3))
    margin, volume = polytope.power_diagram(labels).margin, polytope.normal_cone(labels).volume(rel_error=0.01)
    print(f"  {name:10} cost {cost:6.1f}   margin {margin:.2f}   volume {volume}")


print("Figure 4: the same three clouds at two distances have equal cost.")
places = np.array([[-2.0, 2.0], [2.0, 2.0], [0.0, -2.0]])
for name, distance in (("near", 1), ("far", 3)):
    describe(name, np.concatenate([square + distance * place for place in places]))

print("Figure 5: clouds drawn out along their borders have equal margin.")
for name, length in (("compact", 1), ("drawn out", 5)):
    upright = square * [1, length] + [0, 1 + length]
    describe(name, np.concatenate([upright - [2, 0], upright + [2, 0], square * [length, 1] - [0, 2]]))
