"""Formulas on which flip search takes 6·3ⁿ − 4 steps under every pivot rule: just one flip improves at each.

They follow the degree-4 Max-Cut graphs of Michel and Scott (arXiv 2310.19594). The step count was measured
up to n = 10, and is not proven here.
"""

from polyopt._runtime import validation
from polyopt.reductions.sat import Assignment, Max2Sat


def exponential_family(n: int, not_all_equal: bool = False) -> tuple[Max2Sat, Assignment]:
    """The formula with n levels, on 8n + 4 variables, and the assignment to start from."""
    n = validation.as_count(n, "n", 0)

    def node(level: int, place: int) -> int:
        return 8 * level + place - 6 if level else 1 + (place == 8)

    # An edge rewards its ends for differing, or with a negative weight for agreeing.
    edges = [(node(0, 1), node(0, 8), 7)]
    for level in range(1, n + 1):
        unit = 8**level
        edges += [
            (node(level, place), node(level, place + 1), unit * factor)
            for place, factor in enumerate([7, 5, 5, 3, 3, 1, 1], 1)
        ]
        for place, sign in ((2, 1), (4, -1), (6, 1)):
            edges += [
                (node(level, place), node(level - 1, 1), sign * unit),
                (node(level, place + 1), node(level - 1, 8), sign),
            ]
    edges += [(node(n, 1), 8 * n + 3, 8 ** (n + 1)), (8 * n + 3, 8 * n + 4, 2 * 8 ** (n + 1))]
    formula = Max2Sat([(a, b if weight > 0 else -b, abs(weight)) for a, b, weight in edges], not_all_equal=True)
    return formula if not_all_equal else Max2Sat(formula.plain_clauses), (True, False) * (4 * n + 2)
