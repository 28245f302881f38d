"""The loop that alternates between assigning clients and recentring their clusters, as Lloyd's algorithm does."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from polyopt._runtime.clock import Clock
from polyopt.engine.state import LEAST_GAIN


class _Costed(Protocol):
    @property
    def cost(self) -> float: ...


_Clustering = TypeVar("_Clustering", bound=_Costed)


def alternate(
    start: _Clustering,
    moved: Callable[[_Clustering], _Clustering | None],
    clock: Clock,
    rounds: float = np.inf,
    least_gain: float = LEAST_GAIN,
) -> _Clustering:
    """Repeat `moved`, which recentres a clustering and assigns again (None if nothing moves), while that gains."""
    while rounds > 0 and not clock.expired:
        after = moved(start)
        if after is None or after.cost > start.cost:
            break
        if after.cost >= start.cost * (1 - least_gain):
            return after
        start, rounds = after, rounds - 1
    return start
