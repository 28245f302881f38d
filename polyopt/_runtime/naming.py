"""Joining by name, with errors that list what does not match.

The readers of data frames and of files use it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError

_MOST_SHOWN = 10


def positions(keys: Iterable[Hashable], names: Iterable[Hashable], what: str, complete: bool) -> Array:
    """The position of each key among the names. If `complete`, the keys must be all the names, once each.

    `what` is the option or argument that the keys came from.
    """
    keys, names = list(keys), list(names)
    position_of, key_counts = {name: position for position, name in enumerate(names)}, Counter(keys)
    faults = {
        "Unknown": [key for key in key_counts if key not in position_of],
        "Repeated in the data": [name for name, count in Counter(names).items() if count > 1 and name in key_counts],
        "Repeated": [key for key, count in key_counts.items() if count > 1 and complete],
        "Missing": [name for name in position_of if complete and name not in key_counts],
    }
    if found := [f"{fault}: {listed(culprits)}." for fault, culprits in faults.items() if culprits]:
        raise InputError(f"{what} cannot be matched by name. {' '.join(found)}")
    return np.array([position_of[key] for key in keys], np.int64)


def listed(names: Iterable[object]) -> str:
    """The first few names. Text is quoted, so that stray spaces show, and '7' differs from 7."""
    plain = [name.item() if isinstance(name, np.generic) else name for name in names]
    shown = ", ".join(repr(name) if isinstance(name, str) else str(name) for name in plain[:_MOST_SHOWN])
    return shown if len(plain) <= _MOST_SHOWN else f"{shown} and {len(plain) - _MOST_SHOWN} more"


def in_series(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
