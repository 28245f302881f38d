"""`Choice`, which `choose_k` returns: the elbow, each k's interval of costs, and their wording."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt._runtime import markup
from polyopt.api.curve import ratio
from polyopt.api.structure import Structure
from polyopt.result import Result


@dataclass(frozen=True, eq=False)
class Choice:
    """The elbow: the k with the largest OPT(k − 1) / OPT(k), the smallest of them in a tie.

    Attributes
    ----------
    k, proven
        The elbow of the best costs found, and whether the bounds show that it is the exact one.
    costs, lower_bounds
        By k, the ends of the interval for OPT(k). Only intervals that mattered were tightened.
    ratios
        By k, the interval for OPT(k − 1) / OPT(k).
    possible
        The k that can still be the elbow. If `proven` and there are several, they are tied.
    skipped
        By k, why it has no ratio.
    structure
        For coordinates, whether there are any groups; a statistical finding.
    heuristic_k
        The elbow of a heuristic's curve.
    results
        By k, the best clustering found.
    infeasibility
        By k, the record that no clustering follows the rules, where a search showed that.
    """

    k: int
    proven: bool
    k_max: int
    costs: dict[int, float]
    lower_bounds: dict[int, float]
    ratios: dict[int, tuple[float, float]]
    possible: tuple[int, ...]
    skipped: dict[int, str]
    structure: Structure | None
    heuristic_k: int | None
    results: dict[int, Result] = field(repr=False)
    infeasibility: dict[int, Any] = field(default_factory=dict, repr=False)

    @property
    def result(self) -> Result:
        """The best clustering found for `k`. It has its own gap: `solve` closes that."""
        return self.results[self.k]

    @property
    def flattens_at(self) -> int | None:
        """The k whose gain is the largest multiple of every later one, if that is 3 or more and two k follow."""
        known = {k: self.costs[k] for k in self.results}
        gains = {k: known[k - 1] - known[k] for k in sorted(known) if k - 1 in known}
        later = {k: [gain for other, gain in gains.items() if other > k] for k in gains if gains[k] > 0}
        drops = {k: ratio(gains[k], max(*rest, 0.0)) for k, rest in later.items() if len(rest) >= 2}
        return max((k for k in drops if drops[k] >= 3), key=drops.__getitem__, default=None)

    @property
    def runner_up(self) -> int | None:
        """The k with the next largest ratio of the best costs found."""
        return max((k for k in self.ratios if k != self.k), key=self._estimate, default=None)

    @property
    def margin(self) -> tuple[float, float] | None:
        """The interval for the elbow's ratio over the largest other one."""
        others = [ends for k, ends in self.ratios.items() if k != self.k]
        if not others or self.k not in self.ratios:
            return None
        (low, high), (other_low, other_high) = self.ratios[self.k], np.max(others, axis=0).tolist()
        return (0.0 if other_high == math.inf else ratio(low, other_high)), ratio(high, other_low)

    @property
    def same_for_k_max(self) -> tuple[int, int]:
        """The range of `k_max` that gives this answer, as far as it was examined."""
        return self.k, self.k_max

    def _estimate(self, k: int) -> float:
        return ratio(self.costs[k - 1], self.costs[k]) if self.costs[k - 1] < math.inf else 0.0

    def __str__(self) -> str:
        return f"{self._in_words()}\n{markup.text_table(self._columns())}"

    def _repr_html_(self) -> str:
        return markup.paragraph(self._in_words()) + markup.table(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        ks = sorted({*list(self.costs)[:30], self.k})
        return {
            "k": ks,
            "best cost": [
                markup.number(self.costs[k], 6)
                if self.costs[k] < math.inf
                else "infeasible"
                if self.lower_bounds[k] == math.inf
                else "no answer yet"
                for k in ks
            ],
            "lower bound": [
                markup.number(self.lower_bounds[k], 6) if self.lower_bounds[k] < math.inf else "" for k in ks
            ],
            "ratio": [
                "{:.4g} to {:.4g}".format(*self.ratios[k]) if k in self.ratios else self.skipped.get(k, "") for k in ks
            ],
        }

    def _in_words(self) -> str:
        listed = ", ".join(map(str, self.possible[:20])) + ", …" * (len(self.possible) > 20)
        state = (
            f"not proven; still possible: {listed}"
            if not self.proven
            else f"tied: {listed}"
            if self.possible[1:]
            else "proven"
        )
        lines = [] if self.structure is None else [str(self.structure)]
        if self.k not in self.ratios:
            lines.append(f"There is no elbow, since no ratio of costs is defined. The smallest feasible k is {self.k}.")
        else:
            lines.append(
                f"The elbow is k = {self.k} ({state}): the cost falls by a factor of {self._estimate(self.k):.4g}."
            )
            if self.runner_up is not None and self.margin is not None:
                lead = f", and the elbow leads all others by a factor of at least {self.margin[0]:.3g}" * (
                    self.margin[0] > 1
                )
                lines.append(f"The runner-up is k = {self.runner_up} with {self._estimate(self.runner_up):.4g}{lead}.")
            lines.append(f"The answer is the same for every k_max from {self.k} to {self.k_max}.")
        if self.flattens_at not in (None, self.k):
            lines.append(f"The curve flattens at k = {self.flattens_at}: no further cluster gains a third as much.")
        for k in dict.fromkeys(k for k in (self.k, self.flattens_at) if k in self.results):
            sizes = np.sort(self.results[k].sizes)[::-1].tolist()
            lines.append(
                f"At k = {k} the clusters' sizes are {', '.join(map(str, sizes[:30]))}{', …' * (len(sizes) > 30)}."
            )
            if alone := sizes.count(1):
                which = "One group is a single point" if alone == 1 else f"{alone} groups are single points"
                lines[-1] += f" {which}, which suggests outliers rather than clusters."
        if self.heuristic_k not in (None, self.k):
            lines.append(f"The heuristic's curve would have picked k = {self.heuristic_k}.")
        return "\n".join(lines)
