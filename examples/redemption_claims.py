"""Replays the claims of "Clustering Redemption", and prints which of them hold.

With --every-k, the elbows of the 1,000-point instance are proven over k = 2 to 999, which takes a minute or two.
"""

import sys

import numpy as np

import polyopt
from polyopt import axioms
from polyopt.axioms import Procedure, instances


def say(claim, holds, detail):
    print(f"{'holds' if holds else 'FALSE':6}{claim}: {detail}")


remark = instances.remark_3_2()
report = axioms.admissibility("single-linkage", remark.matrix)
say("Proposition 3.1, single linkage is admissible", report.status == "proven", f"{report.status} on 4 points")
before, after = (Procedure("single-linkage")(matrix).max() + 1 for matrix in (remark.matrix, remark.changed))
say("Remark 3.2, its k never falls", after >= before, f"k goes from {before} to {after}")

for objective in ("kmedian", "discrete-kmeans", "kcenter"):
    figure = instances.figure_1()
    before, after = Procedure(objective)(figure.matrix), Procedure(objective)(figure.changed)
    say(
        f"Theorem 4.1, {objective} is not admissible",
        before.max() == after.max() and any(before != after),
        f"{before} to {after}",
    )

for objective in ("kmedian", "discrete-kmeans"):
    figure, fixed = instances.figure_3(), Procedure(objective, k=3)
    given, best = fixed.cost(figure.changed, figure.labels), fixed.cost(figure.changed, fixed(figure.changed))
    say(f"Theorem 4.2, {objective} with k = 3 is not consistent", best < given, f"{best:g} beats {given:g}")

large = instances.theorem_3_4("kmedian")
print(f"      {axioms.theorem_3_4_conditions(large.matrix, large.labels, 'kmedian')}")
if "--every-k" in sys.argv:
    procedure = Procedure("kmedian", time_limit=None)
    span, elbows = "every k", [procedure.number_of_parts(matrix) for matrix in (large.matrix, large.changed)]
else:
    costs = np.array(
        [[polyopt.solve(large.problem(k, "kmedian", after)).cost for k in range(1, 9)] for after in (False, True)]
    )
    span, elbows = "k up to 8", (np.argmax(costs[:, :-1] / costs[:, 1:], axis=1) + 2).tolist()
given, best = (
    Procedure("kmedian").cost(large.changed, large.labels),
    polyopt.solve(large.problem(5, "kmedian", True)).cost,
)
say(
    "Theorem 3.4, such instances are consistent",
    elbows[0] != elbows[1] or best >= given,
    f"elbows {elbows} over {span}, and {best:g} beats {given:g}",
)
