"""Prices on the resources of one cluster. Any prices give a valid bound, so solvers and checkers may share these."""

import numpy as np

from polyopt._runtime.kernels import EPSILON, Array, kernel


@kernel
def break_price(values: Array, weights: Array, least: float, most: float, reals: Array) -> float:
    """The LP's price on weight, by weighted selection; inf if not even fractions fit."""
    load = 0.0
    for item in range(len(values)):
        load += weights[item] if values[item] < 0 else 0.0
    if most < 0 or most < least:
        return np.inf
    if least <= load <= most:
        return 0.0
    over, count, spare = load > most, 0, 0.0
    needed = load - most if over else least - load
    for item in range(len(values)):
        if (values[item] < 0) == over and weights[item] > 0:
            reals[0, count], reals[1, count] = abs(values[item]) / weights[item], weights[item]
            count, spare = count + 1, spare + weights[item]
    if not over and spare < needed - 4 * len(values) * EPSILON * least:
        return np.inf
    pivot = 0.0
    while count:
        pivot, below, equal, kept = reals[0, count // 2], 0.0, 0.0, 0
        for position in range(count):
            below += reals[1, position] if reals[0, position] < pivot else 0.0
            equal += reals[1, position] if reals[0, position] == pivot else 0.0
        if below < needed <= below + equal:
            break
        goes_up = below < needed
        needed -= below + equal if goes_up else 0.0
        for position in range(count):
            rate = reals[0, position]
            reals[0, kept], reals[1, kept] = rate, reals[1, position]
            kept += rate > pivot if goes_up else rate < pivot
        count = kept
    return pivot if over else -pivot


@kernel
def improve_prices(values: Array, uses: Array, bounds: Array, prices: Array, sweeps: int, reals: Array) -> None:
    """Set each resource's price in turn to its best, given the others. `bounds` has the lower ones, then the upper.

    `reals` is room for three rows of values.
    """
    trial = reals[2, : len(values)]
    for _ in range(sweeps if len(prices) > 1 else 1):
        for resource in range(len(prices)):
            for item in range(len(values)):
                trial[item] = values[item]
            for other in range(len(prices)):
                for item in range(len(values) if other != resource and prices[other] != 0 else 0):
                    trial[item] += prices[other] * uses[other, item]
            price = break_price(trial, uses[resource, : len(values)], bounds[0, resource], bounds[1, resource], reals)
            prices[resource] = price if price < np.inf else 0.0
