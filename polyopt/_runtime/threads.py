"""Holding BLAS to one thread, which is up to ten times faster on the small matrices of the searches.

Searches and checkers wrap their linear algebra in `one_blas_thread`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_holds: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is global, so of several threads the first sets it and the last lifts it."""
    with _lock:
        _holds.append(_holds[0] if _holds else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holds.pop()
            if not _holds:
                limit.restore_original_limits()
