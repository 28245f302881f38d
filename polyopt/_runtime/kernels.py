"""How hot loops are compiled, and the array vocabulary that they share.

Every module with a numba kernel takes its decorator from here.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.types import unliteral
from numpy.typing import NDArray

Array = NDArray[Any]
EPSILON = float(np.finfo(np.float64).eps)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compile(function: _Function, **options: Any) -> _Function:
    options |= {"no_cfunc_wrapper": True, "nogil": True, "error_model": "numpy"}
    try:
        compiled: Any = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable cache folder
        compiled = numba.njit(**options)(function)
    if typed_call := getattr(compiled, "get_call_template", None):  # numba would compile it again for each constant
        compiled.get_call_template = lambda types, named: typed_call(tuple(map(unliteral, types)), named)
    return compiled


def kernel(function: _Function) -> _Function:
    """Compile with strict IEEE arithmetic."""
    return _compile(function, fastmath=False)


def inlined_kernel(function: _Function) -> _Function:
    """Compile into each kernel that calls it, which Python cannot. It counts no references, so it may not allocate."""
    return _compile(function, fastmath=False, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def summing_kernel(function: _Function) -> _Function:
    """Compile so that sums may be reordered, which vectorises them. Infinities keep their meaning."""
    return _compile(function, fastmath={"reassoc", "nsz", "contract"})


def blocks(count: int, width: int, entries: int = 1 << 21) -> list[slice]:
    """Cut `count` rows of `width` numbers into slices of about `entries` numbers."""
    step = max(1, entries // max(width, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


@kernel
def all_whole(values: Array) -> bool:
    """Whether every entry of a vector is an integer or infinite."""
    for value in values:  # noqa: SIM110
        if value != np.floor(value):
            return False
    return True
