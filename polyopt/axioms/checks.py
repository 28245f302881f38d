"""The axioms, checked on an instance. For polyopt's procedures, a partition that is still optimal is no violation.

Users call them. Each proves its axiom, finds a counterexample, or tries random changes.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from polyopt._runtime import validation
from polyopt._runtime.kernels import Array
from polyopt._runtime.progress import showing_progress
from polyopt.axioms import spaces
from polyopt.axioms.adversary import POINT_LIMIT, adversary
from polyopt.axioms.procedures import Procedure
from polyopt.axioms.verdict import Counterexample, Verdict

Clustering = str | Callable[[Array], Any]
# Whether an axiom allows the second partition after a change that is consistent with the first.
_Allows = Callable[[Array, Array], bool]


def _as_function(procedure: Clustering) -> Callable[[Array], Array]:
    if isinstance(procedure, str | Procedure):
        return Procedure(procedure) if isinstance(procedure, str) else procedure
    return lambda matrix: spaces.as_partition(procedure(matrix.copy()), len(matrix))


def _try_changes(
    cluster: Callable[[Array], Array], matrix: Array, labels: Array, changes: Iterable[Array], allows: _Allows
) -> Verdict:
    def outcome(before: Array, changed: Array) -> Array | None:
        after = cluster(changed)
        if allows(before, after):
            return None
        if isinstance(cluster, Procedure) and after.max() == before.max():
            return after if cluster.cost(changed, before) > cluster.cost(changed, after) * (1 + 1e-8) else None
        return after

    def fails_again(changed: Array) -> bool:
        return outcome(cluster(matrix), changed) is not None

    trials = 0
    with showing_progress(lambda: f"Trial {trials}"):
        for trials, changed in enumerate(changes, 1):
            if (after := outcome(labels, changed)) is not None:
                reason = f"The partition into {labels.max() + 1} parts changes to another into {after.max() + 1}."
                example = Counterexample(partial(fails_again, changed), matrix, labels, changed, after)
                return Verdict("violated", reason, trials, example)
    return Verdict("not_violated", trials=trials)


def scale_invariance(procedure: Clustering, matrix: Any, trials: int = 20, random_state: Any = 0) -> Verdict:
    """Axiom 2.1: scaling all distances changes nothing."""
    cluster, matrix = _as_function(procedure), spaces.as_dissimilarity(matrix)
    if isinstance(cluster, Procedure):
        return Verdict("proven", "Scaling multiplies every cost by one factor, so ratios and optimal partitions stay.")
    # Powers of two scale exactly, so that rounding breaks no tie.
    powers = validation.as_generator(random_state).choice(
        [*range(-30, 0), *range(1, 31)], validation.as_count(trials, "trials")
    )
    return _try_changes(cluster, matrix, cluster(matrix), (matrix * 2.0**power for power in powers), np.array_equal)


def _partitions(n: int) -> Iterator[tuple[int, ...]]:
    if n == 0:
        yield ()
    for start in _partitions(n - 1) if n else ():
        yield from ((*start, part) for part in range(max(start, default=-1) + 2))


def richness(procedure: Clustering, n: int, trials: int = 300, random_state: Any = 0) -> Verdict:
    """Axiom 2.2, for partitions of n points into 2 to n − 1 parts: all, if they are at most `trials`.

    `witness` maps each partition reached to its matrix, at first 1 inside parts and 2n across. A partition
    that no tried matrix gives is no counterexample, since another might.
    """
    cluster, n, trials = _as_function(procedure), validation.as_count(n, "n", 3), validation.as_count(trials, "trials")
    if isinstance(cluster, Procedure) and cluster.k is not None and (n > 3 or cluster.k != 2):
        missed = np.minimum(np.arange(n), 2 if cluster.k == 2 else 1)
        example = Counterexample(lambda: cluster.k != missed.max() + 1, labels=missed)
        return Verdict("violated", f"It always gives {cluster.k} parts.", counterexample=example)
    targets = [each for each in itertools.islice(_partitions(min(n, 12)), trials + 3) if 0 < max(each) < n - 1]
    if not (is_all := n <= 12 and len(targets) <= trials):
        rng = validation.as_generator(random_state)
        draws = (
            rng.permutation(np.append([0, 1], rng.integers(rng.integers(2, n), size=n - 2))) for _ in range(trials)
        )
        targets = sorted({tuple(spaces.as_partition(draw, n).tolist()) for draw in draws})
    witness: dict[tuple[int, ...], Array] = {}
    with showing_progress(lambda: f"{len(witness)} of {len(targets)} partitions reached"):
        for target in targets:
            for inside, across in ((1.0, 2.0 * n), (1e-6, 1e6)):
                matrix = np.where(np.equal.outer(target, target), inside, across) * (1 - np.eye(n))
                if tuple(cluster(matrix).tolist()) == target:
                    witness[target] = matrix
                    break
    if is_all and len(witness) == len(targets):
        return Verdict("proven", f"Each of the {len(targets)} partitions has a witness.", len(targets), witness=witness)
    return Verdict(
        "not_violated",
        f"{len(witness)} of the {len(targets)} partitions tried have a witness.",
        len(targets),
        witness=witness,
    )


def _by_consistent_changes(
    procedure: Clustering, matrix: Any, trials: int, metric: bool, random_state: Any, allows: _Allows, strength: int
) -> Verdict:
    """`strength` is how much the axiom asks when k changes: nothing (0), nesting (1) or that it does not (2)."""
    cluster, matrix, rng = (
        _as_function(procedure),
        spaces.as_dissimilarity(matrix),
        validation.as_generator(random_state),
    )
    labels, aimed = cluster(matrix), []
    if isinstance(cluster, Procedure):
        strength = 0 if cluster.k is not None else strength
        if not cluster.has_sites:
            across = matrix.min(where=labels[:, None] != labels, initial=np.inf)
            if strength < 2 and cluster.cost(1.0 * (matrix >= across) * (1 - np.eye(len(matrix))), labels) == 0:
                return Verdict(
                    "proven", "Each part is connected by edges shorter than any between parts, and stays so."
                )
        elif len(matrix) <= POINT_LIMIT:
            attack = adversary(matrix, labels, cluster.objective, cluster.time_limit)
            if attack.beatable is False and strength == 0:
                return Verdict(
                    "proven", "By the adversary's MIP, no consistent change lets another partition with this k win."
                )
            if attack.changed is not None:  # part of the way there, the rival may win while the elbow stays
                aimed = [
                    np.minimum(matrix, matrix + share * (attack.changed - matrix)) for share in np.linspace(1, 0.05, 20)
                ]
    drawn = (
        spaces.consistent_transformation(matrix, labels, metric, rng)
        for _ in range(validation.as_count(trials, "trials"))
    )
    aimed += _elbow_shifts(matrix, labels)
    aimed = [changed for changed in aimed if not metric or spaces.triangle_inequality(changed)]
    return _try_changes(cluster, matrix, labels, itertools.chain(aimed, drawn), allows)


def _elbow_shifts(matrix: Array, labels: Array) -> list[Array]:
    """The two changes that most readily move an elbow: the last part goes far away, or one pair nearly merges."""
    last, together = labels == labels.max(), (labels[:, None] == labels) & (matrix > 0)
    closest = together & (matrix == matrix.min(where=together, initial=np.inf))
    return [matrix + 1e4 * matrix.max() * (last[:, None] != last), np.where(closest, 1e-4 * matrix, matrix)]


def consistency(
    procedure: Clustering, matrix: Any, trials: int = 100, metric: bool = False, random_state: Any = 0
) -> Verdict:
    """Kleinberg's Axiom 2.3: a consistent change keeps the partition. With `metric`, only metrics are tried."""
    return _by_consistent_changes(procedure, matrix, trials, metric, random_state, np.array_equal, 2)


