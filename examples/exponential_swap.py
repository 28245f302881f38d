"""Swap search needs exponentially many steps on these instances, whatever its pivot rule. `solve` does not."""

import polyopt
from polyopt import reductions

print(f"{'':20}{'n':>2}{'points':>8}{'steps':>7}{'search, s':>11}{'solve, s':>10}  solve's gap")
for reduce in (reductions.to_facility_location, reductions.to_discrete_kmeans):
    for n in range(1, 6):
        formula, start = reductions.exponential_family(n)
        reduction = reduce(formula)
        problem = reduction.problem
        walked = polyopt.local_search(problem, start=reduction.solution(start), trace=True)
        solved = polyopt.solve(problem, time_limit=5)
        print(
            f"{problem.objective:20}{n:2}{len(problem.table):8}{len(walked.trace):7}"
            f"{walked.seconds:11.2f}{solved.seconds:10.2f}  {solved.gap:.1e}"
        )
