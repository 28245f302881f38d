"""What a check of an axiom finds.

The checks return a `Verdict`, whose counterexample can be run again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from polyopt._runtime.kernels import Array
from polyopt._runtime.markup import ShownInWords


@dataclass(frozen=True, eq=False)
class Counterexample:
    """The procedure gave `labels` on `matrix`, but `changed_labels` on `changed`.

    `replay()` runs it again, and says whether the axiom still fails. Other checks fill only some fields.
    """

    replay: Callable[[], bool] = field(repr=False)
    matrix: Array | None = field(default=None, repr=False)
    labels: Array | None = None
    changed: Array | None = field(default=None, repr=False)
    changed_labels: Array | None = None
    points: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Verdict(ShownInWords):
    """Truthy unless violated. Only `"proven"` is a proof: `"not_violated"` means that `trials` tries found nothing."""

    status: Literal["violated", "proven", "not_violated"]
    reason: str = ""
    trials: int = 0
    counterexample: Counterexample | None = None
    witness: Any = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.status != "violated"

    def __str__(self) -> str:
        head = {"violated": "Violated", "proven": "Proven for this instance"}.get(
            self.status, f"No violation in {self.trials} trials"
        )
        return f"{head}. {self.reason}".rstrip()