def refined_consistency(
    procedure: Clustering, matrix: Any, trials: int = 100, metric: bool = False, random_state: Any = 0
) -> Verdict:
    """Axiom 2.4: a consistent change keeps the partition, or changes the number of parts."""

    def allows(before: Array, after: Array) -> bool:
        return bool(before.max() != after.max()) or np.array_equal(before, after)

    return _by_consistent_changes(procedure, matrix, trials, metric, random_state, allows, 0)


def strong_consistency(
    procedure: Clustering, matrix: Any, trials: int = 100, metric: bool = False, random_state: Any = 0
) -> Verdict:
    """The stronger form: the new partition refines the old one if k rises, and coarsens it if k falls."""

    def allows(before: Array, after: Array) -> bool:
        return spaces.refines(after, before) or spaces.refines(before, after)

    return _by_consistent_changes(procedure, matrix, trials, metric, random_state, allows, 1)


@dataclass(frozen=True)
class Admissibility:
    """A verdict per axiom. The paper calls a procedure admissible if it meets the first three."""

    scale_invariance: Verdict
    richness: Verdict
    refined_consistency: Verdict
    strong_consistency: Verdict
    consistency: Verdict

    @property
    def status(self) -> str:
        """The weakest status among the three axioms of admissibility."""
        statuses = {self.scale_invariance.status, self.richness.status, self.refined_consistency.status}
        return next(status for status in ("violated", "not_violated", "proven") if status in statuses)

    def __str__(self) -> str:
        lines = [f"{field.name.replace('_', ' '):21}{getattr(self, field.name)}" for field in fields(self)]
        return "\n".join([*lines, f"{'admissibility':21}{self.status.replace('_', ' ')}"])


def admissibility(
    procedure: Clustering, matrix: Any, trials: int = 100, metric: bool = False, random_state: Any = 0
) -> Admissibility:
    """Check all the axioms on one instance."""
    checks = refined_consistency, strong_consistency, consistency
    return Admissibility(
        scale_invariance(procedure, matrix, min(trials, 20), random_state),
        richness(procedure, len(matrix), trials, random_state),
        *(check(procedure, matrix, trials, metric, random_state) for check in checks),
    )


@dataclass(frozen=True)
class Conditions:
    """The hypotheses of Theorem 3.4. Meeting them guarantees nothing: the theorem is false."""

    alpha: float
    delta: float
    is_metric: bool

    @property
    def met(self) -> bool:
        return self.is_metric and self.alpha > 5.3 and self.delta <= 0.5

    def __str__(self) -> str:
        figures = f"α = {self.alpha:.4g}, δ = {self.delta:.3g}, {'a' if self.is_metric else 'no'} metric"
        return (
            f"The conditions of Theorem 3.4 are {'met' if self.met else 'not met'} ({figures})."
            + self.met * " That is no guarantee of consistency."
        )


def theorem_3_4_conditions(matrix: Any, labels: Any, objective: str = "discrete-kmeans") -> Conditions:
    """Measure an optimal partition against the theorem's hypotheses."""
    alpha = spaces.center_proximity(matrix, labels, Procedure(objective).objective)
    return Conditions(alpha, spaces.balance(labels), bool(spaces.triangle_inequality(matrix)))
