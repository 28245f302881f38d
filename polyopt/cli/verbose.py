"""Shows the `polyopt` logger on standard error while a command runs. `taking_request` applies it for `--verbose`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from polyopt.engine.strategy import log


@contextmanager
def showing_log(wanted: bool) -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stderr), log.level
    if wanted:
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
