"""Weighted Max-2-SAT and its not-all-equal form, with flip search and exact optima.

The reductions start from these formulas.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from polyopt._runtime.progress import running
from polyopt.errors import InputError, NoSolutionError, TooLargeError
from polyopt.formulations.blocks import Formulation
from polyopt.formulations.highs import Solver
from polyopt.formulations.satisfiability import max_2_sat

Assignment = tuple[bool, ...]
Clause = tuple[int, int, int]
VARIABLE_LIMIT = 1_000_000
_NAE_MARK = "c not-all-equal"


@dataclass(frozen=True)
class Max2Sat:
    """Clauses are (literal, literal, weight). A literal is a variable counted from 1, negative for its negation.

    With `not_all_equal`, a clause is satisfied when its literals differ. Assignments count variables from 0.

    Examples
    --------
    >>> formula = Max2Sat([(1, 2, 1), (-1, 3, 2), (-2, -3, 3)])
    >>> formula.flip_search([True, True, True])
    ((True, False, True), (1,))
    """

    clauses: Sequence[Clause]
    n_variables: int = 0
    not_all_equal: bool = False

    def __post_init__(self) -> None:
        clauses = []
        for clause in self.clauses:
            whole = (
                isinstance(clause, Iterable) and len(clause) == 3 and all(isinstance(part, Integral) for part in clause)
            )
            if not whole or 0 in clause[:2] or clause[2] <= 0:
                raise InputError(f"A clause is two literals other than 0 and a positive whole weight, not {clause!r}.")
            clauses.append((int(clause[0]), int(clause[1]), int(clause[2])))
        if not clauses:
            raise InputError("There are no clauses. Give at least one.")
        used = max(max(abs(a), abs(b)) for a, b, _ in clauses)
        if max(used, self.n_variables) > VARIABLE_LIMIT or 0 != self.n_variables < used:
            raise InputError(f"n_variables is {self.n_variables}, but it must be from {used} to {VARIABLE_LIMIT:,}.")
        object.__setattr__(self, "clauses", tuple(clauses))
        object.__setattr__(self, "n_variables", self.n_variables or used)

    @cached_property
    def plain_clauses(self) -> tuple[Clause, ...]:
        """Ordinary clauses with the same best flips: a not-all-equal clause becomes itself and its negation."""
        if not self.not_all_equal:
            return tuple(self.clauses)
        return tuple(clause for a, b, weight in self.clauses for clause in ((a, b, weight), (-a, -b, weight)))

    @property
    def total_weight(self) -> int:
        return sum(weight for _, _, weight in self.clauses)

    def checked(self, assignment: Iterable[Any]) -> Assignment:
        values = tuple(assignment)
        if len(values) != self.n_variables or not set(values) <= {False, True}:
            raise InputError(f"An assignment needs {self.n_variables} truth values, not {values!r}.")
        return tuple(map(bool, values))

    def value(self, assignment: Iterable[Any]) -> int:
        """The weight of the satisfied clauses."""
        return self._satisfied(self.clauses, self.checked(assignment))

    def _satisfied(self, clauses: Iterable[Clause], truth: Sequence[bool]) -> int:
        holding = ((truth[abs(a) - 1] == (a > 0)) + (truth[abs(b) - 1] == (b > 0)) for a, b, _ in clauses)
        return sum(
            weight
            for count, (_, _, weight) in zip(holding, clauses)
            if count == 1 or (count and not self.not_all_equal)
        )

    @cached_property
    def _touching(self) -> list[list[Clause]]:
        touching: list[list[Clause]] = [[] for _ in range(self.n_variables)]
        for clause in self.clauses:
            for variable in {abs(clause[0]) - 1, abs(clause[1]) - 1}:
                touching[variable].append(clause)
        return touching

    def _gain(self, truth: list[bool], variable: int) -> int:
        before = self._satisfied(self._touching[variable], truth)
        truth[variable] = not truth[variable]
        after = self._satisfied(self._touching[variable], truth)
        truth[variable] = not truth[variable]
        return after - before

    def improving_flips(self, assignment: Iterable[Any]) -> dict[int, int]:
        """Each variable whose flip raises the value, with the gain."""
        truth = list(self.checked(assignment))
        return {variable: gain for variable in range(self.n_variables) if (gain := self._gain(truth, variable)) > 0}

    def flip_search(self, start: Iterable[Any], pivot: str = "first") -> tuple[Assignment, tuple[int, ...]]:
        """The local optimum reached by the first or the best improving flips, and the variables flipped."""
        if pivot not in ("first", "best"):
            raise InputError(f"pivot must be 'first' or 'best', not {pivot!r}.")
        truth, flips = list(self.checked(start)), []
        gains = self.improving_flips(truth)
        while gains:
            flips.append(min(gains, key=lambda variable: (-gains[variable] * (pivot == "best"), variable)))
            truth[flips[-1]] = not truth[flips[-1]]
            for variable in {abs(literal) - 1 for clause in self._touching[flips[-1]] for literal in clause[:2]}:
                gains.pop(variable, None)
                if (gain := self._gain(truth, variable)) > 0:
                    gains[variable] = gain
        return tuple(truth), tuple(flips)

    def _formulation(self) -> Formulation:
        if self.total_weight > 10**10:
            raise TooLargeError("The weights add up to more than 1e10, beyond which a MIP solver cannot see one unit.")
        table = np.array(self.plain_clauses)
        return max_2_sat(table[:, :2], 1.0 * table[:, 2], self.n_variables)

    def to_pyomo(self) -> Any:
        """A model over `true[v]` that minimises the weight of the unsatisfied clauses."""
        from polyopt.formulations.pyomo_view import as_pyomo

        return as_pyomo(self._formulation())

    def solve(self, time_limit: float | None = 60) -> Assignment:
        """An assignment of the largest value, from the model of `to_pyomo`."""
        with running(time_limit, "Solving the formula") as clock:
            solution = Solver(self._formulation().program(), clock, 1e4).solve_interruptibly()
        if solution.outcome != "optimal":
            raise NoSolutionError("The time ran out before an assignment was proven best. Give it more time.")
        return tuple((solution.values[: self.n_variables] > 0.5).tolist())

    def to_wcnf(self) -> str:
        """The DIMACS WCNF text. A comment marks the not-all-equal form."""
        head = [_NAE_MARK] * self.not_all_equal + [f"p wcnf {self.n_variables} {len(self.clauses)}"]
        return "\n".join(head + [f"{weight} {a} {b} 0" for a, b, weight in self.clauses]) + "\n"

    @classmethod
    def from_wcnf(cls, text: str) -> "Max2Sat":
        """Read DIMACS WCNF text, with or without the `p` line, whose clauses are soft and have one or two literals."""
        lines = [(place, line.split()) for place, line in enumerate(text.lstrip("\ufeff").splitlines(), 1)]
        header: list[int] = []
        clauses = []
        for place, words in lines:
            if not words or words[0].startswith("c"):
                continue
            try:
                numbers = [int(word) for word in (words[2:] if words[:2] == ["p", "wcnf"] else words)]
            except ValueError:
                numbers = []
            if words[0] == "p" and len(numbers) in (2, 3):
                header = numbers
            elif len(numbers) in (3, 4) and numbers[-1] == 0 and not (len(header) == 3 and numbers[0] >= header[2]):
                clauses.append((numbers[1], numbers[-2], numbers[0]))
            else:
                raise InputError(
                    f"Line {place} is not a soft clause 'weight literal literal 0': {' '.join(words)[:60]}"
                )
        if header and header[1] != len(clauses):
            raise InputError(
                f"The header announces {header[1]} clauses, but {len(clauses)} follow. Is the file complete?"
            )
        return cls(clauses, header[0] if header else 0, any(words == _NAE_MARK.split() for _, words in lines))
