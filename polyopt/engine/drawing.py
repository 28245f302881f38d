"""Random indices, each as likely as its amount, by a two-level scan of sums. Seedings draw far points with it."""

import numpy as np

from polyopt._runtime.kernels import Array, summing_kernel

_STRETCH = 256


def draw_in_proportion(amounts: Array, uniform: float) -> int:
    return int(draw_several(amounts, np.array([uniform]))[0])


@summing_kernel
def draw_several(amounts: Array, uniforms: Array) -> Array:
    """The index on which each uniform draw from [0, 1) falls, each index as wide as its amount."""
    totals, drawn = np.zeros(len(amounts) // _STRETCH + 2), np.empty(len(uniforms), np.int64)
    for stretch in range(len(totals) - 1):  # sums of stretches vectorise, unlike running sums
        total, part = 0.0, amounts[stretch * _STRETCH : (stretch + 1) * _STRETCH]
        for index in range(len(part)):
            total += part[index]
        totals[stretch + 1] = totals[stretch] + total
    for position, uniform in enumerate(uniforms):
        stretch, drawn[position] = 0, int(uniform * len(amounts))
        while stretch < len(totals) - 2 and totals[stretch + 1] <= uniform * totals[-1]:
            stretch += 1
        left = uniform * totals[-1] - totals[stretch]
        for index in range(stretch * _STRETCH, len(amounts)):
            left -= amounts[index]
            if left < 0:
                drawn[position] = index
                break
    return drawn
