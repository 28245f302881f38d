"""The time limit and Ctrl-C, as one question that searches ask: must I stop?

Every search reads its `Clock`, which leaves out the time spent compiling.
"""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from numba.core import event

from polyopt.errors import TooLargeError

_Value = TypeVar("_Value")


class _Compilation(event.Listener):
    """Seconds spent on compiling, which no time limit is charged for. numba compiles in one thread at a time."""

    def __init__(self) -> None:
        self._depth = 0
        self._tally: tuple[float, float | None] = 0.0, None  # seconds so far, and when the present stretch began

    @property
    def under_way(self) -> bool:
        return self._depth > 0

    def now(self) -> float:
        """Monotonic time that stands still during compilation."""
        seconds, since = self._tally
        return (since or time.monotonic()) - seconds

    def on_start(self, _: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._tally = self._tally[0], time.monotonic()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._tally = time.monotonic() - self.now(), None


compilation = _Compilation()
event.register("numba:compile", compilation)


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
        self._started, self._waiting = compilation.now(), False

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the time that is left."""
        return Clock, (self.remaining,)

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
        return compilation.now() - self._started

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self.seconds - self.elapsed)

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    def until_interrupted(self, values: Iterator[_Value]) -> Iterator[_Value]:
        """Values that are waited for, without waiting on after Ctrl-C."""
        chain = [self]
        while chain[-1]._parent is not None:
            chain.append(chain[-1]._parent)
        while not self.interrupted:
            try:
                for clock in chain:
                    clock._waiting = True
                value = next(values)
            except StopIteration:
                return
            except KeyboardInterrupt:
                if self.interrupted:
                    return
                raise
            finally:
                for clock in chain:
                    clock._waiting = False
            yield value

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
            if self._waiting:
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, expire)
        try:
            with _memory_errors_explained():
                yield self
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
