"""A live line that says how long work is going, on a terminal or in a notebook. Silent when piped.

Each public call runs inside `running`; a thread redraws the line.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from polyopt._runtime import validation
from polyopt._runtime.clock import Clock, compilation

_QUIET_SECONDS = 0.5  # calls shorter than this show nothing
_showing = threading.Lock()  # calls within a call add no line of their own

Description = str | Callable[[], str]


@contextmanager
def running(time_limit: float | Clock | None, description: Description, wanted: bool | None = None) -> Iterator[Clock]:
    """The clock of a public call, with Ctrl-C caught and progress shown. A call within another passes its clock."""
    clock = time_limit if isinstance(time_limit, Clock) else Clock(validation.as_seconds(time_limit))
    with clock.catching_interrupts(), showing_progress(description, wanted):
        yield clock


@contextmanager
def showing_progress(description: Description, wanted: bool | None = None) -> Iterator[None]:
    """Show the line while the block runs. By default: for the main thread, if someone watches and no log is on."""
    in_notebook = "ipykernel" in sys.modules and type(sys.stderr).__module__.startswith("ipykernel")
    if wanted is None:
        watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        is_logging = logging.getLogger("polyopt").isEnabledFor(logging.INFO)
        wanted = watched and not is_logging and threading.current_thread() is threading.main_thread()
    if not wanted or not _showing.acquire(blocking=False):
        yield
        return
    done = threading.Event()

    def lines() -> Iterator[str]:
        while not done.wait(0.1):
            text = description if isinstance(description, str) else description()
            yield "Compiling, on first use only" if compilation.under_way else text

    def show() -> None:
        if not done.wait(_QUIET_SECONDS):
            (_show_in_notebook if in_notebook else _show_on_terminal)(lines())

    thread = threading.Thread(target=show, daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        _showing.release()
        thread.join()


def _show_on_terminal(lines: Iterator[str]) -> None:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn(), "[dim]Ctrl-C stops"
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("")
        for line in lines:
            display.update(task, description=line)


def _show_in_notebook(lines: Iterator[str]) -> None:
    from IPython.display import display

    started, output = time.monotonic() - _QUIET_SECONDS, display({"text/plain": ""}, raw=True, display_id=True)
    for line in lines:
        output.update({"text/plain": f"{line}   {time.monotonic() - started:.0f} s"}, raw=True)
    output.update({"text/plain": ""}, raw=True)
