"""The time limit and Ctrl-C, as one question that searches ask: must I stop?"""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from numba.core import event

from polyopt import validation
from polyopt.errors import TooLargeError


class _Compilation(event.Listener, threading.local):
    """Seconds that this thread has spent compiling kernels, which no time limit is charged for."""

    def __init__(self) -> None:
        self.seconds, self.depth, self.since = 0.0, 0, 0.0

    def on_start(self, _: Any) -> None:
        if self.depth == 0:
            self.since = time.monotonic()
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.monotonic() - self.since


_compilation = _Compilation()
event.register("numba:compile", _compilation)


@contextmanager
def _memory_errors_explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise TooLargeError(f"There is not enough memory ({error}). Free some, or use fewer points.") from error


class Clock:
    """Counts one call's seconds. Searches poll `expired` between bounded pieces of work."""

    def __init__(self, seconds: float = math.inf, parent: "Clock | None" = None) -> None:
        self.seconds, self._parent, self._interrupted = seconds, parent, False
        self._started = time.monotonic() - _compilation.seconds

    def within(self, seconds: float) -> "Clock":
        """A clock for part of the work, which also stops when this one does."""
        return Clock(min(seconds, self.remaining), self)

    def extend(self, seconds: float) -> None:
        """Allow this many seconds from now, within the parent's limit."""
        self.seconds = self.elapsed + min(seconds, self._parent.remaining if self._parent else math.inf)

    @property
    def interrupted(self) -> bool:
        return self._interrupted or (self._parent is not None and self._parent.interrupted)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - _compilation.seconds - self._started

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self.seconds - self.elapsed)

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    @contextmanager
    def catching_interrupts(self) -> Iterator["Clock"]:
        """Let the first Ctrl-C expire the clock; a second one raises as usual."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            with _memory_errors_explained():
                yield self
            return

        def expire(*_: Any) -> None:
            self._interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, expire)
        try:
            with _memory_errors_explained():
                yield self
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def running(time_limit: float | Clock | None) -> AbstractContextManager[Clock]:
    """The clock of a public call: a new one that catches Ctrl-C, or that of the call which it is part of."""
    if isinstance(time_limit, Clock):
        return nullcontext(time_limit)
    return Clock(validation.as_seconds(time_limit)).catching_interrupts()
