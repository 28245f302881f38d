"""`Audit` and `Comparison`, which `audit` and `compare` return, and their wording."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from polyopt._runtime import markup
from polyopt._runtime.kernels import Array
from polyopt.api.local import LocalOptimum
from polyopt.result import DEFAULT_GAP, Result, relative_gap

if TYPE_CHECKING:
    from polyopt.geometry.summary import Geometry


@dataclass(frozen=True, eq=False)
class Audit(markup.ShownInWords):
    """The given clustering beside the best one found.

    Attributes
    ----------
    cost
        The cost of the given labels with their best centres.
    best
        The best clustering found, with its lower bound.
    violations
        The rules that the given labels break, in words.
    center_indices
        The best candidate for each given group, in the order of the sorted labels; None for k-means.
    geometry
        Whether the given clustering is a vertex, its stability, volume and borderline points; None unless
        the data is Euclidean.
    local_optimum
        Whether a single move improves the best centres; None without candidates, or if time ran out.
    worst_case
        The largest ratio to the optimum that a local optimum can have, where one is known.
    """

    cost: float
    best: Result
    violations: tuple[str, ...]
    center_indices: Array | None = None
    geometry: "Geometry | None" = None
    local_optimum: LocalOptimum | None = None
    worst_case: float | None = None

    @property
    def ratio(self) -> tuple[float, float] | None:
        """The interval in which `cost` over the optimum lies."""
        return None if self.relative_excess is None else (1 + self.relative_excess[0], 1 + self.relative_excess[1])

    @property
    def gap(self) -> float | None:
        """1 − bound / `cost`; None if the labels break a rule."""
        return None if self.violations else max(relative_gap(self.cost, self.best.lower_bound), 0.0)

    @property
    def excess(self) -> tuple[float, float] | None:
        """The interval in which `cost` minus the optimum lies; None if the labels break a rule."""
        if self.violations:
            return None
        return max(self.cost - self.best.cost, 0.0), max(self.cost - self.best.lower_bound, 0.0)

    @property
    def relative_excess(self) -> tuple[float, float] | None:
        """`excess` as a share of the optimum."""
        if self.excess is None:
            return None
        low, high = (
            excess / optimum if optimum else np.inf if excess else 0.0
            for excess, optimum in zip(self.excess, (self.best.cost, self.best.lower_bound))
        )
        return low, high

    def __str__(self) -> str:
        worst = (
            f" One costs at most {self.worst_case:g} times the optimum."
            if self.local_optimum and self.worst_case
            else ""
        )
        local = None if self.local_optimum is None else f"{self.local_optimum}{worst}"
        return "\n".join(str(part) for part in (self._comparison(), local, self.geometry) if part is not None)

    def _comparison(self) -> str:
        lines = [f"Given: cost {markup.number(self.cost, 10)}", f"Best:  {self.best}"]
        if self.excess is None or self.relative_excess is None:
            lines.append("The given clustering breaks the rules, so its cost cannot be compared:")
            shown, more = self.violations[: markup.NOTEBOOK_ROWS], len(self.violations) - markup.NOTEBOOK_ROWS
            table = markup.text_table({"no.": range(1, len(shown) + 1), "what is broken": shown})
            return "\n".join([*lines, table, *[f"… and {more:,} more."] * (more > 0)])
        low, high = (100 * share for share in self.relative_excess)
        if high <= 100 * DEFAULT_GAP:
            verdict = "is optimal"
        elif high - low <= 101 * DEFAULT_GAP * (1 + low / 100):
            verdict = f"costs {self.excess[0]:.7g} more than the optimum, or {low:.4g}%"
        else:
            verdict = f"costs between {low:.4g}% and {high:.4g}% more than the optimum"
        return "\n".join([*lines, f"The given clustering {verdict}."])


@dataclass(frozen=True, eq=False)
class Comparison(Mapping[str, Audit]):
    """Audits of several clusterings by name, all against the same `best`. It prints as a table."""

    audits: dict[str, Audit]
    best: Result

    def __getitem__(self, name: str) -> Audit:
        return self.audits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.audits)

    def __len__(self) -> int:
        return len(self.audits)

    def __str__(self) -> str:
        return f"{markup.text_table(self._columns())}\nBest: {self.best}"

    def _repr_html_(self) -> str:
        return markup.table(self._columns()) + markup.paragraph(f"Best: {self.best}")

    def _columns(self) -> dict[str, tuple[str, ...]]:
        rows = []
        for name, found in self.audits.items():
            shape, figures = found.geometry, ["", "", ""]
            if shape is not None and shape.stability is not None:
                figures = [f"{shape.margin:.3g}", str(shape.volume), f"{shape.stability.value:.3g}"]
            gap = "breaks rules" if found.gap is None else f"{found.gap:.3%}"
            rows.append([str(name), f"{found.cost:.7g}", gap, *figures])
        return dict(zip(["", "cost", "gap", "margin", "volume", "stability"], zip(*rows)))
