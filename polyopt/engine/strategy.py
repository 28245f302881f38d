"""Running the methods of a plan: each is named, says why it runs, and is logged to the `polyopt` logger.

`choosing` is the seam through which tests and benchmarks steer a plan to a method that it would not pick.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, replace
from typing import Any, TextIO, TypeVar

from polyopt.engine.state import SearchState

log = logging.getLogger("polyopt")
_Limits = TypeVar("_Limits")
_chosen: ContextVar[tuple[Collection[str], dict[str, Any]]] = ContextVar("chosen", default=((), {}))
_depth: ContextVar[int] = ContextVar("depth", default=0)


@contextmanager
def choosing(without: Collection[str] = (), **limits: Any) -> Iterator[None]:
    """Within the block, plans skip the methods named in `without`, and take these values for their limits."""
    token = _chosen.set((without, limits))
    try:
        yield
    finally:
        _chosen.reset(token)


def limits_in_force(defaults: _Limits) -> _Limits:
    """A plan's dataclass of limits, with those that were chosen."""
    chosen, names = _chosen.get()[1], {field.name for field in fields(defaults)}  # type: ignore[arg-type]
    return replace(defaults, **{name: chosen[name] for name in names & set(chosen)}) if chosen else defaults  # type: ignore[type-var]


def is_allowed(method: str) -> bool:
    return method not in _chosen.get()[0]


def run(state: SearchState, method: str, why: str, work: Callable[[], Any]) -> None:
    """Do the work, unless the search is over. A search without an answer goes on for one, even past its time."""
    if not is_allowed(method) or state.closed or (state.finished and state.answer is not None):
        return
    indent, started, nodes = "  " * _depth.get(), state.clock.elapsed, state.nodes
    log.info("%s%s: %s", indent, method, why)
    token = _depth.set(_depth.get() + 1)
    try:
        work()
    finally:
        _depth.reset(token)
    if log.isEnabledFor(logging.INFO):
        seconds, count = state.clock.elapsed - started, state.nodes - nodes
        log.info("%s%s ended after %.2f s and %d nodes: %s", indent, method, seconds, count, state.describe())


@contextmanager
def showing_log(wanted: bool, stream: TextIO) -> Iterator[None]:
    handler, level = logging.StreamHandler(stream), log.level
    if wanted:
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
