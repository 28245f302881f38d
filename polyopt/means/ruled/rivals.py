"""The most gainful set of clients without two rivals, which is a maximum-weight independent set. `pricing` calls it.

A client that gains more than all its rivals is taken, and one with a single rival is folded into that rival. What is
left falls into small parts, each searched with a bound from cliques.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from polyopt._runtime.kernels import Array, kernel

trailing_zeros: Any = numbers.trailing_zeros
_BITS = 62  # a larger part is cut into pieces, and the rivalries between those are dropped
_STEPS = 20_000


class Rivalry(NamedTuple):
    """Client i's rivals are rival[start[i]:start[i + 1]]. `gain` is 0 between calls; the rest is room to work in."""

    start: Array
    rival: Array
    gain: Array
    whole: Array
    stack: Array
    reals: Array

    @classmethod
    def of(cls, start: Array, rival: Array) -> "Rivalry":
        n = len(start) - 1
        return cls(
            start, rival, np.zeros(n), np.full((5, n), -1), np.empty((3, _BITS + 2), np.int64), np.empty((2, _BITS + 2))
        )


@kernel
def best_independent(graph: Rivalry, clients: Array, taken: Array) -> float:
    """No less than the best sum of `graph.gain` among `clients`, whose gains are positive. Marks the set in `taken`."""
    start, rival, gain = graph.start, graph.rival, graph.gain
    folded, into, part, place, left = graph.whole[0], graph.whole[1], graph.whole[2], graph.whole[3], graph.whole[4]
    total, n_folded, count = 0.0, 0, len(clients)
    for at in range(count):
        left[at], taken[clients[at]] = clients[at], False
    before = -1
    while count != before:
        before, count = count, 0
        for client in left[:before]:
            if gain[client] <= 0:
                continue
            against, degree, last = 0.0, 0, -1
            for other in rival[start[client] : start[client + 1]]:
                if gain[other] > 0:
                    against, degree, last = against + gain[other], degree + 1, other
            if gain[client] >= against:
                for other in rival[start[client] : start[client + 1] if degree else 0]:
                    gain[other] = 0.0
                total, gain[client], taken[client] = total + gain[client], 0.0, True
            elif degree == 1:
                folded[n_folded], into[n_folded], n_folded = client, last, n_folded + 1
                total, gain[last], gain[client] = total + gain[client], gain[last] - gain[client], 0.0
            else:
                left[count], count = client, count + 1
    for seed in left[:count]:
        if gain[seed] > 0:
            part[0], place[seed], size, done = seed, 0, 1, 0
            while done < size:
                for other in rival[start[part[done]] : start[part[done] + 1]]:
                    if gain[other] > 0 and place[other] < 0 and size < _BITS:
                        part[size], place[other], size = other, 0, size + 1
                done += 1
            total += _search_part(graph, part[:size], taken)
    for at in range(n_folded - 1, -1, -1):
        taken[folded[at]] = not taken[into[at]]
    return total


@kernel
def _search_part(graph: Rivalry, part: Array, taken: Array) -> float:
    start, rival, gain, place = graph.start, graph.rival, graph.gain, graph.whole[3]
    (opens, chosen, clashes), (values, gains) = (
        (graph.stack[0], graph.stack[1], graph.stack[2]),
        (graph.reals[0], graph.reals[1]),
    )
    for at in range(1, len(part)):  # by falling gain
        while at > 0 and gain[part[at - 1]] < gain[part[at]]:
            part[at - 1], part[at], at = part[at], part[at - 1], at - 1
    for at, client in enumerate(part):
        place[client], gains[at] = at, gain[client]
    for at, client in enumerate(part):
        clashes[at] = 0
        for other in rival[start[client] : start[client + 1]]:
            if place[other] >= 0:
                clashes[at] |= 1 << place[other]
    opens[0], chosen[0], values[0] = (1 << len(part)) - 1, 0, 0.0
    top, best, best_set, unsearched, steps = 0, 0.0, 0, 0.0, 0
    while top >= 0:
        rest, hope, steps = opens[top], values[top], steps + 1
        if values[top] > best:
            best, best_set = values[top], chosen[top]
        while rest:  # each clique adds at most its first member
            hope, clique = hope + gains[trailing_zeros(rest)], rest
            while clique:
                member = trailing_zeros(clique)
                rest, clique = rest & ~(1 << member), clique & clashes[member]
        if hope <= best or steps > _STEPS:
            unsearched, top = max(unsearched, hope), top - 1
            continue
        first = trailing_zeros(opens[top])
        opens[top] &= ~(1 << first)
        opens[top + 1], chosen[top + 1] = opens[top] & ~clashes[first], chosen[top] | 1 << first
        values[top + 1], top = values[top] + gains[first], top + 1
    for at, client in enumerate(part):
        taken[client], gain[client], place[client] = best_set >> at & 1 == 1, 0.0, -1
    return max(best, unsearched)
