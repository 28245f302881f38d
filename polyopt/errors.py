"""Every error that polyopt raises on purpose."""


class PolyoptError(Exception):
    """The base of all polyopt errors."""


class InputError(PolyoptError, ValueError):
    """The data or an option cannot be used as given."""


class InfeasibleError(InputError):
    """No clustering satisfies the rules. If a search proved that, `certificate` holds its record for `verify`."""

    certificate: object = None


class UnboundedError(InputError):
    """The objective of a Pyomo model can fall without end."""


class TooLargeError(InputError):
    """The input is past a stated limit."""


class NoSolutionError(PolyoptError):
    """The search stopped before it found an answer or showed that there is none."""


class SolverError(PolyoptError):
    """HiGHS refused a model, or an answer failed its check."""
