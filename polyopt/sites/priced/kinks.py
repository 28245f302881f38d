"""The user's variables within an ascent. `ascent` calls these kernels at every step.

A variable whose best value lies inside its range has a priced cost of 0 at the best prices, where the bound has a sharp
ridge. Steps across it would swing the variable from end to end. So prices are put back on the ridge, and there the
variable takes the value that makes the subgradient shortest, which points along it.
"""

from typing import NamedTuple

from polyopt._runtime.kernels import Array, kernel
from polyopt.core.constraints import Terms

_NEAR_END = 0.1  # of its range; a variable whose average is this near to an end may leave the ridge on that side


class Side(NamedTuple):
    """All that the rows hold beside the options: their limits, and the sites and variables with their costs."""

    limits: Array
    opening: Array
    site_terms: Terms
    variable_cost: Array
    variable_terms: Terms
    low: Array
    high: Array
    constant: float


@kernel
def return_to_ridges(side: Side, prices: Array, scales: Array, means: Array, is_on_ridge: Array) -> None:
    """Move the rows' `prices` the shortest way, in units of `scales`."""
    (column, row, factor), last = side.variable_terms, 0
    for variable in range(len(means)):
        first, width, is_on_ridge[variable] = last, side.high[variable] - side.low[variable], False
        while last < len(column) and column[last] == variable:
            last += 1
        for _ in range(6 if width > 0 else 0):
            cost, size, weight = side.variable_cost[variable], abs(side.variable_cost[variable]), 0.0
            for term in range(first, last):
                cost, size = cost + prices[row[term]] * factor[term], size + prices[row[term]] * abs(factor[term])
                weight += scales[row[term]] * factor[term] ** 2 * (prices[row[term]] > 0)
            is_on_ridge[variable] = abs(cost) <= 1e-11 * size
            from_end = means[variable] - side.low[variable] if cost > 0 else side.high[variable] - means[variable]
            if is_on_ridge[variable] or from_end <= _NEAR_END * width or weight == 0:
                break
            for term in range(first, last):
                if prices[row[term]] > 0:
                    prices[row[term]] = max(prices[row[term]] - cost / weight * scales[row[term]] * factor[term], 0.0)


@kernel
def point_along_ridges(
    side: Side, prices: Array, scales: Array, is_on_ridge: Array, values: Array, slope: Array
) -> None:
    """Change the `values` of the variables on their ridges, and the rows' `slope` with them."""
    (column, row, factor), last = side.variable_terms, 0
    for variable in range(len(values)):
        first = last
        while last < len(column) and column[last] == variable:
            last += 1
        for _ in range(3 if is_on_ridge[variable] else 0):
            pull, weight = 0.0, 1e-300
            for term in range(first, last):
                if prices[row[term]] > 0 or slope[row[term]] > 0:
                    pull += scales[row[term]] * factor[term] * slope[row[term]]
                    weight += scales[row[term]] * factor[term] ** 2
            value = min(max(values[variable] - pull / weight, side.low[variable]), side.high[variable])
            for term in range(first, last):
                slope[row[term]] += factor[term] * (value - values[variable])
            values[variable] = value
