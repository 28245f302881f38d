"""Finding the least values without sorting.

The heuristics and bounds of every family call these selection kernels.
"""

import numpy as np

from polyopt._runtime.kernels import Array, kernel


@kernel
def keep_least(block: Array, first_row: int, rows: Array, least: Array) -> None:
    """Lower `least` to each column's minimum, and note its row, counted from `first_row`."""
    for row in range(len(block)):
        values = block[row]
        for column in range(len(least)):
            rows[column] = first_row + row if values[column] < least[column] else rows[column]
            least[column] = values[column] if values[column] < least[column] else least[column]


@kernel
def partition_smallest(values: Array, length: int, count: int) -> float:
    """Move the `count` smallest of `values[:length]` to the front, and return the largest of them."""
    low, high = 0, length
    while high - low > 1:
        first, middle, last = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        split = np.uint64(low)
        for position in range(np.uint64(low), np.uint64(high)):  # branch-free: the comparisons are coin tosses
            value = values[position]
            values[position], values[split] = values[split], value
            split += np.uint64(value < pivot)
        if split == low:  # the pivot is the least value, so split off its copies instead
            for position in range(np.uint64(low), np.uint64(high)):
                value = values[position]
                values[position], values[split] = values[split], value
                split += np.uint64(not value > pivot)
            if count <= split:
                return pivot
        low, high = (low, int(np.int64(split))) if count <= split else (int(np.int64(split)), high)
    return values[low]


@kernel
def cheapest_subset(values: Array, length: int, fewest: int, most: int) -> tuple[float, float, int]:
    """The least sum of `fewest` to `most` of `values[:length]`, which it reorders.

    Returns the sum (infinite if no such subset exists), a threshold that no member exceeds and no
    other value is below, and the number of members.
    """
    if length < fewest or most < fewest or most < 0:
        return np.inf, -np.inf, 0
    negatives, total = 0, 0.0
    for position in range(length):
        value = values[position]
        values[position] = values[negatives]
        values[negatives] = value
        negatives += value < 0
    count = min(max(negatives, fewest), most)
    if count == 0:
        return 0.0, -np.inf, 0
    threshold = 0.0
    if count != negatives:
        threshold = partition_smallest(values, negatives if count < negatives else length, count)
    for position in range(count):
        total += values[position]
    return total, threshold, count


def outlier_threshold(paid: Array, outliers: int) -> float:
    """The largest value that is left without the `outliers` largest."""
    rank = max(len(paid) - outliers - 1, 0)
    return float(np.partition(paid, rank)[rank])


def ranks_in_groups(sizes: Array) -> Array:
    """0, 1, 2, … within each of the consecutive groups of these sizes."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
