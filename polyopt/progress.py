"""A live line on the terminal with the best cost, the bound and the gap. Silent when piped."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

_QUIET_SECONDS = 0.5  # calls shorter than this show nothing


class _CompilationFlag(event.Listener):
    depth = 0

    def on_start(self, _: Any) -> None:
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1


@contextmanager
def showing_progress(describe: Callable[[], str], wanted: bool | None) -> Iterator[None]:
    """Show the line from `describe` while the block runs. By default, only for the main thread and on a terminal."""
    if wanted is None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        wanted = on_terminal and threading.current_thread() is threading.main_thread()
    if not wanted:
        yield
        return
    done, compiling = threading.Event(), _CompilationFlag()

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

        columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn(), "[dim]Ctrl-C stops"
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
            task = display.add_task(describe())
            while not done.wait(0.1):
                text = "Compiling, on first use only" if compiling.depth else describe()
                display.update(task, description=text)

    thread = threading.Thread(target=show, daemon=True)
    with event.install_listener("numba:compile", compiling):
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
