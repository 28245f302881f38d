"""What is each further depot worth, beside the two that exist?"""

import numpy as np

import polyopt

rng = np.random.default_rng(1)
towns, people, plots = 200 * rng.random((150, 2)), rng.integers(1, 50, 150), 200 * rng.random((40, 2))

for new in range(4):
    problem = polyopt.Problem(towns, 2 + new, "kmedian", weights=people, candidates=plots, fixed=[0, 1])
    result = polyopt.solve(problem)
    print(f"{new} new: plots {result.center_indices}, {result.cost / people.sum():.1f} km a person, {result.status}")
