"""How far is a heuristic's size-bounded clustering of Iris from the proven optimum?"""

from sklearn.datasets import load_iris

import polyopt

problem = polyopt.Problem(load_iris().data, k=5, objective="kmedian", size_min=25, size_max=35)
heuristic = polyopt.local_search(problem, random_state=1)
print("Iris in 5 clusters of 25 to 35 flowers: a local search, against the optimum.\n")
print(polyopt.audit(problem, heuristic.labels))
