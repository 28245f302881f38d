"""How far is a heuristic's size-bounded clustering of Iris from the proven optimum?"""

from sklearn.datasets import load_iris

import polyopt
from polyopt.estimators import ConstrainedKMeans

X, rules = load_iris().data, {"size_min": 30, "size_max": 50}
labels = ConstrainedKMeans(4, **rules, init="random", n_init=1, random_state=1).fit_predict(X)

print("Iris in 4 clusters of 30 to 50 flowers: one run of size-bounded k-means, against the optimum.\n")
print(polyopt.audit(polyopt.Problem(X, k=4, **rules), labels))
